"""Decide when a conversation has drifted far enough from its model to be worth a refit.

Speakers move all the time, so there are no change points and no false alarms. The statistic is the
likelihood lost since the last fit, as a one-sided CUSUM. Its threshold limits the rate of refits.
"""

import numpy as np

from icasep.analysis.excerpts import read_excerpts
from icasep.analysis.likelihood import MIN_SIGNAL_PRESENCE, compute_windowed_likelihood
from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.model import SpatialCovarianceModel
from icasep.separators.solution import Solution

# Relative to the median log-likelihood of the fitted audio. A speaker who turns their head mostly
# stays above this, and one at an unknown position has about -0.75.
MIN_LIKELIHOOD_RATIO = 0.3
MIN_BASELINE, BASELINE_BLOCKS = 0.1, 64
MIN_THRESHOLD_SECONDS = 1.5  # of speech at an unknown position


class DriftDetector:
    def __init__(self, half_life_seconds: float) -> None:
        """Each alarm doubles the threshold, so on average there is at most one per half-life."""
        self.alarm_start: int | None = None  # the sample at which the threshold was crossed
        self._half_life_seconds, self._threshold = half_life_seconds, MIN_THRESHOLD_SECONDS
        self._loss_seconds, self._baseline = 0.0, MIN_BASELINE

    def restart(self, solution: Solution) -> None:
        """Measure the loss against a new fit."""
        if self.alarm_start is not None:
            self._threshold *= 2
        self.alarm_start, self._loss_seconds = None, 0.0
        likelihoods = _compute_likelihoods(solution, solution.segment, BASELINE_BLOCKS)
        self._baseline = max(float(np.median(likelihoods)) if len(likelihoods) else 0, MIN_BASELINE)

    def ingest_blocks(self, solution: Solution, segment: AnalysisSegment, block_count: int) -> None:
        """Test the last `block_count` blocks of `segment`."""
        ratios = _compute_likelihoods(solution, segment, block_count) / self._baseline
        block_seconds = segment.statistics.block_size / segment.reader.rate
        loss_seconds = float(np.maximum(MIN_LIKELIHOOD_RATIO - ratios, 0).sum()) * block_seconds
        if self.ingest_loss(loss_seconds, block_count * block_seconds) and self.alarm_start is None:
            self.alarm_start = int(segment.statistics.starts[-block_count:][0])

    def ingest_loss(self, loss_seconds: float, elapsed_seconds: float) -> bool:
        """Return whether the total loss exceeds the threshold."""
        decay = 0.5 ** (elapsed_seconds / self._half_life_seconds)
        self._threshold = max(decay * self._threshold, MIN_THRESHOLD_SECONDS)
        self._loss_seconds = decay * self._loss_seconds + loss_seconds
        return self._loss_seconds > self._threshold


def _compute_likelihoods(solution: Solution, segment: AnalysisSegment, block_count: int) -> Array:
    """Return the log-likelihood of each of the latest blocks that is above the noise."""
    assert isinstance(solution.model, SpatialCovarianceModel)
    starts, block_size = segment.statistics.starts[-block_count:], segment.statistics.block_size
    excerpts = read_excerpts(segment.reader, starts, block_size)
    centers = (starts + block_size / 2) / excerpts.rate
    likelihoods, presence = compute_windowed_likelihood(solution.model, excerpts, centers)
    return np.asarray(likelihoods[presence > MIN_SIGNAL_PRESENCE])
