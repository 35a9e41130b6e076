"""Detect channels that carry linear timecode (LTC, SMPTE 12M) instead of a microphone."""

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples

EXCERPT_COUNT, EXCERPT_SECONDS = 8, 0.25
BIT_RATE_RANGE_HZ = 1600, 2800  # 80 bits per frame at 24 to 30 fps, measured in whole samples
SYNC_HALF_BIT_COUNT = 24  # the sync word has 12 consecutive ones
MIN_SYNC_WORD_COUNT = 4  # in an excerpt, which has 6 frames or more
MIN_VALID_FRACTION = 0.95  # of the intervals between transitions
HYSTERESIS = 0.3  # of the RMS


def find_ltc_channels(recording: AudioReader) -> list[int]:
    """Return the channels on which most of the non-silent excerpts are LTC."""
    length = round(EXCERPT_SECONDS * recording.rate)
    if recording.sample_count < length:
        return []
    ltc_counts, signal_counts = np.zeros((2, recording.channel_count), int)
    for start in np.linspace(0, recording.sample_count - length, EXCERPT_COUNT).astype(int):
        block = recording.read(start, start + length)
        zero_nonfinite_samples(block)
        signal_counts += block.any(axis=0)
        ltc_counts += [_is_ltc(signal.astype(float), recording.rate) for signal in block.T]
    return list(np.flatnonzero(2 * ltc_counts > signal_counts).tolist())


def _is_ltc(signal: Array, rate: int) -> bool:
    """In biphase mark code, a zero is one interval between transitions, and a one is two halves."""
    signal = signal - signal.mean()
    indices = np.flatnonzero(np.abs(signal) > HYSTERESIS * signal.std())
    intervals = np.diff(indices[1:][np.diff(signal[indices] > 0)])
    if len(intervals) < MIN_SYNC_WORD_COUNT * SYNC_HALF_BIT_COUNT:
        return False
    bit_samples = np.quantile(intervals, 0.85)
    if not BIT_RATE_RANGE_HZ[0] < rate / bit_samples < BIT_RATE_RANGE_HZ[1]:
        return False
    is_valid = (intervals > 0.25 * bit_samples) & (intervals < 1.3 * bit_samples)
    half_bit_runs = np.diff(np.flatnonzero(intervals > 0.72 * bit_samples)) - 1
    sync_word_count = (half_bit_runs == SYNC_HALF_BIT_COUNT).sum()
    return bool(is_valid.mean() > MIN_VALID_FRACTION and sync_word_count >= MIN_SYNC_WORD_COUNT)
