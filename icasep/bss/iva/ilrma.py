"""Independent low-rank matrix analysis, ILRMA (Kitamura and others 2016)."""

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Excerpts, Fit
from icasep.bss.iva.iva import VARIANCE_FLOOR, fit_single_window
from icasep.settings import Settings

NMF_RANK = 4


class NMFSourceModel:
    """Nonnegative matrix factorization of each source's variance: (bins, rank) @ (rank, frames)."""

    def __init__(self) -> None:
        self._bases = self._activations = np.zeros(0, np.float32)

    def update_weights(self, powers: Array) -> Array:
        """Run one Itakura-Saito update on (bins, sources, frames) `powers`. Return 1 / variance."""
        p = np.ascontiguousarray(powers.transpose(1, 0, 2)) + VARIANCE_FLOOR
        if not self._bases.size:
            source_count, bin_count, frame_count = p.shape
            rng = np.random.default_rng(0)
            jitter = rng.random((source_count, NMF_RANK, frame_count), np.float32) + 0.5
            self._bases = np.full((source_count, bin_count, NMF_RANK), 1 / NMF_RANK, np.float32)
            self._activations = p.mean(axis=1, keepdims=True) * jitter
        b, a = self._bases, self._activations
        w = 1 / (b @ a)
        b *= np.sqrt((p * w * w) @ a.mT / (w @ a.mT))
        w = 1 / (b @ a)
        a *= np.sqrt(b.mT @ (p * w * w) / (b.mT @ w))
        return np.asarray(1 / (b @ a)).transpose(1, 0, 2)


def fit(excerpts: Excerpts, settings: Settings, initial: Array | None) -> Fit:
    return fit_single_window(excerpts, settings, initial, NMFSourceModel().update_weights)
