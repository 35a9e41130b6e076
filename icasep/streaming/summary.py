"""The report of a stream so far, and the model that is in effect."""

from dataclasses import replace

from icasep.analysis.segment import AnalysisSegment
from icasep.messages.diagnostic import Diagnostic, add_diagnostics
from icasep.model import Model, SeparationModel
from icasep.render.filters import OutputSpec
from icasep.render.reduction import measure_room_tone_ratios, report_reduced_improvement
from icasep.report import (
    Report,
    build_model,
    build_report,
    get_active_options,
    report_discarded_sound,
)
from icasep.selection.saved_model import evaluate_saved_sections
from icasep.separators.solution import get_longest_section
from icasep.streaming.tracker import MixingTracker


def summarize_stream(
    tracker: MixingTracker,
    segment: AnalysisSegment,
    channel_count: int,
    models: list[SeparationModel],
    saved_model: Model | None,
    spec: OutputSpec,
    diagnostics: list[Diagnostic],
) -> tuple[Report, Model]:
    """`models` are the sections being rendered. `diagnostics` apply to a fitted section."""
    change_samples, output_count = tracker.change_samples, tracker.linker.output_count
    if section := tracker.get_reported_section(segment):
        sections = [section.add_diagnostics(*diagnostics)]
        if (count := tracker.max_source_count) > output_count:
            shared = Diagnostic("outputs_shared", detected_count=count, output_count=output_count)
            sections = [sections[0].add_diagnostics(shared)]
    elif saved_model:
        sections = evaluate_saved_sections(saved_model, segment, models)
        change_samples = [section.model.start for section in sections[1:]]
    else:
        rate, indices = segment.reader.rate, segment.channel_indices
        identity = Model(rate, channel_count, indices, "instant", "none", (), 0)
        section = evaluate_saved_sections(identity, segment, models)[0]
        no_signal = (Diagnostic("no_signal"),)
        sections = [replace(section, diagnostics=no_signal, metrics={}, delays=None)]
    warnings = [Diagnostic("model_refitted")] if tracker.has_left_saved_model else []
    if tracker.names:
        labels, missing = tracker.names.get_labels(get_longest_section(sections))
        sections = [replace(each, labels=labels) for each in sections]
        warnings += [Diagnostic("voice_not_found", label=label) for label in missing]
    logs = tracker.linker.switch_logs
    report = build_report(segment, channel_count, sections, logs, tracker.delays, change_samples)
    longest = get_longest_section(sections)
    estimate = longest.estimate
    tone_ratios = measure_room_tone_ratios(longest.model, spec, longest.excerpts, estimate.outputs)
    report_reduced_improvement(
        report, estimate.input_sdr_db, estimate.sdr_db, longest.model, spec, tone_ratios
    )
    report_discarded_sound(report, models[-1], segment)
    # The first output without a source receives the residual.
    unused = [
        output + 1 for output in range(output_count) if output not in tracker.occupied_outputs
    ]
    if tracker.section and (unused := unused[int(tracker.has_tonal_residual) :]):
        warnings.append(Diagnostic("unused_outputs", outputs=unused))
    add_diagnostics(report, warnings, get_active_options(segment.settings, False))
    return report, build_model(segment, channel_count, sections)
