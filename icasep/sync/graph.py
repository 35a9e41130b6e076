"""Link pairs of tracks into a spanning forest, and derive the clock of every track."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from icasep.sync.clock import Clock, Drop
from icasep.sync.link import JUMP_SEARCH_SECONDS, Link
from icasep.sync.search import MAX_ACOUSTIC_DELAY_SECONDS

# (other, track): how the time of `track` maps to that of `other`; None for the identity.
type Links = dict[tuple[int, int], Link | None]


class SpanningForest:
    """A spanning forest of the tracks, as in Kruskal's algorithm."""

    def __init__(self, track_count: int) -> None:
        self.links: Links = {}
        self._labels = list(range(track_count))

    def are_disconnected(self, first: int, second: int) -> bool:
        return self._labels[first] != self._labels[second]

    def add_link(self, pair: tuple[int, int], link: Link | None) -> None:
        if self.are_disconnected(*pair):
            old, new = (self._labels[index] for index in pair)
            self._labels = [new if label == old else label for label in self._labels]
            pair = (pair[1], pair[0]) if link and link.is_reversed else pair
            self.links[pair] = link if link and link.requires_shift else None


def connect_tracks(
    forest: SpanningForest, seconds: Sequence[float], find_link: Callable[[int, int], Link | None]
) -> None:
    """Link all correlated tracks, preferring long links. `seconds` are the track durations."""
    weak_links = []
    for other, track in combinations(range(len(seconds)), 2):
        if forest.are_disconnected(other, track) and (link := find_link(other, track)):
            if not link.is_echo and link.span > max(seconds[other], seconds[track]) / 2:
                forest.add_link((other, track), link)
            else:
                weak_links.append(((other, track), link))
    for pair, link in sorted(weak_links, key=lambda item: (item[1].is_echo, -item[1].span)):
        forest.add_link(pair, link)


def compute_clocks(links: Links, track_count: int) -> list[Clock]:
    """Return the clock of each track, relative to the first track of its connected component."""
    drops = _collect_drops(links, track_count)
    clocks: dict[int, Clock] = {}

    def propagate(known: int, clock: Clock) -> None:
        clocks[known] = clock
        for pair, link in links.items():
            if known in pair and (new := sum(pair) - known) not in clocks:
                if link is None:
                    propagate(new, clock)
                else:
                    unmapped = Clock(drops=drops[new])
                    propagate(new, _map_clock(link, clock, unmapped, new == pair[1]))

    for track in range(track_count):
        if track not in clocks:
            propagate(track, Clock(drops=drops[track]))
    return [clocks[track] for track in range(track_count)]


def _map_clock(link: Link, known: Clock, unmapped: Clock, forwards: bool) -> Clock:
    """Map a clock across `link`. With the dropouts of both tracks filled, the lag is continuous."""
    track, other = (unmapped, known) if forwards else (known, unmapped)
    track_times = track.fill_drops(link.times)
    other_times = track_times + link.lags
    other_times += other.fill_drops(link.times[0] + link.lags[0]) - other_times[0]
    new_times, known_times = (track_times, other_times) if forwards else (other_times, track_times)
    return replace(unmapped, gapless=new_times, common=known.map_to_common(known_times))


def _collect_drops(links: Links, track_count: int) -> list[tuple[Drop, ...]]:
    """Return each track's dropouts, deduplicated. Tracks that share a clock share dropouts."""
    recorders = [{track} for track in range(track_count)]
    for (other, track), link in links.items():
        if link is None:
            for member in (merged := recorders[other] | recorders[track]):
                recorders[member] = merged
    drops: list[list[Drop]] = [[] for _ in range(track_count)]
    for pair, link in links.items():
        unmatched = [list(item) for item in drops]
        for lossy_track, drop in _list_drops(pair, link) if link else ():
            if matches := [item for item in unmatched[lossy_track] if _is_same_drop(item, drop)]:
                unmatched[lossy_track].remove(matches[0])
            else:
                for member in recorders[lossy_track]:
                    drops[member].append(drop)
    return [tuple(sorted(item)) for item in drops]


def _list_drops(pair: tuple[int, int], link: Link) -> Iterator[tuple[int, Drop]]:
    for time, size in link.jumps:
        if size > 0:
            yield pair[1], Drop(time, size)
        else:
            yield pair[0], Drop(time + float(link.compute_lag(np.array(time))), -size)


def _is_same_drop(first: Drop, second: Drop) -> bool:
    """Compare with a tolerance: in a pause, two links can locate one dropout differently."""
    return (
        abs(first.at - second.at) < JUMP_SEARCH_SECONDS
        and abs(first.seconds - second.seconds) < MAX_ACOUSTIC_DELAY_SECONDS
    )
