"""Level normalisation by a power of two, which is exact in floating point.

Fits and filters see the input times `2 ** exponent`. The renderer undoes that on output.
"""

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples
from icasep.preprocess.sampling import read_spaced_blocks

TARGET_LEVEL = 2.0**-4
MAX_EXPONENT = 126  # 2 ** exponent and its inverse are both normal float32 values
BLOCK_SAMPLES = 256
PROBE_VALUE_COUNT = 1 << 18
GATE_RATIO = 1e-2  # blocks this far below the loudest block are pauses
# Below this level, spaced blocks may have missed sound that normalisation would overflow.
MIN_PROBED_LEVEL = 2.0**-20
# Within 12 dB, a saved model keeps its exponent: the speakers' level differs, not the noise floor.
MODEL_EXPONENT_TOLERANCE = 2
# Once a stream has been fitted, only a rise of 120 dB changes its exponent and restarts the fit.
STREAM_EXPONENT_TOLERANCE = 20


class ScaledReader(AudioReader):
    """`source` times `2 ** exponent`."""

    def __init__(self, source: AudioReader, exponent: int) -> None:
        super().__init__(source.rate, source.channel_count, source.sample_count)
        self._source, self.gain = source, np.float32(2.0**exponent)

    def read(self, start: int, stop: int) -> Array:
        """Delegates the bounds to `source`, because a stream's buffer grows."""
        block = self._source.read(start, stop)
        if self.gain != 1:
            with np.errstate(over="ignore", invalid="ignore"):  # repaired later, as NaN or Inf
                block *= self.gain
        return block

    read_in_bounds = read


class StreamNormalizer:
    """Selects the exponent of a stream, from the samples so far."""

    def __init__(self, model_exponent: int | None = None) -> None:
        """`model_exponent` is that of a saved adaptive model."""
        self.exponent, self._model_exponent = model_exponent or 0, model_exponent
        self._power_sum = self._squared_power_sum = 0.0

    @property
    def typical_exponent(self) -> int:
        """The exponent for the level so far, in which pauses have little weight."""
        level = (self._squared_power_sum / (self._power_sum or 1)) ** 0.5
        return select_exponent(level, self._model_exponent)

    def update_exponent(self, buffer: AudioReader, start: int, is_fitted: bool) -> bool:
        """Measure `buffer` from sample `start` on, and return whether `exponent` changed."""
        if not (power := scan_level(buffer, start, buffer.sample_count) ** 2):
            return False
        self._power_sum += power
        self._squared_power_sum += power**2
        exponent = self.typical_exponent
        if self._model_exponent is not None:
            tolerance = 0 if exponent == self._model_exponent else MODEL_EXPONENT_TOLERANCE
        else:
            tolerance = STREAM_EXPONENT_TOLERANCE if is_fitted else 0
        if abs(exponent - self.exponent) <= tolerance:
            return False
        self.exponent = exponent
        return True


def normalize_level(recording: AudioReader) -> ScaledReader:
    """For measurements such as alignment, whose results need no scaling back."""
    return ScaledReader(recording, select_exponent(measure_level(recording)))


def measure_level(recording: AudioReader) -> float:
    """Return the typical amplitude outside pauses, which clicks do not affect; 0 for silence."""
    if not recording.sample_count:
        return 0.0
    level = _compute_gated_level(read_spaced_blocks(recording, PROBE_VALUE_COUNT))
    return level if level > MIN_PROBED_LEVEL else scan_level(recording, 0, recording.sample_count)


def scan_level(recording: AudioReader, start: int, stop: int) -> float:
    """Return the maximum level over the chunks of samples `start` to `stop`, reading them all."""
    chunk_samples = BLOCK_SAMPLES * max(
        PROBE_VALUE_COUNT // recording.channel_count // BLOCK_SAMPLES, 1
    )
    level = 0.0
    for first in range(start, stop, chunk_samples):
        block_count = -(-min(chunk_samples, stop - first) // BLOCK_SAMPLES)
        chunk = recording.read(first, first + block_count * BLOCK_SAMPLES)
        zero_nonfinite_samples(chunk)
        level = max(level, _compute_gated_level(chunk.reshape(block_count, BLOCK_SAMPLES, -1)))
    return level


def select_exponent(level: float, model_exponent: int | None = None) -> int:
    """Return the exponent that takes `level` to `TARGET_LEVEL`, or `model_exponent` if close."""
    if not level:
        return model_exponent or 0
    exponent = int(np.clip(round(np.log2(TARGET_LEVEL / level)), -MAX_EXPONENT, MAX_EXPONENT))
    if model_exponent is not None and abs(exponent - model_exponent) <= MODEL_EXPONENT_TOLERANCE:
        return model_exponent
    return exponent


def compute_mean_square(signals: Array) -> Array:
    """(..., samples) -> float64 (...), without overflow or underflow at any float32 level."""
    with np.errstate(over="ignore"):
        energy = np.vecdot(signals, signals)
    if not 1e-18 < energy.max(initial=0) < np.inf:
        energy = np.vecdot(signals, signals, dtype=float)
    return np.asarray(energy, float) / signals.shape[-1]


def _compute_gated_level(blocks: Array) -> float:
    """Return the RMS of the upper-quartile amplitudes of (blocks, samples, channels)."""
    # The channel axis goes first, because numpy is slow to reduce a short last axis.
    amplitudes = np.abs(np.moveaxis(blocks, 2, 0), order="C").max(axis=0)
    rank = 3 * amplitudes.shape[1] // 4
    levels = np.partition(amplitudes, rank, axis=1)[:, rank].astype(float)
    return float(np.sqrt(np.mean(levels[levels >= GATE_RATIO * levels.max()] ** 2)))
