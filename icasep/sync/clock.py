"""The mapping from a track's time to the common timeline."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from icasep.arrays import Array
from icasep.sync.coherence import interpolate_with_extrapolation


class Drop(NamedTuple):
    """A dropout: samples that a recorder lost."""

    at: float  # seconds into its file
    seconds: float


@dataclass(frozen=True)
class Clock:
    """A piecewise-linear map in seconds, from track time with dropouts filled to common time."""

    gapless: Array = field(default_factory=lambda: np.array([0.0, 1.0]))
    common: Array = field(default_factory=lambda: np.array([0.0, 1.0]))
    drops: tuple[Drop, ...] = ()

    @property
    def rate_ratio(self) -> float:
        """The mean number of track seconds per second of the common timeline."""
        return float(np.ptp(self.gapless) / np.ptp(self.common))

    def fill_drops(self, file_times: Array) -> Array:
        return np.asarray(
            file_times + sum(drop.seconds * (file_times > drop.at) for drop in self.drops)
        )

    def map_to_common(self, gapless: Array) -> Array:
        return interpolate_with_extrapolation(
            gapless, self.gapless, self.common, 1 / self.rate_ratio
        )

    def map_to_gapless(self, common: Array) -> Array:
        return interpolate_with_extrapolation(common, self.common, self.gapless, self.rate_ratio)
