"""The intervals in which each track is valid. Outside them its audio is missing, not silent."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples
from icasep.preprocess.statistics import SignalStatistics
from icasep.threads import ordered_map

FRAME_SECONDS, BLOCK_FRAMES = 0.02, 256
PEAK_QUANTILE = 0.999
# Power ratios to a track's peak frame. Resampling leaves rounding noise in digital silence.
DIGITAL_SILENCE_RATIO, PREAMPLIFIER_NOISE_RATIO, ACTIVE_RATIO = 1e-10, 1e-4, 1e-2
SCREENING_MARGIN = 5  # the peak of a segment's power is lower than that of a frame's
MAX_NOISE_VARIATION = 2.5  # of a gap's upper decile over its median; bleed varies far more
# The activity on other tracks that a gap must span: for digital silence, and for stationary noise.
MIN_SILENT_GAP_SECONDS, MIN_NOISY_GAP_SECONDS = 0.1, 2.0
MARGIN_FRAMES = 3  # on each side of a gap, where a filter's analysis window would overlap it
# A gate opens only for its own source, so another track is rarely dominant while it is open.
MIN_GATE_GAP_COUNT, MAX_GATE_BLEED_FRACTION, DOMINANCE_RATIO = 2, 0.1, 4


@dataclass(frozen=True)
class Availability:
    bounds: Array  # (intervals + 1,), in samples, from 0 to the length of the recording
    is_valid: Array  # (intervals, tracks)

    @classmethod
    def from_intervals(cls, bounds: Array, is_valid: Array) -> Availability:
        """Merge adjacent intervals that have the same valid tracks."""
        is_change = np.r_[True, (is_valid[1:] != is_valid[:-1]).any(axis=1)]
        return cls(bounds[np.r_[is_change, True]], is_valid[is_change])

    def select_tracks(self, tracks: Array) -> Availability:
        """Ignore the gaps of the other tracks, and the gaps that all of `tracks` share."""
        is_valid = np.ones_like(self.is_valid)
        is_valid[:, tracks] = self.is_valid[:, tracks]
        is_valid[~is_valid[:, tracks].any(axis=1)] = True
        return self.from_intervals(self.bounds, is_valid)

    def count_common_samples(self, tracks: Array) -> int:
        """Count the samples at which all of `tracks` are valid."""
        return int(np.diff(self.bounds) @ self.is_valid[:, tracks].all(axis=1))

    def get_gaps(self, tracks: Array) -> Array:
        """Return (gaps, 2): the start and stop samples of the runs that lack any of `tracks`."""
        return np.asarray(self.bounds[_find_runs(~self.is_valid[:, tracks].all(axis=1))])


class MaskedReader(AudioReader):
    """`source`, with every channel zeroed in the (start, stop) sample ranges `gaps`."""

    def __init__(self, source: AudioReader, gaps: Array) -> None:
        super().__init__(source.rate, source.channel_count, source.sample_count)
        self._source, self._gaps = source, gaps

    def read_in_bounds(self, start: int, stop: int) -> Array:
        block = self._source.read(start, stop)
        for first, last in self._gaps[(self._gaps[:, 0] < stop) & (self._gaps[:, 1] > start)]:
            block[max(first - start, 0) : last - start] = 0
        return block


def may_have_gaps(statistics: SignalStatistics) -> bool:
    """Test, without reading any audio, if a channel is ever near silent while another is active."""
    power = np.einsum("kcc->kc", statistics.covariances)
    power = power / (power.max(axis=0, initial=0) + 1e-300)
    is_silent = power.min(axis=1) < SCREENING_MARGIN * PREAMPLIFIER_NOISE_RATIO
    return bool((is_silent & (power.max(axis=1) > ACTIVE_RATIO)).any())


def measure_availability(recording: AudioReader, ltc_tracks: Sequence[int] = ()) -> Availability:
    """A track is missing where it has no signal, not even bleed, while another track is active."""
    frame_size = max(round(FRAME_SECONDS * recording.rate), 2)
    power = _compute_frame_power(recording, frame_size)
    power /= np.quantile(power, PEAK_QUANTILE, axis=0).astype(np.float32) + np.float32(1e-30)
    is_valid = np.ones(power.shape, bool)
    for track in range(recording.channel_count):
        other_power = np.delete(power, [track, *ltc_tracks], axis=1).max(axis=1, initial=0)
        gaps = list(_find_gaps(power[:, track], other_power > ACTIVE_RATIO))
        if not _is_gated(power[:, track], other_power, gaps):
            for start, stop in gaps:
                is_valid[max(start - MARGIN_FRAMES, 0) : stop + MARGIN_FRAMES, track] = False
    bounds = np.minimum(np.arange(len(power) + 1) * frame_size, recording.sample_count)
    return Availability.from_intervals(bounds, is_valid)


def _compute_frame_power(recording: AudioReader, frame_size: int) -> Array:
    """Return the variance of each (frame, channel)."""
    block_size = BLOCK_FRAMES * frame_size

    def compute_block_power(start: int) -> Array:
        frame_count = -(-min(block_size, recording.sample_count - start) // frame_size)
        block = recording.read(start, start + frame_count * frame_size)
        zero_nonfinite_samples(block)
        frames = np.ascontiguousarray(block.T).reshape(-1, frame_count, frame_size)
        return np.asarray(frames.var(axis=2).T)

    starts = range(0, recording.sample_count, block_size)
    return np.concatenate(list(ordered_map(compute_block_power, starts)))


def _find_gaps(power: Array, is_other_active: Array) -> Iterator[tuple[int, int]]:
    """Yield the (start, stop) frames of digital silence, and of a dead microphone's noise."""
    active_seconds = np.r_[0, is_other_active.cumsum()] * FRAME_SECONDS

    def find_long_runs(max_power: float, min_seconds: float) -> list[list[int]]:
        runs = _find_runs(power <= max_power)
        return list(runs[np.diff(active_seconds[runs])[:, 0] >= min_seconds].tolist())

    for start, stop in find_long_runs(DIGITAL_SILENCE_RATIO, MIN_SILENT_GAP_SECONDS):
        yield start, stop
    for start, stop in find_long_runs(PREAMPLIFIER_NOISE_RATIO, MIN_NOISY_GAP_SECONDS):
        median, upper_decile = np.quantile(power[start:stop], [0.5, 0.9])
        if median > DIGITAL_SILENCE_RATIO and upper_decile < MAX_NOISE_VARIATION * median:
            yield start, stop


def _is_gated(power: Array, other_power: Array, gaps: Sequence[tuple[int, int]]) -> bool:
    """The gaps of a gated or isolated track are valid data: its source is silent in them."""
    if sum(start > 0 and stop < len(power) for start, stop in gaps) < MIN_GATE_GAP_COUNT:
        return False
    is_active = np.maximum(power, other_power) > ACTIVE_RATIO
    for start, stop in gaps:
        is_active[start:stop] = False
    is_bleed = is_active & (other_power > DOMINANCE_RATIO * power)
    return bool(is_bleed.sum() <= MAX_GATE_BLEED_FRACTION * is_active.sum())


def _find_runs(mask: Array) -> Array:
    """Return (runs, 2): the start and stop index of each run of True."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)
