"""Estimate the lag between two tracks by GCC-PHAT, to within the acoustic delay.

A lag in seconds, added to a time in `track`, gives the time of the same signal in `other`.
"""

from dataclasses import dataclass
from itertools import combinations

import numpy as np

from icasep.arrays import Array
from icasep.dsp.gcc_phat import compute_gcc
from icasep.preprocess.offset_reader import OffsetReader
from icasep.preprocess.reader import AudioReader
from icasep.sync.proxy import PROXY_RATE_HZ, WHITENED_CHANNEL

MAX_DRIFT = 250e-6
MAX_ACOUSTIC_DELAY_SECONDS = 0.025  # between the lags of speakers in one room
PROBE_SAMPLES = 8 * PROXY_RATE_HZ  # a drift of 200 ppm decorrelates a longer probe
MAX_PROBE_COUNT = 24  # one per 2.5 minutes in an hour
WINDOW_SAMPLES, SEARCH_RADIUS_SAMPLES = (
    4 * PROXY_RATE_HZ,
    3 << 13,
)  # the radius covers 6 s of dropouts
PEAK_SPACING = 64  # only the highest peak in this many lags is kept
# A z-score. Between unrelated voices, the maximum over an hour of lags is about 6.
MIN_PEAK_Z_SCORE = 6.5
MIN_UNMATCHED_SECONDS = 4


@dataclass(frozen=True)
class LagSegment:
    """An interval with no large dropout, in which the lag is `lag + slope * time` seconds."""

    start: float
    stop: float
    lag: float


def _select_excerpt(proxy: AudioReader, start_seconds: float, stop_seconds: float) -> AudioReader:
    start = round(start_seconds * proxy.rate)
    return OffsetReader(proxy, start, round(stop_seconds * proxy.rate) - start)


def estimate_coarse_lag(track: AudioReader, other: AudioReader) -> float | None:
    """Search all lags for the one that most probes of the shorter proxy support."""
    if track.sample_count > other.sample_count:
        lag = estimate_coarse_lag(other, track)
        return None if lag is None else -lag
    times, lags, energies = _find_probe_peaks(track, other)
    if not len(lags):
        return None
    consistent = np.abs(lags - lags[:, None]) < MAX_ACOUSTIC_DELAY_SECONDS + MAX_DRIFT * np.abs(
        times - times[:, None]
    )
    evidence = np.where(consistent, energies, 0)  # log-likelihood ratios
    support = np.sum([evidence[:, times == time].max(axis=1) for time in np.unique(times)], axis=0)
    # Looped audio matches at many lags about equally, and the smallest is then the most likely.
    typical_support = np.median(support[support >= 0.7 * support.max()])
    # Zero lag is more likely still: most tracks come from one recorder.
    min_support = np.where(np.abs(lags) < MAX_ACOUSTIC_DELAY_SECONDS, 0.25, 0.9) * typical_support
    return float(min(lags[support >= min_support], key=abs))


def track_lag(
    track: AudioReader,
    other: AudioReader,
    lag: float,
    lag_range: tuple[float, float] = (-np.inf, np.inf),
) -> tuple[float, list[LagSegment]]:
    """Return the coarse drift and the segments between jumps, none if `lag` is spurious."""
    groups = _group_consistent_peaks(_find_window_peaks(track, other, lag, lag_range))
    if not groups:
        return 0.0, []
    times, lags = np.concatenate([group - group.mean(axis=0) for group in groups]).T
    slope = float(np.clip(times @ lags / (times @ times + 1e-9), -MAX_DRIFT, MAX_DRIFT))
    half = WINDOW_SAMPLES / PROXY_RATE_HZ / 2
    return slope, [
        LagSegment(g[0, 0] - half, g[-1, 0] + half, float(np.median(g[:, 1] - slope * g[:, 0])))
        for g in groups
    ]


def extend_across_pauses(
    track: AudioReader, other: AudioReader, slope: float, segments: list[LagSegment]
) -> list[LagSegment]:
    """Add the segments beyond jumps that exceed the search radius, as when a recorder is paused.

    Such a jump leaves unmatched audio in both proxies, before or after `segments`.
    """

    def search_ranges(track_range: Array, other_range: Array) -> list[LagSegment]:
        if min(np.diff(track_range), np.diff(other_range)) < MIN_UNMATCHED_SECONDS:
            return []
        pair = _select_excerpt(track, *track_range), _select_excerpt(other, *other_range)
        if (lag := estimate_coarse_lag(*pair)) is None:
            return []
        local_slope, local_segments = track_lag(*pair, lag)
        origin, absolute_segments = track_range[0], []
        for segment in remove_secondary_paths(local_segments):
            center = (segment.start + segment.stop) / 2
            lag = segment.lag + local_slope * center + other_range[0] - origin
            lag -= slope * (origin + center)
            absolute_segments.append(LagSegment(origin + segment.start, origin + segment.stop, lag))
        return extend_segments(absolute_segments, track_range, other_range)

    def extend_segments(
        known: list[LagSegment], track_range: Array, other_range: Array
    ) -> list[LagSegment]:
        if not known:
            return []
        start, stop = known[0].start, known[-1].stop
        other_start = start * (1 + slope) + known[0].lag
        other_stop = stop * (1 + slope) + known[-1].lag
        return [
            *search_ranges(np.r_[track_range[0], start], np.r_[other_range[0], other_start]),
            *known,
            *search_ranges(np.r_[stop, track_range[1]], np.r_[other_stop, other_range[1]]),
        ]

    ranges = (np.r_[0, proxy.sample_count / PROXY_RATE_HZ] for proxy in (track, other))
    return extend_segments(segments, *ranges)


def _find_window_peaks(
    track: AudioReader, other: AudioReader, lag: float, lag_range: tuple[float, float]
) -> Array:
    """Return (peaks, 2): the time and lag of each window's best significant peak near `lag`."""
    shift, peaks = round(lag * PROXY_RATE_HZ), []
    first, last = max(0, -shift), min(track.sample_count, other.sample_count - shift)
    # In under 1 s, two unrelated vowels can correlate.
    window = min(WINDOW_SAMPLES, max((last - first) // 3, PROXY_RATE_HZ))
    lags = (shift - SEARCH_RADIUS_SAMPLES + 2 * np.arange(SEARCH_RADIUS_SAMPLES)) / PROXY_RATE_HZ
    # Repetitive music also matches one bar away, and must not be taken for a jump.
    prior = np.where(
        np.abs(lags - lag)
        < MAX_ACOUSTIC_DELAY_SECONDS + MAX_DRIFT * (last - first) / PROXY_RATE_HZ,
        1.5,
        1,
    )
    prior *= (lag_range[0] < lags) & (lags < lag_range[1])
    for start in range(first, last - window // 2, window):
        context = _compute_whitened_spectrum(
            other, start + shift - SEARCH_RADIUS_SAMPLES, 1 << 16, 1 << 16
        )
        z_scores = _compute_z_scores(
            context,
            _compute_whitened_spectrum(track, start, window, 1 << 16),
            SEARCH_RADIUS_SAMPLES,
        )
        best = int((z_scores * prior).argmax())
        if z_scores[best] > MIN_PEAK_Z_SCORE:
            peaks.append(((start + window / 2) / PROXY_RATE_HZ, lags[best]))
    return np.array(peaks).reshape(-1, 2)


def _compute_whitened_spectrum(proxy: AudioReader, start: int, samples: int, size: int) -> Array:
    """Return the lower half of the spectrum, which drift decorrelates least.

    A sustained note stays coherent through a proxy's whitening, and would match at every lag, so
    the spectrum is whitened again in bands of 1 Hz.
    """
    whitened = proxy.read(start, start + samples)[:, WHITENED_CHANNEL]
    bands = np.fft.rfft(whitened, size, norm="ortho")[: size // 4].reshape(1024, -1)
    levels = np.abs(bands).mean(axis=1, keepdims=True)
    return np.append(bands / np.maximum(levels, np.median(levels) + 1e-12), np.complex64(0))


def _compute_z_scores(context: Array, window: Array, lag_count: int) -> Array:
    """Return the correlation at every second lag, in local standard deviations."""
    gcc = np.abs(compute_gcc(context * window.conj(), slice(lag_count))).reshape(-1, 2048)
    deviation = 1.25 * gcc.mean(axis=1, keepdims=True)
    # Where the signals barely overlap, as at a track's end, the deviation is underestimated.
    return np.asarray(gcc / np.maximum(deviation, 0.5 * deviation.max() + 1e-12)).ravel()


def _find_probe_peaks(track: AudioReader, other: AudioReader) -> Array:
    """Return (3, peaks): the time, lag and energy of each probe's best peaks in `other`."""
    size, hop = 1 << 18, (1 << 18) - (1 << 15)
    count = min(MAX_PROBE_COUNT, -(-track.sample_count // PROBE_SAMPLES))
    starts = np.linspace(0, max(track.sample_count - PROBE_SAMPLES, 0), count).astype(int)
    probes = [_compute_whitened_spectrum(track, start, PROBE_SAMPLES, size) for start in starts]
    peaks: list[list[tuple[float, float, float]]] = [[] for _ in starts]
    for context_start in range(-PROBE_SAMPLES, other.sample_count, hop):
        context = _compute_whitened_spectrum(other, context_start, size, size)
        for start, probe, probe_peaks in zip(starts, probes, peaks, strict=True):
            z_scores = _compute_z_scores(context, probe, hop // 2)
            for cell in np.unique(np.flatnonzero(z_scores > MIN_PEAK_Z_SCORE) // PEAK_SPACING):
                top = cell * PEAK_SPACING + int(
                    z_scores[cell * PEAK_SPACING :][:PEAK_SPACING].argmax()
                )
                # A peak's height depends on where it falls between two lags; its energy does not.
                energy = np.sum(z_scores[max(top - 6, 0) : top + 7] ** 2)
                probe_peaks.append(
                    (
                        start / PROXY_RATE_HZ,
                        (context_start + 2 * top - start) / PROXY_RATE_HZ,
                        energy,
                    )
                )
    best = [peak for probe_peaks in peaks for peak in _select_peaks(probe_peaks)]
    return np.array(best).reshape(-1, 3).T


def _select_peaks(peaks: list[tuple[float, float, float]]) -> list[tuple[float, float, float]]:
    """Keep the strong peaks and, if looped audio gives many, those with the smallest lag."""
    min_energy = 0.25 * max((energy for _, _, energy in peaks), default=0)
    return sorted((peak for peak in peaks if peak[2] >= min_energy), key=lambda p: abs(p[1]))[:48]


def _group_consistent_peaks(peaks: Array) -> list[Array]:
    """Group successive (time, lag) peaks with consistent lags, and discard isolated ones."""

    def split_groups(points: Array) -> list[Array]:
        times, lags = np.abs(np.diff(points, axis=0)).T
        return np.split(
            points, np.flatnonzero(lags > MAX_ACOUSTIC_DELAY_SECONDS + MAX_DRIFT * times) + 1
        )

    groups = [g for g in split_groups(peaks) if len(g) > 1]
    return split_groups(np.concatenate(groups)) if groups else []


def remove_secondary_paths(segments: list[LagSegment]) -> list[LagSegment]:
    """Remove segments of a second acoustic path: after a dropout, a lag never returns."""

    def find_similar(segment: LagSegment) -> list[LagSegment]:
        return [
            candidate
            for candidate in segments
            if abs(candidate.lag - segment.lag) < MAX_ACOUSTIC_DELAY_SECONDS
        ]

    for i, j in combinations(range(len(segments)), 2):
        if segments[j] not in find_similar(segments[i]):
            continue
        if j == i + 1:
            merged = LagSegment(segments[i].start, segments[j].stop, segments[i].lag)
            return remove_secondary_paths([*segments[:i], merged, *segments[j + 1 :]])
        paths = find_similar(segments[i]), find_similar(segments[i + 1])
        secondary_path = min(
            paths, key=lambda path: sum(segment.stop - segment.start for segment in path)
        )
        return remove_secondary_paths(
            [segment for segment in segments if segment not in secondary_path]
        )
    return segments
