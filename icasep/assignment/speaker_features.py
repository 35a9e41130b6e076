"""Voice features of short frames (MFCCs and pitch), and a speech detector that uses them."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
lazy import soxr  # type: ignore[import-untyped, unused-ignore]

from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.stft import compute_stft, get_hann_window
from icasep.preprocess.reader import AudioReader

MAX_READ_VALUES = 1 << 20
ANALYSIS_RATE_HZ = 16_000
FRAME_SIZE, HOP_SIZE = 1024, 400
HIGHPASS_HZ = 150  # third order; wind and rumble would otherwise set the level and hide the pitch
MEL_BAND_COUNT, MEL_RANGE_HZ = 40, (70, 7000)
MFCC_COUNT = 18  # higher coefficients describe the room more than the speaker
SPECTRAL_FLOOR = 1e-4  # relative to a frame's mean band power
# A frame is loud if it is within LOUD_RANGE_DB of the maximum within LOUD_RADIUS_FRAMES.
LOUD_RANGE_DB, LOUD_RADIUS_FRAMES = 15, 20
PITCH_CANDIDATES_HZ = np.geomspace(60, 480, 73)  # quarter tones
PITCH_BIN_COUNT = 128  # up to 2 kHz
MIN_PITCH_SALIENCE = 0.2  # of a voiced frame; noise has under 0.1

# Speech is voiced, its pitch glides, and its spectral envelope changes from phoneme to phoneme.
GLIDE_LAG_FRAMES, GLIDE_RANGE_OCTAVES = 3, (0.02, 0.35)
FLUX_LAG_FRAMES, FLUX_MFCC_COUNT = 6, 8
MIN_VOICED_FRACTION = 0.05  # of frames that are still voiced GLIDE_LAG_FRAMES later
SPEECH_PITCH_RANGE_HZ = 75, 400  # of the mean
# Glide fraction times flux. Speech had 2.7 to 13 up to a T60 of 0.9 s, and melodic instruments
# and singing under 1.9.
MIN_SPEECH_VARIABILITY = 2.3
# A frame has formants if this fraction of its power is in the bands from about 400 Hz up.
FORMANT_BANDS, MIN_FORMANT_POWER, MIN_FORMANT_FRACTION = slice(6, None), 0.02, 0.5
# Rows: voiced fraction, log2 pitch, glide fraction, flux, formant fraction. Columns: sum, count.
# Adding these pseudo-observations keeps a very short sample from being rejected by chance.
SPEECH_PRIOR = np.array([[1, 5], [7.4, 1], [3, 5], [35, 5], [1, 1]])


@dataclass(frozen=True)
class VoiceFrames:
    """Each array has the frames on its first axis."""

    mel_powers: Array  # (frames, MEL_BAND_COUNT), summed over the channels
    log_pitches: Array  # log2 of Hz
    is_voiced: Array
    is_loud: Array


class PitchCandidates(NamedTuple):
    log_pitches: Array  # (candidates,), log2 of Hz
    kernels: Array  # (candidates, PITCH_BIN_COUNT)


def read_at_analysis_rate(reader: AudioReader, start: int, stop: int) -> Array:
    """Return (channels, samples) at ANALYSIS_RATE_HZ. A high rate is read in small blocks."""
    if reader.rate == ANALYSIS_RATE_HZ:
        return np.ascontiguousarray(reader.read(start, stop).T, np.float32)
    resampler = soxr.ResampleStream(reader.rate, ANALYSIS_RATE_HZ, reader.channel_count)
    size, blocks = MAX_READ_VALUES // reader.channel_count, []
    for first in range(start, stop, size):
        block = np.ascontiguousarray(reader.read(first, min(first + size, stop)), np.float32)
        blocks.append(resampler.resample_chunk(block, last=first + size >= stop).T)
    return np.ascontiguousarray(np.hstack(blocks))


def compute_voice_frames(signals: Array, hop: int = HOP_SIZE) -> VoiceFrames:
    """Analyze (channels, samples) at ANALYSIS_RATE_HZ. Frame t is centered on (t + 0.5) * `hop`."""
    padding = (FRAME_SIZE - hop) // 2
    padded = np.pad(signals, ((0, 0), (padding, FRAME_SIZE - hop - padding)))
    spectra = compute_stft(padded, get_hann_window(FRAME_SIZE), hop).transpose(1, 2, 0)
    powers = (spectra.real**2 + spectra.imag**2).sum(axis=0)
    frequencies_hz = np.fft.rfftfreq(FRAME_SIZE, 1 / ANALYSIS_RATE_HZ)
    ratios = np.float32(frequencies_hz / HIGHPASS_HZ) ** 6
    powers *= ratios / (1 + ratios)
    mel_powers = powers @ build_mel_filters(frequencies_hz).T
    compressed = np.sqrt(np.sqrt(powers[:, :PITCH_BIN_COUNT]))
    candidates = _build_pitch_candidates()
    saliences = compressed @ candidates.kernels.T
    is_voiced = saliences.max(axis=1) > MIN_PITCH_SALIENCE * np.linalg.norm(compressed, axis=1)
    levels = mel_powers.sum(axis=1)
    windows = sliding_window_view(np.pad(levels, LOUD_RADIUS_FRAMES), 2 * LOUD_RADIUS_FRAMES + 1)
    is_loud = levels > windows.max(axis=1) * 10 ** (-LOUD_RANGE_DB / 10)
    log_pitches = candidates.log_pitches[saliences.argmax(axis=1)]
    return VoiceFrames(mel_powers, log_pitches, is_voiced, is_loud)


def build_mel_filters(frequencies_hz: Array, width: float = 1) -> Array:
    """Return triangular filters (MEL_BAND_COUNT, bins), each reaching `width` bands either way."""
    edges = np.linspace(*np.log1p(np.divide(MEL_RANGE_HZ, 700)), MEL_BAND_COUNT + 2)
    distances = abs(np.log1p(frequencies_hz / 700) - edges[1:-1, None]) / (edges[1] - edges[0])
    return np.asarray(np.maximum(1 - distances / width, 0), np.float32)


def compute_mfccs(mel_powers: Array) -> Array:
    """(frames, MEL_BAND_COUNT) -> (frames, MFCC_COUNT), without the level (coefficient 0)."""
    relative = mel_powers / (mel_powers.mean(axis=1, keepdims=True) + 1e-30)
    return np.asarray(np.log(relative + SPECTRAL_FLOOR) @ _build_dct_matrix())


def compute_speech_statistics(voice: VoiceFrames, frames: Array, mfccs: Array) -> Array:
    """Return additive statistics, laid out as SPEECH_PRIOR, of ascending `frames` of one source.

    `mfccs` is (len(frames), MFCC_COUNT).
    """
    voiced = frames[voice.is_voiced[frames]]
    glide_starts = voiced[_find_lagged_pairs(voiced, GLIDE_LAG_FRAMES)[0]]
    steps = abs(
        voice.log_pitches[glide_starts + GLIDE_LAG_FRAMES] - voice.log_pitches[glide_starts]
    )
    is_glide = (steps > GLIDE_RANGE_OCTAVES[0]) & (steps < GLIDE_RANGE_OCTAVES[1])
    earlier, later = _find_lagged_pairs(frames, FLUX_LAG_FRAMES)
    flux = np.linalg.norm((mfccs[later] - mfccs[earlier])[:, :FLUX_MFCC_COUNT], axis=1)
    is_sustained = np.isin(frames, glide_starts)
    powers = voice.mel_powers[frames]
    has_formants = powers[:, FORMANT_BANDS].sum(axis=1) > MIN_FORMANT_POWER * powers.sum(axis=1)
    observations = is_sustained, voice.log_pitches[voiced], is_glide, flux, has_formants
    return np.array([(values.sum(), len(values)) for values in observations], float)


def classify_speech(statistics: Array) -> Array:
    """Convert summed speech statistics (..., 5, 2) to booleans (...)."""
    sums, counts = np.moveaxis(statistics + SPEECH_PRIOR, -1, 0)
    voiced_fraction, log_pitch, glide_fraction, flux, formant_fraction = np.moveaxis(
        sums / counts, -1, 0
    )
    return np.asarray(
        (statistics[..., 0, 1] > 0)
        & (voiced_fraction > MIN_VOICED_FRACTION)
        & (log_pitch > np.log2(SPEECH_PITCH_RANGE_HZ[0]))
        & (log_pitch < np.log2(SPEECH_PITCH_RANGE_HZ[1]))
        & (formant_fraction > MIN_FORMANT_FRACTION)
        & (glide_fraction * flux > MIN_SPEECH_VARIABILITY)
    )


def detect_speech(outputs: Excerpts) -> tuple[bool, ...]:
    """Return whether each channel of `outputs`, a separated source, is speech."""
    return tuple(classify_speech(measure_speech_statistics(outputs)).tolist())


def measure_speech_statistics(outputs: Excerpts) -> Array:
    """Return (channels, 5, 2), laid out as SPEECH_PRIOR."""
    signals = outputs.resample(ANALYSIS_RATE_HZ).concatenate_signals()
    if signals.shape[1] < FRAME_SIZE:
        return np.zeros((len(signals), *SPEECH_PRIOR.shape))
    statistics = []
    for signal in signals:
        voice = compute_voice_frames(signal[None] / (abs(signal).max() + 1e-30))
        levels = voice.mel_powers.sum(axis=1)
        # Excludes the source's pauses, which hold only noise and crosstalk.
        is_active = levels > np.quantile(levels, 0.98) * 10 ** (-LOUD_RANGE_DB / 10)
        frames = np.flatnonzero(voice.is_loud & is_active)
        mfccs = compute_mfccs(voice.mel_powers[frames])
        statistics.append(compute_speech_statistics(voice, frames, mfccs))
    return np.array(statistics)


def _find_lagged_pairs(frames: Array, lag: int) -> tuple[Array, Array]:
    """Return the indices i and j for which frames[j] == frames[i] + `lag`."""
    later = np.searchsorted(frames, frames + lag).clip(max=len(frames) - 1)
    earlier = np.flatnonzero(frames[later] == frames + lag)
    return earlier, later[earlier]


@cache
def _build_dct_matrix() -> Array:
    phases = np.outer(np.arange(MEL_BAND_COUNT) + 0.5, np.arange(1, MFCC_COUNT + 1))
    return np.asarray(np.sqrt(2 / MEL_BAND_COUNT) * np.cos(np.pi * phases / MEL_BAND_COUNT))


@cache
def _build_pitch_candidates() -> PitchCandidates:
    """Cosine kernels at the first and the prime harmonics, as in SWIPE' (Camacho 2007)."""
    frequencies_hz = np.arange(PITCH_BIN_COUNT) * ANALYSIS_RATE_HZ / FRAME_SIZE
    ratios = frequencies_hz / PITCH_CANDIDATES_HZ[:, None]
    distances = abs(ratios - np.array([1, 2, 3, 5, 7, 11])[:, None, None])
    lobes = np.where(distances < 0.25, 1, 0.5 * (distances < 0.75)).sum(axis=0)
    kernels = lobes * np.cos(2 * np.pi * ratios) / np.sqrt(np.maximum(frequencies_hz, 1))
    kernels /= np.linalg.norm(np.maximum(kernels, 0), axis=1, keepdims=True)
    return PitchCandidates(np.log2(PITCH_CANDIDATES_HZ), kernels.astype(np.float32))
