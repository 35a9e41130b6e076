"""Which models are worth fitting, most likely first. The score decides between them."""

from dataclasses import replace
from functools import partial

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.assignment.residual import has_tonal_sound
from icasep.bss.fullrank.activity import MAX_CONVERSATION_OVERLAP, SourceActivity
from icasep.bss.interface import Excerpts
from icasep.selection.adaptive_candidates import (
    estimate_activities,
    fit_adaptive_sections,
    has_rare_source,
    is_grouped_by_speaker,
)
from icasep.selection.off_axis_power import measure_off_axis_ratio
from icasep.selection.proposal import Proposal
from icasep.selection.score import CountPrior
from icasep.separators.adaptive import read_adaptive_excerpts
from icasep.separators.solution import Solution
from icasep.settings import Filter
from icasep.threads import run_speculatively
lazy from icasep.selection.convolutive_candidates import fit_convolutive_sections

# The gain that the adaptive filter and the fixed filter typically reach.
DENSE_OVERLAP_GAIN_DB, TURN_TAKING_GAIN_DB, FIXED_GAIN_DB = 13.0, 22.0, 20.0
# Up to this many channels a fixed filter has an output for each, which finds weak sources.
MAX_DETERMINED_CHANNELS = 4
MAX_SPECULATIVE_CHANNELS = 3  # a larger fixed fit takes long to cancel
MAX_FIXED_SOURCES = 8  # a fixed fit of more is slow, and rarely clean
MIN_NOISE_RATIO = 0.015  # of the power; with less, denoising a single source does net harm
# Static speakers at close microphones are under -24 dB, and one who moves by 4 cm is over -23 dB.
MAX_STATIC_OFF_AXIS_RATIO = 10 ** (-23.5 / 10)
# On tracks the adaptive filter also cancels bleed, and was the better one from -27 dB up.
MAX_STATIC_TRACK_OFF_AXIS_RATIO = 10 ** (-29 / 10)


def propose_panned_models(
    segment: AnalysisSegment, filter: Filter
) -> tuple[CountPrior, list[Proposal]]:
    """Propose adaptive filters for a panned mix with more sources than channels."""
    excerpts = read_adaptive_excerpts(segment)
    activities = estimate_activities(segment, excerpts, is_panned=True)
    detected, prior = activities[0], _build_prior(segment, activities[0])
    # In a stream, more positions than concurrent sources are a move that is not yet confirmed.
    count = detected.concurrent_source_count if segment.is_stream else detected.source_count
    if filter == "auto" and count <= segment.independent_channel_count:
        return prior, []
    return prior, _propose_adaptive(segment, excerpts, activities)


def propose_room_models(
    segment: AnalysisSegment, filter: Filter, initial: Solution | None
) -> tuple[CountPrior, list[Proposal]]:
    channel_count, requested_count = segment.independent_channel_count, segment.settings.sources
    if filter == "fixed" and ((requested_count or 0) >= channel_count or not segment.is_countable):
        prior = CountPrior(requested_count or 2, bool(requested_count))
        return prior, [_propose_fixed(segment, MAX_DETERMINED_CHANNELS, prior, initial)]
    # Counting uses one core, and on few channels it mostly finds one source per channel.
    determined_prior = CountPrior(requested_count or channel_count, bool(requested_count))
    determined = _propose_fixed(segment, channel_count, determined_prior, initial)
    is_likely = filter != "adaptive" and channel_count <= MAX_SPECULATIVE_CHANNELS
    is_likely &= filter == "fixed" or not segment.settings.tracks
    with run_speculatively(partial(determined.fit, False), is_likely) as finish_fit:
        excerpts = read_adaptive_excerpts(segment)
        activities = estimate_activities(segment, excerpts, is_panned=False)
        activity, prior = activities[0], _build_prior(segment, activities[0])
        adaptive = _propose_adaptive(segment, excerpts, activities)
        # A fixed filter needs a channel for a drone too, which the count does not include.
        has_no_spare_channel = activity.takes_turns and activity.source_count >= channel_count
        if filter == "adaptive" or (
            filter == "auto" and has_no_spare_channel and has_tonal_sound(segment)
        ):
            return prior, adaptive
        fixed = _propose_fixed(segment, activity.concurrent_source_count, prior, initial)
        if filter == "fixed" or _is_fixed_filter_likely(segment, excerpts, activity):
            fixed = replace(fixed, has_pilot=False)
            if min(prior.count, channel_count) == determined_prior.count:
                sections = finish_fit()
                fixed = replace(fixed, fit=lambda _: sections)
            # The fixed filter reaches a requested count without splitting a source.
            is_forced = activity.source_count < (requested_count or 0) <= channel_count
            alternatives = [] if filter == "fixed" else adaptive[:1] if is_forced else adaptive
            return prior, [fixed, *alternatives]
    if activity.source_count == 1 and not _has_diffuse_noise(segment, excerpts, activity):
        return prior, [fixed]  # finds a sustained source that the count missed, or passes through
    max_fixed_count = min(channel_count + 1, MAX_FIXED_SOURCES)
    concurrent_count = activity.concurrent_source_count
    # After a move, or between a conversation and dense overlap, either filter can be the better.
    is_ambiguous = channel_count < activity.source_count
    if channel_count <= MAX_SPECULATIVE_CHANNELS:
        is_ambiguous |= activity.overlap > MAX_CONVERSATION_OVERLAP
    is_ambiguous &= concurrent_count <= channel_count
    # A track collects its source from every position. In a reverberant room, one speaker's
    # postures resemble a move, and a fixed filter splits that speaker.
    is_ambiguous &= not (segment.settings.tracks or segment.is_dereverberated)
    if (activity.takes_turns and not is_ambiguous) or concurrent_count > max_fixed_count:
        return prior, adaptive
    if activity.levels is not None:  # a close microphone leaves less to gain
        fixed = replace(fixed, expected_gain_db=DENSE_OVERLAP_GAIN_DB)
    return prior, [*adaptive, fixed]


def _propose_adaptive(
    segment: AnalysisSegment, excerpts: Excerpts, activities: list[SourceActivity]
) -> list[Proposal]:
    detected = activities[0]
    # A panned source, or one with its own microphone, may lie entirely above a pilot's band, and
    # a conversation is scored only after its components are grouped into speakers.
    has_pilot = detected.has_dense_overlap
    expected_gain_db = TURN_TAKING_GAIN_DB if detected.takes_turns else DENSE_OVERLAP_GAIN_DB
    return [
        Proposal(
            activity.source_count,
            partial(fit_adaptive_sections, segment, excerpts, activity, detected.source_count),
            np.inf if detected.is_panned else expected_gain_db,
            has_pilot,
        )
        for activity in activities
    ]


def _propose_fixed(
    segment: AnalysisSegment, source_count: int, prior: CountPrior, initial: Solution | None
) -> Proposal:
    channel_count = segment.independent_channel_count
    is_live = bool(segment.budget and segment.budget.window_seconds)
    count = min(max(source_count, segment.settings.sources or 0, 2), channel_count)
    if channel_count <= MAX_DETERMINED_CHANNELS and not is_live:
        count = channel_count
    return Proposal(
        count, partial(fit_convolutive_sections, segment, count, prior, initial), FIXED_GAIN_DB
    )


def _is_fixed_filter_likely(
    segment: AnalysisSegment, excerpts: Excerpts, activity: SourceActivity
) -> bool:
    """The adaptive filter errs while sources overlap, and the fixed one while they move."""
    channel_count = segment.independent_channel_count
    if segment.settings.tracks and activity.concurrent_source_count < activity.source_count:
        return False  # it would put a source on another track after a jump in its delay
    if not activity.takes_turns:
        return activity.levels is None and activity.concurrent_source_count <= channel_count
    if not 1 < activity.source_count <= min(channel_count, MAX_FIXED_SOURCES):
        return False
    ratio = measure_off_axis_ratio(segment.select_independent_channels(excerpts), activity)
    if segment.settings.tracks:
        return ratio < MAX_STATIC_TRACK_OFF_AXIS_RATIO
    return ratio < MAX_STATIC_OFF_AXIS_RATIO and not has_rare_source(segment, excerpts, activity)


def _build_prior(segment: AnalysisSegment, activity: SourceActivity) -> CountPrior:
    requested_count = None if segment.is_stream else segment.settings.sources
    concurrent_count = max(
        activity.concurrent_source_count, segment.independent_channel_count, requested_count or 0
    )
    may_be_split = concurrent_count < activity.source_count and not is_grouped_by_speaker(activity)
    return CountPrior(
        requested_count or activity.source_count,
        bool(requested_count),
        concurrent_count if may_be_split else None,
    )


def _has_diffuse_noise(
    segment: AnalysisSegment, excerpts: Excerpts, activity: SourceActivity
) -> bool:
    """Noise never pauses, and unlike a source's own noise it comes from all directions."""
    has_floor = segment.statistics.compute_floor_ratio() > MIN_NOISE_RATIO
    return has_floor and measure_off_axis_ratio(excerpts, activity) > MIN_NOISE_RATIO
