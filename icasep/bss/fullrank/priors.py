"""Each source's prior probability in each frame, estimated from a subset of the bins."""

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import angular, hermitian
from icasep.bss.fullrank.bands import Band
from icasep.bss.fullrank.cells import normalize_shares
from icasep.bss.fullrank.model import SpatialModel
from icasep.bss.fullrank.noise import estimate_signal_presence
from icasep.dsp.smoothing import apply_moving_average

ITERATION_COUNT = 8
SMOOTHING_KERNEL, COARSE_SMOOTHING_KERNEL = (1, 2, 3, 2, 1), (1, 2, 1)  # over frames
# Without the bass, a table impact during speech would be gated off, and go to a speaker.
PRIOR_RANGE_HZ, PRIOR_BIN_COUNT = (50, 8000), 300
NOISE_PRESENCE = 0.02  # the mean signal presence of a frame of noise
# Head movement shifts a bin's phase in proportion to its frequency, in all bins at once, so high
# frequencies have correlated errors. 1500 to 3000 Hz scored the same, also without movement.
WEIGHT_CUTOFF_HZ = 1500


def select_informative_bins(bin_count: int, frame_seconds: float) -> slice:
    """Return about PRIOR_BIN_COUNT evenly spaced bins within PRIOR_RANGE_HZ."""
    start = min(round(PRIOR_RANGE_HZ[0] * frame_seconds), bin_count // 2)
    stop = min(round(PRIOR_RANGE_HZ[1] * frame_seconds), bin_count)
    return slice(start, stop, max((stop - start) // PRIOR_BIN_COUNT, 1))


def compute_frequency_weights(model: SpatialModel, bins: slice) -> Array:
    """Return each bin's weight in the frame priors, (bins, 1, 1)."""
    indices = np.arange(len(model.noise), dtype=np.float32)[bins, None, None]
    if model.is_panned:
        return np.ones_like(indices)
    return np.asarray(1 / (1 + (indices / model.frame_seconds / WEIGHT_CUTOFF_HZ) ** 2))


def estimate_cell_counts(
    likelihoods: Array, weights: Array, kernel: tuple[int, ...] = SMOOTHING_KERNEL
) -> Array:
    """Estimate each source's weighted cell count (sources, frames) by EM, smoothed by `kernel`.

    `likelihoods` is (bins, sources, frames), and `weights` is (bins, 1, frames).
    """
    counts = np.ones(likelihoods.shape[1:], np.float32)
    for _ in range(ITERATION_COUNT):
        counts = angular.compute_cell_counts(likelihoods, angular.compute_priors(counts), weights)
        counts = apply_moving_average(counts, -1, kernel)
    return counts


def estimate_frame_priors(
    band: Band,
    spectra: Array,
    gate: float,
    frequency_weights: Array | float = 1.0,
    is_enabled: Array | None = None,
) -> tuple[Array, Array]:
    """Return the priors, and gates that are 0 for a silent source: each (sources, frames).

    `is_enabled` (sources, frames) excludes sources from frames.
    """
    outers = hermitian.compute_outer_products(spectra)
    presence = estimate_signal_presence(outers, band.noise)
    likelihoods = band.compute_likelihoods(outers)
    if is_enabled is not None:
        likelihoods *= is_enabled
    kernel = COARSE_SMOOTHING_KERNEL if band.has_coarse_frames else SMOOTHING_KERNEL
    counts = estimate_cell_counts(likelihoods, presence * frequency_weights, kernel)
    priors = angular.compute_priors(counts)
    if is_enabled is not None:
        priors = normalize_shares(priors * is_enabled)
    frame_presence = apply_moving_average(presence.mean(axis=0), -1, kernel)
    activity = priors * frame_presence / (frame_presence + NOISE_PRESENCE)
    return priors, compute_activity_gates(activity, gate)


def compute_activity_gates(activity: Array, gate: float) -> Array:
    """Return 0 where `activity` is below `gate`, rising linearly to 1 at twice `gate`."""
    return np.asarray(np.clip(activity / gate - 1, 0, 1))
