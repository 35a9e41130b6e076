"""Repair the faults in a recording's `SignalStatistics`, and describe the repairs."""

from collections.abc import Sequence

import numpy as np

from icasep.arrays import Array
from icasep.messages.diagnostic import Diagnostic
from icasep.preprocess.clicks import Click
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples
from icasep.preprocess.statistics import SignalStatistics

MIN_CLIPPED_SAMPLE_COUNT = 8


class RepairedReader(AudioReader):
    """`source` without its DC offset, and with zeros in `clicks` and at NaN or Inf."""

    def __init__(
        self,
        source: AudioReader,
        statistics: SignalStatistics,
        clicks: Sequence[Click] = (),
        excluded_channels: Sequence[int] = (),
    ) -> None:
        super().__init__(source.rate, source.channel_count, source.sample_count)
        self._source, self._clicks, self._has_nonfinite = (
            source,
            clicks,
            bool(statistics.nonfinite_count),
        )
        self._is_repaired = np.ones(source.channel_count, bool)
        self._is_repaired[list(excluded_channels)] = False
        self._offset = statistics.offset.astype(np.float32) * self._is_repaired

    def read(self, start: int, stop: int) -> Array:
        """Delegates the bounds to `source`, because a stream's buffer grows."""
        block = self._source.read(start, stop)
        if self._has_nonfinite:
            zero_nonfinite_samples(block)
        if self._offset.any():  # digital silence has no offset, and must not gain one
            is_nonzero = np.abs(block) @ np.ones(self.channel_count, np.float32) > 0
            block -= is_nonzero[:, None] * self._offset
        for click in self._clicks:
            if click.stop > start:
                block[max(click.start - start, 0) : click.stop - start, self._is_repaired] = 0
        return block

    read_in_bounds = read


def describe_repairs(
    statistics: SignalStatistics,
    clicks: Sequence[Click],
    channel_indices: tuple[int, ...],
    rate: int,
    level_exponent: int = 0,
) -> list[Diagnostic]:
    """Return the warnings. `statistics` describes the input times `2 ** level_exponent`."""
    warnings = [
        Diagnostic(
            "nonfinite_samples",
            sample_count=int(statistics.nonfinite_count),
            channel=channel_indices[channel] + 1,
            seconds=round(int(sample) / rate, 6),
        )
        for sample, channel in statistics.first_nonfinite
    ]
    if statistics.clipped_count >= MIN_CLIPPED_SAMPLE_COUNT:
        warnings.append(Diagnostic("input_clipped", sample_count=int(statistics.clipped_count)))
    if offset := np.abs(statistics.offset).max() * 2.0**-level_exponent:
        warnings.append(Diagnostic("dc_offset_removed", offset=float(f"{offset:.3g}")))
    if clicks:
        seconds = round(int(min(click.start for click in clicks)) / rate, 6)
        warnings.append(Diagnostic("clicks_silenced", click_count=len(clicks), seconds=seconds))
    return warnings
