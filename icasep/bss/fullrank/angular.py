"""The complex angular central Gaussian (cACG), a density on the direction of a cell's vector.

    p(x | R) ~ 1 / (det R (x^H R^-1 x)^n)

In its mixture model (cACGMM) each cell belongs to one class. The priors vary by frame and are
shared by all bins, which avoids the permutation problem (Ito, Araki and Nakatani 2013 and 2016).
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import hermitian
from icasep.bss.fullrank.cells import normalize_shares
from icasep.bss.fullrank.hermitian import EPSILON

PSEUDOCOUNT = 0.01  # cells per class and frame, so that no prior reaches 0


def compute_directions(outers: Array) -> Array:
    """Scale outer products (..., n * n, frames) to a trace of 1. Zero becomes isotropic."""
    size = hermitian.get_order(outers)
    scale = 1 / (size * (hermitian.compute_mean_eigenvalue(outers) + EPSILON))
    directions: Array = outers * scale
    directions[..., :size, :] += EPSILON * scale
    return directions


def compute_precisions(covariances: Array) -> Array:
    """Invert and scale to a determinant of 1: (..., n * n, classes) -> (..., classes, n * n)."""
    rows = np.moveaxis(covariances, -2, 0)
    inverses, scale = hermitian.invert_matrices(rows.reshape(len(rows), -1))
    return np.ascontiguousarray(np.moveaxis((inverses * scale).reshape(rows.shape), 0, -1))


def compute_likelihoods(precisions: Array, directions: Array) -> tuple[Array, Array]:
    """Return the density over the uniform one, and 1 / x^H R^-1 x: each (..., classes, frames)."""
    inverse_quadratic = precisions @ directions
    np.reciprocal(inverse_quadratic, out=inverse_quadratic)
    likelihoods = inverse_quadratic * inverse_quadratic
    for _ in range(hermitian.get_order(directions) - 2):
        likelihoods *= inverse_quadratic
    return likelihoods, inverse_quadratic


def compute_mixture_density(likelihoods: Array, priors: Array) -> Array:
    """Return the mixture density (..., bins, 1, frames) for `priors` (..., classes, frames)."""
    return np.asarray(np.einsum("...fkt,...kt->...ft", likelihoods, priors)[..., None, :] + EPSILON)


def compute_cell_counts(likelihoods: Array, priors: Array, weights: Array) -> Array:
    """Sum posteriors over bins with `weights` (..., bins, 1, frames): (..., classes, frames)."""
    scale = (weights / compute_mixture_density(likelihoods, priors))[..., 0, :]
    return np.asarray(priors * np.einsum("...fkt,...ft->...kt", likelihoods, scale))


def compute_priors(counts: Array) -> Array:
    """Convert cell counts (..., classes, frames) to priors of the same shape."""
    return normalize_shares(counts + PSEUDOCOUNT)


def compute_posteriors(likelihoods: Array, priors: Array, weights: Array) -> Array:
    """Return posteriors (..., bins, classes, frames) that sum to `weights` over the classes."""
    posteriors: Array = likelihoods * priors[..., None, :, :]
    posteriors *= weights / compute_mixture_density(likelihoods, priors)
    return posteriors
