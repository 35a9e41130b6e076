"""Convert raw PCM to and from float32. libsndfile is several times slower, and does not round."""

import io
from bisect import bisect_right
from collections.abc import Iterable
from dataclasses import replace
from threading import Lock
from typing import IO, NamedTuple

import numpy as np
lazy import soundfile

from icasep.arrays import Array
from icasep.errors import InputError, OutputError
from icasep.io.wav_reading import Chunk
from icasep.preprocess.reader import AudioReader
from icasep.settings import Layout
from icasep.signals import defer_signals


class _Segment(NamedTuple):
    """A contiguous range of stored samples."""

    start: int  # on the output timeline
    stop: int
    stored_start: int  # in the file


class PcmFile(AudioReader):
    """`size` bytes of raw PCM at `offset` in an open file.

    `silences` are sorted (stored sample index, sample count) pairs that are inserted on reading.
    """

    def __init__(
        self,
        file: IO[bytes],
        layout: Layout,
        offset: int,
        size: int,
        silences: Iterable[tuple[int, int]] = (),
    ) -> None:
        self._segments: list[_Segment] = []
        stored_count, position, stored_start = size // layout.bytes_per_frame, 0, 0
        for index, silence_count in (*silences, (stored_count, 0)):
            count = min(index, stored_count) - stored_start
            self._segments.append(_Segment(position, position + count, stored_start))
            position, stored_start = position + count + silence_count, stored_start + count
        super().__init__(layout.rate, layout.channels, position)
        self.layout = layout
        self.metadata: list[Chunk] = []
        self._file, self._offset, self._lock = file, offset, Lock()

    def read_in_bounds(self, start: int, stop: int) -> Array:
        blocks, position, stride = [], start, self.layout.bytes_per_frame
        first_index = bisect_right(self._segments, start, key=lambda segment: segment.stop)
        stop_index = bisect_right(self._segments, stop - 1, key=lambda segment: segment.start)
        for segment in self._segments[first_index:stop_index]:
            first = max(segment.start, start)
            if first > position:
                blocks.append(bytes((first - position) * stride))
            position = min(segment.stop, stop)
            blocks.append(
                self._read_stored(segment.stored_start + first - segment.start, position - first)
            )
        return decode_pcm(b"".join(blocks).ljust((stop - start) * stride, b"\0"), self.layout)

    def _read_stored(self, index: int, sample_count: int) -> bytes:
        size = sample_count * self.layout.bytes_per_frame
        try:
            with self._lock:
                self._file.seek(self._offset + index * self.layout.bytes_per_frame)
                data = self._file.read(size)
        except OSError as error:
            raise InputError(f"cannot read it: {error.strerror}") from error
        if len(data) < size:
            raise InputError("the file shrank while it was being read")
        return data


def detect_pcm_quirk(layout: Layout, blocks: Iterable[bytes]) -> Layout:
    """Writers use one header for several encodings, so infer `quirk` from the samples."""
    byte_order = ">" if layout.encoding.endswith("be") else "<"
    for data in blocks if layout.quirk else ():
        words = np.frombuffer(data, f"{byte_order}i4", len(data) // 4)
        if layout.quirk == "16.8":
            if (words & 0x7FFFFFFF > np.float32(8).view(np.int32)).any():
                return layout
        elif (words >> 24).any() and (words >> 23 != words >> 31).any():
            return replace(layout, quirk="high 24")
        elif (words & 0xFF).any():
            return replace(layout, quirk="low 24")
    return replace(layout, quirk=None) if layout.quirk == "16.8" else layout


def decode_pcm(data: bytes, layout: Layout) -> Array:
    """Return float32 of shape (samples, channels)."""
    encoding, width = layout.encoding, layout.bytes_per_sample
    byte_order = ">" if encoding.endswith("be") else "<"
    if encoding in ("alaw", "mulaw"):
        options = {
            "format": "RAW",
            "subtype": encoding[-4:].upper(),
            "channels": 1,
            "samplerate": 1,
        }
        with defer_signals():  # soundfile's callbacks would discard KeyboardInterrupt
            samples: Array = soundfile.read(io.BytesIO(data), dtype="float32", **options)[0]
    elif encoding == "u8":
        samples = (np.frombuffer(data, np.uint8) - np.float32(128)) / np.float32(128)
    elif encoding.startswith("f"):
        with np.errstate(over="ignore", invalid="ignore"):  # these become Inf, which is reported
            samples = np.frombuffer(data, f"{byte_order}f{width}").astype(np.float32)
            if layout.quirk == "16.8":
                samples /= 32768
    else:
        integers = (
            _widen_24_bit(data, byte_order)
            if width == 3
            else np.frombuffer(data, f"{byte_order}i{width}")
        )
        samples = (integers << 8 if layout.quirk == "low 24" else integers).astype(np.float32)
        samples *= np.float32(2.0 ** (1 - 8 * integers.itemsize))
    return samples.reshape(-1, layout.channels)


def _widen_24_bit(data: bytes, byte_order: str) -> Array:
    """Return 24-bit samples as the high bytes of int32, through overlapping 4-byte reads."""
    padded = b"\0" + data if byte_order == "<" else data + b"\0"
    overlapping = np.ndarray(len(data) // 3, f"{byte_order}i4", padded, strides=3)
    return np.asarray(overlapping & np.int32(-256))


def get_full_scale(layout: Layout) -> float:
    """Return the largest sample value that `layout` can represent."""
    return (
        np.inf
        if layout.encoding.startswith("f")
        else 1 - 2.0 ** -min(8 * layout.bytes_per_sample - 1, 23)
    )


def quantize_samples(samples: Array, layout: Layout) -> Array:
    """`samples` are interleaved. For an integer layout, return them rounded to integer values."""
    if not np.isfinite(samples).all():
        raise OutputError("the separated audio holds NaN or Inf, so it was not written")
    if layout.encoding == "f32le":
        return np.ascontiguousarray(samples, "<f4")
    scale = np.float32(2.0 ** (8 * layout.bytes_per_sample - 1))
    return np.asarray(np.rint(np.clip(samples.ravel(), -1, get_full_scale(layout)) * scale))


def encode_pcm(samples: Array, layout: Layout) -> Array:
    """Convert interleaved samples to an array whose buffer is little-endian PCM."""
    integers = quantize_samples(samples, layout)
    if layout.encoding == "f32le":
        return integers
    if layout.bytes_per_sample != 3:
        return np.asarray(integers.astype(f"<i{layout.bytes_per_sample}"))
    words = integers.astype("<i4")
    packed = np.empty(len(words), [("low", "<u2"), ("high", "u1")])
    packed["low"], packed["high"] = words, words >> 16
    return packed
