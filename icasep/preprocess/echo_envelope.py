"""Detect an echo from spectral envelopes, which survive distortion and a wandering delay."""

from collections.abc import Iterator
from itertools import permutations
from statistics import median_low
from typing import NamedTuple

import numpy as np

from icasep.arrays import Array
from icasep.dsp.fir import get_fast_fft_size
from icasep.dsp.smoothing import apply_moving_average
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window
from icasep.preprocess.reader import AudioReader, ChannelSubset, zero_nonfinite_samples
from icasep.sync.link import MAX_ECHO_DELAY_SECONDS

FRAME_SECONDS = 0.032
SPEECH_BINS = slice(3, 112)  # about 100 to 3500 Hz
MAX_EXCERPT_COUNT, EXCERPT_SECONDS, MIN_EXCERPT_SECONDS = 8, 12, 4
MIN_DELAY_SECONDS = 0.06  # an earlier peak cannot be resolved from reverberant bleed
PEAK_RADIUS_SECONDS = 0.15
MAX_LAG_SECONDS = 3  # longer than a bar of music, whose repetition gives secondary peaks
MIN_PEAK_Z_SCORE = 8
MAX_SECONDARY_PEAK_RATIO = 0.5
# Correlation in the frames that the target dominates, relative to all its active frames.
MAX_ONE_WAY_CORRELATION = 0.5
MAX_SINGLE_TALK_EXCESS_DB = 10  # of those frames' level difference over the median
REVERBERATION_DECAY_DB = 1  # per frame
SKEW_FRAMES = 4
MIN_REVERBERANT_SKEW = 0.05  # reverberant echoes gave 0.09 to 0.16, and start offsets at most 0
MIN_NEAR_END_SKEW = -0.1  # below this, the source holds the reverberation of the near end


class EnvelopeEcho(NamedTuple):
    source: int
    target: int
    delay_seconds: float
    level_db: float  # of the target, against the source


def get_hop(rate: int) -> int:
    return get_frame_size(rate, FRAME_SECONDS) // 2


def compute_spectra(track: AudioReader, start: int, stop: int) -> Array:
    """Return the (bins, frames) STFT of a mono `track`, under `get_window`."""
    block = track.read(start, stop)
    zero_nonfinite_samples(block)
    return compute_stft(block[:, 0], get_window(track.rate), get_hop(track.rate))


def get_window(rate: int) -> Array:
    return np.sqrt(get_hann_window(2 * get_hop(rate)))


def compute_spectral_flux(power: Array) -> Array:
    """Return the change of log `power` (bins, frames), without its broadband component."""
    return _compute_flux(power[SPEECH_BINS])


def _compute_log_power(power: Array) -> Array:
    return np.asarray(np.log(power + 1e-3 * power.mean(axis=1, keepdims=True) + 1e-30))


def _compute_flux(power: Array) -> Array:
    log_power = _compute_log_power(power)
    flux = np.zeros_like(log_power)
    flux[:, 2:] = np.clip(log_power[:, 2:] - log_power[:, :-2], -3, 3)
    return np.asarray(flux - flux.mean(axis=0))


def transform_flux(flux: Array) -> Array:
    return np.fft.rfft(flux, get_fast_fft_size(2 * flux.shape[1]), norm="ortho")


def compute_z_scores(source: Array, target: Array, max_lag: int) -> Array:
    """Correlate two results of `transform_flux`, for delays of 0 to `max_lag` frames."""
    correlation = np.fft.irfft(np.vecdot(source, target, axis=0))
    deviation = 1.48 * np.median(np.abs(correlation[np.arange(-max_lag, max_lag + 1)]))
    return np.asarray(correlation[: max_lag + 1] / (deviation + 1e-6))


def find_envelope_echoes(recording: AudioReader) -> Iterator[EnvelopeEcho]:
    """Yield each pair of channels whose envelopes match at one late lag, in one direction."""
    rate, hop = recording.rate, get_hop(recording.rate)
    length = min(EXCERPT_SECONDS * rate, recording.sample_count)
    if recording.channel_count < 2 or length < MIN_EXCERPT_SECONDS * rate:
        return
    excerpt_count = min(MAX_EXCERPT_COUNT, -(-recording.sample_count // length))
    tracks = [ChannelSubset(recording, [channel]) for channel in range(recording.channel_count)]

    def read_power(channel: int, start: int) -> Array:
        return np.abs(compute_spectra(tracks[channel], start, start + length)) ** 2

    peaks: dict[tuple[int, int], dict[int, int]] = {}  # {(source, target): {start: lag}}
    for start in np.linspace(0, recording.sample_count - length, excerpt_count).astype(int):
        spectra = [
            transform_flux(compute_spectral_flux(read_power(channel, start)))
            for channel in range(len(tracks))
        ]
        for source, target in permutations(range(len(tracks)), 2):
            scores = compute_z_scores(
                spectra[source], spectra[target], MAX_LAG_SECONDS * rate // hop
            )
            if scores.max() > MIN_PEAK_Z_SCORE:
                peaks.setdefault((source, target), {})[start] = _find_late_peak(scores, rate / hop)
    for (source, target), lags in sorted(peaks.items()):
        if not (median_lag := median_low(lags.values())):
            continue
        statistics = [
            _compare_frames(read_power(source, start), read_power(target, start + lag * hop))
            for start, lag in lags.items()
            if lag
        ]
        level_differences_db, correlations, skews = np.concatenate(statistics, axis=1)
        if _is_one_way(level_differences_db, correlations, skews):
            level_db = float(np.percentile(level_differences_db, 20))
            yield EnvelopeEcho(source, target, median_lag * hop / rate, level_db)


def _find_late_peak(scores: Array, frame_rate: float) -> int:
    """Return the lag of the peak, or 0 if it may be bleed or a musical repetition."""
    lag, lags = int(scores.argmax()), np.arange(len(scores))
    is_secondary = (np.abs(lags - lag) > PEAK_RADIUS_SECONDS * frame_rate) | (lags < 2)
    is_unique = scores[is_secondary].max() < MAX_SECONDARY_PEAK_RATIO * scores[lag]
    is_late = MIN_DELAY_SECONDS < lag / frame_rate < MAX_ECHO_DELAY_SECONDS
    return lag if is_unique and is_late else 0


def _compare_frames(source: Array, target: Array) -> Array:
    """Return (3, the target's active frames): level difference in dB, correlation and skew.

    The skew is positive if the target is the more reverberant: it then resembles the source's
    past spectra more than its future spectra.
    """
    source, target = source[SPEECH_BINS], target[SPEECH_BINS]
    source_level, target_level = (
        10 * np.log10(apply_moving_average(power.sum(axis=0), 0) + 1e-30)
        for power in (source, target)
    )
    # Hold the source's peaks, so that reverberation does not count as a near-end signal.
    decay_db = REVERBERATION_DECAY_DB * np.arange(len(source_level))
    source_level = np.maximum.accumulate(source_level + decay_db) - decay_db
    correlations = _correlate_frames(_compute_flux(source), _compute_flux(target))
    source, target = _compute_log_power(source), _compute_log_power(target)
    source, target = (values - values.mean(axis=1, keepdims=True) for values in (source, target))
    past, future = (
        _correlate_frames(np.roll(source, shift, axis=1), target)
        for shift in (SKEW_FRAMES, -SKEW_FRAMES)
    )
    is_active = target_level >= np.percentile(target_level, 95) - 25
    return np.array([target_level - source_level, correlations, past - future])[:, is_active]


def _correlate_frames(first: Array, second: Array) -> Array:
    norms = np.linalg.norm(first, axis=0) * np.linalg.norm(second, axis=0)
    return np.asarray(np.vecdot(first, second, axis=0) / (norms + 1e-6))


def _is_one_way(level_differences_db: Array, correlations: Array, skews: Array) -> bool:
    """Reject a start offset, with which the target's own speaker also reaches the source."""
    target_frames = np.argsort(level_differences_db)[-(len(correlations) // 5 + 1) :]
    excess_db = level_differences_db[target_frames].mean()
    if excess_db < np.median(level_differences_db) + MAX_SINGLE_TALK_EXCESS_DB:
        # With no near-end signal, the echo is the more reverberant copy, at any recording gain.
        return bool(skews.mean() > MIN_REVERBERANT_SKEW)
    is_uncorrelated = (
        correlations[target_frames].mean() < MAX_ONE_WAY_CORRELATION * correlations.mean()
    )
    return bool(is_uncorrelated and skews[target_frames].mean() > MIN_NEAR_END_SKEW)
