"""Update the times in a file's metadata after its audio was shifted or resampled."""

from dataclasses import dataclass

from icasep.io import ixml
from icasep.io.metadata import iterate_subchunks
from icasep.io.timecode import (
    BEXT_MIRROR_TAGS,
    CUE_POINT,
    TIMESTAMP_TAGS,
    compute_time_reference,
    read_cue_points,
    read_sample_count,
    read_start_time,
    set_time_reference,
)
from icasep.io.wav_reading import Chunk
from icasep.io.wav_writing import pack_chunk
from icasep.sync import Timing

MAX_UINT32 = 0xFFFFFFFF
NO_SHIFT = Timing(offset=0.0, drift_ppm=0.0, drops=(), is_unlinked=False)
SYNC_POINT_TAGS = ("SYNC_POINT_HIGH", "SYNC_POINT_LOW")


@dataclass(frozen=True)
class TimeMapping:
    """From the samples of an input file to those of its output."""

    input_rate: int
    output_rate: int
    timing: Timing
    lead_seconds: float  # by which the output starts before the first track
    start_time: float | None  # the output's timecode, in seconds since midnight

    def map_length(self, sample_count: float) -> int:
        clock_ratio = 1 + self.timing.drift_ppm / 1e6
        return round(sample_count * self.output_rate / self.input_rate / clock_ratio)

    def map_position(self, position: int) -> int:
        drops, rate = self.timing.drops, self.input_rate
        lost_seconds = sum(seconds for time, seconds in drops if time * rate < position)
        shift = round((self.lead_seconds + self.timing.offset) * self.output_rate)
        return max(shift + self.map_length(position + lost_seconds * rate), 0)

    @property
    def time_reference(self) -> int:
        return compute_time_reference(self.start_time or 0, self.output_rate)


def retime_metadata(chunks: list[Chunk], mapping: TimeMapping) -> list[Chunk]:
    """A file with no timecode receives the common one, so that an editor can position it."""
    input_reference = round(read_start_time(chunks, mapping.input_rate) * mapping.input_rate)
    if mapping.start_time is not None:
        chunks = set_time_reference(chunks, mapping.time_reference)
    retimed = []
    for chunk_id, body in chunks:
        if chunk_id == b"iXML":
            body = _retime_ixml(body, mapping, input_reference)
        elif chunk_id == b"cue ":
            body = _retime_cue_points(body, mapping)
        elif chunk_id == b"LIST" and body.startswith(b"adtl"):
            body = _retime_regions(body, mapping)
        retimed.append((chunk_id, body))
    return retimed


def crop_metadata(chunks: list[Chunk], rate: int, samples: range) -> list[Chunk]:
    """Update the timecode and the markers for a file that holds only `samples`.

    A recording with no timecode counts as starting at 0, so that an editor can position the part.
    """
    cropped = []
    for chunk_id, body in chunks:
        if chunk_id == b"cue ":
            points = [CUE_POINT.pack(*each) for each in read_cue_points(body) if each[3] in samples]
            body = len(points).to_bytes(4, "little") + b"".join(points)
        cropped.append((chunk_id, body))
    if not (shift := samples.start / rate):
        return cropped
    start_time = read_start_time(chunks, rate) + shift
    return retime_metadata(cropped, TimeMapping(rate, rate, NO_SHIFT, -shift, start_time))


def resample_metadata(chunks: list[Chunk], input_rate: int, output_rate: int) -> list[Chunk]:
    if input_rate == output_rate:
        return chunks
    start_time = read_start_time(chunks, input_rate) or None
    return retime_metadata(chunks, TimeMapping(input_rate, output_rate, NO_SHIFT, 0, start_time))


def _retime_ixml(body: bytes, mapping: TimeMapping, input_reference: int) -> bytes:
    """`input_reference` is the input's start, in samples since midnight."""
    root = ixml.parse_ixml(body)
    for tag in ("FILE_SAMPLE_RATE", "TIMESTAMP_SAMPLE_RATE"):
        ixml.replace_text(root, tag, mapping.output_rate)
    for tags in (TIMESTAMP_TAGS, BEXT_MIRROR_TAGS):
        _write_sample_count(root, tags, mapping.time_reference)
    for sync_point in ixml.find_elements(root, "SYNC_POINT"):
        position = read_sample_count(sync_point, SYNC_POINT_TAGS)
        if ixml.get_child_text(sync_point, "SYNC_POINT_TYPE").upper() == "ABSOLUTE":
            position = mapping.time_reference + mapping.map_position(position - input_reference)
        else:
            position = mapping.map_position(position)
        _write_sample_count(sync_point, SYNC_POINT_TAGS, position)
        duration = ixml.get_integer(sync_point, "SYNC_POINT_EVENT_DURATION")
        ixml.replace_text(sync_point, "SYNC_POINT_EVENT_DURATION", mapping.map_length(duration))
    return ixml.serialize_ixml(root)


def _write_sample_count(parent: ixml.Element, tags: tuple[str, str], sample_count: int) -> None:
    """Update the pair if it exists. A writer may have omitted a high word of 0."""
    high, low = divmod(sample_count, 1 << 32)
    for low_element in ixml.find_elements(parent, tags[1]):
        low_element.text = str(low)
        ixml.get_or_create_child(low_element.getparent(), tags[0]).text = str(high)


def _retime_cue_points(body: bytes, mapping: TimeMapping) -> bytes:
    retimed = [body[:4]]
    for cue_id, _, location, offset in read_cue_points(body):
        position = min(mapping.map_position(offset), MAX_UINT32)
        retimed.append(CUE_POINT.pack(cue_id, position, location, position))
    return b"".join(retimed)


def _retime_regions(body: bytes, mapping: TimeMapping) -> bytes:
    """An `ltxt` subchunk gives a cue point a length."""
    retimed = [body[:4]]
    for chunk_id, field in iterate_subchunks(body):
        if chunk_id == b"ltxt":
            length = min(mapping.map_length(int.from_bytes(field[4:8], "little")), MAX_UINT32)
            field = field[:4] + length.to_bytes(4, "little") + field[8:]
        retimed.append(pack_chunk(chunk_id, field))
    return b"".join(retimed)
