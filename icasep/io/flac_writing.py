"""Write 24-bit FLAC through PyAV, which unlike libsndfile accepts any tag."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import av
import numpy as np

from icasep.arrays import Array
from icasep.io import ixml
from icasep.io.atomic_write import open_durable
from icasep.io.metadata import INFO_IDS, decode_text, get_chunk, iterate_subchunks, read_track_names
from icasep.io.pcm import quantize_samples
from icasep.io.timecode import read_cue_points, read_start_time
from icasep.io.wav_reading import Chunk
from icasep.settings import Layout

CHANNEL_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0(side)", "5.1(side)", "6.1", "7.1")
IXML_TAGS = ("project", "scene", "take", "tape", "note")
MAX_CHAPTERS = 999


@contextmanager
def open_flac_writer(
    path: Path, layout: Layout, chunks: list[Chunk]
) -> Iterator[Callable[[Array], None]]:
    """Yield a function that writes a (samples, channels) block."""
    channel_layout = CHANNEL_LAYOUTS[layout.channels - 1]
    with open_durable(path):
        file = av.open(f"file:{path}", "w", "flac", options={"fflags": "+bitexact"})
        try:
            file.metadata.update(build_vorbis_comments(chunks, layout))
            stream = file.add_stream("flac", layout.rate, layout=channel_layout, format="s32")
            sample_count = 0

            def write(block: Array) -> None:
                nonlocal sample_count
                words = quantize_samples(block, layout).astype(np.int32)[None] << 8
                frame = av.AudioFrame.from_ndarray(words, "s32", channel_layout)
                frame.rate, frame.pts = layout.rate, sample_count
                sample_count += len(block)
                file.mux(stream.encode(frame))

            yield write
            file.mux(stream.encode(None))
            file.close()
        finally:
            with suppress(av.FFmpegError):  # it would mask the original exception
                file.close()


def build_vorbis_comments(chunks: list[Chunk], layout: Layout) -> dict[str, str]:
    """Convert WAV metadata to Vorbis comments, with FFmpeg's key names."""
    bext, xml, cue_body = (get_chunk(chunks, chunk_id) for chunk_id in (b"bext", b"iXML", b"cue "))
    tags = {}
    if xml:
        root = ixml.parse_ixml(xml)
        tags = {tag: ixml.get_child_text(root, tag.upper()) for tag in IXML_TAGS}
    tags["title"] = read_track_names(chunks).get(0, "") if layout.channels == 1 else ""
    tags |= {"comment": decode_text(bext[:256]), "encoded_by": decode_text(bext[256:288])}
    tags |= {"date": decode_text(bext[320:330]), "creation_time": decode_text(bext[330:338])}
    tags["time_reference"] = str(round(read_start_time(chunks, layout.rate) * layout.rate) or "")
    info, labels = dict(_read_list_fields(chunks, b"INFO")), _read_list_fields(chunks, b"adtl")
    tags |= {
        tag: decode_text(info.pop(chunk_id))
        for tag, chunk_id in INFO_IDS.items()
        if chunk_id in info
    }
    titles = {
        int.from_bytes(body[:4], "little"): body[4:]
        for chunk_id, body in labels
        if chunk_id == b"labl"
    }
    for index, (cue_id, *_, sample) in enumerate(read_cue_points(cue_body)[:MAX_CHAPTERS], 1):
        minutes, ms = divmod(1000 * sample // layout.rate, 60_000)
        tags[f"CHAPTER{index:03}"] = f"{minutes // 60:02}:{minutes % 60:02}:{ms / 1000:06.3f}"
        tags[f"CHAPTER{index:03}NAME"] = decode_text(titles.get(cue_id, b""))
    return {tag: text for tag, text in tags.items() if text}


def _read_list_fields(chunks: list[Chunk], list_type: bytes) -> list[Chunk]:
    lists = (
        body for chunk_id, body in chunks if chunk_id == b"LIST" and body.startswith(list_type)
    )
    return [field for body in lists for field in iterate_subchunks(body)]
