"""Separate one recording or stream into one WAV stream, with a channel for each source."""

import io
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO

from icasep.arrays import Array
from icasep.errors import InputError, OutputError, UsageError
from icasep.guide import Guide
from icasep.io.atomic_write import translate_write_errors
from icasep.io.checksums import InputMonitor, monitor_inputs
from icasep.io.file_identity import STDIN, is_same_file, is_seekable
from icasep.io.inputs import Input, check_streams
from icasep.io.outputs import WavStream, compute_headroom_gain
from icasep.io.pipes import PcmPipe
from icasep.io.spooling import open_binary_input
from icasep.io.wav_writing import get_output_layout
from icasep.jobs.guides import load_job_guide
from icasep.jobs.job import Job, Options, get_job_title
from icasep.jobs.reading import open_recording
from icasep.jobs.sidecar_files import check_sidecar_paths, load_requested_model, write_sidecar_files
from icasep.jobs.template import DEFAULT_NAME
from icasep.messages.diagnostic import add_diagnostics
from icasep.preprocess.request import Request
from icasep.progress import Progress
from icasep.report import Report
from icasep.separation import plan_separation
from icasep.settings import Settings
from icasep.signals import defer_signals
from icasep.streaming.stream import Stream


@dataclass(frozen=True)
class StreamJob:
    inputs: Sequence[Path]  # several inputs are the tracks of one recording
    title: str
    output: IO[bytes]
    settings: Settings
    options: Options
    on_report: Callable[[Report], None]  # also called when a single-pass run is interrupted

    def run(self, progress: Progress) -> None:
        self._validate_options()
        self._check_destinations()
        request = Request(self.settings, load_requested_model(self.options), self._load_guide())
        with translate_write_errors("the stream"), monitor_inputs(self.inputs) as monitor:
            if len(self.inputs) == 1 and not _is_regular_file(self.inputs[0]):
                check_streams(self.options.streams)
                with open_binary_input(self.inputs[0]) as file:
                    return self._run_single_pass(
                        PcmPipe(file, self.options.raw, self.options.time_range), request, monitor
                    )
            with open_recording(self.inputs, request, self.options, progress) as source:
                if self.options.live or self.options.lookahead is not None:
                    self._run_single_pass(source, request, monitor)
                else:
                    self._run_offline(source, request, monitor, progress)

    def _load_guide(self) -> Guide | None:
        options = self.options
        if options.guide is None:
            return None
        is_pipe = len(self.inputs) == 1 and not _is_regular_file(self.inputs[0])
        if is_pipe or options.live or options.lookahead is not None:
            raise UsageError(
                "--guide needs the whole recording; with -o -, give a file, not a pipe, "
                "and omit --live and --lookahead"
            )
        is_directory = self.title != get_job_title(self.inputs, None)
        origin = self.inputs[0].parent if is_directory else None
        return load_job_guide(Job(tuple(self.inputs), Path("-"), self.settings, options, origin))

    def _validate_options(self) -> None:
        if len(self.inputs) > 1 and not self.settings.tracks:
            raise UsageError("-o - takes one input, or several with --tracks")
        if self.options.html or self.options.skip_existing:
            raise UsageError("--html and --skip-existing need a result directory, not -o -")
        if self.options.name != DEFAULT_NAME:
            raise UsageError("--name needs a result directory, not -o -")
        if self.options.format == "flac":
            raise UsageError("-o - writes WAV; for FLAC, pipe it to: ffmpeg -i - voices.flac")

    def _check_destinations(self) -> None:
        if self.output.isatty():
            raise UsageError("audio is not written to a terminal; pipe it, or redirect it")
        # One socket may be both stdin and stdout.
        paths = self.inputs if is_seekable(self.output) else filter(_is_regular_file, self.inputs)
        if any(is_same_file(self.output, path) for path in (*paths, self.options.model)):
            raise OutputError("the output is an input, and is never overwritten")
        for target in self.options.sidecar_paths:
            if is_same_file(self.output, target):
                raise UsageError(f"{target} is the audio output; name another file")
        check_sidecar_paths(self.options, self.inputs)
        # An empty write fails on a read-only descriptor. An in-memory file has no descriptor.
        with translate_write_errors("the stream"), suppress(io.UnsupportedOperation):
            os.write(self.output.fileno(), b"")

    def _run_offline(
        self, source: Input, request: Request, monitor: InputMonitor, progress: Progress
    ) -> None:
        plan = plan_separation(source.recording, request, progress, residual=False)
        model, report = plan.export_model() if self.options.save_model else plan.model, plan.report
        report |= source.report_fields
        reference_channels = [
            model.channel_indices[channel] for channel in plan.sections[0].references
        ]
        layout = get_output_layout(self.options.format, source.layout, len(reference_channels))
        plan.attenuate(compute_headroom_gain(plan.render_blocks(progress), layout))
        metadata = source.build_metadata(reference_channels, layout)
        writer = WavStream(self.output, layout, source.recording.sample_count, metadata)
        for block in plan.render_blocks(progress):
            writer.write(block)
        writer.finish()
        monitor.check_unchanged()
        write_sidecar_files(self.options, self.title, report, model, plan.turns)
        self.on_report(report)

    def _run_single_pass(
        self, source: PcmPipe | Input, request: Request, monitor: InputMonitor
    ) -> None:
        options, input_layout = self.options, source.layout
        stream = Stream(
            input_layout.rate,
            input_layout.channels,
            self.settings,
            live=options.live,
            lookahead=options.lookahead,
            model=request.model,
            activity=bool(options.activity),
            widen=True,
        )
        live_pipe = source if options.live and isinstance(source, PcmPipe) else None
        if live_pipe:
            live_pipe.set_batch_size(stream.quantum)

        @cache
        def get_writer() -> WavStream:
            """Created at the first output block, when the output count is known."""
            layout = get_output_layout(options.format, input_layout, stream.sources)
            unknown_channels = [-1] * stream.sources
            metadata = source.build_metadata(unknown_channels, layout)
            writer = WavStream(self.output, layout, None, metadata)
            if live_pipe and live_pipe.is_from_arecord:
                writer.use_aplay_header()
            return writer

        def finalize_report() -> Report:
            report, model = stream.summary()
            add_diagnostics(report, [*source.warnings, *get_writer().warnings])
            report |= source.report_fields if isinstance(source, Input) else {}
            write_sidecar_files(options, self.title, report, model, stream.activity)
            return report

        try:
            for block in source.iterate_blocks():
                self._write_step(partial(stream.process, block), get_writer)
            self._write_step(stream.flush, get_writer)
            get_writer().finish()
        except BrokenPipeError:
            finalize_report()
            raise
        except KeyboardInterrupt:
            # A recording that is stopped by Ctrl-C keeps the audio in the lookahead buffer.
            if is_seekable(self.output):
                self._write_step(stream.flush, get_writer)
                get_writer().finish()
            self.on_report(finalize_report())
            raise
        if not get_writer().sample_count:
            raise InputError("no audio arrived")
        monitor.check_unchanged()
        self.on_report(finalize_report())

    def _write_step(
        self, process_step: Callable[[], Array], get_writer: Callable[[], WavStream]
    ) -> None:
        """Defer Ctrl-C during the step and a file write, but not a pipe write, which may block."""
        with defer_signals():
            if not len(block := process_step()):
                return
            if is_seekable(self.output):
                return get_writer().write(block.T)
        get_writer().write(block.T)


def _is_regular_file(path: Path) -> bool:
    return path != STDIN and os.path.isfile(path)
