"""The covariance of stationary noise, and the signal presence probability of each cell."""

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import hermitian
from icasep.bss.fullrank.cells import average_patches, average_wide_patches
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.smoothing import apply_moving_average

NOISE_QUANTILE = 0.05  # even densely overlapping speech leaves this fraction of the cells empty
MAX_NOISE_RATIO = 1.5  # noise, averaged over a patch, seldom exceeds this multiple of its mean
PRESENCE_RAMP = 4.0  # presence reaches 1 at MAX_NOISE_RATIO plus this
MIN_NOISE_POWER = 1e-7  # relative to a bin's mean power; keeps the covariance invertible


def estimate_noise_covariance(outers: Array) -> Array:
    """(bins, n * n, frames) -> (bins, n * n, 1), from the cells near each bin's noise floor.

    Cells are selected first by their power, and then by their power whitened by that estimate.
    """
    power = hermitian.compute_mean_eigenvalue(outers)
    level = _smooth_cells(power / (np.median(power, axis=2, keepdims=True) + MIN_NOISE_POWER))
    floor = estimate_noise_floor(level, NOISE_QUANTILE, keepdims=True)
    noise = _average_cells(outers, level <= MAX_NOISE_RATIO * floor)
    level = _smooth_cells(_compute_posterior_snr(outers, noise))
    threshold = np.maximum(level.min(axis=2, keepdims=True), MAX_NOISE_RATIO)
    return _average_cells(outers, level <= threshold)


def estimate_signal_presence(outers: Array, noise: Array) -> Array:
    """Return (bins, 1, frames), from 0 for a cell of noise only to 1 for one well above it."""
    snr = average_patches(_compute_posterior_snr(outers, noise))
    return np.asarray(np.clip((snr - MAX_NOISE_RATIO) / PRESENCE_RAMP, 0, 1))


def detect_pauses(outers: Array, noise: Array) -> bool:
    """Return whether whole frames are at the floor `noise`. If not, that floor is mostly signal."""
    frame_snr = _compute_posterior_snr(outers, noise).mean(axis=(0, 1))
    return bool(np.quantile(frame_snr, NOISE_QUANTILE) <= MAX_NOISE_RATIO)


def regularize_covariance(noise: Array) -> Array:
    loading = 0.01 * hermitian.compute_mean_eigenvalue(noise) + MIN_NOISE_POWER
    return np.asarray(noise + loading * hermitian.create_identity(hermitian.get_order(noise)))


def _smooth_cells(values: Array) -> Array:
    """Average over 9 bins and 3 frames."""
    return apply_moving_average(average_wide_patches(values), -1)


def _average_cells(outers: Array, is_selected: Array) -> Array:
    weights = is_selected.astype(np.float32).mT
    return regularize_covariance(outers @ weights / (weights.sum(axis=1, keepdims=True) + EPSILON))


def _compute_posterior_snr(outers: Array, noise: Array) -> Array:
    """Return x^H N^-1 x / n as (bins, 1, frames). Its mean is 1 for noise."""
    precision = hermitian.invert_matrices(noise[..., 0].T)[0].T / hermitian.get_order(noise)
    return np.asarray(np.ascontiguousarray(precision)[:, None] @ outers)
