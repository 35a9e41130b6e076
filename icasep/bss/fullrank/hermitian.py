"""Batches of small Hermitian matrices, packed as real rows.

An n x n matrix is n * n float32 numbers along the last axis but one: the diagonal, then the real
and the imaginary parts above it, times sqrt(2). So tr(A B) is a dot product, and sums over frames
or sources are matrix products. The last axis is the batch, and numpy's loops run along it:
with LAPACK, call overhead would dominate. Results are planar in memory (see `allocate_planes`).
"""

from functools import cache
from itertools import combinations
from math import isqrt

import numpy as np

from icasep.arrays import Array

SQRT_2 = 2**0.5
EPSILON = 1e-20  # prevents 0 / 0 in digital silence; its inverse is finite in float32


def get_order(packed: Array) -> int:
    return isqrt(packed.shape[-2])


@cache
def _get_index_pairs(size: int) -> list[tuple[int, int]]:
    return list(combinations(range(size), 2))


@cache
def _get_upper_indices(size: int) -> tuple[Array, ...]:
    return np.triu_indices(size, 1)


def allocate_planes(shape: tuple[int, ...], dtype: type = np.float32) -> Array:
    """Return an uninitialized (..., rows, count) array in which each [..., row, :] is contiguous.

    An operation on a row is then one loop, which for a short `count` is three times as fast.
    """
    planes = np.empty((shape[-2], *shape[:-2], shape[-1]), dtype)
    return planes.transpose(*range(1, len(shape) - 1), 0, len(shape) - 1)


def multiply_to_planes(matrices: Array, values: Array) -> Array:
    """Return the planar product of (..., rows, n) `matrices` and (..., n, count) `values`."""
    shape = (*matrices.shape[:-1], values.shape[-1])
    product = allocate_planes(shape, np.result_type(matrices, values).type)
    return np.asarray(np.matmul(matrices, values, out=product))


def create_identity(size: int) -> Array:
    """Return the packed identity matrix, (size * size, 1)."""
    return (np.arange(size * size) < size).astype(np.float32)[:, None]


def compute_mean_eigenvalue(packed: Array) -> Array:
    """Return trace / n: (..., n * n, count) -> (..., 1, count)."""
    size = get_order(packed)
    return np.asarray(packed[..., :size, :].sum(axis=-2, keepdims=True) / size)


def normalize_trace(packed: Array, loading: float) -> Array:
    """Scale to a mean eigenvalue of 1, then add diagonal `loading`. Zero becomes the identity."""
    unit = create_identity(get_order(packed))
    packed = packed + EPSILON * unit
    return np.asarray(packed / compute_mean_eigenvalue(packed) + loading * unit)


def pack(matrices: Array) -> Array:
    """(..., count, n, n) -> (..., n * n, count)"""
    rows, columns = _get_upper_indices(matrices.shape[-1])
    upper = matrices[..., rows, columns] * SQRT_2
    parts = [np.diagonal(matrices, axis1=-2, axis2=-1).real, upper.real, upper.imag]
    return np.ascontiguousarray(np.concatenate(parts, axis=-1).mT, np.float32)


def unpack(packed: Array) -> Array:
    """(..., n * n, count) -> (..., count, n, n), in double precision."""
    size = get_order(packed)
    rows, columns = _get_upper_indices(size)
    diagonal, real, imaginary = np.split(packed.mT.astype(float), [size, size + len(rows)], axis=-1)
    matrices = np.zeros((*diagonal.shape, size), complex)
    matrices[..., range(size), range(size)] = diagonal
    matrices[..., rows, columns] = (real + 1j * imaginary) / SQRT_2
    matrices[..., columns, rows] = (real - 1j * imaginary) / SQRT_2
    return matrices


def conjugate_transpose(matrices: Array) -> Array:
    """Return the conjugate transpose of unpacked matrices (..., rows, columns)."""
    return matrices.conj().mT


def compute_outer_products(vectors: Array) -> Array:
    """Return x x^H: complex (..., n, count) -> (..., n * n, count)."""
    size = vectors.shape[-2]
    packed = allocate_planes((*vectors.shape[:-2], size * size, vectors.shape[-1]))
    conjugates = vectors.conj()
    packed[..., :size, :] = (vectors * conjugates).real
    conjugates *= SQRT_2
    for row, (i, j) in enumerate(_get_index_pairs(size), size):
        product = vectors[..., i, :] * conjugates[..., j, :]
        packed[..., row, :] = product.real
        packed[..., row + len(_get_index_pairs(size)), :] = product.imag
    return packed


def _unpack_upper(packed: Array) -> dict[tuple[int, int], Array]:
    """Return the complex entries (..., count) above the diagonal, by (row, column)."""
    size, entries = get_order(packed), {}
    for row, pair in enumerate(_get_index_pairs(size), size):
        entry = entries[pair] = np.empty(packed[..., 0, :].shape, np.complex64)
        np.multiply(packed[..., row, :], 1 / SQRT_2, out=entry.real)
        np.multiply(packed[..., row + len(_get_index_pairs(size)), :], 1 / SQRT_2, out=entry.imag)
    return entries


def multiply_vectors(packed: Array, vectors: Array) -> Array:
    """Multiply each matrix by its vector, complex (..., n, count)."""
    product: Array = vectors * packed[..., : get_order(packed), :]
    for (i, j), entry in _unpack_upper(packed).items():
        product[..., i, :] += entry * vectors[..., j, :]
        product[..., j, :] += entry.conj() * vectors[..., i, :]
    return product


def invert_matrices(packed: Array) -> tuple[Array, Array]:
    """Invert positive definite matrices. Also return det^(1/n), (..., 1, count)."""
    return _invert_2x2(packed) if get_order(packed) == 2 else _invert_by_sweeps(packed)


def _invert_2x2(packed: Array) -> tuple[Array, Array]:
    first, second, real, imaginary = (packed[..., row : row + 1, :] for row in range(4))
    determinant = first * second - 0.5 * (real * real + imaginary * imaginary)
    scale, inverted = 1 / determinant, allocate_planes(packed.shape, packed.dtype.type)
    np.multiply(packed[..., 1::-1, :], scale, out=inverted[..., :2, :])
    np.multiply(packed[..., 2:, :], -scale, out=inverted[..., 2:, :])
    return inverted, np.sqrt(determinant)


def _invert_by_sweeps(packed: Array) -> tuple[Array, Array]:
    """The sweep operator, applied to every pivot, gives the negated inverse (Goodnight 1979)."""
    size, upper = get_order(packed), _unpack_upper(packed)
    diagonal = [packed[..., i, :].copy() for i in range(size)]
    log_determinant = np.zeros_like(diagonal[0])
    for pivot in range(size):
        log_determinant += np.log(diagonal[pivot])
        _sweep_pivot(diagonal, upper, pivot)
    inverted = allocate_planes(packed.shape, diagonal[0].dtype.type)
    for row, entry in enumerate(diagonal):
        np.negative(entry, out=inverted[..., row, :])
    for row, entry in enumerate(upper.values(), size):
        np.multiply(entry.real, -SQRT_2, out=inverted[..., row, :])
        np.multiply(entry.imag, -SQRT_2, out=inverted[..., row + len(upper), :])
    return inverted, np.exp(log_determinant / size)[..., None, :]


def _sweep_pivot(diagonal: list[Array], upper: dict[tuple[int, int], Array], pivot: int) -> None:
    others = [i for i in range(len(diagonal)) if i != pivot]
    row = {i: upper[pivot, i] if i > pivot else upper[i, pivot].conj() for i in others}
    scale = 1 / diagonal[pivot]
    complex_scale = scale.astype(np.complex64)  # avoids a conversion in every product
    for i in others:
        column = row[i].conj() * complex_scale
        diagonal[i] -= (column * row[i]).real
        for j in others:
            if j > i:
                upper[i, j] -= column * row[j]
        upper[min(i, pivot), max(i, pivot)] = column if i < pivot else column.conj()
    diagonal[pivot] = -scale
