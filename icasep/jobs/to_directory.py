"""Separate one recording into a result directory."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from icasep.arrays import Array
from icasep.errors import IcasepError, OutputError, format_error
from icasep.io.atomic_write import probe_directory, replace_atomically, translate_write_errors
from icasep.io.checksums import monitor_inputs
from icasep.io.inputs import Input
from icasep.io.outputs import write_output_files
from icasep.io.staging import check_directory_writable
from icasep.jobs.guides import back_up_guides, compute_guide_checksum, load_job_guide
from icasep.jobs.job import Job, Outcome
from icasep.jobs.manifest import (
    ACTIVITY_NAME,
    INPUT_AUDIO_DIRECTORY,
    LABELS_NAME,
    PAGE_NAME,
    REPORT_NAME,
    Manifest,
)
from icasep.jobs.mixdown_paths import check_mixdown_path, is_mixdown_in_result
from icasep.jobs.output_names import build_output_names
from icasep.jobs.page import PageWriter
from icasep.jobs.reading import open_recording
from icasep.jobs.result_files import build_output_files, write_report, write_turns
from icasep.jobs.results import ResultTransaction, check_files_replaceable, has_result
from icasep.jobs.resume import (
    GUIDE_CHECKSUM_KEY,
    check_same_inputs,
    describe_inputs,
    is_result_complete,
)
from icasep.jobs.sidecar_files import (
    check_sidecar_paths,
    load_requested_model,
    write_sidecar_files,
)
from icasep.messages.diagnostic import add_diagnostics
from icasep.preprocess.request import Request
from icasep.progress import Progress, ignore_progress
from icasep.report import Report
from icasep.separation import SeparationPlan, plan_separation
lazy from icasep.jobs.mixdown import MixdownWriter


def run_job(job: Job, progress: Progress = ignore_progress) -> Outcome:
    """Run `job`, and convert any exception to a failed outcome so that a batch continues."""
    try:
        return skip_completed_job(job) or job.build_outcome(
            "done", separate_to_directory(job, progress)
        )
    except Exception as error:
        return job.build_outcome("failed", error=format_error(error))


def precheck_job(job: Job) -> Outcome | None:
    """Return the outcome of a job that existing files skip or block, or None if it can run."""
    try:
        if outcome := skip_completed_job(job):
            return outcome
        check_destinations(job)
    except IcasepError as error:
        return job.build_outcome("failed", error=str(error))
    return None


def skip_completed_job(job: Job) -> Outcome | None:
    if not job.options.skip_existing:
        return None
    if not is_result_complete(job, manifest := Manifest(job.output_directory)):
        return None
    check_same_inputs(job, manifest)
    return replace(job.build_outcome("skipped"), stored_verdict=manifest.get_string("verdict"))


def check_destinations(job: Job) -> None:
    """Raise, before the fit, if an output cannot be written or would replace a user's file."""
    options, directory = job.options, job.output_directory
    manifest = Manifest(directory)
    if options.skip_existing and manifest.file_names:
        check_same_inputs(job, manifest)
    elif has_result(directory) and not options.force:
        raise OutputError(
            f"{directory} already contains a result; use --force to replace it, or another -o"
        )
    check_sidecar_paths(options, job.inputs, directory)
    check_mixdown_path(job)
    check_directory_writable(directory)
    replaced_names = manifest.file_names | {ACTIVITY_NAME, LABELS_NAME, REPORT_NAME}
    if options.html:
        replaced_names.add(PAGE_NAME)
        with translate_write_errors(directory / INPUT_AUDIO_DIRECTORY):
            probe_directory(directory.resolve() / INPUT_AUDIO_DIRECTORY)
    check_files_replaceable(manifest, replaced_names, options.force, job.inputs)


def separate_to_directory(job: Job, progress: Progress = ignore_progress) -> Report:
    options = job.options
    options.validate_for_directory(job.settings)
    transaction = ResultTransaction(job.output_directory / REPORT_NAME, job.inputs, options.force)
    check_destinations(job)
    request = Request(job.settings, load_requested_model(options), load_job_guide(job))
    check_names = partial(_check_expected_names, job, request)
    with (
        monitor_inputs(job.inputs) as monitor,
        open_recording(job.inputs, request, options, progress, check_names) as source,
        ExitStack() as stack,
    ):
        mixdown_path = job.mixdown_path
        mixdown_writer = MixdownWriter(job, mixdown_path, source) if mixdown_path else None
        plan = plan_separation(source.recording, request, progress)
        report = plan.report
        report |= source.report_fields | describe_inputs(job, monitor)
        report |= options.time_range.report_fields
        report[GUIDE_CHECKSUM_KEY] = compute_guide_checksum(request.guide)
        model = plan.export_model() if options.save_model else plan.model
        with transaction.open_draft() as draft_directory:
            add_diagnostics(report, back_up_guides(job, draft_directory))
            page_writer = PageWriter(job, plan, source.recording) if options.html else None
            names = _write_outputs(job, plan, source, page_writer, draft_directory, progress)
            if mixdown_path and mixdown_writer:
                if is_mixdown_in_result(job):
                    path = draft_directory / mixdown_path.name
                    names.append(path.name)
                else:  # it is renamed after the result is committed
                    path = stack.enter_context(replace_atomically(mixdown_path))
                mixdown_writer.write_file(path, draft_directory, plan, progress)
            if page_writer:
                names += page_writer.write_files(draft_directory, report, progress)
            write_report(draft_directory, report, names)
            monitor.check_unchanged()
            # Another process may have created a sidecar path during the run.
            check_sidecar_paths(options, job.inputs, job.output_directory)
            check_mixdown_path(job)
    write_sidecar_files(options, job.title, report, model, plan.turns)
    return report


def _check_expected_names(job: Job, request: Request, source: Input) -> None:
    """The source count is unknown before the fit, so assume one output per channel."""
    channels, _ = request.select_channels(source.layout.rate, source.layout.channels)
    model, per_track = request.model, job.settings.tracks
    source_count = model.sources if model else job.settings.sources or len(channels)
    reference_channels = channels if per_track else channels[:1] * source_count
    build_output_names(job, source.track_names, reference_channels, per_track)
    if job.options.mixdown and request.guide:
        for label in request.guide.labels:
            build_output_names(job, source.track_names, channels[:1], per_track, [label])


def _write_outputs(
    job: Job,
    plan: SeparationPlan,
    source: Input,
    page_writer: PageWriter | None,
    directory: Path,
    progress: Progress,
) -> list[str]:
    """Write the audio and the turns, and return the names of their files."""
    report, sample_count = plan.report, source.recording.sample_count

    def render_blocks() -> Iterator[Array]:
        blocks = plan.render_blocks(progress)
        return page_writer.sample_blocks(blocks) if page_writer else blocks

    progress("writing", 0)
    output_files = build_output_files(
        job, plan.model, report, plan.residual_channel_count > 0, source, directory
    )
    # Clipping is rare, so the peak is not measured in a separate pass.
    if (gain := write_output_files(output_files, sample_count, render_blocks())) < 1:
        plan.attenuate(gain)
        write_output_files(output_files, sample_count, render_blocks())
    progress("writing", 1)
    return write_turns(directory, job.title, report, plan.turns, output_files)
