"""Read where a container declares its audio to be, because decoders trust a stale size."""

import os
import struct
from typing import IO, cast, get_args

from icasep.errors import InputError
from icasep.io.wav_reading import (
    MAX_CHUNK_BYTES,
    MAX_CHUNKS,
    UNKNOWN_SIZE,
    Header,
    is_wav,
    parse_format_chunk,
    read_header,
)
from icasep.settings import Encoding, Layout

SIGNATURE_BYTES = 12
W64_SIGNATURE = b"riff" + bytes.fromhex("2e91cf11a5d628db")
W64_CHUNK_HEADER = struct.Struct("<4s12xQ")  # a GUID, and a size that includes this header
OTHER_SIGNATURES = (b"fLaC", b"FORM", b"OggS", b".snd", b"caff", b"NIST_1A", W64_SIGNATURE)
SOX_UNKNOWN_AIFF_SIZES = range(0x7EFFF000, 0x7F000009)  # sox rounds to whole frames
AIFC_PCM = {b"": "s%dbe", b"NONE": "s%dbe", b"twos": "s%dbe", b"sowt": "s%dle", b"fl32": "f%dbe"}


def check_headerless(signature: bytes) -> None:
    if is_wav(signature) or signature.startswith(OTHER_SIGNATURES):
        raise InputError(
            f"it has a {signature[:4].decode()} header, so it is not raw audio; "
            "omit --raw-format, --raw-rate and --raw-channels"
        )


def read_container_header(file: IO[bytes], signature: bytes) -> Header | None:
    """Parse WAV, W64, AU, AIFF or CAF, and leave `file` at the first sample."""
    if is_wav(signature):
        return read_header(file.read)
    if signature == W64_SIGNATURE:
        return _read_w64_header(file)
    if signature.startswith(b".snd") and len(signature) == SIGNATURE_BYTES:
        file.seek(int.from_bytes(signature[4:8]))
        return Header(size=int.from_bytes(signature[8:]), byte_order=">")
    if signature.startswith(b"caff") and _seek_chunk(file, b"desc", 8, 8) is not None:
        description = struct.unpack(">d4sI8xII", file.read(32).ljust(32))
        rate, codec, flags, channel_count, bits = description
        encoding = (
            f"{'sf'[flags & 1]}{bits}{'le' if flags & 2 else 'be'}" if codec == b"lpcm" else ""
        )
        size, prefix_size = _seek_chunk(file, b"data", 8, 8), 4
    elif signature.startswith(b"FORM") and (size := _seek_chunk(file, b"COMM", 12, 4)):
        body = file.read(min(size, 22))
        channel_count, bits, exponent, mantissa = struct.unpack_from(">H4xHHQ", body.ljust(18))
        rate = mantissa * 2.0 ** min(exponent - 16446, 0)  # an 80-bit float
        encoding = AIFC_PCM.get(body[18:], "%d") % bits
        size, prefix_size = _seek_chunk(file, b"SSND", 12, 4), 8
    else:
        return None
    if size is None:
        return None
    file.seek(prefix_size, os.SEEK_CUR)
    is_pcm = encoding in get_args(Encoding) and channel_count and 0 < rate < UNKNOWN_SIZE
    layout = Layout(cast(Encoding, encoding), round(rate), channel_count) if is_pcm else None
    is_placeholder = size < prefix_size or size in SOX_UNKNOWN_AIFF_SIZES  # written to a pipe
    return Header(layout, UNKNOWN_SIZE if is_placeholder else size - prefix_size, ">")


def find_alac_remainder_field(file: IO[bytes]) -> range:
    """Return the byte offsets of mRemainderFrames if `file` is ALAC in CAF, else an empty range."""
    file.seek(0)
    is_caf = file.read(4) == b"caff" and _seek_chunk(file, b"desc", 8, 8)
    if is_caf and file.read(12)[8:] == b"alac" and _seek_chunk(file, b"pakt", 8, 8):
        return range(file.tell() + 20, file.tell() + 24)
    return range(0)


def _seek_chunk(file: IO[bytes], chunk_id: bytes, offset: int, size_bytes: int) -> int | None:
    """Seek to a chunk's body and return its size. Only AIFF (`size_bytes` = 4) pads chunks."""
    for _ in range(MAX_CHUNKS):
        file.seek(min(offset, file.seek(0, os.SEEK_END)))
        chunk_header = file.read(4 + size_bytes)
        size = int.from_bytes(chunk_header[4:])
        if chunk_header[:4] == chunk_id:
            return size
        offset += 4 + size_bytes + size + (size % 2 if size_bytes == 4 else 0)
    return None


def _read_w64_header(file: IO[bytes]) -> Header | None:
    """Sony Wave64 is WAV with GUIDs as chunk IDs, 64-bit sizes and 8-byte alignment."""
    header, file_size, header_size = Header(), file.seek(0, os.SEEK_END), W64_CHUNK_HEADER.size
    offset, data_offset = header_size + 16, None
    for _ in range(MAX_CHUNKS):
        if offset + header_size > file_size:
            break
        file.seek(offset)
        chunk_id, size = W64_CHUNK_HEADER.unpack(file.read(header_size))
        body_size = max(size - header_size, 0)
        if chunk_id == b"data" and data_offset is None:
            header.size, data_offset = body_size, file.tell()
        elif chunk_id == b"fmt " and body_size <= MAX_CHUNK_BYTES:
            header.layout = parse_format_chunk(file.read(body_size), "<")
        elif body_size <= MAX_CHUNK_BYTES:
            header.add_metadata(chunk_id, file.read(body_size))
        offset += header_size + body_size + -body_size % 8
        header.is_size_verified = 0 <= offset - file_size < 8
    if data_offset is None:
        return None
    file.seek(data_offset)
    return header
