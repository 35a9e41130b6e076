"""Measure whether speech is reverberant, from the slopes of its subband envelopes.

Dry speech ends nearly as abruptly as it starts. A room limits how far the level can fall in 0.1 s,
and not how far it can rise. Noise and overlapping speakers limit both.
"""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.assignment.speaker_features import (
    ANALYSIS_RATE_HZ,
    SPEECH_PRIOR,
    classify_speech,
    measure_speech_statistics,
)
from icasep.bss.interface import Excerpts
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.spatial import compute_power
from icasep.dsp.stft import compute_stft, get_hann_window

FRAME_SIZE, HOP_SIZE, LAG_FRAMES = 512, 256, 6
FIRST_BIN, BAND_BINS, BAND_COUNT = 8, 8, 14  # 250 to 3750 Hz
LOUD_QUANTILE, LOUD_RANGE_DB, DOMINANCE_RANGE_DB = 0.99, 12, 6
FLOOR_QUANTILE, MIN_SNR_DB = 0.05, 14
SLOPE_QUANTILE, MIN_CELL_COUNT, MIN_SECONDS = 0.9, 100, 1.5
# Between these values, the strength goes from 1 to 0.
FALL_RANGE_DB, SYMMETRY_RANGE = (16.0, 19.0), (0.75, 0.82)
TRACK_MARGIN_DB = 1.5  # one track has fewer cells than all channels, and some of them are bleed
# Variability over voiced fraction. Reverberant speech had 4.9 or more, and the mixes of instruments
# and singing that pass for speech under 3.6.
MIN_RELATIVE_VARIABILITY = 4.2


@dataclass(frozen=True)
class Reverberation:
    strengths: Array  # per channel, from 0 to 1: the fraction of the estimated tail to remove
    falls_db: Array  # per channel: the steep falls of the level in 0.1 s, or NaN

    @classmethod
    def create_unmeasured(cls, channel_count: int) -> Reverberation:
        return cls(np.zeros(channel_count, np.float32), np.full(channel_count, np.nan))


def measure_reverberation(excerpts: Excerpts, per_channel: bool) -> Reverberation:
    """Tracks may come from different rooms, and are measured `per_channel`."""
    excerpts, channel_count = excerpts.resample(ANALYSIS_RATE_HZ), excerpts.channel_count
    result = Reverberation.create_unmeasured(channel_count)
    levels = [_compute_band_levels(piece) for piece in excerpts.signals]
    earlier = np.concatenate([each[..., :-LAG_FRAMES] for each in levels], axis=2)
    later = np.concatenate([each[..., LAG_FRAMES:] for each in levels], axis=2)
    if earlier.shape[2] * HOP_SIZE < MIN_SECONDS * ANALYSIS_RATE_HZ:
        return result
    groups = np.arange(channel_count).reshape((-1, 1) if per_channel else (1, -1))
    is_falling, is_rising = _find_loud_cells(earlier, groups), _find_loud_cells(later, groups)
    for group in groups:
        slopes = later[group] - earlier[group]
        falls, rises = -slopes[is_falling[group]], slopes[is_rising[group]]
        if min(len(falls), len(rises)) < MIN_CELL_COUNT:
            continue
        fall_db, rise_db = (np.quantile(each, SLOPE_QUANTILE) for each in (falls, rises))
        strength = np.interp(fall_db + TRACK_MARGIN_DB * per_channel, FALL_RANGE_DB, (1, 0))
        strength *= np.interp(fall_db / max(rise_db, 1e-3), SYMMETRY_RANGE, (1, 0))
        # The decay of an instrument is part of its sound.
        loudest = group[is_falling[group].sum(axis=(1, 2)).argmax()]
        selector = np.eye(channel_count)[[loudest]]
        if strength and _is_clear_speech(excerpts.apply_matrix(selector)):
            result.strengths[group] = strength
        result.falls_db[group] = fall_db
    return result


def _is_clear_speech(signal: Excerpts) -> bool:
    """Stricter than the detector for separated sources, since prediction would damage music."""
    (statistics,) = measure_speech_statistics(signal)
    voiced_fraction, _, glide_fraction, flux, _ = np.divide(*(statistics + SPEECH_PRIOR).T)
    is_variable = glide_fraction * flux > MIN_RELATIVE_VARIABILITY * voiced_fraction
    return bool(is_variable and classify_speech(statistics))


def _compute_band_levels(signals: Array) -> Array:
    """(channels, samples) -> (channels, bands, frames) in dB."""
    spectra = compute_stft(signals, get_hann_window(FRAME_SIZE), HOP_SIZE)
    powers = compute_power(spectra[FIRST_BIN : FIRST_BIN + BAND_BINS * BAND_COUNT])
    bands = np.add.reduceat(powers, np.arange(0, len(powers), BAND_BINS))
    return np.asarray(10 * np.log10(bands.swapaxes(0, 1) + 1e-30))


def _find_loud_cells(levels: Array, groups: Array) -> Array:
    """A cell that is much louder in another channel holds bleed, which is always reverberant."""
    is_loud = levels > levels.max(axis=0) - DOMINANCE_RANGE_DB
    is_loud &= levels > estimate_noise_floor(levels, FLOOR_QUANTILE, keepdims=True) + MIN_SNR_DB
    for group in groups:
        peaks = np.quantile(levels[group].max(axis=0), LOUD_QUANTILE, axis=1, keepdims=True)
        is_loud[group] &= levels[group] > peaks - LOUD_RANGE_DB
    return np.asarray(is_loud)
