"""The components of the convolutive methods, each against its definition."""

import numpy as np
import pytest

from icasep.bss.iva.fir_likelihood import NegativeLogLikelihood
from icasep.bss.iva.peaks import reassign_peaks
from icasep.dsp import fir, spatial
from icasep.dsp.bandwidth import estimate_occupied_bandwidth, reduce_bandwidth
from icasep.dsp.permutation_alignment import (
    align_blocks_by_onsets,
    align_by_harmonics,
    align_permutations,
    apply_permutations,
    find_best_permutations,
)
from icasep.dsp.subbands import SubbandFilter


def make_complex_noise(*shape):
    values = np.random.default_rng(0).standard_normal((*shape, 2)).astype(np.float32)
    return values.view(np.complex64)[..., 0]


@pytest.mark.parametrize("size", [2, 3, 4])
def test_small_matrix_algebra_matches_lapack(size):
    m = make_complex_noise(20, size, size)
    assert np.allclose(spatial.invert_matrices(m), np.linalg.inv(m), atol=1e-4)
    assert np.allclose(spatial.compute_determinant(m), np.linalg.det(m), atol=1e-4)


def test_iterative_projection_solves_the_last_row_exactly():
    x = make_complex_noise(5, 3, 200)
    spectra = spatial.Spectra(x, spatial.compute_spatial_covariance(x))
    weights = np.random.default_rng(1).random((5, 3, 200), np.float32)
    w = spectra.update_unmixing(spectra.initialize_unmixing(3), weights)
    v = np.einsum("ft,fit,fjt->fij", weights[:, 2], x, x.conj()) / 200
    assert np.allclose((w @ v @ w.conj().mT)[..., 2], [0, 0, 1], atol=1e-4)


def test_bin_interpolation_preserves_the_filter():
    delay = np.exp(-2j * np.pi * 3 * np.fft.rfftfreq(64))[:, None, None]
    finer = np.exp(-2j * np.pi * 3 * np.fft.rfftfreq(256))[:, None, None]
    assert np.allclose(spatial.interpolate_bins(delay, 256), finer, atol=1e-5)


@pytest.mark.parametrize("channel_count", [2, 3])
def test_gradient_matches_finite_differences(channel_count):
    rng = np.random.default_rng(0)
    signal = rng.laplace(size=(channel_count, 4000)).astype(np.float32)
    cost = NegativeLogLikelihood(signal, spatial.Spectra.from_signal(signal, 256).covariance, 32)
    taps = 0.02 * rng.standard_normal((2, channel_count, 128)).astype(np.float32)
    taps[:, :, cost.lead] += np.eye(2, channel_count)
    gradient = cost(taps)[1]
    step = 0.01 * gradient / np.linalg.norm(gradient)
    finite_difference = (cost(taps + step)[0] - cost(taps - step)[0]) / 2
    assert finite_difference == pytest.approx(np.vdot(gradient, step), rel=0.1)


def test_best_permutations_invert_a_shuffle():
    permutations = np.random.default_rng(0).permuted(np.tile(np.arange(5), (30, 1)), axis=1)
    assert np.array_equal(find_best_permutations(np.eye(5)[permutations]), permutations)


def test_alignment_corrects_bin_and_block_permutations():
    rng = np.random.default_rng(0)
    powers = (rng.random((3, 80)) ** 4 * rng.exponential(size=(257, 3, 80))).astype(np.float32)
    shuffle = np.tile(np.arange(3), (257, 1))
    shuffle[100:] = [2, 0, 1]
    shuffle[::9] = rng.permuted(shuffle[::9], axis=1)
    restored = apply_permutations(shuffle, align_permutations(apply_permutations(powers, shuffle)))
    assert (restored == restored[0]).all()


def test_block_permutation_is_corrected_by_shared_onsets():
    rng = np.random.default_rng(0)
    onsets = rng.random((2, 200)) < 0.1
    decays = rng.uniform(0.3, 0.95, (257, 2))  # per frame, so envelopes differ between bins
    powers = np.zeros((257, 2, 200), np.float32)
    for frame in range(1, 200):
        attacks = onsets[:, frame] * rng.exponential(size=(257, 2)) ** 2
        powers[..., frame] = decays * powers[..., frame - 1] + attacks
    shuffle = np.tile(np.arange(2), (257, 1))
    shuffle[:12] = [1, 0]
    permutations = align_blocks_by_onsets(apply_permutations(powers, shuffle))
    restored = apply_permutations(shuffle, permutations)
    assert (restored != restored[-1]).any(axis=1).sum() <= 1  # the edge may be inside a band


def test_occupied_bandwidth_excludes_sensor_noise():
    rng = np.random.default_rng(0)
    spectrum = np.fft.rfft(rng.standard_normal(48000)) * (np.arange(24001) < 5000)
    signal = (np.fft.irfft(spectrum) + 0.01 * rng.standard_normal((2, 48000))).astype(np.float32)
    fraction = estimate_occupied_bandwidth(signal)
    downsampled, size = reduce_bandwidth(signal, 4096, fraction)
    assert 5 / 24 <= fraction <= 0.25 and size == 896
    assert np.sum(downsampled**2) == pytest.approx(np.sum(signal**2), rel=0.01)


def test_spectral_peak_is_assigned_to_the_source_with_its_onsets():
    rate, size = 8000, 4096
    rng, time = np.random.default_rng(0), np.arange(rate) / rate
    sources = 1e-3 * rng.standard_normal((2, 12 * rate))
    for source, starts in enumerate(rng.integers(11 * rate, size=(2, 14))):
        for start in starts:
            resonance = np.sin(2 * np.pi * 200 * time) * np.exp(-6 * time) * source
            attack = 0.2 * rng.standard_normal(rate) * 1e-9**time
            sources[source, start : start + rate] += attack + resonance
    signal = sources.astype(np.float32)
    covariance = spatial.Spectra.from_signal(signal, size).covariance
    unmixing = np.tile(np.eye(2, dtype=np.complex64), (len(covariance), 1, 1))
    mixing, peak = unmixing.copy(), slice(98, 108)
    unmixing[peak] = [[1, 0.5], [0, 0.5]]
    unmixing, mixing = reassign_peaks(signal, covariance, unmixing, mixing, rate / size, 512)
    images = spatial.project_back(unmixing, mixing, np.arange(2))
    assert np.allclose(images[102], [[0, 0], [0, 1]], atol=1e-3)


def test_sustained_note_is_aligned_with_its_partials():
    rng = np.random.default_rng(0)
    powers = rng.exponential(size=(200, 2, 150))
    note = np.repeat(rng.random(10) > 0.5, 15)
    powers[10:80:10, 1] += 100 * note
    powers[10] = powers[10, ::-1]
    permutations = align_by_harmonics(powers, 20.0)
    assert permutations[10:80:10].tolist() == [[1, 0]] + [[0, 1]] * 6


@pytest.mark.parametrize("channel_count", [1, 2, 3])
@pytest.mark.parametrize("block", [20, 700])
def test_filter_bank_matches_direct_convolution(channel_count, block):
    responses = make_complex_noise(33, 2, channel_count)
    signal = np.random.default_rng(1).standard_normal((channel_count, 1500)).astype(np.float32)
    bank, (taps, lead) = fir.FilterBank(responses, block), fir.compute_impulse_responses(responses)
    windows = fir.split_into_windows(
        signal, bank.lookbehind_samples, bank.block_samples, bank.lookahead_samples
    ).values()
    expected = [
        sum(map(np.convolve, signal, row, strict=False))[lead : lead + 1500] for row in taps
    ]
    assert np.allclose(np.hstack([bank.apply(window) for window in windows]), expected, atol=1e-4)


def test_subbands_locate_a_filtered_tone_in_time_and_frequency():
    time = np.arange(8192)
    tone = np.sin(2 * np.pi * time * 10 / 64) * (np.abs(time - 3200) < 200)
    delay = np.exp(-1j * np.pi * 96 * np.linspace(0, 1, 1025))[:, None, None]
    power = (
        SubbandFilter(tone[None].astype(np.float32), 1024, 512, 64).compute_magnitudes(delay)[:, 0]
        ** 2
    )
    assert power.sum(axis=1).argmax() == 10
    assert np.average(np.arange(256), weights=power[10]) == pytest.approx(3296 / 32, abs=0.1)
