"""Estimate the FIR echo path from one track into another, robustly to double talk."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from icasep.arrays import Array
from icasep.dsp.fir import get_fast_fft_size
from icasep.dsp.smoothing import apply_moving_average
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window
from icasep.preprocess.reader import AudioReader, zero_nonfinite_samples

LEAD_SECONDS = 0.02  # seconds of the filter that precede the echo's peak
FILTER_SECONDS = 0.3  # a living room's reverberation decays by about 35 dB in this time
EXCERPT_COUNT, EXCERPT_FILTER_LENGTHS = 18, 10
IRLS_ITERATIONS = 10
SMOOTHING_KERNEL = (1,) * 7  # over bins
# Averaged over the STFT cells of held-out audio. An overfitted filter scores below 0.
MIN_GAIN_DB = 0.1


@dataclass(frozen=True)
class EchoPath:
    source: AudioReader
    taps: Array
    level_db: float  # of the echo, relative to its source
    gain_db: float  # echo reduction on held-out audio

    def subtract_echo(self, microphone: AudioReader) -> Iterator[Array]:
        """Yield (samples, 1) blocks, with the echo subtracted in each segment that it improves."""
        tap_count = len(self.taps)
        size, segment_length = 16 * tap_count, 3 * tap_count
        response = _compute_response(self.taps, size)
        fade = np.minimum(np.arange(segment_length, dtype=np.float32) / (tap_count // 16), 1)
        previous_weight = 1.0
        for start in range(0, microphone.sample_count, size - tap_count):
            stop = start + size - tap_count
            spectrum = np.fft.rfft(_read_mono(self.source, start - tap_count, stop), norm="ortho")
            echoes = np.fft.irfft(spectrum * response, norm="ortho")[tap_count:]
            echoes[microphone.sample_count - start :] = 0
            echoes = echoes.reshape(-1, segment_length)
            block = _read_mono(microphone, start, stop).reshape(-1, segment_length)
            for part, echo, gain in zip(
                block, echoes, _compute_gains_db(block, echoes, microphone.rate), strict=True
            ):
                weight = float(gain > 0)
                part -= echo * (previous_weight + (weight - previous_weight) * fade)
                previous_weight = weight
            yield block.reshape(-1, 1)[: microphone.sample_count - start]


def fit_echo_path(
    source: AudioReader, microphone: AudioReader, first: int, last: int
) -> EchoPath | None:
    """Fit between samples `first` and `last`. Return None if a held-out third does not improve."""
    tap_count = get_frame_size(microphone.rate, FILTER_SECONDS)
    length = min(EXCERPT_FILTER_LENGTHS * tap_count, (last - first) // 3)
    if length < 2 * tap_count:
        return None
    starts = _select_excerpt_starts(source, first, last, length)
    far_end = np.array([_read_mono(source, start - tap_count, start + length) for start in starts])
    near_end = np.array([_read_mono(microphone, start, start + length) for start in starts])
    spectra = np.fft.rfft(far_end, get_fast_fft_size(length + tap_count), norm="ortho")
    held_out = np.arange(len(starts)) % 3 == 1
    coefficients = _run_irls(
        far_end[~held_out], spectra[~held_out], near_end[~held_out], np.zeros(tap_count, np.float32)
    )
    gains = _compute_gains_db(
        near_end[held_out], _predict_echo(spectra[held_out], coefficients, length), microphone.rate
    )
    gain = float(np.maximum(gains, 0).mean())  # segments with a loss are left unchanged
    if gain < MIN_GAIN_DB:
        return None
    coefficients = _run_irls(far_end, spectra, near_end, coefficients)
    level = np.mean(_predict_echo(spectra, coefficients, length) ** 2) / np.mean(far_end**2)
    return EchoPath(source, coefficients, float(10 * np.log10(level)), gain)


def _run_irls(far_end: Array, spectra: Array, near_end: Array, taps: Array) -> Array:
    """Refine `taps` by iteratively reweighted least squares (IRLS) on (excerpts, samples).

    Each STFT cell is weighted by the inverse of its residual power. That is maximum likelihood for
    a near-end speaker with a time-varying variance, so no double-talk detector is needed (Nesta,
    Wada and Juang 2011). The updates treat the bins as independent, but the error is that of the
    exact convolution, so short frames cause no bias.
    """
    tap_count, length = len(taps), near_end.shape[1]
    window = get_hann_window(2 * tap_count)
    source = compute_stft(far_end[:, tap_count:], window, tap_count)
    power = np.abs(source) ** 2
    power += 1e-7 * power.mean() + 1e-20  # diagonal loading, for bands that the source lacks
    error = compute_stft(near_end - _predict_echo(spectra, taps, length), window, tap_count)
    # The error estimates the near-end variance only once the echo is gone, so anneal a floor.
    for annealing_floor in np.geomspace(1, 1e-4, IRLS_ITERATIONS, dtype=np.float32):
        variance = apply_moving_average(np.abs(error) ** 2, 0, SMOOTHING_KERNEL)
        variance += annealing_floor * variance.mean(axis=(1, 2), keepdims=True) + 1e-20
        weighted = error / variance
        gradient = np.fft.irfft((source.conj() * weighted).sum(axis=(1, 2)))[:tap_count]
        curvature = (power / variance).sum(axis=(1, 2))
        step = _solve_toeplitz(curvature, gradient).astype(np.float32)
        change = compute_stft(_predict_echo(spectra, step, length), window, tap_count)
        slope = np.sum((change.conj() * weighted).real)
        step_size = slope / (np.sum(np.abs(change) ** 2 / variance) + 1e-20)
        taps = taps + step_size * step
        error -= step_size * change
    return taps


def _solve_toeplitz(spectrum: Array, right_hand_side: Array) -> Array:
    """Solve the Toeplitz system with this `spectrum` by conjugate gradients (Chan and Ng 1996)."""

    def apply_circulant(gains: Array, vector: Array) -> Array:
        return np.fft.irfft(np.fft.rfft(vector, 2 * len(vector)) * gains)[: len(vector)]

    # Truncating a filter causes spectral leakage, so the preconditioner needs a floor.
    inverse = 1 / (spectrum + 1e-3 * spectrum.mean())
    solution, direction = np.zeros(len(right_hand_side)), np.zeros(len(right_hand_side))
    residual, previous_norm = right_hand_side.astype(float), 1.0
    for _ in range(30):
        preconditioned = apply_circulant(inverse, residual)
        norm = residual @ preconditioned
        direction = preconditioned + norm / previous_norm * direction
        previous_norm = norm + 1e-300
        product = apply_circulant(spectrum, direction)
        step = norm / (direction @ product + 1e-300)
        solution += step * direction
        residual -= step * product
    return solution


def _compute_gains_db(microphone: Array, echoes: Array, rate: int) -> Array:
    """Return, per row, the mean reduction in dB of an STFT cell when `echoes` are subtracted.

    A loud speaker would dominate a power ratio, but is absent from most cells.
    """
    window = get_hann_window(get_frame_size(rate, 0.064))
    bin_count = 4000 * len(window) // rate  # a call has little power above 4 kHz
    before, after = (
        np.abs(compute_stft(signal, window, len(window))[:bin_count])
        for signal in (microphone, microphone - echoes)
    )
    floor = 1e-3 * before.mean(axis=(0, 2), keepdims=True) + 1e-15
    return np.asarray(20 * np.log10((before + floor) / (after + floor)).mean(axis=(0, 2)))


def _select_excerpt_starts(source: AudioReader, first: int, last: int, length: int) -> list[int]:
    """Return evenly distributed starts, each of the loudest of up to five candidate excerpts."""
    candidates = np.arange(first, last - length + 1, length)
    return [
        max(
            part[:: len(part) // 5 + 1],
            key=lambda start: _read_mono(source, start, start + length).std(),
        )
        for part in np.array_split(candidates, min(EXCERPT_COUNT, len(candidates)))
    ]


def _predict_echo(spectra: Array, taps: Array, length: int) -> Array:
    filtered = spectra * _compute_response(taps, 2 * (spectra.shape[1] - 1))
    return np.fft.irfft(filtered, norm="ortho")[:, len(taps) :][:, :length]


def _compute_response(taps: Array, size: int) -> Array:
    return np.fft.rfft(taps, size).astype(np.complex64)


def _read_mono(recording: AudioReader, start: int, stop: int) -> Array:
    block = recording.read(start, stop)
    zero_nonfinite_samples(block)
    return block[:, 0]
