"""The retained part of a stream, as a sparse reader."""

from collections.abc import Iterable, Iterator

import numpy as np

from icasep.arrays import Array
from icasep.preprocess.reader import AudioReader


class SparseBuffer(AudioReader):
    """Discarded blocks read as silence."""

    def __init__(self, rate: int, channel_count: int, block_size: int) -> None:
        super().__init__(rate, channel_count, 0)
        self.block_size = block_size
        self._blocks: dict[int, Array] = {}

    def append_samples(self, audio: Array) -> None:
        for index, in_block, in_range in self._split_range(
            self.sample_count, self.sample_count + len(audio)
        ):
            if index not in self._blocks:
                self._blocks[index] = np.zeros((self.block_size, self.channel_count), np.float32)
            self._blocks[index][in_block] = audio[in_range]
        self.sample_count += len(audio)

    def read_in_bounds(self, start: int, stop: int) -> Array:
        audio = np.empty((stop - start, self.channel_count), np.float32)
        for index, in_block, in_range in self._split_range(start, stop):
            audio[in_range] = self._blocks[index][in_block] if index in self._blocks else 0
        return audio

    def take_snapshot(self, sample_count: int) -> SparseBuffer:
        """Return the first `sample_count` samples, for another thread to read."""
        snapshot = SparseBuffer(self.rate, self.channel_count, self.block_size)
        snapshot.sample_count, snapshot._blocks = sample_count, dict(self._blocks)
        return snapshot

    def discard_before(self, sample: int, retained_starts: Iterable[int]) -> None:
        retained = {start // self.block_size for start in retained_starts}
        self._blocks = {
            index: block
            for index, block in self._blocks.items()
            if index in retained or (index + 1) * self.block_size > sample
        }

    def _split_range(self, start: int, stop: int) -> Iterator[tuple[int, slice, slice]]:
        """Yield each block's index, and its overlap with the range, relative to each of them."""
        for index in range(start // self.block_size, -(-stop // self.block_size)):
            origin = index * self.block_size
            first, last = max(start, origin), min(stop, origin + self.block_size)
            yield index, slice(first - origin, last - origin), slice(first - start, last - start)
