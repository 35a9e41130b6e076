"""Energy-based activity detection on the separated outputs of any filter."""

from bisect import bisect_left

import numpy as np

from icasep.arrays import Array
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.preprocess.level import compute_mean_square

FRAME_SECONDS = 0.01  # frame length, in seconds
# Thresholds against a source's active level. Below the first is breath, reverberation or bleed.
# Above the second a source is active, even if it never pauses.
MIN_THRESHOLD_DB, MAX_THRESHOLD_DB = -25, -10
BACKGROUND_MARGIN_DB = 6  # the noise and bleed left in an output vary by less
MIN_ACTIVE_LEVEL_DB = -70  # against the loudest output: anything lower is rounding noise
MIN_GAP_SECONDS = 0.3  # a shorter pause does not end an interval, as in NIST's evaluations
MAX_BREATH_SECONDS = 0.5  # joining over longer pauses raised the diarization error rate
MAX_UNINTERRUPTED_PAUSE_SECONDS = 2.0
MIN_TURN_SECONDS = 0.1  # shorter than any word
SILENCE_DB = -1000  # the level stored as 0, below the smallest float32
type Turns = list[list[tuple[float, float]]]  # per source, (start, duration) in seconds


class Activity:
    """Receives blocks in order, and stores each output's level per frame, in whole dB."""

    def __init__(self, rate: int) -> None:
        self._rate, self.frame_samples = rate, max(round(FRAME_SECONDS * rate), 1)
        self._levels: list[bytearray] = []  # int16
        self._remainder = np.zeros((0, 0), np.float32)

    def process(self, block: Array) -> None:
        """(sources, samples). A later block may add sources, which were silent until then."""
        if (added_count := len(block) - len(self._levels)) > 0:
            byte_count = len(self._levels[0]) if self._levels else 0
            self._levels += [bytearray(byte_count) for _ in range(added_count)]
            self._remainder = np.pad(self._remainder, ((0, added_count), (0, 0)))
        if self._remainder.shape[1]:
            block = np.concatenate([self._remainder, block], axis=1)
        frame_count = block.shape[1] // self.frame_samples
        stop = frame_count * self.frame_samples
        frames = block[:, :stop].reshape(len(block), frame_count, self.frame_samples)
        self._remainder = block[:, stop:].copy()
        levels_db = 10 * np.log10(compute_mean_square(frames) + 10.0 ** (SILENCE_DB / 10))
        levels = (np.rint(levels_db) - SILENCE_DB).astype(np.int16)
        for stored, added in zip(self._levels, levels, strict=True):
            stored += added.tobytes()

    def get_frame_power(self, source: int) -> Array:
        """Return the mean square of each frame so far."""
        return np.asarray(10 ** ((self._get_levels(source) + SILENCE_DB) / 10))

    def detect_intervals(self) -> Turns:
        """Return each source's active intervals so far, however short."""
        if not any(self._levels):
            return [[] for _ in self._levels]
        levels = [self._get_levels(source) for source in range(len(self._levels))]
        active_levels = [_estimate_active_level(level) for level in levels]
        min_level = max(max(active_levels) + MIN_ACTIVE_LEVEL_DB, -MIN_THRESHOLD_DB)
        for level, active_level in zip(levels, active_levels, strict=True):
            level -= max(active_level, min_level)
        return [
            _find_intervals(_detect_active_frames(levels, source), self.frame_samples / self._rate)
            for source in range(len(levels))
        ]

    def detect_turns(self) -> Turns:
        return convert_to_turns(self.detect_intervals())

    def _get_levels(self, source: int) -> Array:
        return np.frombuffer(self._levels[source], np.int16).copy()


def convert_to_turns(intervals: Turns) -> Turns:
    """Drop clicks, and join the intervals that only a pause for breath separates."""
    return [_join_turns(each, MAX_BREATH_SECONDS, []) for each in drop_short_intervals(intervals)]


def join_uninterrupted_turns(turns: Turns) -> Turns:
    """Return turns as an editor marks them: only a long pause or another source ends one."""
    starts = sorted(start for source_turns in turns for start, _ in source_turns)
    return [_join_turns(each, MAX_UNINTERRUPTED_PAUSE_SECONDS, starts) for each in turns]


def _join_turns(
    turns: list[tuple[float, float]], max_pause_seconds: float, interruptions: list[float]
) -> list[tuple[float, float]]:
    """A pause that contains one of the ascending times `interruptions` is kept."""
    joined = turns[:1]
    for start, seconds in turns[1:]:
        stop = sum(joined[-1])
        is_interrupted = bisect_left(interruptions, stop) < bisect_left(interruptions, start)
        if is_interrupted or start - stop > max_pause_seconds - FRAME_SECONDS / 2:
            joined.append((start, seconds))
        else:
            joined[-1] = joined[-1][0], start + seconds - joined[-1][0]
    return joined


def drop_short_intervals(intervals: Turns, min_seconds: float = MIN_TURN_SECONDS) -> Turns:
    return [
        [(start, seconds) for start, seconds in source if seconds > min_seconds - FRAME_SECONDS / 2]
        for source in intervals
    ]


def _estimate_active_level(levels: Array) -> int:
    """Return the amplitude-weighted upper quartile above the floor, which pauses do not affect."""
    counts = np.bincount(levels)
    weights = counts * 10 ** (np.arange(len(counts)) / 20)
    weights[: min(int(estimate_noise_floor(levels)) + BACKGROUND_MARGIN_DB, levels.max())] = 0
    return int(np.searchsorted(weights.cumsum(), 0.75 * weights.sum()))


def _detect_active_frames(levels: list[Array], source: int) -> Array:
    """`levels` has each source's frames, in dB against its active level."""
    level = levels[source]
    background = np.full_like(level, estimate_noise_floor(level))
    for other in levels[:source] + levels[source + 1 :]:
        if (is_active := other > MAX_THRESHOLD_DB).any():
            bleed_db = round(np.quantile(level[is_active] - other[is_active], 0.3))
            np.maximum(background, other + bleed_db, out=background)
    threshold = np.clip(background + BACKGROUND_MARGIN_DB, MIN_THRESHOLD_DB, MAX_THRESHOLD_DB)
    return np.asarray(level > threshold)


def _find_intervals(is_active: Array, frame_seconds: float) -> list[tuple[float, float]]:
    edges = np.flatnonzero(np.diff(is_active, prepend=False, append=False)) * frame_seconds
    starts, ends = edges[::2], edges[1::2]
    short_gaps = np.flatnonzero(starts[1:] - ends[:-1] < MIN_GAP_SECONDS - frame_seconds / 2)
    intervals = zip(np.delete(starts, short_gaps + 1), np.delete(ends, short_gaps), strict=True)
    return [(float(start), float(end - start)) for start, end in intervals]


def build_turn_mask(turns: Turns, times: Array, margin_seconds: float = 0) -> Array:
    """Return (outputs, times): whether each of the ascending `times` is in a turn."""
    mask = np.zeros((len(turns), len(times)), bool)
    for row, output_turns in zip(mask, turns, strict=True):
        for start, seconds in output_turns:
            edges = np.searchsorted(
                times, [start - margin_seconds, start + seconds + margin_seconds]
            )
            row[slice(*edges)] = True
    return mask
