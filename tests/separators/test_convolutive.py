"""Rooms with a fixed filter."""

from dataclasses import replace

import numpy as np
import pytest
import synth
from scenes import build_segment
from scipy.signal import butter, sosfilt
from support import (
    RATE,
    add_white_noise,
    compute_error_db,
    compute_sdr,
    compute_sdr_improvement,
    make_room_scene,
    make_voices,
)

import icasep
from icasep import Settings
from icasep.separators.convolutive import fit_convolutive

FIXED = Settings(mixing="room", filter="fixed")


def separate_fixed(mix, rate=RATE, **options):
    return icasep.separate(mix, rate, replace(FIXED, **options)).sources


def test_the_default_method_converges_and_separates():
    mix, images = make_room_scene(t60=0.3)
    result = icasep.separate(mix, RATE, FIXED)
    assert compute_sdr_improvement(result.sources, mix, images).mean() > 18
    assert result.report["converged"] and result.report["verdict"] == "good"
    (section,) = result.model.sections
    assert section.unmixing.dtype == section.mixing.dtype == np.complex64


def test_the_fit_is_deterministic():
    mix, _ = make_room_scene(seconds=3.0)
    first, second = (fit_convolutive(build_segment(mix), 2).model for _ in range(2))
    assert np.array_equal(first.unmixing, second.unmixing)


@pytest.mark.parametrize(("source_count", "channels"), [(1, 2), (2, 2), (2, 4), (3, 3), (3, 6)])
def test_the_source_count_is_detected(source_count, channels):
    mix, _ = make_room_scene(source_count, channels=channels)
    assert icasep.fit(add_white_noise(mix, 40, seed=1), RATE, FIXED).sources == source_count


def test_four_concurrent_sources_are_detected():
    assert icasep.fit(make_room_scene(4, t60=0.1)[0], RATE, FIXED).sources == 4


def test_a_low_requested_count_still_separates_the_loudest_sources():
    mix, images = make_room_scene(3)
    improvements = compute_sdr_improvement(separate_fixed(mix, sources=2), mix, images)
    assert np.sort(improvements)[1:].mean() > 12


@pytest.mark.parametrize("source_count", [None, 2])
def test_stationary_gaussian_sources_are_poor(source_count):
    noises = np.random.default_rng(0).standard_normal((2, 6 * RATE))
    mix, _ = synth.mix_images(synth.simulate_room(noises, 0))
    report = icasep.separate(mix, RATE, replace(FIXED, sources=source_count)).report
    assert report["verdict"] == "poor"


def test_more_sources_than_microphones_is_not_good():
    mix, _ = make_room_scene(3, channels=2)
    assert icasep.separate(mix, RATE, FIXED).report["verdict"] != "good"


@pytest.mark.parametrize("method", ["auxiva", "ilrma"])
def test_auxiva_and_ilrma_separate(method):
    mix, images = make_room_scene(seconds=30.0)
    result = icasep.separate(mix, RATE, Settings(method=method, window=0.25))
    assert compute_sdr_improvement(result.sources, mix, images).mean() > 8
    assert result.report["method"] == method


@pytest.mark.slow
def test_spare_microphones_reduce_noise():
    mix, images = make_room_scene(channels=5)
    noisy = add_white_noise(mix, 15, seed=1)
    few = compute_sdr(separate_fixed(noisy[:, :2], sources=2), images).mean()
    assert compute_sdr(separate_fixed(noisy, sources=2), images).mean() > few + 2


def test_a_single_source_is_unchanged():
    mix, _ = make_room_scene(1, channels=3)
    outputs = separate_fixed(add_white_noise(mix, 60, seed=1))
    assert min(compute_error_db(outputs[:, 0], channel) for channel in mix.T) < -50


def test_tracks_without_bleed_are_unchanged():
    tracks = add_white_noise(make_voices(2, 8.0).T, 60, seed=1)
    assert compute_error_db(separate_fixed(tracks, sources=2), tracks) < -60


def test_high_frequencies_are_separated():
    rate = 48000
    rng = np.random.default_rng(0)
    loudness = np.repeat(rng.random((2, 60)) ** 4, rate // 10, axis=1)
    sources = loudness * rng.standard_normal(loudness.shape)
    mix, images = synth.mix_images(synth.simulate_room(sources, 0, rate, t60=0.1))
    outputs = separate_fixed(mix, rate, sources=2)
    frequency_hz = np.fft.rfftfreq(len(mix), 1 / rate)[:, None]
    for low in (2000, 8000, 16000):
        inside = (frequency_hz > low) & (frequency_hz < low + 6000)
        parts = [np.fft.irfft(np.fft.rfft(a, axis=-2) * inside, axis=-2) for a in (outputs, images)]
        assert compute_sdr(*parts).min() > 10
    assert compute_sdr(outputs, images).min() > 10  # so every band has the same order


def make_rumble(sound):
    return synth.standardize(sosfilt(butter(6, (4, 18), "band", fs=RATE, output="sos"), sound))


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_rumble_common_to_all_microphones_stays_with_its_speaker(seed):
    _, images = make_room_scene(seed=seed)
    images[0] += 0.4 * images[0].std() * make_rumble(np.abs(images[0, :, 0]))[:, None]
    mix = add_white_noise(images.sum(axis=0), 45, seed=1)
    assert compute_sdr(separate_fixed(mix, sources=2), images).min() > 15


@pytest.mark.parametrize("method", ["convolutive", "auxiva", "ilrma"])
@pytest.mark.parametrize(
    ("samples", "rate", "channels", "window"),
    [(512, 1000, 2, None), (800, 8000, 16, None), (9000, 8000, 2, 4.1), (9000, 8000, 3, 0.008)],
)
def test_extreme_sizes_give_finite_outputs(method, samples, rate, channels, window):
    mix = np.random.default_rng(0).laplace(size=(samples, channels))
    mix[samples // 3 : samples // 2] = 0
    outputs = separate_fixed(mix, rate, method=method, window=window, sources=2)
    assert len(outputs) == samples and np.isfinite(outputs).all()
