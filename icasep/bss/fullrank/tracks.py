"""Close microphones: a source is whatever is loudest on its track, after gain matching."""

from dataclasses import replace

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.activity import SourceActivity
from icasep.bss.fullrank.cacgmm import CrossValidatedCACGMM, split_folds
from icasep.bss.fullrank.cells import (
    average_patches,
    average_wide_patches,
    compute_excerpt_spectra,
    normalize_shares,
)
from icasep.bss.fullrank.count import get_source_activity
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.bss.fullrank.onsets import FRAME_SECONDS, MAX_CHANNEL_COUNT, compute_onset_features
from icasep.bss.interface import Excerpts
from icasep.dsp.spatial import compute_power

MIN_FREQUENCY_HZ, MAX_FREQUENCY_HZ = 40, 8000
EM_STEPS, BALANCING_STEPS = 4, 3
DOMINANCE_RATIO = 5  # of a cell's power over that of any other track, at matched levels
# The dominant fraction of the amplitude, times the channel count, is under 0.7 for an array or a
# spaced pair, and over 1.5 for close microphones.
MIN_CLOSE_DOMINANCE = 1.0
# In a track's best half second, bleed has up to 0.31 of the amplitude in dominant cells, and a
# source recorded 15 dB too low has 0.47 or more.
MIN_SOURCE_DOMINANCE = 0.35
MAX_UNCONFIRMED_GAIN = 3.0  # power ratio: half of the loudest bleed, in dB
# Of the mean track's amplitude. The weakest instrument of a band has 0.03, and missing a source
# costs far more than adding one.
SILENT_TRACK_RATIO = 0.02
# Instruments need the frequency resolution. Speakers move, and their reverberation is left to
# `bleed_paths`.
INSTRUMENT_FRAME_SECONDS, SPEAKER_FRAME_SECONDS = 0.24, 0.16
NO_GATE = 1e-8  # a drum that rings has too few cells to pass any gate on a frame's activity


def select_track_frame_seconds(activity: SourceActivity) -> float:
    return SPEAKER_FRAME_SECONDS if activity.takes_turns else INSTRUMENT_FRAME_SECONDS


def has_close_microphones(excerpts: Excerpts) -> bool:
    spectra = compute_excerpt_spectra(
        excerpts.subsample_signals(16 * excerpts.rate), FRAME_SECONDS, 4, 4000
    )[0]
    power = _compute_smoothed_power(spectra)
    power /= np.sort(power.sum(axis=0))[:, -1 - power.shape[2] // 50, None] + 1e-30
    *_, second, loudest = np.sort(power, axis=1).swapaxes(0, 1)
    dominant = np.sqrt(loudest[loudest > DOMINANCE_RATIO * second]).sum()
    fraction = dominant / (np.sqrt(loudest).sum() + 1e-30)
    return bool(fraction * excerpts.channel_count > MIN_CLOSE_DOMINANCE)


def estimate_track_activity(excerpts: Excerpts) -> SourceActivity:
    """Return a source for each track that has one.

    Levels confuse bleed with overlap, so they only initialize a cACGMM, which uses direction.
    """
    spectra = compute_excerpt_spectra(excerpts, FRAME_SECONDS, max_frequency_hz=MAX_FREQUENCY_HZ)[0]
    power = _compute_smoothed_power(spectra[round(MIN_FREQUENCY_HZ * FRAME_SECONDS) :])
    levels = _estimate_source_levels(power)
    for _ in range(BALANCING_STEPS):
        levels = _balance_levels(power[::2], levels)
    gains = 1 / np.sqrt(np.minimum(levels, levels[np.isfinite(levels)].max()))
    projection = _build_random_projection(len(levels)) * gains
    directions, weights, times = compute_onset_features(excerpts, lambda x: projection @ x)
    amplitudes = _sum_dominant_amplitudes(power, levels)
    priors = normalize_shares(normalize_shares(amplitudes + EPSILON) ** 2)
    mixture = CrossValidatedCACGMM.initialize(*map(split_folds, (directions, weights, priors)))
    return replace(get_source_activity(mixture.run_em(EM_STEPS), times), levels=levels)


def compute_track_shares(spectra: Array, levels: Array) -> Array:
    """Return (bins, sources, frames) masks, which give a cell to the track loudest in it."""
    return _compute_masks(_normalize_levels(_compute_smoothed_power(spectra), levels))


def _compute_smoothed_power(spectra: Array) -> Array:
    return average_patches(compute_power(spectra))


def _normalize_levels(power: Array, levels: Array) -> Array:
    """Also remove the tracks that have no source."""
    has_source = np.isfinite(levels)
    return power[:, has_source] / levels[has_source, None]


def _compute_masks(power: Array) -> Array:
    ratios = power / (power.max(axis=1, keepdims=True) + EPSILON)
    return normalize_shares(np.maximum(ratios, 1e-3) ** 8)


def _sum_dominant_amplitudes(power: Array, levels: Array) -> Array:
    """Return (sources, frames): the amplitude in the cells that each source dominates."""
    power = _normalize_levels(power, levels)
    return (_compute_masks(power) * np.sqrt(power)).sum(axis=0)


def _estimate_source_levels(power: Array) -> Array:
    """Return (tracks,): the power of each track's source when it is loud, or infinity for none.

    Bleed that is amplified to match the other tracks would appear to be a source. So only a track
    that is dominant at times is normalized in full, and only one that is not may be silent.
    """
    loud = np.quantile(power.sum(axis=0), 0.98, axis=1).astype(np.float32)
    loud = np.maximum(loud, 1e-5 * loud.max()) + EPSILON
    dominance, peak = _measure_dominance(_normalize_levels(power, loud))
    is_confirmed = dominance > MIN_SOURCE_DOMINANCE
    # If a speaker is rarely active, the loud quantile of their track is bleed.
    confirmed_levels = np.clip(peak * loud, loud, loud.max())
    unconfirmed_levels = np.maximum(loud, loud.max() / MAX_UNCONFIRMED_GAIN)
    levels = np.where(is_confirmed, confirmed_levels, unconfirmed_levels)
    amplitudes = _sum_dominant_amplitudes(power, levels).sum(axis=1)
    is_weak = (amplitudes <= SILENT_TRACK_RATIO * amplitudes.mean()) & (loud < loud.max())
    return np.where(is_weak & ~is_confirmed, np.float32(np.inf), levels)


def _balance_levels(power: Array, levels: Array) -> Array:
    """Adjust `levels` until the bleed between two tracks is symmetric, as reciprocity implies."""
    power = _normalize_levels(power, levels) + EPSILON
    weights = _compute_masks(power) * np.sqrt(power)
    means = (weights @ np.log(power).mT).sum(axis=0) / (weights.sum(axis=(0, 2))[:, None] + EPSILON)
    bleed = means - np.diag(means)[:, None]
    levels = levels.copy()
    levels[np.isfinite(levels)] *= np.exp((bleed - bleed.T).mean(axis=0) / 2)
    return levels


def _measure_dominance(power: Array) -> tuple[Array, Array]:
    """Return the largest amplitude fraction and power of dominant cells in any half second."""
    second_loudest = np.sort(power, axis=1)[:, -2:][:, :1]
    is_dominant, amplitude = power > DOMINANCE_RATIO * second_loudest, np.sqrt(power)
    dominant, total = (amplitude * is_dominant).sum(axis=0), amplitude.sum(axis=0)
    # In a pause, a quiet track's noise is dominant, so a tenth of a loud frame is added.
    floor = 0.1 * np.quantile(total, 0.98, axis=1, keepdims=True) + EPSILON
    fractions = average_wide_patches(dominant, -1) / (average_wide_patches(total, -1) + floor)
    peaks = average_wide_patches((power * is_dominant).sum(axis=0), -1)
    return fractions.max(axis=1), peaks.max(axis=1)


def _build_random_projection(track_count: int) -> Array:
    """Return (at most MAX_CHANNEL_COUNT, tracks). Random phases keep the directions distinct."""
    if track_count <= MAX_CHANNEL_COUNT:
        return np.eye(track_count, dtype=np.complex64)
    phases = np.random.default_rng(0).random((MAX_CHANNEL_COUNT, track_count))
    return np.exp(2j * np.pi * phases).astype(np.complex64)
