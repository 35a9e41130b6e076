"""Group the spatial components of an adaptive solution, which has one output for each."""

from dataclasses import dataclass, replace

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.analysis.source_images import compute_image_energies
from icasep.assignment.speaker_model import compute_component_distances
from icasep.assignment.speaker_routing import Timeline
from icasep.assignment.speaker_segments import Scan, scan_intervals
from icasep.assignment.speakers import assign_speakers
from icasep.bss.fullrank.model import SpatialModel
from icasep.dsp.reference_channel import select_reference_channels
from icasep.model import SpatialCovarianceModel
from icasep.progress import report_step
from icasep.quality.candidate import Candidate, evaluate_solution
from icasep.separators.adaptive import read_evaluation_excerpts
from icasep.separators.solution import Solution

MAX_SCANNED_GAP_SECONDS = 2  # a longer gap in a stream's history is skipped


@dataclass(frozen=True)
class SpeakerEvidence:
    """What a grouping was derived from. A stream extends it with later audio."""

    components: SpatialModel
    scan: Scan
    timelines: list[Timeline]  # per component


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupedCandidate(Candidate):
    evidence: SpeakerEvidence


def group_by_speaker(solution: Solution) -> GroupedCandidate:
    segment, excerpts = solution.segment, solution.excerpts
    assert isinstance(solution.model, SpatialCovarianceModel)
    components = solution.model.spatial
    scan = scan_intervals(segment.reader, components, _get_retained_intervals(segment))
    assignment = assign_speakers(
        segment.reader,
        solution.model,
        scan.whiten_segments(),
        compute_component_distances(components),
        segment.settings.sources,
        segment.guide,
    )
    report_step()
    model = assignment.model
    is_regrouped = sorted(model.destinations) != list(range(solution.source_count))
    if is_regrouped and any(assignment.is_speech):
        excerpts = read_evaluation_excerpts(segment, assignment.activity)
    energies = compute_image_energies(model, excerpts) * segment.usable_channel_mask + 1e-300
    model = replace(model, references=tuple(select_reference_channels(energies).tolist()))
    candidate = replace(
        evaluate_solution(replace(solution, model=model, energies=energies, excerpts=excerpts)),
        detected_source_count=assignment.detected_count,
        uncertain_pairs=assignment.uncertain_pairs,
        labels=assignment.labels,
        guide_conflicts=assignment.guide_conflicts,
    )
    components = replace(components, gate=model.spatial.gate)
    evidence = SpeakerEvidence(components, scan, assignment.timelines)
    return GroupedCandidate(**vars(candidate), evidence=evidence)


def _get_retained_intervals(segment: AnalysisSegment) -> list[tuple[int, int]]:
    """Return (start, stop) in samples: all of a file, or the history of a stream."""
    reader, statistics = segment.reader, segment.statistics
    if not segment.is_stream:
        return [(0, reader.sample_count)]
    gaps = np.flatnonzero(np.diff(statistics.starts) > MAX_SCANNED_GAP_SECONDS * reader.rate)
    runs = np.split(statistics.starts, gaps + 1)
    return [(int(run[0]), int(run[-1]) + statistics.block_size) for run in runs]
