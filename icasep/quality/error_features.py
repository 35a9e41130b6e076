"""Blind features that are each proportional to a part of an output's error.

An output is y = s + e, and the signal removed from its reference channel is d = x - y = n - e. The
source s and the interference n are independent, so anything that y and d share is the error e.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.analysis.source_images import is_instantaneous
from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.cells import (
    MAX_STATIONARY_SPREAD,
    compute_cell_power,
    compute_cells,
    compute_log_power_spread,
)
from icasep.dsp.envelopes import compute_log_levels, correlate_envelopes, normalize_envelopes
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.smoothing import apply_moving_average
from icasep.dsp.spatial import compute_power
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window
from icasep.separators.solution import Solution
from icasep.threads import ordered_map

FEATURE_NAMES = "coherence", "envelope", "sustain", "interference", "noise"
FRAME_SECONDS, PATCH_BINS, PATCH_FRAMES = 0.064, 4, 16
MAX_INSTANT_VALUES = 1 << 18
COHERENCE_NULL_MARGIN = 2.5  # times the mean coherence of independent cells
VARIANCE_FLOOR = 1e-3  # relative to the mean power in a bin
SUSTAIN_LAG_SECONDS, SPEECH_SUSTAIN = 0.2, 0.5  # speech keeps less of its spectrum over that lag
ENVELOPE_FLOOR, PAUSE_POWER_RATIO = 0.003, 0.03  # relative to the mean power
CHANCE_CORRELATION = 0.3  # between the broadband envelopes of independent sources
NOISE_FLOOR_BIAS = 0.5  # the 10% quantile of stationary noise, relative to its mean power
MAX_NOISE_RATIO = 4  # between outputs; a larger stationary floor is part of a source
MAX_SOURCE_NOISE_FRACTION = 0.15  # that a panned source may contain itself
EPSILON = 1e-30


class ErrorFeatures(NamedTuple):
    """Energies, summed over the excerpts."""

    values: Array  # (outputs, FEATURE_NAMES)
    output_energy: Array  # (outputs,)
    noise_energy: Array  # (outputs,): stationary noise in the output
    interference_energy: Array  # (outputs,): all but the source, in its reference channel


def measure_error_features(
    solution: Solution, inputs: Excerpts, outputs: Excerpts, is_exact: bool
) -> ErrorFeatures:
    """`is_exact` means that crosstalk can only be a constant real gain."""
    is_instant, has_source = is_instantaneous(solution.model), solution.energies.any(axis=1)
    y, rate = outputs.concatenate_signals(), outputs.rate
    removed = inputs.concatenate_signals()[list(solution.model.references)] - y
    size = max(min(get_frame_size(rate, FRAME_SECONDS), get_frame_size(y.shape[1], 1 / 4)), 16)
    hop = max(size, size * y.size // MAX_INSTANT_VALUES) if is_exact else size // 2
    # A microphone that is close to a source shows which notes are its own.
    *_, second_loudest, loudest = np.sort(np.pad(solution.energies, ((0, 0), (1, 0)))).T
    ambiguity = second_loudest / (loudest + 1e-300)
    sustain_lag = max(round(SUSTAIN_LAG_SECONDS * rate / hop), 1)

    def measure_output(index: int) -> list[float]:
        spectra = compute_stft(np.array([y[index], removed[index]]), get_hann_window(size), hop)
        spectra = np.moveaxis(spectra[1 : 1 + size // 2 // PATCH_BINS * PATCH_BINS], 0, -1)
        if not spectra.any():
            return [0.0] * 6
        # Products of powers must stay within the range of float32.
        spectra *= np.float32((compute_power(spectra).mean(dtype=float) + EPSILON) ** -0.5)
        power = compute_power(spectra)
        measure_crosstalk = _measure_constant_crosstalk if is_exact else _measure_coherent_energy
        features = [measure_crosstalk(spectra, power), 0.0, 0.0]
        if not is_instant:
            features[1] = _measure_comodulated_energy(power)
        if solution.mixing == "room":  # gains are the same in every bin, and leave no ambiguity
            sustained = _measure_sustained_energy(power[0], sustain_lag, features[0])
            features[2] = sustained * ambiguity[index]
        floors = map(_measure_noise_energy, (*power, compute_power(spectra[0] + spectra[1])))
        total = float(power[0].sum(dtype=float)) + EPSILON
        return [value / total for value in (*features, *floors)]

    output_energy = np.vecdot(y, y).astype(float) + EPSILON
    energies = np.array(list(ordered_map(measure_output, range(len(y))))).T * output_energy
    *features, output_floor, removed_floor, channel_floor = energies
    # A stationary floor in one output may be a source. What all outputs have is noise.
    noise = np.minimum(output_floor, MAX_NOISE_RATIO * output_floor[has_source].min(initial=np.inf))
    if is_instant:
        min_fraction = min((output_floor / output_energy)[has_source], default=0)
        noise *= min_fraction > MAX_SOURCE_NOISE_FRACTION and _has_nonstationary_output(outputs)
    retained_noise = (channel_floor - removed_floor) * noise / (output_floor + EPSILON)
    interference = np.maximum(np.vecdot(removed, removed) + retained_noise, noise / MAX_NOISE_RATIO)
    # Crosstalk too weak to measure matters only in a source that is weaker than the others.
    excess = np.maximum(interference - output_energy, 0) * (not is_instant)
    values = np.column_stack([*features, excess, noise])
    return ErrorFeatures(values, output_energy, noise, interference + EPSILON)


def _measure_coherent_energy(spectra: Array, power: Array) -> float:
    """Crosstalk: the coherence in patches of the (2, frames, bins) output and removed signal."""
    frame_count = min(PATCH_FRAMES, spectra.shape[1])
    cross = _sum_patches(spectra[0] * spectra[1].conj(), frame_count)
    null = COHERENCE_NULL_MARGIN * _sum_patches(power[0] * power[1], frame_count)
    total = _sum_patches(power[0] + power[1], frame_count) + EPSILON
    return float((np.maximum(compute_power(cross) - null, 0) / total).sum())


def _measure_constant_crosstalk(spectra: Array, power: Array) -> float:
    """Crosstalk at a constant gain per band, by weighted least squares over all frames.

    The weights favor the cells in which the output's source is quiet, which resolves far weaker
    crosstalk than coherence does, and ignores notes in unison.
    """
    variance = apply_moving_average(power[0], 1)
    weights = 1 / (variance + VARIANCE_FLOOR * variance.mean(axis=0) + 1e-12)
    frame_count = spectra.shape[1]
    cross = _sum_patches(weights * (spectra[0] * spectra[1].conj()).real, frame_count)
    weighted = weights * power[1]
    null = COHERENCE_NULL_MARGIN * _sum_patches(weighted * (weights * power[0]), frame_count)
    norms = _sum_patches(weighted, frame_count).astype(float) + EPSILON
    squared_gains = np.maximum(cross.astype(float) ** 2 - null, 0) / norms**2
    # A removed signal that is mostly the output itself has a large gain, but is no crosstalk.
    return float((np.minimum(squared_gains, 1) * _sum_patches(power[1], frame_count)).sum())


def _measure_comodulated_energy(power: Array) -> float:
    """The energy in correlated (2, frames, bins) envelopes, outside pauses."""
    bands = np.array([_sum_patches(each, 1) for each in power])
    total = bands.sum(axis=(0, 2))
    if not total.any():
        return 0.0
    bands = np.ascontiguousarray(bands[:, total > PAUSE_POWER_RATIO * total.mean()].T.mT)
    levels = bands.mean(axis=2, dtype=float) + 1e-18
    envelopes = normalize_envelopes(compute_log_levels(bands, ENVELOPE_FLOOR))
    shared = np.sqrt(levels[:, 0] * levels[:, 1])
    within = np.average(np.vecdot(envelopes[:, 0], envelopes[:, 1]), weights=np.sqrt(shared))
    # A source that is split by frequency shares no band, but has one broadband envelope.
    across = correlate_envelopes((envelopes * np.sqrt(levels)[..., None]).sum(axis=0))[0, 1]
    within_energy = max(within, 0) ** 2 * shared.sum()
    across_energy = max(across - CHANCE_CORRELATION, 0) ** 2 * np.sqrt(levels.sum(axis=0).prod())
    return float(max(within_energy, across_energy) * bands.shape[2])


def _measure_sustained_energy(power: Array, lag: int, coherent_energy: float) -> float:
    """Sustained notes in (frames, bins) `power` can be in the wrong output without a trace.

    That rarely happens in a clean output, and grows faster than the visible crosstalk.
    """
    energy = power.sum(dtype=float) + EPSILON
    sustain = np.sqrt(power[lag:] * power[:-lag]).sum(dtype=float) / energy
    return float(max(sustain - SPEECH_SUSTAIN, 0) * coherent_energy**2 / energy)


def _measure_noise_energy(power: Array) -> float:
    """Stationary noise in (frames, bins) `power`. A median over bands excludes tones."""
    if len(power) < 2:
        return 0.0
    cells = _sum_patches(power, 2)
    neighborhoods = sliding_window_view(np.pad(estimate_noise_floor(cells, axis=0), 3, "edge"), 7)
    return float(len(cells) * np.sort(neighborhoods)[:, 3].sum(dtype=float) / NOISE_FLOOR_BIAS)


def _has_nonstationary_output(outputs: Excerpts) -> bool:
    """If not, the sources are stationary noises themselves. The lowest band is ignored."""
    power = compute_cell_power(compute_cells(outputs.signals, outputs.rate, overlap=False))
    return bool(compute_log_power_spread(power)[..., 1:].max(initial=0) > 2 * MAX_STATIONARY_SPREAD)


def _sum_patches(cells: Array, frame_count: int) -> Array:
    """Sum (frames, bins) over patches of `frame_count` frames and PATCH_BINS bins."""
    cells = cells[: len(cells) // frame_count * frame_count]
    patches = cells.reshape(-1, frame_count, cells.shape[1]).sum(axis=1)
    return patches.reshape(len(patches), -1, PATCH_BINS) @ np.ones(PATCH_BINS, np.float32)
