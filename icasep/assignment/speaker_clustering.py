"""Cluster segments into speakers: agglomerate while the log odds are positive, and reassign."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from icasep.arrays import Array
from icasep.assignment.speaker_model import (
    MOVING_SPEAKER_LOG_ODDS,
    RARE_SHARE,
    RARE_VOICE_LOG_ODDS,
    SAME_POSITION_LOG_ODDS,
    build_edges,
    compare_positions,
    compute_voice_log_odds,
    compute_voice_statistics,
)
from icasep.assignment.speaker_segments import Segments

# Segments join the earlier clusters in batches of about 90 s. That bounds the pairwise matrices,
# and the sums over edges, which would outweigh the bounded voice term in a long recording.
BATCH_SEGMENTS = 72
REASSIGNMENT_PASSES = 2
# The first pass uses this fraction of the position term, and this threshold. Otherwise two
# speakers who swap seats would be merged by seat before their voices were compared.
INITIAL_POSITION_SCALE, INITIAL_THRESHOLD = 0.3, 1.0
# With a `speaker_count`, clusters stay apart to reach it unless their log odds exceed this.
COUNT_LOG_ODDS = 12.0
NO_ANCHOR = -1


@dataclass(frozen=True)
class Clustering:
    labels: Array  # (segments,), from 0 to clusters - 1
    log_odds: Array  # (clusters, clusters) that two are one speaker; -inf on the diagonal


def cluster_segments(
    segments: Segments,
    distances: Array,
    min_count: int = 1,
    max_count: int | None = None,
    anchors: Array | None = None,
) -> Clustering:
    """Cluster one or more segments. `distances` is (components, components).

    `max_count` is strict. `min_count` yields to strong evidence, so it splits no speaker at random.
    Segments with equal `anchors` (segments,) share a cluster, and those with different ones do not.
    """
    anchors = np.full(len(segments), NO_ANCHOR) if anchors is None else anchors
    search = _Search(segments, distances, min_count, anchors)
    batch_count = max(round(len(segments) / BATCH_SEGMENTS), 1)
    for start, stop in pairwise(np.linspace(0, len(segments), batch_count + 1, dtype=int)):
        search.add_batch(stop)
        search.agglomerate(is_initial=True)
        for _ in range(REASSIGNMENT_PASSES):
            search.reassign_segments(max(start - BATCH_SEGMENTS // 2, 0))
            search.agglomerate()
    log_odds = search.agglomerate(max_count=max_count, is_final=True)
    return Clustering(search.labels, log_odds)


def sum_by_label(values: Array, labels: Array) -> Array:
    """(segments, ...) -> (clusters, ...)"""
    sums = np.zeros((labels.max() + 1, *values.shape[1:]))
    np.add.at(sums, labels, values)
    return sums


class _Search:
    """The labels of the first len(labels) segments."""

    def __init__(
        self, segments: Segments, distances: Array, min_count: int, anchors: Array
    ) -> None:
        self.labels = np.zeros(0, int)
        self._distances, self._min_count, self._anchors = distances, min_count, anchors
        self._edges = build_edges(segments, distances)
        self._voices = compute_voice_statistics(segments)
        self._occupancies = np.eye(len(distances))[segments.components] * segments.weights[:, None]

    def add_batch(self, stop: int) -> None:
        """Add the segments before `stop`, each as a cluster of its own."""
        new_labels = self.labels.max(initial=-1) + 1 + np.arange(stop - len(self.labels))
        self.labels = np.concatenate([self.labels, new_labels])

    def agglomerate(
        self, *, is_initial: bool = False, is_final: bool = False, max_count: int | None = None
    ) -> Array:
        """Merge the most probable pair repeatedly. Return the log odds between the clusters."""
        labels = self.labels
        voices = sum_by_label(self._voices[: len(labels)], labels)
        occupancies = sum_by_label(self._occupancies[: len(labels)], labels)
        edge_sums, is_merged = self._sum_edges(), np.zeros(len(voices), bool)
        total_weight, anchors = occupancies.sum(), np.full(len(voices), NO_ANCHOR)
        np.maximum.at(anchors, labels, self._anchors[: len(labels)])

        def compute_log_odds(index: int) -> Array:
            proximity, mobility = compare_positions(occupancies, index, self._distances)
            position = SAME_POSITION_LOG_ODDS * proximity
            if is_initial:
                position *= INITIAL_POSITION_SCALE
            else:
                position += MOVING_SPEAKER_LOG_ODDS * mobility * (1 - proximity)
            if is_final:
                shares = occupancies.sum(axis=1) / total_weight
                rarity = np.maximum(1 - np.minimum(shares, shares[index]) / RARE_SHARE, 0)
                position += RARE_VOICE_LOG_ODDS * rarity * proximity
            row = compute_voice_log_odds(voices[index], voices) + position
            row += edge_sums[0, index] + (1 - mobility) * edge_sums[1, index]
            if anchors[index] != NO_ANCHOR:
                row[anchors != NO_ANCHOR] = -np.inf
                row[anchors == anchors[index]] = np.inf
            row[is_merged] = row[index] = -np.inf
            return row

        log_odds = np.array([compute_log_odds(index) for index in range(len(voices))])
        for count in range(len(voices), 1, -1):
            target, source = np.unravel_index(log_odds.argmax(), log_odds.shape)
            threshold = INITIAL_THRESHOLD if is_initial else 0
            if count <= self._min_count:
                threshold = COUNT_LOG_ODDS
            if log_odds[target, source] <= threshold and count <= (max_count or count):
                break
            for values in voices, occupancies, *edge_sums, *edge_sums.mT:
                values[target] += values[source]
            anchors[target] = max(anchors[target], anchors[source])
            labels[labels == source], is_merged[source] = target, True
            log_odds[source] = log_odds[:, source] = -np.inf
            log_odds[target] = log_odds[:, target] = compute_log_odds(int(target))
        self.labels = np.unique(labels, return_inverse=True)[1]
        return np.asarray(log_odds[np.ix_(~is_merged, ~is_merged)])

    def reassign_segments(self, start: int) -> None:
        """Move each segment from `start` on to its best cluster (iterated conditional modes)."""
        labels, edges = self.labels, self._edges
        voices, sizes = sum_by_label(self._voices[: len(labels)], labels), np.bincount(labels)
        window = slice(*np.searchsorted(edges.later, [start, len(labels)]))
        ends = np.concatenate([edges.earlier[window], edges.later[window]])
        neighbors = np.concatenate([edges.later[window], edges.earlier[window]])
        weights = np.tile(edges.log_odds[window], 2)
        for index in range(start, len(labels)):
            if sizes[labels[index]] == 1 or self._anchors[index] != NO_ANCHOR:
                continue
            voices[labels[index]] -= self._voices[index]
            sizes[labels[index]] -= 1
            own_edges = ends == index
            scores = compute_voice_log_odds(self._voices[index], voices)
            scores += np.bincount(labels[neighbors[own_edges]], weights[own_edges], len(voices))
            labels[index] = scores.argmax()
            voices[labels[index]] += self._voices[index]
            sizes[labels[index]] += 1

    def _sum_edges(self) -> Array:
        """Return (2, clusters, clusters): the sums of `log_odds` and of `stationary_log_odds`."""
        edges, count = self._edges, self.labels.max() + 1
        stop = np.searchsorted(edges.later, len(self.labels))
        pairs = self.labels[edges.earlier[:stop]] * count + self.labels[edges.later[:stop]]
        terms = edges.log_odds[:stop], edges.stationary_log_odds[:stop]
        sums = np.array([np.bincount(pairs, term, count**2) for term in terms], float)
        sums = sums.reshape(2, count, count)
        return np.asarray(sums + sums.mT)
