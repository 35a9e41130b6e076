"""Sample a bounded number of frames from audio as it is written, so that none is read back."""

from collections.abc import Iterable, Iterator

import numpy as np

from icasep.arrays import Array
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window

FRAME_SECONDS = 0.032  # longer than a period of mains hum
MAX_FREQUENCY_HZ = 8000
BAND_COUNT, SAMPLES_PER_FRAME = 128, 128
MAX_FRAMES_PER_SIGNAL, MAX_TOTAL_FRAMES = 960, 10_000  # these bound the size of the page
FRAMES_PER_BATCH = 64


class FrameSampler:
    """Evenly spaced frames of the first `signal_count` rows of a recording."""

    def __init__(self, signal_count: int, rate: int, sample_count: int) -> None:
        self._frame_size = frame_size = get_frame_size(rate, FRAME_SECONDS)
        frame_count = min(MAX_FRAMES_PER_SIGNAL, MAX_TOTAL_FRAMES // signal_count)
        self._centers = ((np.arange(frame_count) + 0.5) * sample_count / frame_count).astype(int)
        # A constant stride could alias with a steady tone, and sample only a few of its phases.
        self._sample_indices = np.linspace(0, frame_size - 1, SAMPLES_PER_FRAME).astype(int)
        self.max_frequency_hz = min(MAX_FREQUENCY_HZ, rate / 2)
        self._bin_count = int(self.max_frequency_hz * frame_size / rate) + 1
        # A square-root frequency axis resolves hum and pitch as well as the treble.
        self._band_edges = ((np.arange(BAND_COUNT) / BAND_COUNT) ** 2 * self._bin_count).astype(int)
        self.power = np.zeros((signal_count, frame_count, BAND_COUNT), np.float32)
        self._samples = np.zeros((signal_count, frame_count, SAMPLES_PER_FRAME), np.float32)

    @property
    def samples(self) -> Array:
        """(signals, samples), taken at the same times from each signal."""
        return self._samples.reshape(len(self._samples), -1)

    def sample_blocks(self, blocks: Iterable[Array]) -> Iterator[Array]:
        """Yield the (rows, samples) blocks of the whole recording unchanged."""
        offset = 0
        for block in blocks:
            first, last = np.searchsorted(self._centers, [offset, offset + block.shape[1]])
            for start in range(first, last, FRAMES_PER_BATCH):
                self._store_frames(block, offset, slice(start, min(start + FRAMES_PER_BATCH, last)))
            offset += block.shape[1]
            yield block

    def _store_frames(self, block: Array, offset: int, frame_slice: slice) -> None:
        block, size = block[: len(self.power)], self._frame_size
        if block.shape[1] < size:
            block = np.pad(block, ((0, 0), (0, size - block.shape[1])))
        # A frame that would cross a block boundary is shifted into the block.
        starts = np.clip(self._centers[frame_slice] - offset - size // 2, 0, block.shape[1] - size)
        frames = np.lib.stride_tricks.sliding_window_view(block, size, axis=1)[:, starts]
        self._samples[:, frame_slice] = frames[..., self._sample_indices]
        spectra = compute_stft(frames, get_hann_window(size), size)[: self._bin_count, ..., 0]
        band_power = np.maximum.reduceat(np.abs(spectra) ** 2, self._band_edges)
        self.power[:, frame_slice] = band_power.transpose(1, 2, 0) / size
