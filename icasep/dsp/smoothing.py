"""Smoothing by a weighted moving average."""

from collections.abc import Sequence

import numpy as np

from icasep.arrays import Array

BOX_KERNEL, TRIANGULAR_KERNEL = (1, 1, 1), (1, 2, 1)


def apply_moving_average(
    values: Array, axis: int, kernel: Sequence[float] = BOX_KERNEL, *, step: int = 1
) -> Array:
    """Smooth floating-point `values` along `axis`, keeping their shape, dtype and memory layout.

    `kernel` holds an odd number, 3 or more, of symmetric weights `step` elements apart, and is
    normalized here. The center element replaces a neighbor that is out of range, which makes the
    operator self-adjoint.
    """
    source, radius = values.swapaxes(0, axis), len(kernel) // 2
    # Weights are relative to that of the nearest neighbors, which saves a pass over the array.
    center, nearest, *outer = (float(weight) for weight in kernel[radius:])
    total = _add_neighbors(source, step)
    total += source if center == nearest else center / nearest * source
    for distance, weight in enumerate(outer, 2):
        neighbors = _add_neighbors(source, distance * step)
        total += neighbors if weight == nearest else weight / nearest * neighbors
    total *= nearest / float(sum(kernel))
    return total.swapaxes(0, axis)


def _add_neighbors(values: Array, distance: int) -> Array:
    """Return values[i - distance] + values[i + distance] for each i along axis 0."""
    if (interior := len(values) - 2 * distance) < 0:
        return 2 * values
    total = np.empty_like(values)
    if values.size and values.strides[0] == values.itemsize and values.strides == total.strides:
        # One loop over all rows is faster than a loop for each. Their edges are corrected below.
        flat = values.ravel("K")
        np.add(
            flat[: len(flat) - 2 * distance],
            flat[2 * distance :],
            out=total.ravel("K")[distance:-distance],
        )
    else:
        np.add(values[:interior], values[2 * distance :], out=total[distance:-distance])
    np.add(values[:distance], values[distance : 2 * distance], out=total[:distance])
    np.add(values[-distance:], values[interior:-distance], out=total[-distance:])
    return total
