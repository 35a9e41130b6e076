"""Noise floor estimation by a low quantile of the power (Stahl, Fischer and Bippus 2000)."""

import numpy as np

from icasep.arrays import Array


def estimate_noise_floor(
    power: Array, quantile: float = 0.1, axis: int = -1, *, keepdims: bool = False
) -> Array:
    """Return the value that a fraction `quantile` of `power` lies below, along the time `axis`.

    `power` may be linear or in dB, and the result has its unit and dtype. `quantile` must not
    exceed the fraction of the time in which only noise is present. The result underestimates the
    mean noise power, by less the more `power` was smoothed.
    """
    rank = min(int(quantile * power.shape[axis]), power.shape[axis] - 1)
    return np.asarray(np.partition(power, rank, axis).take([rank] if keepdims else rank, axis))
