"""The separator for instantaneous mixing: PCA whitening, ICA and refinement."""

import numpy as np

from icasep.analysis.segment import AnalysisSegment
from icasep.arrays import Array
from icasep.bss.ica.online_infomax import OnlineInfomax
from icasep.bss.ica.refine import refine_unmixing
from icasep.bss.interface import run_method
from icasep.catalog import get_default_method
from icasep.dsp.moments import compute_principal_axes
from icasep.separators.solution import FitDetails, Solution, build_demixing_solution
from icasep.settings import Settings


def fit_instant(
    segment: AnalysisSegment, source_count: int, initial: Solution | None = None
) -> Solution:
    """Fit one real demixing matrix. A stream resumes the online state of `initial`."""
    # Channels that are all copies of one signal come here even if a room was requested.
    settings = Settings() if segment.settings.mixing_type == "room" else segment.settings
    method, excerpts = settings.resolve_method("instant"), segment.excerpts
    whitening = compute_whitening(segment, source_count)
    is_online = settings.learning != "batch" and not settings.step
    state = None
    if segment.budget and is_online and method == get_default_method("instant"):
        state = initial.details.online_state if initial else None
        if not (state and state.output_count == source_count):
            rule = settings.switch or "stability"
            state = OnlineInfomax(excerpts, whitening, rule, segment.budget.online_stride)
        fit = state.fit(whitening)
    else:
        fit = run_method(method, excerpts.apply_matrix(whitening), settings)
    unmixing, convergence = fit.unmixing[0] @ whitening, fit.convergence
    if settings.is_refinement_enabled and source_count > 1:
        unmixing, convergence = refine_unmixing(excerpts, unmixing)
    covariance = segment.covariance
    unmixing = unmixing / np.sqrt(
        np.maximum(np.vecdot(unmixing @ covariance, unmixing), 1e-300)[:, None]
    )
    # The least-squares mixing reconstructs the channels best from outputs of unit power.
    cross_covariance = unmixing @ covariance
    mixing = np.linalg.lstsq(cross_covariance @ unmixing.T, cross_covariance, rcond=1e-12)[0].T
    details = FitDetails(
        method.name,
        convergence,
        switch_logs=fit.logs,
        variant=settings.resolve_variant(method) | fit.variant,
        is_refined=settings.is_refinement_enabled,
        online_state=state,
    )
    return build_demixing_solution(
        segment, "instant", unmixing[None], mixing[None], excerpts, details
    )


def compute_channel_pca(segment: AnalysisSegment) -> tuple[Array, Array]:
    """Return (components,) powers and (components, channels) axes, strongest first."""
    mask = segment.usable_channel_mask
    return compute_principal_axes(segment.covariance * np.outer(mask, mask))


def compute_whitening(segment: AnalysisSegment, source_count: int) -> Array:
    """Return (`source_count`, channels), which whitens the strongest principal components."""
    powers, axes = compute_channel_pca(segment)
    return axes[:source_count] / np.sqrt(powers[:source_count, None])
