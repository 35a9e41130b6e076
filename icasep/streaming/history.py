"""The blocks that a stream retains: the latest, and older ones that cover other sources.

Silence is never retained and a rare speaker always is, so neither a long pause nor a long monologue
degrades the next fit.
"""

from dataclasses import replace

import numpy as np

from icasep.analysis.excerpts import select_slots
from icasep.arrays import Array
from icasep.dsp.coverage import select_covering_segments
from icasep.preprocess.level import ScaledReader
from icasep.preprocess.reader import AudioReader
from icasep.preprocess.statistics import SignalStatistics, compute_block_statistics

FAST_FIT_SECONDS, SLOW_FIT_SECONDS = 24, 48  # half of each is the latest audio
MAX_VALUES, MIN_BLOCK_COUNT = 1 << 24, 32
SLOT_BLOCKS = 12
MAX_FILL_RATIO = 1.25  # pruning is slow, so the history may exceed its capacity by this much


class StreamHistory:
    def __init__(self, block_size: int, channel_count: int) -> None:
        self.statistics = SignalStatistics.create_empty(block_size, channel_count)
        self.sample_count = 0  # ingested so far

    def ingest_blocks(self, reader: ScaledReader) -> SignalStatistics:
        """Append the unread part of `reader`, and return its statistics."""
        old, start = self.statistics, self.sample_count
        if start == reader.sample_count:
            return SignalStatistics.create_empty(old.block_size, reader.channel_count)
        new = compute_block_statistics(
            reader, start, reader.sample_count - start, old.block_size, reader.gain
        )
        starts = np.concatenate([old.starts, new.starts])
        covariances = np.concatenate([old.covariances, new.covariances])
        self.statistics = replace(old, starts=starts, covariances=covariances)
        self.statistics.merge_counts(new)
        self.sample_count = reader.sample_count
        return new

    def discard_before(self, sample: int) -> None:
        self.statistics = self.statistics.select_blocks(self.statistics.starts >= sample)

    def prune_blocks(self, reader: AudioReader, is_slow_fit: bool) -> None:
        statistics, seconds = self.statistics, SLOW_FIT_SECONDS if is_slow_fit else FAST_FIT_SECONDS
        capacity = (
            min(seconds * reader.rate, MAX_VALUES // reader.channel_count) // statistics.block_size
        )
        half = max(capacity, MIN_BLOCK_COUNT) // 2
        if len(statistics.starts) <= MAX_FILL_RATIO * 2 * half:
            return
        if is_slow_fit:
            self.statistics = statistics = statistics.drop_pauses(reader.rate)
            if len(statistics.starts) <= 2 * half:
                return
        older, latest = np.split(np.arange(len(statistics.starts)), [-half])
        covering = _select_covering_blocks(
            reader, statistics.select_blocks(older), half, is_slow_fit
        )
        self.statistics = statistics.select_blocks(np.concatenate([covering, latest]))


def _select_covering_blocks(
    reader: AudioReader, statistics: SignalStatistics, block_count: int, use_slots: bool
) -> Array:
    starts = statistics.starts
    if not use_slots:
        return select_covering_segments(statistics.covariances[:, None], starts, block_count)
    slot_size = SLOT_BLOCKS * statistics.block_size
    slots = select_slots(reader, statistics, max(2, block_count // SLOT_BLOCKS), slot_size)
    return np.flatnonzero(np.isin(starts // slot_size, slots // slot_size))
