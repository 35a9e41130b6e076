"""Validate the settings against a header, before any audio is read."""

from dataclasses import dataclass, replace

from icasep.catalog import MixingType
from icasep.errors import InputError
from icasep.guide import Guide
from icasep.model import Model
from icasep.preprocess.reader import check_rate
from icasep.settings import MAX_ADAPTIVE_SOURCES, MAX_CHANNELS, MAX_ROOM_CHANNELS, Settings

MAX_TRACKS = 32  # on close microphones, with an adaptive filter
MIN_SAMPLES = 512  # to fit or evaluate a model on


@dataclass(frozen=True)
class Request:
    settings: Settings
    model: Model | None = None  # to apply, instead of fitting one
    guide: Guide | None = None

    def __post_init__(self) -> None:
        """A model that was fitted after dereverberation needs it again."""
        if self.model and self.model.preprocessing.dereverberates:
            object.__setattr__(self, "settings", replace(self.settings, dereverb=True))

    @property
    def mixing_type(self) -> MixingType | None:
        """The mixing type, or None if it is to be detected."""
        return self.model.mixing if self.model else self.settings.mixing_type

    @property
    def is_tracks(self) -> bool:
        return self.model.tracks if self.model else self.settings.tracks

    def select_channels(self, rate: int, channel_count: int) -> tuple[tuple[int, ...], int | None]:
        """Return the selected channels, from 0, and the index of the reference among them."""
        settings = self.settings
        check_rate(rate)
        if self.model:
            settings.check_with_model()
            self.model.check_audio_format(rate, channel_count)
        selected = (
            self.model.channel_indices
            if self.model
            else _select_channels(channel_count, settings.channels)
        )
        if len(selected) > 1 or not accepts_mono(settings):
            _check_channel_count(len(selected), settings)
        if settings.reference is None:
            return selected, None
        if settings.reference - 1 not in selected:
            raise InputError(
                f"--reference {settings.reference} is not one of the "
                f"{len(selected)} channels in use"
            )
        return selected, selected.index(settings.reference - 1)


def accepts_mono(settings: Settings) -> bool:
    """One channel cannot be separated, but its one source can be dereverberated."""
    return settings.dereverb and settings.sources in (None, 1)


def _select_channels(
    channel_count: int, channel_numbers: tuple[int, ...] | None
) -> tuple[int, ...]:
    if channel_numbers is None:
        return tuple(range(channel_count))
    if max(channel_numbers) > channel_count:
        raise InputError(
            f"there is no channel {max(channel_numbers)}: the audio has {channel_count}"
        )
    return tuple(sorted(number - 1 for number in channel_numbers))


def _check_channel_count(channel_count: int, settings: Settings) -> None:
    if channel_count < 2:
        hint = "" if settings.tracks else " (for a file per microphone, use --tracks)"
        if not settings.dereverb:
            hint += "; to only remove its reverberation, use --dereverb"
        raise InputError(f"the audio is mono; separating needs two channels or more{hint}")
    if channel_count > MAX_CHANNELS:
        raise InputError(
            f"the audio has {channel_count} channels; the limit is {MAX_CHANNELS}, "
            "so select some with --channels"
        )
    source_count, filter_type = settings.sources or 1, settings.resolve_filter(channel_count)
    if settings.tracks and source_count > channel_count:
        raise InputError(
            f"--tracks gives each track one source, and there are only {channel_count}"
        )
    if filter_type == "fixed" and source_count > channel_count:
        raise InputError(
            f"with {settings.fixed_filter_flag or '--filter fixed'}, {source_count} sources need "
            f"as many channels, and there are {channel_count}"
        )
    if filter_type == "adaptive" and source_count > MAX_ADAPTIVE_SOURCES:
        raise InputError(f"an adaptive filter supports up to {MAX_ADAPTIVE_SOURCES} sources")
    if settings.mixing_type == "room" or filter_type == "adaptive":
        check_room_channel_count(channel_count, settings.tracks and filter_type != "fixed")


def check_room_channel_count(channel_count: int, tracks: bool = False) -> None:
    if channel_count > (limit := MAX_TRACKS if tracks else MAX_ROOM_CHANNELS):
        raise InputError(
            f"rooms and adaptive filters support up to {limit} channels, and there "
            f"are {channel_count}; select some with --channels"
        )
