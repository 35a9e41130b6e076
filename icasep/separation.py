"""Separate a complete recording: preprocess, select, assign, diagnose and render."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.analysis.source_images import add_residual_outputs, measure_residual_ratio
from icasep.arrays import Array
from icasep.diagnostics.bleed import report_bleed
from icasep.dsp.moments import compute_principal_axes
from icasep.errors import InputError
from icasep.guide import Guide
from icasep.messages.diagnostic import Diagnostic, add_diagnostics
from icasep.model import Model, SeparationModel
from icasep.preprocess.hum import Hum
from icasep.preprocess.level import ScaledReader
from icasep.preprocess.reader import AudioReader, DifferenceReader
from icasep.preprocess.repair import RepairedReader, describe_repairs
from icasep.preprocess.request import Request
from icasep.preprocess.statistics import SignalStatistics
from icasep.progress import Progress
from icasep.quality.candidate import Candidate
from icasep.render.activity import Activity, Turns, convert_to_turns
from icasep.render.filters import OutputSpec
from icasep.render.reduction import measure_room_tone_ratios, report_reduced_improvement
from icasep.render.renderer import Meter, Processor, Renderer, ResidualAdder
from icasep.report import (
    Report,
    build_model,
    build_report,
    get_active_options,
    report_dereverberation,
    report_discarded_sound,
    report_output_levels,
    to_decibels,
)
from icasep.selection.preprocessing import preprocess_input
from icasep.selection.section_fit import fit_sections
from icasep.separators.solution import get_demixing_model, get_longest_section
lazy from icasep.assignment.voice_profiles import enroll_voices
lazy from icasep.preprocess.ltc import find_ltc_channels
lazy from icasep.render.tail import TailSuppressor
lazy from icasep.selection.dereverberation import Dereverberation

MIN_RESIDUAL_POWER_RATIO = 1e-11  # of the input: float32 rounding noise
MIN_UNEXPLAINED_POWER_RATIO = 1e-3  # of the input: the level of the weakest counted source


@dataclass
class SeparationPlan:
    """A model and its report, ready to be rendered."""

    recording: AudioReader  # the channels in use, normalised and repaired
    level_exponent: int  # `recording` is the input times 2 ** level_exponent
    model: Model
    sections: Sequence[SeparationModel]  # the model's, adapted to missing tracks or a WAV stream
    output_spec: OutputSpec
    report: Report
    statistics: SignalStatistics
    hum: Hum | None
    longest_section: Candidate
    ltc_outputs: Sequence[int] = ()  # which hold no source, and so have no turns
    dereverberation: Dereverberation | None = None
    gain: float = 1.0
    turns: Turns = field(default_factory=list)  # set when `blocks` is exhausted

    @property
    def residual_channel_count(self) -> int:
        return len(self.output_spec.get_residual_channels(self.recording.channel_count))

    @property
    def labels(self) -> list[str]:
        return [source["label"] for source in self.report["sources"]]

    def export_model(self) -> Model:
        """Return the model with the voices of the named outputs, which takes a partial render."""
        return replace(self.model, voices=enroll_voices(self.longest_section, self.labels))

    def render_blocks(self, progress: Progress) -> Iterator[Array]:
        """Yield (outputs, samples) blocks, and then add their levels and bleed to the report."""
        recording, source_count = self.recording, self.model.sources
        meter, activity = Meter(self.gain), Activity(recording.rate)
        output_levels = Activity(recording.rate) if self.output_spec.limits_reduction else activity
        processors: list[Processor] = [meter]
        filter_input, late, suppressor = recording, None, None
        if self.dereverberation and (late := self.dereverberation.late):
            strengths = self.dereverberation.reverberation.strengths
            suppressor = TailSuppressor(recording.rate, lambda _: strengths)
        for removed in filter(None, (self.hum, late)):
            filter_input = DifferenceReader(filter_input, removed)
            if channels := self.output_spec.get_residual_channels(recording.channel_count):
                scaled = ScaledReader(removed, -self.level_exponent)
                processors.insert(0, ResidualAdder(scaled, channels))
        renderer = Renderer(self.output_spec, processors, activity, suppressor)
        renderer.schedule_sections(self.sections, filter_input, self.level_exponent)
        for block in renderer.render_blocks(recording.sample_count, is_final=True):
            if output_levels is not activity:
                output_levels.process(block[:source_count])
            yield block
            progress("writing", renderer.position / recording.sample_count)
        report_output_levels(self.report, meter.power)
        intervals = activity.detect_intervals()[:source_count]
        for output in self.ltc_outputs:
            intervals[output] = []
        report_bleed(self.report, intervals, output_levels, self.statistics)
        self.turns = convert_to_turns(intervals)

    def attenuate(self, gain: float) -> None:
        self.gain = gain
        self.report["gain_db"] = to_decibels(gain**2)
        if gain < 1:
            attenuation_db = round(float(-20 * np.log10(gain)), 2)
            add_diagnostics(
                self.report, [Diagnostic("outputs_attenuated", attenuation_db=attenuation_db)]
            )


def plan_separation(
    source: AudioReader, request: Request, progress: Progress, residual: bool = True
) -> SeparationPlan:
    """Fit a model, or evaluate `request.model`. A WAV stream passes `residual=False`."""
    settings, is_tracks = request.settings, request.is_tracks
    if request.guide:
        _check_guide(request.guide, source, settings.sources)
    prepared = preprocess_input(source, request, progress)
    segment, statistics = prepared.segment, prepared.segment.statistics
    ltc_tracks = find_ltc_channels(prepared.recording) if is_tracks else []
    fit = fit_sections(prepared, request, ltc_tracks, progress)
    sections, gap_plan, dereverberation = fit.sections, fit.gap_plan, prepared.dereverberation
    change_samples = [section.model.start for section in sections[1:]]
    report = build_report(
        segment, source.channel_count, sections, fit.logs, fit.delays, change_samples
    )
    model = replace(
        build_model(segment, source.channel_count, sections),
        tracks=is_tracks,
        preprocessing=prepared.preprocessing,
    )
    clicks = statistics.select_audible_clicks() if model.mixing == "room" else []
    untouched, longest = model.sections[0].passthrough_tracks, get_longest_section(sections)
    repairs = describe_repairs(
        statistics, clicks, segment.channel_indices, source.rate, prepared.level_exponent
    )
    warnings = [*source.warnings, *prepared.warnings, *repairs, *fit.warnings]
    ltc_outputs = [track for track in ltc_tracks if track in untouched]
    warnings += [
        Diagnostic("timecode_track", track=segment.channel_indices[track] + 1)
        for track in ltc_outputs
    ]
    if hum := _plan_hum_removal(prepared.hum, model.sections[0], report):
        code = "hum_in_residual" if residual else "hum_removed"
        warnings.append(Diagnostic(code, frequency_hz=round(float(hum.fundamental_hz), 2)))
    if not fit.is_saved:
        warnings += longest.segment.channel_analysis.warnings
        if not (gap_plan and gap_plan.is_fit_partial):
            warnings += _find_missing_sources(segment, sections)
    models: Sequence[SeparationModel] = model.sections
    if not residual and not gap_plan and _has_unexplained_sound(longest, report):
        count = model.sources
        models = [add_residual_outputs(get_demixing_model(each), count + 1) for each in sections]
        warnings.append(Diagnostic("residual_output_added", output=count + 1, source_count=count))
    if dereverberation:
        report_dereverberation(report, dereverberation.reverberation)
    add_diagnostics(report, warnings, get_active_options(settings, fit.is_saved))
    if not residual:
        report_discarded_sound(report, models[sections.index(longest)], longest.segment)
    if gap_plan:
        models = gap_plan.sections
        add_diagnostics(report, gap_plan.warnings)
    late = dereverberation and dereverberation.late
    residual = residual and bool(hum or late or _needs_residual(segment, model))
    spec = OutputSpec(
        prepared.reference,
        residual,
        settings.reduction,
        noise_reduction_db=settings.noise_reduction,
        is_tracks=is_tracks,
    )
    estimate = longest.estimate
    tone_ratios = measure_room_tone_ratios(longest.model, spec, longest.excerpts, estimate.outputs)
    report_reduced_improvement(
        report, estimate.input_sdr_db, estimate.sdr_db, longest.model, spec, tone_ratios
    )
    recording = RepairedReader(prepared.recording, statistics, clicks, untouched)
    return SeparationPlan(
        recording,
        prepared.level_exponent,
        model,
        models,
        spec,
        report,
        statistics,
        hum,
        longest,
        ltc_outputs,
        dereverberation,
    )


def _plan_hum_removal(hum: Hum | None, section: SeparationModel, report: Report) -> Hum | None:
    """Exclude the passthrough tracks from `hum`, and mark the other outputs as changed."""
    untouched = section.passthrough_tracks
    if not hum or len(untouched) >= hum.channel_count:
        return None
    hum.exclude_channels(untouched)
    for output in set(section.bypassed_outputs) - set(untouched):
        report["sources"][output] |= {"unchanged": False, "improvement_db": None}
    return hum


def _check_guide(guide: Guide, source: AudioReader, source_count: int | None) -> None:
    guide.check_duration(source.sample_count / source.rate)
    if source_count and (label_count := len(guide.labels)) > source_count:
        raise InputError(f"the guide has {label_count} labels, more than --sources {source_count}")


def _needs_residual(segment: AnalysisSegment, model: Model) -> bool:
    powers, _ = compute_principal_axes(segment.statistics.covariances.sum(axis=0))
    rank = (powers > MIN_RESIDUAL_POWER_RATIO * powers[0]).sum()
    settings, has_bypass = (
        segment.settings,
        any(section.bypassed_outputs for section in model.sections),
    )
    must_balance = settings.reference and (has_bypass or settings.reduction is not None)
    return bool(model.sources < rank or must_balance or model.filter == "adaptive")


def _has_unexplained_sound(section: Candidate, report: Report) -> bool:
    """Return whether the count is uncertain, and a fixed filter may have missed a source."""
    if report["verdict"] == "good" or section.segment.requested_source_count:
        return False
    return measure_residual_ratio(section.model, section.excerpts) >= MIN_UNEXPLAINED_POWER_RATIO


def _find_missing_sources(segment: AnalysisSegment, sections: list[Candidate]) -> list[Diagnostic]:
    has_source = np.any([section.energies.any(axis=1) for section in sections], axis=0)
    if requested_count := segment.settings.sources:
        if (count := len(has_source)) >= requested_count:
            return []
        return [Diagnostic("rank_deficient", source_count=count, requested_count=requested_count)]
    return [
        Diagnostic("track_without_source", track=segment.channel_indices[track] + 1)
        for track in np.flatnonzero(~has_source)
        if track in segment.channel_analysis.usable_channels
    ]
