"""The checks behind `--skip-existing`: is a result complete, and is it of these inputs?"""

import os
from itertools import zip_longest
from pathlib import Path
from typing import Any

from icasep.errors import OutputError
from icasep.io.checksums import InputMonitor, monitor_inputs
from icasep.io.file_identity import get_file_identity, is_same_file
from icasep.jobs.guides import compute_guide_checksum, load_job_guide
from icasep.jobs.job import Job, is_shareable_path
from icasep.jobs.manifest import INPUT_AUDIO_PATTERN, PAGE_NAME, Manifest
from icasep.jobs.mixdown_paths import is_mixdown_current

INPUT_FILES_KEY, INPUT_CHECKSUMS_KEY = "input_files", "input_checksums"
GUIDE_CHECKSUM_KEY = "guide_checksum"


def describe_inputs(job: Job, monitor: InputMonitor) -> dict[str, Any]:
    """Return the report entries that identify the inputs. Relative paths let the tree move."""
    paths = [
        get_relative_path(path, job.output_directory) if is_shareable_path(path) else None
        for path in job.inputs
    ]
    return {INPUT_FILES_KEY: paths, INPUT_CHECKSUMS_KEY: monitor.checksums}


def get_relative_path(path: Path, directory: Path) -> str:
    directory, path = directory.resolve(), path.resolve()
    if path.drive != directory.drive:
        return path.as_posix()
    return Path(os.path.relpath(path, directory)).as_posix()


def is_result_complete(job: Job, manifest: Manifest) -> bool:
    """Return whether every listed file, and every file that the options request, exists."""
    if not manifest.file_names or _has_new_tracks(job, manifest):
        return False
    if not is_mixdown_current(job, manifest):
        return False
    names = manifest.file_names
    if job.options.html and PAGE_NAME not in names:
        return False
    if not job.options.html:  # users may delete the page's input audio
        names = {name for name in names if not INPUT_AUDIO_PATTERN.fullmatch(name)}
    if not job.options.mixdown:  # and may move a mixdown away to publish it
        names = names - {manifest.mixdown.get("file")}
    expected_paths = [job.output_directory / name for name in names] + job.options.sidecar_paths
    return all(map(os.path.exists, expected_paths))


def _has_new_tracks(job: Job, manifest: Manifest) -> bool:
    return bool(job.origin) and 0 < len(manifest.get_strings(INPUT_FILES_KEY)) < len(job.inputs)


def check_same_inputs(job: Job, manifest: Manifest) -> None:
    """Raise if the existing result was computed from other audio. A pipe cannot be checked."""
    _check_input_paths(job, manifest)
    time_fields = job.options.time_range.report_fields
    if any((manifest.get_number(key) or 0) != (value or 0) for key, value in time_fields.items()):
        raise OutputError(
            f"the result in {job.output_directory} was written with another --start or "
            "--duration; use --force to replace the result, or another -o"
        )
    guide_checksum = compute_guide_checksum(load_job_guide(job))
    if guide_checksum not in (None, manifest.get_string(GUIDE_CHECKSUM_KEY)):
        raise OutputError(
            f"the result in {job.output_directory} was written with another guide, or none; "
            "use --force to replace the result, or another -o"
        )
    if _has_new_tracks(job, manifest):
        return
    if stored_checksums := manifest.get_strings(INPUT_CHECKSUMS_KEY):
        changed_paths = _find_changed_inputs(job, stored_checksums)
    else:  # earlier releases stored no checksums
        changed_paths = [
            path for path in filter(is_shareable_path, job.inputs) if manifest.is_older_than(path)
        ]
    if changed_paths:
        raise OutputError(
            f"{changed_paths[0]} changed after the result in {job.output_directory} was written; "
            "use --force to replace the result, or another -o"
        )


def _check_input_paths(job: Job, manifest: Manifest) -> None:
    for name, path in zip_longest(manifest.get_strings(INPUT_FILES_KEY), job.inputs):
        if not (name and get_file_identity(stored_path := job.output_directory / name)):
            continue
        # Adding a track to a directory, or removing one, shifts the indices of the others.
        candidates = job.inputs if job.origin else [path]
        if not any(is_same_file(stored_path, candidate) for candidate in candidates):
            raise OutputError(
                f"{job.output_directory} contains the result of another input, "
                f"{os.path.realpath(stored_path)}; use another -o"
            )


def _find_changed_inputs(job: Job, stored_checksums: list[str | None]) -> list[Path]:
    with monitor_inputs(job.inputs) as monitor:
        inputs = list(zip(job.inputs, monitor.checksums, strict=True))
    if job.origin and len(inputs) < len(stored_checksums):  # a track was removed
        return [path for path, checksum in inputs if checksum not in (None, *stored_checksums)]
    if len(inputs) != len(stored_checksums):
        return [inputs[-1][0]]
    return [
        path
        for (path, checksum), stored_checksum in zip(inputs, stored_checksums, strict=True)
        if checksum and stored_checksum and checksum != stored_checksum
    ]
