"""Candidates with an adaptive filter, and the source activities that they are fitted to."""

from dataclasses import dataclass, replace

import numpy as np

from icasep.analysis.excerpts import read_excerpts
from icasep.analysis.likelihood import compute_windowed_likelihood, find_outlier_windows
from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.assignment.components import group_by_speaker
from icasep.assignment.guide_priors import weight_activity
from icasep.bss.fullrank.activity import MIN_PRESENCE_RATIO, PRESENCE_SLOT_SECONDS, SourceActivity
from icasep.bss.fullrank.count import count_room_components
from icasep.bss.fullrank.panned import estimate_panned_activities
from icasep.bss.fullrank.tracks import estimate_track_activity, has_close_microphones
from icasep.bss.interface import Excerpts
from icasep.model import SpatialCovarianceModel
from icasep.preprocess.request import check_room_channel_count
from icasep.progress import report_step
from icasep.quality.candidate import evaluate_solution
from icasep.selection.proposal import PILOT_RATE_HZ, Sections
from icasep.selection.track_grouping import group_by_track
from icasep.separators.adaptive import SLOT_SECONDS, fit_adaptive
from icasep.separators.solution import Solution
from icasep.settings import MAX_ADAPTIVE_SOURCES, MAX_ROOM_CHANNELS
from icasep.threads import ordered_map

MAX_BATCH_BLOCKS, MAX_BATCH_VALUES, MAX_OUTLIER_SLOTS = 64, 1 << 22, 6
# In conversations, a component was present for 0.3 to 0.46 of the time, and the dominant ones
# had over 0.74 of the cells. Simultaneous speakers had 0.5 or more, and under 0.7 if they moved.
MAX_MOVING_PRESENCE, MIN_MOVING_DOMINANCE = 0.52, 0.71
# What WPE leaves of a speaker's reverberation can form weak components that are always present.
MIN_REMNANT_DOMINANCE = 0.9


@dataclass(frozen=True)
class _ConversationActivity(SourceActivity):
    """The activity of speakers who take turns, although their components may overlap."""

    # Without the ambiguous merges, which the speaker assignment decides from more evidence.
    finer: SourceActivity | None = None

    @property
    def takes_turns(self) -> bool:
        return True


def estimate_activities(
    segment: AnalysisSegment, excerpts: Excerpts, is_panned: bool
) -> list[SourceActivity]:
    """Return the activity at the detected count, then those at other plausible counts."""
    settings, channel_count = segment.settings, excerpts.channel_count
    check_room_channel_count(
        segment.independent_channel_count, settings.tracks and not settings.sources
    )
    # A stream's outputs may be for sources that have yet to start.
    requested_count = 0 if segment.is_stream else settings.sources or 0
    if segment.guide and not (is_panned or settings.tracks):
        requested_count = requested_count or min(len(segment.guide.labels), MAX_ADAPTIVE_SOURCES)
    if is_panned:
        return estimate_panned_activities(excerpts, requested_count)
    may_be_close = settings.sources in (None, channel_count)
    if settings.tracks and may_be_close:
        if channel_count > MAX_ROOM_CHANNELS or has_close_microphones(excerpts):
            return [estimate_track_activity(excerpts)]
        may_be_close = False
    path = count_room_components(segment.select_independent_channels(excerpts), requested_count)
    report_step()
    detected, counts = path.activities[path.final_count], [path.final_count]
    if _has_speaker_assignment(segment) and (
        detected.takes_turns or _has_moving_speaker(detected, segment.is_dereverberated)
    ):
        finer = path.activities[max(path.unambiguous_count, requested_count)]
        finer = _ConversationActivity(finer.times, finer.cell_counts)
        return [_ConversationActivity(detected.times, detected.cell_counts, finer=finer)]
    if requested_count > path.final_count:
        counts.append(requested_count)
    if not detected.takes_turns:
        # Instruments in unison differ only in which microphone is closest.
        if may_be_close and has_close_microphones(excerpts):
            return [estimate_track_activity(excerpts)]
        # Under dense overlap, the count is often one off.
        counts.append(path.final_count - 1)
        if path.is_ambiguous and path.final_count >= segment.independent_channel_count:
            counts.append(path.final_count + 1)
    return [path.activities[count] for count in dict.fromkeys(counts)]


def fit_adaptive_sections(
    segment: AnalysisSegment,
    excerpts: Excerpts,
    activity: SourceActivity,
    detected_count: int,
    is_pilot: bool,
) -> Sections:
    """`detected_count` is the count that the activity has without --sources."""
    max_rate = PILOT_RATE_HZ if is_pilot else None
    components = _get_components(activity, segment)
    solution = fit_adaptive(segment, excerpts, components, max_rate)
    if (
        not is_pilot
        and _may_miss_sources(segment, excerpts, activity)
        and (recount := _recount_with_outliers(solution, excerpts, activity))
    ):
        excerpts, components = recount[0], _get_components(recount[1], segment)
        solution = fit_adaptive(segment, excerpts, components)
    is_room = not activity.is_panned and activity.levels is None
    if is_room and not is_pilot and _has_speaker_assignment(segment):
        return [group_by_speaker(solution)]
    candidate = (
        group_by_track(solution, components)
        if segment.settings.tracks
        else evaluate_solution(solution)
    )
    if detected_count < activity.source_count == segment.settings.sources:
        # The parts of a source that --sources has split can each appear to be a source.
        candidate = replace(candidate, detected_source_count=detected_count)
    return [candidate]


def has_rare_source(segment: AnalysisSegment, excerpts: Excerpts, activity: SourceActivity) -> bool:
    """Return whether `segment` has a source that `excerpts` lack. This takes an adaptive fit."""
    if not _may_miss_sources(segment, excerpts, activity):
        return False
    solution = fit_adaptive(segment, excerpts, _get_components(activity, segment))
    return _recount_with_outliers(solution, excerpts, activity) is not None


def is_grouped_by_speaker(activity: SourceActivity) -> bool:
    """Whether a fit of `activity` has an output for each source, however often it moves."""
    return isinstance(activity, _ConversationActivity)


def _has_speaker_assignment(segment: AnalysisSegment) -> bool:
    return not segment.settings.tracks


def _has_moving_speaker(activity: SourceActivity, is_dereverberated: bool) -> bool:
    """A speaker between two components is active in both, which passes for overlap."""
    cells = activity.sum_time_slots(PRESENCE_SLOT_SECONDS)[1]
    is_present = cells > MIN_PRESENCE_RATIO * np.quantile(cells, 0.9, axis=1, keepdims=True)
    dominance = cells.max(axis=0).sum() / (cells.sum() + 1e-30)
    if is_dereverberated and dominance > MIN_REMNANT_DOMINANCE:
        return True
    return bool(dominance > MIN_MOVING_DOMINANCE and is_present.mean() < MAX_MOVING_PRESENCE)


def _get_components(activity: SourceActivity, segment: AnalysisSegment) -> SourceActivity:
    """Return the activity to fit."""
    if not isinstance(activity, _ConversationActivity):
        return activity
    components = activity.finer or activity
    return weight_activity(components, segment.guide) if segment.guide else components


def _may_miss_sources(
    segment: AnalysisSegment, excerpts: Excerpts, activity: SourceActivity
) -> bool:
    is_complete = excerpts.sample_count > 0.9 * segment.active_seconds * excerpts.rate
    return not (is_complete or segment.is_stream or activity.levels is not None)


def _recount_with_outliers(
    solution: Solution, excerpts: Excerpts, activity: SourceActivity
) -> tuple[Excerpts, SourceActivity] | None:
    """A speaker who rarely speaks is an outlier of `solution`. Return None if there is none."""
    assert isinstance(solution.model, SpatialCovarianceModel)
    segment = solution.segment
    if not len(starts := _find_outlier_slots(solution.model, segment)):
        return None
    excerpts = _add_slots(excerpts, segment, starts)
    recounted = estimate_activities(segment, excerpts, activity.is_panned)[0]
    return (excerpts, recounted) if recounted.source_count > activity.source_count else None


def _find_outlier_slots(model: SpatialCovarianceModel, segment: AnalysisSegment) -> Array:
    """Return the start samples of the slots that `model` explains least."""
    reader, block_size = segment.reader, segment.statistics.block_size
    starts = np.arange(
        segment.statistics.starts[0], reader.sample_count - block_size + 1, block_size
    )

    batch_size = min(-(-MAX_BATCH_VALUES // (block_size * reader.channel_count)), MAX_BATCH_BLOCKS)

    def scan_batch(first: int) -> tuple[Array, Array]:
        batch = starts[first : first + batch_size]
        centers = (batch + block_size / 2) / reader.rate
        return compute_windowed_likelihood(model, read_excerpts(reader, batch, block_size), centers)

    batches = ordered_map(scan_batch, range(0, len(starts), batch_size))
    log_likelihoods, presence = map(np.concatenate, zip(*batches, strict=True))
    slot_size = SLOT_SECONDS * reader.rate
    weights = find_outlier_windows(log_likelihoods, presence) * presence
    evidence = np.bincount(starts // slot_size, weights)
    slots = np.argsort(-evidence)[:MAX_OUTLIER_SLOTS]
    return np.sort(slots[evidence[slots] > 0]) * slot_size


def _add_slots(excerpts: Excerpts, segment: AnalysisSegment, starts: Array) -> Excerpts:
    """Share the existing signals, which can be most of the memory in use."""
    ranges = list(zip(excerpts.starts, excerpts.signals, strict=True))
    for start in starts.tolist():
        if not any(0 <= start - first < signal.shape[1] for first, signal in ranges):
            slot = read_excerpts(segment.reader, np.array([start]), SLOT_SECONDS * excerpts.rate)
            ranges.append((start, slot.signals[0]))
    ranges.sort(key=lambda pair: pair[0])
    return Excerpts([signal for _, signal in ranges], [start for start, _ in ranges], excerpts.rate)
