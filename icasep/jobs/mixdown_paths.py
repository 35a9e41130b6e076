"""Decide where each job's mixdown goes, and whether it may be written there."""

import os
import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from icasep.errors import OutputError, UsageError
from icasep.io.atomic_write import check_file_writable, check_replaceable, translate_write_errors
from icasep.io.checksums import compute_file_checksum
from icasep.io.file_identity import get_file_identity, is_same_file
from icasep.io.staging import STAGING_SUFFIX
from icasep.jobs.job import INPUT_FIELD, RESULT_FIELD, Job
from icasep.jobs.manifest import INPUT_AUDIO_DIRECTORY, RESULT_PATTERN, Manifest


def assign_batch_mixdowns(jobs: Sequence[Job]) -> list[Job]:
    """A plain file name goes into each result directory. Raises if two outputs would collide."""
    if not jobs or (pattern := jobs[0].options.mixdown) is None:
        return list(jobs)
    if len(pattern.parts) == 1 and INPUT_FIELD not in pattern.name:
        options = replace(jobs[0].options, mixdown=RESULT_FIELD / pattern)
        jobs = [replace(job, options=options) for job in jobs]
    inputs = {get_file_identity(path): path for job in jobs for path in job.inputs}
    directories = {_normalize_path(job.output_directory): job for job in jobs}
    owners: dict[Path, Job] = {}
    for job in jobs:
        path = job.mixdown_path
        assert path is not None
        if (identity := get_file_identity(path)) and identity in inputs:
            raise UsageError(
                f"{inputs[identity]} is an input, and the mixdown of {job.inputs[0]} would "
                "overwrite it; use another --mixdown"
            )
        key = _normalize_path(path)
        if (other := owners.setdefault(key, job)) is not job:
            raise UsageError(
                f"{other.inputs[0]} and {job.inputs[0]} would share the mixdown {path}; "
                f"use {INPUT_FIELD} in --mixdown, or a plain file name for one in each result"
            )
        if (other := directories.get(key.parent, job)) is not job:
            raise UsageError(
                f"the mixdown {path} of {job.inputs[0]} would be in the result of "
                f"{other.inputs[0]}; use another --mixdown"
            )
    return list(jobs)


def drop_earlier_mixdowns(jobs: Sequence[Job], named_paths: Sequence[Path]) -> list[Job]:
    """A mixdown that a directory search finds is neither a recording nor a track."""
    paths = (Manifest(job.output_directory).mixdown_path for job in jobs)
    identities = {*map(get_file_identity, paths)} - {None, *map(get_file_identity, named_paths)}
    if not identities:
        return list(jobs)
    remaining = (
        replace(job, inputs=tuple(p for p in job.inputs if get_file_identity(p) not in identities))
        for job in jobs
    )
    return [job for job in remaining if job.inputs]


def is_mixdown_in_result(job: Job) -> bool:
    path = job.mixdown_path
    return path is not None and path.parent.resolve() == job.output_directory.resolve()


def is_mixdown_current(job: Job, manifest: Manifest) -> bool:
    """Return whether the existing result has the mixdown that `job` requests, if any."""
    if job.mixdown_path is None:
        return True
    is_same_target = manifest.mixdown.get("target_lufs") == job.options.target_lufs
    return is_same_target and is_same_file(job.mixdown_path, manifest.mixdown_path)


def check_mixdown_path(job: Job) -> None:
    """Without `force`, only the unmodified mixdown of the result itself may be replaced."""
    if (path := job.mixdown_path) is None:
        return
    options, manifest = job.options, Manifest(job.output_directory)
    directory, resolved = job.output_directory.resolve(), Path(os.path.realpath(path))
    if (
        directory.is_relative_to(resolved)
        or resolved.is_relative_to(directory / INPUT_AUDIO_DIRECTORY)
        or (resolved.parent == directory and RESULT_PATTERN.fullmatch(resolved.name.lower()))
        or any(part.lower().endswith(STAGING_SUFFIX) for part in resolved.parts)
        or any(each.resolve().is_relative_to(resolved) for each in options.sidecar_paths)
    ):
        raise OutputError(f"--mixdown {path} conflicts with the result's files")
    protected = [
        each for each in (*job.inputs, options.model, options.guide) if isinstance(each, Path)
    ]
    with translate_write_errors(path):
        is_unmodified = is_same_file(path, manifest.mixdown_path) and (
            path.is_file() and compute_file_checksum(path) == manifest.mixdown.get("checksum")
        )
    check_mixdown_target(path, options.force or is_unmodified, protected)


def check_mixdown_target(path: Path, force: bool, inputs: Sequence[Path]) -> None:
    check_replaceable(path, force, inputs)
    if os.path.exists(path) and not os.path.isfile(path):
        raise OutputError(f"cannot write {path}: a mixdown must be a regular file")
    check_file_writable(path)


def _normalize_path(path: Path) -> Path:
    """Return a key that is equal for paths that collide on Windows or macOS."""
    return Path(unicodedata.normalize("NFC", os.path.realpath(path)).casefold())
