"""Label the outputs from a guide or from saved voices, and report what could not be matched."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from icasep.analysis.segment import AnalysisSegment
from icasep.assignment.guide_matching import GuideMatch, match_outputs, merge_outputs
from icasep.assignment.voice_profiles import recognize_voices
from icasep.guide import Guide, GuideTurn
from icasep.messages.diagnostic import Diagnostic
from icasep.model import VoiceProfiles
from icasep.quality.candidate import Candidate
from icasep.separators.solution import get_longest_section

MAX_REPORTED_TURNS = 20


def label_outputs(
    guide: Guide,
    segment: AnalysisSegment,
    sections: list[Candidate],
    refit: Callable[[AnalysisSegment], list[Candidate]] | None,
) -> tuple[list[Candidate], list[Diagnostic]]:
    """Return `sections` with labels. `refit` is None if the model must be kept."""
    first = sections[0]
    if first.labels:  # the speaker clustering has applied the guide
        diagnostics = _describe_turns("guide_disagrees", first.guide_conflicts)
    else:
        match = match_outputs(guide, segment, sections)
        if refit and not _follows_guide(guide, match) and _can_use_speaker_clustering(first):
            adaptive = replace(segment, settings=replace(segment.settings, filter="adaptive"))
            return label_outputs(guide, segment, refit(adaptive), None)
        sections = [merge_outputs(section, match.labels) for section in sections]
        diagnostics = _describe_turns("guide_not_applied", match.conflicts)
    unmatched = [label for label in guide.labels if label not in sections[0].labels]
    return sections, diagnostics + [Diagnostic("label_unmatched", label=each) for each in unmatched]


def label_known_voices(
    profiles: VoiceProfiles, sections: list[Candidate]
) -> tuple[list[Candidate], list[Diagnostic]]:
    labels = recognize_voices(get_longest_section(sections), profiles)
    missing = [label for label in profiles.labels if label not in labels]
    diagnostics = [Diagnostic("voice_not_found", label=label) for label in missing]
    return [replace(section, labels=labels) for section in sections], diagnostics


def _follows_guide(guide: Guide, match: GuideMatch) -> bool:
    return not match.conflicts and set(guide.labels) <= set(match.labels)


def _can_use_speaker_clustering(section: Candidate) -> bool:
    settings = section.segment.settings
    is_free = settings.filter == "auto" and not (settings.fixed_filter_flag or settings.tracks)
    return is_free and section.mixing == "room" and section.segment.is_countable


def _describe_turns(code: str, turns: Sequence[GuideTurn]) -> list[Diagnostic]:
    diagnostics = []
    for label in dict.fromkeys(turn.label for turn in turns):
        starts = sorted(round(turn.start, 2) for turn in turns if turn.label == label)
        values = {"label": label, "turn_count": len(starts), "seconds": starts[:MAX_REPORTED_TURNS]}
        diagnostics.append(Diagnostic(code, severity=None, **values))
    return diagnostics
