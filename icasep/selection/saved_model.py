"""Evaluate a saved model on a recording that it may not have been fitted on."""

from dataclasses import replace

import numpy as np

from icasep.analysis.likelihood import (
    compute_log_likelihood,
    compute_windowed_likelihood,
    find_outlier_windows,
)
from icasep.analysis.segment import AnalysisSegment
from icasep.analysis.source_images import compute_image_energies, measure_residual_ratio
from icasep.assignment.speaker_routing import adapt_schedule, count_schedule_intervals
from icasep.bss.interface import Excerpts
from icasep.messages.diagnostic import Diagnostic
from icasep.model import DemixingModel, Model, SeparationModel
from icasep.preprocess.request import MIN_SAMPLES
from icasep.quality.candidate import Candidate, evaluate_solution
from icasep.quality.sdr_estimate import CLEAR_GAIN_DB
from icasep.selection.bypass import bypass_degraded_sources
from icasep.separators.convolutive import read_convolutive_excerpts
from icasep.separators.solution import FitDetails, Solution
lazy from icasep.quality.room_independence import has_correlated_outputs, measure_room_independence
lazy from icasep.separators.adaptive import read_adaptive_excerpts

MAX_RESIDUAL_RATIO = {"instant": 0.003, "room": 0.15}  # a room's includes late reverberation
MAX_OUTLIER_FRACTION = 0.05
MIN_STREAM_CHECK_SECONDS = 3
COMPARED_BLOCK_COUNT = 32
MIN_LIKELIHOOD_MARGIN = 0.05  # nats; less is sampling error, or one active source that is unmoved


def select_saved_sections(model: Model, segment: AnalysisSegment) -> list[SeparationModel]:
    """Keep each section in its time range, unless another section is clearly more likely there.

    This reproduces the model's own recording, and gives another take the mixing that it has.
    """
    reader = None if segment.is_stream else segment.reader
    model = replace(model, sections=tuple(adapt_schedule(each, reader) for each in model.sections))
    sections = list(model.sections)
    stops = [section.start for section in sections[1:]] + [segment.reader.sample_count]
    selected, follows_timeline = 0, True
    for index, (section, stop) in enumerate(zip(model.sections, stops, strict=True)):
        part = segment.slice_samples(section.start, min(stop, segment.reader.sample_count))
        if len(part.statistics.starts) and len(sections) > 1:
            part = replace(part, statistics=part.statistics.select_latest(COMPARED_BLOCK_COUNT))
            likelihoods = [compute_log_likelihood(each, part).mean() for each in model.sections]
            likelihoods[index] += MIN_LIKELIHOOD_MARGIN
            selected = int(np.argmax(likelihoods))
            follows_timeline = selected == index
        elif follows_timeline:
            selected = index
        sections[index] = replace(model.sections[selected], start=section.start)
    return sections


def select_stream_sections(
    model: Model, segment: AnalysisSegment, allow_slow_check: bool
) -> list[SeparationModel]:
    """Return all sections, with the bypasses that the audio so far calls for."""
    sections = select_saved_sections(model, segment)
    is_too_slow = model.filter == "adaptive" and not allow_slow_check
    if is_too_slow or segment.active_seconds < MIN_STREAM_CHECK_SECONDS:
        return sections
    distinct = _get_distinct_sections(sections, segment.reader.sample_count)
    candidates = evaluate_saved_sections(model, segment, sections)
    # Copies of one saved section share its tuple of references.
    checked = {
        id(section.references): bypass_mismatched_sources(candidate).model
        for section, candidate in zip(distinct, candidates, strict=True)
    }
    return [replace(checked.get(id(each.references), each), start=each.start) for each in sections]


def evaluate_saved_sections(
    model: Model, segment: AnalysisSegment, sections: list[SeparationModel]
) -> list[Candidate]:
    """Return a candidate for each distinct one of `sections` that the recording reaches."""
    sections = _get_distinct_sections(sections, segment.reader.sample_count)
    stops = [section.start for section in sections[1:]] + [segment.reader.sample_count]
    return [
        _evaluate_section(model, segment.slice_samples(section.start, stop), section)
        for section, stop in zip(sections, stops, strict=True)
    ]


def bypass_mismatched_sources(candidate: Candidate) -> Candidate:
    """Bypass what a saved section degrades, if there is evidence that it does not fit."""
    if not any(diagnostic.code == "model_mismatch" for diagnostic in candidate.diagnostics):
        return candidate
    # The gain is derived from the sources' positions, which a fixed filter may have all wrong.
    return bypass_degraded_sources(candidate, CLEAR_GAIN_DB if candidate.filter == "fixed" else 0)


def _get_distinct_sections(sections: list[SeparationModel], stop: int) -> list[SeparationModel]:
    distinct = sections[:1]
    for section in sections[1:]:
        if section.start < stop and section.references is not distinct[-1].references:
            distinct.append(section)
    return distinct


def _evaluate_section(
    model: Model, segment: AnalysisSegment, section: SeparationModel
) -> Candidate:
    reader = segment.reader
    has_signal = len(segment.statistics.starts) and reader.sample_count >= MIN_SAMPLES
    if not has_signal:
        excerpts = Excerpts([np.zeros((reader.channel_count, 1), np.float32)], [0], reader.rate)
    elif model.filter == "adaptive":
        excerpts = read_adaptive_excerpts(segment)
    else:
        excerpts = (
            read_convolutive_excerpts(segment) if model.mixing == "room" else segment.excerpts
        )
    energies = compute_image_energies(section, excerpts)
    details = FitDetails(model.method, is_saved=True)
    candidate = evaluate_solution(
        Solution(segment, model.mixing, section, energies, excerpts, details)
    )
    if not has_signal:
        return candidate.add_diagnostics(Diagnostic("model_unchecked"))
    if count_schedule_intervals(section) < min(map(count_schedule_intervals, model.sections)):
        candidate = candidate.add_diagnostics(Diagnostic("schedule_not_applied"))
    if isinstance(section, DemixingModel):
        has_unknown = measure_residual_ratio(section, excerpts) > MAX_RESIDUAL_RATIO[model.mixing]
        is_mismatched = not candidate.has_independent_outputs
        if model.mixing == "room":
            metrics = measure_room_independence(candidate.estimate.outputs)
            is_mismatched = has_correlated_outputs(metrics)
    else:
        # The reverberant tail in a pause is an outlier too, but has few cells above the noise.
        likelihoods, presence = compute_windowed_likelihood(section, excerpts)
        outlier_presence = presence @ find_outlier_windows(likelihoods, presence)
        has_unknown, is_mismatched = outlier_presence > MAX_OUTLIER_FRACTION * presence.sum(), False
    if has_unknown:
        candidate = candidate.add_diagnostics(Diagnostic("unknown_source"))
    is_degraded = np.delete(
        candidate.estimate.conservative_gain_db <= 0, section.bypassed_outputs
    ).any()
    if has_unknown or is_mismatched or (is_degraded and candidate.filter == "adaptive"):
        candidate = candidate.add_diagnostics(Diagnostic("model_mismatch"))
    return candidate
