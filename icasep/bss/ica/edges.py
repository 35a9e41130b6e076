"""Refine sources with bounded support, such as uniform noise, which have no low-variance cells.

Any crosstalk pushes samples past the bound, so minimizing a high moment E[y^p] removes it. The
score y^(p-1) has the Fisher information E[phi']^2 / E[phi^2], which grows with p until noise
smooths the bound.
"""

import numpy as np

from icasep.arrays import Array
from icasep.dsp.moments import standardize_rows

MOMENT_ORDERS = (8, 32, 128, 512, 2048)
MIN_EFFECTIVE_SAMPLES = 40  # that contribute to the moment, per crosstalk coefficient


def refine_bounded_sources(outputs: Array, bounded: Array, information: Array) -> Array:
    """Return a square matrix that corrects the rows `bounded` of (sources, samples) `outputs`.

    Crosstalk from j into i is corrected only if the score has over twice `information[i, j]`.
    """
    correction = np.eye(len(outputs))
    deviation = outputs.std(axis=1)
    standardized = standardize_rows(outputs)
    for row in bounded:
        for order in MOMENT_ORDERS:
            y = correction[row].astype(np.float32) @ standardized
            # Samples further from the bound have a weight under e^-12.
            near_bound = np.abs(y) > np.abs(y).max() * np.exp(-12 / order)
            score_information, effective_sample_count = _compute_score_information(
                y[near_bound].astype(np.float64), order, len(y)
            )
            others = np.flatnonzero(score_information > 2 * information[row])
            others = others[others != row]
            if effective_sample_count < MIN_EFFECTIVE_SAMPLES * max(1, len(others)) / 2:
                break
            if len(others):
                correction[row, others] -= _minimize_moment(
                    y[near_bound], standardized[others][:, near_bound], order
                )
    return np.asarray(correction * deviation[:, None] / deviation)


def _compute_score_information(
    extremes: Array, order: int, sample_count: int
) -> tuple[float, float]:
    """Return the score's Fisher information, and the effective sample size."""
    peak = np.abs(extremes).max()
    weight = np.abs(extremes / peak) ** (order - 2)
    slope = (order - 1) * weight.sum() / peak
    score = weight * extremes / peak
    return slope**2 / (sample_count * score @ score), weight.sum() ** 2 / (weight @ weight)


def _minimize_moment(y: Array, interferers: Array, order: int) -> Array:
    """Return the d that minimizes sum (y - d . interferers - offset)^order, by Newton's method."""
    basis = np.vstack([interferers, np.ones(len(y))])
    d = np.zeros(len(basis))
    for _ in range(8):
        residual = y - d @ basis
        weighted = basis * np.abs(residual / np.abs(residual).max()) ** (order - 2)
        d += np.linalg.lstsq(weighted @ basis.T, weighted @ residual, rcond=1e-9)[0] / (order - 1)
    return d[:-1]
