"""The candidate for a room with a fixed filter."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.messages.diagnostic import Diagnostic
from icasep.quality.candidate import Candidate, evaluate_solution
from icasep.quality.room_independence import find_comodulated_outputs
from icasep.selection.change_points import ChangeInterval, find_change_intervals, set_section_starts
from icasep.selection.proposal import PILOT_RATE_HZ, Sections
from icasep.selection.score import CountPrior, compute_score, score_outputs
from icasep.separators.convolutive import fit_convolutive, fit_stationary_tones
from icasep.separators.solution import Solution

MAX_WEAK_SOURCE_INPUT_SDR_DB = -15
MIN_WEAK_SOURCE_SDR_DB = -13  # a speaker 22 dB down has -11.5 or more, and reverberation less
CHANGE_PENALTY_DB = 2  # per source; a shorter fit overestimates its SDR


def fit_convolutive_sections(
    segment: AnalysisSegment,
    output_count: int,
    prior: CountPrior,
    initial: Solution | None,
    is_pilot: bool,
) -> Sections:
    """Split at the change points that raise the score of pilot fits, then fit each section."""
    is_tonal = segment.is_stationary and not segment.settings.method
    if is_tonal and (tones := fit_stationary_tones(segment)):
        return [evaluate_solution(tones).add_diagnostics(Diagnostic("stationary_tones"))]

    def fit_section(part: AnalysisSegment, max_rate: int | None = PILOT_RATE_HZ) -> Candidate:
        start = initial if part is segment and not max_rate else None
        solution = fit_convolutive(part, output_count, start, max_rate)
        return _select_outputs(evaluate_solution(solution), prior)

    max_rate = PILOT_RATE_HZ if is_pilot else None
    if not (changes := find_change_intervals(segment, "room")):
        return [fit_section(segment, max_rate)]
    sections, changes = _split_recursively(fit_section(segment), changes, fit_section, prior)
    if not is_pilot:
        sections = [fit_section(section.segment, None) for section in sections]
    return set_section_starts(sections, changes, segment.reader)


def _split_recursively(
    whole: Candidate,
    changes: list[ChangeInterval],
    fit_pilot: Callable[[AnalysisSegment], Candidate],
    prior: CountPrior,
) -> tuple[Sections, list[ChangeInterval]]:
    """Binary segmentation, at the strongest of `changes` first."""
    if not changes:
        return [whole], []
    change, segment = max(changes, key=lambda each: each.gain), whole.segment
    sample_ranges = (0, change.first), (change.last, segment.reader.sample_count)
    sides = [fit_pilot(segment.slice_samples(*sample_range)) for sample_range in sample_ranges]
    penalty = CHANGE_PENALTY_DB * whole.source_count
    if compute_score(sides, prior) - penalty <= compute_score([whole], prior):
        return [whole], []
    (before, earlier), (after, later) = (
        _split_recursively(side, find_change_intervals(side.segment, "room"), fit_pilot, prior)
        for side in sides
    )
    return before + after, [*earlier, change, *later]


def _select_outputs(candidate: Candidate, prior: CountPrior) -> Candidate:
    """Keep the outputs that maximize the score. Spare ones absorb reverberation and noise."""
    segment, estimate = candidate.segment, candidate.estimate
    is_weak = estimate.input_sdr_db.max(axis=1) < MAX_WEAK_SOURCE_INPUT_SDR_DB
    is_weak &= estimate.sdr_db > MIN_WEAK_SOURCE_SDR_DB
    if (is_uncertain := is_weak & (estimate.source_probability < 0.9)).any():
        is_source = is_uncertain & find_comodulated_outputs(estimate.outputs)
        probability = np.where(is_source, 1, estimate.source_probability)
        candidate = replace(candidate, estimate=replace(estimate, source_probability=probability))
    probability = candidate.estimate.source_probability
    order = np.lexsort((-candidate.energies.sum(axis=1), -probability.round(2)))
    min_count = segment.settings.sources or 1
    if segment.settings.tracks:
        min_count = max(min_count, segment.statistics.count_dominant_channels())
    counts = range(min(min_count, len(order)), len(order) + 1)
    count = max(counts, key=lambda count: score_outputs(candidate, order[:count], prior))
    if count == 1 < len(order):
        return evaluate_solution(fit_convolutive(segment, 1))
    sources = np.sort(order[:count])
    references = np.array(candidate.model.references)[sources]
    detected_count = int((probability > 0.5).sum()) if segment.settings.sources else count
    candidate = replace(candidate, detected_source_count=detected_count)
    return candidate.map_outputs(sources, np.arange(count), count, references)
