"""Read a bounded sample of a recording of any length."""

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples

MAX_VALUE_COUNT, MAX_BLOCK_COUNT = 1 << 20, 1024


def read_spaced_blocks(recording: AudioReader, value_count: int = MAX_VALUE_COUNT) -> Array:
    """Return evenly spaced (blocks, samples, channels), which cover all of a short recording."""
    block_count = min(MAX_BLOCK_COUNT, recording.sample_count)
    max_length = max(1, value_count // (block_count * recording.channel_count))
    length = min(recording.sample_count // block_count, max_length)
    starts = np.arange(block_count) * recording.sample_count // block_count
    audio = np.concatenate([recording.read(start, start + length) for start in starts.tolist()])
    zero_nonfinite_samples(audio)
    return audio.reshape(block_count, length, recording.channel_count)
