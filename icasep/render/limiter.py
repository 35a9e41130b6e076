"""Limit a stream's outputs until the fit has adapted to a new source.

A source image is rarely louder than its channel, but a demixing filter can have a very large gain
in a direction that was absent from the audio that it was fitted on.
"""

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.level import compute_mean_square
from icasep.preprocess.reader import AudioReader

MAX_LEVEL_RATIO = 1.6  # to the input's recent peak, and to its recent RMS
RELEASE_DB_PER_SECOND = 2
RAMP_SECONDS = 0.002


class Limiter:
    """Outputs below the threshold pass unchanged. `recording` is at the outputs' level."""

    def __init__(self, recording: AudioReader) -> None:
        self.recording, self._rate, self._position = recording, recording.rate, 0
        self._gains: Array = np.ones(1, np.float32)
        self._input_levels = np.zeros(2)  # peak and RMS

    def process(self, block: Array) -> None:
        sample_count = block.shape[1]
        dry = self.recording.read(self._position, self._position + sample_count)
        self._position += sample_count
        release = 10 ** (-RELEASE_DB_PER_SECOND * sample_count / self._rate / 20)
        dry_levels = _measure_peak_and_rms(np.ascontiguousarray(dry.T)).max(axis=1)
        self._input_levels = np.maximum(release * self._input_levels, dry_levels)
        limits = MAX_LEVEL_RATIO * self._input_levels
        max_gains = limits[:, None] / (_measure_peak_and_rms(block) + 1e-100)
        gains = np.minimum(max_gains.min(axis=0), 1).astype(np.float32)
        if min(gains.min(), self._gains.min()) < 1:
            ramp = np.arange(sample_count, dtype=np.float32) / (RAMP_SECONDS * self._rate)
            block *= self._gains[:, None] + (gains - self._gains)[:, None] * np.minimum(ramp, 1)
            np.clip(block, -limits[0], limits[0], out=block)  # overshoot during the ramp
        self._gains = gains


def _measure_peak_and_rms(signals: Array) -> Array:
    """(rows, samples) -> (2, rows)."""
    peaks = np.maximum(signals.max(axis=1), -signals.min(axis=1))
    return np.array([peaks, np.sqrt(compute_mean_square(signals))], float)
