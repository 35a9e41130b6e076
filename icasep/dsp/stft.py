"""The short-time Fourier transform (STFT) and its inverse. scipy's is too slow to import.

Every STFT in icasep has the axis order (bins, ..., frames), so that `@` and `solve` broadcast over
the bins. Transforms are unitary: white noise under a rectangular window keeps its variance.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.arrays import Array


def get_frame_size(rate: int, seconds: float) -> int:
    """Return the power of two nearest to `rate * seconds` samples, and at least 16."""
    return int(2 ** max(4, round(np.log2(rate * seconds))))


def get_hann_window(size: int) -> Array:
    """Return the periodic Hann window, float32 (size,)."""
    return (np.sin(np.pi * np.arange(size) / size) ** 2).astype(np.float32)


def compute_stft(signal: Array | list[Array], window: Array, hop: int) -> Array:
    """Transform (..., samples) to (bins, ..., frames). Frame t starts at sample t * `hop`.

    Incomplete frames are dropped. The frames of a list of excerpts are concatenated, and none
    crosses a boundary. The result is a view in which the bins are adjacent in memory: call
    `np.ascontiguousarray` on it before repeated matrix products.
    """
    size, parts = len(window), []
    for excerpt in signal if isinstance(signal, list) else [signal]:
        if excerpt.shape[-1] < size:
            parts.append(np.zeros((*excerpt.shape[:-1], 0, size // 2 + 1), np.complex64))
        else:
            frames = sliding_window_view(excerpt, size, axis=-1)[..., ::hop, :]
            # Without `norm`, numpy computes a float32 transform in float64.
            parts.append(np.fft.rfft(frames * window, norm="ortho"))
    spectra = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=-2)
    return spectra.transpose(-1, *range(spectra.ndim - 1))


def compute_centered_stft(signal: Array, size: int, hop: int | None = None) -> Array:
    """Return the contiguous Hann-window STFT with frame t centered on sample t * `hop`.

    (channels, samples) -> (bins, channels, frames). `hop` defaults to `size` / 2.
    """
    padded = np.pad(signal, ((0, 0), (size // 2, size - 1)))
    return np.ascontiguousarray(compute_stft(padded, get_hann_window(size), hop or size // 2))


def compute_inverse_stft(spectra: Array, window: Array, hop: int) -> Array:
    """Invert (bins, ..., frames) to (..., samples) by weighted overlap-add.

    `window` is the analysis window, whose square must sum to a constant at this `hop`. The first
    and the last `len(window) - hop` samples lack some of their frames, and so fade in and out.
    """
    overlap = len(window) // hop
    frames = np.fft.irfft(spectra.transpose(*range(1, spectra.ndim), 0), len(window), norm="ortho")
    frames *= window * (hop / (window @ window))
    *outer_shape, frame_count, _ = frames.shape
    hops = frames.reshape(*outer_shape, frame_count, overlap, hop)
    signal = np.empty((*outer_shape, frame_count + overlap - 1, hop), frames.dtype)
    signal[..., :frame_count, :], signal[..., frame_count:, :] = hops[..., 0, :], 0
    for index in range(1, overlap):
        signal[..., index : index + frame_count, :] += hops[..., index, :]
    return signal.reshape(*outer_shape, signal.shape[-2] * hop)
