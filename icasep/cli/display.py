"""Print outcomes: as text on stderr, and as JSON lines on stdout."""

import json
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from icasep.cli.details import format_details
from icasep.cli.terminal import print_labelled, print_table
from icasep.io.source_summary import (
    GAUSSIANITY_NOTE,
    RESIDUAL_NOTE,
    format_changes,
    format_count,
    format_decibels,
    format_decision,
    format_legend,
    format_source_metrics,
    get_populated_headings,
    has_switching_decisions,
)
from icasep.io.track_summary import format_track_summary
from icasep.jobs.job import Outcome
from icasep.text import print_error

VERDICT_COLORS = {"good": "green", "partial": "yellow", "poor": "red"}


def print_json(outcome: Outcome) -> None:
    line: dict[str, Any] = {
        "input": str(outcome.origin or outcome.inputs[0]),
        "inputs": list(map(str, outcome.inputs)),
        "output": str(outcome.output),
        "status": outcome.status,
        "error": outcome.error,
    }
    if outcome.status == "skipped":
        line["verdict"] = outcome.verdict
    print(json.dumps(line | (outcome.report or {}), allow_nan=False), flush=True)


def print_full_outcome(outcome: Outcome, report: dict[str, Any], verbose: bool) -> None:
    """Print the verdict, the warnings and the table of sources."""
    verdict, (reason, *other_reasons) = report["verdict"], report["reasons"]
    print_labelled(verdict, f"bold {VERDICT_COLORS[verdict]}", reason)
    for other in other_reasons:
        print_error(other)
    for warning in report["warnings"]:
        print_labelled("warning", "yellow", warning)
    for sentence in (*format_track_summary(report), *format_changes(report)):
        print_error(sentence)
    destination = "stdout" if str(outcome.output) == "-" else outcome.output
    print_error(f"{outcome.name} -> {destination} ({format_count(report)})")
    names = [
        source["file"] or f"output {number}" for number, source in enumerate(report["sources"], 1)
    ]
    _print_source_table(report, names, verbose)
    if "mixdown" in report:
        print_error("")
        print_error(_format_mixdown(outcome, report["mixdown"]))
    for line in format_details(report, names) if verbose else ():
        print_error(line)


def _format_mixdown(outcome: Outcome, mixdown: dict[str, Any]) -> str:
    path = (outcome.output.resolve() / mixdown["file"]).resolve()
    path = path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
    if mixdown["loudness_lufs"] is None:
        return f"mixdown: {path} (silent)"
    figures = f"{mixdown['loudness_lufs']:.1f} LUFS, true peak {mixdown['true_peak_dbtp']:.1f} dBTP"
    gains_db = [each["gain_db"] for each in mixdown["sources"] if each["role"] == "speaker"]
    if gains_db and max(gains_db) - min(gains_db) >= 1:
        figures += (
            f"; {len(gains_db)} speakers levelled, by up to {max(gains_db) - min(gains_db):.0f} dB"
        )
    if noise_count := sum(each["role"] == "noise" for each in mixdown["sources"]):
        figures += f"; {noise_count} of the outputs left out as steady noise"
    return f"mixdown: {path} ({figures})"


def _print_source_table(report: dict[str, Any], names: list[str], verbose: bool) -> None:
    show_gaussianity = verbose or has_switching_decisions(report)
    rows = [_format_cells(source, show_gaussianity, verbose) for source in report["sources"]]
    headings = get_populated_headings(rows)
    table = [
        [name, *(row[heading] or "-" for heading in headings)]
        for name, row in zip(names, rows, strict=True)
    ]
    text_columns = (0, len(headings)) if show_gaussianity else (0,)
    print_error("")
    print_table([["file", *headings], *table], text_columns, sys.stderr)
    notes = format_legend(report)
    if show_gaussianity:
        notes.append(GAUSSIANITY_NOTE)
    if (residual := report["residual"]) and residual["file"]:
        level = f" ({_format_level(residual)})" if verbose else ""
        notes.insert(0, f"{residual['file']} {RESIDUAL_NOTE}{level}.")
    for note in ["", *notes] if notes else ():
        print_error(note)


def _format_cells(source: dict[str, Any], show_gaussianity: bool, verbose: bool) -> dict[str, str]:
    cells = format_source_metrics(source)
    if verbose or not cells["sounding"]:  # a stream may have no activity metrics
        cells |= {"channel": str(source["channel"]), "level": _format_level(source)}
    if show_gaussianity:
        cells |= {"kurtosis": f"{source['kurtosis']:+.2f}", "decision": format_decision(source)}
    return cells


def _format_level(entry: dict[str, Any]) -> str:
    return format_decibels(entry["level_db"]) or "silent"


def print_brief_outcome(outcome: Outcome) -> None:
    """Print one line for an input of a batch, and one for each reason and warning."""
    if (report := outcome.report) is None:
        verdict = f" ({outcome.verdict})" if outcome.verdict else ""
        print_error(f"skipped: {outcome.name} has a result in {outcome.output}{verdict}")
        return
    print_error(f"{report['verdict']}: {outcome.name} -> {outcome.output} ({format_count(report)})")
    for reason in report["reasons"] if report["verdict"] != "good" else ():
        print_error(f"  {reason}")
    for warning in report["warnings"]:
        print_error(f"  warning: {warning}")
    for sentence in format_track_summary(report):
        print_error(f"  {sentence}")
    if "mixdown" in report:
        print_error(f"  {_format_mixdown(outcome, report['mixdown'])}")


def print_batch_summary(counts: Counter[str], failed_names: list[str]) -> None:
    order = ("good", "partial", "poor", "skipped", "failed")
    summary = ", ".join(f"{counts[name]} {name}" for name in order if counts[name])
    print_error(f"{counts.total()} inputs: {summary or 'nothing new to separate'}")
    for name in failed_names:
        print_error(f"  failed: {name}")
