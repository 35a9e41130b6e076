"""Track the mixing of a stream, by repeating a file's model selection on its history."""

from dataclasses import replace

import numpy as np

from icasep.analysis.excerpts import read_excerpts
from icasep.analysis.segment import AnalysisSegment
from icasep.analysis.source_images import add_residual_outputs
from icasep.assignment.components import GroupedCandidate
from icasep.assignment.linker import OutputLinker
from icasep.assignment.residual import find_tonal_residual
from icasep.model import DemixingModel, Model, SeparationModel, SpatialCovarianceModel
from icasep.preprocess.level import ScaledReader
from icasep.preprocess.reader import AudioReader
from icasep.preprocess.request import Request
from icasep.preprocess.statistics import SignalStatistics
from icasep.quality.candidate import Candidate
from icasep.quality.delays import DelayEvidence
from icasep.selection.model_selection import select_model
from icasep.selection.saved_model import (
    MIN_STREAM_CHECK_SECONDS,
    evaluate_saved_sections,
    select_saved_sections,
    select_stream_sections,
)
from icasep.settings import MAX_ADAPTIVE_SOURCES
from icasep.streaming.history import StreamHistory
from icasep.streaming.refit_policy import RefitPolicy, has_lost_source
from icasep.streaming.schedule import Schedule
from icasep.streaming.speaker_tracker import SpeakerTracker
lazy from icasep.streaming.output_names import OutputNames

MAX_MODEL_CHECK_SECONDS = 60  # between two checks of a saved model
MAX_NAMED_MODEL_CHECK_SECONDS = 20  # of one with voices, which a mismatch replaces
MAX_REPORTED_CHANGES = 100
SPARE_OUTPUT_COUNT = 2  # for speakers who start after the output's channel count is fixed


class MixingTracker:
    def __init__(
        self,
        request: Request,
        channel_indices: tuple[int, ...],
        output_count: int,
        schedule: Schedule,
        block_size: int,
    ) -> None:
        self._settings, self._saved_model = request.settings, request.model
        self._channel_indices, self._schedule = channel_indices, schedule
        self.mixing = request.mixing_type or "instant"
        self.is_slow_fit = self.mixing == "room"
        self.delays: DelayEvidence | None = None
        self.may_add_outputs = False  # in the first update
        self.has_tonal_residual = False
        self.occupied_outputs: set[int] = set()  # that have had a source
        self.max_source_count = 0  # of any fit, unless --sources limits it
        self.history = StreamHistory(block_size, len(channel_indices))
        # Live, the channels have been passing through, so each source stays on its channel.
        is_passthrough = schedule.is_live or self._settings.tracks
        follows_channels = is_passthrough and output_count == len(channel_indices)
        self.linker = OutputLinker(output_count, self._settings.tracks, follows_channels)
        self.section: Candidate | None = None  # in effect, with its sources on the outputs
        self.change_samples: list[int] = []
        self._unlinked_section: Candidate | None = None
        self._refits = RefitPolicy(schedule)
        self._speakers = SpeakerTracker(
            self._settings.sources, request.model.voices if request.model else None
        )
        self.names, self.has_left_saved_model = None, False
        if (model := request.model) and model.voices and not model.tracks:
            self.names = OutputNames(model.voices, output_count)
            self.is_slow_fit |= model.filter == "adaptive"

    def is_slow_fit_due(self, sample: int) -> bool:
        return self.is_slow_fit and sample >= self._refits.due_sample

    def get_segment(self, reader: AudioReader) -> AnalysisSegment:
        statistics, budget = self.history.statistics, self._schedule.get_budget(reader.rate)
        return AnalysisSegment(reader, statistics, self._channel_indices, self._settings, budget)

    def update_model(self, reader: ScaledReader, is_final: bool = False) -> list[SeparationModel]:
        """Ingest the unread audio. Each returned section replaces all from its start on."""
        new, sections, saved_model = self.history.ingest_blocks(reader), [], self._saved_model
        # The last fit must not depend on whether the stream ends just after an update.
        has_work = len(new.starts) or (is_final and self._unlinked_section)
        if has_work and not (is_final and self._schedule.is_live):
            segment, now = self.get_segment(reader), reader.sample_count
            if saved_model and self.names:
                sections = self._check_named_model(saved_model, self.names, segment)
            if not self._saved_model:
                sections = self._refit_if_due(segment, new, is_final)
            if self.names or not saved_model:
                sections = sections or self._follow_speakers(reader)
            elif len(saved_model.sections) > 1 or now >= self._refits.due_sample:
                sections = select_stream_sections(saved_model, segment, not self._schedule.is_live)
                self._refits.due_sample = now + min(now, MAX_MODEL_CHECK_SECONDS * reader.rate)
        self.history.prune_blocks(reader, self.is_slow_fit)
        self.may_add_outputs = False
        return sections

    def get_reported_section(self, segment: AnalysisSegment) -> Candidate | None:
        """Return the latest fit, or a named saved model as it has been routed, if there is one."""
        section, model = self.section, self._saved_model
        if not (section and model):
            return section
        routed = replace(section.model, start=0)
        if self._speakers.evidence and isinstance(routed, SpatialCovarianceModel):
            routed = self._speakers.apply_routing(routed, segment.reader, written=0)
        return evaluate_saved_sections(replace(model, sections=(routed,)), segment, [routed])[0]

    def collect_switch_logs(self) -> None:
        """Record the decisions of online Infomax since the last fit."""
        if self._unlinked_section and (state := self._unlinked_section.details.online_state):
            self.linker.extend_switch_logs(state.logs)

    def _check_named_model(
        self, model: Model, names: OutputNames, segment: AnalysisSegment
    ) -> list[SeparationModel]:
        """Route the saved filter by voice. As for a file, refit from when it does not match."""
        reader, speakers = segment.reader, self._speakers
        now, is_first = reader.sample_count, not self.section
        if now < self._refits.due_sample or segment.active_seconds < MIN_STREAM_CHECK_SECONDS:
            return []
        started = [each for each in select_saved_sections(model, segment) if each.start < now]
        (section,) = evaluate_saved_sections(model, segment, [replace(started[-1], start=0)])
        is_mismatched = any(each.code == "model_mismatch" for each in section.diagnostics)
        section, saved = replace(section, diagnostics=()), section.model
        if is_first:
            self.linker.enroll_section(section)
            names.recognize_outputs(section)
            speakers.load_voices(names.get_voices())
        if is_mismatched:
            self._saved_model, self.has_left_saved_model = None, True
            return []
        self._refits.due_sample = now + min(now, MAX_NAMED_MODEL_CHECK_SECONDS * reader.rate)
        if (
            isinstance(saved, DemixingModel)
            or not saved.spatial.takes_turns
            or saved.spatial.is_panned
        ):
            return [self._link_section(section, True, True)]
        if is_first:
            self.section, self.occupied_outputs = section, set(range(model.sources))
            speakers.adopt_saved_model(saved, int(segment.statistics.starts[0]))
        return []

    def _refit_if_due(
        self, segment: AnalysisSegment, new: SignalStatistics, is_final: bool
    ) -> list[SeparationModel]:
        reader, previous, refits = segment.reader, self._unlinked_section, self._refits
        state = previous.details.online_state if previous else None
        if state and segment.budget and len(new.starts):
            starts = new.starts[:: segment.budget.online_stride]
            state.ingest_excerpts(read_excerpts(reader, starts, new.block_size))
        active_starts = segment.statistics.drop_pauses().starts
        if self.is_slow_fit and len(active_starts) < self._schedule.min_slow_fit_blocks:
            return []
        # Live, a slow fit needs an update whose deadline allows for it.
        allow_slow_fit = not self._schedule.is_live or self.is_slow_fit_due(reader.sample_count)
        is_paused = self.is_slow_fit and active_starts[-1] < new.starts[:1].max(initial=0)
        if previous and len(new.starts) and not is_paused:
            refits.detector.ingest_blocks(previous, segment, len(new.starts))
        refits.advance_for_alarm(reader.rate, is_final)
        if is_final:
            refits.advance_for_end(reader.sample_count, reader.rate)
        has_alarm = refits.detector.alarm_start is not None
        is_due = reader.sample_count >= refits.due_sample and (has_alarm or not is_paused)
        if not is_due or not segment.channel_analysis.usable_channels:
            return []
        self.collect_switch_logs()
        selection = select_model(
            segment, self.delays, None if has_alarm else previous, allow_slow_fit
        )
        sections = selection.sections
        if previous and len(sections) == 1 and has_lost_source(sections[0], previous, segment):
            refits.schedule_refit(previous, [previous], segment, self.is_slow_fit)
            return []
        was_slow_fit, self.is_slow_fit = self.is_slow_fit, selection.is_slow
        self.mixing, self.delays = selection.mixing, selection.delays
        if sections:
            return self._adopt_sections(sections, segment)
        if was_slow_fit:
            return []
        # Until the slow fit, the instantaneous one would do more harm than none.
        return [DemixingModel.create_identity(reader.channel_count, self.linker.output_count)]

    def _adopt_sections(
        self, sections: list[Candidate], segment: AnalysisSegment
    ) -> list[SeparationModel]:
        now, rate = segment.reader.sample_count, segment.reader.rate
        has_changed, alarm_start = len(sections) > 1, self._refits.detector.alarm_start
        self._update_output_count(sections, has_ended=now < self._schedule.first_update * rate)
        models = []
        for section, following in zip(sections, [*sections[1:], None], strict=True):
            start = self.change_samples[-1] if self.change_samples else 0
            if section is not sections[0]:
                start = section.model.start
                self.change_samples = [*self.change_samples[1 - MAX_REPORTED_CHANGES :], start]
            elif not (alarm_start is None or has_changed or isinstance(section, GroupedCandidate)):
                start = alarm_start  # an unconfirmed change must not affect earlier audio
            if following and following.model.start <= now - self._schedule.revisable_seconds * rate:
                continue  # all of this section has been written
            may_enroll = has_changed or alarm_start is None
            model = self._link_section(section, section is sections[0], may_enroll)
            models.append(replace(model, start=start))
        if has_changed:
            self.history.discard_before(int(sections[-1].segment.statistics.starts[0]))
        self._refits.schedule_refit(self._unlinked_section, sections, segment, self.is_slow_fit)
        self._unlinked_section = sections[-1]
        return models

    def _link_section(
        self, section: Candidate, is_same_mixing: bool, may_enroll: bool
    ) -> SeparationModel:
        reader, linker, speakers = section.segment.reader, self.linker, self._speakers
        evidence = section.evidence if isinstance(section, GroupedCandidate) else None
        shape, written = (len(section.energies), linker.output_count), self._get_written(reader)
        scores = np.zeros(shape)
        if evidence:
            scores = speakers.score_fit(evidence, shape, written)
        elif self.names:
            scores = self.names.score_sources(section)
        self.section = linker.assign_outputs(section, is_same_mixing, may_enroll, scores)
        self.occupied_outputs |= set(np.flatnonzero(self.section.energies.any(axis=1)).tolist())
        if self.names:
            self.names.recognize_outputs(self.section)
            speakers.load_voices(self.names.get_voices())
        if not evidence:
            speakers.evidence = None
            return self._route_residual(self.section.model)
        linker.enroll_section(
            self.section
        )  # an older fit has outdated seats, and retains its audio
        speakers.adopt_fit(evidence, linker.source_outputs, reader, linker.output_count, written)
        return self._route_speakers(reader)

    def _follow_speakers(self, reader: AudioReader) -> list[SeparationModel]:
        """Between fits, a position can change its speaker."""
        speakers, count = self._speakers, self.linker.output_count
        if speakers.evidence and speakers.ingest_audio(reader, count, self._get_written(reader)):
            return [self._route_speakers(reader)]
        return []

    def _route_speakers(self, reader: AudioReader) -> SeparationModel:
        assert self.section and isinstance(self.section.model, SpatialCovarianceModel)
        model = self._speakers.apply_routing(self.section.model, reader, self._get_written(reader))
        model = self.linker.update_routing(model)
        self.occupied_outputs |= set(model.destinations) - {-1}
        return self._route_residual(model)

    def _get_written(self, reader: AudioReader) -> float:
        """Return the time in seconds before which the output can no longer change."""
        return reader.sample_count / reader.rate - self._schedule.revisable_seconds

    def _update_output_count(self, sections: list[Candidate], has_ended: bool) -> None:
        count = 0 if self._settings.sources else max(each.source_count for each in sections)
        if self.may_add_outputs and find_tonal_residual(sections[-1]) is not None:
            self.has_tonal_residual = True
            count += 1  # an output without a source receives the residual
        if isinstance(sections[-1], GroupedCandidate):
            self.max_source_count = 0  # the history has every speaker, and corrects an early split
        self.max_source_count = max(self.max_source_count, count)
        if self.may_add_outputs and count > self.linker.output_count:
            spare_count = 0 if has_ended else SPARE_OUTPUT_COUNT
            self.linker.output_count = min(count + spare_count, MAX_ADAPTIVE_SOURCES)

    def _route_residual(self, model: SeparationModel) -> SeparationModel:
        """A stream has no residual file, so sound without an output of its own shares one."""
        count = self.linker.output_count
        if isinstance(model, DemixingModel):
            use_own_channels = self._settings.tracks and self.linker.follows_channels
            return add_residual_outputs(model, count, use_own_channels)
        unused = sorted(set(range(count)) - set(model.destinations) - self._speakers.outputs)
        return replace(model, destinations=(*model.destinations, *unused[:1]))
