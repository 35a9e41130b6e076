"""Moments of signals shaped (channels, samples)."""

import numpy as np

from icasep.arrays import Array

CHUNK_SAMPLES = 16384
FLOAT_ROUNDING = 1e-13  # float32 rounding noise, relative to the signal power
ROUNDING_MARGIN = 2


def compute_covariance(signals: Array) -> Array:
    """Return E[x x^T] in float64, which resolves a source 80 dB below the others."""
    total = np.zeros((len(signals), len(signals)))
    for start in range(0, signals.shape[1], CHUNK_SAMPLES):
        chunk = signals[:, start : start + CHUNK_SAMPLES].astype(np.float64)
        total += chunk @ chunk.T
    return total / int(signals.shape[1])


def compute_principal_axes(covariance: Array) -> tuple[Array, Array]:
    """Return the eigenvalues in descending order, and the eigenvectors as rows (PCA)."""
    powers, axes = np.linalg.eigh(covariance)
    return np.maximum(powers[::-1], 0), axes.T[::-1]


def complete_basis(rows: Array) -> Array:
    """Make a wide matrix square by appending an orthonormal basis of its null space."""
    return np.vstack([rows, np.linalg.svd(rows)[2][len(rows) :]])


def compute_row_means(left: Array, right: Array) -> Array:
    """Return E[left_i right_i] for each row i."""
    return np.asarray(np.vecdot(left, right) / left.shape[-1])


def standardize_rows(signals: Array) -> Array:
    """Scale each row to unit power. An all-zero row stays zero."""
    deviation = np.sqrt(compute_row_means(signals, signals))
    return np.asarray(signals / np.where(deviation > 0, deviation, 1)[:, None])


def compute_kurtosis(standardized: Array) -> Array:
    """Return the excess kurtosis of each row, which must have unit power."""
    squares = standardized * standardized
    return compute_row_means(squares, squares) - 3


def compute_switching_criterion(standardized: Array, tanh: Array) -> Array:
    """Return E[sech^2 y] E[y^2] - E[y tanh y] per row: positive if y is super-Gaussian."""
    return np.asarray(1 - compute_row_means(tanh, tanh) - compute_row_means(standardized, tanh))


def compute_marginal_information(standardized: Array) -> Array:
    """Return each row's Fisher information under the best score a y + b tanh y; 1 if Gaussian."""
    tanh = np.tanh(standardized)
    residual_variance = compute_row_means(tanh, tanh) - compute_row_means(standardized, tanh) ** 2
    return np.asarray(
        1
        + compute_switching_criterion(standardized, tanh) ** 2 / np.maximum(residual_variance, 1e-6)
    )


def subsample_columns(signals: Array, max_count: int) -> Array:
    """Draw at most `max_count` columns with a fixed seed. A constant stride would alias tones."""
    if signals.shape[1] <= max_count:
        return signals
    indices = np.sort(np.random.default_rng(0).integers(signals.shape[1], size=max_count))
    return signals.take(indices, axis=1)
