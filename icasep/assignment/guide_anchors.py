"""Convert a guide to anchors: segments whose label is fixed during speaker clustering.

A turn anchors whole segments, and only those of the speaker that it refers to. So a loose boundary
cuts no word, and an overlap or a short turn that the guide omits is clustered as usual.
"""

from typing import NamedTuple

import numpy as np

from icasep.arrays import Array
from icasep.assignment.speaker_clustering import NO_ANCHOR, Clustering
from icasep.assignment.speaker_segments import Segments
from icasep.guide import Guide, GuideTurn

MIN_OVERLAP_FRACTION = 0.5  # of the shorter of a segment and a turn
# A turn refers to the cluster that covers most of it. Where speakers overlap, these terms decide:
# the cluster's activity elsewhere under that label, and its silence just outside the turn.
LABEL_AFFINITY_WEIGHT, MARGIN_WEIGHT, MARGIN_SECONDS = 0.5, 0.25, 1.0
# A segment of another cluster is anchored too if it is this long, and alone within the turn.
MIN_SOLO_SECONDS, MIN_SOLO_FRACTION = 1.0, 0.8
# Overlap discounts the weight of a segment, even if the other speaker has no segment there.
MIN_SOLO_WEIGHT_PER_SECOND = 18  # solo speech had 20 to 30
MIN_CONFLICT_SECONDS, MIN_MAJORITY_SHARE = 1.0, 0.5
# A guide that covers this much of the speech omits no speaker, unless one has this long outside it.
MIN_COMPLETE_COVERAGE, MIN_UNLABELLED_SECONDS = 0.6, 3.0


class Anchors(NamedTuple):
    label_indices: Array  # (segments,): into `Guide.labels`, or NO_ANCHOR
    conflicts: list[GuideTurn]  # in which the audio suggests the speaker of another label


def find_anchors(guide: Guide, segments: Segments, clusters: Array) -> Anchors:
    """`clusters` (segments,) is the clustering without the guide."""
    labels, durations = guide.labels, segments.stops - segments.starts
    turn_labels = np.array([labels.index(turn.label) for turn in guide.turns])
    label_seconds = _sum_label_overlaps(guide, segments)
    scores = _score_clusters(guide, segments, clusters, label_seconds)
    owners = np.full(len(segments), -1)  # the turn that anchors each segment
    for index in np.argsort(-scores.max(axis=1), kind="stable"):
        start, stop, *_ = guide.turns[index]
        min_overlaps = MIN_OVERLAP_FRACTION * np.minimum(durations, stop - start)
        is_free = (_compute_overlaps(segments, start, stop) >= min_overlaps) & (owners < 0)
        if len(candidates := clusters[is_free]):
            owners[is_free & (clusters == candidates[scores[index, candidates].argmax()])] = index
    is_pure = segments.weights >= MIN_SOLO_WEIGHT_PER_SECOND * durations
    for index in np.flatnonzero((owners < 0) & is_pure & (durations >= MIN_SOLO_SECONDS)):
        overlaps = _compute_overlaps(segments, segments.starts[index], segments.stops[index])
        label = label_seconds[:, index].argmax()
        other_seconds = overlaps.sum() - durations[index]
        other_seconds += label_seconds[:, index].sum() - label_seconds[label, index]
        if label_seconds[label, index] - other_seconds >= MIN_SOLO_FRACTION * durations[index]:
            center = (segments.starts[index] + segments.stops[index]) / 2
            distances = [max(turn.start - center, center - turn.stop) for turn in guide.turns]
            owners[index] = np.where(turn_labels == label, distances, np.inf).argmin()
    anchors = np.where(owners < 0, NO_ANCHOR, turn_labels[owners])
    majority = find_majority_labels(anchors, clusters, durations)[clusters]
    is_conflict = (owners >= 0) & (majority != NO_ANCHOR) & (majority != anchors)
    seconds = np.bincount(owners[is_conflict], durations[is_conflict], len(guide.turns))
    conflicts = [guide.turns[index] for index in np.flatnonzero(seconds >= MIN_CONFLICT_SECONDS)]
    return Anchors(anchors, conflicts)


def find_majority_labels(anchors: Array, groups: Array, weights: Array) -> Array:
    """Return for each group the label index of most of its anchored weight, or NO_ANCHOR."""
    sums = np.zeros((groups.max() + 1, max(anchors.max(), 0) + 1))
    is_anchored = anchors != NO_ANCHOR
    np.add.at(sums, (groups[is_anchored], anchors[is_anchored]), weights[is_anchored])
    has_majority = sums.max(axis=1) > MIN_MAJORITY_SHARE * sums.sum(axis=1)
    return np.where(has_majority, sums.argmax(axis=1), NO_ANCHOR)


def absorb_remnants(
    guide: Guide, segments: Segments, anchors: Array, clustering: Clustering
) -> Clustering:
    """Under a complete guide, join each short unlabelled cluster to its most probable speaker."""
    durations, clusters = segments.stops - segments.starts, clustering.labels
    uncovered = np.maximum(durations - _sum_label_overlaps(guide, segments).sum(axis=0), 0)
    labelled = np.unique(clusters[anchors != NO_ANCHOR])
    if not len(labelled) or 1 - uncovered.sum() / durations.sum() < MIN_COMPLETE_COVERAGE:
        return clustering
    is_remnant = np.bincount(clusters, uncovered) < MIN_UNLABELLED_SECONDS
    is_remnant[labelled] = False
    nearest = labelled[clustering.log_odds[:, labelled].argmax(axis=1)]
    targets = np.where(is_remnant, nearest, np.arange(len(nearest)))
    kept, clusters = np.unique(targets[clusters], return_inverse=True)
    return Clustering(clusters, clustering.log_odds[np.ix_(kept, kept)])


def _score_clusters(
    guide: Guide, segments: Segments, clusters: Array, label_seconds: Array
) -> Array:
    """Return (turns, clusters): how well each cluster's activity matches each turn."""
    labels, durations = guide.labels, segments.stops - segments.starts
    shared = np.array([np.bincount(clusters, seconds) for seconds in label_seconds])
    totals = [sum(t.stop - t.start for t in guide.turns if t.label == label) for label in labels]
    affinities = shared / np.sqrt(np.outer(totals, np.bincount(clusters, durations)))
    densities, scores = segments.weights / durations, []
    for start, stop, label, _ in guide.turns:
        overlaps = _compute_overlaps(segments, start, stop)
        margins = _compute_overlaps(segments, start - MARGIN_SECONDS, stop + MARGIN_SECONDS)
        coverage = np.bincount(clusters, overlaps * np.sqrt(densities / densities.max()))
        scores.append(
            coverage / (stop - start)
            + LABEL_AFFINITY_WEIGHT * affinities[labels.index(label)]
            - MARGIN_WEIGHT * np.bincount(clusters, margins - overlaps) / (2 * MARGIN_SECONDS)
        )
    return np.array(scores)


def _sum_label_overlaps(guide: Guide, segments: Segments) -> Array:
    """Return (labels, segments) in seconds."""
    labels = guide.labels
    seconds = np.zeros((len(labels), len(segments)))
    for start, stop, label, _ in guide.turns:
        seconds[labels.index(label)] += _compute_overlaps(segments, start, stop)
    return np.minimum(seconds, segments.stops - segments.starts)


def _compute_overlaps(segments: Segments, start: float, stop: float) -> Array:
    return np.maximum(np.minimum(segments.stops, stop) - np.maximum(segments.starts, start), 0)
