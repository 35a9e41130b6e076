"""Read and write the start time and the cue points in a file's metadata."""

import re
import struct

from icasep.io import ixml
from icasep.io.metadata import BEXT_FIXED_BYTES, BEXT_TIME_REFERENCE, get_chunk
from icasep.io.wav_reading import Chunk

SECONDS_PER_DAY = 86_400
CUE_POINT = struct.Struct("<II12sI")  # ID, play position, chunk location, sample offset
SMPTE_TIMECODE = re.compile(r"(\d\d):(\d\d):(\d\d)([:;.])(\d{1,3})")
# iXML stores a 64-bit sample count as a high and a low 32-bit word.
TIMESTAMP_TAGS = ("TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI", "TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO")
BEXT_MIRROR_TAGS = ("BWF_TIME_REFERENCE_HIGH", "BWF_TIME_REFERENCE_LOW")


def read_start_time(chunks: list[Chunk], rate: int) -> float:
    """Return the time of the first sample in seconds since midnight, or 0 if it is unknown."""
    time_reference = int.from_bytes(get_chunk(chunks, b"bext")[BEXT_TIME_REFERENCE], "little")
    if time_reference or not (body := get_chunk(chunks, b"iXML")):
        return time_reference / rate
    root = ixml.parse_ixml(body)
    timestamp_rate = ixml.get_integer(root, "TIMESTAMP_SAMPLE_RATE") or rate
    timestamp = read_sample_count(root, TIMESTAMP_TAGS) / timestamp_rate
    return timestamp or read_sample_count(root, BEXT_MIRROR_TAGS) / rate


def read_sample_count(parent: ixml.Element, tags: tuple[str, str]) -> int:
    return (ixml.get_integer(parent, tags[0]) << 32) + ixml.get_integer(parent, tags[1])


def compute_time_reference(start_time: float, rate: int) -> int:
    """Convert seconds since midnight to samples. A negative time belongs to the previous day."""
    sample_count = round(start_time * rate)
    return sample_count % (SECONDS_PER_DAY * rate if sample_count < 0 else 1 << 64)


def set_time_reference(chunks: list[Chunk], time_reference: int) -> list[Chunk]:
    """Return `chunks` with this bext time reference, in samples. A missing bext is added."""
    bext = bytearray(get_chunk(chunks, b"bext").ljust(BEXT_FIXED_BYTES, b"\0"))
    bext[BEXT_TIME_REFERENCE] = time_reference.to_bytes(8, "little")
    return [(b"bext", bytes(bext)), *(chunk for chunk in chunks if chunk[0] != b"bext")]


def parse_smpte_timecode(text: str, frame_rate: float) -> float:
    """Convert HH:MM:SS:FF, or drop-frame HH:MM:SS;FF, to seconds. Returns 0 for invalid `text`."""
    if not (match := SMPTE_TIMECODE.fullmatch(text)):
        return 0.0
    hours, minutes, seconds, frames = map(int, match.group(1, 2, 3, 5))
    nominal_rate, total_minutes = round(frame_rate), 60 * hours + minutes
    frame_index = (60 * total_minutes + seconds) * nominal_rate + frames
    if match[4] != ":":  # each minute but every tenth skips 2 frame numbers per 30 fps
        frame_index -= nominal_rate // 30 * 2 * (total_minutes - total_minutes // 10)
    return frame_index / frame_rate


def read_cue_points(body: bytes) -> list[tuple[int, int, bytes, int]]:
    count = max(len(body) - 4, 0) // CUE_POINT.size
    return list(CUE_POINT.iter_unpack(body[4:][: count * CUE_POINT.size]))
