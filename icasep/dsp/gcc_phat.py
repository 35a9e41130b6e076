"""Generalized cross-correlation with the phase transform, GCC-PHAT (Knapp and Carter 1976).

GCC-PHAT is `compute_gcc(apply_phat(X * Y.conj()))`. It peaks at the lag by which x follows y.
"""

from itertools import combinations

import numpy as np

from icasep.arrays import Array
from icasep.dsp.fir import get_fast_fft_size

MAX_FREQUENCY_HZ = 2000  # below it, a clock drift of 50 ppm keeps a few seconds coherent
MIN_PEAK_Z_SCORE = 12  # unrelated signals reach this at no lag
MIN_CORRELATION = 0.02  # crosstalk of -34 dB
MEDIAN_TO_STANDARD_DEVIATION = 1.48  # for the magnitude of a Gaussian variable


def apply_phat(spectra: Array, regularization: float = 0.0) -> Array:
    """Scale complex `spectra` to unit magnitude. Zeros stay zero.

    Values below `regularization` times the mean magnitude are attenuated instead.
    """
    magnitudes = np.abs(spectra)
    magnitudes += 1e-15 + (regularization * magnitudes.mean() if regularization else 0)
    return np.asarray(spectra * (1 / magnitudes))


def compute_gcc(
    cross_spectra: Array, lags: Array | slice = slice(None), upsampling: int = 1
) -> Array:
    """Return the cross-correlation (..., lags) of weighted one-sided (..., bins) cross-spectra.

    `lags` are integers in units of 1 / `upsampling` samples, and may be negative. The value at a
    lag is sum_f Re(cross_spectra[f] exp(2 pi i f lag)), with half weight at DC and Nyquist.
    """
    size = 2 * (cross_spectra.shape[-1] - 1) * upsampling
    return np.asarray(np.fft.irfft(cross_spectra, size, norm="ortho")[..., lags] * (size**0.5 / 2))


def estimate_pairwise_delays(signals: Array, rate: int) -> dict[tuple[int, int], float]:
    """Return {(i, j): delay of i after j in seconds} for (channels, samples) `signals`.

    A pair is included if its GCC-PHAT peak is significant and its correlation there is audible.
    """
    size = get_fast_fft_size(max(3 * signals.shape[1] // 2, rate))
    bin_count = min(size // 2, get_fast_fft_size(size * MAX_FREQUENCY_HZ // rate)) + 1
    spectra = np.fft.rfft(signals, size, norm="ortho")[:, :bin_count]
    spectra /= np.linalg.norm(spectra, axis=1, keepdims=True) + 1e-30
    delays = {}
    for i, j in combinations(range(len(spectra)), 2):
        cross_spectrum = spectra[i] * spectra[j].conj()
        gcc = np.abs(compute_gcc(apply_phat(cross_spectrum, 1e-3)))
        peak = int(gcc.argmax())
        neighborhood = np.roll(gcc, len(gcc) // 8 - peak)[: len(gcc) // 4 : 8]
        deviation = MEDIAN_TO_STANDARD_DEVIATION * np.median(neighborhood)
        significant = gcc[peak] > MIN_PEAK_Z_SCORE * deviation
        if significant and abs(compute_gcc(cross_spectrum)[peak]) > MIN_CORRELATION:
            delays[i, j] = ((peak / len(gcc) + 0.5) % 1 - 0.5) * size / rate
    return delays
