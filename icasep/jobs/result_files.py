"""The files of a result directory: their names and formats, the turns and the report."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

from icasep.guide import DEFAULT_LABEL_PATTERN
from icasep.io.atomic_write import write_json
from icasep.io.guides import write_labels
from icasep.io.metadata import set_track_name
from icasep.io.outputs import MAX_FLAC_CHANNELS, OutputFile
from icasep.io.wav_reading import Chunk
from icasep.io.wav_writing import get_output_layout
from icasep.jobs.job import Job
from icasep.jobs.manifest import (
    ACTIVITY_NAME,
    LABELS_NAME,
    REPORT_NAME,
    RESIDUAL_STEM,
    add_checksums,
)
from icasep.jobs.output_names import build_output_names
from icasep.jobs.sidecar_files import shift_turns, write_activity
from icasep.messages.diagnostic import Diagnostic, add_diagnostics
from icasep.model import Model
from icasep.render.activity import Turns, join_uninterrupted_turns
from icasep.report import Report
from icasep.settings import Layout


class InputDescription(Protocol):
    layout: Layout
    track_names: list[str]

    def build_metadata(self, channels: Sequence[int], layout: Layout) -> list[Chunk]: ...


def build_output_files(
    job: Job,
    model: Model,
    report: Report,
    has_residual: bool,
    source: InputDescription,
    directory: Path,
) -> list[OutputFile]:
    """Return a file for each source, and then one for the residual."""
    layout = get_output_layout(job.options.format, source.layout, 1)
    labels = [entry["label"] for entry in report["sources"]]
    reference_channels = [
        model.channel_indices[channel] for channel in model.sections[0].references
    ]
    names = build_output_names(job, source.track_names, reference_channels, model.tracks, labels)
    output_files = []
    for index, (channel, name) in enumerate(zip(reference_channels, names, strict=True)):
        metadata = source.build_metadata([channel], layout)
        if not DEFAULT_LABEL_PATTERN.fullmatch(labels[index]):
            metadata = set_track_name(metadata, labels[index])
        output_files.append(OutputFile(directory / name, slice(index, index + 1), layout, metadata))
    if has_residual:
        channels = [report["reference"] - 1] if report["reference"] else model.channel_indices
        layout = replace(layout, channels=len(channels))
        metadata = source.build_metadata(channels, layout)
        name = RESIDUAL_STEM + job.options.template.suffix
        if job.options.format == "flac" and len(channels) > MAX_FLAC_CHANNELS:
            name = f"{RESIDUAL_STEM}.wav"
            warning = Diagnostic("residual_not_flac", max_channel_count=MAX_FLAC_CHANNELS)
            add_diagnostics(report, [warning])
        rows = slice(model.sources, None)
        output_files.append(OutputFile(directory / name, rows, layout, metadata))
    return output_files


def write_turns(
    directory: Path, title: str, report: Report, turns: Turns, output_files: Sequence[OutputFile]
) -> list[str]:
    """Name `output_files` in the report, and write their turns. Returns the names of all files."""
    names = [output_file.path.name for output_file in output_files]
    for entry, name in zip([*report["sources"], report["residual"]], names, strict=False):
        entry["file"] = name
    write_activity(directory / ACTIVITY_NAME, title, report, turns)
    labels = [entry["label"] for entry in report["sources"]]
    turns = shift_turns(join_uninterrupted_turns(turns), report["start_seconds"])
    write_labels(directory / LABELS_NAME, labels, turns)
    return [*names, ACTIVITY_NAME, LABELS_NAME]


def write_report(directory: Path, report: Report, names: Sequence[str]) -> None:
    """`names` are the other files of the result."""
    report["files"] = [*names, REPORT_NAME]
    add_checksums(report, directory, names)
    write_json(directory / REPORT_NAME, report)
