"""Detect and subtract mains hum: stationary sinusoids at multiples of 50 or 60 Hz.

Each harmonic's complex amplitude is tracked through the recording, weighted towards the pauses.
That removes a fraction of a hertz around it, where a notch filter would be audible.
"""

import numpy as np

from icasep.arrays import Array
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.smoothing import apply_moving_average
from icasep.dsp.spatial import compute_power
from icasep.dsp.stft import get_hann_window
from icasep.preprocess.reader import AudioReader
from icasep.threads import ordered_map

MAINS_FREQUENCIES_HZ = 50, 60
MAX_DEVIATION_HZ = 0.3  # grids keep within a tenth of this on most days
MAX_FREQUENCY_HZ = 1000
EXCERPT_SECONDS, MAX_EXCERPT_COUNT, ZERO_PADDING_FACTOR = 2, 5, 4
BASELINE_RADIUS_HZ = 8  # a harmonic is compared with the median spectrum within this distance
MIN_PEAK_RATIO = 4  # to that baseline, in nearly every excerpt: notes and voices do not last
MIN_PEAK_POWER_RATIO = 1e-8  # of the input: the rounding error of a tone has peaks too
LOW_HARMONIC_COUNT = 3  # hum has one of these; a held note can match a higher one by chance
MIN_POWER_RATIO = 0.003  # of the input: less is not worth a pass over the recording
# A single low sinusoid is barely audible, and may belong to a source. It needs this share of the
# input's power, unless the other harmonics hold MIN_OVERTONE_POWER_RATIO of the hum's.
MIN_PURE_TONE_POWER_RATIO, MIN_OVERTONE_POWER_RATIO = 0.04, 0.1
MIN_HARMONIC_SNR = 8  # a harmonic's power against the variance of its estimate
HOP_SECONDS, SMOOTHING_FRAME_COUNT, BATCH_FRAME_COUNT = 0.2, 21, 64
EDGE_FRAME_COUNT = 8  # at each end, where the smoothing is one-sided and underestimates a drift


def find_hum(recording: AudioReader) -> Array:
    """Return the harmonics' frequencies in Hz, or an empty array if the channels have no hum."""
    length = EXCERPT_SECONDS * recording.rate
    if (excerpt_count := min(recording.sample_count // length, MAX_EXCERPT_COUNT)) < 2:
        return np.zeros(0)
    decimation = max(recording.rate // (4 * MAX_FREQUENCY_HZ), 1)
    size, rate = length // decimation, recording.rate / decimation
    total_power, excerpt_spectra = 0.0, []
    for start in (
        np.linspace(0, recording.sample_count - length, excerpt_count).astype(int).tolist()
    ):
        audio = recording.read(start, start + size * decimation).T
        total_power += np.vecdot(audio, audio).sum() / (length * excerpt_count)
        decimated = audio.reshape(-1, size, decimation) @ np.full(decimation, 1 / decimation, "f4")
        windowed = decimated * get_hann_window(size)
        spectrum = np.fft.rfft(windowed, ZERO_PADDING_FACTOR * size, norm="ortho")
        excerpt_spectra.append(compute_power(spectrum).sum(axis=0))
    spectra = np.array(excerpt_spectra)  # (excerpts, bins)
    stationary = estimate_noise_floor(spectra, 0.25, axis=0)
    bin_indices, bins_per_hz = np.arange(len(stationary)), ZERO_PADDING_FACTOR * size / rate
    max_hz = min(MAX_FREQUENCY_HZ, rate / 2 - 2 * BASELINE_RADIUS_HZ)
    radius = round(BASELINE_RADIUS_HZ * bins_per_hz)
    best_frequencies, best_power = np.zeros(0), MIN_POWER_RATIO * total_power
    for mains_hz in MAINS_FREQUENCIES_HZ:
        fundamentals = mains_hz + np.linspace(-MAX_DEVIATION_HZ, MAX_DEVIATION_HZ, 61)
        combs = np.outer(fundamentals, np.arange(1, max_hz // (mains_hz + 1)))
        comb_powers = np.interp(combs * bins_per_hz, bin_indices, stationary).sum(axis=1)
        frequencies = combs[comb_powers.argmax()]
        bins = np.rint(frequencies * bins_per_hz).astype(int)
        baseline = np.sort(spectra[:, bins[:, None] + np.arange(-radius, radius)])[..., radius]
        peak_ratios = estimate_noise_floor(spectra[:, bins] / (baseline + 1e-30), 0.25, axis=0)
        # Under this window, a sinusoid of power p peaks at p * size / (8 * ZERO_PADDING_FACTOR).
        powers = stationary[bins] * 8 * ZERO_PADDING_FACTOR / size
        is_peak = (peak_ratios > MIN_PEAK_RATIO) & (powers > MIN_PEAK_POWER_RATIO * total_power)
        power = powers[is_peak].sum()
        if (
            power > best_power
            and is_peak[:LOW_HARMONIC_COUNT].any()
            and (is_peak.sum() > 1 or power > MIN_PURE_TONE_POWER_RATIO / 2 * total_power)
        ):
            best_frequencies, best_power = frequencies, power
    return best_frequencies


class Hum(AudioReader):
    """The hum of `recording`, resynthesised from its harmonics' tracked amplitudes."""

    def __init__(self, recording: AudioReader, frequencies_hz: Array) -> None:
        super().__init__(recording.rate, recording.channel_count, recording.sample_count)
        self.fundamental_hz = float(frequencies_hz[0])
        self._hop = hop = round(HOP_SECONDS * recording.rate)
        self._radians_per_sample = 2 * np.pi * frequencies_hz / recording.rate
        phases = np.outer(np.arange(-hop, hop), self._radians_per_sample)
        # Each frame's amplitudes apply under a window, and the windows sum to 1.
        basis = np.exp(1j * phases).astype(np.complex64) * get_hann_window(2 * hop)[:, None]
        self._basis = basis.view(np.float32)  # (2 * hop, 2 * harmonics)
        self._amplitudes = self._track_amplitudes(self._demodulate_frames(recording))
        self._added_frame_count = 0

    def is_audible(self, input_power: float) -> bool:
        """`input_power` is the recording's mean square, summed over its channels."""
        powers = np.median(compute_power(self._amplitudes).sum(axis=1), axis=0) / 2
        has_overtones = powers.max() < (1 - MIN_OVERTONE_POWER_RATIO) * powers.sum()
        min_ratio = MIN_POWER_RATIO if has_overtones else MIN_PURE_TONE_POWER_RATIO
        return bool(powers.sum() > min_ratio * input_power)

    def measure_frequencies(self) -> Array:
        """Return the harmonics' frequencies in Hz, corrected by the drift of the tracked phases."""
        radians = self._radians_per_sample
        interior = self._amplitudes[EDGE_FRAME_COUNT : -EDGE_FRAME_COUNT - self._added_frame_count]
        steps = (interior[1:] * interior[:-1].conj()).sum(axis=(0, 1))
        weights = abs(steps) * radians
        error = weights @ np.angle(steps) / self._hop / (weights @ radians + 1e-30)
        fundamental_hz = self.fundamental_hz * (1 + error)
        mains_hz = min(MAINS_FREQUENCIES_HZ, key=lambda hz: abs(hz - fundamental_hz))
        limits = mains_hz - MAX_DEVIATION_HZ, mains_hz + MAX_DEVIATION_HZ
        return np.asarray(np.clip(fundamental_hz, *limits) * radians / radians[0])

    def extrapolate(self, sample_count: int) -> None:
        """Continue for `sample_count` more samples, with the last complete frame's amplitudes."""
        last = max(self.sample_count // self._hop - 1, 0)
        self.sample_count += sample_count
        indices = np.minimum(np.arange(self.sample_count // self._hop + 2), last)
        self._added_frame_count += len(indices) - len(self._amplitudes)
        self._amplitudes = self._amplitudes[indices]

    def exclude_channels(self, channels: tuple[int, ...]) -> None:
        self._amplitudes[:, list(channels)] = 0

    def read_in_bounds(self, start: int, stop: int) -> Array:
        hop, first = self._hop, start // self._hop
        frame_count = (stop - 1) // hop + 2 - first
        carriers = self._compute_carriers(first, frame_count)
        phasors = self._amplitudes[first : first + frame_count] * carriers
        weights = np.ascontiguousarray(phasors.conj().view(np.float32).mT)
        hum = self._basis[hop:] @ weights[:-1] + self._basis[:hop] @ weights[1:]
        return np.asarray(
            hum.reshape(-1, self.channel_count)[start - first * hop :][: stop - start]
        )

    def _compute_carriers(self, first: int, frame_count: int) -> Array:
        """Return each harmonic's phasor at the frames' centres, (frames, 1, harmonics)."""
        centres = (first + np.arange(frame_count))[:, None, None] * self._hop
        return np.asarray(np.exp(1j * centres * self._radians_per_sample), np.complex64)

    def _demodulate_frames(self, recording: AudioReader) -> Array:
        """Return the complex amplitudes (frames, channels, harmonics), including other sound."""
        hop, frame_count = self._hop, recording.sample_count // self._hop + 2

        def demodulate_batch(first: int) -> Array:
            count = min(BATCH_FRAME_COUNT, frame_count - first)
            audio = recording.read((first - 1) * hop, (first + count) * hop)
            halves = audio.reshape(count + 1, hop, -1).mT
            sums = halves[:-1] @ self._basis[:hop] + halves[1:] @ self._basis[hop:]
            phasors = sums.view(np.complex64) * self._compute_carriers(first, count)
            return np.asarray(phasors.conj() * (2 / hop))

        firsts = range(0, frame_count, BATCH_FRAME_COUNT)
        return np.concatenate(list(ordered_map(demodulate_batch, firsts)))

    def _track_amplitudes(self, observed: Array) -> Array:
        """Smooth (frames, channels, harmonics), weighting each frame by its inverse variance."""
        is_nonzero = np.abs(observed).max(axis=(1, 2), keepdims=True) > 0  # silence has no hum
        weights = is_nonzero * np.ones_like(observed[:, :1].real)
        for _ in range(2):
            errors = observed - _compute_weighted_average(observed, weights)
            variances = compute_power(errors).mean(axis=1, keepdims=True)
            floor = estimate_noise_floor(variances[is_nonzero[:, 0, 0]], 0.3, axis=0)
            weights = is_nonzero / (variances + floor + 1e-20)
        # The mains frequency drifts, and each harmonic by its multiple. Follow the clearest one.
        smoothed = _compute_weighted_average(observed, weights)
        pilot = _estimate_snr(smoothed, weights).argmax()
        phase_steps = np.angle(np.vecdot(smoothed[:-1, :, pilot], smoothed[1:, :, pilot]))
        multiples = self._radians_per_sample / self._radians_per_sample[pilot]
        phases = np.r_[0, phase_steps.cumsum()][:, None, None] * multiples
        drift = np.exp(1j * phases).astype(np.complex64)
        amplitudes = _compute_weighted_average(observed / drift, weights)
        is_significant = _estimate_snr(amplitudes, weights) > MIN_HARMONIC_SNR
        return np.asarray(amplitudes * drift * is_nonzero * is_significant, np.complex64)


def _compute_windowed_sums(frames: Array) -> Array:
    """Sum along axis 0 under a Hann window, with zeros beyond the ends."""
    radius, window = SMOOTHING_FRAME_COUNT // 2, get_hann_window(SMOOTHING_FRAME_COUNT + 1)[1:]
    padded = np.pad(frames, ((radius, radius), (0, 0), (0, 0)))
    averages = apply_moving_average(padded, 0, window.tolist())[radius:-radius]
    return np.ascontiguousarray(averages * window.sum())


def _compute_weighted_average(values: Array, weights: Array) -> Array:
    sums, total_weights = map(_compute_windowed_sums, (values * weights, weights))
    return np.asarray(sums / (total_weights + 1e-30))


def _estimate_snr(amplitudes: Array, weights: Array) -> Array:
    """Return each harmonic's median power against the variance of its smoothed amplitude."""
    precisions = _compute_windowed_sums(weights)[:, 0]
    return np.asarray(np.median(compute_power(amplitudes).mean(axis=1) * precisions, axis=0))
