"""Assign spatial components to speakers over time, so that each person has one output."""

from dataclasses import dataclass, replace

import numpy as np

from icasep.arrays import Array
from icasep.assignment.guide_anchors import absorb_remnants, find_anchors, find_majority_labels
from icasep.assignment.speaker_clustering import (
    NO_ANCHOR,
    Clustering,
    cluster_segments,
    sum_by_label,
)
from icasep.assignment.speaker_features import classify_speech
from icasep.assignment.speaker_routing import Timeline, route_components
from icasep.assignment.speaker_segments import Segments
from icasep.bss.fullrank.activity import SourceActivity
from icasep.bss.fullrank.model import DENSE_OVERLAP_GATE, TURNS_GATE, SpatialModel
from icasep.guide import Guide, GuideTurn, Labels
from icasep.model import SpatialCovarianceModel
from icasep.preprocess.reader import AudioReader

MIN_SPEECH_SHARE = 0.25  # of a component's weight; with less it is a non-speech source
UNCERTAIN_LOG_ODDS = -2.0  # two speakers with higher odds of being one are reported
REQUESTED_COUNT_LOG_ODDS = 6.0  # weaker evidence does not contradict a `speaker_count`
MAX_TURN_TAKING_OVERLAP = 0.2  # fraction of the speech


@dataclass(frozen=True)
class SpeakerAssignment:
    model: SpatialCovarianceModel
    is_speech: tuple[bool, ...]  # per output
    uncertain_pairs: tuple[tuple[int, int], ...]  # outputs that may be one speaker
    detected_count: int  # differs from a `speaker_count` that the evidence contradicts
    activity: SourceActivity  # of the outputs, at the centers of the segments
    timelines: list[Timeline]  # per component
    labels: Labels = ()  # empty without a guide
    guide_conflicts: tuple[GuideTurn, ...] = ()


def assign_speakers(
    reader: AudioReader,
    model: SpatialCovarianceModel,
    segments: Segments,
    distances: Array,
    speaker_count: int | None,
    guide: Guide | None = None,
    anchors: Array | None = None,
) -> SpeakerAssignment:
    """Give each speaker in `reader` one output, followed by one for each non-speech component.

    `model` was fitted on `reader`, and its destinations are ignored. `segments` and `distances` are
    those of its components. With `speaker_count` there are at most that many outputs: speakers are
    grouped, and only non-speech goes to the residual.
    Without a `guide`, `anchors` (segments,) may mark speakers that are known to differ.
    """
    spatial = model.spatial
    is_speech, clustering, non_speech = _cluster_speech(segments, spatial, distances, anchors)
    anchors = np.full(len(segments), NO_ANCHOR) if anchors is None else anchors
    conflicts = list[GuideTurn]()
    if guide and len(segments):
        clusters = _group_all_segments(segments, is_speech, clustering)
        anchors, conflicts = find_anchors(guide, segments, clusters)
        anchors, non_speech = _anchor_non_speech(segments, anchors, non_speech)
        is_speech = (is_speech | (anchors != NO_ANCHOR)) & ~np.isin(segments.components, non_speech)
    speech, anchors = segments.select(is_speech), anchors[is_speech]
    if guide and len(speech):
        clustering = cluster_segments(speech, distances, anchors=anchors)
        clustering = absorb_remnants(guide, speech, anchors, clustering)
    detected_count = len(clustering.log_odds) + len(non_speech)
    if speaker_count and len(speech):
        min_count = speaker_count - len(non_speech)
        clustering, is_plausible = _constrain_count(
            speech, distances, anchors, clustering, min_count, speaker_count
        )
        detected_count = speaker_count if is_plausible else detected_count
    cluster_count = len(clustering.log_odds)
    outputs = range(cluster_count + len(non_speech))[:speaker_count]
    timelines = []
    for component in range(spatial.source_count):
        if component in non_speech:
            output = cluster_count + non_speech.index(component)
            timelines.append(Timeline.create_constant(output if output in outputs else -1))
        else:
            timelines.append(_build_timeline(speech, clustering.labels, component))
    routed, destinations = route_components(reader, spatial, timelines)
    if spatial.gate == DENSE_OVERLAP_GATE and not non_speech and _takes_turns(speech):
        routed = replace(routed, gate=TURNS_GATE)  # components of one speaker mimic dense overlap
    energies = (destinations == np.array(outputs)[:, None]) @ routed.energies
    references = tuple(energies.argmax(axis=1).tolist())
    is_uncertain = np.triu(clustering.log_odds > UNCERTAIN_LOG_ODDS) & (speaker_count is None)
    return SpeakerAssignment(
        SpatialCovarianceModel(routed, tuple(destinations.tolist()), references, model.start),
        tuple(output < cluster_count for output in outputs),
        tuple((first, second) for first, second in np.argwhere(is_uncertain).tolist()),
        detected_count,
        _build_activity(segments, timelines, len(outputs)),
        timelines,
        _get_labels(guide, anchors, clustering, len(outputs)) if guide else (),
        tuple(conflicts),
    )


def _group_all_segments(segments: Segments, is_speech: Array, clustering: Clustering) -> Array:
    """Extend `clustering` with a cluster for the other segments of each component."""
    clusters = len(clustering.log_odds) + segments.components
    clusters[is_speech] = clustering.labels
    return np.unique(clusters, return_inverse=True)[1]


def _anchor_non_speech(
    segments: Segments, anchors: Array, non_speech: list[int]
) -> tuple[Array, list[int]]:
    """Anchor all of each non-speech component that the guide names. Return the other components."""
    anchors, weights, unnamed = anchors.copy(), segments.weights, []
    majority = find_majority_labels(anchors, segments.components, weights)
    for component in non_speech:
        is_own = segments.components == component
        label = majority[component] if is_own.any() else NO_ANCHOR
        has_label = anchors == label
        min_weight = min(weights[is_own].sum(), weights[has_label].sum()) / 2
        if label != NO_ANCHOR and weights[is_own & has_label].sum() > min_weight:
            anchors[is_own] = label
        else:
            unnamed.append(component)
    return anchors, unnamed


def _get_labels(guide: Guide, anchors: Array, clustering: Clustering, output_count: int) -> Labels:
    pairs = set(zip(clustering.labels.tolist(), anchors.tolist(), strict=True))
    labels = {cluster: guide.labels[anchor] for cluster, anchor in pairs if anchor != NO_ANCHOR}
    return tuple(map(labels.get, range(output_count)))


def _cluster_speech(
    segments: Segments, spatial: SpatialModel, distances: Array, anchors: Array | None
) -> tuple[Array, Clustering, list[int]]:
    """Return a mask of the speech, its clustering, and the non-speech components by energy."""
    by_energy = np.argsort(-spatial.energies.sum(axis=1), kind="stable").tolist()
    no_clusters = Clustering(np.zeros(0, int), np.zeros((0, 0)))
    no_speech = np.zeros(len(segments), bool), no_clusters, by_energy
    if not len(segments):
        return no_speech
    clustering = cluster_segments(segments, distances, anchors=anchors)
    labels, components = clustering.labels, segments.components
    is_speech = classify_speech(sum_by_label(segments.speech_statistics, labels))[labels]
    weights = np.bincount(components, segments.weights, spatial.source_count)
    speech_weights = np.bincount(components, segments.weights * is_speech, spatial.source_count)
    is_non_speech = speech_weights < MIN_SPEECH_SHARE * weights
    is_speech &= ~is_non_speech[components]
    if not is_speech.any():
        return no_speech
    non_speech = [component for component in by_energy if is_non_speech[component]]
    clusters, labels = np.unique(labels[is_speech], return_inverse=True)
    clustering = Clustering(labels, clustering.log_odds[np.ix_(clusters, clusters)])
    return is_speech, clustering, non_speech


def _constrain_count(
    speech: Segments,
    distances: Array,
    anchors: Array,
    clustering: Clustering,
    min_count: int,
    max_count: int,
) -> tuple[Clustering, bool]:
    """Return a clustering of at most `max_count` speakers, and whether that range is plausible.

    Speakers are split to reach `min_count` only if the split is plausible.
    """
    count = len(clustering.log_odds)
    if count > max_count:
        merge_count = np.triu(clustering.log_odds > -REQUESTED_COUNT_LOG_ODDS).sum()
        is_plausible = count - merge_count <= max_count
        merged = cluster_segments(speech, distances, max_count=max_count, anchors=anchors)
        return merged, bool(is_plausible)
    if count < min_count:
        split = cluster_segments(speech, distances, min_count, min_count, anchors)
        if len(split.log_odds) == min_count and split.log_odds.max() < REQUESTED_COUNT_LOG_ODDS:
            return split, True
        return clustering, False
    return clustering, True


def _build_timeline(speech: Segments, labels: Array, component: int) -> Timeline:
    """Route `component` to the speaker of its nearest segment in time.

    A component without segments holds reverberation or crosstalk, and follows the active speaker.
    """
    if (is_own := speech.components == component).any():
        speech, labels = speech.select(is_own), labels[is_own]
    firsts = np.flatnonzero(np.diff(labels, prepend=-1))
    starts = np.append(0, (speech.stops[firsts[1:] - 1] + speech.starts[firsts[1:]]) / 2)
    weights = np.add.reduceat(speech.weights, firsts)
    return Timeline(np.maximum.accumulate(starts), labels[firsts], weights)


def _takes_turns(speech: Segments) -> bool:
    earlier_stops = np.maximum.accumulate(np.append(0, speech.stops[:-1]))
    overlaps = np.maximum(np.minimum(earlier_stops, speech.stops) - speech.starts, 0)
    return bool(overlaps.sum() < MAX_TURN_TAKING_OVERLAP * (speech.stops - speech.starts).sum())


def _build_activity(
    segments: Segments, timelines: list[Timeline], output_count: int
) -> SourceActivity:
    times = (segments.starts + segments.stops) / 2
    outputs = np.array([timeline.get_outputs(times) for timeline in timelines])
    is_own = outputs[segments.components, range(len(times))] == np.arange(output_count)[:, None]
    order = np.argsort(times)
    return SourceActivity(times[order], (is_own * segments.weights)[:, order])
