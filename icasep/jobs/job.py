"""The description and the outcome of one job. Both are picklable, for worker processes."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, cast, get_args

from icasep.errors import UsageError
from icasep.guide import Guide, create_turn
from icasep.io.file_identity import STDIN, get_input_stem
from icasep.io.mixdown_formats import get_mixdown_format
from icasep.jobs.template import DEFAULT_NAME, NameTemplate
from icasep.settings import (
    Encoding,
    Layout,
    SampleFormat,
    Settings,
    check_types,
    format_flag,
    replace_none_with_defaults,
)
from icasep.time_range import TimeRange

type PathName = str | os.PathLike[str]
type Paths = PathName | Sequence[PathName]
type GuideSource = PathName | Iterable[tuple[float, float, str]] | Guide
type Status = Literal["done", "skipped", "failed"]
SIDECAR_OPTIONS = ("report", "activity", "save_model")
INPUT_FIELD, RESULT_FIELD = "{input}", "{result}"
DEFAULT_LOUDNESS_LUFS, MIN_LOUDNESS_LUFS, MAX_LOUDNESS_LUFS = -16.0, -50.0, -5.0


def convert_to_path(value: PathName) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise UsageError(f"expected a path, got {type(value).__name__}")
    return Path(value)


def convert_to_paths(value: Paths) -> tuple[Path, ...]:
    """Convert one path, or an iterable of paths."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(
        map(convert_to_path, cast(Iterable[PathName], value if is_collection else [value]))
    )


def convert_guide(value: GuideSource | None) -> Path | Guide | None:
    """Convert a path, or (start, end, label) turns in seconds."""
    if value is None or isinstance(value, Guide):
        return value
    if isinstance(value, str | os.PathLike):
        return Path(value)
    try:
        turns = tuple(
            create_turn(float(start), float(stop), str(label), f"guide[{index}]")
            for index, (start, stop, label) in enumerate(value)
        )
    except (TypeError, ValueError) as error:
        raise UsageError(f"guide takes a path, or (start, end, label) turns: {error}") from error
    return Guide(turns) if turns else None


def get_job_title(inputs: Sequence[Path], origin: Path | None) -> str:
    """Return the name of the track directory `origin`, or else the stem of the first input."""
    return os.path.basename(os.path.abspath(origin)) if origin else get_input_stem(inputs[0])


def is_shareable_path(path: Path) -> bool:
    """Return whether another process would open the same regular file through `path`."""
    is_descriptor = path == STDIN or str(path).startswith(("/dev/stdin", "/dev/fd/", "/proc/"))
    return not is_descriptor and os.path.isfile(path)


@dataclass(frozen=True, kw_only=True)
class Options:
    """How audio is read and results are stored."""

    format: SampleFormat = "float"
    name: str = DEFAULT_NAME  # output name template, with {n}, {input}, {track} and {label}
    guide: GuideSource | None = None
    align: bool = True  # synchronize the files of a multitrack recording
    force: bool = False
    skip_existing: bool = False
    html: bool = False
    report: Path | None = None  # path for a copy of the report
    activity: Path | None = None  # path for the source activity, as RTTM
    model: Path | None = None
    save_model: Path | None = None
    live: bool = False
    lookahead: float | None = None  # seconds
    raw: Layout | None = None  # the layout of headerless input
    streams: tuple[int, ...] | None = None  # 1-based audio stream numbers
    start: float | str | None = None  # seconds, or text such as "1:23.5"
    duration: float | str | None = None
    mixdown: Path | None = None  # may contain {input}, and start with {result}
    loudness: float | None = None  # of the mixdown, in LUFS

    def __post_init__(self) -> None:
        replace_none_with_defaults(self)
        if self.format not in (formats := get_args(SampleFormat)):
            raise UsageError(f"--format must be one of {', '.join(formats)}, not {self.format!r}")
        if self.force and self.skip_existing:
            raise UsageError("--force and --skip-existing are mutually exclusive")
        for name in ("model", "mixdown", *SIDECAR_OPTIONS):
            if (path := getattr(self, name)) is not None:
                object.__setattr__(self, name, convert_to_path(path))  # callers may pass a str
        object.__setattr__(self, "guide", convert_guide(self.guide))
        for name in SIDECAR_OPTIONS:
            if getattr(self, name) == Path("-"):
                raise UsageError(
                    f"{format_flag(name)} takes a file; --json prints the report on stdout"
                )
        check_types(self, lookahead=float, raw=Layout, streams=tuple, name=str, align=bool)
        NameTemplate(self.name, "")
        TimeRange.from_options(self.start, self.duration)
        self._check_mixdown()
        if (streams := self.streams) is not None and (
            min(streams, default=0) < 1 or len(set(streams)) < len(streams)
        ):
            raise UsageError(f"--streams needs distinct stream numbers from 1, got {streams}")
        if raw := self.raw:
            check_types(raw, rate=int, channels=int)
            if raw.encoding not in get_args(Encoding) or not raw.channels or raw.channels < 1:
                raise UsageError(f"raw audio needs a known encoding and at least 1 channel: {raw}")

    def _check_mixdown(self) -> None:
        check_types(self, loudness=float)
        if self.mixdown is None:
            if self.loudness is not None:
                raise UsageError("--loudness applies only with --mixdown")
            return
        get_mixdown_format(self.mixdown)
        path = self.mixdown
        text = str(path.relative_to(RESULT_FIELD) if path.is_relative_to(RESULT_FIELD) else path)
        if field := re.search(r"\{\w*\}", text.replace(INPUT_FIELD, "")):
            raise UsageError(
                f"--mixdown accepts {INPUT_FIELD}, and {RESULT_FIELD}/ at its start, "
                f"but not {field[0]}"
            )
        if not MIN_LOUDNESS_LUFS <= self.target_lufs <= MAX_LOUDNESS_LUFS:
            raise UsageError(
                f"--loudness is in LUFS, from {MIN_LOUDNESS_LUFS:g} to {MAX_LOUDNESS_LUFS:g}, "
                f"not {self.loudness:g}"
            )

    @property
    def target_lufs(self) -> float:
        return DEFAULT_LOUDNESS_LUFS if self.loudness is None else float(self.loudness)

    @property
    def time_range(self) -> TimeRange:
        return TimeRange.from_options(self.start, self.duration)

    @property
    def sidecar_paths(self) -> list[Path]:
        return [path for name in SIDECAR_OPTIONS if (path := getattr(self, name))]

    @property
    def template(self) -> NameTemplate:
        return NameTemplate(self.name, ".flac" if self.format == "flac" else ".wav")

    def validate_for_directory(self, settings: Settings) -> None:
        """Reject the options that do not apply to a result directory."""
        if "{track}" in self.name and not settings.tracks:
            raise UsageError("{track} in --name needs --tracks")
        if settings.sources != 1 and not any(f in self.name for f in ("{n", "{track}", "{label}")):
            raise UsageError(
                "--name needs {n}, {track} or {label}, so that the output names differ"
            )
        if self.live or self.lookahead is not None:
            raise UsageError("--live and --lookahead are for streams, and need -o -")


@dataclass(frozen=True)
class Job:
    inputs: tuple[Path, ...]  # several inputs are the tracks of one recording
    output_directory: Path
    settings: Settings = field(default_factory=Settings)
    options: Options = field(default_factory=Options)
    origin: Path | None = None  # the track directory that `inputs` were listed from

    @property
    def title(self) -> str:
        return get_job_title(self.inputs, self.origin)

    @property
    def mixdown_path(self) -> Path | None:
        if (pattern := self.options.mixdown) is None:
            return None
        parts = [part.replace(INPUT_FIELD, self.title) for part in pattern.parts]
        if pattern.is_relative_to(RESULT_FIELD):
            return self.output_directory.joinpath(*parts[1:])
        return Path(*parts)

    def build_outcome(
        self, status: Status, report: dict[str, Any] | None = None, error: str | None = None
    ) -> Outcome:
        return Outcome(self.inputs, self.output_directory, status, report, error, self.origin)


@dataclass(frozen=True)
class Outcome:
    inputs: tuple[Path, ...]
    output: Path
    status: Status
    report: dict[str, Any] | None = None  # only if `status` is "done"
    error: str | None = None
    origin: Path | None = None  # the track directory that `inputs` were listed from
    stored_verdict: str | None = None  # of the existing result, if `status` is "skipped"

    @property
    def name(self) -> str:
        paths = [self.origin] if self.origin else self.inputs
        return " + ".join("stdin" if path == STDIN else str(path) for path in paths)

    @property
    def verdict(self) -> str | None:
        return self.report["verdict"] if self.report else self.stored_verdict
