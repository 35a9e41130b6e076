"""One pass over a recording in bounded memory: its faults, and the covariance of each segment."""

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.arrays import Array
from icasep.dsp.coverage import select_covering_segments
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.preprocess.clicks import Click, remove_clicks
from icasep.preprocess.reader import MAX_SAMPLE_VALUE, AudioReader, zero_nonfinite_samples
from icasep.progress import Progress
from icasep.threads import ordered_map

SEGMENT_SECONDS = 0.25
BLOCK_VALUE_COUNT = 1 << 19
COVARIANCE_SAMPLE_COUNT = 400  # per segment
MAX_COVARIANCE_VALUE_COUNT, MAX_SEGMENT_COUNT = 1 << 21, 4096
ACTIVE_POWER_QUANTILE = 0.95
MAX_PAUSE_POWER_RATIO = 1e-3  # to the active power
# Sensor noise: the quietest run of segments, and all that are near it and far below active power.
NOISE_SEGMENT_COUNT, NOISE_MARGIN, MAX_NOISE_POWER_RATIO, MAX_NOISE_COHERENCE = 3, 4, 0.05, 0.8
MIN_DOMINANT_SEGMENT_COUNT = 4
MIN_OFFSET_RATIO = 0.03  # to a channel's RMS
MIN_CLICK_RATIO = 10  # of a click's peak to the median RMS
MAX_CLICK_COUNT = 1024


@dataclass
class SignalStatistics:
    block_size: int  # length in samples
    starts: Array  # of the non-silent segments, or of a covering subset if there are too many
    covariances: Array  # (segments, channels, channels)
    mean_sum: Array  # (channels,): the sum of the non-silent segments' means
    nonsilent_count: int = 0  # number of non-silent segments
    clipped_count: int = 0  # number of clipped samples
    nonfinite_count: int = 0  # number of NaN or Inf samples
    first_nonfinite: list[tuple[int, int]] = field(default_factory=list)  # (sample, channel)
    clicks: list[Click] = field(default_factory=list)

    @classmethod
    def create_empty(cls, segment_length: int, channel_count: int) -> SignalStatistics:
        covariances = np.zeros((0, channel_count, channel_count))
        return cls(segment_length, np.zeros(0, int), covariances, np.zeros(channel_count))

    @property
    def mean(self) -> Array:
        return self.mean_sum / max(self.nonsilent_count, 1)

    @property
    def offset(self) -> Array:
        """The DC offset of each channel, or zeros if the mean is within sampling error."""
        power = np.maximum(np.einsum("kcc->c", self.covariances), 0) / max(len(self.starts), 1)
        return np.asarray(self.mean * (np.abs(self.mean) > MIN_OFFSET_RATIO * np.sqrt(power)).any())

    def select_blocks(self, indices: Array) -> SignalStatistics:
        return replace(self, starts=self.starts[indices], covariances=self.covariances[indices])

    def select_latest(self, segment_count: int) -> SignalStatistics:
        return self.select_blocks(np.arange(len(self.starts))[-segment_count:])

    def drop_pauses(self, tail: int = 0) -> SignalStatistics:
        """Drop the pauses, except for the first `tail` samples of each."""
        if not len(self.starts):
            return self
        power = np.einsum("kcc->k", self.covariances)
        is_active = power > MAX_PAUSE_POWER_RATIO * _estimate_active_power(power)
        last_active_starts = np.maximum.accumulate(np.where(is_active, self.starts, -np.inf))
        return self.select_blocks(self.starts - last_active_starts <= tail)

    def drop_noise_blocks(self) -> SignalStatistics:
        """Drop the segments that hold only sensor noise."""
        if len(self.starts) < NOISE_SEGMENT_COUNT:
            return self
        power = np.einsum("kcc->k", self.covariances)
        noise_power = sliding_window_view(power, NOISE_SEGMENT_COUNT).max(axis=1).min()
        max_power = MAX_NOISE_POWER_RATIO * _estimate_active_power(power)
        is_noise = power <= min(NOISE_MARGIN * noise_power, max_power)
        # A quiet source is coherent between channels, and sensor noise is not.
        covariances = self.covariances[is_noise]
        variances = np.einsum("kcc->kc", covariances)
        limits = MAX_NOISE_COHERENCE * variances[:, None] * variances[..., None]
        is_noise[is_noise] = (np.triu(covariances**2, 1) <= limits).all(axis=(1, 2))
        return self.select_blocks(~is_noise)

    def compute_floor_ratio(self) -> float:
        """Return the ratio of the noise floor to the mean power."""
        power = np.einsum("kcc->k", self.covariances)
        return float(estimate_noise_floor(power, 0.05) / power.mean())

    def select_audible_clicks(self) -> list[Click]:
        """Return the clicks that exceed the active level, and not only that of a pause."""
        powers = np.einsum("kcc->kc", self.drop_pauses().covariances).max(axis=1)
        median_rms = np.sqrt(np.median(powers)) if len(powers) and self.clicks else np.inf
        return [click for click in self.clicks if click.peak > MIN_CLICK_RATIO * median_rms]

    def count_dominant_channels(self) -> int:
        """Count the channels that are the loudest in several segments."""
        loudest = np.einsum("kcc->kc", self.drop_pauses().covariances).argmax(axis=1)
        return max(1, int((np.bincount(loudest) >= MIN_DOMINANT_SEGMENT_COUNT).sum()))

    def get_nonsilent_seconds(self, recording: AudioReader) -> float:
        """Return the non-silent duration."""
        return min(self.nonsilent_count * self.block_size, recording.sample_count) / recording.rate

    def select_interval(self, start: int, stop: int) -> SignalStatistics:
        return self.select_subset((self.starts >= start) & (self.starts + self.block_size <= stop))

    def select_subset(self, is_selected: Array) -> SignalStatistics:
        """Like `select_blocks`, but the non-silent duration shrinks in proportion."""
        count = round(self.nonsilent_count * int(is_selected.sum()) / max(len(is_selected), 1))
        return replace(
            self.select_blocks(is_selected), mean_sum=self.mean * count, nonsilent_count=count
        )

    def record_nonfinite(self, start: int, positions: Array) -> None:
        """`positions` has the (sample, channel) of each NaN or Inf in the block at `start`."""
        self.nonfinite_count += len(positions)
        first = [(start + int(sample), int(channel)) for sample, channel in positions[:1]]
        self.first_nonfinite = self.first_nonfinite or first

    def merge_counts(self, later: SignalStatistics) -> None:
        """Add the counts and faults of `later`, but not its segments."""
        self.mean_sum = self.mean_sum + later.mean_sum
        self.nonsilent_count += later.nonsilent_count
        self.clipped_count += later.clipped_count
        self.nonfinite_count += later.nonfinite_count
        self.first_nonfinite = self.first_nonfinite or later.first_nonfinite
        self.clicks = sorted({*self.clicks, *later.clicks})[-MAX_CLICK_COUNT:]


def get_block_size(rate: int) -> int:
    return max(round(SEGMENT_SECONDS * rate), 1024)


def compute_signal_statistics(
    recording: AudioReader, progress: Progress, full_scale: float = 1.0
) -> SignalStatistics:
    """`full_scale` is the value in `recording` at which the input's converter clips."""
    segment_length = min(get_block_size(recording.rate), recording.sample_count)
    block_length = segment_length * max(
        1, BLOCK_VALUE_COUNT // (segment_length * recording.channel_count)
    )
    max_count = min(MAX_SEGMENT_COUNT, MAX_COVARIANCE_VALUE_COUNT // recording.channel_count**2)
    statistics = SignalStatistics.create_empty(segment_length, recording.channel_count)
    starts, covariances, count = [statistics.starts], [statistics.covariances], 0
    block_starts = range(0, recording.sample_count, block_length)

    def analyze_block(start: int) -> SignalStatistics:
        return compute_block_statistics(recording, start, block_length, segment_length, full_scale)

    for number, block in enumerate(ordered_map(analyze_block, block_starts), 1):
        statistics.merge_counts(block)
        starts.append(block.starts)
        covariances.append(block.covariances)
        count += len(block.starts)
        if count > max_count or number == len(block_starts):
            statistics.starts = np.concatenate(starts)
            statistics.covariances = np.concatenate(covariances)
            if count > max_count:
                indices = select_covering_segments(
                    statistics.covariances[:, None], statistics.starts, max_count // 2
                )
                statistics = statistics.select_blocks(indices)
            starts, covariances = [statistics.starts], [statistics.covariances]
            count = len(statistics.starts)
        progress("reading", number / len(block_starts))
    return statistics


def compute_block_statistics(
    recording: AudioReader, start: int, length: int, segment_length: int, full_scale: float = 1.0
) -> SignalStatistics:
    """Return the statistics of `length` samples from sample `start` on."""
    stop = min(start + length, recording.sample_count)
    # A short final segment is moved back to end with the recording.
    starts = np.minimum(
        np.arange(start, stop, segment_length), recording.sample_count - segment_length
    )
    origin = int(starts[0])
    audio = recording.read(origin, stop)
    block = audio[start - origin :]
    extremes = float(audio.min()), float(audio.max())
    nonfinite_positions = np.zeros((0, 2), int)
    if not all(abs(extreme) < MAX_SAMPLE_VALUE for extreme in extremes):
        nonfinite_positions = zero_nonfinite_samples(block)
        zero_nonfinite_samples(audio)
        extremes = float(audio.min()), float(audio.max())
    clicks = remove_clicks(recording, start, block)  # they would resemble an offset or a source
    # Random offsets, because a fixed stride can alias with a tone.
    count = max(COVARIANCE_SAMPLE_COUNT, 8 * recording.channel_count)
    offsets = np.sort(np.random.default_rng(0).integers(segment_length, size=count))
    subsample = audio.take(((starts - origin)[:, None] + offsets).ravel(), axis=0)
    segments = subsample.reshape(len(starts), count, -1).astype(np.float64)
    weights = np.full(segment_length, 1 / segment_length, np.float32)
    means = np.array([weights @ audio[first:][:segment_length] for first in starts - origin], float)
    segments -= segments[:, :1]  # so that a constant has a variance of exactly 0
    shifts = np.full(count, 1 / count) @ segments
    covariances = segments.mT @ segments / count - shifts[:, :, None] * shifts[:, None]
    is_nonsilent = np.trace(covariances, axis1=1, axis2=2) > 0
    statistics = SignalStatistics(
        segment_length,
        starts[is_nonsilent],
        covariances[is_nonsilent],
        mean_sum=means[is_nonsilent].sum(axis=0),
        nonsilent_count=int(is_nonsilent.sum()),
        clipped_count=sum(
            _count_clipped(block, extreme, subsample, full_scale) for extreme in extremes
        ),
        clicks=clicks,
    )
    statistics.record_nonfinite(start, nonfinite_positions)
    return statistics


def _estimate_active_power(powers: Array) -> float:
    return float(np.sort(powers)[int(ACTIVE_POWER_QUANTILE * (len(powers) - 1))])


def _count_clipped(audio: Array, extreme: float, subsample: Array, full_scale: float) -> int:
    """Count the samples that equal `extreme`. A single one is an ordinary peak."""
    if not 0.97 <= abs(extreme) / full_scale <= 1.0:
        # Clipped and then attenuated: more samples equal the extreme than a sinusoid's would.
        count = np.count_nonzero(subsample == extreme)
        if abs(extreme) < 0.05 or count < 3:
            return 0
        if 2 * count < np.count_nonzero(subsample / extreme > 0.95):
            return 0
    return max(int(np.count_nonzero(audio == extreme)) - 1, 0)
