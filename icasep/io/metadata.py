"""Copy a recording's metadata to an output, and update its per-track fields."""

import re
import struct
from collections.abc import Iterator, Sequence
from copy import deepcopy

from icasep.io import ixml
from icasep.io.wav_reading import Chunk
from icasep.io.wav_writing import pack_chunk
from icasep.settings import Layout

BEXT_FIXED_BYTES, BEXT_DESCRIPTION_BYTES, BEXT_VERSION_OFFSET = 602, 256, 346
BEXT_TIME_REFERENCE, BEXT_LOUDNESS = slice(338, 346), slice(412, 422)
BEXT_IDENTIFIERS = (slice(288, 320), slice(348, 412))  # the originator reference and the UMID
UNMEASURED_LOUDNESS = struct.pack("<5h", *[0x7FFF] * 5)
# These describe the input file, and are invalid for an output.
STALE_IXML_TAGS = (
    "FILE_UID", "FILE_SET", "CURRENT_FILENAME", "LOUDNESS", "BWF_UMID", "BWF_ORIGINATOR_REFERENCE",
    "BWF_LOUDNESS_VALUE", "BWF_LOUDNESS_RANGE", "BWF_MAX_TRUE_PEAK_LEVEL",
    "BWF_MAX_MOMENTARY_LOUDNESS", "BWF_MAX_SHORT_TERM_LOUDNESS",
    "loudness", "loudnessRange", "maxPeak", "rmsPower",
)  # fmt: skip
# Field recorders list track names in the bext description, in file order: "sTRK3=Boom".
TRACK_LINE = re.compile(rb"^(\w)TRK(\d+)=(.*\n?)", re.MULTILINE)
INFO_IDS = {
    "title": b"INAM", "artist": b"IART", "album": b"IPRD", "comment": b"ICMT",
    "copyright": b"ICOP", "date": b"ICRD", "genre": b"IGNR", "track": b"IPRT", "author": b"IART",
}  # fmt: skip


def get_chunk(chunks: list[Chunk], chunk_id: bytes) -> bytes:
    """Return the body of the last chunk with `chunk_id`, or b""."""
    return dict(chunks).get(chunk_id, b"")


def build_info_chunks(tags: dict[str, str]) -> list[Chunk]:
    """Convert FFmpeg's tags, with lower-case keys, to an INFO list."""
    texts = {INFO_IDS[key]: text for key, text in tags.items() if key in INFO_IDS}
    fields = [pack_chunk(key, text.encode(errors="replace") + b"\0") for key, text in texts.items()]
    return [(b"LIST", b"INFO" + b"".join(fields))] if fields else []


def iterate_subchunks(list_body: bytes) -> Iterator[Chunk]:
    offset = 4
    while offset + 8 <= len(list_body):
        chunk_id, size = struct.unpack_from("<4sI", list_body, offset)
        yield chunk_id, list_body[offset + 8 : offset + 8 + size]
        offset += 8 + size + size % 2


def decode_text(field: bytes) -> str:
    """Decode a NUL-terminated field. Recorders declare no encoding."""
    field = field.split(b"\0")[0].strip()
    try:
        return field.decode()
    except UnicodeDecodeError:
        return field.decode("cp1252", "replace")


def read_track_names(chunks: list[Chunk]) -> dict[int, str]:
    """Map channels, from 0, to the names in iXML, or else in the bext description."""
    lines = TRACK_LINE.findall(get_chunk(chunks, b"bext")[:BEXT_DESCRIPTION_BYTES].split(b"\0")[0])
    names = {channel: decode_text(line[2]) for channel, line in enumerate(lines)}
    if body := get_chunk(chunks, b"iXML"):
        for channel, track in ixml.index_tracks(ixml.parse_ixml(body)).items():
            if name := ixml.get_child_text(track, "NAME"):
                names[channel] = name
    return names


def build_output_metadata(
    chunks: list[Chunk], channels: Sequence[int], layout: Layout
) -> list[Chunk]:
    """`channels` has the input channel of each output channel: from 0, or -1 for none."""
    updaters = {b"bext": _update_bext, b"iXML": _update_ixml}
    return [
        (chunk_id, updaters[chunk_id](body, channels, layout) if chunk_id in updaters else body)
        for chunk_id, body in chunks
    ]


def set_track_name(chunks: list[Chunk], name: str) -> list[Chunk]:
    """Name the track of a mono output in iXML, which is added if necessary, and in bext."""
    root = ixml.parse_ixml(get_chunk(chunks, b"iXML") or b"<BWFXML/>")
    track_list = ixml.get_or_create_child(root, "TRACK_LIST")
    ixml.get_or_create_child(track_list, "TRACK_COUNT").text = "1"
    track = ixml.get_or_create_child(track_list, "TRACK")
    ixml.get_or_create_child(track, "INTERLEAVE_INDEX").text = "1"
    ixml.get_or_create_child(track, "NAME").text = ixml.INVALID_CHARACTER.sub("_", name)
    others = [
        (chunk_id, _rename_bext_track(body, name) if chunk_id == b"bext" else body)
        for chunk_id, body in chunks
        if chunk_id != b"iXML"
    ]
    return [*others, (b"iXML", ixml.serialize_ixml(root))]


def _rename_bext_track(body: bytes, name: str) -> bytes:
    size = BEXT_DESCRIPTION_BYTES
    description = TRACK_LINE.sub(
        lambda line: b"%sTRK%s=%s\r\n" % (line[1], line[2], name.encode()),
        body[:size].split(b"\0")[0],
    )
    return description[:size].ljust(size, b"\0") + body[size:]


def _update_bext(body: bytes, channels: Sequence[int], layout: Layout) -> bytes:
    fixed = bytearray(body[:BEXT_FIXED_BYTES].ljust(BEXT_FIXED_BYTES, b"\0"))
    size = BEXT_DESCRIPTION_BYTES
    description = bytes(fixed[:size]).split(b"\0")[0]
    track_lines = TRACK_LINE.findall(description)
    description = TRACK_LINE.sub(b"", description)
    for number, channel in enumerate(channels, 1):
        if 0 <= channel < len(track_lines):
            vendor_prefix, _, name = track_lines[channel]
            description += b"%sTRK%d=%s\r\n" % (vendor_prefix, number, name.rstrip())
    fixed[:size] = description[:size].ljust(size, b"\0")
    for field in BEXT_IDENTIFIERS:
        fixed[field] = bytes(field.stop - field.start)
    if fixed[BEXT_VERSION_OFFSET] >= 2:
        fixed[BEXT_LOUDNESS] = UNMEASURED_LOUDNESS
    mode = {1: b"mono", 2: b"stereo"}.get(layout.channels, b"multichannel")
    entry = b"A=PCM,F=%d,W=%d,M=%s,T=icasep\r\n" % (layout.rate, 8 * layout.bytes_per_sample, mode)
    coding_history = body[BEXT_FIXED_BYTES:].split(b"\0")[0].rstrip()
    return bytes(fixed) + (coding_history + b"\r\n" if coding_history else b"") + entry


def _update_ixml(body: bytes, channels: Sequence[int], layout: Layout) -> bytes:
    """CHANNEL_INDEX identifies the recorder's input, so only INTERLEAVE_INDEX is renumbered."""
    root = ixml.parse_ixml(body)
    input_tracks = ixml.index_tracks(root)
    for track_list in ixml.find_elements(root, "TRACK_LIST"):
        del track_list[:]
        ixml.get_or_create_child(track_list, "TRACK_COUNT").text = str(len(channels))
        for number, channel in enumerate(channels, 1):
            track = input_tracks.get(channel)
            track = track_list.makeelement("TRACK") if track is None else deepcopy(track)
            ixml.get_or_create_child(track, "INTERLEAVE_INDEX").text = str(number)
            ixml.replace_text(track, "FUNCTION", "")
            track_list.append(track)
    ixml.replace_text(root, "AUDIO_BIT_DEPTH", 8 * layout.bytes_per_sample)
    for tag in STALE_IXML_TAGS:
        ixml.remove_elements(root, tag)
    return ixml.serialize_ixml(root)
