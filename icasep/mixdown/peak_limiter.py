"""A look-ahead true-peak limiter that is read by position.

libavfilter's `alimiter` detects only sample peaks, and `loudnorm` rides the gain in pauses.
"""

import math
from collections.abc import Iterator
from contextlib import ExitStack

import numpy as np
import soxr  # type: ignore[import-untyped, unused-ignore]

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader
from icasep.sync.spool import Spool
from icasep.threads import ordered_map

HOP_SECONDS = 0.00025  # of the peak envelope and the gain curve
OVERSAMPLING, RESAMPLER_MARGIN_SAMPLES = 4, 256
ATTACK_SECONDS, RELEASE_SECONDS = 0.004, 0.04
RELEASE_MEMORY = 8  # time constants, after which a peak has no effect
BLOCK_HOPS = 1 << 14


class PeakLimiter:
    def __init__(self, mix: AudioReader, stack: ExitStack) -> None:
        """Measure the true peak of each hop of the mono `mix`, once for all gains."""
        self._mix, self._hop = mix, max(round(HOP_SECONDS * mix.rate), 1)
        self._block_starts = range(0, -(-mix.sample_count // self._hop), BLOCK_HOPS)
        self._peaks = Spool(
            mix.rate, 1, ordered_map(self._measure_peaks, self._block_starts), stack
        )
        peak = max(
            self._peaks.read(start, start + BLOCK_HOPS).max() for start in self._block_starts
        )
        self.peak_dbtp = 20 * math.log10(float(peak) + 1e-30)

    def render_blocks(
        self, gain_db: float, ceiling_dbtp: float, time_scale: float
    ) -> Iterator[Array]:
        """Yield (samples,) blocks. `time_scale` multiplies the attack and the release time."""
        hop_count = time_scale * self._mix.rate / self._hop
        attack, release = max(round(ATTACK_SECONDS * hop_count), 1), RELEASE_SECONDS * hop_count
        ramp = np.arange(self._hop, dtype=np.float32) / self._hop

        def render_block(start: int) -> Array:
            first = start - attack - math.ceil(RELEASE_MEMORY * release)
            peaks = self._peaks.read(first, start + BLOCK_HOPS + attack + 1)[:, 0]
            excess_db = 20 * np.log10(peaks + 1e-30) + (gain_db - ceiling_dbtp)
            attenuation_db = _smooth_attenuation(excess_db, attack, release)[-BLOCK_HOPS - 1 :]
            gains = (10 ** ((gain_db - attenuation_db) / 20)).astype(np.float32)[:, None]
            block = self._mix.read(start * self._hop, (start + BLOCK_HOPS) * self._hop)[:, 0]
            block *= (gains[:-1] + (gains[1:] - gains[:-1]) * ramp).ravel()
            return block[: self._mix.sample_count - start * self._hop]

        return ordered_map(render_block, self._block_starts)

    def _measure_peaks(self, start: int) -> Array:
        margin, first = RESAMPLER_MARGIN_SAMPLES, start * self._hop
        block = self._mix.read(first - margin, first + BLOCK_HOPS * self._hop + margin)[:, 0]
        oversampled = soxr.resample(block, 1, OVERSAMPLING)
        magnitudes = np.abs(oversampled[OVERSAMPLING * margin : -OVERSAMPLING * margin])
        # The resampler removes the top of the band, which the samples still have.
        at_samples = magnitudes[::OVERSAMPLING]
        np.maximum(at_samples, np.abs(block[margin:-margin]), out=at_samples)
        return np.asarray(magnitudes.reshape(BLOCK_HOPS, -1).max(axis=1, keepdims=True))


def _smooth_attenuation(excess_db: Array, attack: int, release: float) -> Array:
    """Return an attenuation at each hop's start that covers the excess of the hops on both sides.

    `attack` and `release` are in hops. The result lacks `attack` values at each end.
    """
    # Hold: the maximum from one hop before to `attack` hops after, by doubling the window.
    held, width = np.maximum(excess_db, 1e-9), 1
    while width < attack + 2:
        shift = min(width, attack + 2 - width)
        held, width = np.maximum(held[:-shift], held[shift:]), width + shift
    # An exponential decay is linear in the log domain, so the release is a running maximum.
    decay = np.arange(len(held)) / release
    released = np.exp(np.maximum.accumulate(np.log(held) + decay) - decay)
    totals = np.cumsum(np.r_[0, released])
    return np.asarray((totals[attack:] - totals[:-attack]) / attack)
