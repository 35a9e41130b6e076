"""Estimate the spatial covariances of one band. Given the frame priors, bands are independent.

Spectra are whitened, (bins, n, frames), unless a function also computes the whitening.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import angular, hermitian
from icasep.bss.fullrank.bands import Band, compute_channel_gains
from icasep.bss.fullrank.cells import compute_cell_power
from icasep.bss.fullrank.direct_path import DirectPaths
from icasep.bss.fullrank.hermitian import EPSILON, conjugate_transpose
from icasep.bss.fullrank.model import TURNS_GATE
from icasep.bss.fullrank.noise import (
    estimate_noise_covariance,
    estimate_signal_presence,
    regularize_covariance,
)
from icasep.bss.fullrank.priors import compute_activity_gates, estimate_frame_priors
from icasep.bss.fullrank.variances import (
    initialize_source_variances,
    solve_mixture_covariance,
    update_source_variances,
)
from icasep.dsp.smoothing import apply_moving_average

MAX_DIMENSIONS = 6  # the cost of a cell's inverse is cubic in this
# (cACGMM, Gaussian). When speakers take turns, more would give silent ones some of the power.
TURN_TAKING_ITERATIONS, DENSE_OVERLAP_ITERATIONS = (3, 2), (8, 6)
DIAGONAL_LOADING = 1e-3  # limits a spatial null to 30 dB
DIRECT_PATH_PSEUDOCOUNT = 3  # in cells; 1 to 10 scored the same
# Scales the noise estimate of music, which has no pauses: its quietest cells are mostly signal.
CONTINUOUS_NOISE_SCALE = 0.01


class BandFit(NamedTuple):
    band: Band
    variances: Array  # (groups, sources, frames)
    changes: tuple[float, ...]  # relative change of the covariances in each Gaussian iteration


def compute_whitening(spectra: Array, max_dimensions: int = MAX_DIMENSIONS) -> Array:
    """(bins, channels, frames) -> (bins, n, channels), for a mean power of 1 per dimension.

    Cells are normalized first, so that loud and quiet ones have equal weight.
    """
    unit = spectra * (1 / np.sqrt(compute_cell_power(spectra) + EPSILON))
    values, vectors = np.linalg.eigh((unit @ conjugate_transpose(unit)).astype(complex))
    values = np.maximum(values, 1e-5 * values[:, -1:] + 1e-3)
    whitening = (conjugate_transpose(vectors) / np.sqrt(values)[..., None])[:, -max_dimensions:]
    power = compute_cell_power(whitening.astype(np.complex64) @ spectra).mean(axis=2, keepdims=True)
    return np.asarray(whitening / np.sqrt(power / whitening.shape[1] + EPSILON), np.complex64)


def fit_panned_band(spectra: Array, steering: Array, gate: float) -> BandFit:
    """Build rank-1 covariances from `steering` vectors (bins, n, sources), in closed form."""
    covariances = hermitian.normalize_trace(
        hermitian.compute_outer_products(steering), DIAGONAL_LOADING
    )
    noise = CONTINUOUS_NOISE_SCALE * estimate_noise_covariance(
        hermitian.compute_outer_products(spectra)
    )
    band = Band(covariances, noise)
    priors, gates = estimate_frame_priors(band, spectra, gate)
    return BandFit(band, initialize_source_variances(band, spectra, priors, gates, False), ())


def fit_room_band(
    spectra: Array, priors: Array, gate: float, group_size: int, prior_mean: Array | None = None
) -> BandFit:
    """Fit a cACGMM under `priors` (sources, frames), and refine it as a sum of Gaussians.

    `prior_mean` (bins, n * n, sources) regularizes the covariances, and lets the band re-estimate
    its own frame priors.
    """
    takes_turns = gate >= TURNS_GATE
    iterations = TURN_TAKING_ITERATIONS if takes_turns else DENSE_OVERLAP_ITERATIONS
    band, priors = _fit_cacgmm(spectra, priors, group_size, iterations[0], prior_mean)
    priors = apply_moving_average(priors, -1)
    gates = compute_activity_gates(priors, gate)
    variances = initialize_source_variances(band, spectra, priors, gates, takes_turns)
    return fit_gaussian_model(band, spectra, variances, gates, iterations[1], update_noise=True)


def estimate_direct_paths(spectra: Array, priors: Array, frequencies_hz: Array) -> DirectPaths:
    """From unwhitened `spectra` at evenly spaced frequencies, and `priors` (sources, frames)."""
    whitening = compute_whitening(spectra)
    band, _ = _fit_cacgmm(whitening @ spectra, priors, 1, DENSE_OVERLAP_ITERATIONS[0])
    return DirectPaths.from_covariances(band.covariances, whitening, frequencies_hz)


def compute_channel_powers(fit: BandFit, whitening: Array) -> Array:
    """Return the power (sources, channels), summed over the bins and averaged over the frames."""
    gains = compute_channel_gains(fit.band.covariances, whitening)
    variances = fit.band.expand_groups(fit.variances.mean(axis=2))
    return np.asarray(np.einsum("fkc,fk->kc", gains, variances))


def _fit_cacgmm(
    spectra: Array,
    priors: Array,
    group_size: int,
    iteration_count: int,
    prior_mean: Array | None = None,
) -> tuple[Band, Array]:
    outers = hermitian.compute_outer_products(spectra)
    noise = estimate_noise_covariance(outers)
    directions, weights = (
        angular.compute_directions(outers),
        estimate_signal_presence(outers, noise),
    )
    covariances = prior_mean
    if covariances is None:
        covariances = update_cacg_covariances(directions, priors * weights, 1.0)
    for _ in range(iteration_count):
        precisions = angular.compute_precisions(covariances)
        likelihoods, inverse_quadratic = angular.compute_likelihoods(precisions, directions)
        if prior_mean is not None:  # fricatives and vowels are active in different frames
            counts = angular.compute_cell_counts(likelihoods, priors, weights)
            priors = angular.compute_priors(apply_moving_average(counts, -1))
        posteriors = angular.compute_posteriors(likelihoods, priors, weights)
        covariances = update_cacg_covariances(directions, posteriors, inverse_quadratic, prior_mean)
    return Band(covariances, noise, group_size), priors


def update_cacg_covariances(
    directions: Array,
    posteriors: Array,
    inverse_quadratic: Array | float,
    prior_mean: Array | None = None,
) -> Array:
    """Tyler's (1987) update. A source with no cells in a bin gets `prior_mean`, or the identity."""
    counts = posteriors.sum(axis=2)[:, None]
    scatter = (
        hermitian.normalize_trace(directions @ (posteriors * inverse_quadratic).mT, 0) * counts
    )
    if prior_mean is None:
        scatter += 0.2 * hermitian.create_identity(hermitian.get_order(scatter))
    else:
        scatter += DIRECT_PATH_PSEUDOCOUNT * prior_mean
    return hermitian.normalize_trace(scatter, DIAGONAL_LOADING)


def fit_gaussian_model(
    band: Band,
    spectra: Array,
    variances: Array,
    gates: Array,
    iteration_count: int,
    *,
    update_noise: bool,
) -> BandFit:
    """Alternate variance and covariance updates. Unlike in the cACGMM, sources share a cell."""
    changes = []
    for _ in range(iteration_count):
        variances = update_source_variances(band, spectra, variances, gates)
        covariances, noise = np.split(_update_covariances(band, spectra, variances), [-1], axis=2)
        variances = variances * band.pool_groups(hermitian.compute_mean_eigenvalue(covariances).mT)
        covariances = hermitian.normalize_trace(covariances, DIAGONAL_LOADING)
        differences = np.linalg.norm(covariances - band.covariances, axis=1)
        differences /= np.linalg.norm(band.covariances, axis=1)
        weights = band.expand_groups(variances.mean(axis=2))
        changes.append(float((weights * differences).sum() / (weights.sum() + EPSILON)))
        noise = regularize_covariance(noise) if update_noise else band.noise
        band = replace(band, covariances=covariances, noise=noise)
    return BandFit(band, variances, tuple(changes))


def _update_covariances(band: Band, spectra: Array, variances: Array) -> Array:
    """Return (bins, n * n, sources + 1), with the noise covariance last."""
    inverses, solution = solve_mixture_covariance(band, spectra, variances)
    weights = np.concatenate([variances, np.ones_like(variances[:, :1])], axis=1)
    weights = band.expand_groups(weights).mT
    previous = np.concatenate([band.covariances, band.noise], axis=2)
    return _solve_riccati(
        previous, hermitian.compute_outer_products(solution) @ weights, inverses @ weights
    )


def _solve_riccati(previous: Array, observed: Array, expected: Array) -> Array:
    """Solve R B R = P A P for R, with P `previous`, A `observed` and B `expected`.

    This is the update of Sawada, Kameoka, Araki and Ueda (2013).
    """
    identity = hermitian.create_identity(hermitian.get_order(previous))
    ridge = (1e-4 * hermitian.compute_mean_eigenvalue(expected) + 1e-3) * identity
    p, a, b = map(hermitian.unpack, (previous, observed + ridge, expected + ridge))
    root = np.linalg.cholesky(b)
    values, vectors = np.linalg.eigh(conjugate_transpose(root) @ p @ a @ p @ root)
    factor = np.linalg.solve(
        conjugate_transpose(root), vectors * np.maximum(values, 0)[..., None, :] ** 0.25
    )
    return hermitian.pack(factor @ conjugate_transpose(factor))
