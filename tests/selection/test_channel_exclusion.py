"""Channels that would degrade a fit are excluded."""

import numpy as np
import pytest
import synth
from support import (
    RATE,
    add_white_noise,
    compute_error_db,
    compute_sdr,
    get_diagnostic_values,
    make_room_scene,
    make_voices,
)

import icasep
from icasep import Settings


@pytest.mark.parametrize("degradation", ["gain control", "noise"])
def test_a_bad_channel_of_an_array_is_excluded(degradation):
    mix, images = make_room_scene(2, channels=3)
    level = np.convolve(mix[:, 0] ** 2, np.ones(4800) / 4800, "same")
    noise = np.random.default_rng(1).normal(0, 0.1, len(mix))
    outlier = (
        np.roll(mix[:, 0] / np.sqrt(level + 1e-4), 400) / 12 if degradation != "noise" else noise
    )
    result = icasep.separate(
        np.column_stack([outlier, add_white_noise(mix, 50)]), RATE, Settings(reference=3)
    )
    assert result.report["channels_used"] == [2, 3, 4]
    assert get_diagnostic_values(result.report, "channel_excluded")["channel"] == 1
    assert min(compute_error_db(result.sources[:, 0], image[:, 1]) for image in images) < -12


def test_a_stationary_panned_source_keeps_its_channel():
    sources = np.vstack([make_voices(2, 8.0), synth.make_uniform_noise(0, 8)])
    pans = np.array([[1, 0.9, 0.02], [0.8, 1, 0.02], [0.02, 0.03, 1]])[:, None]
    mix, images = synth.mix_images(sources[..., None] * pans)
    assert compute_sdr(icasep.separate(mix, RATE).sources, images).min() > 25
