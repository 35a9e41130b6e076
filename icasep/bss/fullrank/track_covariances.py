"""The spatial covariances of instruments that play together, each on a close microphone."""

from dataclasses import replace

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import angular, hermitian
from icasep.bss.fullrank.bands import Band, invert_whitening
from icasep.bss.fullrank.covariances import (
    CONTINUOUS_NOISE_SCALE,
    BandFit,
    compute_whitening,
    fit_gaussian_model,
    update_cacg_covariances,
)
from icasep.bss.fullrank.hermitian import EPSILON, conjugate_transpose
from icasep.bss.fullrank.noise import estimate_noise_covariance, estimate_signal_presence
from icasep.bss.fullrank.tracks import compute_track_shares

# (lowest frequency in Hz, iterations, frame stride). Most of the error is in the first band.
BAND_SCHEDULE = (0, 6, 1), (1000, 2, 2), (8000, 0, 4)
MAX_INCOHERENT_RATIO = 6  # to the band's median; 4 to 16 scored within 0.2 dB


def fit_track_band(spectra: Array, levels: Array, start_hz: float) -> tuple[Array, BandFit]:
    """Return the whitening and the fit of a band of unwhitened `spectra` from `start_hz` up."""
    _, iteration_count, stride = max(row for row in BAND_SCHEDULE if row[0] <= start_hz)
    spectra = np.ascontiguousarray(spectra[..., ::stride])
    whitening, shares = compute_whitening(spectra), compute_track_shares(spectra, levels)
    whitened = whitening @ spectra
    outers = hermitian.compute_outer_products(whitened)
    noise = CONTINUOUS_NOISE_SCALE * estimate_noise_covariance(outers)
    posteriors = shares * estimate_signal_presence(outers, noise)
    band = Band(update_cacg_covariances(angular.compute_directions(outers), posteriors, 1.0), noise)
    variances, gates = shares * hermitian.compute_mean_eigenvalue(outers), np.ones(1, np.float32)
    changes = [0.0] * BAND_SCHEDULE[0][1]
    for iteration in range(-iteration_count, 0):
        band, variances, (changes[iteration],) = fit_gaussian_model(
            band, whitened, variances, gates, 1, update_noise=False
        )
        if not start_hz:
            covariances = limit_incoherent_bleed(band.covariances, whitening, levels)
            variances *= hermitian.compute_mean_eigenvalue(covariances).mT
            band = replace(band, covariances=hermitian.normalize_trace(covariances, 0))
    return whitening, BandFit(band, variances, tuple(changes))


def limit_incoherent_bleed(covariances: Array, whitening: Array, levels: Array) -> Array:
    """Limit the peaks over frequency of the bleed that a source's own track does not predict.

    A drum that always rings while another is hit would become part of that one's covariance, and
    be removed from its own track. A true resonance is coherent with its source, and is kept.
    """
    tracks = np.flatnonzero(np.isfinite(levels))
    sources, dewhitening = np.arange(len(tracks)), invert_whitening(whitening)[:, None]
    whitening = whitening[:, None]
    matrices = dewhitening @ hermitian.unpack(covariances) @ conjugate_transpose(dewhitening)
    own_powers = matrices[:, sources, tracks, tracks].real[..., None] + EPSILON
    steering = matrices.mT[:, sources, tracks] / np.sqrt(own_powers)
    coherent = steering[..., None] * steering[..., None, :].conj()
    incoherent = matrices - coherent
    ratios = np.maximum(np.einsum("fkii->fki", incoherent).real / own_powers, EPSILON)
    scales = np.sqrt(np.minimum(MAX_INCOHERENT_RATIO * np.median(ratios, axis=0) / ratios, 1))
    matrices = coherent + incoherent * scales[..., None] * scales[..., None, :]
    return hermitian.pack(whitening @ matrices @ conjugate_transpose(whitening))
