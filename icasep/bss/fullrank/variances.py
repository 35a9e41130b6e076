"""Estimate each source's variance in each cell, given the spatial covariances and frame priors.

cACGMM posteriors initialize the variances, and multiplicative updates refine them. Spectra are
whitened, (bins, n, frames), and variances are (groups of bins, sources, frames).
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import hermitian
from icasep.bss.fullrank.bands import Band, compute_channel_gains
from icasep.bss.fullrank.cells import average_wide_patches, normalize_shares
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.bss.fullrank.model import SpatialModel
from icasep.bss.fullrank.noise import estimate_signal_presence
from icasep.dsp.smoothing import apply_moving_average

LOCAL_PRIOR_ITERATIONS = 2
NOISE_MARGIN = 1.5  # overestimates the noise, whose peaks would otherwise go to the sources
INVERSE_LOADING = 1e-5  # relative to a cell's mean eigenvalue; required by a float32 inverse


def compute_noise_spectra(model: SpatialModel) -> Array:
    """Return the power (channels, bins) of the noise that the Wiener filter assumes."""
    return compute_channel_gains(NOISE_MARGIN * model.noise, model.whitening)[:, 0].T


def initialize_source_variances(
    band: Band, spectra: Array, priors: Array, gates: Array, takes_turns: bool
) -> Array:
    """Divide each cell's power above the noise among the sources, by their posteriors.

    Adjacent cells tend to have the same source, so their amplitude-weighted posteriors form a local
    prior. It multiplies the frame `priors` if `takes_turns`, and replaces them otherwise.
    """
    outers = hermitian.compute_outer_products(spectra)
    power = hermitian.compute_mean_eigenvalue(outers)
    presence = estimate_signal_presence(outers, band.noise)
    likelihoods, weights = band.compute_likelihoods(outers), (presence + 1e-3) * np.sqrt(power)
    posteriors = normalize_shares(likelihoods * (priors * gates))
    likelihoods *= priors * gates if takes_turns else gates
    for _ in range(LOCAL_PRIOR_ITERATIONS):
        smoothed = apply_moving_average(
            average_wide_patches(band.pool_groups(posteriors * weights)), -1
        )
        posteriors = normalize_shares(likelihoods * band.expand_groups(normalize_shares(smoothed)))
    signal_power = np.maximum(power - hermitian.compute_mean_eigenvalue(band.noise), 0.1 * power)
    posteriors *= signal_power * (0.9 * presence + 0.1)
    variances = band.average_statistics(band.pool_groups(posteriors))
    variances *= gates
    return variances


def solve_mixture_covariance(band: Band, spectra: Array, variances: Array) -> tuple[Array, Array]:
    """Return S^-1 (bins, n * n, frames) and S^-1 x. The image of source k is v_k R_k S^-1 x."""
    loaded = band.covariances + INVERSE_LOADING * hermitian.create_identity(
        hermitian.get_order(band.noise)
    )
    mixture = hermitian.multiply_to_planes(loaded, band.expand_groups(variances))
    mixture += NOISE_MARGIN * band.noise
    inverses = hermitian.invert_matrices(mixture)[0]
    return inverses, hermitian.multiply_vectors(inverses, spectra)


def update_source_variances(band: Band, spectra: Array, variances: Array, gates: Array) -> Array:
    """Apply one multiplicative update, with its statistics pooled over patches of groups.

    v <- v (y^H R y) / tr(S^-1 R), with y = S^-1 x (Sawada, Kameoka, Araki and Ueda 2013).
    """
    inverses, solution = solve_mixture_covariance(band, spectra, variances)

    def compute_traces(packed: Array) -> Array:
        traces = hermitian.multiply_to_planes(band.covariances.mT, packed)
        return band.average_statistics(band.pool_groups(traces))

    updated = compute_traces(hermitian.compute_outer_products(solution))
    updated /= compute_traces(inverses) + EPSILON
    updated *= variances
    updated = band.smooth_variances(np.abs(updated, out=updated))
    updated *= gates
    return updated
