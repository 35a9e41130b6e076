"""The natural (relative) gradient step, scaled so that it needs no learning rate."""

import numpy as np

from icasep.arrays import Array


def compute_min_pair_eigenvalues(curvature: Array) -> Array:
    """Return, for each pair, the smaller eigenvalue of [[h_ij, 1], [1, h_ji]]."""
    mean, half_difference = (curvature + curvature.mT) / 2, (curvature - curvature.mT) / 2
    return np.asarray(mean - np.sqrt(half_difference**2 + 1))


def compute_pairwise_step(gradient: Array, curvature: Array, floor: float, cap: float) -> Array:
    """Return the Newton step D of W <- (I - D) W, for (..., outputs, outputs) inputs.

    gradient[i, j] = E[phi_i(y_i) y_j*] and curvature[i, j] = E[phi_i'(y_i) |y_j|^2]. Each pair
    solves [[h_ij, 1], [1, h_ji]] (d_ij, d_ji*) = (g_ij, g_ji*), with the matrix's eigenvalues
    raised to `floor`. D has a zero diagonal, and no row has a norm above `cap`.
    """
    h = curvature + np.maximum(floor - compute_min_pair_eigenvalues(curvature), 0)
    step = (h.mT * gradient - gradient.conj().mT) / (h * h.mT - 1)
    step *= 1 - np.eye(step.shape[-1], dtype=h.dtype)
    max_row_norm = np.linalg.norm(step, axis=-1, keepdims=True).max(axis=-2, keepdims=True)
    return np.asarray(step * (cap / np.maximum(max_row_norm, cap)))
