"""Mains hum is removed from the sources, and kept in the residual."""

import numpy as np
import pytest
import synth
from support import (
    RATE,
    compute_error_db,
    compute_sdr,
    get_diagnostic_codes,
    get_diagnostic_values,
    make_room_scene,
    make_voices,
)

import icasep
from icasep import Settings
from icasep.preprocess.hum import Hum, find_hum
from icasep.preprocess.reader import ArrayReader


def make_hum(frequency_hz, sample_count, rate=RATE):
    """Return (samples, 2), with a frequency that drifts by 0.03 Hz."""
    time = np.arange(sample_count) / rate
    phase = 2 * np.pi * np.cumsum(frequency_hz + 0.03 * np.sin(time / 3)) / rate
    return np.outer(sum(np.sin(k * phase + k) / k for k in (1, 2, 3, 5, 7)), [1, 0.6])


@pytest.mark.parametrize(("frequency_hz", "rate"), [(50, RATE), (59.9, 44100)])
def test_hum_is_tracked_independently_of_read_range(frequency_hz, rate):
    mixture, _ = make_room_scene(1, channels=2, rate=rate)
    expected = 0.4 * mixture.std() * make_hum(frequency_hz, len(mixture), rate)
    recording = ArrayReader(mixture + expected, rate)
    hum = Hum(recording, find_hum(recording))
    assert compute_error_db(actual := hum.read(0, len(mixture)), expected) < -20
    assert np.allclose(hum.read(12345, 54321), actual[12345:54321], atol=1e-6)


def test_hum_is_found_in_last_channels():
    audio = make_voices(8, 6.0).T.copy()
    audio[:, 6:] += 0.4 * make_hum(50, len(audio))
    assert find_hum(ArrayReader(audio, RATE))[0] == pytest.approx(50, abs=0.1)


@pytest.mark.parametrize(
    "signal",
    [
        make_voices(1, 10.0)[0],
        synth.make_plucked_melody(0, 10, key=98),
        synth.make_hum(10, frequency_hz=349.2),
    ],
)
def test_voices_and_notes_are_not_hum(signal):
    assert not len(find_hum(ArrayReader(np.outer(signal, [1, 0.5]), RATE)))


@pytest.mark.parametrize(("speaker_count", "gain"), [(1, 2.0**-60), (2, 1)])
def test_hum_is_moved_to_residual(speaker_count, gain):
    speech, images = make_room_scene(speaker_count, channels=2)
    hum = 0.4 * speech.std() * make_hum(50, len(speech))
    mixture = speech + hum
    result = icasep.separate(gain * mixture, RATE, Settings(reference=1))
    sources, residual = result.sources / gain, result.residual[:, 0] / gain
    assert sources.shape[1] == speaker_count and compute_sdr(sources, images).min() > 17
    assert compute_error_db(residual, hum[:, 0]) < -12
    assert compute_error_db(sources.sum(axis=1) + residual, mixture[:, 0]) < -25
    assert round(get_diagnostic_values(result.report, "hum_in_residual")["frequency_hz"]) == 50
    applied = icasep.apply(result.model, gain * mixture, RATE, reference=1)
    assert np.array_equal(applied.sources, result.sources)


def test_hum_in_determined_panned_mixture_is_a_source():
    hum = synth.standardize(make_hum(50, 8 * RATE)[:, 0])
    mixture, images = synth.mix_images(synth.pan_sources(np.vstack([make_voices(2, 8.0), hum]), 0))
    assert compute_sdr(icasep.separate(mixture, RATE).sources, images).min() > 35


def test_digital_silence_stays_silent():
    speech, _ = make_room_scene(1, channels=2)
    mixture = speech + 0.4 * speech.std() * make_hum(60, len(speech))
    result = icasep.separate(np.pad(mixture, ((0, 2 * RATE), (0, 0))), RATE)
    assert "hum_in_residual" in get_diagnostic_codes(result.report)
    assert np.abs(result.sources[-RATE:]).max() < 1e-6
