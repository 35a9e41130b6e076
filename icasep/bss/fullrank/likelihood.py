"""The log-likelihood of audio under a fitted model, by frame."""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import angular, hermitian
from icasep.bss.fullrank.bands import Band
from icasep.bss.fullrank.cells import compute_excerpt_spectra
from icasep.bss.fullrank.model import SpatialModel
from icasep.bss.fullrank.noise import estimate_signal_presence
from icasep.bss.fullrank.priors import PRIOR_RANGE_HZ, estimate_cell_counts, select_informative_bins
from icasep.bss.fullrank.wind import normalize_gusts
from icasep.bss.interface import Excerpts


@dataclass(frozen=True)
class FrameLikelihoods:
    """Each array is (frames,). Frames of digital silence are omitted."""

    times: Array  # seconds in the recording
    values: Array  # nats per cell over the uniform density; near or below 0 for an unknown source
    weights: Array  # fraction of the cells above the noise; near 0, the value is unreliable


def compute_log_likelihood(model: SpatialModel, excerpts: Excerpts) -> FrameLikelihoods:
    spectra, times = compute_excerpt_spectra(excerpts, model.frame_seconds, 2, PRIOR_RANGE_HZ[1])
    normalize_gusts(spectra, model.wind, model.frame_seconds)
    bins = select_informative_bins(min(len(spectra), len(model.whitening)), model.frame_seconds)
    band, outers = (
        Band.from_model(model, bins),
        hermitian.compute_outer_products(model.whitening[bins] @ spectra[bins]),
    )
    likelihoods = band.compute_likelihoods(outers)
    weights = estimate_signal_presence(outers, band.noise)
    priors = angular.compute_priors(estimate_cell_counts(likelihoods, weights))
    totals = (weights * np.log(angular.compute_mixture_density(likelihoods, priors))).sum(
        axis=(0, 1)
    )
    counts = weights.sum(axis=(0, 1))
    return FrameLikelihoods(times, totals / (counts + 1), counts / len(weights))
