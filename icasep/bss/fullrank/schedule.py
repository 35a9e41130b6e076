"""The intervals of one recording in which each source of a model may be active."""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array

FINGERPRINT_LENGTH = 32


@dataclass(frozen=True)
class SourceSchedule:
    """A position that changes its speaker is stored as two sources, of which one is enabled."""

    starts: Array  # (intervals,) in seconds, ascending from 0
    is_enabled: Array  # bool (intervals, sources)
    duration_seconds: float  # of the recording that `starts` refers to
    fingerprint: Array  # (FINGERPRINT_LENGTH,): that recording's level contour in dB

    def get_enabled(self, times: Array) -> Array:
        """(frames,) in seconds -> bool (sources, frames)."""
        return np.asarray(self.is_enabled[np.searchsorted(self.starts[1:], times, "right")].T)
