"""Delays distinguish a room from a panned mixture."""

import numpy as np
import pytest
import synth
from scipy.signal import butter, sosfiltfilt
from support import LOW_RATE, RATE, add_white_noise, compute_sdr, make_panned_scene, make_room_scene

import icasep
from icasep.bss.interface import Excerpts
from icasep.quality.delays import measure_delays


@pytest.mark.parametrize("scene", [make_room_scene, make_panned_scene])
def test_a_low_passed_room_has_significant_delays(scene):
    mix = sosfiltfilt(butter(12, 600, fs=RATE, output="sos"), scene(2, 15.0)[0].T)
    mix += 1e-3 * mix.std() * np.random.default_rng(0).standard_normal(mix.shape)
    white = np.linalg.solve(np.linalg.cholesky(np.cov(mix)), mix).astype(np.float32)
    delays = measure_delays(Excerpts([white], [0], RATE), is_separated=False)
    assert delays.is_significant == (scene is make_room_scene)


def test_two_tones_on_four_microphones_are_not_four_panned_sources():
    tones = np.array([synth.make_hum(8, frequency_hz=frequency_hz) for frequency_hz in (440, 1130)])
    images = synth.simulate_room(tones, 1, channels=4)[:, RATE:] / 10
    outputs = icasep.separate(add_white_noise(images.sum(axis=0), 45), RATE).sources
    assert outputs.shape[1] == 2 and compute_sdr(outputs, images).min() > 25


@pytest.mark.parametrize(
    ("scene", "kind"), [(make_room_scene, "room"), (make_panned_scene, "instant")]
)
def test_looped_audio_keeps_its_mixing_type(scene, kind):
    looped = np.tile(scene(2, 6.0, rate=LOW_RATE)[0].astype(np.float32), (100, 1))
    assert icasep.fit(looped, LOW_RATE).mixing == kind
