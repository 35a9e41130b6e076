"""Assign sources to outputs, and keep each on its output from one section to the next."""

from dataclasses import replace

import numpy as np

from icasep.analysis.source_images import compute_image_energies, compute_steering_vectors
from icasep.arrays import Array
from icasep.assignment.source_similarity import (
    STEERING_FREQUENCIES_HZ,
    Timbres,
    compute_position_similarity,
    compute_timbre_similarity,
    compute_timbres,
)
from icasep.bss.ica.switching import extend_switch_log
from icasep.bss.interface import SwitchLog
from icasep.dsp.assignment import solve_assignment
from icasep.dsp.reference_channel import select_reference_channels
from icasep.messages.diagnostic import Diagnostic
from icasep.model import SpatialCovarianceModel
from icasep.quality.candidate import Candidate

ENROLLMENT_SECONDS = 8.0  # more audio identifies the sources no better
PROVISIONAL_PENALTY_DB = 1.0  # on similarity to a section that is not the enrollment
# A source keeps its reference channel down to this fraction of its largest energy, since another
# channel changes its level and polarity. In a room, a weaker channel has mostly reverberation.
MIN_REFERENCE_ENERGY_RATIO = {"instant": 0.03, "room": 0.25}
# A speaker's first reference in a stream rests on little audio, and a wrong one costs up to 5 dB.
PROVISIONAL_REFERENCE_SECONDS, PROVISIONAL_REFERENCE_ENERGY_RATIO = 25, 0.9


class OutputLinker:
    def __init__(self, output_count: int, is_tracks: bool, follows_channels: bool = False) -> None:
        """With `follows_channels`, a source starts on the output with its channel's index."""
        self.output_count, self.follows_channels = output_count, follows_channels
        self.switch_logs: list[SwitchLog] = []  # per output, across all sections
        self._is_tracks = is_tracks
        self._enrollment: Candidate | None = None  # the section that best identifies the sources
        self._latest: Candidate | None = None
        self._timbres: dict[Candidate, Timbres] = {}
        self.source_outputs = np.zeros(0, int)  # of the latest section; -1 for an omitted source

    def assign_outputs(
        self,
        section: Candidate,
        is_same_mixing: bool = False,
        may_enroll: bool = True,
        speaker_scores: Array | float = 0.0,
    ) -> Candidate:
        """Return `section` with its sources on their outputs, which also sets `source_outputs`.

        `speaker_scores` (sources, outputs) is evidence in addition to position and timbre. If the
        sources outnumber the outputs, the weakest are omitted, or in a stream share an output.
        """
        by_energy = np.argsort(-section.energies.sum(axis=1), kind="stable")
        is_shared = section.segment.is_stream and section.filter == "adaptive"
        is_shared &= not section.segment.settings.sources
        sources = by_energy if is_shared else by_energy[: self.output_count]
        energies = section.energies[sources]
        is_distinct = self._is_tracks or (self.follows_channels and not self._enrollment)
        references = select_reference_channels(energies, is_distinct=is_distinct)
        if not (self._enrollment and self._latest):
            order = np.lexsort((references, ~energies.any(axis=1)))  # silent outputs come last
            outputs = np.argsort(order) % self.output_count
            if self.follows_channels:
                is_own = references[:, None] == np.arange(self.output_count)
                outputs = select_outputs(is_own * 1.0)
        elif self._is_tracks:
            is_own = references[:, None] == self._enrollment.model.references
            outputs = select_outputs(is_own * 1.0)
        else:
            # Until a change is confirmed, a new source keeps the output that it was first given.
            known = [self._enrollment, self._latest] if is_same_mixing else [self._enrollment]
            scores = self._compute_similarity(section, known) + speaker_scores
            outputs = select_outputs(scores[sources])
            references = select_reference_channels(
                energies,
                preferred=np.array(self._latest.model.references)[outputs],
                min_energy_ratio=_get_min_reference_ratios(section, self._latest)[outputs],
            )
        if not self._is_tracks:
            references = _keep_bypassed_references(section, sources, references)
        self.source_outputs = np.full(len(by_energy), -1)
        self.source_outputs[sources] = outputs
        owners = np.sort(np.unique(outputs, return_index=True)[1])  # the loudest on each output
        linked = section.map_outputs(
            sources[owners], outputs[owners], self.output_count, references[owners]
        )
        if len(owners) < len(sources):
            assert isinstance(section.model, SpatialCovarianceModel)
            destinations = np.append(self.source_outputs, -1)[list(section.model.destinations)]
            model = replace(section.model, destinations=tuple(destinations.tolist()))
            model = replace(model, references=linked.model.references, bypassed_outputs=())
            linked = replace(linked, model=model)
        self._latest = linked
        if not self._enrollment or (
            may_enroll and _rank_enrollment(linked) >= _rank_enrollment(self._enrollment)
        ):
            self._enrollment = linked
        self.extend_switch_logs(section.details.switch_logs)
        return linked

    def enroll_section(self, section: Candidate) -> None:
        """Identify the sources by `section`, in which they are on their outputs."""
        self._enrollment = self._latest = section

    def update_routing(self, model: SpatialCovarianceModel) -> SpatialCovarianceModel:
        """Record a new routing of the latest section, and give any new output its reference."""
        assert self._latest
        energies = compute_image_energies(model, self._latest.excerpts)
        is_new = energies.any(axis=1) & ~self._latest.energies.any(axis=1)
        references = np.where(is_new, energies.argmax(axis=1), self._latest.model.references)
        model = replace(model, references=tuple(references.tolist()))
        energies = np.where(is_new[:, None], energies, self._latest.energies)
        is_enrollment = self._latest is self._enrollment
        self._latest = replace(self._latest, model=model, energies=energies)
        if is_enrollment:
            self._enrollment = self._latest
        return model

    def extend_switch_logs(self, logs: list[SwitchLog] | None) -> None:
        """Append the `logs` of the latest section's sources. A fit without logs clears them."""
        if not logs:
            self.switch_logs = []
            return
        self.switch_logs += [SwitchLog() for _ in range(len(self.switch_logs), self.output_count)]
        for source in np.flatnonzero(self.source_outputs >= 0):
            extend_switch_log(self.switch_logs[self.source_outputs[source]], logs[source])

    def _compute_similarity(self, section: Candidate, known: list[Candidate]) -> Array:
        """Return (sources, outputs) in dB: the best match in any of the `known` sections."""
        scores = np.array([_compare_positions(each, section) for each in known])
        if all(each.filter == "fixed" for each in (*known, section)):
            # Only a fixed filter follows a source that moves, which its timbre then identifies.
            self._timbres = {
                each: self._timbres.get(each) or compute_timbres(each.estimate.outputs)
                for each in known
            }
            timbres = compute_timbres(section.estimate.outputs)
            scores += [compute_timbre_similarity(self._timbres[each], timbres) for each in known]
        scores[1:] -= PROVISIONAL_PENALTY_DB
        return scores.max(axis=0).T


def select_outputs(scores: Array) -> Array:
    """Return each source's output, from (sources, outputs). Only surplus sources share one."""
    source_count, output_count = scores.shape
    if source_count <= output_count:
        return solve_assignment(scores)
    outputs: Array = scores.argmax(axis=1)
    owners = solve_assignment(scores.T - scores.max(axis=1))
    outputs[owners] = range(output_count)
    return outputs


def link_sections(sections: list[Candidate]) -> tuple[list[Candidate], list[SwitchLog]]:
    """Link a file's sections. The first with the most sources sets the order of the outputs."""
    primary = max(sections, key=lambda section: section.source_count)
    settings = primary.segment.settings
    if settings.tracks and not settings.sources:
        linker = OutputLinker(primary.segment.reader.channel_count, True, follows_channels=True)
    else:
        output_count = settings.sources or primary.source_count
        if primary.filter == "fixed":  # which is limited by the rank of the channels
            output_count = min(output_count, len(primary.energies))
        linker = OutputLinker(output_count, settings.tracks)
    if primary is not sections[0]:
        linker.assign_outputs(replace(primary, details=replace(primary.details, switch_logs=None)))
    linked = [linker.assign_outputs(section) for section in sections]
    if len(linked) > 1 and not settings.tracks:
        linked = _use_common_references(linked)
    return [_report_uncertain_speakers(section) for section in linked], linker.switch_logs


def _report_uncertain_speakers(section: Candidate) -> Candidate:
    """The outputs are named only now that they have their final numbers."""
    for pair in section.uncertain_pairs:
        outputs, count = sorted(output + 1 for output in pair), section.source_count - 1
        diagnostic = Diagnostic("uncertain_speakers", outputs=outputs, suggested_count=count)
        section = section.add_diagnostics(diagnostic)
    return section


def _use_common_references(sections: list[Candidate]) -> list[Candidate]:
    """Give each source one reference channel throughout, if one is loud enough in all sections."""
    energies = np.array([section.energies for section in sections]) + 1e-300
    min_ratios = (energies / energies.max(axis=2, keepdims=True)).min(axis=0)
    common = select_reference_channels(min_ratios)
    has_common = min_ratios.max(axis=1) > MIN_REFERENCE_ENERGY_RATIO[sections[0].mixing]
    outputs = np.arange(len(common))

    def update_references(section: Candidate) -> Candidate:
        references = np.where(has_common, common, section.model.references)
        references = _keep_bypassed_references(section, outputs, references)
        return replace(section, model=replace(section.model, references=tuple(references.tolist())))

    return [update_references(section) for section in sections]


def _get_min_reference_ratios(section: Candidate, latest: Candidate) -> Array:
    """Return (outputs,): the fraction of its largest energy at which each keeps its reference."""
    ratios = np.full(len(latest.energies), MIN_REFERENCE_ENERGY_RATIO[section.mixing])
    if section.mixing == "room" and section.filter == "adaptive":
        is_early = section.segment.active_seconds < PROVISIONAL_REFERENCE_SECONDS
        ratios[is_early | ~latest.energies.any(axis=1)] = PROVISIONAL_REFERENCE_ENERGY_RATIO
    return ratios


def _keep_bypassed_references(section: Candidate, sources: Array, references: Array) -> Array:
    """A bypassed source keeps the channel in which it has the best SDR."""
    is_bypassed = np.isin(sources, section.model.bypassed_outputs)
    return np.where(is_bypassed, np.array(section.model.references)[sources], references)


def _compare_positions(before: Candidate, after: Candidate) -> Array:
    """Return (outputs before, outputs after) in dB: the similarity of their nearest positions."""
    (first, first_owners), (second, second_owners) = map(_get_positions, (before, after))
    similarity = compute_position_similarity(first, second)
    is_pair = first_owners[:, None, :, None] & second_owners[:, None]
    return np.asarray(np.where(is_pair, similarity, 0).max(axis=(2, 3)))


def _get_positions(section: Candidate) -> tuple[Array, Array]:
    """Return steering vectors (frequencies, channels, positions), and bool (outputs, positions)."""
    model, rate = section.model, section.segment.reader.rate
    is_owner = np.eye(len(model.references), dtype=bool)
    if isinstance(model, SpatialCovarianceModel):
        indices = tuple(range(model.spatial.source_count))
        is_owner = np.arange(len(is_owner))[:, None] == model.destinations[: len(indices)]
        model = replace(model, destinations=indices, references=(0,) * len(indices))
    return compute_steering_vectors(model, STEERING_FREQUENCIES_HZ, rate), is_owner


def _rank_enrollment(section: Candidate) -> tuple[int, float]:
    statistics = section.segment.statistics
    seconds = len(statistics.starts) * statistics.block_size / section.segment.reader.rate
    return section.source_count, min(seconds, ENROLLMENT_SECONDS)
