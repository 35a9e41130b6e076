"""Refine the estimate of a close microphone's source, where another source overlaps it.

One covariance per source describes neither reverberation that outlasts a frame, nor a speaker who
moves. So the bleed is predicted from the estimates of the other sources, by a convolutive transfer
function (CTF) that is fitted to the surrounding seconds and has a gain for each frame. A Wiener
gain suppresses the remainder, and the result replaces the initial estimate as far as the CTF is
certain. Spectra are (bins, tracks, frames), in slots of SLOT_FRAMES frames.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.arrays import Array
from icasep.bss.fullrank.cells import average_wide_patches
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.dsp.smoothing import TRIANGULAR_KERNEL, apply_moving_average
from icasep.dsp.spatial import compute_power

FRAME_SECONDS, HOPS_PER_FRAME = 0.064, 2
SLOT_FRAMES, CONTEXT_SLOTS = 16, 3  # a slot's parameters are fitted to its context on both sides
PATH_WEIGHT_PER_SLOT, REMAINDER_WEIGHT_PER_SLOT = 0.5, 0.7
TAP_COUNT, MAX_PATH_COUNT = 5, 3  # a path is the CTF from one other source
# The first pass improves the predictors and finds the gain of each frame.
PASS_FREQUENCIES_HZ = 2000, 8000
MAX_PATH_FREQUENCY_HZ = 5000  # above it, a head that moves leaves little to predict
PATH_PRECISION, GAIN_PRECISION = 40, 2  # of the Gaussian priors, in cells
INITIAL_REMAINDER_RATIO = 0.05  # of the power that the initial estimate removed
INITIAL_REMAINDER_GAIN, REMAINDER_ITERATIONS = 1e-3, 4
VARIANCE_ITERATIONS = 2
REVERBERATION_WEIGHTS = {2: 1.0, 4: 0.5, 6: 0.25}  # by lag in frames
PATH_ERROR_WEIGHT = 3  # relative to the error of the initial estimate; 2 scored the same


def refine_track_estimates(
    mixture: Array, initial: Array, noise: Array, energies: Array, frame_seconds: float
) -> Array:
    """Return the correction to the `initial` estimates. It is zero in slots without overlap.

    `noise` is the power (bins, tracks, 1). `energies` is (sources, tracks), and source k is that
    of track k.
    """
    estimates, variances = initial.copy(), _smooth_cells(compute_power(initial))
    removed = _smooth_cells(compute_power(mixture - initial))
    overlap = np.minimum(variances, np.maximum(removed - 2 * noise, 0)).sum(axis=0)
    has_overlap = _split_slots(overlap).mean(axis=2) > noise.sum(axis=0)
    remainders = INITIAL_REMAINDER_RATIO * removed + noise
    frame_gains = np.ones(mixture.shape[1:], np.float32)
    own_energies = np.diag(energies) + EPSILON
    bleed = energies * (variances.sum(axis=(0, 2)) / own_energies)[:, None]
    np.fill_diagonal(bleed, 0)
    path_bin_count = round(MAX_PATH_FREQUENCY_HZ * frame_seconds)
    for frequency_hz in PASS_FREQUENCIES_HZ:
        bins = slice(round(frequency_hz * frame_seconds))
        path_bins = slice(min(bins.stop, path_bin_count))
        predictors = np.pad(estimates[path_bins], ((0, 0), (0, 0), (TAP_COUNT - 1, 0)))
        for track in np.flatnonzero(has_overlap.any(axis=1)):
            # `fitted` has the context that the parameters of the slots with overlap depend on.
            slots = np.flatnonzero(has_overlap[track])
            distances = np.abs(slots[:, None] - np.arange(has_overlap.shape[1]))
            fitted = np.flatnonzero(distances.min(axis=0) <= CONTEXT_SLOTS)
            others = np.argsort(-bleed[:, track])[: np.count_nonzero(bleed[:, track])]
            if not len(others):
                continue
            frames = _get_slot_frames(fitted)
            path_weights = _build_slot_weights(fitted, PATH_WEIGHT_PER_SLOT)
            errors = mixture[bins, track][:, frames]
            variance = variances[bins, track][:, frames]
            sources = others[:MAX_PATH_COUNT]
            taps = sliding_window_view(predictors[:, sources], TAP_COUNT, axis=2)[:, :, frames]
            taps = taps.transpose(0, 2, 1, 4, 3).reshape(len(taps), len(fitted), -1, SLOT_FRAMES)
            taps *= frame_gains[track][frames][:, None]
            prediction, uncertainty, gains = _predict_bleed(
                errors[path_bins],
                taps,
                1 / (variance[path_bins] + remainders[path_bins, track][:, frames]),
                np.repeat(own_energies[sources] / own_energies[track], TAP_COUNT),
                path_weights,
            )
            errors[path_bins] -= prediction
            frame_gains[track][frames] *= gains
            power, floor = compute_power(errors), noise[bins, track, None]
            remainder = floor + _estimate_remainder(
                power,
                variance + floor,
                _get_bleed_envelopes(variances[bins][:, others], frames),
                _build_slot_weights(fitted, REMAINDER_WEIGHT_PER_SLOT),
            )
            remainders[bins, track][:, frames] = remainder
            wiener_gain = _compute_wiener_gain(power, variance, remainder)
            path_error = np.zeros_like(power)
            path_error[path_bins] = np.square(wiener_gain[path_bins]) * uncertainty
            weights = _weigh_refinement(
                path_error,
                variance,
                removed[bins, track][:, frames],
                path_weights,
            )
            weights *= has_overlap[track, fitted, None]
            estimate = initial[bins, track][:, frames]
            estimate += weights * (wiener_gain * errors - estimate)
            estimates[bins, track][:, frames] = estimate
        if frequency_hz < PASS_FREQUENCIES_HZ[-1]:
            variances[bins] = _smooth_cells(compute_power(estimates[bins]))
    return np.asarray(estimates - initial)


def _predict_bleed(
    mixture: Array, taps: Array, weights: Array, power_ratios: Array, slot_weights: Array
) -> tuple[Array, Array, Array]:
    """Fit the CTFs by weighted least squares, and then a gain for each frame.

    `mixture` and `weights` are (bins, slots, frames), and `taps` is (bins, slots, taps, frames).
    `power_ratios` (taps,) are those of each tap's source to the track's. Return the prediction,
    its variance, and the gains (slots, frames), which follow automatic gain control and gates.
    """
    weighted = taps.conj() * weights[:, :, None]
    statistics = weighted @ np.concatenate([taps, mixture[:, :, None]], axis=2).mT
    statistics = _pool_slots(statistics.view(np.float32), slot_weights).view(np.complex64)
    diagonal = np.einsum("...ii->...i", statistics[..., :-1])
    diagonal *= 1.001  # keeps the matrices invertible in float32
    diagonal += PATH_PRECISION * power_ratios
    covariances = np.linalg.inv(statistics[..., :-1])
    prediction = ((covariances @ statistics[..., -1:]).mT @ taps)[:, :, 0]
    uncertainty = np.abs((taps * (covariances @ taps.conj())).real.sum(axis=2))
    correlation = (weights * (prediction.conj() * mixture).real).sum(axis=0)
    gains = np.maximum(correlation + GAIN_PRECISION, 0)
    gains /= (weights * compute_power(prediction)).sum(axis=0) + GAIN_PRECISION
    return prediction * gains, uncertainty * np.square(gains), gains


def _get_bleed_envelopes(variances: Array, frames: Array) -> Array:
    """Return (bins, slots, 2 * sources, frames): the variances, then their reverberation."""
    reverberation = np.zeros_like(variances)
    for lag, weight in REVERBERATION_WEIGHTS.items():
        reverberation[..., lag:] += weight * variances[..., :-lag]
    envelopes = np.concatenate([variances, reverberation], axis=1)[:, :, frames]
    return np.ascontiguousarray(envelopes.swapaxes(1, 2))


def _estimate_remainder(
    power: Array, variance: Array, envelopes: Array, slot_weights: Array
) -> Array:
    """Return the variance of the unpredicted bleed, as a nonnegative sum of `envelopes`.

    The sum plus `variance` is fitted to `power` (bins, slots, frames), by Itakura-Saito updates.
    """
    power, variance = power[:, :, None], variance[:, :, None]
    gains = np.full_like(envelopes[..., :1].mT, INITIAL_REMAINDER_GAIN)
    for _ in range(REMAINDER_ITERATIONS):
        inverse = 1 / (gains @ envelopes + variance)
        statistics = np.concatenate([power * inverse * inverse, inverse], axis=2) @ envelopes.mT
        statistics = _pool_slots(average_wide_patches(statistics), slot_weights)
        gains *= statistics[:, :, :1] / (statistics[:, :, 1:] + EPSILON)
    return np.asarray((gains @ envelopes)[:, :, 0])


def _compute_wiener_gain(power: Array, variance: Array, remainder: Array) -> Array:
    """Update the source's `variance` (bins, slots, frames) by EM, and return its Wiener gain."""
    for _ in range(VARIANCE_ITERATIONS):
        gain = variance / (variance + remainder)
        posterior = gain * (gain * power + remainder)
        variance = _smooth_cells(posterior.reshape(len(power), -1)).reshape(power.shape)
    return np.asarray(variance / (variance + remainder))


def _weigh_refinement(
    path_error: Array, variance: Array, removed: Array, slot_weights: Array
) -> Array:
    """Return the inverse-variance weight (bins, slots, 1) of the refined estimate.

    The initial estimate has the error of a mask between `variance` and the `removed` power.
    """
    initial_error = variance * (removed / (variance + removed + EPSILON))
    errors = np.stack([initial_error.sum(axis=2), PATH_ERROR_WEIGHT * path_error.sum(axis=2)], 2)
    errors = _pool_slots(average_wide_patches(average_wide_patches(errors)), slot_weights)
    return np.asarray(errors[..., :1] / (errors.sum(axis=2, keepdims=True) + EPSILON))


def _build_slot_weights(slots: Array, weight_per_slot: float) -> Array:
    distances = np.abs(slots[:, None] - slots)
    return np.asarray(weight_per_slot**distances * (distances <= CONTEXT_SLOTS), np.float32)


def _pool_slots(statistics: Array, slot_weights: Array) -> Array:
    """Sum (bins, slots, ...) over neighboring slots."""
    rows = statistics.reshape(*statistics.shape[:2], -1)
    return np.asarray((slot_weights @ rows).reshape(statistics.shape))


def _get_slot_frames(slots: Array) -> Array:
    return np.asarray(slots[:, None] * SLOT_FRAMES + np.arange(SLOT_FRAMES))


def _split_slots(values: Array) -> Array:
    return values.reshape(*values.shape[:-1], -1, SLOT_FRAMES)


def _smooth_cells(power: Array) -> Array:
    return apply_moving_average(
        apply_moving_average(power, 0, TRIANGULAR_KERNEL), -1, TRIANGULAR_KERNEL
    )
