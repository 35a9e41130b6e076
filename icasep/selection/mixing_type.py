"""Evidence for room mixing in a file, or in the recent part of a stream."""

from dataclasses import replace

from icasep.analysis.excerpts import read_contiguous_excerpt
from icasep.analysis.segment import AnalysisSegment
from icasep.quality.candidate import Candidate
from icasep.quality.delays import DelayEvidence, measure_delays, measure_patch_delays
from icasep.selection.instant_candidates import count_instant_sources
from icasep.separators.instant import compute_whitening

# A stream repeats the test at every fit, so one of them would be a false positive. Each z-score
# is averaged with the previous one, whose weight grows with the stream's duration.
SMOOTHING_SECONDS, MAX_PREVIOUS_WEIGHT = 60.0, 0.8
RECENT_BLOCK_COUNT = 80


def measure_channel_delays(
    segment: AnalysisSegment, previous: DelayEvidence | None = None
) -> DelayEvidence:
    """Test the whitened channels, which shows clear delays without a fit.

    Movement hides delays from that test, but not from the test of patches. The latter can take
    noise for a room, so it is for tracks, and for a stream whose `previous` evidence was a room.
    """
    excerpts, statistics = segment.excerpts, segment.statistics
    if segment.is_stream:  # older audio may have another mixing type
        statistics = statistics.select_latest(RECENT_BLOCK_COUNT)
    sample_count = len(statistics.starts) * statistics.block_size
    # In looped audio, scattered excerpts repeat each other, which masks the delays.
    if segment.is_stream or excerpts.sample_count < 0.9 * sample_count:
        sample_count = min(excerpts.sample_count, sample_count)
        excerpts = read_contiguous_excerpt(segment.reader, statistics, sample_count)
    is_room_expected = segment.settings.tracks or (previous and previous.is_significant)
    if is_room_expected and (delays := measure_patch_delays(excerpts)).is_significant:
        return delays
    whitening = compute_whitening(segment, count_instant_sources(segment)[0])
    return measure_delays(excerpts.apply_matrix(whitening), is_separated=False)


def get_output_delays(sections: list[Candidate]) -> DelayEvidence:
    """Return the strongest evidence between instantaneous outputs, which show weak delays."""
    relevant = sections[-1:] if sections[0].segment.is_stream else sections
    evidence = (section.delays for section in relevant if section.delays)
    return max(evidence, key=lambda delays: (delays.is_significant, delays.z_score))


def smooth_delays(
    delays: DelayEvidence, previous: DelayEvidence | None, seconds: float
) -> DelayEvidence:
    if not previous:
        return delays
    weight = min(seconds / SMOOTHING_SECONDS, MAX_PREVIOUS_WEIGHT)
    return replace(delays, z_score=(1 - weight) * delays.z_score + weight * previous.z_score)
