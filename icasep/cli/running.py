"""Run `icasep separate` through the API, print the outcomes, and set the exit status."""

import sys
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import typer

import icasep
from icasep.cli import display
from icasep.cli.progress import ProgressBar
from icasep.cli.stopwatch import Stopwatch
from icasep.errors import InputError, OutputError, UsageError
from icasep.jobs.job import Options, Outcome
from icasep.settings import Settings
from icasep.text import print_error


@dataclass(frozen=True)
class RunOptions:
    """The options that affect scheduling and console output, but not the results."""

    jobs: int | None
    scheduler: str | None
    json: bool
    quiet: bool
    verbose: bool
    strict: bool

    def __post_init__(self) -> None:
        if self.quiet and self.verbose:
            raise UsageError("--quiet and --verbose are mutually exclusive")


@dataclass
class OutcomeReporter:
    """Prints and counts outcomes as they arrive."""

    run_options: RunOptions
    bar: ProgressBar
    expected_count: int = 1
    counts: Counter[str] = field(default_factory=Counter)
    failed_names: list[str] = field(default_factory=list)
    has_poor_verdict: bool = False  # skipped results count too
    stopwatch: Stopwatch = field(default_factory=Stopwatch)

    def update_progress(self, stage: str, fraction: float) -> None:
        self.stopwatch(stage, fraction)
        self.bar(stage, fraction)

    def report_outcome(self, outcome: Outcome) -> None:
        self.bar.clear()
        self.counts[outcome.report["verdict"] if outcome.report else outcome.status] += 1
        self.has_poor_verdict |= outcome.verdict == "poor"
        if self.run_options.json:
            display.print_json(outcome)
        is_detailed = self.run_options.verbose or (
            self.expected_count == 1 and not self.run_options.quiet
        )
        if outcome.error:
            self.failed_names.append(outcome.name)
            print_error(f"error: {outcome.name}: {outcome.error}")
        elif outcome.report and is_detailed:
            display.print_full_outcome(outcome, outcome.report, self.run_options.verbose)
        elif not self.run_options.quiet:
            display.print_brief_outcome(outcome)
        if self.counts.total() < self.expected_count:
            self.bar("separating", self.counts.total() / self.expected_count)

    def finish_run(self, has_stage_times: bool) -> int:
        """Return the exit status. Stage times exist only for one job that ran in this process."""
        if self.expected_count != 1 and not self.run_options.quiet:
            display.print_batch_summary(self.counts, self.failed_names)
        if self.run_options.verbose:
            print_error(self.stopwatch.format_summary(has_stage_times))
        if self.failed_names:
            return 1
        return 3 if self.run_options.strict and self.has_poor_verdict else 0


def run_separation(
    inputs: list[Path], output: Path, settings: Settings, options: Options, run_options: RunOptions
) -> None:
    if options.model:
        settings.check_with_model()
    with ProgressBar(not run_options.quiet) as bar:
        reporter, has_stage_times = OutcomeReporter(run_options, bar), False
        if output == Path("-"):
            _separate_to_stdout(inputs, settings, options, reporter)
        else:
            batch = icasep.Batch(
                inputs,
                output,
                settings,
                options,
                jobs=run_options.jobs,
                scheduler=run_options.scheduler,
            )
            reporter.expected_count = len(batch)
            if has_stage_times := len(batch) == 1 and not run_options.scheduler:
                reporter.stopwatch("reading", 0)
                batch.progress = reporter.update_progress
            for outcome in batch:
                reporter.report_outcome(outcome)
    raise typer.Exit(reporter.finish_run(has_stage_times))


def _separate_to_stdout(
    inputs: list[Path], settings: Settings, options: Options, reporter: OutcomeReporter
) -> None:
    if reporter.run_options.json or reporter.run_options.scheduler:
        raise UsageError(
            "with -o -, stdout carries the audio: use --report, not --json or a cluster"
        )
    outcome = Outcome(tuple(inputs), Path("-"), "done")

    def handle_report(report: dict[str, Any]) -> None:
        reporter.report_outcome(replace(outcome, report=report))

    try:
        icasep.separate_to_stream(
            inputs, sys.stdout.buffer, settings, options, handle_report, reporter.bar
        )
    except (InputError, OutputError) as error:
        reporter.report_outcome(replace(outcome, status="failed", error=str(error)))
