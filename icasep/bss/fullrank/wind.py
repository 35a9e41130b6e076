"""Wind and rumble: non-stationary low-frequency noise.

Both are strongest below the lowest speech pitch, so the power there predicts their level in every
bin. Dividing the spectra by that level makes the noise stationary, and changes no cell's direction.
"""

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.cells import average_patches, compute_cell_power
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.smoothing import apply_moving_average

MAX_GUST_FREQUENCY_HZ = 60  # below any speech
MAX_WIND_FREQUENCY_HZ = 2000
# Wind falls by at least 6 dB per octave above this. The bound keeps speech, whose plosives reach
# the lowest bins, from being estimated as wind.
CORNER_FREQUENCY_HZ = 100
MIN_WIND_FRACTION = 0.12  # of the power, below MAX_GUST_FREQUENCY_HZ; speech and music had 0.06
GUST_MARGIN = 10  # the gust level is a rough estimate, and differs between channels by several dB


def estimate_wind_spectrum(spectra: Array, frame_seconds: float) -> Array:
    """Return wind power over the noise floor per unit of gust power: (low bins,), or empty."""
    bin_powers = compute_cell_power(spectra[2:]).sum(axis=(1, 2))
    gust_bin_count = round(MAX_GUST_FREQUENCY_HZ * frame_seconds) - 1
    if bin_powers[:gust_bin_count].sum() <= MIN_WIND_FRACTION * bin_powers.sum():
        return np.zeros(0, np.float32)
    low_spectra = spectra[: round(MAX_WIND_FREQUENCY_HZ * frame_seconds)]
    power = average_patches(compute_cell_power(low_spectra))[:, 0]
    gusts = _compute_gust_power(spectra, frame_seconds) + EPSILON
    is_windy = gusts >= np.quantile(gusts, 0.8)
    floor = 2 * estimate_noise_floor(power, 0.05, keepdims=True) + 1e-9 * power.mean() + EPSILON
    # A low quantile selects the gaps between syllables, and is about half of their mean.
    slopes = 2 * np.quantile((power[:, is_windy] - floor) / gusts[is_windy], 0.3, axis=1)
    frequencies_hz = np.maximum(np.arange(len(power)) / frame_seconds, CORNER_FREQUENCY_HZ)
    max_slopes = 2 * (CORNER_FREQUENCY_HZ / frequencies_hz) ** 2
    return np.asarray(np.clip(slopes, 0, max_slopes) / floor[:, 0], np.float32)


def normalize_gusts(spectra: Array, wind: Array, frame_seconds: float) -> Array:
    """Divide the low bins of `spectra` in place, and return the divisors (low bins, 1, frames)."""
    wind = wind[: len(spectra), None, None]
    divisors: Array = np.sqrt(1 + wind * _compute_gust_power(spectra, frame_seconds))
    spectra[: len(wind)] *= 1 / divisors
    return divisors


def _compute_gust_power(spectra: Array, frame_seconds: float) -> Array:
    """Return (frames,). Bins 0 and 1 are excluded, because a DC offset leaks into them."""
    gust_spectra = spectra[2 : round(MAX_GUST_FREQUENCY_HZ * frame_seconds) + 1]
    return apply_moving_average(compute_cell_power(gust_spectra).mean(axis=(0, 1)), 0)
