"""Statistical dependence between the outputs of a fixed filter in a room."""

import numpy as np

from icasep.analysis.likelihood import get_speech_bins
from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.cells import CELL_BINS, FRAME_SECONDS, compute_log_power_spread
from icasep.dsp.envelopes import compute_log_levels, correlate_envelopes, normalize_envelopes
from icasep.dsp.spatial import compute_power
from icasep.dsp.stft import compute_centered_stft, get_frame_size

PATCH_BINS, PATCH_FRAMES, SAME_PATTERN_CORRELATION = 30, 8, 0.6
ENVELOPE_FLOOR, PAUSE_POWER_RATIO = 0.003, 0.03  # relative to the mean power
MAX_INDEPENDENT_METRICS = {"shared": 0.22, "doubled": 0.025}
WIDE_BAND_COUNT = 6
# Between wide bands, envelopes of reverberation and noise correlate by up to 0.15, and those of
# a source at -22 dB by 0.23 or more. Crosstalk does too, but follows its source by 0.35 or more.
MIN_SOURCE_COMODULATION, MAX_SOURCE_CORRELATION = 0.19, 0.3
EDGE_SECONDS = 0.5  # the filters' transient at the ends of an excerpt is comodulated too


def measure_room_independence(outputs: Excerpts) -> dict[str, float]:
    """Return the report's `quality` metrics."""
    power, speech_bins = _compute_power_spectrogram(outputs.concatenate_signals(), outputs.rate)
    cells = _pool_active_cells(power)
    levels = cells.mean(axis=2)
    spreads = compute_log_power_spread(cells.transpose(1, 2, 0))[:, 0]
    variations = np.sort((spreads * (levels / levels.sum(axis=0)).T).sum(axis=1))
    return {
        "shared": float(_correlate_outputs(cells).max()),
        "doubled": _measure_duplicated_fraction(power[speech_bins]),
        # One stationary source is identifiable among nonstationary ones; two are not.
        "variation": float(variations[:2].max()),
    }


def has_correlated_outputs(metrics: dict[str, float]) -> bool:
    return any(metrics[name] > limit for name, limit in MAX_INDEPENDENT_METRICS.items())


def find_comodulated_outputs(outputs: Excerpts) -> Array:
    """Return a mask of the outputs whose bands share an envelope that no louder output has.

    This detects a weak source whose SDR is as low as that of an output of reverberation.
    """
    signals, edge = outputs.concatenate_signals(), EDGE_SECONDS * outputs.rate
    lengths = [piece.shape[1] for piece in outputs.signals]
    is_interior = np.concatenate(
        [np.abs(np.arange(n) - n / 2) < max(n / 2 - edge, n / 4) for n in lengths]
    )
    order = np.argsort(-np.vecdot(signals, signals))
    power, speech_bins = _compute_power_spectrogram(signals[order][:, is_interior], outputs.rate)
    power = power[..., 1:-2]
    speech, group_size = power[speech_bins], CELL_BINS * WIDE_BAND_COUNT
    if len(speech) < group_size or speech.shape[2] < PATCH_FRAMES:
        return np.zeros(len(order), bool)
    speech = speech[: len(speech) // group_size * group_size]
    cells = speech.reshape(-1, CELL_BINS, *speech.shape[1:]).sum(axis=1) + 1e-20
    envelopes = normalize_envelopes(compute_log_levels(cells, ENVELOPE_FLOOR))
    wide = envelopes.reshape(WIDE_BAND_COUNT, -1, *envelopes.shape[1:]).sum(axis=1)
    rows, columns = np.triu_indices(WIDE_BAND_COUNT, 1)
    comodulation = correlate_envelopes(wide.swapaxes(0, 1))[:, rows, columns].mean(axis=1)
    correlation = _correlate_outputs(_pool_active_cells(power)).max(axis=0)
    is_source = (comodulation > MIN_SOURCE_COMODULATION) & (correlation < MAX_SOURCE_CORRELATION)
    return is_source[np.argsort(order)]


def _compute_power_spectrogram(signals: Array, rate: int) -> tuple[Array, slice]:
    """Return the (bins, outputs, frames) power without DC, and its speech bins."""
    size = max(get_frame_size(rate, FRAME_SECONDS), 4 * CELL_BINS)
    return compute_power(compute_centered_stft(signals, size)[1:]), get_speech_bins(size, rate)


def _measure_duplicated_fraction(power: Array) -> float:
    """Return the largest fraction of an output in patches whose pattern another output repeats.

    This detects a source with no output of its own, even if it is rarely active.
    """
    bin_count, output_count, frame_count = power.shape
    band_count, time_count = bin_count // PATCH_BINS, frame_count // PATCH_FRAMES
    if not band_count * time_count:
        return 0.0
    whitened = power / (power.mean(axis=2, keepdims=True).sum(axis=1, keepdims=True) + 1e-30)
    whitened = whitened[: band_count * PATCH_BINS, :, : time_count * PATCH_FRAMES]
    patches = whitened.reshape(band_count, PATCH_BINS, output_count, time_count, PATCH_FRAMES)
    patches = patches.transpose(0, 3, 2, 1, 4).reshape(band_count * time_count, output_count, -1)
    weights = patches.mean(axis=2) ** 0.75
    is_repeated = correlate_envelopes(np.sqrt(np.sqrt(patches))) > SAME_PATTERN_CORRELATION
    repeated = (np.minimum(weights[:, None], weights[:, :, None]) * is_repeated).sum(axis=0)
    totals = weights.sum(axis=0) + 1e-30
    return float(np.triu(repeated / np.minimum(totals[:, None], totals), 1).max())


def _pool_active_cells(power: Array) -> Array:
    """Return (bands, outputs, frames) powers, without the pauses common to all outputs."""
    cells = power[: len(power) // CELL_BINS * CELL_BINS]
    cells = cells.reshape(-1, CELL_BINS, *power.shape[1:]).sum(axis=1) + 1e-20
    total = cells.sum(axis=(0, 1))
    return cells.compress(total > PAUSE_POWER_RATIO * total.mean(), axis=2)


def _correlate_outputs(cells: Array) -> Array:
    """Return upper-triangular (outputs, outputs) envelope correlations, over common bands."""
    levels = cells.mean(axis=2, keepdims=True) ** 0.25
    weights = levels * levels.mT
    correlations = correlate_envelopes(compute_log_levels(cells, ENVELOPE_FLOOR))
    return np.triu((correlations * weights).sum(axis=0) / weights.sum(axis=0), 1)
