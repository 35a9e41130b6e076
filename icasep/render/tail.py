"""Suppress the reverberant tail that linear prediction leaves in each source.

The tail's power is modelled as a delayed, exponentially decaying sum of the source's own power
(Lebart, Boucher and Denbigh 2001), and is removed by a spectral gain.
"""

from collections.abc import Callable, Sequence

import numpy as np

from icasep.arrays import Array
from icasep.dsp.incremental_stft import HOPS_PER_FRAME, IncrementalStft
from icasep.dsp.smoothing import TRIANGULAR_KERNEL, apply_moving_average
from icasep.dsp.spatial import compute_power
from icasep.preprocess.wpe import get_hop_size

EPSILON = 1e-37  # the blocks have the level of the input, which may be very low
DELAY_FRAMES = 4
TAIL_POWER_RATIO, MIN_GAIN = 0.33, 0.15
# Per frame: of the tail, of the source's smoothed power, and of the power that the floor follows.
TAIL_DECAY, POWER_DECAY, FLOOR_DECAY = 0.8, 0.3, 0.8
# The noise floor is that power's minimum over one to two windows (Martin 2001), times its bias.
FLOOR_WINDOW_FRAMES, FLOOR_BIAS = 128, 2.5


class TailSuppressor:
    """Takes consecutive (outputs, samples) blocks, and returns them under one frame later."""

    def __init__(self, rate: int, get_strengths: Callable[[int], Array]) -> None:
        """`get_strengths` returns each channel's strength, from 0 to 1, at a sample."""
        self._hop, self._get_strengths, self._position = get_hop_size(rate), get_strengths, 0
        self.delay_samples = HOPS_PER_FRAME * self._hop

    def process_block(
        self,
        separated: Array,
        block: Array,
        references: Sequence[int],
        residual_channels: Sequence[int],
        is_final: bool = False,
    ) -> Array:
        """Move the tail of each source to the residual row of its channel in `references`.

        The tails are those of `separated`, so that any room tone in `block` stays steady.
        """
        source_count = len(references)
        if not self._position:  # a stream's output count is unknown until its first block
            self._held, self._stft = block[:, :0], IncrementalStft(source_count, self._hop)
            self._tracker = _TailTracker((source_count, HOPS_PER_FRAME * self._hop // 2 + 1))
        spectra = self._stft.analyze_block(separated[:source_count], is_final)
        fractions = self._tracker.compute_tail_fractions(compute_power(spectra).T)
        fractions *= self._get_strengths(self._position)[list(references), None]
        tails = self._stft.synthesize_block(spectra * fractions.T)
        self._position += block.shape[1]
        held = np.concatenate([self._held, block], axis=1)
        output, self._held = held[:, : tails.shape[1]], held[:, tails.shape[1] :].copy()
        output[:source_count] -= tails
        if residual_channels:
            for tail, channel in zip(tails, references, strict=True):
                output[source_count + residual_channels.index(channel)] += tail
        return output

    def flush_blocks(self, references: Sequence[int], residual_channels: Sequence[int]) -> Array:
        """Return the samples that are held."""
        empty = self._held[:, :0]
        return self.process_block(empty, empty, references, residual_channels, is_final=True)


class _TailTracker:
    """Recursive estimates of the power of each source, its tail and its noise floor."""

    def __init__(self, shape: tuple[int, int]) -> None:
        self._history: Array = np.zeros((DELAY_FRAMES, *shape), np.float32)
        self._power, self._tail, self._floor_power = np.zeros((3, *shape), np.float32)
        self._minima: Array = np.zeros((2, *shape), np.float32)  # of the last two windows
        self._frame_count = 0

    def compute_tail_fractions(self, powers: Array) -> Array:
        """Return 1 minus the gain, for `powers` of shape (frames, sources, bins)."""
        if not len(powers):
            return powers
        powers = apply_moving_average(np.ascontiguousarray(powers), 2, TRIANGULAR_KERNEL)
        delayed = np.concatenate([self._history, powers])
        self._history = delayed[-DELAY_FRAMES:].copy()
        smoothed, tails = np.empty((2, *powers.shape), np.float32)
        for index, power in enumerate(powers):
            self._power += (1 - POWER_DECAY) * (power - self._power)
            self._tail += (1 - TAIL_DECAY) * (delayed[index] - self._tail)
            # Steady noise is no tail.
            smoothed[index], tails[index] = self._power, self._tail - self._track_floor(power)
        tails = TAIL_POWER_RATIO * np.maximum(tails, 0)
        return np.asarray(np.minimum(tails / (smoothed + tails + EPSILON), 1 - MIN_GAIN))

    def _track_floor(self, power: Array) -> Array:
        self._floor_power += (1 - FLOOR_DECAY) * (power - self._floor_power)
        window, offset = divmod(self._frame_count, FLOOR_WINDOW_FRAMES)
        minimum = self._minima[window % 2]
        np.minimum(minimum if offset else np.inf, self._floor_power, out=minimum)
        self._frame_count += 1
        return np.asarray(FLOOR_BIAS * np.minimum(*self._minima))
