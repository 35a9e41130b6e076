"""Detect a mismatch between a stream and its model, and adapt the threshold to false alarms.

A source that moves or starts lowers the log-likelihood. So does head movement, but rarely as much
or for as long. The statistic is the surprisal, the negative log-likelihood in nats.
"""

from dataclasses import replace

import numpy as np

from icasep.analysis.likelihood import compute_log_likelihood
from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.dsp.smoothing import apply_moving_average
from icasep.separators.solution import Solution

WINDOW_BLOCKS = 7  # a turn lasts longer, and a head movement or a chance correlation rarely does
MIN_SURPRISAL = 0.12  # static panned sources reach 0.06, and a new source exceeds 0.3
BASELINE_FACTOR, BASELINE_BLOCKS = 1.75, 64  # crosstalk on the fitted audio is no change
FALSE_ALARM_MARGIN = 1.3
HALF_LIFE_BLOCKS = 360  # of a raised threshold; a new source may score as low as a head movement


class ChangeDetector:
    def __init__(self) -> None:
        self.alarm_start: int | None = None  # the sample at which the mismatch began
        self.is_mismatched = False  # whether the latest blocks are above the baseline
        self._threshold = self._peak = 0.0
        self._baseline: tuple[Solution, float] | None = None

    def ingest_blocks(self, solution: Solution, segment: AnalysisSegment, block_count: int) -> None:
        """Test the last `block_count` blocks of `segment`."""
        surprisals = _compute_surprisals(solution, segment, block_count + WINDOW_BLOCKS - 1)
        radius = WINDOW_BLOCKS // 2
        averages = apply_moving_average(surprisals, 0, [1] * WINDOW_BLOCKS)[radius:-radius]
        surprisal = float(averages.max() if len(averages) else surprisals.sum() / WINDOW_BLOCKS)
        if surprisal > MIN_SURPRISAL:
            surprisal -= BASELINE_FACTOR * self._get_baseline(solution)
        if self.ingest_surprisal(surprisal, block_count) and self.alarm_start is None:
            self.alarm_start = int(segment.statistics.starts[-block_count:][0])

    def ingest_surprisal(self, surprisal: float, block_count: int) -> bool:
        """Return whether `surprisal`, the maximum over `block_count` blocks, raises an alarm."""
        self._threshold *= 0.5 ** (block_count / HALF_LIFE_BLOCKS)
        self.is_mismatched = surprisal > MIN_SURPRISAL
        if is_alarm := surprisal > max(self._threshold, MIN_SURPRISAL):
            self._peak = max(self._peak, surprisal)
        return is_alarm

    def clear_alarm(self, was_false: bool) -> None:
        if was_false:
            self._threshold = FALSE_ALARM_MARGIN * self._peak
        self.alarm_start, self._peak = None, 0.0

    def _get_baseline(self, solution: Solution) -> float:
        """Return the median surprisal of the audio that `solution` was fitted on."""
        if not self._baseline or self._baseline[0] is not solution:
            surprisals = _compute_surprisals(solution, solution.segment, BASELINE_BLOCKS)
            self._baseline = solution, max(float(np.median(surprisals)), 0)
        return self._baseline[1]


def _compute_surprisals(solution: Solution, segment: AnalysisSegment, block_count: int) -> Array:
    """Return (blocks,) for the latest blocks. A room's pauses hold only reverberation and noise."""
    statistics = (
        segment.statistics.drop_pauses() if solution.mixing == "room" else segment.statistics
    )
    recent = replace(segment, statistics=statistics.select_latest(block_count))
    return -compute_log_likelihood(solution.model, recent)
