"""Render report.html from the report, and from sampled frames of the input and the outputs."""

import os
from base64 import b64encode
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from icasep.bss.ica.scores import Score
from icasep.bss.ica.stability import get_infomax_score
from icasep.guide import DEFAULT_LABEL_PATTERN
from icasep.html import plots
from icasep.html.chart import Chart
from icasep.html.command import GuideCommand
from icasep.html.frame_sampler import FrameSampler
from icasep.html.input_audio import InputAudio
from icasep.html.spectrograms import render_spectrograms
from icasep.html.timeline import build_lanes, format_turns
from icasep.io import source_summary
from icasep.io.atomic_write import open_durable
from icasep.io.file_identity import STDIN
from icasep.io.track_summary import format_track_summary
from icasep.render.activity import join_uninterrupted_turns
from icasep.render.renderer import Turns
from icasep.report import Report
from icasep.settings import format_method
from icasep.text import escape_unprintable

# In dependency order.
SCRIPT_NAMES = ("dom", "viewport", "player", "turns", "keyboard", "editor", "download")


def write_page(
    target: Path,
    inputs: Sequence[Path],
    report: Report,
    turns: Turns,
    input_audio: InputAudio,
    output_frames: FrameSampler,
    is_saved_model: bool,
    command: GuideCommand,
) -> None:
    duration_seconds = report["frames"] / report["rate"]
    turns = join_uninterrupted_turns(turns)  # as in labels.txt
    cell_count, lane_paths = build_lanes(turns, duration_seconds)
    sources = [
        _build_source_context(report, index, input_audio, output_frames)
        for index in range(len(turns))
    ]
    priors = dict(_get_source_prior(report, source) for source in sources)
    step_sizes = report["convergence"]
    template = _create_environment().get_template("report.html.jinja")
    page = template.render(
        report=report,
        command=command,
        summary=source_summary,
        name=" + ".join("stdin" if path == STDIN else path.name for path in inputs),
        method=format_method(report),
        track_summary=format_track_summary(report),
        duration_seconds=duration_seconds,
        start_seconds=report.get("start_seconds", 0),
        cell_count=cell_count,
        lane_paths=lane_paths,
        lane_turns=[format_turns(lane, duration_seconds) for lane in turns],
        max_frequency_hz=output_frames.max_frequency_hz,
        sources=sources,
        headings=source_summary.get_populated_headings([source["metrics"] for source in sources]),
        scatter_charts=_build_scatter_charts(sources, input_audio, output_frames),
        prior_charts=[
            plots.plot_density_ratio(score, name) for name, score in priors.items() if score
        ],
        fit_description=describe_fit(report, is_saved_model),
        convergence_chart=plots.plot_convergence(step_sizes) if any(step_sizes) else None,
        style=_read_asset("report.css"),
        script=_join_scripts(SCRIPT_NAMES),
    )
    with open_durable(target) as file:
        file.write(page.encode())


def describe_fit(report: Report, is_saved_model: bool) -> str:
    """Return a sentence that says how the model was obtained."""
    if is_saved_model:
        return "A saved model was applied, so nothing was fitted."
    if report["method"] == "none":
        return "No model was fitted: each output is its input channel."
    if report["convergence"]:
        stage = "refinement" if report["refined"] else "fit"
        return f"The {stage} {'converged' if report['converged'] else 'did not converge'}."
    if report["filter"] == "adaptive":
        return "The model was fitted to this recording iteratively. No step sizes were recorded."
    return "The model was computed from this recording in closed form, with no iterations."


def _build_source_context(
    report: Report, index: int, input_audio: InputAudio, output_frames: FrameSampler
) -> dict[str, Any]:
    source, channel = report["sources"][index], input_audio.reference_channels[index]
    name = escape_unprintable(source["file"])
    prior_name, score = _get_source_prior(report, source)
    input_power = input_audio.frames.power[input_audio.sampled_channels.index(channel)]
    metrics = source_summary.format_source_metrics(source)
    if source_summary.has_switching_decisions(report):
        metrics["kurtosis"] = _format_number(source["kurtosis"], "+.2f")
        metrics["decision"] = source_summary.format_decision(source)
    label = escape_unprintable(source["label"])
    return dict(source) | {
        "label": label,
        "is_named": not DEFAULT_LABEL_PATTERN.fullmatch(label),
        "name": name,
        "channel": channel,
        "input_path": input_audio.relative_paths[channel],
        "metrics": metrics,
        "spectrograms": render_spectrograms(input_power, output_frames.power[index]),
        "histogram_chart": plots.plot_histogram(
            name, output_frames.samples[index], score, prior_name
        ),
        "history_chart": plots.plot_history(name, source),
    }


def _get_source_prior(report: Report, source: dict[str, Any]) -> tuple[str, Score | None]:
    """Return the name of the assumed source density, and its score function if it is Infomax's."""
    score = get_infomax_score(report["method"], report["variant"], [source["decision"]])
    return f"{report['variant'].get('score', source['decision'] + '-Gaussian')} model", score


def _build_scatter_charts(
    sources: list[dict[str, Any]], input_audio: InputAudio, output_frames: FrameSampler
) -> list[Chart]:
    if len(input_audio.sampled_channels) < 2:
        return []
    channel_names = [f"channel {channel}" for channel in input_audio.sampled_channels[:2]]
    charts = [plots.plot_scatter("Before", channel_names, input_audio.frames.samples[:2])]
    if len(sources) > 1:
        source_names = [source["name"] for source in sources[:2]]
        charts.append(plots.plot_scatter("After", source_names, output_frames.samples[:2]))
    return charts


def _create_environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("icasep.html", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "format_number": _format_number,
        "escape_unprintable": escape_unprintable,
        "quote_path": lambda name: quote(os.fsencode(name)),
        "compute_csp_hash": _compute_csp_hash,
    }
    return environment


def _read_asset(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")


def _join_scripts(names: Sequence[str]) -> str:
    return "\n".join(['"use strict";', *(_read_asset(f"scripts/{name}.js") for name in names)])


def _compute_csp_hash(text: str) -> str:
    """Return the Content-Security-Policy hash source of an inline script or style."""
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"


def _format_number(value: float | None, format_spec: str = ".2f") -> str:
    return "-" if value is None else format(value, format_spec).replace("-", "\N{MINUS SIGN}")
