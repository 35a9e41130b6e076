"""Resample a track onto the common timeline, with a time-varying ratio."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack

import numpy as np
lazy import soxr  # type: ignore[import-untyped, unused-ignore]

from icasep.arrays import Array
from icasep.dsp.fir import get_fast_fft_size
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples
from icasep.sync.clock import Clock, Drop
from icasep.sync.spool import Spool
from icasep.threads import ordered_map

BLOCK_SAMPLES = 1 << 17  # resampled at a constant ratio, including the margins
MARGIN_SAMPLES = 512  # of the input; soxr's impulse response decays within 100
MAX_UNCORRECTED_SAMPLES = 0.25  # a track whose clock deviates less is not resampled


class GapFilledReader(AudioReader):
    """A recording with silence inserted. `gaps` holds (sample index, sample count) pairs."""

    def __init__(self, recording: AudioReader, gaps: Sequence[tuple[int, int]]) -> None:
        super().__init__(
            recording.rate,
            recording.channel_count,
            recording.sample_count + sum(n for _, n in gaps),
        )
        self._recording = recording
        edges = [
            0,
            *(min(max(index, 0), recording.sample_count) for index, _ in gaps),
            recording.sample_count,
        ]
        shifts = np.cumsum([0, *(samples for _, samples in gaps)]).tolist()
        self._parts = list(zip(edges[:-1], edges[1:], shifts, strict=True))

    def read_in_bounds(self, start: int, stop: int) -> Array:
        block = np.zeros((stop - start, self.channel_count), np.float32)
        for first, last, shift in self._parts:
            low, high = max(first + shift, start), min(last + shift, stop)
            if low < high:
                block[low - start : high - start] = self._recording.read(low - shift, high - shift)
        return block


def place_on_timeline(
    track: AudioReader, clock: Clock, rate: int, stack: ExitStack, progress: Callable[[float], None]
) -> tuple[int, AudioReader]:
    """Return the track's start on the timeline in samples, and its audio from there on."""
    gapless = _fill_drops(track, clock.drops)
    ends = clock.map_to_common(np.array([0, gapless.sample_count / track.rate]))
    start = round(ends[0] * rate)
    max_deviation = max(
        np.ptp(clock.common - clock.gapless), abs(np.ptp(ends) - gapless.sample_count / rate)
    )
    if track.rate == rate and max_deviation * rate < MAX_UNCORRECTED_SAMPLES:
        return start, gapless

    def get_position(samples: Array) -> Array:
        return clock.map_to_gapless((start + samples) / rate) * track.rate

    blocks = resample_track(gapless, get_position, round(ends[1] * rate) - start, progress)
    return start, Spool(rate, track.channel_count, blocks, stack)


def _fill_drops(track: AudioReader, drops: Sequence[Drop]) -> AudioReader:
    gaps = [(round(index * track.rate), round(seconds * track.rate)) for index, seconds in drops]
    return GapFilledReader(track, gaps) if gaps else track


def resample_track(
    track: AudioReader,
    get_position: Callable[[Array], Array],
    samples: int,
    progress: Callable[[float], None],
) -> Iterator[Array]:
    """Yield (samples, channels) blocks, in which sample n is `track` at `get_position(n)`.

    soxr has a constant ratio and an integer start. So each block gets its own ratio, and is first
    shifted by a fractional delay in the frequency domain.
    """
    ratio = float(np.diff(get_position(np.array([0, samples + 1])))[0]) / (samples + 1)
    margin = int(MARGIN_SAMPLES / ratio)
    size = get_fast_fft_size(
        max(int(BLOCK_SAMPLES * min(ratio, 1)) // track.channel_count, 16 * MARGIN_SAMPLES)
    )
    hop = int((size - 3 * MARGIN_SAMPLES) / ratio)
    angular_frequencies = 2 * np.pi * np.fft.rfftfreq(size).astype(np.float32)[:, None]

    def resample_block(start: int) -> Array:
        first, last = get_position(np.array([start, start + hop]))
        step = (last - first) / hop
        integer_part, fraction = divmod(first - margin * step, 1)
        block = track.read(int(integer_part), int(integer_part) + size)
        zero_nonfinite_samples(block)
        angles = angular_frequencies * np.float32(fraction)
        spectra = np.fft.rfft(block, axis=0, norm="ortho") * (np.cos(angles) + 1j * np.sin(angles))
        advanced = np.fft.irfft(spectra, size, axis=0, norm="ortho")
        return np.asarray(soxr.resample(advanced, step, 1)[margin:][: min(hop, samples - start)])

    for index, block in enumerate(ordered_map(resample_block, range(0, samples, hop))):
        progress(index * hop / samples)
        yield block
