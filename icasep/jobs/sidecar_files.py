"""The sidecar files of `--report`, `--activity` and `--save-model`."""

import codecs
import re
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path

from icasep.errors import OutputError, UsageError
from icasep.io.atomic_write import (
    check_file_writable,
    check_replaceable,
    translate_write_errors,
    write_json,
)
from icasep.io.file_identity import parse_descriptor_path
from icasep.io.models import load_model, save_model
from icasep.io.rttm import write_rttm
from icasep.io.staging import STAGING_SUFFIX
from icasep.jobs.job import SIDECAR_OPTIONS, Options
from icasep.jobs.manifest import INPUT_AUDIO_DIRECTORY, REPORT_NAME
from icasep.jobs.media_suffixes import MEDIA_SUFFIXES, RAW_SUFFIXES
from icasep.jobs.results import is_output_name
from icasep.model import Model
from icasep.render.renderer import Turns
from icasep.report import Report
from icasep.settings import format_flag

SNIFF_BYTES = 1 << 16
NPZ_HEADER_PATTERN = re.compile(rb"PK\x03\x04.{26}\w+\.npy", re.DOTALL)
CONTROL_CHARACTER_PATTERN = re.compile(r"[\x00-\x08\x0e-\x1a\x7f]")


def check_sidecar_paths(
    options: Options, inputs: Sequence[Path], output_directory: Path | None = None
) -> None:
    """Raise if a sidecar file cannot be written, or would replace anything but text or a model."""
    protected_paths = [
        path for path in (*inputs, options.model, options.guide) if isinstance(path, Path)
    ]
    resolved_paths = [path.resolve() for path in options.sidecar_paths]
    if any(first.is_relative_to(second) for first, second in permutations(resolved_paths, 2)):
        raise UsageError("two of --report, --activity and --save-model name the same file")
    for option in SIDECAR_OPTIONS:
        if (target := getattr(options, option)) is None:
            continue
        if _is_reserved_path(target.resolve(), option, options, output_directory):
            raise UsageError(f"{format_flag(option)} {target} conflicts with the result's files")
        check_replaceable(target, True, protected_paths)
        _check_file_type(target, option)
        check_replaceable(target, options.force, ())
        check_file_writable(target)


def _is_reserved_path(
    path: Path, option: str, options: Options, output_directory: Path | None
) -> bool:
    if any(part.lower().endswith(STAGING_SUFFIX) for part in path.parts):
        return True
    if output_directory is None:
        return False
    if (output_directory := output_directory.resolve()).is_relative_to(path):
        return True
    if not path.is_relative_to(output_directory):
        return False
    if option == "report" and path == output_directory / REPORT_NAME:
        return False
    name = path.relative_to(output_directory).parts[0]
    return name.lower() == INPUT_AUDIO_DIRECTORY or is_output_name(options, name)


def _check_file_type(target: Path, option: str) -> None:
    """With the file name omitted, as in `--report *.wav`, the option would take a recording."""
    if parse_descriptor_path(target) is not None:
        return
    flag = format_flag(option)
    if target.suffix.lower() in MEDIA_SUFFIXES | RAW_SUFFIXES:
        raise OutputError(f"{flag} does not write audio, so it cannot take {target}")
    if not target.is_file():
        return
    with translate_write_errors(target), target.open("rb") as file:
        header = file.read(SNIFF_BYTES)
    if not (_is_text(header) or (option == "save_model" and NPZ_HEADER_PATTERN.match(header))):
        raise OutputError(
            f"{target} is a binary file that {flag} did not write, and is never overwritten"
        )


def _is_text(header: bytes) -> bool:
    try:
        text = codecs.getincrementaldecoder("utf-8")().decode(header)  # it may end mid-character
    except UnicodeDecodeError:
        return False
    return not CONTROL_CHARACTER_PATTERN.search(text)


def load_requested_model(options: Options) -> Model | None:
    return load_model(options.model) if options.model else None


def write_activity(path: Path, title: str, report: Report, turns: Turns) -> None:
    names = [
        Path(source["file"]).stem if source["file"] else source["label"]
        for source in report["sources"]
    ]
    write_rttm(path, title, names, shift_turns(turns, report["start_seconds"]))


def shift_turns(turns: Turns, seconds: float) -> Turns:
    return [[(start + seconds, duration) for start, duration in each] for each in turns]


def write_sidecar_files(
    options: Options, title: str, report: Report, model: Model, turns: Turns
) -> None:
    report |= options.time_range.report_fields  # a WAV stream's report lacks them until here
    if options.activity:
        write_activity(options.activity, title, report, turns)
    if options.report:
        write_json(options.report, report)
    if options.save_model:
        save_model(model, options.save_model)
