"""The Python API. Arrays are (samples, channels), as soundfile gives them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from io import TextIOBase
from pathlib import Path
from typing import IO, Any

import numpy as np

from icasep.arrays import Array
from icasep.errors import UsageError
from icasep.jobs.batch import run_jobs
from icasep.jobs.discovery import find_jobs, resolve_tracks
from icasep.jobs.guides import crop_guide, load_guide
from icasep.jobs.job import (
    GuideSource,
    Job,
    Options,
    Outcome,
    PathName,
    Paths,
    convert_to_path,
    convert_to_paths,
    get_job_title,
)
from icasep.jobs.template import DEFAULT_NAME
from icasep.jobs.to_directory import separate_to_directory
from icasep.mixdown.toneless_render import render_without_room_tone
from icasep.model import Model
from icasep.preprocess.offset_reader import select_time_range
from icasep.preprocess.reader import (
    ArrayReader,
    AudioReader,
    ChannelStack,
    DifferenceReader,
    check_rate,
    validate_audio_array,
)
from icasep.preprocess.request import Request
from icasep.progress import Progress, ignore_progress
from icasep.render.renderer import Turns
from icasep.report import Report
from icasep.separation import SeparationPlan, plan_separation
from icasep.settings import SampleFormat, Settings
lazy from icasep.jobs.array_saving import save_mixdown, save_result
lazy from icasep.jobs.to_stream import StreamJob

DEFAULT_SETTINGS, DEFAULT_OPTIONS = Settings(), Options()


@dataclass(frozen=True)
class Separation:
    sources: Array  # float32 (samples, sources)
    residual: Array | None  # (samples, channels), or (samples, 1) at a reference channel
    report: Report
    model: Model
    activity: Turns  # for each source, the (start, seconds) of each active interval
    # What `noise_reduction` added to each source and residual channel. A mixdown subtracts it.
    _room_tone: Array | None = field(default=None, repr=False, compare=False)

    @property
    def rate(self) -> int:
        return self.model.rate

    def save(
        self,
        directory: PathName,
        *,
        format: SampleFormat = "float",
        name: str = DEFAULT_NAME,
        force: bool = False,
    ) -> Report:
        """Write a result directory, as the command line does, and return its report."""
        options = Options(format=format, name=name, force=force)
        return save_result(
            self._build_reader(),
            self.activity,
            self.report,
            self.model,
            convert_to_path(directory),
            options,
        )

    def save_mixdown(
        self,
        path: PathName,
        *,
        loudness: float | None = None,
        force: bool = False,
        progress: Progress = ignore_progress,
    ) -> dict[str, Any]:
        """Write the levelled sum in the format of the suffix, and return its measurements."""
        target = convert_to_path(path)
        options = Options(mixdown=target, loudness=loudness, force=force)
        outputs = self._build_reader()
        if self._room_tone is not None:
            outputs = DifferenceReader(outputs, ArrayReader(self._room_tone, self.rate))
        return save_mixdown(outputs, self.activity, self.report, target, options, progress)

    def _build_reader(self) -> AudioReader:
        arrays = [self.sources] if self.residual is None else [self.sources, self.residual]
        return ChannelStack([ArrayReader(array, self.rate) for array in arrays])


def separate(
    audio: Array,
    rate: int,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    sources: int | None = None,
    guide: GuideSource | None = None,
    start: float | str | None = None,
    duration: float | str | None = None,
    progress: Progress = ignore_progress,
) -> Separation:
    """Separate (samples, channels) audio. `guide` is a path, or (start, end, label) turns."""
    settings = _merge_settings(settings, sources)
    options = Options(guide=guide, start=start, duration=duration)
    return _render_plan(_plan_array(audio, rate, settings, None, options, progress), progress)


def fit(
    audio: Array,
    rate: int,
    settings: Settings = DEFAULT_SETTINGS,
    *,
    sources: int | None = None,
    guide: GuideSource | None = None,
    start: float | str | None = None,
    duration: float | str | None = None,
    progress: Progress = ignore_progress,
) -> Model:
    """Fit a model without rendering any audio."""
    settings = _merge_settings(settings, sources)
    options = Options(guide=guide, start=start, duration=duration)
    return _plan_array(audio, rate, settings, None, options, progress).export_model()


def apply(
    model: Model,
    audio: Array,
    rate: int,
    *,
    reference: int | None = None,
    reduction: float | None = None,
    noise_reduction: float | None = None,
    dereverb: bool = False,
    guide: GuideSource | None = None,
    start: float | str | None = None,
    duration: float | str | None = None,
    progress: Progress = ignore_progress,
) -> Separation:
    """Separate audio with a model fitted on the same microphones at the same positions."""
    if not isinstance(model, Model):
        raise UsageError("apply takes a Model, from icasep.fit or icasep.load_model(path)")
    settings = Settings(
        reference=reference, reduction=reduction, noise_reduction=noise_reduction, dereverb=dereverb
    )
    options = Options(guide=guide, start=start, duration=duration)
    return _render_plan(_plan_array(audio, rate, settings, model, options, progress), progress)


def separate_file(
    path: Paths,
    output_directory: PathName,
    settings: Settings = DEFAULT_SETTINGS,
    options: Options = DEFAULT_OPTIONS,
    progress: Progress = ignore_progress,
    *,
    sources: int | None = None,
) -> Report:
    """Separate a file, or a list or directory of tracks, in constant memory."""
    settings = _merge_settings(settings, sources, options)
    inputs, origin = resolve_tracks(_convert_inputs(path), settings, options)
    return separate_to_directory(
        Job(inputs, convert_to_path(output_directory), settings, options, origin), progress
    )


def separate_to_stream(
    path: Paths,
    output: IO[bytes],
    settings: Settings = DEFAULT_SETTINGS,
    options: Options = DEFAULT_OPTIONS,
    on_report: Callable[[Report], None] = lambda report: None,
    progress: Progress = ignore_progress,
    *,
    sources: int | None = None,
) -> None:
    """Write a WAV stream with a channel per source. A pipe, or "-", is separated in one pass.

    The report is passed to `on_report`, which is also called if the stream is interrupted.
    """
    settings = _merge_settings(settings, sources, options)
    if options.mixdown:
        raise UsageError("--mixdown needs a result directory, not -o -")
    if isinstance(output, TextIOBase) or not hasattr(output, "seekable"):
        raise UsageError('the output must be an open binary file, as from open(path, "wb")')
    inputs, origin = resolve_tracks(_convert_inputs(path), settings, options)
    StreamJob(inputs, get_job_title(inputs, origin), output, settings, options, on_report).run(
        progress
    )


class Batch:
    """Files and directories to separate under `output`. Iteration runs them, yielding outcomes."""

    def __init__(
        self,
        paths: Paths,
        output: PathName,
        settings: Settings = DEFAULT_SETTINGS,
        options: Options = DEFAULT_OPTIONS,
        *,
        sources: int | None = None,
        jobs: int | None = None,
        scheduler: str | None = None,
        progress: Progress = ignore_progress,
    ) -> None:
        settings = _merge_settings(settings, sources, options)
        if jobs is not None and not (isinstance(jobs, int) and jobs > 0):
            raise UsageError(f"jobs must be 1 or more, not {jobs!r}")
        inputs = _convert_inputs(paths) if settings.tracks else convert_to_paths(paths)
        self._jobs, self._failures = find_jobs(inputs, convert_to_path(output), settings, options)
        self._worker_count, self._scheduler = jobs, scheduler
        self.progress = progress  # of each job that runs in this process

    def __len__(self) -> int:
        return len(self._jobs) + len(self._failures)

    def __iter__(self) -> Iterator[Outcome]:
        yield from self._failures
        yield from run_jobs(self._jobs, self._worker_count, self._scheduler, self.progress)


def _convert_inputs(value: Paths) -> tuple[Path, ...]:
    if not (paths := convert_to_paths(value)):
        raise UsageError("the list of inputs is empty")
    return paths


def _merge_settings(
    settings: Settings, sources: int | None, options: Options = DEFAULT_OPTIONS
) -> Settings:
    """Check the types of the arguments, and apply the keyword `sources`."""
    for value, expected_type in ((settings, Settings), (options, Options)):
        if not isinstance(value, expected_type):
            raise UsageError(
                f"expected icasep.{expected_type.__name__}, got {type(value).__name__}"
            )
    if sources is None:
        return settings
    if settings.sources not in (None, sources):
        raise UsageError(f"sources={sources!r} contradicts Settings(sources={settings.sources})")
    return replace(settings, sources=sources)


def _plan_array(
    audio: Array,
    rate: int,
    settings: Settings,
    model: Model | None,
    options: Options,
    progress: Progress,
) -> SeparationPlan:
    check_rate(rate)
    time_range = options.time_range
    recording = select_time_range(ArrayReader(validate_audio_array(audio), int(rate)), time_range)
    request = Request(settings, model, crop_guide(load_guide(options.guide), time_range))
    plan = plan_separation(recording, request, progress)
    plan.report |= time_range.report_fields
    return plan


def _render_plan(plan: SeparationPlan, progress: Progress) -> Separation:
    model = plan.export_model()
    outputs = np.empty((model.sources + plan.residual_channel_count, model.samples), np.float32)
    offset = 0
    for block in plan.render_blocks(progress):
        outputs[:, offset : offset + block.shape[1]] = block
        offset += block.shape[1]
    residual = outputs[model.sources :].T if plan.residual_channel_count else None
    room_tone = None
    if plan.output_spec.adds_room_tone:
        room_tone, offset = outputs.T.copy(), 0
        for block in render_without_room_tone(plan, progress):
            room_tone[offset : offset + len(block)] -= block
            offset += len(block)
    return Separation(
        outputs[: model.sources].T, residual, plan.report, model, plan.turns, room_tone
    )
