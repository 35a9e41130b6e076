"""Predict a fixed filter's error without fitting it.

A fixed filter cancels one direction per source and bin. Whatever part of a source lies off that
direction, through movement, late reverberation or noise, remains as crosstalk.
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.activity import SOLO_CELL_FRACTION, SourceActivity
from icasep.bss.fullrank.cells import compute_excerpt_spectra
from icasep.bss.interface import Excerpts

FRAME_SECONDS = 1.024  # the longest fixed filter
MIN_FREQUENCY_HZ, MAX_FREQUENCY_HZ, BIN_STRIDE = 100, 4000, 4
MIN_FRAME_COUNT = 3


def measure_off_axis_ratio(excerpts: Excerpts, activity: SourceActivity) -> float:
    """Return the largest such fraction of any source's power; 1 if one is never active alone."""
    spectra, times = compute_excerpt_spectra(
        excerpts, FRAME_SECONDS, max_frequency_hz=MAX_FREQUENCY_HZ
    )
    spectra = spectra[round(MIN_FREQUENCY_HZ * FRAME_SECONDS) :: BIN_STRIDE]
    totals = np.pad(np.cumsum(activity.cell_counts, axis=1, dtype=float), ((0, 0), (1, 0)))
    bounds = times + 0.6 * FRAME_SECONDS * np.array([[-1], [1]])
    first, stop = np.searchsorted(activity.times, bounds)
    cells = totals[:, stop] - totals[:, first]
    solo_masks = cells > SOLO_CELL_FRACTION * cells.sum(axis=0)
    return max(_compute_off_axis_ratio(spectra[..., is_solo]) for is_solo in solo_masks)


def _compute_off_axis_ratio(spectra: Array) -> float:
    """Take (bins, channels, frames). Estimating each principal axis uses up one frame."""
    if (frame_count := spectra.shape[2]) < MIN_FRAME_COUNT:
        return 1.0
    powers = np.linalg.eigvalsh(spectra @ spectra.conj().mT).sum(axis=0)
    return float(abs(powers[:-1].sum()) / (powers.sum() + 1e-20) * frame_count / (frame_count - 1))
