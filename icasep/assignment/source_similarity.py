"""Similarity of sources across a change of mixing, by timbre and by position."""

from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Excerpts
from icasep.dsp.assignment import solve_assignment
from icasep.dsp.spatial import compute_power
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window

BAND_EDGES_HZ = np.geomspace(60, 7600, 64)
STEERING_FREQUENCIES_HZ = np.geomspace(300, 3000, 48)
PITCHES_HZ = np.geomspace(65, 400, 48)
PITCH_WEIGHT_DB = 3  # for disjoint pitch distributions; more confuses real speakers
POSITION_WEIGHT_DB = 0.7  # per nat of steering vector similarity
SAME_SOURCE_DISTANCE_DB = 2.8  # between spectra from 4 s or more; speakers differ by over 3.6


@dataclass(frozen=True)
class Timbres:
    spectra: Array  # (sources, features) in dB: the spectral shape in loud and in quiet frames
    pitches: Array  # (sources, PITCHES_HZ): the square root of the pitch distribution


def compute_timbres(outputs: Excerpts) -> Timbres:
    max_length = max(piece.shape[1] for piece in outputs.signals)
    size = min(get_frame_size(outputs.rate, 0.064), get_frame_size(max_length, 0.25))
    spectra = compute_stft(outputs.signals, get_hann_window(size), size)
    power = np.moveaxis(compute_power(spectra), 0, -1)
    edges = np.unique(np.clip(BAND_EDGES_HZ * size / outputs.rate, 1, size // 2).astype(int))
    bands = np.add.reduceat(power, edges, axis=2)[..., :-1]
    levels = np.sort(10 * np.log10(bands + 1e-9 * bands.mean() + 1e-35), axis=1)
    third = max(1, levels.shape[1] // 3)
    shapes = np.stack([levels[:, -third:].mean(axis=1), levels[:, :third].mean(axis=1) / 2], axis=1)
    shapes -= shapes.mean(axis=2, keepdims=True)
    return Timbres(shapes.reshape(len(power), -1), _estimate_pitches(power, outputs.rate / size))


def compute_timbre_similarity(before: Timbres, after: Timbres) -> Array:
    """Return (sources before, sources after) in dB."""
    similarity = PITCH_WEIGHT_DB * before.pitches @ after.pitches.T
    if before.spectra.shape[1] == after.spectra.shape[1]:  # else one excerpt was under a frame
        similarity -= _compute_spectral_distances(before, after)
    return similarity


def have_same_sources(before: Timbres, after: Timbres) -> bool:
    if before.spectra.shape != after.spectra.shape:
        return False
    distances = _compute_spectral_distances(before, after)
    matched = distances[range(len(distances)), solve_assignment(-distances)]
    return bool(matched.max() <= SAME_SOURCE_DISTANCE_DB)


def compute_position_similarity(before: Array, after: Array) -> Array:
    """Return (sources before, sources after) in dB, from (frequencies, channels, sources)."""
    first, second = (
        v / (np.linalg.norm(v, axis=1, keepdims=True) + 1e-30) for v in (before, after)
    )
    squared_cosine = (np.abs(first.conj().mT @ second) ** 2).mean(axis=0)
    return -POSITION_WEIGHT_DB * np.log(np.maximum(1 - squared_cosine, 0) + 1e-4)


def _compute_spectral_distances(before: Timbres, after: Timbres) -> Array:
    return (before.spectra[:, None] - after.spectra).std(axis=2)


def _estimate_pitches(power: Array, bin_spacing_hz: float) -> Array:
    """Accumulate the best-matching harmonic comb of each frame of (sources, frames, bins)."""
    frequencies_hz = np.arange(min(power.shape[2], 2000 / bin_spacing_hz)) * bin_spacing_hz
    harmonics = frequencies_hz / PITCHES_HZ[:, None]
    combs = np.cos(2 * np.pi * harmonics) * (harmonics > 0.6)
    combs /= np.sqrt(np.maximum(frequencies_hz, 200))
    combs -= combs.mean(axis=1, keepdims=True)
    salience = power[..., : len(frequencies_hz)] ** 0.25 @ combs.T
    kernels = np.exp(-((np.log2(PITCHES_HZ[:, None] / PITCHES_HZ) / 0.24) ** 2))
    histogram = np.einsum("st,stp->sp", salience.max(axis=2) ** 2, kernels[salience.argmax(axis=2)])
    return np.sqrt(histogram / (histogram.sum(axis=1, keepdims=True) + 1e-30))
