"""Save a separation that is held in memory, as a result directory or as a mixdown."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from icasep.arrays import Array
from icasep.errors import UsageError
from icasep.io.atomic_write import replace_atomically
from icasep.io.encoding import MixdownFile, translate_encoding_errors
from icasep.io.mixdown_formats import get_mixdown_format
from icasep.io.outputs import compute_headroom_gain, write_output_files
from icasep.io.retiming import crop_metadata
from icasep.io.wav_reading import Chunk
from icasep.jobs.guides import back_up_guides
from icasep.jobs.job import Job, Options
from icasep.jobs.manifest import REPORT_NAME
from icasep.jobs.mixdown_paths import check_mixdown_target
from icasep.jobs.result_files import build_output_files, write_report, write_turns
from icasep.jobs.results import ResultTransaction
from icasep.jobs.to_directory import check_destinations
from icasep.messages.diagnostic import Diagnostic, add_diagnostics
from icasep.mixdown.writer import MixdownSources, write_mixdown
from icasep.model import Model
from icasep.preprocess.reader import AudioReader
from icasep.progress import Progress
from icasep.render.activity import Turns
from icasep.report import Report, to_decibels
from icasep.settings import Layout, Settings
from icasep.time_range import TimeRange

BLOCK_SAMPLES = 1 << 16


@dataclass
class _ArrayDescription:
    layout: Layout
    time_range: TimeRange
    track_names: list[str] = field(default_factory=list)

    def build_metadata(self, channels: Sequence[int], layout: Layout) -> list[Chunk]:
        return crop_metadata([], layout.rate, self.time_range.get_sample_range(layout.rate))


def save_result(
    outputs: AudioReader,
    turns: Turns,
    report: Report,
    model: Model,
    directory: Path,
    options: Options,
) -> Report:
    """`outputs` has the sources, then the residual. Returns the report as it was written."""
    job, report = Job((), directory, Settings(), options, origin=directory), deepcopy(report)
    options.validate_for_directory(Settings(sources=model.sources))
    transaction = ResultTransaction(directory / REPORT_NAME, (), options.force)
    check_destinations(job)
    source = _ArrayDescription(Layout("f32le", outputs.rate, 1), TimeRange(report["start_seconds"]))

    def read_blocks(gain: float) -> Iterator[Array]:
        for start in range(0, outputs.sample_count, BLOCK_SAMPLES):
            yield gain * outputs.read(start, min(start + BLOCK_SAMPLES, outputs.sample_count)).T

    with transaction.open_draft() as draft_directory:
        add_diagnostics(report, back_up_guides(job, draft_directory))
        has_residual = outputs.channel_count > model.sources
        files = build_output_files(job, model, report, has_residual, source, draft_directory)
        if (gain := compute_headroom_gain(read_blocks(1), files[0].layout)) < 1:
            report["gain_db"] = gain_db = to_decibels(gain**2) or 0.0
            add_diagnostics(report, [Diagnostic("outputs_attenuated", attenuation_db=-gain_db)])
            for entry in filter(None, [*report["sources"], report["residual"]]):
                entry["level_db"] = entry["level_db"] and round(entry["level_db"] + gain_db, 2)
        write_output_files(files, outputs.sample_count, read_blocks(gain))
        names = write_turns(draft_directory, job.title, report, turns, files)
        write_report(draft_directory, report, names)
    return report


def save_mixdown(
    outputs: AudioReader,
    turns: Turns,
    report: Report,
    target: Path,
    options: Options,
    progress: Progress,
) -> dict[str, Any]:
    """Return what a report's `mixdown` holds, with the messages of any `warnings`."""
    if (mixdown_format := get_mixdown_format(target)).has_video:
        raise UsageError(f"an array has no video to copy into {target}; use separate_file")
    check_mixdown_target(target, options.force, ())
    report = report | {"warnings": [], "diagnostics": []}
    layout = Layout("s24le", mixdown_format.codec.select_rate(outputs.rate), 1)
    with replace_atomically(target) as path, translate_encoding_errors(target):
        file = MixdownFile(path, mixdown_format, layout, [])
        entry = write_mixdown(
            MixdownSources(outputs, turns, report), file, options.target_lufs, progress
        )
    return {"file": str(target), **entry, "warnings": report["warnings"]}
