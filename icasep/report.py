"""The report of a separation, as strict JSON data. docs/report.md lists the keys."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.analysis.source_images import compute_relative_gains
from icasep.arrays import Array
from icasep.assignment.residual import measure_discarded_ratio
from icasep.bss.ica.stability import describe_stability, get_infomax_score
from icasep.bss.interface import SwitchLog
from icasep.diagnostics.checks import diagnose
from icasep.diagnostics.gaussianity import build_passive_logs, describe_gaussianity
from icasep.diagnostics.measurements import measure_separation
from icasep.guide import fill_default_labels
from icasep.messages.diagnostic import Diagnostic, add_diagnostics
from icasep.model import Model, SeparationModel
from icasep.quality.candidate import Candidate
from icasep.quality.delays import DelayEvidence
from icasep.quality.sdr_estimate import MAX_SDR_DB
from icasep.separators.solution import get_longest_section
from icasep.settings import Settings
lazy from icasep.selection.reverberation import Reverberation

FORMAT_VERSION = 1
MAX_CONVERGENCE_STEPS = 200
AUDIBLE_DISCARDED_RATIO = 0.01
type Report = dict[str, Any]


def build_model(segment: AnalysisSegment, channel_count: int, sections: list[Candidate]) -> Model:
    """`sections` are assigned to outputs. `channel_count` is that of the input."""
    longest, reader = get_longest_section(sections), segment.reader
    models = (replace(sections[0].model, start=0), *(section.model for section in sections[1:]))
    return Model(
        reader.rate,
        channel_count,
        segment.channel_indices,
        longest.mixing,
        longest.details.method,
        models,
        reader.sample_count,
        segment.settings.tracks,
    )


def build_report(
    segment: AnalysisSegment,
    channel_count: int,
    sections: list[Candidate],
    switch_logs: list[SwitchLog],
    delays: DelayEvidence | None,
    change_samples: list[int],
) -> Report:
    """Return all of the report but the warnings about the input, the files and their levels."""
    settings, rate = segment.settings, segment.reader.rate
    measurements = measure_separation(segment, sections, len(change_samples))
    verdict, diagnostics = diagnose(measurements)
    longest = get_longest_section(measurements.sections)
    details = longest.details
    sources, stability = _describe_sources(
        sections[0], longest, switch_logs, measurements.is_speech
    )
    evidence = delays and {"delay_agreement": delays.z_score, "delayed_db": delays.level_db}
    report = {
        "format_version": FORMAT_VERSION,
        "verdict": verdict,
        "reasons": [],
        "warnings": [],
        "diagnostics": [],
        "rate": rate,
        "channels": channel_count,
        "frames": segment.reader.sample_count,
        "channels_used": [index + 1 for index in segment.channel_indices],
        "reference": settings.reference,
        "reduction_db": settings.reduction,
        "noise_reduction_db": settings.noise_reduction,
        "dereverberation": None,
        "mixing": longest.mixing,
        "filter": longest.filter,
        "mixing_evidence": evidence,
        "method": details.method,
        "variant": details.variant,
        "refined": details.is_refined,
        "converged": details.convergence.converged,
        "convergence": details.convergence.changes[-MAX_CONVERGENCE_STEPS:],
        "quality": longest.metrics,
        "stability": stability,
        "changes": [sample / rate for sample in change_samples],
        "switch": settings.switch or "stability",
        "decisions": "taken by the core" if switch_logs else "describe the outputs",
        "sources": sources,
        "residual": None,
        "gain_db": 0.0,
        "files": [],
    }
    add_diagnostics(report, diagnostics, get_active_options(settings, details.is_saved))
    return dict(_convert_to_json(report))


def get_active_options(settings: Settings, has_saved_model: bool) -> set[str]:
    """Return the names of the options that decide which advice applies."""
    is_active = {
        "model": has_saved_model,
        "tracks": settings.tracks,
        "sources": settings.sources,
        "dereverb": settings.dereverb,
        "instant_method": settings.method and settings.mixing_type == "instant",
    }
    return {name for name, value in is_active.items() if value}


def report_output_levels(report: Report, power: Array) -> None:
    """`power` is the mean square of each source, and then of each channel of the residual."""
    for source, source_power in zip(report["sources"], power, strict=False):
        source["level_db"] = to_decibels(source_power)
    if len(residual_power := power[len(report["sources"]) :]):
        report["residual"] = {"file": None, "level_db": to_decibels(residual_power.mean())}


def report_dereverberation(report: Report, reverberation: Reverberation) -> None:
    """Set `dereverberation`, and say whether anything was removed."""
    strengths, channels = reverberation.strengths, report["channels_used"]
    report["dereverberation"] = _convert_to_json(
        {"strength": strengths.astype(float).round(2), "fall_db": reverberation.falls_db.round(1)}
    )
    processed = [channel for channel, strength in zip(channels, strengths, strict=True) if strength]
    for source in report["sources"]:
        if source["unchanged"] and (report["reference"] or source["channel"]) in processed:
            source |= {"unchanged": False, "improvement_db": None}
    if processed:
        add_diagnostics(report, [Diagnostic("dereverberated", channels=processed)])
    else:
        add_diagnostics(report, [Diagnostic("no_reverberation")])


def report_discarded_sound(
    report: Report, model: SeparationModel, segment: AnalysisSegment
) -> None:
    """For output with no residual: set `discarded_db`, and warn if that much is audible."""
    if (ratio := measure_discarded_ratio(model, segment)) is not None:
        report["discarded_db"] = to_decibels(ratio)
        if ratio >= AUDIBLE_DISCARDED_RATIO:
            add_diagnostics(report, [Diagnostic("sound_discarded", fraction=round(ratio, 3))])


def number_outputs(reference_channels: Sequence[int], per_track: bool) -> list[int]:
    """A silent track has no output, and must not shift the numbers of the later tracks."""
    has_unique_tracks = per_track and len(set(reference_channels)) == len(reference_channels)
    indices = reference_channels if has_unique_tracks else range(len(reference_channels))
    return [index + 1 for index in indices]


def to_decibels(power: float) -> float | None:
    return round(10 * math.log10(power), 2) if power > 0 else None


def _describe_sources(
    first: Candidate, longest: Candidate, switch_logs: list[SwitchLog], is_speech: tuple[bool, ...]
) -> tuple[list[dict[str, Any]], Any]:
    """Return the report's `sources` and `stability`."""
    segment, details, outputs = longest.segment, longest.details, longest.estimate.outputs
    logs = switch_logs
    if not logs or details.variant.get("learning") == "batch":  # which has no history in time
        passive_logs = build_passive_logs(outputs, segment.settings.switch or "stability")
        logs = [
            replace(log, history=passive.history)
            for log, passive in zip(logs or passive_logs, passive_logs, strict=True)
        ]
    signals = outputs.concatenate_signals()
    score = get_infomax_score(details.method, details.variant, [log.decision for log in logs])
    gammas, stability = describe_stability(score, signals)
    gains = compute_relative_gains(first.model, first.energies)
    unchanged = longest.model.bypassed_outputs + longest.model.passthrough_tracks
    improvements_db = np.minimum(longest.estimate.gain_db, MAX_SDR_DB).round(1)
    if any(diagnostic.code == "model_unchecked" for diagnostic in longest.diagnostics):
        improvements_db[:] = np.nan
    channels = [segment.channel_indices[channel] for channel in first.model.references]
    numbers = number_outputs(channels, segment.settings.tracks)
    labels = fill_default_labels(first.labels or (None,) * len(numbers), numbers)
    sources = [
        {
            "file": None,
            "label": labels[output],
            "channel": channels[output] + 1,
            "level_db": None,
            "gains": gains[output],
            "sounding_seconds": None,
            "bleed_before_db": None,
            "bleed_after_db": None,
            "improvement_db": 0.0 if output in unchanged else improvements_db[output],
            "unchanged": output in unchanged,
            "is_speech": is_speech[output],
            **gaussianity,
            "gamma": gammas[output],
        }
        for output, gaussianity in enumerate(describe_gaussianity(signals, logs))
    ]
    return sources, stability


def _convert_to_json(value: Any) -> Any:
    """Replace numpy types and non-finite numbers, and round floats to 7 digits."""
    if isinstance(value, dict):
        return {key: _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return _convert_to_json(value.tolist())
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.7g}") if math.isfinite(value) else None
    return value
