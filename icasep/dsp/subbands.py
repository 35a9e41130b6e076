"""Subband analysis of the output of long FIR filters, computed in the frequency domain.

Overlap-save gives the spectrum of each long block of the output. A narrow slice of that spectrum,
under a window, is the spectrum of one subband, so a small inverse FFT gives the subband's frames.
That is half the work of convolving and then taking an STFT.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from icasep.arrays import Array
from icasep.dsp.fft import rfft
from icasep.threads import ordered_map


class SubbandFilter:
    """Filters a (channels, samples) `signal`, onto the grid of an STFT of `frame_size`.

    Filters have `size` taps, of which `lead` are noncausal. They are given as (channels, size + 1)
    frequency responses that include a delay of `lead` samples.
    """

    def __init__(self, signal: Array, size: int, lead: int, frame_size: int) -> None:
        self._width = width = 2 * size // frame_size  # bins per band, and frames per block
        self._lead, self._bin_count = lead, size + 1
        self._frame_count = max(2 * signal.shape[1] // frame_size, 1)
        padded = np.pad(signal, ((0, 0), (size - lead, -signal.shape[1] % size + lead)))
        blocks = sliding_window_view(padded, 2 * size, axis=1)[:, ::size]
        self._blocks = self._fold_bins(rfft(blocks, 2 * size))
        rising = np.sin(np.pi / 2 * np.arange(width, dtype=np.float32) / width)[:, None]
        self._rising, self._falling = rising, np.sqrt(1 - rising**2)

    def apply_filters(self, filters: Array) -> Array:
        """Return the (frames, bands) coefficients of the sum of the filtered channels."""
        width, gains = self._width, self._fold_bins(filters)
        filtered = gains[0] * self._blocks[0]
        for gain, blocks in zip(gains[1:], self._blocks[1:], strict=True):
            filtered += gain * blocks
        slices = np.empty((len(filtered), 2 * width, filtered.shape[2] - 1), np.complex64)
        np.multiply(filtered[..., :-1], self._rising, out=slices[:, :width])
        np.multiply(filtered[..., 1:], self._falling, out=slices[:, width:])
        cells = np.fft.ifft(slices, axis=1, norm="ortho", out=slices)[:, width:]
        return cells.reshape(-1, cells.shape[2])[: self._frame_count]

    def compute_magnitudes(self, unmixing: Array) -> Array:
        """Return (bands, outputs, frames) for (size + 1, outputs, channels) zero-delay filters."""
        delay = np.exp(-1j * np.pi * self._lead * np.linspace(0, 1, self._bin_count)).astype(
            np.complex64
        )
        cells = ordered_map(
            lambda row: np.abs(self.apply_filters(row * delay)), unmixing.transpose(1, 2, 0)
        )
        return np.ascontiguousarray(np.array(list(cells)).transpose(2, 0, 1))

    def apply_adjoint(self, cells: Array) -> Array:
        """Backpropagate a (frames, bands) Wirtinger gradient to (channels, size + 1) filters."""
        (_, block_count, width, column_count), band_count = self._blocks.shape, cells.shape[1]
        slices = np.zeros((block_count, 2 * width, band_count), np.complex64)
        full_block_count, remainder = divmod(len(cells), width)
        slices[:full_block_count, width:] = cells[: full_block_count * width].reshape(
            full_block_count, width, band_count
        )
        slices[full_block_count:][:1, width : width + remainder] = cells[full_block_count * width :]
        np.fft.fft(slices, axis=1, norm="ortho", out=slices)
        filtered = np.zeros((block_count, width, column_count), np.complex64)
        np.multiply(slices[:, :width], self._rising, out=filtered[..., :-1])
        filtered[..., 1:] += slices[:, width:] * self._falling
        np.conjugate(filtered, out=filtered)
        folded = np.array([(filtered * blocks).sum(axis=0) for blocks in self._blocks]).conj()
        return np.asarray(folded.mT.reshape(len(folded), -1)[:, width : width + self._bin_count])

    def _fold_bins(self, spectra: Array) -> Array:
        """(..., fine bins) -> (..., width, bands + 1). Band k spans columns k and k + 1."""
        width, outer_shape = self._width, spectra.shape[:-1]
        padded = np.zeros((*outer_shape, self._bin_count - 1 + 2 * width), np.complex64)
        padded[..., width : width + self._bin_count] = spectra
        return np.ascontiguousarray(padded.reshape(*outer_shape, -1, width).mT)
