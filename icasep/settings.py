"""Separation settings, validated once for both the API and the command line."""

from dataclasses import MISSING, dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, get_args, get_origin, get_type_hints

from icasep.catalog import METHODS, Method, MixingType, get_default_method
from icasep.errors import UsageError

Mixing = Literal["auto", "instant", "room"]
Filter = Literal["auto", "fixed", "adaptive"]
# The first value of each of these is its default.
SwitchRule = Literal["stability", "kurtosis"]
Learning = Literal["online", "batch"]
ScoreName = Literal["logistic", "tanh", "cube"]
Gradient = Literal["natural", "ordinary"]
Contrast = Literal["logcosh", "gaussian", "cubic"]
Extraction = Literal["symmetric", "deflating"]

MAX_CHANNELS, MAX_FILE_CHANNELS = 64, 256  # selected for separation, and in the input
MAX_ROOM_CHANNELS = 16
MAX_ADAPTIVE_SOURCES = 16
MIN_RATE_HZ, MAX_RATE_HZ = 1_000, 384_000
MIN_WINDOW_SECONDS, MAX_WINDOW_SECONDS = 0.008, 4.1
MAX_LAGS = 1000
RESERVED_FILENAME_CHARACTERS = '/\\:*?"<>|'
RENDER_OPTIONS = ("reference", "tracks", "reduction", "noise_reduction", "dereverb")
METHOD_OPTIONS = sorted({*method.options for method in METHODS.values()})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """None selects the default of any field. Channels are numbered from 1."""

    sources: int | None = None
    mixing: Mixing = "auto"
    filter: Filter = "auto"
    reduction: float | None = None  # maximum attenuation of bleed and noise, in dB
    noise_reduction: float | None = None  # maximum attenuation of noise alone, in dB
    dereverb: bool = False
    method: str | None = None
    refine: bool | None = None
    reference: int | None = None
    channels: tuple[int, ...] | None = None
    tracks: bool = False  # each channel is the close microphone of one source
    window: float | None = None  # STFT window for room mixing, in seconds
    switch: SwitchRule | None = None
    learning: Learning | None = None
    score: ScoreName | None = None
    gradient: Gradient | None = None
    step: float | None = None  # fixed learning rate of the plain Infomax update
    contrast: Contrast | None = None
    extraction: Extraction | None = None
    lags: tuple[int, ...] | None = None  # in samples
    lag_zero: bool | None = None

    def __post_init__(self) -> None:
        replace_none_with_defaults(self)
        check_types(self, sources=int, reference=int, window=float, step=float, reduction=float)
        check_types(self, refine=bool, tracks=bool, lag_zero=bool, channels=tuple, lags=tuple)
        check_types(self, noise_reduction=float, dereverb=bool)
        self._check_choices()
        self._check_ranges()
        self._check_method()
        self._check_variant()

    @property
    def mixing_type(self) -> MixingType | None:
        """The mixing type that `method` or `mixing` specifies, or None if it is to be estimated."""
        if self.method:
            return METHODS[self.method].mixing
        return None if self.mixing == "auto" else self.mixing

    @property
    def fixed_filter_flag(self) -> str | None:
        """The flag of the first option that is set and requires a fixed filter."""
        names = ("method", "refine", "window", *METHOD_OPTIONS)
        return next((format_flag(name) for name in names if getattr(self, name) is not None), None)

    def resolve_filter(self, channel_count: int) -> Filter:
        """The filter type that the options require, or "auto" if either is possible."""
        if self.filter != "auto":
            return self.filter
        if self.fixed_filter_flag:
            return "fixed"
        return "adaptive" if (self.sources or 0) > channel_count else "auto"

    def resolve_method(self, mixing_type: MixingType) -> Method:
        return METHODS[self.method] if self.method else get_default_method(mixing_type)

    @property
    def is_refinement_enabled(self) -> bool:
        if self.refine is None:
            return self.resolve_method("instant") == get_default_method("instant")
        return self.refine

    def resolve_variant(self, method: Method) -> dict[str, str]:
        """The value, or the default, of each enumerated option of `method`."""
        names = (name for name in method.options if name in CHOICES)
        return {name: getattr(self, name) or CHOICES[name][0] for name in names}

    def check_with_model(self) -> None:
        """Reject fitting options, because a saved model leaves only rendering to configure."""
        for field in fields(self):
            if field.name not in RENDER_OPTIONS and getattr(self, field.name) != field.default:
                raise UsageError(f"{format_flag(field.name)} does not apply with --model")

    def _check_choices(self) -> None:
        for name, allowed in CHOICES.items():
            if (value := getattr(self, name)) not in (None, *allowed):
                raise UsageError(
                    f"{format_flag(name)} must be one of {', '.join(allowed)}, not {value!r}"
                )

    def _check_ranges(self) -> None:
        for name in ("sources", "reference"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UsageError(f"{format_flag(name)} must be 1 or more, not {value}")
        if self.window is not None and not MIN_WINDOW_SECONDS <= self.window <= MAX_WINDOW_SECONDS:
            raise UsageError(
                f"--window is in seconds, from {MIN_WINDOW_SECONDS} to {MAX_WINDOW_SECONDS}, "
                f"not {self.window}"
            )
        for name in ("reduction", "noise_reduction"):
            if (value := getattr(self, name)) is not None and not value >= 0:
                raise UsageError(f"{format_flag(name)} is in dB, from 0 up, not {value}")
        if (channels := self.channels) is not None:
            min_count = 1 if self.dereverb else 2
            if len(channels) < min_count or len(set(channels)) < len(channels) or min(channels) < 1:
                raise UsageError(
                    "--channels needs two or more different channels, counted from 1, "
                    f"not {','.join(map(str, channels))}"
                )
            if self.reference not in (None, *channels):
                raise UsageError(f"--reference {self.reference} is not among --channels")

    def _check_method(self) -> None:
        if self.filter == "adaptive" and self.fixed_filter_flag:
            raise UsageError(
                f"{self.fixed_filter_flag} is for a fixed filter, not --filter adaptive"
            )
        if self.method and self.mixing not in ("auto", self.mixing_type):
            raise UsageError(
                f"--method {self.method} is for {self.mixing_type} mixing, not {self.mixing}"
            )
        if self.mixing_type == "instant" and self.window is not None:
            raise UsageError("--window applies only to room mixing")
        if self.mixing_type == "room" and self.refine is not None:
            raise UsageError("--refine and --no-refine apply only to instant mixing")
        method = self.resolve_method(self.mixing_type or "instant")
        for name in METHOD_OPTIONS:
            if getattr(self, name) is not None and name not in method.options:
                raise UsageError(f"{format_flag(name)} does not apply to the method {method.name}")

    def _check_variant(self) -> None:
        if self.step is not None and not 0 < self.step <= 1:
            raise UsageError(f"--step must be over 0 and at most 1, not {self.step}")
        if (lags := self.lags) is None:
            return
        if not 0 < len(set(lags)) == len(lags) <= MAX_LAGS:
            raise UsageError(f"--lags needs from 1 to {MAX_LAGS} different lags")
        if min(lags) < 1:
            raise UsageError("--lags are in samples, from 1; --lag-zero stands for lag 0")
        min_lag_count = 2 if self.lag_zero is False else 1
        if len(lags) < min_lag_count:
            raise UsageError("--no-lag-zero needs two or more --lags, one of which replaces lag 0")
        if self.method == "amuse" and len(lags) > min_lag_count:
            raise UsageError("amuse takes one lag, or two with --no-lag-zero; sobi takes more")


CHOICES: dict[str, tuple[str, ...]] = {"method": tuple(METHODS)} | {
    name: get_args(option)
    for name, hint in get_type_hints(Settings).items()
    for option in (hint, *get_args(hint))
    if get_origin(option) is Literal
}


def replace_none_with_defaults(record: Any) -> None:
    """Set each field of a frozen dataclass that is None to its default, if it has one."""
    for field in fields(record):
        if getattr(record, field.name) is None and field.default is not MISSING:
            object.__setattr__(record, field.name, field.default)


def check_types(record: Any, **field_types: type) -> None:
    """Reject fields of the wrong type. Convert numpy values to built-ins, and lists to tuples."""
    for name, field_type in field_types.items():
        if (value := getattr(record, name)) is None:
            continue
        converted = value.tolist() if hasattr(value, "tolist") else value
        if field_type is tuple:
            is_valid = isinstance(converted, tuple | list | range) and all(
                isinstance(item, Integral) for item in converted
            )
            if is_valid:
                converted = tuple(map(int, converted))
        else:
            is_valid = isinstance(converted, Real if field_type is float else field_type)
        if not is_valid:
            expected = "a sequence of int" if field_type is tuple else field_type.__name__
            raise UsageError(f"{name} takes {expected}, not {value!r}")
        object.__setattr__(record, name, converted)


def format_method(report: dict[str, Any]) -> str:
    """The method name in `report`, followed by its non-default options."""
    options = []
    for name, value in report.get("variant", {}).items():
        if name == "lags":
            lags = ", ".join(map(str, value))
            options.append(f"{len(value)} lags" if len(value) > 4 else f"lags {lags}")
        elif name == "lag_zero":
            if not value:
                options.append("no lag 0")
        elif name not in CHOICES or value != CHOICES[name][0]:
            options.append(f"{name} {value}")
    return f"{report['method']} [{', '.join(options)}]" if options else str(report["method"])


def format_flag(field: str) -> str:
    """The command-line flag of a field name."""
    return "--" + field.replace("_", "-")


SampleFormat = Literal["float", "pcm16", "pcm24", "same", "flac"]
Encoding = Literal[
    "u8", "s16le", "s16be", "s24le", "s24be", "s32le", "s32be", "s64le", "s64be",
    "f32le", "f32be", "f64le", "f64be", "alaw", "mulaw",
]  # fmt: skip


@dataclass(frozen=True)
class Layout:
    """The format of interleaved PCM. The encodings have ffmpeg's names."""

    encoding: Encoding
    rate: int
    channels: int
    # 24 bits in the low or the high bytes of 32, or floats whose full scale is 32768.
    quirk: Literal["low 24", "high 24", "16.8"] | None = None

    @property
    def bytes_per_sample(self) -> int:
        """Bytes per sample."""
        return int(self.encoding[1:3]) // 8 if self.encoding.endswith("e") else 1

    @property
    def bytes_per_frame(self) -> int:
        """Bytes per frame: one sample of every channel."""
        return self.bytes_per_sample * self.channels
