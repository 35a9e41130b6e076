"""Encode a mono mixdown, with or without a copied video stream, and decode it again."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from av.container import OutputContainer
from av.stream import Discard

from icasep.arrays import Array
from icasep.errors import OutputError
from icasep.io.atomic_write import translate_write_errors
from icasep.io.flac_writing import build_vorbis_comments, open_flac_writer
from icasep.io.metadata import INFO_IDS
from icasep.io.mixdown_formats import MixdownFormat
from icasep.io.outputs import OutputFile, write_output_files
from icasep.io.video_copy import VideoCopy, add_video_stream
from icasep.io.wav_reading import Chunk
from icasep.settings import Layout

DECODED_BLOCK_SAMPLES = 1 << 16


@dataclass(frozen=True)
class MixdownFile:
    path: Path  # its suffix is irrelevant
    format: MixdownFormat
    layout: Layout  # the encoding applies only to WAV
    metadata: list[Chunk]
    video: VideoCopy | None = None

    @property
    def rate(self) -> int:
        return self.layout.rate


@contextmanager
def translate_encoding_errors(target: Path) -> Iterator[None]:
    try:
        with translate_write_errors(target):
            yield
    except av.FFmpegError as error:
        raise OutputError(f"cannot write {target}: {error.strerror}") from error


def create_mono_frame(samples: Array, rate: int, position: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples)[None], "flt", "mono")
    frame.rate, frame.pts, frame.time_base = rate, position, Fraction(1, rate)
    return frame


def write_mixdown_file(file: MixdownFile, sample_count: int, blocks: Iterable[Array]) -> None:
    """Write (samples,) blocks, replacing any earlier content."""
    if file.format.muxer == "wav":
        output_file = OutputFile(file.path, slice(1), file.layout, file.metadata)
        write_output_files([output_file], sample_count, (block[None] for block in blocks))
    elif file.format.muxer == "flac":
        with open_flac_writer(file.path, file.layout, file.metadata) as write:
            for block in blocks:
                write(block[:, None])
    else:
        _write_container(file, blocks)


def _write_container(file: MixdownFile, blocks: Iterable[Array]) -> None:
    codec, video, position = file.format.codec, file.video, 0
    with _open_output(file) as container, ExitStack() as stack:
        tags = build_vorbis_comments(file.metadata, file.layout)
        container.metadata.update({tag: text for tag, text in tags.items() if tag in INFO_IDS})
        if video:
            template = stack.enter_context(video.source.open_stream())
            video_stream = add_video_stream(container, template)
            packets = stack.enter_context(closing(video.read_packets(template)))
        stream = container.add_stream(codec.name, file.rate, codec.options, layout="mono")
        assert isinstance(stream, av.AudioStream)
        if codec.name == "flac":
            stream.cctx.format = "s32"  # of which the encoder keeps 24 bits

        def copy_video(stop_seconds: float) -> None:
            for packet, seconds in packets if video else ():
                packet.stream = video_stream
                container.mux(packet)
                if seconds >= stop_seconds:
                    break

        for block in blocks:
            container.mux(stream.encode(create_mono_frame(block, file.rate, position)))
            position += len(block)
            copy_video(position / file.rate)
        container.mux(stream.encode(None))
        copy_video(np.inf)


@contextmanager
def _open_output(file: MixdownFile) -> Iterator[OutputContainer]:
    options = {"fflags": "+bitexact"}
    if file.format.muxer in ("ipod", "mp4", "mov"):
        options["movflags"] = "+faststart"  # so that it plays while it downloads
        options["movie_timescale"] = str(file.rate)  # the default rounds the length to 1 ms
    container = av.open(f"file:{file.path}", "w", file.format.muxer, container_options=options)
    try:
        yield container
        container.close()
    finally:
        with suppress(av.FFmpegError):  # it would mask the original exception
            container.close()
    with file.path.open("r+b") as written:
        os.fsync(written.fileno())


def decode_blocks(path: Path) -> Iterator[Array]:
    """Yield the (samples,) blocks of a file that `write_mixdown_file` wrote."""
    with av.open(f"file:{path}") as container:
        for stream in container.streams.video:
            stream.discard = Discard.all
        resampler = av.AudioResampler("flt", frame_size=DECODED_BLOCK_SAMPLES)
        for frame in container.decode(audio=0):
            yield from (each.to_ndarray()[0] for each in resampler.resample(frame))
        yield from (each.to_ndarray()[0] for each in resampler.resample(None))
