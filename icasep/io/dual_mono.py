"""Detect a file that has the same signal on every channel."""

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples
from icasep.preprocess.sampling import read_spaced_blocks

# The power of the difference between channels, relative to the channel power. Low-bitrate AAC and
# MP2 produce up to -15 dB for one signal; two microphones on two speakers exceed 0 dB.
MAX_LOSSLESS_DIFFERENCE, MAX_LOSSY_DIFFERENCE = 10 ** (-30 / 10), 10 ** (-13 / 10)


def is_dual_mono(recording: AudioReader, lossy: bool) -> bool:
    """Test every second, so that a speaker who says only one word is not discarded."""
    if recording.channel_count == 1 or not recording.sample_count:
        return False
    typical_power = _compute_max_power(
        read_spaced_blocks(recording).reshape(-1, recording.channel_count)
    )
    max_ratio = MAX_LOSSY_DIFFERENCE if lossy else MAX_LOSSLESS_DIFFERENCE
    for start in range(0, recording.sample_count, recording.rate):
        block = recording.read(start, start + recording.rate)
        zero_nonfinite_samples(block)
        threshold = max_ratio * max(typical_power, _compute_max_power(block))
        if _compute_max_power(block[:, 1:] - block[:, :1]) > threshold:
            return False
    return True


def _compute_max_power(block: Array) -> float:
    """Return the highest channel variance of a (samples, channels) block."""
    return float(np.ascontiguousarray(block.T).var(axis=1, dtype=float).max())
