"""Estimate the source count of an instantaneous mixture: its rank above the sensor noise."""

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.cells import compute_cell_power, compute_cells, compute_log_power_spread
from icasep.dsp.moments import (
    FLOAT_ROUNDING,
    ROUNDING_MARGIN,
    compute_kurtosis,
    standardize_rows,
    subsample_columns,
)

MIN_POWER_RATIO = 10  # of the first principal component to any noise component
CONCLUSIVE_POWER_RATIO = 1000  # above it, a noise-like component needs no evidence from pauses
# Sensor noise is stationary, Gaussian and broadband.
MAX_NOISE_SPREAD, MAX_NOISE_KURTOSIS, MIN_NOISE_BANDS = 0.2, 0.3, 4
MAX_SENSOR_NOISE_RATIO = 16  # between the noise powers of two channels
PAUSE_QUANTILE = 0.05  # the fraction of cells that are searched for a pause of the sources


def estimate_numerical_rank(powers: Array) -> int:
    """Count the descending eigenvalues `powers` that exceed float32 rounding noise."""
    return int((powers > FLOAT_ROUNDING * powers[0]).sum())


def count_sources(excerpts: Excerpts, powers: Array, axes: Array, quantization_noise: float) -> int:
    """Discard principal components, weakest first, while they are only sensor noise.

    `powers` (channels,) and the rows of `axes` are the PCA of `excerpts`, in descending order.
    `quantization_noise` is a power on the same scale.
    """
    rank = estimate_numerical_rank(powers)
    count = max(1, min(rank, int((powers > ROUNDING_MARGIN * quantization_noise).sum())))
    if powers[0] < MIN_POWER_RATIO * powers[count - 1]:
        return count
    principal = excerpts.apply_matrix(axes[:rank])
    kurtosis = compute_kurtosis(
        standardize_rows(subsample_columns(principal.concatenate_signals(), 32768))
    )
    max_kurtosis = MAX_NOISE_KURTOSIS + 20 / np.sqrt(excerpts.sample_count)
    if abs(kurtosis[count - 1]) > max_kurtosis and powers[count - 1] > 10 * quantization_noise:
        return count
    cells = compute_cells(principal.signals, excerpts.rate)
    frame_energy = np.einsum("vtb,vtb->t", cells[count - 1], cells[count - 1])
    # Exclude digital silence.
    cells = cells.compress(frame_energy > 1e-3 * np.median(frame_energy), axis=2)
    power = compute_cell_power(cells)
    while count > 1:
        weakest = count - 1
        gaussian = (
            abs(kurtosis[weakest]) < max_kurtosis or powers[weakest] < 10 * quantization_noise
        )
        if not (gaussian and _is_sensor_noise(cells, power, weakest, powers[0] / powers[weakest])):
            break
        count -= 1
    return count


def _is_sensor_noise(cells: Array, power: Array, component: int, power_ratio: float) -> bool:
    """Test that `component` is stationary and broadband, and no other falls far below it."""
    band_power = power[component].mean(axis=0)
    fractions = band_power / band_power.sum()
    stationary = (
        compute_log_power_spread(power[component, None]).ravel() @ fractions < MAX_NOISE_SPREAD
    )
    if (
        power_ratio < MIN_POWER_RATIO
        or not stationary
        or 1 / (fractions @ fractions) < min(MIN_NOISE_BANDS, len(band_power) / 2)
    ):
        return False
    occupied = np.flatnonzero(band_power > 0.05 * (band_power @ fractions))
    stronger_power = power[:component, :, occupied].sum(axis=0) / band_power[occupied]
    pause_count = max(
        int(PAUSE_QUANTILE * stronger_power.size), min(len(cells), stronger_power.size - 1)
    )
    times, band_indices = np.unravel_index(
        np.argpartition(stronger_power.ravel(), pause_count)[:pause_count], stronger_power.shape
    )
    pause_cells = (
        cells[:, :, times, occupied[band_indices]] / np.sqrt(band_power[occupied[band_indices]])
    ).reshape(len(cells), -1)
    eigenvalues = np.linalg.eigvalsh(
        pause_cells.astype(np.float64) @ pause_cells.T / pause_cells.shape[1]
    )
    has_pauses = eigenvalues[-1] < power_ratio / MIN_POWER_RATIO
    return bool(
        eigenvalues[0] > 1 / MAX_SENSOR_NOISE_RATIO
        and (has_pauses or power_ratio > CONCLUSIVE_POWER_RATIO)
    )
