"""An opened input: its audio, its format and its metadata."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from icasep.arrays import Array
from icasep.errors import InputError
from icasep.io.metadata import build_output_metadata
from icasep.io.pcm import PcmFile
from icasep.io.video_source import VideoSource
from icasep.io.wav_reading import Chunk
from icasep.preprocess.reader import AudioReader, ChannelStack, check_rate
from icasep.settings import MAX_FILE_CHANNELS, Layout

BLOCK_SAMPLES = 1 << 14

type StreamNumbers = Sequence[int] | None  # the values of --streams, from 1


class Input:
    def __init__(self, *parts: PcmFile) -> None:
        """`parts` has one reader per file or audio stream."""
        self.parts = parts
        self.recording: AudioReader = ChannelStack(parts) if parts[1:] else parts[0]
        self.track_names: list[str] = []  # of its channels, if they are tracks
        self.report_fields: dict[str, Any] = {}  # for the report
        self.video: VideoSource | None = None
        self.warnings = self.recording.warnings
        self.lossy = self.recording.is_lossy = any(part.is_lossy for part in parts)
        first_channels = accumulate((part.channel_count for part in parts), initial=0)
        self.recording.lfe_channels = [
            first_channel + channel
            for part, first_channel in zip(parts, first_channels, strict=False)
            for channel in part.lfe_channels
        ]
        # The layout with the highest resolution.
        layout = max(
            (part.layout for part in parts),
            key=lambda each: (each.bytes_per_sample, not each.quirk),
        )
        layout = replace(layout, encoding="f32le") if self.lossy else layout
        self.layout = replace(layout, channels=self.recording.channel_count)

    def iterate_blocks(self) -> Iterator[Array]:
        """Yield (samples, channels) blocks, as PcmPipe does."""
        for start in range(0, self.recording.sample_count, BLOCK_SAMPLES):
            yield self.recording.read(
                start, min(start + BLOCK_SAMPLES, self.recording.sample_count)
            )

    def build_metadata(self, channels: Sequence[int], layout: Layout) -> list[Chunk]:
        """Return the chunks for an output of `channels`, from the part that has the first one."""
        for part in self.parts:
            if channels[0] < part.channel_count:
                break
            channels = [channel - part.channel_count for channel in channels]
        return build_output_metadata(part.metadata, channels, layout)


def check_layout(layout: Layout) -> None:
    check_rate(layout.rate)
    if layout.channels > MAX_FILE_CHANNELS:
        raise InputError(
            f"the header declares {layout.channels} channels; the limit is {MAX_FILE_CHANNELS}"
        )


def check_streams(stream_numbers: StreamNumbers, stream_count: int = 1) -> None:
    if stream_numbers and max(stream_numbers) > stream_count:
        raise InputError(
            f"--streams selects audio stream {max(stream_numbers)}, "
            f"but the stream count is {stream_count}"
        )
