"""Index the pages of an Ogg file. FFmpeg reports neither lost pages nor the links of a chain."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import IO

CAPTURE_PATTERN = b"OggS\0"
PAGE_HEADER = struct.Struct("<5xBqIIIB")  # flags, granule, serial, sequence, CRC, segment count
CRC_FIELD = slice(22, 26)
BEGINNING_OF_STREAM, END_OF_STREAM = 2, 4
SEARCH_BYTES = 1 << 16
BIT_REVERSAL = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))


@dataclass
class OggIndex:
    """Pages are identified by their byte offset, which FFmpeg gives as a packet's `pos`."""

    link_offsets: list[int] = field(default_factory=list)  # the first page of each link
    first_data_pages: set[int] = field(default_factory=set)  # of each logical stream
    pages_after_loss: set[int] = field(default_factory=set)
    final_granules: dict[int, int] = field(default_factory=dict)  # of each stream's last page
    is_truncated: bool = True


def build_ogg_index(file: IO[bytes]) -> OggIndex:
    """Scan the file. Its position is preserved, because FFmpeg is reading it too."""
    index, original_position = OggIndex(), file.tell()
    last_sequence: dict[int, int] = {}  # by serial number, from the stream's first data page on
    previous_flags = 0
    for offset, page in _iterate_valid_pages(file):
        flags, granule, serial, sequence, _, _ = PAGE_HEADER.unpack_from(page)
        if flags & BEGINNING_OF_STREAM:
            if not previous_flags & BEGINNING_OF_STREAM:
                index.link_offsets.append(offset)
            last_sequence.pop(serial, None)
        elif serial in last_sequence:
            if sequence != last_sequence[serial] + 1:
                index.pages_after_loss.add(offset)
            last_sequence[serial] = sequence
        elif granule > 0:  # header pages have granule position 0
            index.first_data_pages.add(offset)
            last_sequence[serial] = sequence
        if flags & END_OF_STREAM:
            index.final_granules[offset] = granule
        previous_flags = flags
    index.is_truncated = not previous_flags & END_OF_STREAM
    file.seek(original_position)
    return index


def _iterate_valid_pages(file: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield (offset, page), and resynchronize after a page with a wrong CRC, as FFmpeg does."""
    offset = file.seek(0)
    while len(page := file.read(PAGE_HEADER.size)) == PAGE_HEADER.size:
        if page.startswith(CAPTURE_PATTERN):
            segment_sizes = file.read(page[-1])
            page += segment_sizes + file.read(sum(segment_sizes))
            if _compute_crc(page) == page[CRC_FIELD]:
                yield offset, page
                offset += len(page)
                continue
        file.seek(offset + 1)
        match_index = file.read(SEARCH_BYTES).find(CAPTURE_PATTERN)
        skipped = match_index if match_index >= 0 else SEARCH_BYTES - len(CAPTURE_PATTERN)
        offset = file.seek(offset + 1 + skipped)


def _compute_crc(page: bytes) -> bytes:
    """Ogg's CRC-32 is zlib's with the opposite bit order and no inversion."""
    data = page[: CRC_FIELD.start] + bytes(4) + page[CRC_FIELD.stop :]
    crc = zlib.crc32(data.translate(BIT_REVERSAL), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return crc.to_bytes(4).translate(BIT_REVERSAL)
