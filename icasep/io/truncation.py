"""Detect truncation in the containers whose FFmpeg demuxer treats it as a normal end of file."""

import os
from typing import IO

from icasep.io.wav_reading import RIFF_LIMIT

ASF_FILE_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
MXF_HEADER_PARTITION = bytes.fromhex("060e2b34020501010d0102010102")
FLV_TAG_TYPES, FLV_TAG_HEADER_BYTES = (8, 9, 18), 11  # audio, video, script
TS_SYNC_BYTE, TS_PACKET_SIZES = b"\x47", (188, 204)
HEADER_SEARCH_BYTES = 1 << 16


def is_truncated(file: IO[bytes], format_name: str) -> bool:
    """Whether the file is shorter than its structure declares. `format_name` is FFmpeg's."""
    file_size = file.seek(0, os.SEEK_END)
    match format_name:
        case "avi":
            return _find_avi_end(file) > file_size
        case "flv":
            return _find_flv_end(file) > file_size
        case "asf":
            return _find_asf_end(file) > file_size
        case "mxf":
            return _find_mxf_footer(file) >= file_size
        case "mpegts":
            offsets = (max(file_size - size, 0) for size in TS_PACKET_SIZES)
            return all(_read_at(file, offset, 1) != TS_SYNC_BYTE for offset in offsets)
    return False


def _read_at(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _find_avi_end(file: IO[bytes]) -> int:
    """An OpenDML file is a sequence of RIFF chunks. One written to a pipe declares no size."""
    end = 0
    while (header := _read_at(file, end + end % 2, 8)).startswith(b"RIFF"):
        if (size := int.from_bytes(header[4:], "little")) == RIFF_LIMIT:
            break
        end += end % 2 + 8 + size
    return end


def _find_flv_end(file: IO[bytes]) -> int:
    """Each tag is preceded by the 4-byte size of the previous tag."""
    end = int.from_bytes(_read_at(file, 5, 4))
    while (header := _read_at(file, end + 4, 4)) and header[0] in FLV_TAG_TYPES:
        end += 4 + FLV_TAG_HEADER_BYTES + int.from_bytes(header[1:])
    return end


def _find_asf_end(file: IO[bytes]) -> int:
    """Return the size in the File Properties object, or 0 if its broadcast flag invalidates it."""
    body = _read_at(file, 0, HEADER_SEARCH_BYTES).partition(ASF_FILE_PROPERTIES)[2]
    is_broadcast = int.from_bytes(body[72:73]) & 1
    return 0 if is_broadcast else int.from_bytes(body[24:32], "little")


def _find_mxf_footer(file: IO[bytes]) -> int:
    """Return the footer's offset according to the header partition pack, or 0 if it is unknown."""
    pack = _read_at(file, 0, HEADER_SEARCH_BYTES).partition(MXF_HEADER_PARTITION)[2]
    length_prefix = int.from_bytes(pack[2:3])  # BER: the low bits count the bytes that follow
    body = pack[3 + max(length_prefix - 0x80, 0) :]
    return int.from_bytes(body[24:32])
