"""A complex angular central Gaussian mixture model (cACGMM), fitted by cross-validated EM.

Frames are split into folds, and each fold is evaluated with covariances estimated from the others
(Shinozaki and Ostendorf 2008). A component then gains nothing by memorizing its frames, which
plain EM does on seconds of audio, and likelihoods are comparable between component counts.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import angular, hermitian
from icasep.bss.fullrank.cells import average_wide_patches
from icasep.bss.fullrank.hermitian import EPSILON

FOLD_COUNT = 4
RUN_FRAMES = 6  # consecutive frames in one fold, so that few share samples with another fold
NEIGHBOR_PRIOR_CELLS = 10.0  # per dimension, from adjacent bins; regularizes a small component
PRIOR_UPDATE_COUNT = 2


def split_folds(values: Array) -> Array:
    """(..., frames) -> (folds, ..., frames). The last frame repeats to fill the folds."""
    frame_count = values.shape[-1]
    indices = np.arange(frame_count + -frame_count % (FOLD_COUNT * RUN_FRAMES))
    folds = indices.reshape(-1, FOLD_COUNT, RUN_FRAMES).swapaxes(0, 1)
    return np.stack([values.take(fold.ravel(), axis=-1, mode="clip") for fold in folds])


def merge_folds(values: Array) -> Array:
    """(folds, components, frames) -> (components, frames), in time order."""
    count = values.shape[1]
    runs = values.reshape(FOLD_COUNT, count, -1, RUN_FRAMES)
    return runs.transpose(1, 2, 0, 3).reshape(count, -1)


@dataclass(frozen=True)
class CrossValidatedCACGMM:
    """The last component is isotropic and fixed, so outliers need no component of their own."""

    directions: Array  # (folds, bins, n * n, frames)
    weights: Array  # (folds, bins, 1, frames)
    priors: Array  # (folds, components + 1, frames)
    scatters: Array  # (folds, bins, n * n, components + 1); their traces count cells

    @classmethod
    def initialize(cls, directions: Array, weights: Array, priors: Array) -> CrossValidatedCACGMM:
        priors = np.pad(0.9 * priors, ((0, 0), (0, 1), (0, 0)), constant_values=0.1)
        return cls(directions, weights, priors, directions @ (priors[:, None] * weights).mT)

    @property
    def component_count(self) -> int:
        return int(self.priors.shape[1]) - 1

    @cached_property
    def cell_counts(self) -> Array:
        """(folds, components + 1, frames): the posteriors, summed over bins."""
        return _estimate_cell_counts(self._held_out[0], self.priors, self.weights)

    @cached_property
    def component_sizes(self) -> Array:
        """(components,), in cells."""
        return self.cell_counts.sum(axis=(0, 2))[:-1]

    @cached_property
    def log_likelihood(self) -> float:
        """Relative to the isotropic distribution."""
        return _compute_log_likelihood(self._held_out[0], self.cell_counts, self.weights)

    def run_em(self, step_count: int) -> CrossValidatedCACGMM:
        mixture = self
        for _ in range(step_count):
            mixture = mixture._run_m_step()
        return mixture

    def bound_merge_loss(self, removed_index: int, target_index: int) -> float:
        """Return the log-likelihood lost with fixed covariances, a cheap upper bound."""
        priors = _merge_slices(self._updated_priors, removed_index, target_index, axis=1)
        likelihoods = np.delete(self._held_out[0], removed_index, axis=2)
        cell_counts = _estimate_cell_counts(likelihoods, priors, self.weights)
        return self.log_likelihood - _compute_log_likelihood(likelihoods, cell_counts, self.weights)

    def merge(self, removed_index: int, target_index: int) -> CrossValidatedCACGMM:
        return replace(
            self,
            priors=_merge_slices(self._updated_priors, removed_index, target_index, axis=1),
            scatters=_merge_slices(self.scatters, removed_index, target_index, axis=3),
        )

    def compute_similarities(self) -> Array:
        """Return (components, components): the cosine of mean directions, over common bins.

        Only products between folds are used, so that sampling error does not lower the cosine.
        """
        size, cells = hermitian.get_order(self.scatters), self._posteriors.sum(axis=3)[:, :, None]
        sums = (
            self.directions @ self._posteriors.mT - cells * hermitian.create_identity(size) / size
        )
        pair_counts = np.maximum(_sum_cross_fold_products(cells), 0)
        products = _sum_cross_fold_products(sums) / (pair_counts + 0.01)
        sizes = np.sqrt(np.diagonal(pair_counts, axis1=1, axis2=2))[:, :, None]
        bin_weights = sizes * sizes.mT / (sizes + sizes.mT + EPSILON)
        norms = (bin_weights * np.diagonal(products, axis1=1, axis2=2)[:, :, None]).sum(axis=0)
        norms = np.maximum(norms, 1e-6)
        return ((bin_weights * products).sum(axis=0) / np.sqrt(norms * norms.T))[:-1, :-1]

    @cached_property
    def _held_out(self) -> tuple[Array, Array]:
        """Likelihoods and inverse quadratic forms, each (folds, bins, components + 1, frames)."""
        scatters = self.scatters.sum(axis=0) - self.scatters
        scatters[..., -1] = 0
        scatters += 0.1 * hermitian.create_identity(hermitian.get_order(scatters))
        neighbors = hermitian.normalize_trace(average_wide_patches(scatters, axis=1), 0)
        scatters += NEIGHBOR_PRIOR_CELLS * neighbors
        precisions = angular.compute_precisions(hermitian.normalize_trace(scatters, 1e-4))
        return angular.compute_likelihoods(precisions, self.directions)

    @cached_property
    def _updated_priors(self) -> Array:
        return angular.compute_priors(self.cell_counts)

    @cached_property
    def _posteriors(self) -> Array:
        """The E-step."""
        return angular.compute_posteriors(self._held_out[0], self._updated_priors, self.weights)

    def _run_m_step(self) -> CrossValidatedCACGMM:
        scatters = self.directions @ (self._posteriors * self._held_out[1]).mT
        traces = hermitian.get_order(scatters) * hermitian.compute_mean_eigenvalue(scatters).sum(
            axis=0
        )
        scatters *= self._posteriors.sum(axis=(0, 3))[:, None] / (traces + EPSILON)
        return replace(self, priors=self._updated_priors, scatters=scatters)


def _sum_cross_fold_products(values: Array) -> Array:
    total = values.sum(axis=0)
    return total.mT @ total - (values.mT @ values).sum(axis=0)


def _estimate_cell_counts(likelihoods: Array, priors: Array, weights: Array) -> Array:
    counts = angular.compute_cell_counts(likelihoods, priors, weights)
    for _ in range(PRIOR_UPDATE_COUNT - 1):
        counts = angular.compute_cell_counts(likelihoods, angular.compute_priors(counts), weights)
    return counts


def _compute_log_likelihood(likelihoods: Array, cell_counts: Array, weights: Array) -> float:
    densities = angular.compute_mixture_density(likelihoods, angular.compute_priors(cell_counts))
    return float((weights * np.log(densities)).sum(dtype=float))


def _merge_slices(values: Array, removed_index: int, target_index: int, axis: int) -> Array:
    values = values.copy()
    values.swapaxes(0, axis)[target_index] += values.swapaxes(0, axis)[removed_index]
    return np.delete(values, removed_index, axis)
