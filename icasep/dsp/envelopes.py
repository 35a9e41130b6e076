"""Power envelopes and their correlation, which is high between the bins of one source."""

import numpy as np

from icasep.arrays import Array

ENVELOPE_FLOOR = 0.01  # relative to the envelope's mean power
PARTIAL_COUNT = 5


def compute_log_levels(powers: Array, floor: float = ENVELOPE_FLOOR) -> Array:
    """Return log(power + `floor` * mean power) of (..., frames) envelopes."""
    return np.asarray(np.log(powers + (floor * powers.mean(axis=-1, keepdims=True) + 1e-30)))


def compute_onsets(powers: Array) -> Array:
    """Return the half-wave rectified difference of log power, (..., frames - 1)."""
    return np.asarray(np.maximum(np.diff(compute_log_levels(powers)), 0))


def normalize_envelopes(envelopes: Array) -> Array:
    """Give (..., frames) envelopes zero mean and unit norm, so inner products are correlations."""
    centered = envelopes - envelopes.mean(axis=-1, keepdims=True)
    return np.asarray(centered / (np.linalg.norm(centered, axis=-1, keepdims=True) + 1e-20))


def correlate_envelopes(envelopes: Array, others: Array | None = None) -> Array:
    """Return the Pearson correlations (..., m, n) of (..., m, frames) with (..., n, frames).

    `others` defaults to `envelopes`. A constant envelope has a correlation of 0 with any other.
    """
    normalized = normalize_envelopes(envelopes)
    return np.asarray(
        normalized @ (normalized if others is None else normalize_envelopes(others)).mT
    )


def average_top_correlations(correlations: Array) -> Array:
    """Average the `PARTIAL_COUNT` largest of the last axis: a note matches only its partials."""
    return np.asarray(np.sort(correlations)[..., -PARTIAL_COUNT:].mean(axis=-1))
