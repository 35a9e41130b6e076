"""The separator for a room with a fixed filter: a demixing matrix for each frequency."""

from dataclasses import replace

import numpy as np

from icasep.analysis.excerpts import downsample_excerpts, read_long_excerpts
from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.bss.interface import Excerpts, Fit, run_method
from icasep.dsp.reference_channel import select_reference_channels
from icasep.dsp.spatial import Spectra
from icasep.dsp.stft import get_frame_size
from icasep.model import DemixingModel
from icasep.preprocess.request import check_room_channel_count
from icasep.separators.solution import CLOSED_FORM, FitDetails, Solution, build_demixing_solution
lazy from icasep.bss.iva.tones import fit_tones

SLOT_SECONDS, MIN_SECONDS, MAX_SECONDS, MAX_VALUES = 4.0, 8.0, 32.0, 1 << 22
SINGLE_SOURCE_WINDOW_SECONDS = 0.5


def read_convolutive_excerpts(segment: AnalysisSegment) -> Excerpts:
    values_per_second = segment.budget_rate * max(segment.independent_channel_count, 1)
    seconds = min(max(MAX_VALUES / values_per_second, MIN_SECONDS), MAX_SECONDS)
    if segment.budget:
        seconds = min(seconds, segment.budget.max_room_seconds)
    return read_long_excerpts(segment.reader, segment.statistics, seconds, SLOT_SECONDS)


def fit_convolutive(
    segment: AnalysisSegment,
    source_count: int,
    initial: Solution | None = None,
    max_rate: int | None = None,
) -> Solution:
    """Fit FIR demixing filters, warm-started from `initial` if it has `source_count` filters.

    With `max_rate` in Hz, the solution applies only to its own resampled excerpts.
    """
    excerpts = downsample_excerpts(read_convolutive_excerpts(segment), max_rate)
    settings = segment.settings
    reduction, expansion = _compute_channel_reduction(segment)
    if source_count == 1:
        return _build_solution(
            segment, excerpts, _fit_single_source(excerpts.apply_matrix(reduction))
        )
    start = None
    if initial and isinstance(model := initial.model, DemixingModel):
        is_compatible = len(model.unmixing) > 1 and len(model.references) == source_count
        start = model.compute_routing(None, False) @ expansion if is_compatible else None
    window = settings.window or (segment.budget.window_seconds if segment.budget else None)
    fit = run_method(
        settings.resolve_method("room"),
        excerpts.apply_matrix(reduction),
        replace(settings, sources=source_count, window=window),
        start,
    )
    return _build_solution(segment, excerpts, fit)


def fit_stationary_tones(segment: AnalysisSegment) -> Solution | None:
    """Separate harmonic series by pitch. Return None if the segment has other content."""
    excerpts = read_convolutive_excerpts(segment)
    fit = fit_tones(excerpts.apply_matrix(_compute_channel_reduction(segment)[0]))
    return _build_solution(segment, excerpts, fit) if fit else None


def _build_solution(segment: AnalysisSegment, excerpts: Excerpts, fit: Fit) -> Solution:
    reduction, expansion = _compute_channel_reduction(segment)
    details = FitDetails(segment.settings.resolve_method("room").name, fit.convergence)
    return build_demixing_solution(
        segment, "room", fit.unmixing @ reduction, expansion @ fit.mixing, excerpts, details
    )


def _compute_channel_reduction(segment: AnalysisSegment) -> tuple[Array, Array]:
    """Return the matrices from all channels to the independent ones at unit power, and back."""
    independent, covariance = segment.channel_analysis.independent_channels, segment.covariance
    check_room_channel_count(len(independent))
    scale = np.sqrt(np.diag(covariance)[independent].mean())
    reduction = np.eye(len(covariance))[independent] / scale
    expansion = np.linalg.solve(reduction @ covariance @ reduction.T, reduction @ covariance).T
    return reduction.astype(np.float32), expansion.astype(np.float32)


def _fit_single_source(excerpts: Excerpts) -> Fit:
    """Pass the loudest channel through, since any filter would only color a single source."""
    signal = excerpts.concatenate_signals()
    window_seconds = min(SINGLE_SOURCE_WINDOW_SECONDS, excerpts.sample_count / excerpts.rate / 8)
    covariance = Spectra.from_signal(
        signal, get_frame_size(excerpts.rate, window_seconds)
    ).covariance
    (channel,) = select_reference_channels(np.vecdot(signal, signal)[None])
    row = np.eye(excerpts.channel_count, dtype=np.complex64)[channel]
    mixing = covariance[:, :, channel, None] / covariance[:, channel, channel, None, None]
    return Fit(np.tile(row, (len(covariance), 1, 1)), CLOSED_FORM, mixing)
