"""When each source is active: the input to the fit of the spatial covariances."""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.hermitian import EPSILON

SOLO_CELL_FRACTION = 0.98  # a source with this fraction of a time slot's cells is alone in it
# Conversations with many interruptions have an overlap of up to 0.5, and sources that ignore each
# other have 0.85 or more.
MAX_CONVERSATION_OVERLAP, MAX_TURN_TAKING_OVERLAP = 0.5, 0.72
PRESENCE_SLOT_SECONDS, MIN_PRESENCE_RATIO = 2, 0.15  # of the source's cells in its busy slots


@dataclass(frozen=True)
class SourceActivity:
    times: Array  # (frames,) in seconds of the recording
    cell_counts: (
        Array  # (sources, frames): the number of cells above the noise that each source has
    )
    gains: Array | None = None  # (sources, channels), if the sources are panned
    levels: Array | None = None  # (channels,) powers of close microphones; infinite if no source

    @property
    def source_count(self) -> int:
        return len(self.cell_counts)

    @property
    def is_panned(self) -> bool:
        return self.gains is not None

    @property
    def overlap(self) -> float:
        """The mean fraction of a source's cells that lie in seconds shared with another source."""
        cells = self.sum_time_slots(1)[1]
        is_shared = cells.max(axis=0) < SOLO_CELL_FRACTION * cells.sum(axis=0)
        return float(np.mean(cells @ is_shared / (cells.sum(axis=1) + EPSILON)))

    @property
    def takes_turns(self) -> bool:
        return self.overlap <= MAX_TURN_TAKING_OVERLAP

    @property
    def has_dense_overlap(self) -> bool:
        """Whether the sources are active together in a room, without close microphones."""
        return not (self.takes_turns or self.is_panned or self.levels is not None)

    @property
    def concurrent_source_count(self) -> int:
        """The most sources that are present together. One that moves is two at different times."""
        return max(int(self.find_concurrent_sets().sum(axis=1).max()), 1)

    def find_concurrent_sets(self) -> Array:
        """Return a (sets, sources) mask. The sources of a set are present at the same time."""
        cells = self.sum_time_slots(PRESENCE_SLOT_SECONDS)[1]
        if not self.takes_turns and cells.shape[1] > 1:
            is_present = cells > MIN_PRESENCE_RATIO * np.quantile(cells, 0.9, axis=1, keepdims=True)
            # The slot that contains a move has both positions, so two adjacent slots must agree.
            return np.asarray(is_present[:, 1:] & is_present[:, :-1]).T
        # A speaker who takes turns is present from their first turn to their last.
        dominated = np.cumsum(
            self.cell_counts * (self.cell_counts == self.cell_counts.max(axis=0)), axis=1
        )
        quantiles = np.array([0.05, 0.95])[:, None, None] * dominated[:, -1:]
        starts, ends = self.times[(dominated < quantiles).sum(axis=2)]
        return np.asarray((starts <= starts[:, None]) & (starts[:, None] < ends))

    def sum_time_slots(self, slot_seconds: float) -> tuple[Array, Array]:
        """Return the (slots,) indices of the slots that have frames, and (sources, slots) cells."""
        slots, frame_slots = np.unique(self.times // slot_seconds, return_inverse=True)
        return slots.astype(int), np.array(
            [np.bincount(frame_slots, row) for row in self.cell_counts]
        )

    def interpolate_cells(self, times: Array) -> Array:
        """Return (sources, times), interpolated."""
        return np.array([np.interp(times, self.times, row) for row in self.cell_counts], np.float32)
