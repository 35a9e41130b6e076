"""Average two estimates of the unmixing filters, weighting each band by how well they separate."""

from functools import partial

import numpy as np

from icasep.arrays import Array
from icasep.bss.iva.band import FINE_GRID_RIDGE
from icasep.dsp.permutation_alignment import apply_permutations, find_best_permutations
from icasep.dsp.spatial import (
    compute_spectral_overlap,
    estimate_mixing,
    find_nearest_bins,
    project_back,
)
from icasep.dsp.subbands import SubbandFilter

OVERLAP_EXPONENT = 8  # 10% less spectral overlap gives about twice the weight


def project_to_references(unmixing: Array, covariance: Array, references: Array) -> Array:
    """Project (bins, sources, channels) `unmixing` back to the (sources,) channels `references`."""
    mixing = estimate_mixing(unmixing, covariance, FINE_GRID_RIDGE)
    return project_back(unmixing, mixing, references)


def blend_filters(
    subbands: SubbandFilter,
    covariance: Array,
    references: Array,
    filters: Array,
    alternative: Array,
    margin: float = 1.0,
) -> Array:
    """Return the weighted mean of two (bins, sources, channels) unmixing matrices.

    The result has the source order of `filters`, and is projected back to `references`.
    The weights are equal where the overlap of `filters` is `margin` times that of `alternative`.
    """
    project = partial(project_to_references, covariance=covariance, references=references)
    filters = project(filters)
    magnitudes = subbands.compute_magnitudes(filters)
    similarities = magnitudes @ subbands.compute_magnitudes(project(alternative)).mT
    nearest_bins = find_nearest_bins(len(filters), 2 * len(magnitudes) - 2)
    permutations = find_best_permutations(similarities)[nearest_bins]
    alternative = project(apply_permutations(alternative, permutations))
    overlap = compute_spectral_overlap(magnitudes).astype(float)
    alternative_overlap = compute_spectral_overlap(subbands.compute_magnitudes(alternative))
    odds = (overlap / (margin * alternative_overlap + 1e-30)) ** OVERLAP_EXPONENT
    weights = np.interp(
        np.linspace(0, 1, len(filters)), np.linspace(0, 1, len(odds)), odds / (1 + odds)
    ).astype(np.float32)
    return filters + weights[:, None, None] * (alternative - filters)
