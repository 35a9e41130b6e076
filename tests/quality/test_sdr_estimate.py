"""The report's estimates, against the ground truth."""

import numpy as np
import pytest
from scipy.ndimage import uniform_filter1d
from support import (
    RATE,
    add_white_noise,
    compute_sdr_improvement,
    make_panned_scene,
    make_room_scene,
    make_voices,
    requires_programs,
    run_ffmpeg,
    write_audio,
)

import icasep
from icasep import Settings

MAX_REPORTED_GAIN_DB = 30


@pytest.mark.parametrize("filter", ["fixed", "adaptive"])
@pytest.mark.parametrize("t60", [0.15, 0.5])
def test_the_improvement_is_estimated_without_the_ground_truth(filter, t60):
    mix, images = make_room_scene(t60=t60)
    result = icasep.separate(mix, RATE, Settings(filter=filter, sources=2))
    estimated = np.mean([source["improvement_db"] for source in result.report["sources"]])
    actual = np.minimum(
        compute_sdr_improvement(result.sources, mix, images), MAX_REPORTED_GAIN_DB
    ).mean()
    assert estimated == pytest.approx(actual, abs=5)


@pytest.mark.parametrize("scene", [make_panned_scene, make_room_scene])
@pytest.mark.parametrize("snr_db", [0, -9])
def test_loud_noise_is_not_reported_as_a_gain(scene, snr_db):
    clean, images = scene()
    result = icasep.separate(mix := add_white_noise(clean, snr_db), RATE)
    assert compute_sdr_improvement(result.sources, mix, images).min() > (
        3 if result.report["verdict"] == "good" else -1
    )


def test_bleed_is_measured_in_the_pauses():
    is_active = np.arange(24 * RATE) // (3 * RATE) % 2 == np.c_[:2]
    mix = (make_voices(2, 24.0) * is_active).T @ np.array([[1, 0.1], [0.1, 1]]) / 20
    for source in icasep.separate(mix, RATE, Settings(reduction=15)).report["sources"]:
        assert source["sounding_seconds"] == pytest.approx(10, abs=2)
        assert source["bleed_before_db"] == pytest.approx(-20, abs=2)
        assert source["bleed_after_db"] == pytest.approx(-35, abs=2)


@pytest.mark.parametrize(
    "codec", ["pcm_f32le", pytest.param("aac", marks=requires_programs("ffmpeg"))]
)
def test_a_nearly_mono_mix_is_not_reported_as_separated(codec, tmp_path):
    mid = make_voices(2, 8.0).sum(axis=0) / 20
    envelope = np.sqrt(np.abs(uniform_filter1d(mid**2, RATE // 50)))
    side = 10 ** (-44 / 20) * envelope * np.random.default_rng(0).standard_normal(len(mid))
    path = write_audio(tmp_path / "mix.wav", np.column_stack([mid + side, mid - side]))
    if codec == "aac":
        run_ffmpeg("-i", path, "-c:a", codec, "-b:a", "160k", path := tmp_path / "mix.m4a")
    report = icasep.separate_file(path, tmp_path / "out", Settings(sources=2))
    assert report["verdict"] != "good"
    assert max(source["improvement_db"] for source in report["sources"]) < MAX_REPORTED_GAIN_DB
