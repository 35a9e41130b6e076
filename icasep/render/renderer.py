"""The renderer: one filter per section, followed by a chain of processors.

Filters are stateless and read by position, so their blocks run in parallel. Processors have state,
and receive the blocks in order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Protocol

import numpy as np

from icasep.arrays import Array
from icasep.model import SeparationModel
from icasep.preprocess.level import compute_mean_square
from icasep.preprocess.reader import AudioReader
from icasep.render.activity import Turns as Turns
from icasep.render.filters import Filter, OutputSpec, build_filter, render_range
from icasep.render.reduction import ReductionMixer
from icasep.threads import ordered_map
lazy from icasep.render.tail import TailSuppressor

CROSSFADE_SECONDS = 0.01


class Processor(Protocol):
    def process(self, block: Array) -> None:
        """Receive the next (outputs, samples) block, and optionally modify it in place."""


class Meter:
    """Applies `gain`, and measures the mean square of each output."""

    def __init__(self, gain: float = 1.0) -> None:
        self._gain, self._sample_count = gain, 0
        self._energy: Array | float = 0.0

    def process(self, block: Array) -> None:
        if self._gain != 1:
            block *= np.float32(self._gain)
        self._energy = self._energy + compute_mean_square(block) * block.shape[1]
        self._sample_count += block.shape[1]

    @property
    def power(self) -> Array:
        return np.atleast_1d(self._energy / max(self._sample_count, 1))


class ResidualAdder:
    """Adds `channels` of what was removed before the fit to the last rows: the residual's."""

    def __init__(self, removed: AudioReader, channels: list[int]) -> None:
        self._removed, self._channels, self._position = removed, channels, 0

    def process(self, block: Array) -> None:
        start, self._position = self._position, self._position + block.shape[1]
        removed = self._removed.read(start, self._position)
        block[-len(self._channels) :] += removed.T[self._channels]


@dataclass(frozen=True)
class _ScheduledSection:
    section: SeparationModel
    recording: AudioReader
    level_exponent: int
    reduction: ReductionMixer | None = None  # set when the section becomes active


class Renderer:
    def __init__(
        self,
        spec: OutputSpec,
        processors: Sequence[Processor],
        activity: Processor | None = None,
        tail_suppressor: TailSuppressor | None = None,
    ) -> None:
        """`activity` receives the sources as separated, before `spec.reduction` is applied."""
        self._spec, self._processors, self._activity = spec, processors, activity
        self._tail_suppressor, self.position = tail_suppressor, 0
        self._pending: list[_ScheduledSection] = []
        self._active: list[tuple[_ScheduledSection, Filter]] = []  # the previous and the current

    def schedule_sections(
        self, sections: Sequence[SeparationModel], recording: AudioReader, level_exponent: int = 0
    ) -> None:
        """Each section replaces those that start at the same sample or later.

        `recording` is the input times `2 ** level_exponent`. The outputs have the input's level.
        """
        for section in sections:
            section = replace(section, start=max(section.start, self.position))
            self._pending = [
                entry for entry in self._pending if entry.section.start < section.start
            ]
            self._pending.append(_ScheduledSection(section, recording, level_exponent))

    def render_blocks(self, stop: int, is_final: bool = False) -> Iterator[Array]:
        """Yield (outputs, samples) blocks up to sample `stop`.

        A tail suppressor holds back its delay, unless the call `is_final`.
        """
        for block in self._suppress_tails(self._filter_blocks(stop), is_final):
            if block.shape[1]:
                for processor in self._processors:
                    processor.process(block)
                yield block

    def _suppress_tails(
        self, versions: Iterator[tuple[Array, Array]], is_final: bool
    ) -> Iterator[Array]:
        suppressor = self._tail_suppressor
        for separated, block in versions:
            if suppressor:
                block = suppressor.process_block(separated, block, *self._get_row_channels())
            yield block
        if suppressor and is_final and self._active:
            yield suppressor.flush_blocks(*self._get_row_channels())

    def _get_row_channels(self) -> tuple[list[int], list[int]]:
        section, spec = self._active[-1][0].section, self._spec
        return (
            spec.get_reference_channels(section),
            spec.get_residual_channels(section.channel_count),
        )

    def _filter_blocks(self, stop: int) -> Iterator[tuple[Array, Array]]:
        """Yield each block before and after `reduction`."""
        while self.position < stop:
            if self._pending and self._pending[0].section.start <= self.position:
                self._activate_section(self._pending.pop(0))
            section_stop = min([stop, *(entry.section.start for entry in self._pending)])
            current, separator = self._active[-1]
            starts = range(self.position, section_stop, separator.block_samples)
            for separated, block in ordered_map(partial(self._render_block, section_stop), starts):
                if self._activity:
                    self._activity.process(separated[: len(current.section.references)])
                self.position += block.shape[1]
                yield separated, block

    def _activate_section(self, entry: _ScheduledSection) -> None:
        recording = entry.recording
        separator = build_filter(entry.section, recording.rate, recording.sample_count, self._spec)
        if self._spec.limits_reduction:
            entry = replace(entry, reduction=ReductionMixer(entry.section, recording, self._spec))
        self._active = [*self._active[-1:], (entry, separator)]

    def _render_block(self, section_stop: int, start: int) -> tuple[Array, Array]:
        """Return the block before and after `reduction`, crossfaded from the previous section."""
        *previous, (current, separator) = self._active
        stop = min(start + separator.block_samples, section_stop)
        versions = self._apply_filter(current, separator, start, stop)
        fade_samples = round(CROSSFADE_SECONDS * current.recording.rate)
        offset = start - current.section.start
        if previous and (count := min(fade_samples - offset, stop - start)) > 0:
            phase = (np.arange(count, dtype=np.float32) + (offset + 0.5)) / fade_samples
            outgoing = self._apply_filter(*previous[0], start, start + count)
            for block, old in zip(versions, outgoing, strict=True):
                block[:, :count] += (old - block[:, :count]) * np.cos(np.pi / 2 * phase) ** 2
        return versions[0], versions[-1]

    def _apply_filter(
        self, entry: _ScheduledSection, separator: Filter, start: int, stop: int
    ) -> list[Array]:
        """Return the separated block and, if there is a `reduction`, the reduced block."""
        versions = [render_range(separator, entry.recording, start, stop)]
        if entry.reduction:
            versions.append(entry.reduction.apply(versions[0], start))
        if entry.level_exponent:
            for block in versions:
                block *= np.float32(2.0**-entry.level_exponent)
        return versions
