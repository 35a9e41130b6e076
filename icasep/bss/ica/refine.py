"""Refine an instantaneous separation under a local Gaussian model, with one variance per cell.

The score is then y / v, so crosstalk is measured where the affected output has little power. This
is the same relative-gradient update as Infomax, and about 20 dB more accurate on real audio.
"""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.edges import refine_bounded_sources
from icasep.bss.ica.relative_gradient import compute_pairwise_step
from icasep.bss.interface import Convergence, Excerpts, iterate_until_converged
from icasep.dsp.cells import (
    compute_cell_power,
    compute_cells,
    drop_empty_bands,
    estimate_cell_variances,
    transform_cells,
)
from icasep.dsp.moments import (
    compute_kurtosis,
    compute_marginal_information,
    standardize_rows,
    subsample_columns,
)
from icasep.dsp.noise_floor import estimate_noise_floor

TOLERANCE = 2e-4
NOISE_QUANTILE = 0.03  # the fraction of cells assumed to hold only sensor noise
NOISE_MARGIN = 20  # a source counts only in cells with this multiple of the sensor noise power
# A pair's contrast is the product of its curvatures. Variance estimation error alone gives 1.5.
MIN_CONTRAST, MIN_STATIONARY_CONTRAST = 2.0, 1.03
MAX_SADDLE_CONTRAST, MAX_SADDLE_ROTATIONS = 10, 3  # see `find_saddle_rotation`
MIN_ANISOTROPY = 1.25  # an eigenvalue ratio
MIN_ROTATION_RADIANS = 0.1  # the gradient corrects smaller angles
MIN_BAND_POWER = 1e-3  # of the mean band; below it lies sensor noise, which is anisotropic too


@dataclass(frozen=True)
class PairStatistics:
    """(outputs, outputs) statistics of the local Gaussian model, as `pairwise_step` takes them."""

    gradient: Array
    curvature: Array
    stationary: Array  # whether both outputs have a constant spectrum


def compute_pair_statistics(cells: Array, noise_gain: Array) -> PairStatistics:
    """Compute g_ij = E[y_i s_j / v_i], where s_j is y_j with its noise-only cells gated out.

    Sensor noise is correlated between outputs, and would otherwise be mistaken for crosstalk.
    `cells` is (outputs, values, times, bands). `noise_gain` is each output's power for white
    sensor noise of power 1.
    """
    output_count, value_count = cells.shape[:2]
    power = compute_cell_power(cells)
    v = estimate_cell_variances(power).reshape(output_count, -1)
    power = power.reshape(output_count, -1)
    sample = power[:, :: max(1, power.shape[1] // 2048) | 1] / noise_gain[:, None]
    sensor_noise = estimate_noise_floor(sample, NOISE_QUANTILE).min()
    noise = (sensor_noise * noise_gain).astype(np.float32)[:, None]
    # If no cell is noise-only, the weakest source would be taken for noise and gated out.
    noise = np.minimum(noise, v.mean(axis=1, keepdims=True) / (5 * NOISE_MARGIN))
    weight = 1 / (v + 2 * noise)
    gate = np.maximum(1 - NOISE_MARGIN * noise / v, 0)
    y = cells.reshape(output_count, value_count, -1)
    gradient = sum((y[:, k] * weight) @ (y[:, k] * gate).T for k in range(value_count))
    curvature = weight @ (gate * v).T
    coupling = (weight * v * gate) @ gate.T
    coupling = np.sqrt(coupling * coupling.T, dtype=np.float64) + 1e-3 * v.shape[1]
    stationary = (v != power).mean(axis=1) > 0.9
    return PairStatistics(
        gradient / value_count / coupling, curvature / coupling, stationary & stationary[:, None]
    )


def find_saddle_rotation(cells: Array, pairs: Array) -> Array | None:
    """Return a rotation that unmixes any of the boolean (outputs, outputs) `pairs`, or None.

    An evenly mixed pair is a saddle point, with low contrast and no gradient. Infomax leaves
    colored Gaussian sources there, and sometimes a sub- and a super-Gaussian one. The vectors
    (p_i - p_j, 2 c_ij) of the bands then lie along a line, at twice the rotation angle.
    """
    by_band = np.ascontiguousarray(cells.reshape(len(cells), -1, cells.shape[3]).transpose(2, 0, 1))
    covariances = (by_band @ by_band.mT).astype(np.float64)
    deviations = np.sqrt(np.einsum("bii->i", covariances))
    covariances /= np.outer(deviations, deviations) + 1e-300
    rotation, unrotated = np.eye(len(cells)), np.ones(len(cells), bool)
    for i, j in np.argwhere(np.triu(pairs, 1)):
        p, q, c = covariances[:, i, i], covariances[:, j, j], covariances[:, i, j]
        vectors = np.array([p - q, 2 * c]) / (p + q + MIN_BAND_POWER / len(p))
        eigenvalues, axes = np.linalg.eigh(vectors @ vectors.T)
        angle = np.arctan(axes[1, 1] / (axes[0, 1] or 1e-30)) / 2
        anisotropic = eigenvalues[1] > (MIN_ANISOTROPY + 20 / np.sqrt(len(p))) * eigenvalues[0]
        if unrotated[i] and unrotated[j] and anisotropic and abs(angle) > MIN_ROTATION_RADIANS:
            cos, sin = np.cos(angle), np.sin(angle)
            rotation[np.ix_([i, j], [i, j])] = [[cos, sin], [-sin, cos]] / deviations[[i, j]]
            rotation[[i, j]] *= deviations[[i, j], None]
            unrotated[[i, j]] = False
    return None if unrotated.all() else rotation


def refine_unmixing(
    excerpts: Excerpts, unmixing: Array, max_iterations: int = 30
) -> tuple[Array, Convergence]:
    """Improve a (sources, channels) `unmixing` that already separates `excerpts` approximately."""
    outputs = excerpts.apply_matrix(unmixing)
    cells = drop_empty_bands(compute_cells(outputs.signals, excerpts.rate))
    sample = subsample_columns(outputs.concatenate_signals(), 32768)
    marginal_information = compute_marginal_information(standardize_rows(sample))
    marginal_contrast = np.outer(marginal_information, marginal_information)
    w = np.eye(len(cells))
    curvature = np.ones_like(w)

    def run_iteration() -> float:
        nonlocal w, curvature
        noise_gain = ((w @ unmixing) ** 2).sum(axis=1)
        statistics = compute_pair_statistics(transform_cells(w, cells), noise_gain)
        curvature = statistics.curvature
        # A stationary pair is not updated if its marginal densities determine it more precisely.
        min_contrast = np.where(
            statistics.stationary,
            np.maximum(marginal_contrast, MIN_STATIONARY_CONTRAST),
            MIN_CONTRAST,
        )
        gradient = statistics.gradient * (curvature * curvature.T > min_contrast)
        update = compute_pairwise_step(gradient, curvature, floor=0.05, cap=0.3)
        w = w - update @ w
        return float(np.abs(update).max())

    convergence = iterate_until_converged(run_iteration, TOLERANCE, max_iterations)
    for _ in range(MAX_SADDLE_ROTATIONS):
        low_contrast = curvature * curvature.T < MAX_SADDLE_CONTRAST
        if not np.triu(low_contrast, 1).any():
            break
        if (rotation := find_saddle_rotation(transform_cells(w, cells), low_contrast)) is None:
            break
        rotated = np.diag(rotation) != 1
        marginal_contrast[rotated] = marginal_contrast[:, rotated] = 1
        w = rotation @ w
        convergence = iterate_until_converged(run_iteration, TOLERANCE, max_iterations)
    unmixing = w @ unmixing
    kurtosis = compute_kurtosis(standardize_rows(w.astype(np.float32) @ sample))
    if len(bounded := np.flatnonzero(kurtosis < -0.5)):
        signals = excerpts.apply_matrix(unmixing).concatenate_signals()
        unmixing = refine_bounded_sources(signals, bounded, curvature) @ unmixing
    return unmixing, convergence
