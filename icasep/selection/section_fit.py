"""Fit the sections of a recording, or evaluate saved ones, and label their outputs."""

from dataclasses import dataclass

from icasep.analysis.segment import AnalysisSegment
from icasep.assignment.linker import link_sections
from icasep.assignment.residual import add_tonal_output, find_tonal_residual
from icasep.bss.interface import SwitchLog
from icasep.messages.diagnostic import Diagnostic
from icasep.model import Model
from icasep.preprocess.availability import Availability, measure_availability
from icasep.preprocess.request import Request
from icasep.progress import Progress, report_step_progress
from icasep.quality.candidate import Candidate
from icasep.quality.delays import DelayEvidence
from icasep.selection.channel_gaps import avoid_channel_gaps
from icasep.selection.model_selection import select_model
from icasep.selection.preprocessing import PreprocessedInput
from icasep.selection.saved_model import (
    bypass_mismatched_sources,
    evaluate_saved_sections,
    select_saved_sections,
)
from icasep.separators.solution import get_longest_section
lazy from icasep.selection.guided import label_known_voices, label_outputs
lazy from icasep.selection.track_gaps import GapPlan, plan_track_gaps
lazy from icasep.selection.tracks import select_track_model, uses_track_model


@dataclass(frozen=True)
class SectionFit:
    sections: list[Candidate]
    logs: list[SwitchLog]
    delays: DelayEvidence | None
    gap_plan: GapPlan | None  # only if a track is missing in some interval
    is_saved: bool  # false if a saved model was fitted again
    warnings: list[Diagnostic]


def fit_sections(
    prepared: PreprocessedInput, request: Request, ltc_tracks: list[int], progress: Progress
) -> SectionFit:
    segment, saved_model, is_tracks = prepared.segment, request.model, request.is_tracks
    availability = measure_availability(prepared.recording, ltc_tracks) if is_tracks else None
    warnings: list[Diagnostic] = []
    with report_step_progress(progress, "fitting"):
        sections, logs, delays = _select_sections(segment, saved_model, availability)
        voices = saved_model.voices if saved_model else None
        if voices and not is_tracks and _has_other_seating(sections):
            saved_model, warnings = None, [Diagnostic("model_refitted")]
            sections, logs, delays = _select_sections(segment, None, None)
        gap_plan = plan_track_gaps(segment, sections, availability) if availability else None
    if gap_plan:
        sections = gap_plan.candidates
    elif not is_tracks:
        sections = avoid_channel_gaps(segment, prepared.recording, sections)
    if request.guide:
        refit = None if saved_model else lambda each: _select_sections(each, None, None)[0]
        labelled, diagnostics = label_outputs(request.guide, segment, sections, refit)
        if labelled[0].filter != sections[0].filter or len(labelled[0].energies) != len(logs):
            logs = []
        sections, warnings = labelled, warnings + diagnostics
    elif voices:
        sections, diagnostics = label_known_voices(voices, sections)
        warnings += diagnostics
    return SectionFit(sections, logs, delays, gap_plan, bool(saved_model), warnings)


def _has_other_seating(sections: list[Candidate]) -> bool:
    codes = {diagnostic.code for section in sections for diagnostic in section.diagnostics}
    return not codes.isdisjoint({"model_mismatch", "schedule_not_applied"})


def _select_sections(
    segment: AnalysisSegment, saved_model: Model | None, availability: Availability | None
) -> tuple[list[Candidate], list[SwitchLog], DelayEvidence | None]:
    """Return the sections with their sources assigned to outputs, and what the report needs."""
    settings = segment.settings
    if saved_model:
        models = select_saved_sections(saved_model, segment)
        sections = evaluate_saved_sections(saved_model, segment, models)
        return [bypass_mismatched_sources(section) for section in sections], [], None
    if availability and uses_track_model(segment, availability):
        selection, logs = select_track_model(segment, availability)
        return selection.sections, logs, selection.delays
    selection = select_model(segment)
    sections, logs = link_sections(selection.sections)
    if not settings.sources and not settings.fixed_filter_flag:
        residual_power = find_tonal_residual(get_longest_section(sections))
        if residual_power is not None:
            sections = [add_tonal_output(section, residual_power) for section in sections]
            logs = [*logs, SwitchLog()] if logs else []
    return sections, logs, selection.delays
