"""Select and read the bounded excerpts of a recording that a model is fitted on."""

import numpy as np

from icasep.analysis.band_covariances import compute_band_covariances, get_max_block_count
from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.coverage import select_covering_segments
from icasep.preprocess.reader import AudioReader
from icasep.preprocess.statistics import SignalStatistics

# A click exceeds CLICK_AMPLITUDE_RATIO times the amplitude of all but CLICK_FRACTION of samples.
CLICK_FRACTION, CLICK_AMPLITUDE_RATIO = 2e-4, 6
NOISE_POWER_RATIO = 0.03  # of a band's mean power; a weaker block may contain only noise
MAX_BLOCKS_PER_SLOT = 4
CHUNK_VALUES = 1 << 20  # bounds the temporary arrays, since one excerpt can take 140 MB
SLOT_COVERAGE_WEIGHT = 50  # slots are too few to include a rare speaker by chance
MAX_BRIDGED_PAUSE_SECONDS = 2  # long filters need contiguous audio


def read_short_excerpts(
    reader: AudioReader, statistics: SignalStatistics, sample_count: int
) -> Excerpts:
    """Read about `sample_count` samples, in blocks that cover every spatial direction."""
    block_count = max(2, sample_count // statistics.block_size)
    indices = select_covering_segments(
        statistics.covariances[:, None], statistics.starts, block_count
    )
    return read_excerpts(reader, statistics.starts[indices], statistics.block_size)


def read_contiguous_excerpt(
    reader: AudioReader, statistics: SignalStatistics, sample_count: int
) -> Excerpts:
    """Read the range of `sample_count` samples that has the most active blocks."""
    starts = statistics.drop_pauses().starts
    block_counts = np.searchsorted(starts, starts + sample_count) - np.arange(len(starts))
    start = starts[block_counts.argmax()]
    return read_excerpts(reader, np.array([start]), min(sample_count, reader.sample_count - start))


def read_long_excerpts(
    reader: AudioReader, statistics: SignalStatistics, total_seconds: float, slot_seconds: float
) -> Excerpts:
    """Read up to `total_seconds`, in slots of `slot_seconds` that cover every speaker."""
    statistics = statistics.drop_pauses()
    if len(statistics.starts) * statistics.block_size <= total_seconds * reader.rate:
        max_gap = MAX_BRIDGED_PAUSE_SECONDS * reader.rate
        return read_excerpts(reader, statistics.starts, statistics.block_size, max_gap)
    slot_size = round(slot_seconds * reader.rate)
    slot_count = max(2, round(total_seconds / slot_seconds))
    return read_excerpts(reader, select_slots(reader, statistics, slot_count, slot_size), slot_size)


def select_slots(
    reader: AudioReader, statistics: SignalStatistics, slot_count: int, slot_size: int
) -> Array:
    """Return the start samples of `slot_count` slots that cover every speaker's position."""
    starts, max_block_count = statistics.starts, get_max_block_count(reader.channel_count, "room")
    # A short utterance is rarely a slot's loudest block, so each part of a slot is sampled.
    part_count = max_block_count // len(np.unique(starts // slot_size))
    parts = starts * np.clip(part_count, 1, MAX_BLOCKS_PER_SLOT) // slot_size
    order = np.lexsort((-np.trace(statistics.covariances, axis1=1, axis2=2), parts))
    loudest = order[np.unique(parts[order], return_index=True)[1]]
    starts = starts[loudest]
    starts = starts[
        select_covering_segments(statistics.covariances[loudest][:, None], starts, max_block_count)
    ]
    # Normalization leaves only direction. Weak bands stay weak, or noise would look like a source.
    covariances = compute_band_covariances(reader, starts, statistics.block_size, "room")
    power = np.trace(covariances, axis1=2, axis2=3).real
    covariances /= (power + NOISE_POWER_RATIO * power.mean(axis=0) + 1e-300)[..., None, None]
    slots = np.minimum(starts // slot_size * slot_size, reader.sample_count - slot_size)
    slots, first_blocks = np.unique(slots, return_index=True)
    covariances = np.add.reduceat(covariances, first_blocks)
    return slots[select_covering_segments(covariances, slots, slot_count, SLOT_COVERAGE_WEIGHT)]


def read_excerpts(reader: AudioReader, starts: Array, size: int, max_gap: int = 0) -> Excerpts:
    """Read `size` samples at each sorted start, without clicks or DC offset.

    Ranges that are at most `max_gap` samples apart are joined.
    """
    breaks = np.flatnonzero(np.diff(starts) > size + max_gap)
    first_samples = starts[np.r_[0, breaks + 1]].tolist()
    stop_samples = (starts[np.r_[breaks, -1]] + size).tolist()
    pieces = [
        _read_transposed(reader, *bounds)
        for bounds in zip(first_samples, stop_samples, strict=True)
    ]
    _remove_clicks_and_offset(pieces)
    return Excerpts(pieces, first_samples, reader.rate)


def downsample_excerpts(excerpts: Excerpts, max_rate: int | None) -> Excerpts:
    return excerpts.resample(min(excerpts.rate, max_rate or excerpts.rate))


def _read_transposed(reader: AudioReader, start: int, stop: int) -> Array:
    piece = np.empty((reader.channel_count, stop - start), np.float32)
    size = CHUNK_VALUES // reader.channel_count
    for first in range(start, stop, size):
        piece[:, first - start :][:, :size] = reader.read(first, min(first + size, stop)).T
    return piece


def _remove_clicks_and_offset(pieces: list[Array]) -> None:
    """Modify each (channels, samples) array in place. Digital silence stays silent."""
    size = CHUNK_VALUES // len(pieces[0])
    chunks = [
        piece[:, first : first + size]
        for piece in pieces
        for first in range(0, piece.shape[1], size)
    ]
    amplitudes = [np.abs(chunk).sum(axis=0) for chunk in chunks]
    if not (nonzero_count := sum(np.count_nonzero(amplitude > 0) for amplitude in amplitudes)):
        return
    # One click can have more energy than a source, and would dominate the whitening.
    rank = min(max(1, int(CLICK_FRACTION * nonzero_count)) + 1, nonzero_count)
    largest = [np.partition(each, -min(rank, len(each)))[-rank:].copy() for each in amplitudes]
    limit = CLICK_AMPLITUDE_RATIO * np.partition(np.concatenate(largest), -rank)[-rank]
    for chunk, amplitude in zip(chunks, amplitudes, strict=True):
        chunk[:, np.flatnonzero(amplitude > limit)] = 0
    offset = sum(chunk.sum(axis=1, dtype=np.float64) for chunk in chunks) / nonzero_count
    for chunk, amplitude in zip(chunks, amplitudes, strict=True):
        chunk -= np.asarray(offset, np.float32)[:, None] * (amplitude > 0)
