"""Combine separately recorded tracks into one synchronized recording."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from icasep.preprocess.level import ScaledReader, measure_level, select_exponent
from icasep.preprocess.ltc import find_ltc_channels
from icasep.preprocess.reader import AudioReader, ChannelStack, ChannelSubset
from icasep.progress import Progress, ignore_progress
from icasep.sync.clock import Clock, Drop
from icasep.sync.graph import Links, SpanningForest, compute_clocks, connect_tracks
from icasep.sync.link import Link, find_link
from icasep.sync.proxy import Proxy
from icasep.sync.resampling import GapFilledReader, place_on_timeline
from icasep.sync.shared_clock import find_synchronized_pairs


@dataclass(frozen=True)
class Timing:
    """The timing of one track relative to the first."""

    offset: float  # seconds by which it started later
    drift_ppm: float  # mean sampling rate offset (SRO); positive if it has too many samples
    drops: tuple[Drop, ...]  # filled with silence
    is_unlinked: bool  # it correlates with no other track, and was not shifted


@dataclass(frozen=True)
class AlignedReader:
    recording: AudioReader  # the channels of all tracks, in their order
    timings: tuple[Timing, ...]
    lead: float  # seconds by which the recording starts before the first track


def align_tracks(
    tracks: Sequence[AudioReader],
    stack: ExitStack,
    progress: Progress = ignore_progress,
    *,
    move: bool = True,
) -> AlignedReader:
    """Put the tracks on the first one's clock, at the highest rate among them.

    Resampled tracks are kept in temporary files, so the result can be read until `stack` is
    closed. Without `move` the tracks are only resampled to one rate and padded to one length.
    """
    is_measured = move and len(tracks) > 1
    links = _find_links(tracks, progress) if is_measured else {}
    clocks = compute_clocks(links, len(tracks))
    rate = max(track.rate for track in tracks)
    starts, parts = [], []
    for index, (track, clock) in enumerate(zip(tracks, clocks, strict=True)):

        def report_progress(fraction: float, index: int = index) -> None:
            progress("resampling", (index + fraction) / len(tracks))

        start, part = place_on_timeline(track, clock, rate, stack, report_progress)
        starts.append(start)
        parts.append(part)
    lead = -min(starts)
    padded = [
        GapFilledReader(part, [(0, start + lead)]) if start + lead else part
        for start, part in zip(starts, parts, strict=True)
    ]
    linked = {index for pair in links for index in pair}
    timings = [
        _build_timing(c, is_measured and index not in linked) for index, c in enumerate(clocks)
    ]
    return AlignedReader(ChannelStack(padded), tuple(timings), lead / rate)


def have_common_sound(first: AudioReader, second: AudioReader) -> bool:
    """Return whether two tracks correlate at any lag."""
    return bool(_find_links([first, second], ignore_progress))


def _exclude_ltc(track: AudioReader) -> AudioReader:
    """LTC would mask the microphones of its file."""
    channels = sorted(set(range(track.channel_count)) - set(find_ltc_channels(track)))
    return ChannelSubset(track, channels) if 0 < len(channels) < track.channel_count else track


def _find_links(tracks: Sequence[AudioReader], progress: Progress) -> Links:
    progress("aligning", 0)
    tracks = [_exclude_ltc(track) for track in tracks]
    # The proxies have absolute floors. A common gain preserves the level differences of echoes.
    exponent = select_exponent(max(measure_level(track) for track in tracks))
    tracks = [ScaledReader(track, exponent) for track in tracks]
    forest = SpanningForest(len(tracks))
    for pair in find_synchronized_pairs(tracks):
        forest.add_link(pair, None)
    with ExitStack() as stack:

        @cache
        def get_proxy(index: int) -> AudioReader:
            return Proxy(tracks[index], index).spool_to_file(stack)

        def find_pair_link(other: int, track: int) -> Link | None:
            progress("aligning", (len(forest.links) + 0.5) / len(tracks))
            link = find_link(get_proxy(track), get_proxy(other))
            # Separate recorders do not stop on the same sample.
            formats = {(tracks[index].rate, tracks[index].sample_count) for index in (other, track)}
            if link and link.is_acoustic and len(formats) == 1:
                return replace(link, lags=0 * link.lags, jumps=())
            return link

        connect_tracks(
            forest, [track.sample_count / track.rate for track in tracks], find_pair_link
        )
    progress("aligning", 1)
    return forest.links


def _build_timing(clock: Clock, alone: bool) -> Timing:
    return Timing(
        float(clock.map_to_common(np.array(0.0))), (clock.rate_ratio - 1) * 1e6, clock.drops, alone
    )
