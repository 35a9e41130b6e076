"""In a room, a channel that drops out must not be the reference channel of any output."""

from dataclasses import replace

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.messages.diagnostic import Diagnostic
from icasep.preprocess.availability import may_have_gaps, measure_availability
from icasep.preprocess.reader import AudioReader
from icasep.quality.candidate import Candidate
from icasep.separators.solution import get_longest_section

MIN_GAP_SECONDS = 0.5  # in total


def avoid_channel_gaps(
    segment: AnalysisSegment, recording: AudioReader, sections: list[Candidate]
) -> list[Candidate]:
    """Move the outputs to channels without gaps. `recording` is `segment` before its repairs.

    In a panned mix, a channel is also silent while its sources pause, so it is not tested.
    """
    longest = get_longest_section(sections)
    if longest.mixing != "room" or not may_have_gaps(segment.statistics):
        return sections
    channels = np.array(segment.channel_analysis.usable_channels, int)
    availability = measure_availability(recording).select_tracks(channels)
    is_intact, diagnostics = segment.usable_channel_mask, []
    for channel in channels:
        gaps = availability.get_gaps(np.array([channel])) / recording.rate
        if (seconds := float(np.diff(gaps).sum())) >= MIN_GAP_SECONDS:
            is_intact[channel] = False
            diagnostics.append(
                Diagnostic(
                    "channel_dropout",
                    channel=segment.channel_indices[channel] + 1,
                    missing_seconds=round(seconds, 2),
                    seconds=round(float(gaps[0, 0]), 2),
                )
            )
    if not diagnostics:
        return sections
    energies = np.sum([section.energies for section in sections], axis=0)
    best_channels = np.where(is_intact, energies, -1).argmax(axis=1)

    def update_section(section: Candidate) -> Candidate:
        references = np.array(section.model.references)
        if is_intact.any():
            references = np.where(is_intact[references], references, best_channels)
        model = replace(section.model, references=tuple(references.tolist()))
        return replace(section, model=model).add_diagnostics(
            *(diagnostics if section is longest else ())
        )

    return [update_section(section) for section in sections]
