"""Add a component for the sound that a fitted model does not explain, without a refit."""

from dataclasses import replace

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import angular, hermitian
from icasep.bss.fullrank.cells import compute_excerpt_spectra
from icasep.bss.fullrank.covariances import update_cacg_covariances
from icasep.bss.fullrank.likelihood import compute_log_likelihood
from icasep.bss.fullrank.model import SpatialModel
from icasep.bss.fullrank.noise import estimate_signal_presence
from icasep.bss.fullrank.wind import normalize_gusts
from icasep.bss.interface import Excerpts
from icasep.dsp.smoothing import apply_moving_average

# An outlier frame is well above the noise, and less likely than under a uniform density.
MAX_LOG_LIKELIHOOD, MIN_PRESENCE, SMOOTHING_KERNEL = -0.05, 0.15, (1, 1, 1, 1, 1)
MIN_OUTLIER_FRAMES = 7  # of 0.1 s each
ITERATION_COUNT = 3


def add_outlier_component(model: SpatialModel, excerpts: Excerpts) -> SpatialModel | None:
    """Return `model` with a cACG of the outlier frames of `excerpts`, or None if they are few."""
    frames = compute_log_likelihood(model, excerpts)
    if len(frames.times) < MIN_OUTLIER_FRAMES:
        return None
    totals, presence = (
        apply_moving_average(values, 0, SMOOTHING_KERNEL)
        for values in (frames.values * frames.weights, frames.weights)
    )
    is_outlier = (totals < MAX_LOG_LIKELIHOOD * presence) & (frames.weights > MIN_PRESENCE)
    if is_outlier.sum() < MIN_OUTLIER_FRAMES:
        return None
    spectra, times = compute_excerpt_spectra(excerpts, model.frame_seconds, 1)
    normalize_gusts(spectra, model.wind, model.frame_seconds)
    weights = np.interp(times, frames.times, is_outlier).astype(np.float32)
    powers = (abs(spectra) ** 2).sum(axis=0) @ weights
    energies = powers / powers.sum() * model.energies.sum(axis=1).mean()
    covariances = np.concatenate([model.covariances, _fit_cacg(model, spectra, weights)], axis=2)
    return replace(model, covariances=covariances, energies=np.vstack([model.energies, energies]))


def _fit_cacg(model: SpatialModel, spectra: Array, frame_weights: Array) -> Array:
    """Return the packed covariance (bins, n * n, 1)."""
    outers = hermitian.compute_outer_products(model.whitening @ spectra)
    weights = estimate_signal_presence(outers, model.noise) * frame_weights
    directions = angular.compute_directions(outers)
    covariance = update_cacg_covariances(directions, weights, 1.0)
    for _ in range(ITERATION_COUNT):
        precision = angular.compute_precisions(covariance)
        inverse_quadratic = angular.compute_likelihoods(precision, directions)[1]
        covariance = update_cacg_covariances(directions, weights, inverse_quadratic)
    return covariance
