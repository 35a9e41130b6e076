"""Fit the full-rank model to excerpts: every bin's covariances, given the source activity."""

from dataclasses import replace

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank import angular, hermitian
from icasep.bss.fullrank.activity import SourceActivity
from icasep.bss.fullrank.bands import get_band_layout
from icasep.bss.fullrank.cells import HOPS_PER_FRAME, compute_excerpt_spectra, get_hop_size
from icasep.bss.fullrank.covariances import (
    CONTINUOUS_NOISE_SCALE,
    MAX_DIMENSIONS,
    BandFit,
    compute_channel_powers,
    compute_whitening,
    estimate_direct_paths,
    fit_panned_band,
    fit_room_band,
)
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.bss.fullrank.model import DENSE_OVERLAP_GATE, OPEN_GATE, TURNS_GATE, SpatialModel
from icasep.bss.fullrank.noise import detect_pauses
from icasep.bss.fullrank.panned import select_sparsest_frame_size
from icasep.bss.fullrank.priors import select_informative_bins
from icasep.bss.fullrank.track_covariances import fit_track_band
from icasep.bss.fullrank.tracks import NO_GATE, select_track_frame_seconds
from icasep.bss.fullrank.wind import GUST_MARGIN, estimate_wind_spectrum, normalize_gusts
from icasep.bss.interface import Convergence, Excerpts
from icasep.dsp.smoothing import apply_moving_average
from icasep.threads import ordered_map

# Longer frames contain more of the impulse response, and shorter ones fewer sources per cell.
ROOM_FRAME_SECONDS = 0.2
SHORT_FIT_SECONDS = 30  # with less audio than this, frames overlap by 75% instead of 50%
MAX_SHORT_FIT_CHANNELS = 8  # more channels lower that duration, which bounds the spectra's memory
DIRECT_PATH_RANGE_HZ = 300, 3300
# The iteration count is fixed, as a regularizer. This bounds the last relative change.
CONVERGENCE_TOLERANCE = 0.1  # measured: 0.005 to 0.03


def fit_spatial_covariances(
    excerpts: Excerpts, activity: SourceActivity, max_dimensions: int = MAX_DIMENSIONS
) -> tuple[SpatialModel, Convergence]:
    """Fit every band. The changes are those of the covariances, relative and power-weighted."""
    frame_seconds = _select_frame_seconds(excerpts, activity)
    short_seconds = SHORT_FIT_SECONDS * min(MAX_SHORT_FIT_CHANNELS / excerpts.channel_count, 1)
    hop_count = 1 if excerpts.sample_count < short_seconds * excerpts.rate else 2
    spectra, times = compute_excerpt_spectra(excerpts, frame_seconds, hop_count)
    gate = _select_gate(activity)
    wind = (
        estimate_wind_spectrum(spectra, frame_seconds)
        if gate > OPEN_GATE
        else np.zeros(0, np.float32)
    )
    normalize_gusts(spectra, wind, frame_seconds)
    counts = activity.interpolate_cells(times)
    priors = angular.compute_priors(counts + apply_moving_average(counts, -1))
    frequencies_hz, paths = np.arange(len(spectra)) / frame_seconds, None
    low_hz, high_hz = DIRECT_PATH_RANGE_HZ
    path_bins = np.flatnonzero((frequencies_hz > low_hz) & (frequencies_hz < high_hz))[::2]
    if (
        activity.has_dense_overlap and len(path_bins) > 1
    ):  # otherwise the frame priors are sufficient
        paths = estimate_direct_paths(spectra[path_bins], priors, frequencies_hz[path_bins])

    def fit_whitened_band(bins: slice, group_size: int) -> tuple[Array, BandFit]:
        if activity.levels is not None and not activity.takes_turns:
            return fit_track_band(spectra[bins], activity.levels, frequencies_hz[bins.start])
        whitening = compute_whitening(spectra[bins], max_dimensions)
        whitened = whitening @ spectra[bins]
        if activity.gains is not None:
            fit = fit_panned_band(whitened, whitening @ activity.gains.T.astype(np.float32), gate)
        else:
            prior_mean = (
                paths.compute_covariances(whitening, frequencies_hz[bins]) if paths else None
            )
            fit = fit_room_band(whitened, priors, gate, group_size, prior_mean)
        return whitening, fit

    def fit_band(layout: tuple[slice, int]) -> tuple[Array, ...]:
        whitening, fit = fit_whitened_band(*layout)
        powers = compute_channel_powers(fit, whitening)
        return whitening, fit.band.covariances, fit.band.noise, powers, np.array(fit.changes)

    results = ordered_map(fit_band, get_band_layout(len(spectra)))
    *parameters, powers, band_changes = zip(*results, strict=True)
    whitening, covariances, noise = map(np.concatenate, parameters)
    # A real FFT omits half of the bins, and the window halves the power.
    frame_size = HOPS_PER_FRAME * get_hop_size(frame_seconds, excerpts.rate)
    energies = 4 * np.sum(powers, axis=0) / frame_size
    wind = GUST_MARGIN * wind
    model = SpatialModel(
        frame_seconds, activity.is_panned, gate, whitening, covariances, noise, wind, energies
    )
    if model.is_panned:
        model = replace(model, has_pauses=_detect_panned_pauses(model, spectra))
    band_powers = np.sum(powers, axis=(1, 2))
    changes = band_powers @ np.array(band_changes) / (band_powers.sum() + EPSILON)
    converged = bool((changes[-1:] < CONVERGENCE_TOLERANCE).all())  # false for NaN
    return model, Convergence(converged, tuple(changes.tolist()))


def _detect_panned_pauses(model: SpatialModel, spectra: Array) -> bool:
    bins = select_informative_bins(len(spectra), model.frame_seconds)
    outers = hermitian.compute_outer_products(model.whitening[bins] @ spectra[bins])
    return detect_pauses(outers, model.noise[bins] / CONTINUOUS_NOISE_SCALE)


def _select_gate(activity: SourceActivity) -> float:
    if activity.is_panned:
        return OPEN_GATE
    if activity.takes_turns:
        return TURNS_GATE
    return DENSE_OVERLAP_GATE if activity.levels is None else NO_GATE


def _select_frame_seconds(excerpts: Excerpts, activity: SourceActivity) -> float:
    if activity.levels is not None:
        return select_track_frame_seconds(activity)
    return select_sparsest_frame_size(excerpts) if activity.is_panned else ROOM_FRAME_SECONDS
