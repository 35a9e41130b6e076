"""A time range of a recording, with its statistics and the excerpts that are analyzed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from icasep.analysis.excerpts import read_short_excerpts
from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.moments import compute_covariance
from icasep.guide import Guide
from icasep.preprocess.channels import ChannelAnalysis, analyze_channels
from icasep.preprocess.reader import AudioReader, ChannelSubset, TimeSlice
from icasep.preprocess.statistics import SignalStatistics
from icasep.settings import Settings

MIN_EXCERPT_SAMPLES, MAX_EXCERPT_SAMPLES, MAX_EXCERPT_VALUES = 1 << 16, 1 << 19, 1 << 21
MAX_BUDGET_RATE_HZ = 48000  # a higher rate must not shorten the excerpts
MIN_COUNTABLE_SECONDS = 3.5  # in less, reverberation is counted as sources
STATIONARY_FLOOR_RATIO = 0.85  # noise floor over mean power; stationary noise reaches 0.9


@dataclass(frozen=True)
class StreamBudget:
    """Limits on a stream's fits."""

    max_instant_samples: int
    online_stride: int  # between fits, online Infomax receives one block in this many
    max_room_seconds: float = np.inf
    window_seconds: float | None = None  # of the room filter, if limited by a live delay


@dataclass
class AnalysisSegment:
    reader: AudioReader
    statistics: SignalStatistics
    channel_indices: tuple[int, ...]  # the reader's channels in the input, from 0
    settings: Settings
    budget: StreamBudget | None = None  # None for a file
    is_lossy: bool = False
    guide: Guide | None = None
    is_dereverberated: bool = False  # every channel, at full strength

    def slice_samples(self, start: int, stop: int) -> AnalysisSegment:
        reader = TimeSlice(self.reader, start, stop)
        return replace(self, reader=reader, statistics=self.statistics.select_interval(start, stop))

    def select_channels(self, channels: Array) -> AnalysisSegment:
        covariances = self.statistics.covariances[:, channels[:, None], channels]
        statistics = replace(
            self.statistics, covariances=covariances, mean_sum=self.statistics.mean_sum[channels]
        )
        return replace(
            self,
            reader=ChannelSubset(self.reader, channels.tolist()),
            statistics=statistics.select_blocks(np.einsum("kcc->k", covariances) > 0),
            channel_indices=tuple(self.channel_indices[channel] for channel in channels),
        )

    def select_independent_channels(self, excerpts: Excerpts) -> Excerpts:
        """Remove dead and linearly dependent channels from `excerpts`."""
        independent = self.channel_analysis.independent_channels
        if len(independent) == excerpts.channel_count:
            return excerpts
        return excerpts.apply_matrix(np.eye(excerpts.channel_count)[independent])

    @property
    def is_stream(self) -> bool:
        return self.budget is not None

    @property
    def budget_rate(self) -> int:
        """The rate that converts a limit in samples to seconds."""
        return min(self.reader.rate, MAX_BUDGET_RATE_HZ)

    @property
    def active_seconds(self) -> float:
        """The duration without digital silence."""
        return self.statistics.get_nonsilent_seconds(self.reader)

    @property
    def is_stationary(self) -> bool:
        statistics = self.statistics
        return (
            bool(len(statistics.starts))
            and statistics.compute_floor_ratio() > STATIONARY_FLOOR_RATIO
        )

    @property
    def is_countable(self) -> bool:
        """Whether the sources can be counted from their activity."""
        return self.active_seconds >= MIN_COUNTABLE_SECONDS and not self.is_stationary

    @cached_property
    def excerpts(self) -> Excerpts:
        """Short excerpts from the whole segment, for instantaneous mixing."""
        sample_count = MAX_EXCERPT_VALUES // self.reader.channel_count
        sample_count = min(max(sample_count, MIN_EXCERPT_SAMPLES), MAX_EXCERPT_SAMPLES)
        sample_count = sample_count * self.reader.rate // self.budget_rate
        if self.budget:
            sample_count = min(sample_count, self.budget.max_instant_samples)
        return read_short_excerpts(self.reader, self.statistics, sample_count)

    @cached_property
    def covariance(self) -> Array:
        """(channels, channels), of `excerpts`."""
        return compute_covariance(self.excerpts.concatenate_signals())

    @cached_property
    def channel_analysis(self) -> ChannelAnalysis:
        numbers = [index + 1 for index in self.channel_indices]
        return analyze_channels(self.excerpts.concatenate_signals(), self.covariance, numbers)

    @property
    def independent_channel_count(self) -> int:
        return len(self.channel_analysis.independent_channels)

    @property
    def usable_channel_mask(self) -> Array:
        return np.isin(np.arange(len(self.channel_indices)), self.channel_analysis.usable_channels)

    @property
    def requested_source_count(self) -> int | None:
        """The count that --sources or --tracks implies."""
        track_count = self.independent_channel_count if self.settings.tracks else None
        return self.settings.sources or track_count
