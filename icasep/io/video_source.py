"""The video stream of an input, and its position on the recording's timeline."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

lazy import av

lazy from icasep.io.demuxing import open_container


@dataclass(frozen=True)
class VideoSource:
    file: IO[bytes]  # open for as long as its `Input`
    stream_index: int
    origin: float  # the timestamp of the first sample of the file's audio, in seconds
    # Of a track: when that sample occurs in the recording, and its clock's relative rate.
    offset_seconds: float = 0.0
    clock_ratio: float = 1.0
    has_other_tracks: bool = False  # which may outlast the video

    @contextmanager
    def open_stream(self) -> Iterator[av.VideoStream]:
        with open_container(self.file, [], fflags="+genpts") as container:
            for stream in container.streams:
                if stream.index != self.stream_index:
                    stream.discard = av.stream.Discard.all
            video = container.streams[self.stream_index]
            assert isinstance(video, av.VideoStream)
            yield video
