"""A pure function from measurements to diagnostics, for files, streams and saved models alike."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from icasep.diagnostics.causes import find_input_faults, find_likely_cause
from icasep.diagnostics.measurements import Measurements
from icasep.messages.diagnostic import Diagnostic
from icasep.messages.template import Severity
from icasep.quality.candidate import Candidate
from icasep.quality.instant_independence import has_dependent_outputs
from icasep.quality.sdr_estimate import AUDIBLE_GAIN_DB, CLEAN_SDR_DB
from icasep.separators.solution import get_longest_section
lazy from icasep.bss.ica.stability import GAMMA_TOLERANCE
lazy from icasep.quality.method_comparison import AUDIBLE_CROSSTALK_DB
lazy from icasep.quality.room_independence import has_correlated_outputs

type Verdict = Literal["good", "partial", "poor"]

MIN_FIT_SECONDS = {"instant": 1.0, "room": 5.0}
MIN_MEAN_SECTION_SECONDS = 60.0
MAX_TRANSITION_FRACTION = 0.05  # of the duration
SEVERE_DELAY_DB, SEVERE_CROSSTALK_DB = -33.0, -10.0
SEVERE_DEPENDENCE = {"shared": 0.08, "shared_over_noise": 0.12}
MIN_CONTRAST = 0.003
MIN_VARIATION = 0.4  # stationary Gaussian noise has 0.25, and speech 2 or more
MAX_UNEXPLAINED_FRACTION = 0.15
SUSTAINED_PEAK_FRACTION = 0.93  # a room can raise a steady voice to 0.9
# These say what is wrong but not why, so a likely cause is added.
SYMPTOM_CODES = {"output_unimproved", "low_improvement", "outputs_correlated", "not_converged"}


def diagnose(measurements: Measurements) -> tuple[Verdict, list[Diagnostic]]:
    """Return the verdict and its reasons, most severe first."""
    if cause := measurements.inseparable_cause:
        return "poor", [Diagnostic("inseparable_channels", cause=cause)]
    longest = get_longest_section(measurements.sections)
    if measurements.segment.settings.dereverb and _is_mono(longest):
        return "good", []  # nothing was to be separated
    is_saved, problems = longest.details.is_saved, list(_find_problems(measurements))
    has_notes = measurements.output_peak_fraction > SUSTAINED_PEAK_FRACTION
    if has_notes and not (problems or is_saved or all(measurements.is_speech)):
        return "partial", [Diagnostic("sustained_notes")]
    causes = []
    if problems and is_saved:
        causes = [Diagnostic("model_mismatch")] if longest.details.method != "none" else []
    elif problems:
        causes = find_input_faults(measurements)
        if not causes and all(problem.code in SYMPTOM_CODES for problem in problems):
            causes = [find_likely_cause(measurements)]
    if longest.mixing == "instant" and longest.filter == "adaptive":
        causes.append(Diagnostic("cause_panned_mix"))
    # Gains alone separate so cleanly that the codec is always the limit.
    is_codec_limited = measurements.segment.is_lossy and longest.mixing == "instant"
    is_codec_limited &= longest.source_count > 1 or not measurements.segment.settings.dereverb
    has_codec_cause = any(cause.code == "cause_lossy_codec" for cause in causes)
    if is_codec_limited and not has_codec_cause and longest.details.method != "none":
        causes.append(Diagnostic("cause_lossy_codec", severity="warning"))
    if measurements.is_reverberant and all(each.code != "cause_reverberation" for each in causes):
        causes.append(Diagnostic("reverberant_speech"))
    if not problems:
        return "good", [Diagnostic("separated"), *causes]
    problems.sort(key=lambda problem: problem.severity != "poor")
    return "poor" if problems[0].severity == "poor" else "partial", problems + causes


def _is_mono(section: Candidate) -> bool:
    has_signal = len(section.segment.statistics.starts) > 0
    return has_signal and len(section.segment.channel_analysis.usable_channels) == 1


def _find_problems(measurements: Measurements) -> Iterator[Diagnostic]:
    longest, seconds = (
        get_longest_section(measurements.sections),
        measurements.segment.active_seconds,
    )
    for section in measurements.sections:
        problems = [*section.diagnostics, *_check_independence(section)]
        if section is longest or section.segment.active_seconds > MAX_TRANSITION_FRACTION * seconds:
            yield from problems
            yield from _check_improvement(section)
        elif problems:
            yield Diagnostic("transition_mixed")
    if not longest.details.is_saved:  # a saved model was fitted on other audio
        yield from _check_fit(measurements, longest)
    if misalignment := measurements.misalignment:
        first, second, delay_seconds = misalignment
        outputs, delay_ms = [first + 1, second + 1], round(1000 * delay_seconds, 1)
        yield Diagnostic("channels_misaligned", outputs=outputs, delay_ms=delay_ms)


def _check_fit(measurements: Measurements, longest: Candidate) -> Iterator[Diagnostic]:
    segment, sections = measurements.segment, measurements.sections
    seconds, counts = segment.active_seconds, {section.source_count for section in sections}
    if requested_count := segment.settings.sources:
        detected_count = max(section.detected_source_count for section in sections)
        # A stream's outputs may be for sources that have yet to start.
        if detected_count > requested_count or (
            detected_count < requested_count and not segment.is_stream
        ):
            code = "more" if detected_count > requested_count else "fewer"
            yield Diagnostic(
                f"{code}_sources_detected",
                detected_count=detected_count,
                requested_count=requested_count,
            )
    elif max(counts) == 1 and not segment.settings.dereverb:  # which is a use for one source
        is_denoised = np.nanmax(longest.estimate.gain_db) > AUDIBLE_GAIN_DB
        if not (is_denoised and longest.filter == "adaptive"):
            yield Diagnostic("single_source")
    if seconds < (min_seconds := MIN_FIT_SECONDS[longest.mixing]):
        yield Diagnostic("too_short", seconds=seconds, min_seconds=min_seconds)
    if not longest.details.convergence.converged:
        yield Diagnostic("not_converged")
    mean_seconds = seconds / (measurements.change_count + 1)
    is_frequent = measurements.change_count > 1 and mean_seconds < MIN_MEAN_SECTION_SECONDS
    if len(counts) > 1 or is_frequent:
        yield Diagnostic("frequent_changes")


def _check_improvement(section: Candidate) -> Iterator[Diagnostic]:
    estimate, bypassed = section.estimate, list(section.model.bypassed_outputs)
    is_bypassed = np.isin(np.arange(len(estimate.sdr_db)), bypassed)
    severity = _get_severity(not (estimate.gain_db[~is_bypassed] > AUDIBLE_GAIN_DB).any())
    was_clean = estimate.input_sdr_db.max(axis=1) > CLEAN_SDR_DB
    if outputs := (np.flatnonzero(is_bypassed & ~was_clean) + 1).tolist():
        yield Diagnostic("output_unimproved", severity=severity, outputs=outputs)
    if (is_weak := estimate.is_inadequate & ~is_bypassed).any():
        gain_db = max(round(float(estimate.gain_db[is_weak].min())), 0)
        outputs = (np.flatnonzero(is_weak) + 1).tolist()
        yield Diagnostic("low_improvement", severity=severity, outputs=outputs, gain_db=gain_db)


def _check_independence(section: Candidate) -> Iterator[Diagnostic]:
    metrics = section.metrics
    if "variation" in metrics:
        if metrics["variation"] < MIN_VARIATION:
            yield Diagnostic("gaussian_sources")
        elif has_correlated_outputs(metrics):
            yield Diagnostic("outputs_correlated")
        if (fraction := metrics["unexplained"]) > MAX_UNEXPLAINED_FRACTION:
            count = section.source_count + 1
            yield Diagnostic("large_residual", fraction=round(fraction, 2), suggested_count=count)
        return
    yield from _check_method(section)
    if section.delays and section.has_delays:
        severity = _get_severity(section.delays.level_db > SEVERE_DELAY_DB)
        yield Diagnostic("uncompensated_delays", severity=severity)
    elif has_dependent_outputs(metrics, section.details.is_saved):
        is_severe = any(metrics[name] > limit for name, limit in SEVERE_DEPENDENCE.items())
        yield Diagnostic("outputs_dependent", severity=_get_severity(is_severe))
    if metrics.get("contrast", 1) < MIN_CONTRAST:
        yield Diagnostic("gaussian_sources")


def _check_method(section: Candidate) -> Iterator[Diagnostic]:
    if (crosstalk_db := section.metrics.get("leak_db")) is None:
        return
    if (gamma_product := section.metrics.get("gamma_product", 1)) < 1 - GAMMA_TOLERANCE:
        score = section.details.variant["score"]
        yield Diagnostic(
            "unstable_score",
            severity=_get_severity(crosstalk_db >= AUDIBLE_CROSSTALK_DB),
            score=score,
            kind="sub" if score == "cube" else "super",
            gamma_product=round(gamma_product, 3),
        )
    elif crosstalk_db > AUDIBLE_CROSSTALK_DB:
        yield Diagnostic(
            "method_crosstalk",
            severity=_get_severity(crosstalk_db > SEVERE_CROSSTALK_DB),
            method=section.details.method,
            crosstalk_db=round(crosstalk_db, 1),
        )


def _get_severity(is_severe: bool) -> Severity:
    return "poor" if is_severe else "partial"
