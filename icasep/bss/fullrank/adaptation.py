"""Adapt the spatial covariances to a few seconds of audio, to follow a head that leans or turns."""

from dataclasses import replace

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import hermitian
from icasep.bss.fullrank.bands import Band
from icasep.bss.fullrank.covariances import DIAGONAL_LOADING
from icasep.bss.fullrank.variances import solve_mixture_covariance, update_source_variances

PRIOR_CELL_COUNT = 2  # the weight of the fitted covariances; 1 to 10 scored within 0.1 dB
NOISE_WEIGHT = 4  # a cell counts for a source only well above the noise


def adapt_covariances(
    band: Band, spectra: Array, variances: Array, gates: Array
) -> tuple[Band, Array]:
    """Return the band and the variances after a MAP-EM step on whitened (bins, n, frames).

    The EM estimate is R + R mean(v (y y^H - S^-1)) R, with y = S^-1 x. The mean is weighted toward
    the cells that the source dominates.
    """
    noise_power = NOISE_WEIGHT * hermitian.compute_mean_eigenvalue(band.noise)
    inverses, solution = solve_mixture_covariance(band, spectra, variances)
    powers = band.expand_groups(variances)
    weights = np.square(powers / (powers.sum(axis=1, keepdims=True) + noise_power))
    differences = hermitian.compute_outer_products(solution)
    differences -= inverses
    gradient = hermitian.unpack(differences @ (powers * weights).mT)
    matrices = hermitian.unpack(band.covariances)
    scatter = (weights.sum(axis=2)[:, None] + PRIOR_CELL_COUNT) * band.covariances
    scatter += hermitian.pack(matrices @ gradient @ matrices)
    band = replace(band, covariances=hermitian.normalize_trace(scatter, DIAGONAL_LOADING))
    return band, update_source_variances(band, spectra, variances, gates)
