"""Build the filter that renders a section of a model."""

from dataclasses import dataclass
from typing import Protocol

from icasep.arrays import Array
from icasep.dsp.fir import FilterBank
from icasep.model import DemixingModel, SeparationModel
from icasep.preprocess.reader import AudioReader
lazy from icasep.render.bleed_canceller import add_bleed_canceller
lazy from icasep.render.room_tone import RoomToneFilter
lazy from icasep.render.wiener import WienerFilter


@dataclass(frozen=True)
class OutputSpec:
    """The rows to render: the sources, followed by the residual's channels if `residual`."""

    reference: int | None = None
    residual: bool = False
    reduction_db: float | None = None  # maximum attenuation of other sound, in dB
    block_samples: int | None = None  # a stream's block length, in samples
    max_lookahead_samples: int | None = None  # a stream's maximum look-ahead, in samples
    noise_reduction_db: float | None = None  # maximum attenuation of noise alone, in dB
    is_tracks: bool = False  # each channel is the close microphone of a source

    @property
    def dry_gain(self) -> float:
        """The amplitude of the unprocessed reference channel in each source's output."""
        return 0.0 if self.reduction_db is None else float(10 ** (-self.reduction_db / 20))

    @property
    def noise_gain(self) -> float:
        """The minimum amplitude of the reference channel's noise in each source's output."""
        limit_db = self.noise_reduction_db
        return max(0.0 if limit_db is None else float(10 ** (-limit_db / 20)), self.dry_gain)

    @property
    def adds_room_tone(self) -> bool:
        """Whether more noise is restored than the dry signal brings."""
        return self.noise_gain > self.dry_gain

    @property
    def limits_reduction(self) -> bool:
        """Whether the written outputs differ from the separated ones."""
        return self.noise_gain > 0

    def get_residual_channels(self, channel_count: int) -> list[int]:
        if not self.residual:
            return []
        return list(range(channel_count)) if self.reference is None else [self.reference]

    def get_reference_channels(self, section: SeparationModel) -> list[int]:
        if self.reference is None:
            return list(section.references)
        return [self.reference] * len(section.references)


class Filter(Protocol):
    """Stateless, so threads may share one. All lengths are in samples."""

    lookbehind_samples: int  # context required before a block
    lookahead_samples: int  # context required after a block
    block_samples: int  # maximum block length

    def apply(self, window: Array, start: int, /) -> Array:
        """(tail + samples + lead, channels) -> (outputs, samples), from sample `start` on."""


class BypassFilter:
    """Wraps `inner`, and replaces some of its outputs with copies of input channels."""

    def __init__(
        self, inner: Filter, channels: dict[int, int], residual_rows: dict[int, int]
    ) -> None:
        """Both are keyed by output. An output's residual row receives the difference."""
        self.lookbehind_samples, self.lookahead_samples, self.block_samples = (
            inner.lookbehind_samples,
            inner.lookahead_samples,
            inner.block_samples,
        )
        self._inner, self._channels, self._residual_rows = inner, channels, residual_rows

    def apply(self, window: Array, start: int, /) -> Array:
        block = self._inner.apply(window, start)
        for output, channel in self._channels.items():
            dry = window[self.lookbehind_samples : len(window) - self.lookahead_samples, channel]
            if output in self._residual_rows:
                block[self._residual_rows[output]] += block[output] - dry
            block[output] = dry
        return block


def build_filter(
    section: SeparationModel, rate: int, sample_count: int, spec: OutputSpec
) -> Filter:
    """`sample_count` is ignored for a stream. The renderer, not the filter, applies `reduction`."""
    references = spec.get_reference_channels(section)
    residual_channels = spec.get_residual_channels(section.channel_count)
    separator: Filter
    if not isinstance(section, DemixingModel):
        separator = WienerFilter(
            section.spatial,
            rate,
            references,
            section.destinations,
            residual_channels,
            spec.max_lookahead_samples,
        )
        if spec.is_tracks and spec.reference is None:
            separator = add_bleed_canceller(separator, section, rate)
    else:
        routing = section.compute_routing(spec.reference, spec.residual)
        separator = _build_filter_bank(routing, sample_count, spec)
    untouched = [track for track in section.passthrough_tracks if references[track] == track]
    bypassed = {output: references[output] for output in (*untouched, *section.bypassed_outputs)}
    if not bypassed:
        return separator
    # Sources and residual must sum to the input only when they share a reference channel.
    residual_rows = {
        output: len(references) + residual_channels.index(references[output])
        for output in (untouched if spec.reference is None else bypassed)
        if spec.residual
    }
    return BypassFilter(separator, bypassed, residual_rows)


def build_room_tone_filter(
    section: SeparationModel, rate: int, sample_count: int, spec: OutputSpec, channels: list[int]
) -> Filter:
    """Render the noise that `section` removes from each of `channels`, at `spec.noise_gain`.

    It omits the part that the dry signal of `spec.reduction_db` restores.
    """
    gain = spec.noise_gain - spec.dry_gain
    if isinstance(section, DemixingModel):
        # A time-invariant filter leaves a steady residual, and the outputs stay linear.
        residual = section.compute_routing(None, True)[:, len(section.references) :]
        return _build_filter_bank(gain * residual[:, channels], sample_count, spec)
    # Synthesized noise is independent of the dry signal, so their powers add.
    gains = gain, (spec.noise_gain**2 - spec.dry_gain**2) ** 0.5
    return RoomToneFilter(section.spatial, rate, channels, gains, spec.max_lookahead_samples)


def _build_filter_bank(routing: Array, sample_count: int, spec: OutputSpec) -> FilterBank:
    if spec.block_samples:
        return FilterBank(routing, spec.block_samples, spec.max_lookahead_samples)
    return FilterBank.from_signal_length(routing, sample_count)


def render_range(separator: Filter, recording: AudioReader, start: int, stop: int) -> Array:
    """Return the (outputs, samples) of `separator` from sample `start` to `stop`."""
    window = recording.read(
        start - separator.lookbehind_samples, stop + separator.lookahead_samples
    )
    return separator.apply(window, start)
