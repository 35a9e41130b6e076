"""Statistical dependence between the outputs of an instantaneous separation."""

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.cells import (
    MAX_STATIONARY_SPREAD,
    compute_cell_power,
    compute_cells,
    compute_log_power_spread,
)
from icasep.dsp.envelopes import compute_log_levels, correlate_envelopes
from icasep.dsp.moments import compute_marginal_information, standardize_rows, subsample_columns
from icasep.dsp.noise_floor import estimate_noise_floor

MAX_OVERLAPPED_VALUES, MAX_PRODUCT_COUNT = 1 << 19, 1 << 21
ACTIVE_CELL_SNR = 8  # power ratio
SINGLE_SOURCE_CORRELATION = 0.95  # above it, a cell has the same source in both outputs
MAGNITUDE_CORRELATION_WEIGHT = 3  # scales that correlation to a shared fraction
CONTRAST_SAMPLING_ERROR = 60
# Independent outputs stay under these. A third instrument in stereo has `off_axis` over 0.1.
MAX_INDEPENDENT_METRICS = {"shared": 0.04, "off_axis": 0.04, "shared_over_noise": 0.001}
# (output level in dB, envelope correlation with the other outputs above which it is codec noise).
# A lossy codec preserves nothing under -31 dB. Decoded audio may also arrive as PCM.
LOSSY_NOISE_THRESHOLDS = (-31, -30, -20, -15, -9, -8), (-1, 0.25, 0.25, 0.55, 0.65, 1)
LOSSLESS_NOISE_THRESHOLDS = (-40, -30, -25), (0.25, 0.5, 1)
MAX_CODEC_FREQUENCY_HZ = 4000


def measure_instant_independence(outputs: Excerpts) -> dict[str, float]:
    """Return the report's `quality` metrics for `outputs` of unit power."""
    if outputs.channel_count == 1:
        return {}
    standardized = standardize_rows(subsample_columns(outputs.concatenate_signals(), 32768))
    use_overlap = outputs.sample_count * outputs.channel_count <= MAX_OVERLAPPED_VALUES
    cells = compute_cells(outputs.signals, outputs.rate, use_overlap)
    power = compute_cell_power(cells)
    spectra = power.mean(axis=1) / power.mean(axis=1).sum(axis=1, keepdims=True)
    is_stationary = (compute_log_power_spread(power)[:, 0] * spectra).sum(
        axis=1
    ) < MAX_STATIONARY_SPREAD
    shared, shared_over_noise, off_axis = _measure_shared_signal(cells, power)
    contrast_error = CONTRAST_SAMPLING_ERROR * np.sqrt(power.shape[2]) / outputs.sample_count
    return {
        "shared": max(shared, _correlate_magnitudes(standardized[is_stationary])),
        "shared_over_noise": shared_over_noise,
        "off_axis": off_axis,
        "contrast": _compute_min_contrast(standardized, spectra, is_stationary) - contrast_error,
    }


def has_dependent_outputs(metrics: dict[str, float], is_saved_model: bool = False) -> bool:
    """After a fit, even weak crosstalk implies an extra source. A saved model may leave some."""
    return any(
        metrics.get(name, 0) > limit
        for name, limit in MAX_INDEPENDENT_METRICS.items()
        if not (is_saved_model and name == "shared_over_noise")
    )


def find_codec_noise_outputs(outputs: Excerpts, energies: Array, is_lossy: bool) -> Array:
    """Return a mask of weak outputs whose envelope follows the others. `energies` is (outputs,)."""
    levels_db = 10 * np.log10(energies / (energies.max() + 1e-300) + 1e-30)
    thresholds = np.interp(
        levels_db, *(LOSSY_NOISE_THRESHOLDS if is_lossy else LOSSLESS_NOISE_THRESHOLDS)
    )
    if thresholds.min() >= 1:
        return np.zeros(len(energies), bool)
    power = compute_cell_power(compute_cells(outputs.signals, outputs.rate, overlap=False))
    band_count = max(round(power.shape[2] * 2 * MAX_CODEC_FREQUENCY_HZ / outputs.rate), 1)
    power = power[..., :band_count].mT
    envelopes = compute_log_levels(np.stack([power, power.sum(axis=0) - power], axis=2))
    return correlate_envelopes(envelopes)[..., 0, 1].mean(axis=1) > thresholds


def _measure_shared_signal(cells: Array, power: Array) -> tuple[float, float, float]:
    """Return the largest fraction of an output that is also in another, measured in three ways.

    A cell's correlation is multiplied by that of the cell two bands up: a shared source has the
    same sign in both, unlike sampling error or notes in unison. The second value counts only
    cells above the noise floor. The third uses single cells, and so also detects sustained notes.
    """
    output_count, _, time_count, band_count = cells.shape
    if band_count < 3:
        return 0.0, 0.0, 0.0
    stride = -(-time_count * band_count * output_count**2 // MAX_PRODUCT_COUNT)
    cells, power = cells[:, :, ::stride], power[:, ::stride]
    normalized = np.ascontiguousarray((cells / np.sqrt(power)[:, None]).transpose(2, 3, 0, 1))
    correlation = normalized @ np.ascontiguousarray(normalized.mT) / cells.shape[1]
    correlation = np.ascontiguousarray(correlation.transpose(2, 3, 0, 1))
    products = correlation[..., 2:] * correlation[..., :-2]
    products = products.reshape(output_count, output_count, -1)
    noise_floor, cell_weights = estimate_noise_floor(power, 1 / 6, 1, keepdims=True), power**0.75
    # The weakest of the four cells sets the weight, so weak crosstalk of a loud source stays weak.
    weights, is_active = (
        np.minimum(values[..., 2:], values[..., :-2]).reshape(output_count, -1)
        for values in (cell_weights, power > ACTIVE_CELL_SNR * noise_floor)
    )
    products *= np.minimum(weights[:, None], weights)

    def compute_max_fraction(values: Array, totals: Array) -> float:
        excess = values.sum(axis=2) - 3 * np.sqrt(np.vecdot(values, values))
        off_diagonal = 1 - np.eye(output_count)
        return float((excess * off_diagonal / np.minimum(totals[:, None], totals)).max())

    active_products = products * (is_active[:, None] & is_active)
    cell_weights = cell_weights.reshape(output_count, -1)
    totals = cell_weights.sum(axis=1)
    correlation = correlation.reshape(output_count, output_count, -1)
    single_source = correlation * (np.abs(correlation) > SINGLE_SOURCE_CORRELATION)
    single_source *= np.minimum(cell_weights[:, None], cell_weights)
    off_axis = np.abs(np.triu(single_source.sum(axis=2), 1)) / np.minimum(totals[:, None], totals)
    return (
        compute_max_fraction(products, totals),
        compute_max_fraction(active_products, weights.sum(axis=1)),
        float(off_axis.max()),
    )


def _correlate_magnitudes(signals: Array) -> float:
    """Measure dependence between stationary (outputs, samples), which cells do not show."""
    if len(signals) < 2:
        return 0.0
    correlation = np.abs(correlate_envelopes(np.abs(signals)) - np.eye(len(signals))).max()
    return float(MAGNITUDE_CORRELATION_WEIGHT * max(correlation - 4 / signals.shape[1] ** 0.5, 0))


def _compute_min_contrast(signals: Array, spectra: Array, is_stationary: Array) -> float:
    """Return h_ij h_ji - 1 of the most similar stationary pair. At 0 it is not identifiable."""
    marginal = compute_marginal_information(signals)
    spectral = (1 / spectra) @ spectra.T / spectra.shape[1]
    contrast = np.maximum(np.outer(marginal, marginal), spectral * spectral.T) - 1
    pairs = is_stationary & is_stationary[:, None] & ~np.eye(len(signals), dtype=bool)
    return float(contrast[pairs].min(initial=1))
