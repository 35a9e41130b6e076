"""The page's copy of the input: a mono file for each source's reference channel.

The page cannot play the input itself, which may move, be a pipe, or be in a format that browsers
do not decode. A page opened from a file also cannot select one channel.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from icasep.arrays import Array
from icasep.html.frame_sampler import FrameSampler
from icasep.io.outputs import OutputFile, write_output_files
from icasep.io.wav_writing import get_output_layout
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples
from icasep.report import Report
from icasep.settings import Layout, SampleFormat

BLOCK_VALUES = 1 << 19


@dataclass(frozen=True)
class InputAudio:
    """Channel numbers start at 1."""

    reference_channels: list[int]  # one per source
    relative_paths: dict[int, str]  # from the page, by channel
    sampled_channels: list[int]  # the rows of `frames`
    frames: FrameSampler


def write_input_audio(
    directory: Path, report: Report, recording: AudioReader, progress: Callable[[float], None]
) -> InputAudio:
    """Create `directory`, a sibling of the page, and write the files into it."""
    reference_channels = [report["reference"] or source["channel"] for source in report["sources"]]
    suffix = Path(report["sources"][0]["file"]).suffix
    names = {channel: f"channel_{channel}{suffix}" for channel in reference_channels}
    # The scatter plot needs two channels, even if all sources have one reference channel.
    channels = list(dict.fromkeys([*names, *report["channels_used"]]))[: max(len(names), 2)]
    frames = FrameSampler(len(channels), recording.rate, recording.sample_count)
    sample_format: SampleFormat = "flac" if suffix == ".flac" else "pcm16"
    layout = get_output_layout(sample_format, Layout("f32le", recording.rate, 1), 1)
    output_files = [
        OutputFile(directory / name, slice(row, row + 1), layout, [])
        for row, name in enumerate(names.values())
    ]
    blocks = _read_blocks(recording, channels, 10 ** (report["gain_db"] / 20), progress)
    directory.mkdir()
    write_output_files(output_files, recording.sample_count, frames.sample_blocks(blocks))
    relative_paths = {channel: f"{directory.name}/{name}" for channel, name in names.items()}
    return InputAudio(reference_channels, relative_paths, channels, frames)


def _read_blocks(
    recording: AudioReader, channels: list[int], gain: float, progress: Callable[[float], None]
) -> Iterator[Array]:
    """Yield (channels, samples) blocks."""
    block_length, rows = BLOCK_VALUES // recording.channel_count, np.array(channels) - 1
    for start in range(0, recording.sample_count, block_length):
        block = recording.read(start, min(start + block_length, recording.sample_count))
        zero_nonfinite_samples(block)
        yield block.T[rows] * gain
        progress((start + len(block) / 2) / recording.sample_count)
