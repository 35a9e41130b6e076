"""Measure the residual: its tonal sound gets an output, and a WAV stream discards the rest."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.analysis.excerpts import read_excerpts
from icasep.analysis.segment import AnalysisSegment
from icasep.analysis.source_images import (
    add_residual_outputs,
    compute_image_energies,
    render_excerpts,
)
from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.reference_channel import select_reference_channels
from icasep.dsp.spatial import compute_power
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window
from icasep.model import DemixingModel, SeparationModel
from icasep.quality.candidate import Candidate
from icasep.quality.sdr_estimate import estimate_sdr
from icasep.render.filters import OutputSpec
from icasep.render.reduction import measure_removed_noise_power
from icasep.separators.solution import Solution

EXCERPT_COUNT, EXCERPT_SECONDS = 8, 1.5
FRAME_SECONDS, MIN_FRAME_COUNT = 0.25, 8
MIN_TONE_HZ, MAX_TONE_HZ = 30, 8000
BASELINE_BIN_COUNT = 21  # width of the median filter that a spectral peak is compared with
MIN_PEAK_RATIO = 10
MIN_TONAL_POWER_RATIO = 0.03  # of the input


def find_tonal_residual(solution: Solution) -> Array | None:
    """Return the residual's mean square, (channels,), if it holds sustained tonal sound.

    The adaptive filter models everything stationary as noise, including a drone or an organ note.
    """
    if not _has_residual(solution.model) or not len(solution.segment.statistics.starts):
        return None
    excerpts = _read_spaced_excerpts(solution.segment)
    if not _is_tonal(excerpts, excerpts):
        return None
    residual = _render_residual(solution.model, excerpts)
    return _compute_channel_power(residual) if _is_tonal(residual, excerpts) else None


def has_tonal_sound(segment: AnalysisSegment) -> bool:
    """Whether the input holds a stationary tonal source, which a count by activity misses."""
    excerpts = _read_spaced_excerpts(segment)
    return _is_tonal(excerpts, excerpts)


def add_tonal_output(section: Candidate, residual_power: Array) -> Candidate:
    """Append an output for the residual, whose mean square per channel is `residual_power`."""
    model, output_count = section.model, len(section.model.references)
    if isinstance(model, DemixingModel):
        model = add_residual_outputs(model, output_count + 1)
        energies = compute_image_energies(model, section.excerpts)
    else:
        (reference,) = select_reference_channels(residual_power[None]).tolist()
        destinations = (*model.destinations, output_count)
        model = replace(model, destinations=destinations, references=(*model.references, reference))
        energies = np.vstack([section.energies, residual_power])
    section = replace(section, model=model, energies=energies)
    return replace(section, estimate=estimate_sdr(section))


def measure_discarded_ratio(model: SeparationModel, segment: AnalysisSegment) -> float | None:
    """Return the fraction of the input's power that is in no output, if there can be any."""
    if not _has_residual(model) or not len(segment.statistics.starts):
        return None
    excerpts = _read_spaced_excerpts(segment)
    residual_power = _compute_channel_power(_render_residual(model, excerpts)).sum()
    settings, noise_power = segment.settings, 0.0
    spec = OutputSpec(reduction_db=settings.reduction, noise_reduction_db=settings.noise_reduction)
    if spec.adds_room_tone:
        noise_power = min(measure_removed_noise_power(model, excerpts), residual_power)
    power = (residual_power - noise_power) * (1 - spec.dry_gain) ** 2
    power += noise_power * (1 - spec.noise_gain) ** 2
    return float(power / (_compute_channel_power(excerpts).sum() + 1e-300))


def measure_tonal_power(excerpts: Excerpts) -> float:
    """Return the mean square, summed over channels, of the peaks of the time-median spectrum."""
    frame_size = get_frame_size(excerpts.rate, FRAME_SECONDS)
    window, bins_per_hz = get_hann_window(frame_size), frame_size / excerpts.rate
    spectra = compute_stft(excerpts.signals, window, frame_size)
    if spectra.shape[-1] < MIN_FRAME_COUNT:
        return 0.0
    power = compute_power(spectra[: round(MAX_TONE_HZ * bins_per_hz)]).sum(axis=1)
    spectrum = np.median(power, axis=1)
    padded = np.pad(spectrum, BASELINE_BIN_COUNT // 2, "edge")
    baseline = np.median(sliding_window_view(padded, BASELINE_BIN_COUNT), axis=1)
    peaks = (spectrum * (spectrum > MIN_PEAK_RATIO * baseline))[round(MIN_TONE_HZ * bins_per_hz) :]
    return float(2 * peaks.sum() / (window @ window))


def _is_tonal(signal: Excerpts, inputs: Excerpts) -> bool:
    """Whether the tones in `signal` exceed MIN_TONAL_POWER_RATIO of the power of `inputs`."""
    min_power = MIN_TONAL_POWER_RATIO * _compute_channel_power(inputs).sum()
    return bool(measure_tonal_power(signal) > min_power)


def _has_residual(section: SeparationModel) -> bool:
    """Whether `section` can leave sound out of all its outputs."""
    if len({*section.bypassed_outputs, *section.passthrough_tracks}) == len(section.references):
        return False
    if isinstance(section, DemixingModel):
        return int(section.unmixing.any(axis=(0, 2)).sum()) < section.channel_count
    return len(section.destinations) == section.spatial.source_count


def _read_spaced_excerpts(segment: AnalysisSegment) -> Excerpts:
    """A fit's own excerpts favour speech, so they would underestimate stationary sound."""
    starts = segment.statistics.starts
    indices = np.linspace(0, len(starts), EXCERPT_COUNT, endpoint=False).astype(int)
    length = round(EXCERPT_SECONDS * segment.reader.rate)
    return read_excerpts(segment.reader, np.unique(starts[indices]), length)


def _render_residual(section: SeparationModel, excerpts: Excerpts) -> Excerpts:
    outputs = render_excerpts(section, excerpts, OutputSpec(residual=True))
    return replace(outputs, signals=[piece[len(section.references) :] for piece in outputs.signals])


def _compute_channel_power(excerpts: Excerpts) -> Array:
    energy = sum(np.vecdot(piece, piece).astype(float) for piece in excerpts.signals)
    return np.asarray(energy / excerpts.sample_count)
