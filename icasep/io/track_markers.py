"""Carry the markers of a recorder's later files into the track that they are joined to."""

from icasep.io import ixml
from icasep.io.metadata import get_chunk, iterate_subchunks
from icasep.io.retiming import MAX_UINT32, SYNC_POINT_TAGS
from icasep.io.timecode import CUE_POINT, read_cue_points, read_sample_count
from icasep.io.wav_reading import Chunk
from icasep.io.wav_writing import pack_chunk


def append_markers(chunks: list[Chunk], later: list[Chunk], offset: int) -> list[Chunk]:
    """Add the markers of the file with the chunks `later`, which starts at sample `offset`."""
    return _append_sync_points(_append_cue_points(chunks, later, offset), later, offset)


def _append_cue_points(chunks: list[Chunk], later: list[Chunk], offset: int) -> list[Chunk]:
    """Each file numbers its cue points anew, so the added ones get unused IDs."""
    points = read_cue_points(get_chunk(chunks, b"cue "))
    added = [
        each
        for each in read_cue_points(get_chunk(later, b"cue "))
        if each[3] + offset <= MAX_UINT32
    ]
    if not added:
        return chunks
    unused_ids = sorted(set(range(1, len(points) + len(added) + 1)) - {each[0] for each in points})
    new_ids = {}
    for new_id, (cue_id, _, location, position) in zip(unused_ids, added, strict=False):
        new_ids[cue_id.to_bytes(4, "little")] = new_id.to_bytes(4, "little")
        points.append((new_id, position + offset, location, position + offset))
    annotations = _get_annotations(chunks) + [
        (chunk_id, new_ids[field[:4]] + field[4:])
        for chunk_id, field in _get_annotations(later)
        if field[:4] in new_ids
    ]
    chunks = [each for each in chunks if each[0] != b"cue " and not _is_annotation_list(each)]
    packed_points = b"".join(CUE_POINT.pack(*each) for each in points)
    chunks.append((b"cue ", len(points).to_bytes(4, "little") + packed_points))
    if annotations:
        chunks.append((b"LIST", b"adtl" + b"".join(pack_chunk(*each) for each in annotations)))
    return chunks


def _is_annotation_list(chunk: Chunk) -> bool:
    return chunk[0] == b"LIST" and chunk[1].startswith(b"adtl")


def _get_annotations(chunks: list[Chunk]) -> list[Chunk]:
    """Return the labels, notes and regions. Each starts with the ID of its cue point."""
    lists = filter(_is_annotation_list, chunks)
    return [subchunk for _, body in lists for subchunk in iterate_subchunks(body)]


def _append_sync_points(chunks: list[Chunk], later: list[Chunk], offset: int) -> list[Chunk]:
    body = get_chunk(later, b"iXML")
    if not body or not (points := ixml.find_elements(ixml.parse_ixml(body), "SYNC_POINT")):
        return chunks
    root = ixml.parse_ixml(get_chunk(chunks, b"iXML") or b"<BWFXML/>")
    point_list = ixml.get_or_create_child(root, "SYNC_POINT_LIST")
    count = ixml.get_or_create_child(point_list, "SYNC_POINT_COUNT")
    for point in points:
        if ixml.get_child_text(point, "SYNC_POINT_TYPE").upper() != "ABSOLUTE":
            words = divmod(read_sample_count(point, SYNC_POINT_TAGS) + offset, 1 << 32)
            for tag, word in zip(SYNC_POINT_TAGS, words, strict=True):
                ixml.get_or_create_child(point, tag).text = str(word)
        point_list.append(point)
    count.text = str(len(ixml.find_elements(point_list, "SYNC_POINT")))
    return [*(each for each in chunks if each[0] != b"iXML"), (b"iXML", ixml.serialize_ixml(root))]
