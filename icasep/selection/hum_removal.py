"""Decide whether mains hum is removed before a fit, and remove it."""

from dataclasses import replace

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.model import HumPolicy
from icasep.preprocess.hum import Hum, find_hum
from icasep.preprocess.reader import DifferenceReader
from icasep.preprocess.statistics import compute_signal_statistics
from icasep.progress import Progress
from icasep.selection.instant_candidates import fit_instant_candidate


def remove_hum(
    segment: AnalysisSegment, policy: HumPolicy, progress: Progress
) -> tuple[AnalysisSegment, Hum | None, HumPolicy]:
    """Return the segment without its hum, the hum, and the policy that repeats this decision."""
    if policy == "keep" or segment.settings.fixed_filter_flag:
        return segment, None, "keep"
    if not len(frequencies_hz := find_hum(segment.reader)):
        return segment, None, policy
    if policy == "auto" and _is_hum_a_source(segment):
        return segment, None, "keep"
    hum = Hum(segment.reader, frequencies_hz)
    if not hum.is_audible(np.trace(segment.covariance)):
        return segment, None, "remove"
    reader = DifferenceReader(segment.reader, hum)
    updated = compute_signal_statistics(reader, progress)
    statistics = replace(segment.statistics, starts=updated.starts, covariances=updated.covariances)
    return replace(segment, reader=reader, statistics=statistics), hum, "remove"


def _is_hum_a_source(segment: AnalysisSegment) -> bool:
    """Whether an instantaneous mixture has a channel for the hum, which then gets an output."""
    if segment.settings.mixing_type == "room" or segment.settings.tracks:
        return False
    candidate = fit_instant_candidate(segment)
    return candidate.source_count > 1 and candidate.has_independent_outputs
