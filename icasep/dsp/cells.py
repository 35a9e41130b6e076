"""Time-frequency cells: small patches of an STFT, each modeled with one variance."""

import numpy as np

from icasep.arrays import Array
from icasep.dsp.bandwidth import count_occupied_bins
from icasep.dsp.stft import compute_stft, get_frame_size, get_hann_window

FRAME_SECONDS = 0.064
CELL_BINS, CELL_FRAMES = 4, 2
# log(mean / geometric mean) of a band's cell powers is 0.10 for stationary Gaussian noise.
MAX_STATIONARY_SPREAD = 0.17
MAX_EMPTY_BAND_POWER = 1e-6  # of all empty bands together, relative to a channel's power


def compute_cells(excerpts: list[Array], rate: int, overlap: bool = True) -> Array:
    """Transform [(channels, samples)] to real coefficients (channels, values, times, bands).

    `values` indexes the coefficients of one cell. For white noise they have its variance.
    """
    max_length = max(excerpt.shape[1] for excerpt in excerpts)
    size = min(get_frame_size(rate, FRAME_SECONDS), get_frame_size(max_length, 1 / 8))
    window = get_hann_window(size)
    window *= np.sqrt(2 / np.mean(window**2))
    spectra = compute_stft(excerpts, window, size // 2 if overlap else size)
    channel_count, time_count = spectra.shape[1], spectra.shape[2] // CELL_FRAMES
    values = spectra[:-1, :, : time_count * CELL_FRAMES].transpose(1, 2, 0).view(np.float32)
    cells = values.reshape(channel_count, time_count, CELL_FRAMES, -1, 2 * CELL_BINS)
    return cells.transpose(0, 2, 4, 1, 3).reshape(
        channel_count, 2 * CELL_BINS * CELL_FRAMES, time_count, -1
    )


def drop_empty_bands(cells: Array) -> Array:
    """Remove the top bands that upsampling or a low-pass filter has left empty in every channel.

    They hold only rounding error, which would be mistaken for the noise floor.
    """
    band_power = np.einsum("cvtb,cvtb->cb", cells, cells)
    band_count = max(count_occupied_bins(band_power, MAX_EMPTY_BAND_POWER), 1)
    return np.ascontiguousarray(cells[..., :band_count])


def transform_cells(matrix: Array, cells: Array) -> Array:
    """Apply an (outputs, channels) `matrix` to (channels, values, times, bands) `cells`."""
    flat = matrix.astype(np.float32) @ cells.reshape(len(cells), -1)
    return np.asarray(flat).reshape(len(matrix), *cells.shape[1:])


def compute_cell_power(cells: Array) -> Array:
    """Reduce (channels, values, times, bands) to strictly positive (channels, times, bands)."""
    power: Array = np.einsum("cvtb,cvtb->ctb", cells, cells) / cells.shape[1]
    power += np.float32(1e-14) * power.mean(axis=(1, 2), keepdims=True) + np.float32(1e-30)
    return power


def compute_log_power_spread(power: Array) -> Array:
    """Return log(mean / geometric mean) over time, (channels, 1, bands): the nonstationarity."""
    return np.asarray(
        np.log(power.mean(axis=1, keepdims=True)) - np.log(power).mean(axis=1, keepdims=True)
    )


def estimate_cell_variances(power: Array) -> Array:
    """Return (channels, times, bands) `power`, with each stationary band replaced by its mean."""
    return np.where(
        compute_log_power_spread(power) < MAX_STATIONARY_SPREAD,
        power.mean(axis=1, keepdims=True),
        power,
    )
