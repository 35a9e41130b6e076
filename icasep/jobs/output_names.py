"""Build the file names of the outputs, and reject names that collide."""

import os
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from icasep.errors import OutputError
from icasep.io.atomic_write import MAX_FILENAME_BYTES, check_replaceable
from icasep.jobs.job import Job
from icasep.jobs.manifest import RESIDUAL_STEM, Manifest
from icasep.jobs.mixdown_paths import is_mixdown_in_result
from icasep.report import number_outputs
from icasep.settings import RESERVED_FILENAME_CHARACTERS

MAX_LABEL_BYTES = 100
UNSAFE_CHARACTER_PATTERN = re.compile(rf"[{re.escape(RESERVED_FILENAME_CHARACTERS)}]|^[.-]|[. ]$")
WINDOWS_DEVICE_PATTERN = re.compile(r"(con|prn|aux|nul|com\d|lpt\d) *(\.|$)", re.IGNORECASE)


def build_output_names(
    job: Job,
    track_names: Sequence[str],
    reference_channels: Sequence[int],
    per_track: bool,
    labels: Sequence[str] = (),
) -> list[str]:
    """Return a name for each output. With `per_track`, {n} is the number of the output's track."""
    numbers = number_outputs(reference_channels, per_track)
    stems = _convert_to_stems(labels or [f"source_{number}" for number in numbers])
    keys = [_normalize_name(name) for name in track_names]
    tracks = [
        f"{name}_{number}" if keys.count(_normalize_name(name)) > 1 else name
        for number, name in enumerate(track_names, 1)
    ]
    names = [
        job.options.template.format_name(number, job.title, tracks[channel] if tracks else "", stem)
        for number, channel, stem in zip(numbers, reference_channels, stems, strict=True)
    ]
    _validate_names(names)
    if (
        (mixdown := job.mixdown_path)
        and is_mixdown_in_result(job)
        and _normalize_name(mixdown.name) in map(_normalize_name, names)
    ):
        raise OutputError(f"--mixdown {mixdown} is also the name of an output")
    listed_names = Manifest(job.output_directory).file_names
    for name in names:
        may_replace = job.options.force or name in listed_names
        check_replaceable(job.output_directory / name, may_replace, job.inputs)
    return names


def _convert_to_stems(labels: Sequence[str]) -> list[str]:
    """Return file stems that are valid and distinct on every file system."""
    stems, used_keys = [], {RESIDUAL_STEM}
    for label in labels:
        shortened = label.encode()[:MAX_LABEL_BYTES].decode(errors="ignore")
        base = UNSAFE_CHARACTER_PATTERN.sub("_", shortened)
        stem = base = f"_{base}" if WINDOWS_DEVICE_PATTERN.match(base) else base
        number = 1
        while _normalize_name(stem) in used_keys:
            number += 1
            stem = f"{base}_{number}"
        stems.append(stem)
        used_keys.add(_normalize_name(stem))
    return stems


def _validate_names(names: Sequence[str]) -> None:
    collisions = {RESIDUAL_STEM: "an output and the residual"}
    for name in names:
        if (key := _normalize_name(Path(name).stem)) in collisions:
            raise OutputError(f"--name gives {collisions[key]} the name {name}; add {{n}} to it")
        if len(os.fsencode(name)) > MAX_FILENAME_BYTES:
            raise OutputError(
                f"--name gives {name[:40]}..., which is too long: "
                f"a file name has at most {MAX_FILENAME_BYTES} bytes"
            )
        collisions[key] = "two outputs"


def _normalize_name(name: str) -> str:
    """Return a key that is equal for names that collide on Windows or macOS, or in RTTM."""
    return re.sub(r"\s", "_", unicodedata.normalize("NFC", name).casefold())
