"""The STFT of the full-rank model, with axes (bins, channels, frames), and smoothing over cells."""

import numpy as np

from icasep.arrays import Array
from icasep.bss.fullrank.hermitian import EPSILON
from icasep.bss.interface import Excerpts
from icasep.dsp.smoothing import apply_moving_average as apply_moving_average
from icasep.dsp.stft import compute_stft, get_hann_window

HOPS_PER_FRAME = 4
MAX_FREQUENCY_HZ = 24_000
BATCH_VALUES = 1 << 20  # per FFT call, which bounds the memory of the temporary arrays


def get_hop_size(frame_seconds: float, rate: int) -> int:
    """Return the hop in samples. Bin b is b / `frame_seconds` Hz at every `rate`."""
    return max(round(frame_seconds * rate / HOPS_PER_FRAME), 1)


def get_window(hop: int) -> Array:
    """Return the square-root Hann window for analysis and synthesis."""
    return np.sqrt(get_hann_window(HOPS_PER_FRAME * hop))


def compute_excerpt_spectra(
    excerpts: Excerpts,
    frame_seconds: float,
    hops: int = 2,
    max_frequency_hz: float = MAX_FREQUENCY_HZ,
) -> tuple[Array, Array]:
    """Return the STFT (bins, channels, frames) and the frames' center times (frames,) in seconds.

    Frames are `hops` hops apart, and bins end at `max_frequency_hz`. Frames of digital silence are
    dropped, because they would be estimated as the noise floor.
    """
    hop = get_hop_size(frame_seconds, excerpts.rate)
    size, step, bin_count = (
        HOPS_PER_FRAME * hop,
        hops * hop,
        round(max_frequency_hz * frame_seconds) + 1,
    )
    batch_frames = max(BATCH_VALUES // (size * excerpts.channel_count), 1)
    frame_counts = [max(each.shape[1] - size, 0) // step + 1 for each in excerpts.signals]
    shape = excerpts.channel_count, sum(frame_counts)
    spectra = np.empty((min(bin_count, size // 2 + 1), *shape), np.complex64)
    window, centers, stop = get_window(hop), [], 0
    for start, excerpt in zip(excerpts.starts, excerpts.signals, strict=True):
        if excerpt.shape[1] < size:
            excerpt = np.pad(excerpt, ((0, 0), (0, size - excerpt.shape[1])))
        for offset in range(0, excerpt.shape[1] - size + 1, batch_frames * step):
            audio = excerpt[:, offset : offset + (batch_frames - 1) * step + size]
            batch = compute_stft(audio, window, step)[:bin_count]
            spectra[..., stop : stop + batch.shape[2]] = batch
            stop += batch.shape[2]
            centers.append(start + offset + size / 2 + step * np.arange(batch.shape[2]))
    times = np.concatenate(centers) / excerpts.rate
    is_nonzero = spectra[::16].any(axis=(0, 1))
    if is_nonzero.all() or not is_nonzero.any():
        return spectra, times
    return spectra.compress(is_nonzero, axis=2), times[is_nonzero]


def compute_cell_power(spectra: Array) -> Array:
    """Sum the power over channels: (bins, channels, frames) -> (bins, 1, frames)."""
    power = np.zeros((len(spectra), 1, spectra.shape[2]), spectra.real.dtype)
    for channel in range(spectra.shape[1]):  # one at a time, to keep temporary arrays small
        values = spectra[:, channel : channel + 1]
        power += values.real**2 + values.imag**2
    return power


def normalize_shares(weights: Array) -> Array:
    """Scale (..., classes, frames) to sum to 1 over the classes."""
    return np.asarray(weights * (1 / (weights.sum(axis=-2, keepdims=True) + EPSILON)))


def average_patches(values: Array) -> Array:
    """Average (bins, ..., frames) over 3 bins and 3 frames."""
    return apply_moving_average(apply_moving_average(values, 0), -1)


def average_wide_patches(values: Array, axis: int = 0) -> Array:
    """Average over 9 adjacent elements along `axis`."""
    return apply_moving_average(apply_moving_average(values, axis), axis, step=3)
