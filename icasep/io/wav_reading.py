"""Read WAV, RIFX and RF64 headers.

libsndfile silently drops audio from streamed and unfinished files, and hides their metadata.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import cast

from icasep.errors import InputError
from icasep.settings import Encoding, Layout

WAV_SIGNATURES = (b"RIFF", b"RIFX", b"RF64", b"BW64")
METADATA_IDS = (b"bext", b"iXML", b"guan", b"LIST", b"cue ")
MAX_CHUNKS, MAX_CHUNK_BYTES, MAX_HEADER_BYTES = 256, 1 << 20, 1 << 27
RIFF_LIMIT = 0xFFFFFFFF
# The sizes that ffmpeg, arecord and sox write for an unknown length. sox rounds to whole frames.
ARECORD_UNKNOWN_SIZE, SOX_UNKNOWN_SIZE = 0x80000000, 0x7FFFF000
PLACEHOLDER_SIZES = (RIFF_LIMIT, 0x7FFFFFFF, ARECORD_UNKNOWN_SIZE, SOX_UNKNOWN_SIZE)
UNKNOWN_SIZE = 1 << 50
PCM_TAG, FLOAT_TAG, ALAW_TAG, MULAW_TAG, NMS_ADPCM_TAG, EXTENSIBLE_TAG = 1, 3, 6, 7, 0x38, 0xFFFE

type Chunk = tuple[bytes, bytes]  # ID, body
type ReadFunction = Callable[[int], bytes]


@dataclass
class Header:
    layout: Layout | None = None  # None if the samples are compressed
    size: int = 0  # the declared size of the audio data, in bytes
    byte_order: str = "<"
    chunks: list[Chunk] = field(default_factory=list)
    is_size_verified: bool = False  # whether the chunk sizes add up to the file size

    @property
    def has_placeholder_size(self) -> bool:
        """Whether `size` means "until the end of the file"."""
        sox_size = SOX_UNKNOWN_SIZE - SOX_UNKNOWN_SIZE % (
            self.layout.bytes_per_frame if self.layout else 1
        )
        return self.size in (*PLACEHOLDER_SIZES, sox_size) or self.size >= UNKNOWN_SIZE

    def add_metadata(self, chunk_id: bytes, body: bytes) -> None:
        """Store the chunk if it is metadata, up to a total of 2 * MAX_CHUNK_BYTES."""
        capacity = MAX_CHUNK_BYTES * 2 - sum(len(stored) for _, stored in self.chunks)
        # Big-endian chunks would be invalid in a little-endian output.
        if chunk_id in METADATA_IDS and 0 < len(body) <= capacity and self.byte_order == "<":
            self.chunks.append((chunk_id, body))


def is_wav(signature: bytes) -> bool:
    return signature[:4] in WAV_SIGNATURES and signature[8:12] == b"WAVE"


def read_header(read: ReadFunction) -> Header:
    """Read up to the first sample, without seeking."""
    signature = read(12)
    if not is_wav(signature):
        raise InputError("this is not WAV audio" if signature else "no audio arrived")
    header = Header(byte_order=">" if signature[:4] == b"RIFX" else "<")
    ds64_size, has_format, header_size = None, False, 0
    for _ in range(MAX_CHUNKS):
        chunk_id, size = struct.unpack(f"{header.byte_order}4sI", _read_exactly(read, 8))
        if chunk_id == b"data" and has_format:
            header.size = ds64_size if ds64_size is not None and size == RIFF_LIMIT else size
            return header
        header_size += size
        if chunk_id == b"data" or header_size > MAX_HEADER_BYTES:
            break
        body = b""
        for offset in range(0, size, MAX_CHUNK_BYTES):
            block = _read_exactly(read, min(MAX_CHUNK_BYTES, size + size % 2 - offset))
            body = block[:size] if size <= MAX_CHUNK_BYTES else b""  # larger chunks are skipped
        if chunk_id == b"fmt ":
            header.layout = parse_format_chunk(body, header.byte_order)
            has_format = True
        elif chunk_id == b"ds64" and len(body) >= 16:
            ds64_size = struct.unpack_from("<Q", body, 8)[0]
        else:
            header.add_metadata(chunk_id, body)
    raise InputError("the WAV header is damaged: expected a fmt chunk and then a data chunk")


def _read_exactly(read: ReadFunction, size: int) -> bytes:
    if len(data := read(size)) < size:
        raise InputError("the WAV header is truncated")
    return data


def parse_format_chunk(body: bytes, byte_order: str) -> Layout | None:
    """Return None for a compressed format."""
    if len(body) < 16:
        raise InputError(
            f"the WAV header is damaged: its fmt chunk has {len(body)} bytes, expected at least 16"
        )
    tag, channel_count, rate, _, stride, bits = struct.unpack_from(f"{byte_order}HHIIHH", body)
    valid_bits = bits
    if (is_extensible := tag == EXTENSIBLE_TAG) and len(body) >= 28:
        # Writers differ on the byte order of the subformat in RIFX.
        valid_bits, low, high = struct.unpack_from(f"{byte_order}H4xHH", body, 18)
        tag = low or high
    if tag == NMS_ADPCM_TAG:  # FFmpeg would decode it as AMR, which gives noise
        raise InputError("its codec is NMS ADPCM, which icasep does not read")
    if tag not in (PCM_TAG, FLOAT_TAG, ALAW_TAG, MULAW_TAG):
        return None
    width = stride // channel_count if channel_count else 0
    suffix = "le" if byte_order == "<" else "be"
    encodings = {(PCM_TAG, 1): "u8", (ALAW_TAG, 1): "alaw", (MULAW_TAG, 1): "mulaw"}
    encodings |= {(PCM_TAG, size): f"s{8 * size}{suffix}" for size in (2, 3, 4, 8)}
    encodings |= {(FLOAT_TAG, size): f"f{8 * size}{suffix}" for size in (4, 8)}
    is_alsa_s24 = (tag, width, bits) == (PCM_TAG, 4, 24)  # arecord -f S24_LE
    is_valid_width = 0 <= 8 * width - bits < 8 or is_alsa_s24
    if (tag, width) not in encodings or stride % channel_count or not is_valid_width:
        raise InputError(
            f"the WAV header is damaged: {channel_count} channels of {bits} bits "
            f"do not match a block size of {stride} bytes"
        )
    layout = Layout(cast(Encoding, encodings[tag, width]), rate, channel_count)
    if (tag, width, bits, body[16:]) == (PCM_TAG, 4, 32, b"\2\0\1\0"):  # Cool Edit's floats
        return replace(layout, encoding="f32le", quirk="16.8")
    if (tag, width, valid_bits) == (PCM_TAG, 4, 24):
        return replace(layout, quirk="high 24" if is_extensible else "low 24")
    return layout
