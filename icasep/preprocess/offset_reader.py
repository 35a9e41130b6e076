"""A reader whose sample 0 is at another position of its source."""

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader
from icasep.time_range import TimeRange


class OffsetReader(AudioReader):
    """`sample_count` samples of `source` from `offset` on, zero-padded beyond its ends."""

    def __init__(self, source: AudioReader, offset: int, sample_count: int) -> None:
        super().__init__(source.rate, source.channel_count, sample_count)
        self._source, self._offset = source, offset
        self.warnings, self.is_lossy = source.warnings, source.is_lossy
        self.lfe_channels = source.lfe_channels

    def read_in_bounds(self, start: int, stop: int) -> Array:
        return self._source.read(start + self._offset, stop + self._offset)


def select_time_range(source: AudioReader, time_range: TimeRange) -> AudioReader:
    if not time_range.is_partial:
        return source
    time_range.check_start(source.rate, source.sample_count)
    samples = time_range.get_sample_range(source.rate)
    return OffsetReader(
        source, samples.start, min(len(samples), source.sample_count - samples.start)
    )
