"""Thread-safe random access to audio, in blocks."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import accumulate
from numbers import Real

import numpy as np

from icasep.arrays import Array
from icasep.errors import InputError
from icasep.messages.diagnostic import Diagnostic
from icasep.settings import MAX_RATE_HZ, MIN_RATE_HZ


class AudioReader(ABC):
    def __init__(self, rate: int, channels: int, samples: int) -> None:
        self.rate, self.channel_count, self.sample_count = rate, channels, samples
        self.warnings: list[Diagnostic] = []
        self.is_lossy = False  # whether it was decoded from a lossy codec
        self.lfe_channels: list[int] = []  # from 0, according to that codec's channel layout

    @abstractmethod
    def read_in_bounds(self, start: int, stop: int) -> Array:
        """Return a new float32 (samples, channels) array. 0 <= start < stop <= samples."""

    def read(self, start: int, stop: int) -> Array:
        """Like read_inside for any range, zero-padded beyond the ends."""
        first, last = max(start, 0), min(stop, self.sample_count)
        if (first, last) == (start, stop) and first < last:
            return self.read_in_bounds(start, stop)
        block = np.zeros((stop - start, self.channel_count), np.float32)
        if first < last:
            block[first - start : last - start] = self.read_in_bounds(first, last)
        return block


def check_rate(rate: int) -> None:
    if not isinstance(rate, Real) or rate % 1:
        raise InputError(f"the rate must be an integer in Hz, not {rate!r:.40}")
    if not MIN_RATE_HZ <= rate <= MAX_RATE_HZ:
        raise InputError(f"the rate is {rate} Hz; expected {MIN_RATE_HZ} to {MAX_RATE_HZ} Hz")


def validate_audio_array(audio: Array, channels: int | None = None) -> Array:
    """Return `audio` as floats of shape (samples, channels). Integers are full-scale PCM."""
    audio = np.asarray(audio)
    audio = audio[:, None] if audio.ndim == 1 else audio
    if audio.ndim != 2 or audio.dtype.kind not in "fi":
        raise InputError(
            f"audio must be a (samples, channels) array of floats or signed integers, "
            f"not {audio.dtype} of shape {audio.shape}"
        )
    if audio.dtype.kind == "i" and audio.itemsize > 4:
        raise InputError("int64 samples have no known full scale; pass int16, int32 or floats")
    row_count, column_count = audio.shape
    if (row_count == channels != column_count) if channels else 0 < row_count < column_count:
        raise InputError(
            f"an array of shape {audio.shape} looks transposed; "
            "expected (samples, channels), so pass audio.T"
        )
    if channels not in (None, column_count):
        raise InputError(f"the block has {column_count} channels, and the stream has {channels}")
    if audio.dtype.kind == "i":
        return np.asarray(audio.astype(np.float32) * np.float32(2.0 ** (1 - 8 * audio.itemsize)))
    return audio


class ArrayReader(AudioReader):
    def __init__(self, samples: Array, rate: int) -> None:
        super().__init__(rate, samples.shape[1], len(samples))
        self._samples = samples

    def read_in_bounds(self, start: int, stop: int) -> Array:
        return self._samples[start:stop].astype(np.float32, order="C")


class ChannelSubset(AudioReader):
    """The `channels`, from 0, of another reader."""

    def __init__(self, source: AudioReader, channels: Sequence[int]) -> None:
        super().__init__(source.rate, len(channels), source.sample_count)
        self._source, self._channel_indexes = source, list(channels)

    def read_in_bounds(self, start: int, stop: int) -> Array:
        return self._source.read_in_bounds(start, stop).take(self._channel_indexes, axis=1)


class TimeSlice(AudioReader):
    """Another reader truncated at sample `stop`, and zeroed before sample `start`."""

    def __init__(self, source: AudioReader, start: int, stop: int) -> None:
        super().__init__(source.rate, source.channel_count, stop)
        self._source, self._start = source, start

    def read_in_bounds(self, start: int, stop: int) -> Array:
        block = self._source.read(start, stop)
        block[: max(self._start - start, 0)] = 0
        return block


class ChannelStack(AudioReader):
    """The channels of several readers with one rate, zero-padded to the longest."""

    def __init__(self, parts: Sequence[AudioReader]) -> None:
        channels = sum(part.channel_count for part in parts)
        super().__init__(parts[0].rate, channels, max(part.sample_count for part in parts))
        self._parts = parts

    def read_in_bounds(self, start: int, stop: int) -> Array:
        return np.concatenate([part.read(start, stop) for part in self._parts], axis=1)


class DifferenceReader(AudioReader):
    """`recording` minus `component`, which has the same channels."""

    def __init__(self, recording: AudioReader, component: AudioReader) -> None:
        super().__init__(recording.rate, recording.channel_count, recording.sample_count)
        self._recording, self._component = recording, component

    def read_in_bounds(self, start: int, stop: int) -> Array:
        block = self._recording.read(start, stop)
        block -= self._component.read(start, stop)
        return block


class Concatenation(AudioReader):
    """Readers with one rate and one channel count, in sequence."""

    def __init__(self, parts: Sequence[AudioReader]) -> None:
        bounds = list(accumulate((part.sample_count for part in parts), initial=0))
        super().__init__(parts[0].rate, parts[0].channel_count, bounds[-1])
        self._parts = list(zip(parts, bounds, strict=False))

    def read_in_bounds(self, start: int, stop: int) -> Array:
        blocks = [
            part.read(max(start - offset, 0), min(stop - offset, part.sample_count))
            for part, offset in self._parts
            if offset < stop and start < offset + part.sample_count
        ]
        return np.concatenate(blocks)


# Far beyond any audio, and small enough that its square is finite in float32.
MAX_SAMPLE_VALUE = 1e15


def zero_nonfinite_samples(block: Array) -> Array:
    """Zero each row with NaN or Inf, in place. Returns their (sample, channel) indexes."""
    is_finite = np.abs(block) < MAX_SAMPLE_VALUE
    indexes = np.zeros((0, 2), int) if is_finite.all() else np.argwhere(~is_finite)
    block[indexes[:, 0]] = 0
    return indexes
