"""Find the actual end of the audio data, whatever size its header declares."""

import struct
from typing import IO, Literal

from icasep.io.wav_reading import MAX_CHUNK_BYTES, MAX_CHUNKS, METADATA_IDS, WAV_SIGNATURES, Header
from icasep.messages.diagnostic import Diagnostic

type Trailer = Literal["metadata", "zeros", "audio", "another file"]

ID3_SIGNATURES = (b"ID3", b"id3", b"TAG")
MIN_TRAILING_AUDIO_BYTES = 512  # a shorter trailer is padding
UNFINISHED_WARNING = Diagnostic("unfinished_file")
CONCATENATION_WARNING = Diagnostic("concatenated_file_ignored")


def locate_samples(
    file: IO[bytes], header: Header, file_size: int
) -> tuple[int, Diagnostic | None]:
    """Return the size of the audio in bytes, and any warning. `file` is at its first sample.

    Metadata that follows the audio is added to `header`.
    """
    start = file.tell()
    available = file_size - start
    if header.size > available:
        if header.has_placeholder_size:
            return available, None
        return available, build_truncation_warning(available, header.size)
    if header.is_size_verified:
        return header.size, None
    file.seek(start + header.size)
    trailer = classify_trailer(file, header, file_size)
    if trailer == "another file":
        return header.size, CONCATENATION_WARNING
    if trailer == "metadata" or available == header.size:
        return header.size, None
    if header.has_placeholder_size:
        return available, None
    if header.size and (trailer == "zeros" or available - header.size < MIN_TRAILING_AUDIO_BYTES):
        return header.size, None
    return available, UNFINISHED_WARNING


def build_truncation_warning(actual_size: int, declared_size: int) -> Diagnostic:
    return Diagnostic("input_truncated", percentage=100 * actual_size // declared_size)


def classify_trailer(file: IO[bytes], header: Header, file_size: int) -> Trailer:
    """`file` is at the declared end of its audio. Metadata after it is added to `header`."""
    end = file.tell()
    if (start := _find_nonzero_byte(file)) is None:
        return "zeros"
    file.seek(start)
    chunk_id = file.read(4)
    if chunk_id in WAV_SIGNATURES and file.read(8)[4:] == b"WAVE":
        return "another file"
    is_id3 = chunk_id.startswith(ID3_SIGNATURES)
    # Some writers omit the pad byte after an odd size, and some add more padding.
    if start - end <= header.size % 2 or chunk_id in METADATA_IDS or is_id3:
        file.seek(start)
        trailer = _read_trailing_chunks(file, header, file_size)
        return "metadata" if trailer == "audio" and is_id3 else trailer
    return "audio"


def _find_nonzero_byte(file: IO[bytes]) -> int | None:
    while block := file.read(1 << 16):
        if block != bytes(len(block)):
            return file.tell() - len(block.lstrip(b"\0"))
    return None


def _read_trailing_chunks(file: IO[bytes], header: Header, file_size: int) -> Trailer:
    trailer: Trailer = "audio"
    for _ in range(MAX_CHUNKS):
        if len(chunk_header := file.read(8)) < 8:
            break
        chunk_id, size = struct.unpack(f"{header.byte_order}4sI", chunk_header)
        end = file.tell() + size
        if chunk_id in WAV_SIGNATURES:
            return "another file"
        if not all(32 <= byte < 127 for byte in chunk_id) or end > file_size:
            return "metadata" if chunk_id in METADATA_IDS else trailer
        trailer = "metadata"
        if size <= MAX_CHUNK_BYTES:
            header.add_metadata(chunk_id, file.read(size))
        file.seek(end + size % 2)
    return trailer
