"""Long real FFTs of a few rows, unitary and in float32.

numpy's SIMD path transforms four rows in the time of two, but only if it need not pad them. So
both the length and the row count are padded here.
"""

import numpy as np

from icasep.arrays import Array

SIMD_LANES = 4


def rfft(rows: Array, size: int) -> Array:
    """Transform (..., samples), truncated or zero-padded to `size`, to (..., size // 2 + 1)."""
    spectra = np.fft.rfft(_pad_rows(rows[..., :size], size, np.float32), norm="ortho")
    return _unpad_rows(spectra, rows)


def irfft(spectra: Array, size: int) -> Array:
    """Transform (..., bins), truncated or zero-padded to size // 2 + 1, to (..., size)."""
    bin_count = size // 2 + 1
    padded = _pad_rows(spectra[..., :bin_count], bin_count, np.complex64)
    return _unpad_rows(np.fft.irfft(padded, size, norm="ortho"), spectra)


def _pad_rows(rows: Array, length: int, dtype: type) -> Array:
    """Return (padded row count, `length`). A single row gets no additional rows."""
    row_count = rows.size // rows.shape[-1]
    if rows.shape[-1] == length and row_count % SIMD_LANES == 0:
        return np.ascontiguousarray(rows, dtype).reshape(row_count, length)
    padding = -row_count % SIMD_LANES if row_count > 1 else 0
    padded = np.zeros((row_count + padding, length), dtype)
    _unpad_rows(padded, rows)[..., : rows.shape[-1]] = rows
    return padded


def _unpad_rows(padded: Array, original: Array) -> Array:
    return padded[: original.size // original.shape[-1]].reshape(*original.shape[:-1], -1)
