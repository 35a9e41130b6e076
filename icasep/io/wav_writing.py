"""Write WAV and RF64 headers. libsndfile cannot write to a pipe, nor write metadata."""

import struct
from collections.abc import Iterable

from icasep.io.wav_reading import RIFF_LIMIT, UNKNOWN_SIZE, Chunk
from icasep.settings import Layout, SampleFormat

GUID_TAIL = bytes.fromhex("00001000800000aa00389b71")
TOP_SPEAKER_BITS = tuple(0x800 << bit for bit in range(7))
# Speaker bits in order of assignment. LFE (0x8) is excluded, because a downmix or a lossy
# encoder would drop the source on that channel.
SPEAKER_BITS = (0x1, 0x2, 0x10, 0x20, 0x4, 0x100, 0x200, 0x400, 0x40, 0x80, *TOP_SPEAKER_BITS)
SYMMETRIC_MASKS = {3: 0x7, 7: 0x637, 9: 0x6F7}  # where that order would split a pair


def get_output_layout(sample_format: SampleFormat, source: Layout, channel_count: int) -> Layout:
    """`same` selects the format of `source`, or the nearest lossless one."""
    if (
        sample_format == "same"
        and not source.encoding.startswith("f")
        and source.bytes_per_sample < 8
    ):
        width = 3 if source.quirk else max(source.bytes_per_sample, 2)
    else:
        width = {"pcm16": 2, "pcm24": 3, "flac": 3}.get(sample_format, 0)
    return Layout(("f32le", "u8", "s16le", "s24le", "s32le")[width], source.rate, channel_count)


def pack_chunk(chunk_id: bytes, body: bytes) -> bytes:
    return struct.pack("<4sI", chunk_id, len(body)) + body + b"\0" * (len(body) % 2)


def get_chunk_padding(layout: Layout, sample_count: int) -> bytes:
    """Return the pad byte that must follow audio data of odd size."""
    return b"\0" * (sample_count * layout.bytes_per_frame % 2)


def build_wav_header(
    layout: Layout, sample_count: int | None, metadata: Iterable[Chunk] = (), rf64: bool = False
) -> bytes:
    """Return the bytes before the first sample: RF64 past 4 GiB or if `sample_count` is None."""
    data_size = UNKNOWN_SIZE if sample_count is None else sample_count * layout.bytes_per_frame
    fact = [(b"fact", struct.pack("<I", min(data_size // layout.bytes_per_frame, RIFF_LIMIT)))]
    format_chunks = [(b"fmt ", _pack_format(layout)), *(fact if layout.encoding == "f32le" else ())]
    chunks = b"".join(pack_chunk(*chunk) for chunk in (*format_chunks, *metadata))
    riff_size = 4 + len(chunks) + 8 + data_size + data_size % 2
    if riff_size < RIFF_LIMIT and not rf64:
        return _pack_riff(chunks, b"RIFF", riff_size, data_size)
    ds64 = struct.pack("<QQQI", riff_size + 36, data_size, data_size // layout.bytes_per_frame, 0)
    return _pack_riff(pack_chunk(b"ds64", ds64) + chunks, b"RF64")


def build_streaming_header(layout: Layout) -> bytes:
    """For aplay, which plays RF64 as noise. sox would stop reading this after 4 GiB."""
    return _pack_riff(pack_chunk(b"fmt ", _pack_format(layout)), b"RIFF")


def _pack_riff(
    chunks: bytes, signature: bytes, riff_size: int = RIFF_LIMIT, data_size: int = RIFF_LIMIT
) -> bytes:
    return struct.pack(
        f"<4sI4s{len(chunks)}s4sI", signature, riff_size, b"WAVE", chunks, b"data", data_size
    )


def _pack_format(layout: Layout) -> bytes:
    tag, bits = 3 if layout.encoding.startswith("f") else 1, 8 * layout.bytes_per_sample
    channel_count, rate, stride = layout.channels, layout.rate, layout.bytes_per_frame
    fields = struct.pack("<HIIHH", channel_count, rate, rate * stride, stride, bits)
    extension = b"\0\0" if tag == 3 else b""  # sox requires it for floats, even after a GUID
    if channel_count <= 2:
        return struct.pack("<H", tag) + fields + extension
    mask = SYMMETRIC_MASKS.get(
        channel_count,
        sum(SPEAKER_BITS[:channel_count]) if channel_count <= len(SPEAKER_BITS) else 0,
    )
    return b"\xfe\xff" + fields + struct.pack("<HHII", 22, bits, mask, tag) + GUID_TAIL + extension
