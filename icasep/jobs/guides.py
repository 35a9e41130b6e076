"""Find the guide of a job, and keep a user's labels when a result is replaced."""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from itertools import count
from pathlib import Path

from icasep.errors import InputError, UsageError
from icasep.guide import Guide, GuideTurn
from icasep.io.checksums import compute_text_checksum
from icasep.io.file_identity import is_same_file
from icasep.io.guides import read_guide_turns
from icasep.io.rttm import sanitize_field
from icasep.jobs.job import INPUT_FIELD, GuideSource, Job, convert_guide
from icasep.jobs.manifest import ACTIVITY_NAME, LABELS_NAME, Manifest
from icasep.messages.diagnostic import Diagnostic
from icasep.time_range import TimeRange


def load_job_guide(job: Job) -> Guide | None:
    return crop_guide(_load_whole_guide(job), job.options.time_range)


def crop_guide(guide: Guide | None, time_range: TimeRange) -> Guide | None:
    """Convert the times of the whole recording to those of a part, which may have no turns."""
    if guide is None or not time_range.is_partial:
        return guide
    start, stop = time_range.start, time_range.stop
    turns = tuple(
        turn._replace(start=max(turn.start - start, 0.0), stop=min(turn.stop, stop) - start)
        for turn in guide.turns
        if turn.stop > start and turn.start < stop
    )
    return Guide(turns) if turns else None


def _load_whole_guide(job: Job) -> Guide | None:
    if (path := get_guide_path(job)) is None:
        return load_guide(job.options.guide)
    turns = read_guide_turns(path)
    # Loose track files have no name in common, and a guide found by its name needs no file id.
    accepts_any_id = path != job.options.guide or (bool(job.inputs[1:]) and not job.origin)
    if accepts_any_id and len(turns) == 1:
        return _join_turns(turns.values())
    file_ids = {None, sanitize_field(job.title), sanitize_field(job.inputs[0].name)}
    if file_ids.isdisjoint(turns):
        file_id, (first, *_) = next(iter(turns.items()))
        raise InputError(
            f"{first.location}: the file id is {file_id!r}, and no line has the expected "
            f"{sanitize_field(job.title)!r}"
        )
    return _join_turns(each for file_id, each in turns.items() if file_id in file_ids)


def load_guide(source: GuideSource | None) -> Guide | None:
    """Load the guide of audio that has no name, so a file must be of one recording."""
    if not isinstance(guide := convert_guide(source), Path):
        return guide
    first, *others = read_guide_turns(guide).values()
    if others:
        raise InputError(f"{others[0][0].location}: a second file id, expected one recording")
    return _join_turns([first])


def get_guide_path(job: Job) -> Path | None:
    """A path with {input} is relative to the directory of the job's input."""
    if not isinstance(path := job.options.guide, Path):
        return None
    if INPUT_FIELD not in str(path):
        return path
    return job.inputs[0].parent / str(path).replace(INPUT_FIELD, job.title)


def check_batch_guide(jobs: Sequence[Job]) -> None:
    """Reject a guide that would apply the same turns to several recordings."""
    if len(jobs) < 2 or (guide := jobs[0].options.guide) is None:
        return
    if isinstance(guide, Path) and (INPUT_FIELD in str(guide) or _has_file_ids(guide)):
        return
    raise UsageError(
        "with several inputs, --guide takes RTTM with a file id for each, or a pattern such as "
        "'{input}.txt' for a guide beside each"
    )


def compute_guide_checksum(guide: Guide | None) -> str | None:
    if guide is None:
        return None
    return compute_text_checksum(json.dumps([turn[:3] for turn in guide.turns]))


def back_up_guides(job: Job, draft_directory: Path) -> list[Diagnostic]:
    """Copy the guide, and edited labels, if the result replaces them. No manifest lists a copy."""
    directory, guide_path, diagnostics = job.output_directory, get_guide_path(job), []
    manifest = Manifest(directory)
    for path in filter(Path.is_file, (directory / LABELS_NAME, directory / ACTIVITY_NAME)):
        is_edited = path.name == LABELS_NAME and (
            path.name not in manifest.file_names or manifest.is_file_modified(path.name)
        )
        if is_edited or (guide_path and is_same_file(path, guide_path)):
            names = (f"guide_{number}{path.suffix}" for number in count(1))
            name = next(name for name in names if not os.path.lexists(directory / name))
            shutil.copyfile(path, draft_directory / name)
            diagnostics.append(Diagnostic("guide_backed_up", original=path.name, backup=name))
    return diagnostics


def _has_file_ids(path: Path) -> bool:
    return None not in read_guide_turns(path)


def _join_turns(groups: Iterable[list[GuideTurn]]) -> Guide:
    return Guide(tuple(turn for group in groups for turn in group))
