"""The fitted parameters of the full-rank model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.schedule import SourceSchedule

MAX_SOURCES = 16
# In a room, a silent source is assigned about 2% of another's cells by chance, and a panned one
# almost none. In dense overlap no source is silent, and a bass instrument may have very few cells.
TURNS_GATE, DENSE_OVERLAP_GATE, OPEN_GATE = 0.04, 0.01, 0.001


@dataclass(frozen=True)
class SpatialModel:
    """Spatial and noise covariances. Bin b is b / `frame_seconds` Hz, at any sample rate.

    The covariances are packed (see `hermitian`), and are those of the whitened channels.
    """

    frame_seconds: float
    is_panned: bool
    gate: float  # a source with less than this fraction of a frame's cells is muted there
    whitening: Array  # complex64 (bins, dimensions, channels), with dimensions <= channels
    covariances: Array  # float32 (bins, dimensions ** 2, sources), with a mean eigenvalue of 1
    noise: Array  # float32 (bins, dimensions ** 2, 1), not normalized
    wind: Array  # float32 (low bins,): noise increase per unit of gust power; may be empty
    energies: Array  # (sources, channels): each source's mean square in each channel
    schedule: SourceSchedule | None = None  # None if every source is always enabled
    # Whether pauses show that the noise of a panned mix is `noise` / CONTINUOUS_NOISE_SCALE.
    has_pauses: bool = False

    @property
    def source_count(self) -> int:
        return len(self.energies)

    @property
    def channel_count(self) -> int:
        return int(self.whitening.shape[2])

    @property
    def takes_turns(self) -> bool:
        return self.gate >= TURNS_GATE

    def select_sources(self, sources: Sequence[int] | Array) -> SpatialModel:
        """Keep `sources`, in that order. They will absorb the signal of the others."""
        kept = np.asarray(sources, int)
        schedule = self.schedule
        if schedule:
            schedule = replace(schedule, is_enabled=schedule.is_enabled[:, kept])
        covariances, energies = self.covariances[..., kept], self.energies[kept]
        return replace(self, covariances=covariances, energies=energies, schedule=schedule)
