"""The features of the source count: the direction of each cell, weighted by its onset."""

from collections.abc import Callable

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import angular, hermitian
from icasep.bss.fullrank.cells import (
    average_patches,
    average_wide_patches,
    compute_cell_power,
    compute_excerpt_spectra,
)
from icasep.bss.fullrank.hermitian import EPSILON, conjugate_transpose
from icasep.bss.fullrank.wind import GUST_MARGIN, estimate_wind_spectrum, normalize_gusts
from icasep.bss.interface import Excerpts
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.smoothing import apply_moving_average

FRAME_SECONDS = 0.128
# Below is wind and rumble. Above, a head that moves by centimeters appears to be another source.
MIN_FREQUENCY_HZ, MAX_FREQUENCY_HZ = 300, 3300
MAX_CHANNEL_COUNT = 4  # the cost grows with its square, and more channels count no better
# Power ratios over the noise floor. Noise of rank 1, as at a coincident pair, fluctuates more, and
# its peaks would form a component.
MIN_CELL_SNR, MIN_RANK_ONE_CELL_SNR = 5, 12
MIN_ONSET_RATIO = 0.3  # of the decayed maximum of the previous frames
DECAY_PER_FRAME, DECAY_FRAME_COUNT = 0.8, 4


def compute_onset_features(
    excerpts: Excerpts, reduce_channels: Callable[[Array], Array]
) -> tuple[Array, Array, Array]:
    """Return (bins, n * n, frames) directions, (bins, 1, frames) weights, and times in seconds.

    Loud cells that are not decaying hold the direct sound and early reflections, as in the
    precedence effect. `reduce_channels` maps (bins, channels, frames) spectra to n channels.
    """
    spectra, times = compute_excerpt_spectra(
        excerpts, FRAME_SECONDS, max_frequency_hz=MAX_FREQUENCY_HZ
    )
    gusts = normalize_gusts(spectra, estimate_wind_spectrum(spectra, FRAME_SECONDS), FRAME_SECONDS)
    margins = np.ones((len(spectra), 1, len(times)), np.float32)
    margins[: len(gusts)] += GUST_MARGIN * (1 - gusts**-2)
    first_bin = min(round(MIN_FREQUENCY_HZ * FRAME_SECONDS), len(spectra) // 2)
    spectra, margins = reduce_channels(spectra[first_bin:]), margins[first_bin::2]
    power = compute_cell_power(spectra)
    noise_floor = estimate_noise_floor(average_patches(power)[::2], 0.03, keepdims=True)
    reverberation = _bound_reverberation(apply_moving_average(power, 0)[::2])
    spectra, power = spectra[::2], power[::2]
    min_snr = _select_min_snr(spectra * (power < MIN_CELL_SNR * noise_floor))
    presence = np.clip(power / (min_snr * margins * noise_floor + EPSILON) - 1, 0, 1)
    onsets = np.clip(power / (MIN_ONSET_RATIO * reverberation + EPSILON) - 1, 0, 1)
    whitened = _compute_smooth_whitening(spectra / np.sqrt(power + EPSILON)) @ spectra
    return (
        angular.compute_directions(hermitian.compute_outer_products(whitened)),
        presence * onsets,
        times,
    )


def sum_adjacent_channels(spectra: Array) -> Array:
    """Equalize and sum neighbors. A sum over a whole ring would have no directivity."""
    channel_count = spectra.shape[1]
    levels = np.sqrt((spectra.real**2 + spectra.imag**2).mean(axis=(0, 2)))
    group_count = min(channel_count, MAX_CHANNEL_COUNT)
    groups = np.arange(channel_count) * group_count // channel_count
    weights = (groups == np.arange(group_count)[:, None]) / (levels + 1e-3 * levels.max() + EPSILON)
    return weights.astype(np.complex64) @ spectra


def _select_min_snr(noise: Array) -> Array:
    """Return (bins, 1, 1) thresholds, by the effective rank of (bins, n, frames) `noise`."""
    covariances = (noise @ conjugate_transpose(noise)).astype(complex)
    traces = np.trace(covariances, axis1=1, axis2=2).real
    ranks = traces**2 / (np.square(np.abs(covariances)).sum(axis=(1, 2)) + 1e-300)
    thresholds = np.interp(ranks, (1, 1.5), (MIN_RANK_ONE_CELL_SNR, MIN_CELL_SNR))
    return thresholds.astype(np.float32)[:, None, None]


def _bound_reverberation(power: Array) -> Array:
    """Return the most power that the previous frames could have left in each cell."""
    frames = np.arange(power.shape[2])
    decayed = [
        DECAY_PER_FRAME**lag * power.take(frames - 1 - lag, axis=2, mode="clip")
        for lag in range(DECAY_FRAME_COUNT)
    ]
    return np.max(decayed, axis=0)


def _compute_smooth_whitening(normalized: Array) -> Array:
    """Return (bins, n, n), which removes what adjacent bins share and keeps the fine structure."""
    covariance = average_wide_patches(
        hermitian.pack((normalized @ conjugate_transpose(normalized))[:, None])
    )
    values, vectors = np.linalg.eigh(
        hermitian.unpack(hermitian.normalize_trace(covariance, 1e-5))[:, 0]
    )
    return (vectors / np.sqrt(values)[:, None] @ conjugate_transpose(vectors)).astype(np.complex64)
