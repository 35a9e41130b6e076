"""Expand input paths into jobs, each with its own result directory."""

import os
import re
from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from pathlib import Path

from icasep.errors import InputError, UsageError
from icasep.io.file_identity import get_file_identity, get_input_stem, is_same_file
from icasep.jobs.guides import check_batch_guide
from icasep.jobs.job import Job, Options, Outcome, get_job_title
from icasep.jobs.manifest import INPUT_AUDIO_DIRECTORY, Manifest
from icasep.jobs.media_suffixes import MEDIA_SUFFIXES, RAW_SUFFIXES
from icasep.jobs.mixdown_paths import assign_batch_mixdowns, drop_earlier_mixdowns
from icasep.jobs.results import is_output_name
from icasep.jobs.resume import is_result_complete
from icasep.settings import Settings


def find_jobs(
    paths: Sequence[Path], output_root: Path, settings: Settings, options: Options
) -> tuple[list[Job], list[Outcome]]:
    """Return the jobs, and a failure for each directory that is unreadable or has no audio."""
    options.validate_for_directory(settings)
    check_output_directory_name(
        output_root, "; for one file with a channel per source, use -o - > FILE.wav"
    )
    jobs: dict[Path, Job] = {}
    failures: list[Outcome] = []
    generate_jobs = _generate_track_jobs if settings.tracks else _generate_file_jobs
    found_jobs = list(generate_jobs(paths, Job((), output_root, settings, options), failures))
    if has_directory := any(map(os.path.isdir, paths)):
        found_jobs = drop_earlier_mixdowns(found_jobs, paths)
    for job in found_jobs:
        existing_job = jobs.setdefault(job.output_directory, job)
        first, second = (item.origin or item.inputs[0] for item in (existing_job, job))
        if os.path.realpath(first) != os.path.realpath(second):
            raise UsageError(
                f"{first} and {second} would share the result directory {job.output_directory}; "
                "rename one, or run them with different -o"
            )
    if len(jobs) > 1 and options.sidecar_paths:
        raise UsageError(
            "--report, --activity and --save-model name one file, so they take one input"
        )
    check_batch_guide(list(jobs.values()))
    if len(jobs) > 1 and (options.force or options.skip_existing):
        _check_no_input_overwritten(list(jobs.values()))
    # A directory is a batch even if it holds one recording, unless it is that recording's tracks.
    if len(jobs) + len(failures) > 1 or (has_directory and not settings.tracks):
        return assign_batch_mixdowns(list(jobs.values())), failures
    return list(jobs.values()), failures


def _generate_file_jobs(
    paths: Sequence[Path], base_job: Job, failures: list[Outcome]
) -> Iterator[Job]:
    output_root = base_job.output_directory
    for path in paths:
        if not os.path.isdir(path):
            directory = output_root / get_input_stem(path)
            yield replace(base_job, inputs=(path,), output_directory=directory)
            continue
        for file in _find_audio_files(path, _get_suffixes(base_job.options), output_root, failures):
            directory = output_root / file.parent.relative_to(path) / get_input_stem(file)
            yield replace(base_job, inputs=(file,), output_directory=directory)


def _generate_track_jobs(
    paths: Sequence[Path], base_job: Job, failures: list[Outcome]
) -> Iterator[Job]:
    output_root = base_job.output_directory
    for group in [[path] for path in paths] if all(map(os.path.isdir, paths)) else [paths]:
        try:
            files, origin = resolve_tracks(group, base_job.settings, base_job.options)
        except InputError as error:
            # A shell's `*` also matches the output directory.
            if not (len(paths) > 1 and is_same_file(group[0], output_root)):
                failures.append(Outcome((group[0],), output_root, "failed", error=str(error)))
        else:
            directory = output_root / get_job_title(files, origin)
            yield replace(base_job, inputs=files, output_directory=directory, origin=origin)


def resolve_tracks(
    paths: Sequence[Path], settings: Settings, options: Options
) -> tuple[tuple[Path, ...], Path | None]:
    """Return the files of one recording, and the directory that they were listed from, if any."""
    if not (settings.tracks and (directories := list(filter(os.path.isdir, paths)))):
        return tuple(paths), None
    directory = directories[0]
    if files := [path for path in paths if path not in directories]:
        raise UsageError(
            f"--tracks takes files or directories, not both: {directory} is a directory "
            f"and {files[0]} is not"
        )
    if len(paths) > 1:
        raise UsageError(f"each directory is one recording; expected 1, got {len(paths)}")
    try:
        names = set(os.listdir(directory)) - Manifest(directory).file_names
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from error
    sorted_names = sorted(names, key=_get_natural_sort_key)
    if not (tracks := _filter_audio_files(directory, sorted_names, _get_suffixes(options))):
        has_subdirectories = any(os.path.isdir(directory / name) for name in names)
        hint = f"; for its subdirectories, use {directory / '*'}" if has_subdirectories else ""
        raise InputError(f"the directory contains no audio files to use as tracks{hint}")
    return tuple(tracks), directory


def _get_natural_sort_key(name: str) -> tuple[list[str], str]:
    """Sort case-insensitively, and track 2 before track 10."""
    parts = re.split(r"([0-9]+)", Path(name).stem.casefold())
    parts[1::2] = (digits.zfill(255) for digits in parts[1::2])
    return parts, name


def _get_suffixes(options: Options) -> Set[str]:
    return RAW_SUFFIXES if options.raw else MEDIA_SUFFIXES


def _filter_audio_files(directory: Path, names: Sequence[str], suffixes: Set[str]) -> list[Path]:
    """Drop hidden files, and FIFOs, which would block. Keep broken links, to report them."""
    paths = (directory / name for name in names if not name.startswith("."))
    audio_paths = (path for path in paths if path.suffix.lower() in suffixes)
    return [path for path in audio_paths if os.path.isfile(path) or not os.path.exists(path)]


def check_output_directory_name(output_directory: Path, hint: str = "") -> None:
    if output_directory.suffix.lower() in MEDIA_SUFFIXES and not os.path.isdir(output_directory):
        raise UsageError(
            f"-o names a directory for the results, not a file like {output_directory}{hint}"
        )


def _check_no_input_overwritten(jobs: list[Job]) -> None:
    """Each job checks its own inputs. This checks each job's outputs against all inputs."""
    inputs = {get_file_identity(path): path for job in jobs for path in job.inputs}
    for job in jobs:
        directory, manifest = job.output_directory, Manifest(job.output_directory)
        if not job.options.force and is_result_complete(job, manifest):
            continue
        for path in (*directory.glob("*"), *directory.glob(f"{INPUT_AUDIO_DIRECTORY}/*")):
            name = path.relative_to(directory).as_posix()
            is_replaced = name in manifest.file_names or is_output_name(job.options, name)
            if is_replaced and (identity := get_file_identity(path)) and identity in inputs:
                raise UsageError(
                    f"{inputs[identity]} is an input, and the result of {job.inputs[0]} would "
                    "overwrite it; use another -o"
                )


def _find_audio_files(
    root: Path, suffixes: Set[str], output_root: Path, failures: list[Outcome]
) -> Iterator[Path]:
    """Yield the audio files under `root`, except hidden files and icasep's own results."""

    def add_failure(path: Path, message: str) -> None:
        failures.append(Outcome((path,), output_root, "failed", error=message))

    def handle_walk_error(error: OSError) -> None:
        add_failure(Path(error.filename), f"cannot read it: {error.strerror}")

    has_audio, initial_failure_count = False, len(failures)
    visited_directories: set[str] = set()
    result_paths: set[Path] = set()
    for directory, subdirectories, names in root.walk(
        on_error=handle_walk_error, follow_symlinks=True
    ):
        visited_directories.add(os.path.realpath(directory))
        subdirectories[:] = [
            name
            for name in sorted(subdirectories)
            if not name.startswith(".")
            and os.path.realpath(directory / name) not in visited_directories
        ]
        result_paths |= {directory / name for name in Manifest(directory).file_names}
        for path in _filter_audio_files(directory, sorted(names), suffixes):
            if path not in result_paths:
                has_audio = True
                yield path
    if not (has_audio or result_paths) and len(failures) == initial_failure_count:
        add_failure(root, "the directory contains no audio files")
