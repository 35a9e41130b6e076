"""Convert the tags and the timecode of a decoded container to WAV chunks."""

import re

from av.container import InputContainer

from icasep.io.decoded_stream import DecodedStream
from icasep.io.metadata import build_info_chunks
from icasep.io.stream_selection import select_video_streams
from icasep.io.timecode import compute_time_reference, parse_smpte_timecode, set_time_reference
from icasep.io.wav_reading import Chunk


def read_container_metadata(
    container: InputContainer, stream: DecodedStream, origin: float
) -> list[Chunk]:
    """`origin` is the timestamp of the first output sample, in seconds."""
    tags = {
        key.lower(): text for key, text in (container.metadata | stream.source.metadata).items()
    }
    chunks = build_info_chunks(tags)
    if re.fullmatch(r"[0-9]{1,19}", text := tags.get("time_reference", "")) and int(text):
        start_time = int(text) / stream.original_rate - (stream.start_timestamp - origin)
    else:
        start_time = _read_video_timecode(container, origin)
    if not start_time:
        return chunks
    return set_time_reference(chunks, compute_time_reference(start_time, stream.layout.rate))


def _read_video_timecode(container: InputContainer, origin: float) -> float:
    """Return the timecode at `origin` in seconds since midnight, or 0 if there is none."""
    for video in select_video_streams(container):
        tag_sets = [video.metadata, container.metadata]
        tag_sets += [stream.metadata for stream in container.streams.data]
        text = next((tags["timecode"] for tags in tag_sets if "timecode" in tags), "")
        frame_rate = video.guessed_rate or video.average_rate
        if frame_rate and (seconds := parse_smpte_timecode(text, float(frame_rate))):
            return seconds + origin - float((video.start_time or 0) * video.time_base)
    return 0.0
