"""Assign rumble and isolated spectral peaks, such as a drum's resonance, to their source.

A peak has too few independent samples to estimate an unmixing matrix, and rumble has too long a
wavelength to have a direction. IVA splits them between the outputs, or permutes them.
"""

from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.arrays import Array
from icasep.dsp.envelopes import (
    average_top_correlations,
    compute_log_levels,
    compute_onsets,
    correlate_envelopes,
)
from icasep.dsp.fir import convolve
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.smoothing import TRIANGULAR_KERNEL, apply_moving_average
from icasep.dsp.spatial import compute_power, find_loudest_channels, find_nearest_bins, project_back
from icasep.dsp.stft import compute_centered_stft

BAND_WIDTH_HZ, NEIGHBOR_BANDS = 4.0, 10  # a peak is compared with this many bands on each side
MIN_PROMINENCE = 30  # relative to the local median; no partial of a voice reaches it
MIN_PEAK_ENERGY = 0.003  # of the total; a weaker peak causes little error on the wrong output
MAX_FIT_PROMINENCE, MEDIAN_RADIUS_HZ = 2, 30  # for `attenuate_peaks`
MAX_RUMBLE_HZ, BASS_RANGE_HZ = 30, (45, 200)
MIN_RANK_ONE_FRACTION = 0.99  # of the rumble's energy; below it, IVA has enough spatial diversity
NOISE_FLOOR_BINS = 30  # STFT bins above a peak, in which noise floors are compared
SPATIAL_DECAY_HZ = 50  # of the weight of a mixing vector, with its distance from a peak
SPATIAL_DISTANCE_FLOOR = 0.3  # of the mean over the sources; bounds the log odds
# The weight of each feature in a source's log odds.
PARTIAL_WEIGHT, ONSET_WEIGHT, NOISE_FLOOR_WEIGHT, SPATIAL_WEIGHT, PRIOR_WEIGHT = 9, 6, 10, 1, 1.5
BASS_FRACTION_WEIGHT, BASS_ENVELOPE_WEIGHT = 5, 9


@dataclass(frozen=True)
class PeakClassifier:
    """Scores each source as the origin of a range of filter bins, from the rest of its output."""

    energies: Array  # (filter bins, sources)
    bin_spacing_hz: float  # of the filter bins
    nearest_bins: Array  # (filter bins,) indices of STFT bins
    mixture_power: Array  # (STFT bins, frames), summed over the channels
    power_fractions: Array  # (STFT bins, sources)
    log_levels: Array  # (STFT bins, sources, frames)
    log_noise_floors: Array  # (STFT bins, sources)
    onsets: Array  # (STFT bins, sources, frames - 1)

    @classmethod
    def from_outputs(
        cls, signal: Array, outputs: Array, energies: Array, bin_spacing_hz: float, frame_size: int
    ) -> PeakClassifier:
        powers = compute_power(compute_centered_stft(outputs, frame_size))
        mean_power = powers.mean(axis=2) + 1e-30
        return cls(
            energies,
            bin_spacing_hz,
            find_nearest_bins(len(energies), frame_size),
            compute_power(compute_centered_stft(signal, frame_size)).sum(axis=1),
            mean_power / mean_power.sum(axis=1, keepdims=True),
            compute_log_levels(powers),
            np.log(estimate_noise_floor(powers) + 1e-30),
            compute_onsets(powers) * mean_power[..., None] ** 0.125,
        )

    def score_peak(self, peak: slice) -> Array:
        """Return (sources,) log odds.

        A note shares onsets and an envelope with its source. Hum has neither, but its source also
        emits stationary noise.
        """
        low, high = self.nearest_bins[peak][[0, -1]]
        envelope = self.mixture_power[low : high + 1].sum(axis=0, keepdims=True)
        onsets = self.onsets[: max(low - 2, 0)].sum(axis=0) + self.onsets[high + 3 :].sum(axis=0)
        correlations = correlate_envelopes(self.log_levels, compute_log_levels(envelope))[..., 0]
        correlations[max(low - 3, 0) : high + 4] = 0
        stationary_fraction = estimate_noise_floor(envelope[0]) / (envelope.mean() + 1e-30)
        floors = self.log_noise_floors[high:][:NOISE_FLOOR_BINS].mean(axis=0)
        return (
            PARTIAL_WEIGHT * average_top_correlations(correlations.T)
            + ONSET_WEIGHT * correlate_envelopes(onsets, compute_onsets(envelope))[:, 0]
            + NOISE_FLOOR_WEIGHT * stationary_fraction * np.tanh(floors - floors.mean())
            + PRIOR_WEIGHT * self._compute_energy_fractions(peak)
        )

    def score_rumble(self, rumble: slice) -> Array:
        """Return (sources,) log odds. Rumble correlates with its source's bass band."""
        bass_edges = (np.array(BASS_RANGE_HZ) / self.bin_spacing_hz).astype(int)
        low, high = self.nearest_bins.take(bass_edges, mode="clip")
        bass = slice(low, high + 1)
        envelope = self.mixture_power[: max(self.nearest_bins[rumble][-1], 1)].sum(axis=0)
        correlations = correlate_envelopes(
            self.log_levels[bass], compute_log_levels(envelope[None])
        )
        return (
            BASS_FRACTION_WEIGHT * self.power_fractions[bass].mean(axis=0)
            + BASS_ENVELOPE_WEIGHT * correlations.mean(axis=(0, 2))
            + PRIOR_WEIGHT * self._compute_energy_fractions(rumble)
        )

    def _compute_energy_fractions(self, bins: slice) -> Array:
        return self.energies[bins].sum(axis=0) / (self.energies[bins].sum() + 1e-30)


def reassign_peaks(
    signal: Array,
    covariance: Array,
    unmixing: Array,
    mixing: Array,
    bin_spacing_hz: float,
    frame_size: int,
) -> tuple[Array, Array]:
    """Return `unmixing` and `mixing` with the bins of peaks and rumble replaced by soft masks.

    There, a source's image is its reference channel times the probability that it is the origin.
    """
    spectrum = np.einsum("fcc->f", covariance).real
    peaks = _find_peaks(spectrum, bin_spacing_hz)
    rumble = _find_rumble(covariance, spectrum, bin_spacing_hz)
    if not (peaks or rumble) or signal.shape[1] < 8 * frame_size:
        return unmixing, mixing
    references = find_loudest_channels(unmixing, mixing, covariance)
    outputs = convolve(signal, project_back(unmixing, mixing, references))
    energies = np.vecdot(unmixing, unmixing @ covariance).real * compute_power(mixing).sum(axis=1)
    classifier = PeakClassifier.from_outputs(signal, outputs, energies, bin_spacing_hz, frame_size)
    directions = _compute_directions(mixing, energies, peaks)
    scored_ranges = [
        (
            bins,
            classifier.score_peak(bins)
            + SPATIAL_WEIGHT * _score_direction(directions, covariance, bins, bin_spacing_hz),
        )
        for bins in peaks
    ]
    scored_ranges += [(bins, classifier.score_rumble(bins)) for bins in rumble]
    unmixing, mixing = unmixing.copy(), mixing.copy()
    for bins, log_odds in scored_ranges:
        odds = np.exp(log_odds - log_odds.max())
        c = covariance[bins]
        transfer_functions = c[:, :, references] / c[:, None, references, references]
        unmixing[bins] = np.eye(len(signal))[references]
        mixing[bins] = transfer_functions * (odds / odds.sum())
    return unmixing, mixing


def _compute_directions(mixing: Array, energies: Array, peaks: list[slice]) -> Array:
    """Return (bins, sources, channels) unit mixing vectors times a weight that is 0 in `peaks`."""
    weights = (energies / (energies.sum(axis=1, keepdims=True) + 1e-30)).clip(0) ** 0.25
    for bins in peaks:
        weights[bins] = 0
    return mixing.mT * (weights / (np.linalg.norm(mixing, axis=1) + 1e-20))[..., None]


def _score_direction(
    directions: Array, covariance: Array, peak: slice, bin_spacing_hz: float
) -> Array:
    """Return (sources,) log odds that the peak has a source's spatial covariance in nearby bins."""
    distances_hz = (
        np.abs(np.arange(len(directions)) - (peak.start + peak.stop) / 2) * bin_spacing_hz
    )
    nearby = np.flatnonzero(distances_hz < 8 * SPATIAL_DECAY_HZ)
    vectors = directions[nearby].transpose(1, 2, 0)
    expected = vectors * np.exp(-distances_hz[nearby] / SPATIAL_DECAY_HZ) @ vectors.conj().mT
    expected /= np.einsum("scc->s", expected).real[:, None, None] + 1e-30
    observed = covariance[peak].sum(axis=0)
    errors = compute_power(observed / np.trace(observed).real - expected).sum(axis=(1, 2))
    return -np.log(errors + SPATIAL_DISTANCE_FLOOR * errors.mean() + 1e-30)


def attenuate_peaks(signal: Array, covariance: Array, bin_spacing_hz: float) -> Array:
    """Filter all channels of `signal` alike, to limit its spectrum to `MAX_FIT_PROMINENCE`.

    A common filter does not change the unmixing matrices. Without it, the likelihood rewards every
    output for a spatial null on the peak, which makes the matrix singular there.
    """
    spectrum = apply_moving_average(np.einsum("fcc->f", covariance).real, 0, TRIANGULAR_KERNEL)
    medians = _compute_moving_median(spectrum, max(round(MEDIAN_RADIUS_HZ / bin_spacing_hz), 1))
    gains = np.sqrt(np.minimum(MAX_FIT_PROMINENCE * medians / spectrum, 1))
    response = gains.astype(np.complex64)[:, None, None]
    return np.concatenate([convolve(channel[None], response) for channel in signal])


def _compute_moving_median(values: Array, radius: int) -> Array:
    padded = np.pad(values, radius, mode="reflect")
    return np.median(sliding_window_view(padded, 2 * radius + 1), axis=1)


def _find_peaks(spectrum: Array, bin_spacing_hz: float) -> list[slice]:
    """Return the bin ranges that exceed `MIN_PROMINENCE` and `MIN_PEAK_ENERGY`."""
    width = max(round(BAND_WIDTH_HZ / bin_spacing_hz), 1)
    bands = np.add.reduceat(spectrum, np.arange(0, len(spectrum), width))
    padded = np.pad(bands, NEIGHBOR_BANDS, mode="edge")
    medians = np.median(sliding_window_view(padded, 2 * NEIGHBOR_BANDS + 1), axis=1)
    edges = np.flatnonzero(np.diff(bands > MIN_PROMINENCE * medians, prepend=False, append=False))
    peaks = [slice(low, high) for low, high in (edges.reshape(-1, 2) * width).tolist()]
    return [bins for bins in peaks if spectrum[bins].sum() > MIN_PEAK_ENERGY * spectrum.sum()]


def _find_rumble(covariance: Array, spectrum: Array, bin_spacing_hz: float) -> list[slice]:
    """Return the bins below `MAX_RUMBLE_HZ`, if they have energy and a covariance of rank one."""
    bins = slice(int(MAX_RUMBLE_HZ / bin_spacing_hz))
    principal_energy = np.linalg.eigvalsh(covariance[bins])[:, -1].sum()
    threshold = MIN_RANK_ONE_FRACTION * spectrum[bins].sum()
    return [bins] if principal_energy > threshold > MIN_PEAK_ENERGY * spectrum.sum() else []
