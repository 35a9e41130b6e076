"""Reservoir sampling: a bounded random sample of all input so far.

Adjacent audio samples are highly correlated and a block often holds one source, so the gradient of
the newest block alone is biased. Minibatches are drawn from the reservoir instead.
"""

import numpy as np

from icasep.arrays import Array

SILENCE_AMPLITUDE = 1e-3  # of white data; silent samples would only inflate the unmixing matrix


class Reservoir:
    def __init__(self, channel_count: int, capacity: int, horizon: float = np.inf) -> None:
        """Hold `capacity` samples, forgetting with a time constant of `horizon` samples."""
        self._samples = np.empty((channel_count, capacity), np.float32)
        self._horizon = horizon
        self._rng = np.random.default_rng(0)
        self._seen_count = 0.0
        self.size = 0

    def add_block(self, block: Array) -> None:
        block = block.compress(np.abs(block).max(axis=0) > SILENCE_AMPLITUDE, axis=1)
        capacity = self._samples.shape[1]
        free_count = min(capacity - self.size, block.shape[1])
        self._samples[:, self.size : self.size + free_count] = block[:, :free_count]
        self.size += free_count
        self._seen_count = min(self._seen_count + block.shape[1], max(self._horizon, capacity))
        if remaining_count := block.shape[1] - free_count:
            count = int(remaining_count * capacity / self._seen_count)
            slots = self._rng.integers(capacity, size=count)
            self._samples[:, slots] = block.take(
                free_count + self._rng.integers(remaining_count, size=count), axis=1
            )

    def get_samples(self) -> Array:
        return self._samples[:, : self.size]

    def draw_samples(self, count: int) -> Array:
        if self.size <= count:
            return self.get_samples()
        return self._samples.take(self._rng.integers(self.size, size=count), axis=1)
