"""A fitted separation as frozen data, independent of the estimator that produced it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.model import SpatialModel
from icasep.catalog import FilterType, MixingType
from icasep.errors import InputError

VOICE_MFCC_COUNT = 18  # part of the stored format
VOICE_STATISTIC_COUNT = 3 + VOICE_MFCC_COUNT
# "auto" removes mains hum unless an instantaneous mixture has a channel for it.
type HumPolicy = Literal["auto", "remove", "keep"]


@dataclass(frozen=True)
class DemixingModel:
    """The matrices that apply from sample `start` on. Instantaneous mixing has one real bin."""

    unmixing: Array  # (bins, sources, channels)
    mixing: Array  # (bins, channels, sources)
    references: tuple[int, ...]  # per source, the channel that it is projected back to
    start: int = 0
    passthrough_tracks: tuple[int, ...] = ()  # tracks that are copied bit for bit
    bypassed_outputs: tuple[int, ...] = ()  # outputs that are their reference channel, unfiltered

    @property
    def channel_count(self) -> int:
        return int(self.unmixing.shape[2])

    @classmethod
    def create_identity(cls, channel_count: int, output_count: int | None = None) -> DemixingModel:
        """Return the identity model."""
        identity = np.eye(output_count or channel_count, channel_count)[None]
        references = (min(output, channel_count - 1) for output in range(identity.shape[1]))
        return cls(identity, identity.mT, tuple(references))

    def route_sources(
        self, sources: Array, outputs: Array, output_count: int, references: Array
    ) -> DemixingModel:
        """Route `sources` to `outputs`, at the channels `references`. Other outputs are silent."""
        bin_count, _, channel_count = self.unmixing.shape
        unmixing = np.zeros((bin_count, output_count, channel_count), self.unmixing.dtype)
        mixing = np.zeros((bin_count, channel_count, output_count), self.mixing.dtype)
        unmixing[:, outputs] = self.unmixing[:, sources]
        mixing[..., outputs] = self.mixing[..., sources]
        all_references = _expand_references(references, outputs, output_count, channel_count)
        return DemixingModel(unmixing, mixing, all_references, self.start)

    def compute_routing(self, reference: int | None, residual: bool) -> Array:
        """Return (bins, outputs, channels): each source's image, followed by the residual."""
        source_count, channel_count = self.unmixing.shape[1:]
        references = self.references if reference is None else (reference,) * source_count
        images = self.mixing[:, references, range(source_count), None] * self.unmixing
        if not residual:
            return np.asarray(images)
        rows = slice(None) if reference is None else [reference]
        identity = np.eye(channel_count, dtype=images.dtype)[rows]
        return np.concatenate([images, identity - self.mixing[:, rows] @ self.unmixing], axis=1)


@dataclass(frozen=True)
class SpatialCovarianceModel:
    """The spatial covariances that apply from sample `start` on."""

    spatial: SpatialModel
    destinations: tuple[int, ...]  # each source's output, or -1; optionally, then the residual's
    references: tuple[int, ...]  # per output
    start: int = 0
    passthrough_tracks: tuple[int, ...] = ()  # tracks that are copied bit for bit
    bypassed_outputs: tuple[int, ...] = ()  # outputs that are their reference channel, unfiltered

    @property
    def channel_count(self) -> int:
        return self.spatial.channel_count

    def route_sources(
        self, sources: Array, outputs: Array, output_count: int, references: Array
    ) -> SpatialCovarianceModel:
        """Route `sources` to `outputs`, at the channels `references`. Other outputs are silent."""
        output_by_source = dict(zip(sources.tolist(), outputs.tolist(), strict=True))
        destinations = tuple(output_by_source.get(source, -1) for source in self.destinations)
        all_references = _expand_references(references, outputs, output_count, self.channel_count)
        return SpatialCovarianceModel(self.spatial, destinations, all_references, self.start)


SeparationModel = DemixingModel | SpatialCovarianceModel


def _expand_references(
    references: Array, outputs: Array, output_count: int, channel_count: int
) -> tuple[int, ...]:
    expanded = np.minimum(np.arange(output_count), channel_count - 1)
    expanded[outputs] = references
    return tuple(expanded.tolist())


@dataclass(frozen=True)
class Preprocessing:
    """The steps that preceded the fit, which applying the model repeats.

    Echo paths, hum and reverberation vary with time, so each is estimated again from the recording
    at hand.
    """

    level_exponent: int = 0  # the fit saw the input times 2 ** level_exponent
    cancels_echo: bool = False
    hum: HumPolicy = "auto"
    dereverberates: bool = False


@dataclass(frozen=True)
class VoiceProfiles:
    """The named speakers of the fitted recording."""

    labels: tuple[str, ...]
    # (labels, VOICE_STATISTIC_COUNT): voiced frames and their log2 pitch sum, frames and MFCC sums
    statistics: Array
    covariance: Array  # (VOICE_MFCC_COUNT, VOICE_MFCC_COUNT): of the MFCCs within a speaker


@dataclass(frozen=True)
class Model:
    rate: int
    channels: int  # in the recording
    channel_indices: tuple[int, ...]  # indices of the channels that the sections apply to
    mixing: MixingType
    method: str
    sections: tuple[SeparationModel, ...]  # more than one if the mixing changed
    samples: int  # length of the fitted recording, which the sections' starts refer to
    tracks: bool = False
    preprocessing: Preprocessing = Preprocessing()
    voices: VoiceProfiles | None = None

    @property
    def sources(self) -> int:
        return len(self.sections[0].references)

    @property
    def filter(self) -> FilterType:
        is_fixed = all(isinstance(section, DemixingModel) for section in self.sections)
        return "fixed" if is_fixed else "adaptive"

    @property
    def required_exponent(self) -> int | None:
        """The level exponent that the filter assumes. A fixed filter is valid at any level."""
        return self.preprocessing.level_exponent if self.filter == "adaptive" else None

    def check_audio_format(self, rate: int, channel_count: int) -> None:
        if rate != self.rate:
            raise InputError(f"the model is for {self.rate} Hz, but the audio is at {rate} Hz")
        if channel_count != self.channels:
            raise InputError(
                f"the model is for {self.channels} channels, but the audio has {channel_count}"
            )
