"""Keep each speaker of a stream on one output, wherever they move.

A file's speaker clustering is repeated on a bounded set of segments whenever audio arrives. Its
clusters are matched to outputs by where their segments have been routed so far, and by voice.
"""

from dataclasses import replace

import numpy as np

from icasep.analysis.excerpts import read_excerpts
from icasep.arrays import Array
from icasep.assignment.components import SpeakerEvidence
from icasep.assignment.linker import select_outputs
from icasep.assignment.speaker_clustering import NO_ANCHOR
from icasep.assignment.speaker_model import (
    compute_component_distances,
    compute_voice_log_odds,
    compute_voice_statistics,
)
from icasep.assignment.speaker_routing import Timeline, route_components
from icasep.assignment.speaker_segments import Scan, Segments, merge_scans, scan_intervals
from icasep.assignment.speakers import assign_speakers
from icasep.bss.fullrank.model import MAX_SOURCES, SpatialModel
from icasep.bss.fullrank.new_component import add_outlier_component
from icasep.model import (
    VOICE_MFCC_COUNT,
    VOICE_STATISTIC_COUNT,
    SpatialCovarianceModel,
    VoiceProfiles,
)
from icasep.preprocess.reader import AudioReader

MIN_SCAN_SECONDS = 4  # a shorter scan truncates most segments, so it is repeated with more audio
MAX_RECENT_SEGMENTS, MIN_SEGMENTS_PER_OUTPUT = 40, 6
# A cluster leaves its output only if its voice is against that output, and for another.
SAME_OUTPUT_LOG_ODDS, MIN_VOICE_LOG_ODDS = 6.0, -3.0
UNWRITTEN_WEIGHT = 0.05  # of a segment whose output can still change
PRIOR_FRAME_COUNT = 10  # so that of two clusters on one output, the larger one keeps it
ENROLLMENT_DELAY_SECONDS = 10  # until a written segment's output is final enough to learn from
MIN_ESTABLISHED_FRAMES = 120  # loud voice frames: about 5 s of speech
NEW_POSITION_SECONDS, MAX_NEW_POSITIONS = 3, 6  # the audio to test, and the limit between fits
FILTER_CONTEXT_SECONDS = 1  # before the first unwritten sample


class SpeakerTracker:
    """Times are in seconds. `written` is the time before which the output cannot change."""

    def __init__(self, speaker_count: int | None, profiles: VoiceProfiles | None) -> None:
        self.evidence: SpeakerEvidence | None = None  # its timelines hold outputs
        self._speaker_count = speaker_count
        self._voices: dict[int, Array] = {}  # by output, not whitened
        self._enrollment_stop, self._max_component_count = 0.0, 0
        self._distances = np.zeros((0, 0))
        self._complete_scan, self._scan_stop = merge_scans([]), 0  # in samples
        self._prior = self._complete_scan  # a few seconds are too few to whiten the MFCCs by
        if profiles:
            weight = float(profiles.statistics[:, 2].sum())
            self._prior = self._prior._replace(scatter=weight * profiles.covariance, weight=weight)

    @property
    def outputs(self) -> set[int]:
        """The outputs that have a speaker, who may have no position at present."""
        timelines = self.evidence.timelines if self.evidence else []
        return {output for timeline in timelines for output in timeline.outputs.tolist()}

    def load_voices(self, voices: dict[int, Array]) -> None:
        """Use the saved `voices` for those outputs that have none yet."""
        self._voices = voices | self._voices

    def adopt_saved_model(self, model: SpatialCovarianceModel, sample: int) -> None:
        """Start at `sample` from the seating of `model`, whose schedule has one interval."""
        spatial, sources = model.spatial, np.arange(model.spatial.source_count)
        sources = sources[spatial.schedule.is_enabled[0]] if spatial.schedule else sources
        components = replace(spatial.select_sources(sources), schedule=None)
        timelines = [Timeline.create_constant(model.destinations[source]) for source in sources]
        self.evidence = SpeakerEvidence(components, self._complete_scan, timelines)
        self._reset_components(components)
        self._scan_stop = sample

    def score_fit(self, evidence: SpeakerEvidence, shape: tuple[int, int], written: float) -> Array:
        """Return the log odds that each source of a new fit is on each output, in that `shape`."""
        routed = self._transfer_routing(evidence.scan.segments, shape[1])
        return self._score_sources(evidence, shape[0], routed, written)

    def adopt_fit(
        self,
        evidence: SpeakerEvidence,
        outputs: Array,
        reader: AudioReader,
        output_count: int,
        written: float,
    ) -> None:
        """`outputs` has the output of each source of `evidence`, which ends with `reader`."""
        evidence = replace(evidence, timelines=_map_timelines(evidence.timelines, outputs))
        self._reset_components(evidence.components)
        if self.evidence and len(evidence.scan.segments):
            routed = self._transfer_routing(evidence.scan.segments, output_count)
            evidence = replace(evidence, timelines=self._regroup(reader, evidence, routed, written))
        self.evidence = evidence
        self._complete_scan, self._scan_stop = evidence.scan, reader.sample_count

    def ingest_audio(self, reader: AudioReader, output_count: int, written: float) -> bool:
        """Scan the unread part of `reader`. Return whether the unwritten routing has changed."""
        assert self.evidence
        previous, new = self._add_position(reader) or (self.evidence, None)
        is_extended = new is not None
        if new is None:
            interval = self._scan_stop, reader.sample_count
            new = scan_intervals(reader, previous.components, [interval])
        previous = replace(previous, scan=merge_scans([self._complete_scan, new]))
        routed = _route(previous, output_count)
        self._enroll_segments(previous.scan.segments, routed, written)
        self.evidence = previous
        if len(new.segments):
            self.evidence = replace(
                previous, timelines=self._regroup(reader, previous, routed, written)
            )
        if reader.sample_count - self._scan_stop >= MIN_SCAN_SECONDS * reader.rate:
            self._complete_scan = _prune_scan(previous.scan, _route(self.evidence, output_count))
            self._scan_stop = reader.sample_count
        before, after = (_clip_timelines(each, written) for each in (previous, self.evidence))
        return is_extended or not all(
            np.array_equal(first[:2], second[:2])
            for first, second in zip(before, after, strict=True)
        )

    def apply_routing(
        self, model: SpatialCovarianceModel, reader: AudioReader, written: float
    ) -> SpatialCovarianceModel:
        """Return `model` with the sources and destinations that apply from `written` on."""
        assert self.evidence
        timelines = _clip_timelines(self.evidence, written)
        spatial, destinations = route_components(reader, self.evidence.components, timelines)
        return replace(model, spatial=spatial, destinations=tuple(destinations.tolist()))

    def _reset_components(self, components: SpatialModel) -> None:
        self._distances = compute_component_distances(components)
        self._max_component_count = min(components.source_count + MAX_NEW_POSITIONS, MAX_SOURCES)

    def _add_position(self, reader: AudioReader) -> tuple[SpeakerEvidence, Scan] | None:
        """Give recent sound from an unknown position a component, and scan it again.

        A refit would be better, but takes longer than most turns.
        """
        assert self.evidence
        components, stop = self.evidence.components, reader.sample_count
        start = max(min(self._scan_stop, stop - NEW_POSITION_SECONDS * reader.rate), 0)
        if components.source_count >= self._max_component_count:
            return None
        excerpts = read_excerpts(reader, np.array([start]), stop - start)
        if not (extended := add_outlier_component(components, excerpts)):
            return None
        new = scan_intervals(reader, extended, [(start, stop)])
        if components.source_count not in new.segments.components:
            return None
        old = self._complete_scan.segments
        old = old.select(old.starts < start / reader.rate)
        old = replace(old, stops=np.minimum(old.stops, start / reader.rate))
        self._complete_scan, self._scan_stop = self._complete_scan._replace(segments=old), start
        self._distances = compute_component_distances(extended)
        timelines = [*self.evidence.timelines, Timeline.create_constant(-1)]
        return replace(self.evidence, components=extended, timelines=timelines), new

    def _transfer_routing(self, segments: Segments, output_count: int) -> Array:
        """Return (segments, outputs) for `segments` of other components, by overlap in time."""
        if not self.evidence:
            return np.zeros((len(segments), output_count))
        old = self.evidence.scan.segments
        overlaps = np.minimum.outer(segments.stops, old.stops)
        overlaps -= np.maximum.outer(segments.starts, old.starts)
        unions = np.add.outer(segments.stops - segments.starts, old.stops - old.starts) - overlaps
        routed = np.maximum(overlaps, 0) / unions @ _route(self.evidence, output_count)
        return np.asarray(routed / np.maximum(routed.sum(axis=1, keepdims=True), 1e-3))

    def _select_anchors(self, scan: Scan, routed: Array) -> Array:
        """Mark the most typical segment of each established speaker, so that no two are merged."""
        segments, transform = scan.segments, self._build_voice_transform(scan)
        voices, anchors = (
            compute_voice_statistics(segments) @ transform,
            np.full(len(segments), NO_ANCHOR),
        )
        for output, enrolled in self._voices.items():
            is_own = (routed[:, output] > 0.5) & (segments.starts < self._enrollment_stop)
            log_odds = compute_voice_log_odds(voices, enrolled @ transform) * is_own
            if enrolled[2] >= MIN_ESTABLISHED_FRAMES and log_odds.max() > 0:
                anchors[log_odds.argmax()] = output
        return anchors

    def _regroup(
        self, reader: AudioReader, previous: SpeakerEvidence, routed: Array, written: float
    ) -> list[Timeline]:
        segments = previous.scan.whiten_segments()
        model = SpatialCovarianceModel(previous.components, (), ())
        anchors = self._select_anchors(previous.scan, routed)
        assignment = assign_speakers(
            reader, model, segments, self._distances, self._speaker_count, anchors=anchors
        )
        grouped = replace(previous, timelines=assignment.timelines)
        scores = self._score_sources(grouped, len(assignment.is_speech), routed, written)
        # A silent component is a source too, but competes for no output.
        is_active = _route(grouped, len(scores)).any(axis=0)
        outputs = np.full(len(scores), -1)
        outputs[is_active] = select_outputs(scores[is_active])
        return [
            timeline if component in segments.components else previous.timelines[component]
            for component, timeline in enumerate(_map_timelines(grouped.timelines, outputs))
        ]

    def _score_sources(
        self, evidence: SpeakerEvidence, source_count: int, routed: Array, written: float
    ) -> Array:
        """Return (sources, outputs). `routed` (segments, outputs) is the routing so far."""
        segments, membership = evidence.scan.segments, _route(evidence, source_count).T
        weights = segments.weights * np.where(segments.starts < written, 1, UNWRITTEN_WEIGHT)
        counts = membership * weights @ routed
        scores = SAME_OUTPUT_LOG_ODDS * counts
        scores /= counts.sum(axis=1, keepdims=True) + PRIOR_FRAME_COUNT * UNWRITTEN_WEIGHT
        transform = self._build_voice_transform(evidence.scan)
        is_active = membership.any(axis=1)
        voices = membership[is_active] @ compute_voice_statistics(segments) @ transform
        for output, enrolled in self._voices.items():
            log_odds = compute_voice_log_odds(voices, enrolled @ transform)
            scores[is_active, output] += np.maximum(log_odds, MIN_VOICE_LOG_ODDS)
        return np.asarray(scores)

    def _build_voice_transform(self, scan: Scan) -> Array:
        """Return the matrix that whitens the MFCC sums in rows of voice statistics."""
        transform = np.eye(VOICE_STATISTIC_COUNT)
        whitening = merge_scans([scan, self._prior]).compute_whitening()
        transform[-VOICE_MFCC_COUNT:, -VOICE_MFCC_COUNT:] = whitening
        return transform

    def _enroll_segments(self, segments: Segments, routed: Array, written: float) -> None:
        start, self._enrollment_stop = self._enrollment_stop, written - ENROLLMENT_DELAY_SECONDS
        is_due = (segments.starts >= start) & (segments.starts < self._enrollment_stop)
        statistics = routed[is_due].T @ compute_voice_statistics(segments.select(is_due))
        for output in np.flatnonzero(routed[is_due].any(axis=0)).tolist():
            self._voices[output] = self._voices.get(output, 0) + statistics[output]


def _route(evidence: SpeakerEvidence, output_count: int) -> Array:
    """Return (segments, outputs): 1 at the output of each segment, if it has one."""
    segments = evidence.scan.segments
    centers = (segments.starts + segments.stops) / 2
    outputs = np.array([timeline.get_outputs(centers) for timeline in evidence.timelines])
    own_outputs = outputs[segments.components, range(len(segments))]
    return np.asarray(own_outputs[:, None] == np.arange(output_count), float)


def _map_timelines(timelines: list[Timeline], outputs: Array) -> list[Timeline]:
    return [each._replace(outputs=np.append(outputs, -1)[each.outputs]) for each in timelines]


def _clip_timelines(evidence: SpeakerEvidence, written: float) -> list[Timeline]:
    """Return the timelines without the intervals that no longer affect the output."""
    clipped = []
    for starts, outputs, _ in evidence.timelines:
        first = int(np.searchsorted(starts[1:], written - FILTER_CONTEXT_SECONDS))
        changes = first + 1 + np.flatnonzero(np.diff(outputs[first:]))
        kept = outputs[np.append(first, changes)]
        clipped.append(Timeline(np.append(0, starts[changes]), kept, np.ones(len(kept))))
    return clipped


def _prune_scan(scan: Scan, routed: Array) -> Scan:
    """Keep the latest segments, and enough of each output to identify a silent speaker."""
    later_counts = np.cumsum(routed[::-1], axis=0)[::-1]
    is_kept = ((later_counts <= MIN_SEGMENTS_PER_OUTPUT) * routed).any(axis=1)
    is_kept[-MAX_RECENT_SEGMENTS:] = True
    return scan._replace(segments=scan.segments.select(is_kept))
