"""Prepare a file for model selection, or as a saved model's recording was prepared."""

from contextlib import ExitStack
from dataclasses import dataclass, replace
from math import isfinite
from weakref import finalize

from icasep.analysis.segment import AnalysisSegment
from icasep.errors import InputError
from icasep.messages.diagnostic import Diagnostic
from icasep.model import Preprocessing
from icasep.preprocess.channels import check_separable
from icasep.preprocess.hum import Hum
from icasep.preprocess.level import ScaledReader, measure_level, select_exponent
from icasep.preprocess.reader import MAX_SAMPLE_VALUE, AudioReader, ChannelSubset
from icasep.preprocess.repair import MIN_CLIPPED_SAMPLE_COUNT, RepairedReader
from icasep.preprocess.request import MIN_SAMPLES, Request, accepts_mono
from icasep.preprocess.statistics import compute_signal_statistics
from icasep.progress import Progress
from icasep.selection.channel_exclusion import exclude_bad_channels
from icasep.selection.hum_removal import remove_hum
lazy from icasep.preprocess.echo_canceller import cancel_echoes, describe_echo
lazy from icasep.preprocess.safety_copies import DeclippedReader, find_safety_copies
lazy from icasep.selection.dereverberation import Dereverberation, remove_reverberation

MIN_DURATION_SECONDS = 0.1


@dataclass(frozen=True)
class PreprocessedInput:
    recording: AudioReader  # normalised and echo-cancelled, but with its hum and faults
    segment: AnalysisSegment  # fully preprocessed
    reference: int | None  # index among the channels of `segment`
    level_exponent: int
    preprocessing: Preprocessing
    hum: Hum | None
    dereverberation: Dereverberation | None  # None unless it was requested
    warnings: list[Diagnostic]


def preprocess_input(
    source: AudioReader, request: Request, progress: Progress
) -> PreprocessedInput:
    """Run the steps that the settings select, or those that the saved model was fitted after."""
    settings = request.settings
    steps = request.model.preprocessing if request.model else Preprocessing()
    channels, reference = request.select_channels(source.rate, source.channel_count)
    if source.sample_count == 0:
        raise InputError("the audio is empty")
    recording = source if len(channels) == source.channel_count else ChannelSubset(source, channels)
    model_exponent = request.model.required_exponent if request.model else None
    exponent = select_exponent(measure_level(recording), model_exponent)
    recording = ScaledReader(recording, exponent)
    warnings: list[Diagnostic] = []
    if cancels_echo := settings.tracks or steps.cancels_echo:
        recording, warnings = _cancel_track_echoes(recording, channels, progress)
    statistics = compute_signal_statistics(recording, progress, full_scale=2.0**exponent)
    if statistics.clipped_count >= MIN_CLIPPED_SAMPLE_COUNT and (
        copies := [copy for copy in find_safety_copies(recording) if isfinite(copy.clip_level)]
    ):
        recording = DeclippedReader(recording, range(len(channels)), copies)
        statistics = compute_signal_statistics(recording, progress, full_scale=2.0**exponent)
        warnings += [
            Diagnostic(
                "clipping_restored",
                channel=channels[copy.main_channel] + 1,
                safety_channel=channels[copy.channel] + 1,
            )
            for copy in copies
        ]
    segment = AnalysisSegment(
        RepairedReader(recording, statistics),
        statistics,
        channels,
        settings,
        is_lossy=source.is_lossy,
        guide=request.guide,
    )
    if not request.model:
        _check_usable(segment, reference)
        subset, exclusion_warnings = exclude_bad_channels(segment, source.lfe_channels)
        if exclusion_warnings:
            # Start again, as the saved model will, so that excluded channels have no effect.
            numbers = tuple(channel + 1 for channel in subset.channel_indices)
            request = replace(request, settings=replace(settings, channels=numbers))
            prepared = preprocess_input(source, request, progress)
            return replace(prepared, warnings=exclusion_warnings + prepared.warnings)
    segment, hum, hum_policy = remove_hum(segment, steps.hum, progress)
    dereverberation = None
    if settings.dereverb:
        segment, dereverberation = remove_reverberation(segment, request.is_tracks, progress)
    preprocessing = Preprocessing(exponent, cancels_echo, hum_policy, settings.dereverb)
    return PreprocessedInput(
        recording, segment, reference, exponent, preprocessing, hum, dereverberation, warnings
    )


def _cancel_track_echoes(
    recording: AudioReader, channels: tuple[int, ...], progress: Progress
) -> tuple[AudioReader, list[Diagnostic]]:
    spools = ExitStack()
    cancelled, echoes = cancel_echoes(recording, spools, progress)
    finalize(cancelled, spools.close)
    return cancelled, [describe_echo(echo, channels) for echo in echoes]


def _check_usable(segment: AnalysisSegment, reference: int | None) -> None:
    recording = segment.reader
    min_samples = max(MIN_DURATION_SECONDS * recording.rate, MIN_SAMPLES)
    if recording.sample_count < min_samples:
        raise InputError(
            f"the audio is too short: {1000 * recording.sample_count / recording.rate:.0f} ms, "
            f"where separating needs at least {1000 * min_samples / recording.rate:.0f} ms"
        )
    if not segment.statistics.nonsilent_count:
        condition = f" once its NaN or Inf samples, and any over {MAX_SAMPLE_VALUE:g}, are zeroed"
        raise InputError(
            f"the audio is silent{condition if segment.statistics.nonfinite_count else ''}"
        )
    if not (accepts_mono(segment.settings) and segment.channel_analysis.usable_channels):
        check_separable(segment.channel_analysis, segment.channel_indices)
    if reference in segment.channel_analysis.dead_channels:
        raise InputError(f"--reference {segment.settings.reference} is a dead channel")
