"""`discarded_db` leaves out the noise that room tone restores."""

from dataclasses import replace

import numpy as np
import pytest
import synth
from scenes import build_segment
from support import RATE, make_voices

import icasep
from icasep.assignment.residual import measure_discarded_ratio


@pytest.mark.parametrize(("filter_type", "mixing"), [("fixed", "instant"), ("adaptive", "room")])
def test_discarded_sound_excludes_the_room_tone(filter_type, mixing):
    voice = make_voices(1, 4.0) * (np.arange(4 * RATE) // RATE % 2)
    speech = synth.mix_images(synth.pan_sources(voice, 0, 4))[0]
    mixture = speech + 0.3 * speech.std() * np.random.default_rng(0).normal(size=speech.shape)
    model = icasep.fit(mixture, RATE, icasep.Settings(sources=1, filter=filter_type, mixing=mixing))
    segment = build_segment(
        mixture[:, model.channel_indices] * 2.0**model.preprocessing.level_exponent
    )
    full, limited = (
        measure_discarded_ratio(model.sections[0], replace(segment, settings=settings))
        for settings in (icasep.Settings(), icasep.Settings(noise_reduction=6))
    )
    assert 10 * np.log10(limited / full) == pytest.approx(-6, abs=1.5)
