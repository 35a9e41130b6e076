"""The part of an input that `--start` and `--duration` select."""

from collections.abc import Sequence

from icasep.io.inputs import Input
from icasep.io.retiming import crop_metadata
from icasep.io.wav_reading import Chunk
from icasep.preprocess.offset_reader import select_time_range
from icasep.settings import Layout
from icasep.time_range import TimeRange


class InputPart(Input):
    def __init__(self, source: Input, time_range: TimeRange) -> None:
        vars(self).update(vars(source))
        self._source, self._samples = source, time_range.get_sample_range(source.layout.rate)
        self.recording = select_time_range(source.recording, time_range)

    def build_metadata(self, channels: Sequence[int], layout: Layout) -> list[Chunk]:
        chunks = self._source.build_metadata(channels, layout)
        return crop_metadata(chunks, layout.rate, self._samples)
