"""Wind is told from other low-frequency sound by being unsteady and local to each microphone."""

import numpy as np
import pytest
from scenes import build_segment, make_turns, mix_close_microphones
from scipy.signal import butter, sosfilt
from support import RATE, get_diagnostic_codes

import icasep
from icasep import Settings
from icasep.diagnostics.causes import GUST_FRACTION, RUMBLE_FRACTION
from icasep.diagnostics.measurements import _measure_spectral_profile


def make_noisy_tracks(is_gusty, is_coherent):
    """Add noise below 200 Hz, with the power of the speech."""
    mix, rng = mix_close_microphones(make_turns(2, 2, 8))[0], np.random.default_rng(0)
    shape = 1 if is_coherent else 2, len(mix)
    noise = sosfilt(butter(2, 200, fs=RATE, output="sos"), rng.standard_normal(shape))
    if is_gusty:
        time = np.arange(len(mix)) / RATE
        noise *= [np.interp(time, np.arange(17), rng.random(17)) ** 3 for _ in noise]
    return mix + noise.T * mix.std() / noise.std()


def test_wind_on_close_microphones_is_diagnosed():
    mix = make_noisy_tracks(is_gusty=True, is_coherent=False)
    codes = get_diagnostic_codes(icasep.separate(mix, RATE, Settings(tracks=True)).report)
    assert "cause_wind" in codes and "cause_loud_bleed" not in codes


@pytest.mark.parametrize("is_gusty, is_coherent", [(True, True), (False, False)])
def test_coherent_or_steady_noise_is_not_wind(is_gusty, is_coherent):
    segment = build_segment(make_noisy_tracks(is_gusty, is_coherent))
    profile = _measure_spectral_profile(segment.excerpts)
    assert profile.gusts < GUST_FRACTION / 3 and profile.rumble < RUMBLE_FRACTION
