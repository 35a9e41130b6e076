"""The shared STFT."""

import numpy as np

from icasep.dsp.stft import compute_inverse_stft, get_hann_window


def test_inverse_of_no_signals_is_empty():
    spectra = np.zeros((9, 0, 5), np.complex64)
    assert compute_inverse_stft(spectra, get_hann_window(16), 4).shape == (0, 32)
