"""Score functions phi = -p'/p of the densities that Infomax assumes, and their stability."""

from collections.abc import Callable
from functools import partial

import numpy as np

from icasep.arrays import Array

type Score = Callable[[Array], tuple[Array, Array]]  # y -> phi(y), phi'(y)


def compute_logistic_score(y: Array) -> tuple[Array, Array]:
    phi, slope = compute_tanh_score(y / 2)
    return phi, slope / 2


def compute_tanh_score(y: Array) -> tuple[Array, Array]:
    phi = np.tanh(y)
    return phi, 1 - phi * phi


def compute_cubic_score(y: Array) -> tuple[Array, Array]:
    square = y * y
    return square * y, 3 * square


def build_extended_score(signs: Array | int) -> Score:
    """Return the score y + k tanh(y), with one sign k for all rows or one for each."""
    return partial(_compute_extended_score, np.asarray(signs, np.float32).reshape(-1, 1))


def _compute_extended_score(k: Array, y: Array) -> tuple[Array, Array]:
    phi, slope = compute_tanh_score(y)
    return y + k * phi, 1 + k * slope


FIXED_SCORES: dict[str, Score] = {
    "logistic": compute_logistic_score,
    "tanh": compute_tanh_score,
    "cube": compute_cubic_score,
}


def compute_gain_update(phi: Array, slope: Array, y: Array, weights: Array) -> Array:
    """Return each row's factor that moves E[phi(y) y] to 1: a Newton step in the log domain."""
    moment = np.maximum(np.vecdot(phi * y, weights), 1e-12)
    return np.asarray(moment ** (-moment / (moment + np.vecdot(slope * y * y, weights))))


def find_equilibrium_gains(
    score: Score, standardized: Array, weights: Array | None = None
) -> tuple[Array, Array]:
    """Return, per unit-power row, the gain at which E[phi(s) s] = 1, and E[phi'(s)] there.

    The rows are samples, or the nodes of a quadrature with these `weights`.
    """
    if weights is None:
        weights = np.full(standardized.shape[1], 1 / standardized.shape[1], standardized.dtype)
    gain = np.ones(len(standardized), standardized.dtype)
    for _ in range(20):
        s = gain[:, None] * standardized
        phi, slope = score(s)
        factor = np.clip(compute_gain_update(phi, slope, s, weights), 0.25, 4)
        if np.abs(factor - 1).max() < 2e-5:
            break
        gain = gain * factor
    return gain, np.vecdot(slope, weights)
