"""The stages that preprocess a stream before it is buffered, and the timing of their estimates."""

from abc import ABC, abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol

import numpy as np

from icasep import threads
from icasep.arrays import Array
from icasep.messages.diagnostic import Diagnostic
from icasep.preprocess.level import ScaledReader, measure_level, select_exponent
from icasep.preprocess.offset_reader import OffsetReader
from icasep.preprocess.reader import AudioReader
from icasep.preprocess.statistics import get_block_size
from icasep.streaming.buffer import SparseBuffer
from icasep.streaming.schedule import Schedule

FIRST_ESTIMATE_SECONDS, INTERVAL_GROWTH = 4, 0.5


class Stage(Protocol):
    """Takes (samples, channels) blocks, and returns them later, whatever their sizes were."""

    def process_block(self, block: Array) -> Array: ...

    def flush_blocks(self) -> Array:
        """Return all that was held."""


class SubtractingStage[Estimate](ABC):
    """Subtracts an unwanted component, by an estimate from the latest `window_seconds`.

    Estimates are made and applied at fixed samples, at a level that the first one fixes.
    """

    window_seconds: float
    max_interval_seconds: float  # between estimates
    deadline_seconds: float  # for a live estimate, which runs in the background

    def __init__(
        self,
        rate: int,
        channel_count: int,
        schedule: Schedule,
        step_samples: int,
        delay_samples: int = 0,
    ) -> None:
        """Each step of the output waits for `delay_samples` more of the input."""
        self.delay_samples, self._step_samples = delay_samples, step_samples
        self._buffer = SparseBuffer(rate, channel_count, get_block_size(rate))
        self._estimate: Estimate | None = None
        self._exponent = self._position = 0
        self._executor = None
        self._pending: tuple[int, int, Future[Estimate | None]] | None = None  # deadline, exponent
        # No output is due before then, so the first estimate can apply from the start.
        self._initial_samples = step_samples * (round(rate * schedule.delay) // step_samples)
        self._due_sample = FIRST_ESTIMATE_SECONDS * rate
        if schedule.is_live:
            self._executor = ThreadPoolExecutor(1, initializer=threads.disable_parallelism)
            self._initial_samples = 0

    @abstractmethod
    def estimate_component(
        self, window: AudioReader, origin: int, previous: Estimate | None
    ) -> Estimate | None:
        """`window` starts at sample `origin`. This may run on another thread."""

    @abstractmethod
    def render_component(
        self, estimate: Estimate, reader: AudioReader, start: int, stop: int
    ) -> Array:
        """Return the (samples, channels) to subtract. Successive calls have adjacent ranges."""

    @abstractmethod
    def get_diagnostics(self) -> list[Diagnostic]:
        """Return the warnings that say what has been removed."""

    def process_block(self, block: Array) -> Array:
        outputs = []
        while len(block):
            stop = max(self._position + self._step_samples, self._initial_samples)
            missing_count = stop + self.delay_samples - self._buffer.sample_count
            self._buffer.append_samples(block[:missing_count])
            if len(block) >= missing_count:
                outputs.append(self._process_until(stop))
            block = block[missing_count:]
        return outputs[0] if len(outputs) == 1 else np.concatenate([block, *outputs])

    def flush_blocks(self) -> Array:
        output = self._process_until(self._buffer.sample_count)
        if self._executor:
            self._executor.shutdown()
        return output

    def _process_until(self, stop: int) -> Array:
        start, self._position, buffer = self._position, stop, self._buffer
        output = buffer.read(start, stop)
        if start == stop:
            return output
        self._update_estimate()
        if self._estimate is not None:
            reader = ScaledReader(buffer, self._exponent)
            for first in range(start, stop, self._step_samples):
                last = min(first + self._step_samples, stop)
                component = self.render_component(self._estimate, reader, first, last)
                output[first - start : last - start] -= component / reader.gain
            output[~buffer.read(start, stop).any(axis=1)] = 0  # digital silence stays silent
        buffer.discard_before(stop - round(self.window_seconds * buffer.rate), ())
        return output

    def _update_estimate(self) -> None:
        now, rate = self._buffer.sample_count, self._buffer.rate
        if self._pending and now >= self._pending[0]:
            (_, self._exponent, future), self._pending = self._pending, None
            self._estimate = future.result()
        if self._pending or now < self._due_sample:
            return
        interval = min(INTERVAL_GROWTH * now, self.max_interval_seconds * rate)
        self._due_sample = now + round(interval)
        origin = max(now - round(self.window_seconds * rate), 0)
        window = OffsetReader(self._buffer.take_snapshot(now), origin, now - origin)
        exponent = self._exponent
        if self._estimate is None:
            if not (level := measure_level(window)):
                return
            exponent = select_exponent(level)
        arguments = ScaledReader(window, exponent), origin, self._estimate
        if self._executor:
            future = self._executor.submit(self.estimate_component, *arguments)
            self._pending = now + round(self.deadline_seconds * rate), exponent, future
        else:
            self._estimate, self._exponent = self.estimate_component(*arguments), exponent
