"""The shared signal-processing functions, each against its definition."""

import numpy as np
import pytest
from scipy.ndimage import convolve1d

from icasep.dsp.envelopes import correlate_envelopes
from icasep.dsp.gcc_phat import apply_phat, compute_gcc
from icasep.dsp.noise_floor import estimate_noise_floor
from icasep.dsp.smoothing import BOX_KERNEL, TRIANGULAR_KERNEL, apply_moving_average
from icasep.dsp.stft import compute_inverse_stft, compute_stft, get_hann_window


def make_noise(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def test_stft_has_bins_first_and_frames_last():
    signal, window = make_noise(3, 200), get_hann_window(32)
    spectra = compute_stft(signal, window, 8)
    assert spectra.shape == (17, 3, 22) and spectra.dtype == np.complex64
    expected = np.fft.rfft(signal[1, 40:72] * window, norm="ortho")
    np.testing.assert_allclose(spectra[:, 1, 5], expected, atol=1e-6)


def test_no_stft_frame_crosses_an_excerpt_boundary():
    excerpts = [np.ones((2, 40), np.float32), np.ones((2, 5)), np.zeros((2, 32), np.float32)]
    spectra = compute_stft(excerpts, np.ones(16, np.float32), 16)
    np.testing.assert_allclose(spectra[0, 0], [4, 4, 0, 0])


@pytest.mark.parametrize("hop", [9, 18])
def test_inverse_stft_reconstructs_the_signal(hop):
    signal, window = make_noise(2, 360), np.sqrt(get_hann_window(36))
    actual = compute_inverse_stft(compute_stft(signal, window, hop), window, hop)
    interior = slice(36 - hop, hop - 36)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual[:, interior], signal[:, interior], atol=1e-5)


def test_noise_floor_ignores_active_frames():
    power = np.array([[1.0], [3.0]]) * np.where(np.arange(100) % 4, 1000, 1)
    assert estimate_noise_floor(power).tolist() == [1, 3]
    assert estimate_noise_floor(power.T, 0.2, axis=0, keepdims=True).tolist() == [[1, 3]]


@pytest.mark.parametrize("kernel", [BOX_KERNEL, TRIANGULAR_KERNEL, (1, 2, 3, 2, 1)])
@pytest.mark.parametrize("axis", [0, -1])
def test_moving_average_is_a_convolution(kernel, axis):
    values = make_noise(12, 20)
    actual = apply_moving_average(values, axis, kernel)
    expected = convolve1d(values, np.divide(kernel, sum(kernel)), axis)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual[2:-2, 2:-2], expected[2:-2, 2:-2], atol=1e-6)


@pytest.mark.parametrize("length", [1, 2, 5, 6, 20])
@pytest.mark.parametrize("step", [1, 3])
def test_moving_average_is_self_adjoint_with_unit_gain(length, step):
    matrix = apply_moving_average(np.eye(length), 0, (1, 2, 3, 2, 1), step=step)
    np.testing.assert_allclose(matrix, matrix.T)
    np.testing.assert_allclose(matrix.sum(axis=1), 1)


def test_gcc_phat_finds_a_fractional_delay():
    spectrum = np.fft.rfft(make_noise(1024).cumsum())
    delayed = 0.1 * spectrum * np.exp(-2j * np.pi * np.fft.rfftfreq(1024) * -3.25)
    lags = np.arange(-40, 41)
    gcc = compute_gcc(apply_phat(delayed * spectrum.conj()), lags, upsampling=4)
    assert lags[gcc.argmax()] / 4 == -3.25
    assert gcc.max() == pytest.approx(512, rel=0.01)


def test_envelope_correlation_is_pearson_correlation():
    envelopes = make_noise(3, 50) + 2
    np.testing.assert_allclose(correlate_envelopes(envelopes), np.corrcoef(envelopes), atol=1e-6)
    assert not correlate_envelopes(envelopes, np.ones((1, 50))).any()
