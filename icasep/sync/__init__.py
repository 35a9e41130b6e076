"""Synchronize separate recorders: start offsets, sample rates, clock drift and dropouts."""

from icasep.sync.alignment import AlignedReader, Timing, align_tracks
from icasep.sync.clock import Drop

__all__ = ["AlignedReader", "Drop", "Timing", "align_tracks"]
