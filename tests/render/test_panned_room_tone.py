"""Room tone restores only noise that a panned mix has."""

import numpy as np
import synth
from support import compute_error_db, make_voices

import icasep

RATE, MUSIC_RATE, SECONDS = 8000, 16000, 8
ANGLES = np.radians([10, 45, 80])
PAN_GAINS = np.c_[np.cos(ANGLES), np.sin(ANGLES)]
PANNED_SETTINGS = icasep.Settings(sources=3, mixing="instant", filter="adaptive")


def test_panned_mix_without_pauses_gains_no_hiss():
    notes = [synth.make_plucked_melody(seed, SECONDS / 2) for seed in (1, 2)]
    mixture = np.array([*notes, synth.make_drums(3, SECONDS / 2)]).T @ PAN_GAINS
    model = icasep.fit(mixture, MUSIC_RATE, PANNED_SETTINGS)
    full, limited = (
        icasep.apply(model, mixture, MUSIC_RATE, noise_reduction=limit_db).sources
        for limit_db in (None, 0)
    )
    assert compute_error_db(limited, full) < -35


def test_panned_mix_with_pauses_keeps_its_room_tone_in_a_saved_model(tmp_path):
    is_active = np.arange(SECONDS * RATE) // (2 * RATE) == np.c_[:3]
    speech = (make_voices(3, SECONDS, RATE) * is_active).T @ PAN_GAINS
    noise = 0.03 * speech.std() * np.random.default_rng(0).normal(size=speech.shape)
    icasep.save_model(icasep.fit(speech + noise, RATE, PANNED_SETTINGS), tmp_path / "model")
    model = icasep.load_model(tmp_path / "model")
    outputs = icasep.apply(model, speech + noise, RATE, noise_reduction=6).sources
    assert outputs[-3 * RATE // 2 : -RATE // 2].std(axis=0).min() > 0.45 * noise.std()
