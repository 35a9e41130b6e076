"""Select the mixing type, the filter and the source count.

`proposals` lists the plausible models, and one score, from the SDR estimate, decides between them.
"""

from dataclasses import dataclass

from icasep.analysis.segment import AnalysisSegment
from icasep.catalog import MixingType
from icasep.messages.diagnostic import Diagnostic
from icasep.quality.delays import DelayEvidence
from icasep.selection.bypass import bypass_degraded_sources
from icasep.selection.instant_candidates import fit_instant_sections
from icasep.selection.mixing_type import get_output_delays, measure_channel_delays, smooth_delays
from icasep.selection.proposal import Proposal, Sections
from icasep.selection.score import CountPrior, compute_score
from icasep.separators.solution import Solution
from icasep.settings import MAX_CHANNELS, MAX_ROOM_CHANNELS, Filter
lazy from icasep.selection.proposals import propose_panned_models, propose_room_models

MAX_PLAUSIBLE_SECTIONS = 2  # more may be extra panned sources that take turns
UNDETECTED_ROOM_PENALTY_DB = 8  # for a room model where no delay was significant
MIN_PLAUSIBLE_PROBABILITY = 0.3  # of the weakest output, for a losing count to be reported


@dataclass(frozen=True)
class Selection:
    mixing: MixingType
    sections: Sections  # empty if a slow fit was due but not allowed
    delays: DelayEvidence | None  # if the audio decided the mixing type

    @property
    def is_slow(self) -> bool:
        """Whether such a fit takes seconds."""
        return self.mixing == "room" or not self.sections or self.sections[0].filter == "adaptive"


def select_model(
    segment: AnalysisSegment,
    previous_delays: DelayEvidence | None = None,
    initial: Solution | None = None,
    allow_slow_fit: bool = True,
) -> Selection:
    """A stream passes the delays of its last selection, and an `initial` warm start."""
    mixing, delays, instant = _detect_mixing(segment, previous_delays, initial)
    filter = _resolve_filter(segment, mixing)
    if mixing == "room" and not allow_slow_fit:
        return Selection(mixing, [], delays)
    best = instant if mixing == "instant" and filter != "adaptive" else []
    prior, proposals, penalty_db = CountPrior(), list[Proposal](), 0
    if segment.independent_channel_count < 2:
        best = instant or fit_instant_sections(segment, None)
    elif mixing == "room":
        prior, proposals = propose_room_models(segment, filter, initial)
    elif filter == "adaptive" or (filter == "auto" and _may_be_underdetermined(instant)):
        prior, proposals = propose_panned_models(segment, filter)
    elif delays and _may_hide_delays(segment, instant):
        _, proposals = propose_room_models(segment, _resolve_filter(segment, "room"), None)
        # Neither count is reliable in loud noise, so only the gains are compared.
        prior, penalty_db = CountPrior(source_reward_db=0), UNDETECTED_ROOM_PENALTY_DB
    if proposals and not allow_slow_fit:
        return Selection(mixing, [], delays)
    best = _select_best_candidate(best, proposals, prior, penalty_db)
    # A method that the user names is not overruled, unless it has nothing to separate.
    if not segment.settings.fixed_filter_flag or segment.independent_channel_count < 2:
        best = [bypass_degraded_sources(section) for section in best]
    return Selection(best[0].mixing, best, delays)


def _select_best_candidate(
    best: Sections, proposals: list[Proposal], prior: CountPrior, penalty_db: float
) -> Sections:
    """Score the `proposals` that could improve on `best` by pilot fits, and finish the winner."""
    best_score, pilot_proposal = compute_score(best, prior) + penalty_db, None
    has_alternatives, max_plausible_count = bool(best) or len(proposals) > 1, 0
    for proposal in proposals:
        if not proposal.can_improve(best, prior):
            continue
        is_pilot = proposal.has_pilot and has_alternatives
        sections = proposal.fit(is_pilot)
        if (score := compute_score(sections, prior)) > best_score or not best:
            best, best_score, pilot_proposal = sections, score, proposal if is_pilot else None
        elif sections[0].estimate.source_probability.min() > MIN_PLAUSIBLE_PROBABILITY:
            max_plausible_count = max(max_plausible_count, sections[0].source_count)
    best = pilot_proposal.fit(False) if pilot_proposal else best
    count = best[0].source_count
    if max_plausible_count > count and len(best) == 1 and not prior.is_requested:
        diagnostic = Diagnostic(
            "possible_extra_source", source_count=count, suggested_count=max_plausible_count
        )
        return [best[0].add_diagnostics(diagnostic)]
    return best


def _detect_mixing(
    segment: AnalysisSegment, previous: DelayEvidence | None, initial: Solution | None
) -> tuple[MixingType, DelayEvidence | None, Sections]:
    """Return the mixing type, its evidence, and the instantaneous fit if one was needed."""
    mixing, seconds = segment.settings.mixing_type, segment.active_seconds
    if not mixing and segment.is_stream and segment.reader.channel_count > MAX_ROOM_CHANNELS:
        mixing = "instant"  # a stream that has started can no longer be refused
    if mixing:
        is_needed = mixing == "instant" and _resolve_filter(segment, mixing) != "adaptive"
        return mixing, None, fit_instant_sections(segment, initial) if is_needed else []
    delays = smooth_delays(measure_channel_delays(segment, previous), previous, seconds)
    if delays.is_significant:
        return "room", delays, []
    instant = fit_instant_sections(segment, initial)
    delays = smooth_delays(get_output_delays(instant), previous, seconds)
    return "room" if delays.is_significant else "instant", delays, instant


def _resolve_filter(segment: AnalysisSegment, mixing: MixingType) -> Filter:
    """Return the filter that the options and the limits require, or "auto"."""
    # A stream's outputs may be for sources that have yet to start.
    channel_count = MAX_CHANNELS if segment.is_stream else segment.reader.channel_count
    if (filter := segment.settings.resolve_filter(channel_count)) != "auto":
        return filter
    if segment.independent_channel_count > MAX_ROOM_CHANNELS:
        return "adaptive" if mixing == "room" else "fixed"
    return "auto" if segment.is_countable else "fixed"


def _may_be_underdetermined(instant: Sections) -> bool:
    if any(section.has_delays for section in instant):
        return False
    is_independent = all(section.has_independent_outputs for section in instant)
    return not is_independent or len(instant) > MAX_PLAUSIBLE_SECTIONS


def _may_hide_delays(segment: AnalysisSegment, instant: Sections) -> bool:
    """Loud noise, or sound in only a few bins, can mask the delays of a room."""
    if segment.is_stream or segment.settings.fixed_filter_flag:
        return False
    is_inadequate = any(
        section.estimate.is_inadequate.sum() > section.source_count - section.detected_source_count
        for section in instant
    )  # beyond the outputs that --sources has filled with noise
    return is_inadequate and segment.reader.channel_count <= MAX_ROOM_CHANNELS
