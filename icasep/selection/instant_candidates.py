"""The candidate for instantaneous mixing with a fixed filter: one matrix per section."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from icasep.analysis.likelihood import compute_log_likelihood
from icasep.analysis.segment import AnalysisSegment
from icasep.assignment.source_similarity import compute_timbres, have_same_sources
from icasep.bss.ica.count import count_sources, estimate_numerical_rank
from icasep.messages.diagnostic import Diagnostic
from icasep.quality.candidate import Candidate, evaluate_solution
from icasep.quality.instant_independence import find_codec_noise_outputs
from icasep.selection.change_points import (
    MIN_CHANGE_GAIN,
    ChangeInterval,
    find_change_intervals,
    find_output_transitions,
    set_section_starts,
)
from icasep.separators.instant import compute_channel_pca, fit_instant
from icasep.separators.solution import Solution, get_demixing_model

SAME_POSITION_SQUARED_COSINE = 0.9999  # after all positions together are whitened
MAX_BACKGROUND_POWER_RATIO = 0.1  # of the weakest foreground source
MIN_SINGULAR_VALUE_RATIO = 0.03  # for a dimension in which the positions differ


class PositionCounts(NamedTuple):
    """Of the distinct steering vectors in all sections."""

    total_count: int
    foreground_count: int  # without a weak background, which takes a pausing speaker's output
    rank: int


def count_instant_sources(segment: AnalysisSegment) -> tuple[int, int]:
    """Return the count to fit, and the number of principal components above the sensor noise."""
    powers, axes = compute_channel_pca(segment)
    rank, requested_count = estimate_numerical_rank(powers), segment.requested_source_count or 1
    rounding = segment.channel_analysis.quantization_noise
    detected_count = count_sources(segment.excerpts, powers, axes, rounding)
    return max(detected_count, min(requested_count, rank)), detected_count


def fit_instant_candidate(segment: AnalysisSegment, initial: Solution | None = None) -> Candidate:
    source_count, detected_count = count_instant_sources(segment)
    candidate = evaluate_solution(fit_instant(segment, source_count, initial))
    is_noise = find_codec_noise_outputs(
        candidate.estimate.outputs, candidate.energies.sum(axis=1), segment.is_lossy
    )
    detected_count = min(detected_count, source_count - int(is_noise.sum()))
    if (reduced_count := max(detected_count, segment.requested_source_count or 1)) < source_count:
        candidate = evaluate_solution(fit_instant(segment, reduced_count))
    elif is_noise.any():  # an output that the user requested holds no source
        estimate = candidate.estimate
        sdr_db = np.where(is_noise, estimate.input_sdr_db.max(axis=1), estimate.sdr_db)
        candidate = replace(candidate, estimate=replace(estimate, sdr_db=sdr_db))
    return replace(candidate, detected_source_count=detected_count)


def fit_instant_sections(segment: AnalysisSegment, initial: Solution | None) -> list[Candidate]:
    """Fit one matrix, or one for each section if a source moves."""
    whole = None
    if not (changes := find_change_intervals(segment, "instant")):
        whole = fit_instant_candidate(segment, initial)
        if segment.is_stream or segment.requested_source_count:
            return [whole]
        if not (changes := find_output_transitions(whole)):
            return [whole]
    sections, changes = _fit_confirmed_sections(segment, changes)
    if not changes:
        return sections
    positions = _count_positions(sections)
    if _has_moving_source(sections, positions):
        return set_section_starts(sections, changes, segment.reader)
    whole = whole or fit_instant_candidate(segment, initial)
    if positions.foreground_count <= segment.independent_channel_count < positions.total_count:
        count = whole.source_count
        whole = whole.add_diagnostics(
            Diagnostic("possible_extra_source", source_count=count, suggested_count=count + 1)
        )
    return [whole]


def _fit_confirmed_sections(
    segment: AnalysisSegment, changes: list[ChangeInterval]
) -> tuple[list[Candidate], list[ChangeInterval]]:
    """Keep the `changes` at which separate fits raise the log-likelihood."""
    end = ChangeInterval(segment.reader.sample_count, 0)
    confirmed = [ChangeInterval(0, 0)]
    sections = [fit_instant_candidate(segment.slice_samples(0, changes[0].first))]
    for change, following in pairwise([*changes, end]):
        section = fit_instant_candidate(segment.slice_samples(change.last, following.first))
        joined = segment.slice_samples(confirmed[-1].last, following.first)
        likelihoods = np.array(
            [compute_log_likelihood(each.model, joined) for each in (sections[-1], section)]
        )
        split_likelihood = np.where(joined.statistics.starts < change.last, *likelihoods).sum()
        if split_likelihood - likelihoods.sum(axis=1).max() > MIN_CHANGE_GAIN:
            confirmed.append(change)
            sections.append(section)
        else:  # a pause, in which noise took a source's output
            sections[-1] = fit_instant_candidate(joined)
    return sections, confirmed[1:]


def _has_moving_source(sections: list[Candidate], positions: PositionCounts) -> bool:
    """Distinguish a move from turn-taking, in which each turn also fits best by itself."""
    durations = [section.segment.active_seconds for section in sections]
    # With more sources than channels, sections fit better too, but none of them is clean.
    if np.average([each.has_independent_outputs for each in sections], weights=durations) < 2 / 3:
        return False
    if positions.foreground_count > positions.rank:
        return True
    # One matrix can hold every position, so only the timbre tells a move from a new source.
    timbres = (compute_timbres(section.estimate.outputs) for section in sections)
    return positions.total_count > sections[0].source_count and all(
        have_same_sources(*pair) for pair in pairwise(timbres)
    )


def _count_positions(sections: list[Candidate]) -> PositionCounts:
    vectors = np.hstack([get_demixing_model(section).mixing[0] for section in sections])
    powers = np.square(vectors).sum(axis=0) + 1e-300
    order = np.argsort(-powers)
    vectors, powers = vectors[:, order] / np.sqrt(powers[order]), powers[order]
    _, singular_values, whitened = np.linalg.svd(vectors, full_matrices=False)
    rank = int((singular_values > MIN_SINGULAR_VALUE_RATIO * singular_values[0]).sum())
    whitened = whitened[: max(rank, *(len(section.energies) for section in sections))]
    whitened /= np.linalg.norm(whitened, axis=0) + 1e-300
    is_repeat = np.triu((whitened.T @ whitened) ** 2 > SAME_POSITION_SQUARED_COSINE, 1).any(axis=0)
    powers, rank = powers[~is_repeat], len(whitened)
    is_foreground = powers > MAX_BACKGROUND_POWER_RATIO * powers[:rank].min()
    return PositionCounts(len(powers), int(is_foreground.sum()), rank)
