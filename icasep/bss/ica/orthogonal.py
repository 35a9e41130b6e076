"""Orthonormalize the rows of an unmixing matrix, so that the outputs of white data stay white."""

import numpy as np

from icasep.arrays import Array


def orthogonalize_symmetrically(rows: Array) -> Array:
    """Return (W W^T)^(-1/2) W, which treats all rows equally."""
    left, _, right = np.linalg.svd(rows)
    return np.asarray(left @ right)


def orthogonalize_by_deflation(rows: Array) -> Array:
    """Make each row orthogonal to the preceding rows (Gram-Schmidt)."""
    q, r = np.linalg.qr(rows.T)
    return np.asarray((q * np.where(np.diag(r) < 0, -1, 1)).T)


def compute_max_rotation(previous: Array, current: Array) -> float:
    """Return the sine of the largest angle between corresponding unit rows, ignoring signs."""
    return float(np.sqrt(max(1 - (np.vecdot(previous, current) ** 2).min(), 0)))
