"""An STFT and its inverse for audio that arrives in blocks."""

import numpy as np

from icasep.arrays import Array
from icasep.dsp.stft import compute_inverse_stft, compute_stft, get_hann_window

HOPS_PER_FRAME = 4


class IncrementalStft:
    """Synthesis of the analyzed frames is aligned with the input, and lags by under one frame."""

    def __init__(self, row_count: int, hop: int) -> None:
        self._hop, self._window = hop, get_hann_window(HOPS_PER_FRAME * hop)
        self._overlap_samples = self._padding_samples = (HOPS_PER_FRAME - 1) * hop
        self._unframed: Array = np.zeros((row_count, self._overlap_samples), np.float32)
        self._overlap = np.zeros_like(self._unframed)
        self._pending_samples = 0  # analyzed, and not yet synthesized

    def analyze_block(self, block: Array, is_final: bool = False) -> Array:
        """(rows, samples) -> (bins, rows, frames): the frames that `block` completes."""
        self._pending_samples += block.shape[1]
        padding = np.zeros((len(block), len(self._window) - 1 if is_final else 0), np.float32)
        signal = np.concatenate([self._unframed, block, padding], axis=1)
        spectra = compute_stft(signal, self._window, self._hop)
        self._unframed = signal[:, spectra.shape[2] * self._hop :].copy()
        return spectra

    def synthesize_block(self, spectra: Array) -> Array:
        """(bins, rows, frames) -> (rows, samples). Omitted high bins are zero."""
        if not spectra.shape[2]:
            return self._overlap[:, :0]
        signal = compute_inverse_stft(spectra, self._window, self._hop)
        signal[:, : self._overlap_samples] += self._overlap
        self._overlap = signal[:, -self._overlap_samples :].copy()
        complete = signal[:, : -self._overlap_samples]
        block = complete[:, self._padding_samples :][:, : self._pending_samples]
        self._padding_samples = max(self._padding_samples - complete.shape[1], 0)
        self._pending_samples -= block.shape[1]
        return block
