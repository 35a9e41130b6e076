"""Estimate the time mapping between two tracks from their common signal. Times are in seconds."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader
from icasep.sync import coherence, jumps
from icasep.sync.proxy import PROXY_RATE_HZ
from icasep.sync.search import (
    MAX_ACOUSTIC_DELAY_SECONDS,
    LagSegment,
    estimate_coarse_lag,
    extend_across_pauses,
    remove_secondary_paths,
    track_lag,
)

MAX_ECHO_DELAY_SECONDS = 1.05  # seconds
MAX_COMMON_START_SECONDS = 0.02  # 7 m of acoustic path
# Coherence in the frames that the later track dominates, relative to all frames. 48 echoes gave at
# most 0.5, and two-way crosstalk at least 1.5.
MAX_ONE_WAY_COHERENCE = 0.7
# A delay that wanders by milliseconds leaves less coherence than this between distant frames.
MIN_CONSTANT_PATH_COHERENCE = 0.05
# The same ratio for each frame's own correlation peak: echoes gave up to 0.2, and walkers 0.35.
MAX_ONE_WAY_PEAK_RATIO, PEAK_SEARCH_SECONDS = 0.27, 0.025
ACTIVE_RANGE_DB, MAX_ECHO_GAIN_DB = 15, 3
MIN_DRIFT_SPAN_SECONDS = 12  # in less, one speaker change can be mistaken for drift
KNOT_SECONDS = 10
MIN_PAUSE_SECONDS = 6
MAX_SAMPLE_LOCKED_LAG_SECONDS = 0.05  # 17 m: a directional microphone may hear only a reflection
JUMP_SEARCH_SECONDS = 30  # on each side of the coarse time of a jump


def get_max_movement_lag(seconds: float) -> float:
    """Return the largest change of lag that is attributed to head movement over `seconds`.

    That is 10 cm of acoustic path in a short recording and 70 cm in an hour. Two clocks that differ
    so little, and started within `MAX_COMMON_START_SECONDS`, are far less likely.
    """
    return 0.3e-3 + 0.5e-6 * seconds


@dataclass(frozen=True)
class Link:
    """The signal at `times` in a track occurs `lags` later in another, plus all earlier `jumps`."""

    times: Array  # (knots,), over the span in which they correlate
    lags: Array  # (knots,)
    jumps: tuple[tuple[float, float], ...] = ()  # (time, size); positive if the track dropped it
    is_echo: bool = False  # a delayed one-way echo, which does not determine the start offset
    is_reversed: bool = False  # the roles of the two tracks are swapped

    @property
    def span(self) -> float:
        return float(self.times[-1] - self.times[0])

    @property
    def has_shared_clock(self) -> bool:
        """Whether acoustic delay and head movement explain the lags, apart from the jumps."""
        max_change = get_max_movement_lag(self.span)
        constant = self.span < MIN_DRIFT_SPAN_SECONDS or np.ptp(self.lags) < max_change
        return bool(constant and np.abs(self.lags).max() < MAX_COMMON_START_SECONDS)

    @property
    def is_acoustic(self) -> bool:
        """Whether the paths of a room explain the lags and the jumps, without any drift."""
        is_constant = np.ptp(self.lags) < get_max_movement_lag(self.span)
        max_lag = np.abs(self.compute_lag(self.times)).max()
        return bool(is_constant and max_lag < MAX_SAMPLE_LOCKED_LAG_SECONDS)

    @property
    def requires_shift(self) -> bool:
        return not self.is_echo and bool(self.jumps or self.lags.any())

    def compute_lag(self, query: Array) -> Array:
        slope = (self.lags[-1] - self.lags[0]) / self.span
        continuous = coherence.interpolate_with_extrapolation(query, self.times, self.lags, slope)
        return np.asarray(continuous + sum(size * (query > time) for time, size in self.jumps))


def find_link(track: AudioReader, other: AudioReader, may_reverse: bool = True) -> Link | None:
    """Return the link between two proxies, or None if they do not correlate."""
    lag = estimate_coarse_lag(track, other)
    slope, segments = (0.0, []) if lag is None else track_lag(track, other, lag)
    if not segments:
        return None
    segments = extend_across_pauses(track, other, slope, remove_secondary_paths(segments))
    segments = remove_secondary_paths(segments)
    sizes = np.diff([segment.lag for segment in segments])
    if may_reverse and -sizes.min(initial=0) > max(sizes.max(initial=0), MIN_PAUSE_SECONDS):
        # A pause of `other` leaves frames of `track` with no match, around the jump to be measured.
        link = find_link(other, track, may_reverse=False)
        return link and replace(link, is_reversed=True)
    return refine_link(track, other, slope, segments)


def refine_link(
    track: AudioReader, other: AudioReader, slope: float, segments: list[LagSegment]
) -> Link:
    """Refine the coarse `slope` and `segments` of the lag between two proxies."""
    first, last = segments[0].start, segments[-1].stop
    hop = max(len(coherence.WINDOW) / PROXY_RATE_HZ / 2, (last - first) / coherence.MAX_FRAME_COUNT)
    times = np.arange(first + hop / 2, last, hop)
    cuts = np.searchsorted(times, [(a.stop + b.start) / 2 for a, b in pairwise(segments)]).tolist()
    segment_indices = np.searchsorted(cuts, np.arange(len(times)), "right")
    coarse_lags = np.array([segment.lag for segment in segments])[segment_indices] + slope * times
    cross_spectrum, magnitudes = coherence.compute_cross_spectra(track, other, times, coarse_lags)
    sizes = {cut: b.lag - a.lag for cut, (a, b) in zip(cuts, pairwise(segments), strict=True)}
    lags = (
        segments[0].lag
        + slope * times
        + _remove_drift_and_jumps(cross_spectrum, times, slope, sizes)
    )
    # A strong reflection can be mistaken for a jump until its size is measured.
    sizes = {frame: size for frame, size in sizes.items() if abs(size) > jumps.MIN_JUMP_SECONDS}
    lags += coherence.remove_wander(cross_spectrum, times)
    first_segment = slice(0, [*cuts, None][0])
    late = MAX_COMMON_START_SECONDS < abs(coarse_lags[0]) < MAX_ECHO_DELAY_SECONDS
    leak = late and _is_one_way(
        cross_spectrum[first_segment], magnitudes[first_segment], coarse_lags[0]
    )
    knots = np.linspace(times[0], times[-1], int((last - first) / KNOT_SECONDS) + 2)
    link = Link(knots, np.interp(knots, times, lags), is_echo=leak)
    for frame, size in sorted(sizes.items()):
        earliest = link.jumps[-1][0] if link.jumps else 0.0
        latest = min([times[-1], *(times[cut] for cut in sizes if cut > frame)])
        span = (
            max(times[frame] - JUMP_SEARCH_SECONDS, earliest),
            min(times[frame] + JUMP_SEARCH_SECONDS, latest + 1),
        )
        template = cross_spectrum[max(frame - 256, 0) : frame + 256].sum(axis=0)
        time = jumps.locate_jump(track, other, template, span, link.compute_lag, size)
        link = replace(link, jumps=(*link.jumps, (time, size)))
    link = replace(link, lags=link.lags + _estimate_center_lag(cross_spectrum))
    return replace(link, lags=0 * link.lags) if link.has_shared_clock else link


def _remove_drift_and_jumps(
    cross_spectrum: Array, times: Array, slope: float, sizes: dict[int, float]
) -> Array:
    """Alternately compensate for drift and jumps in place, updating the {frame: size} `sizes`.

    Return the (frames,) lag of the drift in excess of `slope`.
    """
    residual_drift, centered_times = 0.0, times - times.mean()
    # Until a jump's size is known, its two sides must be scored separately.
    for sizes_known in (False, False, True):
        cuts = [] if sizes_known else list(sizes)
        error = coherence.estimate_drift(
            cross_spectrum, times[1] - times[0], slope + residual_drift, cuts
        )
        coherence.compensate_lags(cross_spectrum, error * centered_times)
        residual_drift += error
        for frame in sorted(sizes):
            sizes[frame] += jumps.remove_jump(cross_spectrum, frame, sizes)
        for frame, size in jumps.remove_small_jumps(cross_spectrum).items():
            sizes[frame] = sizes.get(frame, 0) + size
        if not sizes:
            break
    return np.asarray(residual_drift * centered_times)


def _is_one_way(cross_spectrum: Array, magnitudes: Array, lag: float) -> bool:
    """Test whether the later track only receives the common signal, as an echo.

    If the lag were a start offset, that track's near-end speech would reach the other track at the
    same lag. So test the coherence in the frames that the later track dominates most.
    """
    track, other = 20 * np.log10(np.linalg.norm(magnitudes, axis=2) + 1e-15).T
    level_difference_db = (other - track) * np.sign(lag)
    near_end_frames = np.argsort(level_difference_db)[-max(len(level_difference_db) // 5, 2) :]
    if level_difference_db[near_end_frames].mean() < min(0, np.median(level_difference_db) + 6):
        return True  # it has no near-end signal, and is the weaker copy
    # An echo is coherent between the near-end speaker's partials, so weight by magnitude.
    weights = magnitudes[:, int(lag > 0)]
    all_frames = np.arange(0, len(level_difference_db), 3)
    near_end_coherence = _compute_mean_coherence(cross_spectrum, weights, near_end_frames)
    overall_coherence = _compute_mean_coherence(cross_spectrum, weights, all_frames)
    is_one_way = near_end_coherence < MAX_ONE_WAY_COHERENCE * overall_coherence
    if is_one_way or overall_coherence > MIN_CONSTANT_PATH_COHERENCE:
        return is_one_way
    # The reverberation of an echo outlasts its source by a frame, and is no near-end signal.
    earlier, later = (track, other) if lag > 0 else (other, track)
    excess_db = later - np.maximum(earlier, np.r_[earlier[0], earlier[:-1]])
    excess_db = excess_db[later > np.quantile(later, 0.9) - ACTIVE_RANGE_DB]
    if np.quantile(excess_db, 0.9) < min(MAX_ECHO_GAIN_DB, np.median(excess_db) + 6):
        return True
    peaks = _measure_frame_peaks(cross_spectrum)
    return bool(peaks[near_end_frames].mean() < MAX_ONE_WAY_PEAK_RATIO * peaks.mean())


def _measure_frame_peaks(cross_spectrum: Array) -> Array:
    """Return each frame's correlation peak near lag 0, less the peak at lags that have no path."""
    lags, gcc = coherence.compute_lag_correlation(cross_spectrum, 5 * PEAK_SEARCH_SECONDS, 1)
    early, central, late = (
        np.abs(gcc[:, np.abs(lags - center * PEAK_SEARCH_SECONDS) < PEAK_SEARCH_SECONDS]).max(
            axis=1
        )
        for center in (-4, 0, 4)
    )
    return np.asarray(central - (early + late) / 2)


def _compute_mean_coherence(cross_spectrum: Array, weights: Array, frames: Array) -> float:
    """Average over pairs of `frames`, except adjacent ones, which a sustained note correlates."""
    cells = cross_spectrum[frames] * weights[frames]
    cells /= np.linalg.norm(cells, axis=1, keepdims=True) + 1e-20
    distant = np.abs(frames - frames[:, None]) > 3
    return float(np.sum((cells @ cells.conj().T).real * distant) / max(distant.sum(), 1))


def _estimate_center_lag(cross_spectrum: Array) -> float:
    """Return the midpoint of the speakers' lags, where each reaches their own microphone first."""
    blocks = np.add.reduceat(cross_spectrum, np.arange(0, len(cross_spectrum), jumps.BLOCK_FRAMES))
    lags, gcc = coherence.compute_lag_correlation(blocks, MAX_ACOUSTIC_DELAY_SECONDS, 2)
    peak_values = np.abs(gcc).max(axis=1)
    peaks = lags[np.abs(gcc).argmax(axis=1)][peak_values >= np.median(peak_values)]
    return float(np.percentile(peaks, [10, 90]).mean())
