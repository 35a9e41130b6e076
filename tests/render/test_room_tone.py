"""`noise_reduction` leaves steady room tone in each output, and no other voice. Without it,
pauses are silent and the remaining noise is not tonal.
"""

from functools import cache

import numpy as np
import pytest
import synth
from scipy.signal import lfilter, spectrogram
from support import compute_error_db, make_voices, run_stream

import icasep
from icasep.preprocess.reader import ArrayReader
from icasep.render.filters import OutputSpec
from icasep.render.renderer import Renderer
from icasep.render.room_tone import RoomToneFilter

RATE, TURN_SECONDS, NOISE_LEVEL = 8000, 3, 0.1


@cache
def make_conversation():
    """Two speakers and a pause take turns. Return the mixture, the images and the noise."""
    is_active = np.arange(18 * RATE) // (TURN_SECONDS * RATE) % 3 == np.c_[:2]
    sources = make_voices(2, 18.0, RATE) * is_active
    images = synth.mix_images(synth.simulate_room(sources, 0, RATE))[1]
    noise = lfilter([1], [1, -0.8], np.random.default_rng(0).normal(size=images[0].shape), axis=0)
    noise *= NOISE_LEVEL * images.sum(axis=0).std() / noise.std()
    return images.sum(axis=0) + noise, images, noise


@cache
def separate_conversation(noise_reduction=None):
    settings = icasep.Settings(
        sources=2, filter="adaptive", reference=1, noise_reduction=noise_reduction
    )
    return icasep.separate(make_conversation()[0], RATE, settings)


def render_model(mixture, model=None, **options):
    """Return (sources + residual, samples) at the first channel."""
    model, renderer = (
        model or separate_conversation().model,
        Renderer(OutputSpec(0, True, **options), []),
    )
    exponent = model.preprocessing.level_exponent
    renderer.schedule_sections(model.sections, ArrayReader(mixture * 2.0**exponent, RATE), exponent)
    return np.hstack(list(renderer.render_blocks(len(mixture))))


def compute_pause_levels_db(output, noise):
    """The level against `noise` in the middle of each turn but those of the loudest source."""
    turns = output.reshape(-1, 3, TURN_SECONDS * RATE)[..., RATE // 2 : -RATE // 2]
    levels_db = 20 * np.log10(turns.std(axis=2) / noise.std() + 1e-10)
    return np.delete(levels_db, levels_db[0].argmax(), axis=1)


@pytest.mark.parametrize(("limit_db", "reduction_db"), [(0, None), (12, None), (12, 50)])
def test_floor_is_steady_at_the_requested_level(limit_db, reduction_db):
    mixture, _, noise = make_conversation()
    outputs = render_model(mixture, noise_reduction_db=limit_db, reduction_db=reduction_db)
    for output in outputs[:2]:
        assert compute_pause_levels_db(output, noise[:, 0]) == pytest.approx(-limit_db, abs=1.5)
    assert compute_error_db(outputs.sum(axis=0), mixture[:, 0]) < -100


def test_room_tone_is_the_recorded_noise_in_pauses_and_has_no_voice():
    mixture, images, noise = make_conversation()
    tone = (render_model(mixture, noise_reduction_db=12) - render_model(mixture))[0]
    pause = slice(int(6.5 * RATE), int(8.5 * RATE))
    assert np.corrcoef(tone[pause], noise[pause, 0])[0, 1] > 0.9
    assert abs(np.corrcoef(tone, images[..., 0].sum(axis=0))[0, 1]) < 0.01


def test_turns_are_unchanged_and_improvement_includes_room_tone():
    mixture, images, _ = make_conversation()
    full, limited = separate_conversation(), separate_conversation(noise_reduction=0)
    assert limited.activity == full.activity
    for output, source in zip(limited.sources.T, limited.report["sources"], strict=True):
        image = images[np.argmax(images[..., 0] @ output)]
        input_error_db = min(map(compute_error_db, mixture.T, image.T, strict=True))
        actual_db = input_error_db - compute_error_db(output, image[:, 0])
        assert source["improvement_db"] == pytest.approx(actual_db, abs=3)


def test_floor_follows_a_recording_with_less_noise_than_the_model():
    _, images, noise = make_conversation()
    for output in render_model(images.sum(axis=0) + noise / 3, noise_reduction_db=6)[:2]:
        assert np.ptp(compute_pause_levels_db(output, noise[:, 0])) < 6


def test_stream_has_steady_room_tone():
    mixture, _, noise = make_conversation()
    settings = icasep.Settings(reference=1, noise_reduction=12)
    stream = icasep.Stream(RATE, 2, settings, model=separate_conversation().model)
    for output in run_stream(stream, mixture).T:
        assert compute_pause_levels_db(output, noise[:, 0]) == pytest.approx(-12, abs=2)


def test_room_tone_is_independent_of_block_size_and_silence_stays_silent():
    mixture = np.float32(make_conversation()[0][: 8 * RATE])
    mixture[4 * RATE : 6 * RATE] = 0
    tone_filter = RoomToneFilter(separate_conversation().model.sections[0].spatial, RATE, [1, 0])
    context = tone_filter.lookbehind_samples, tone_filter.lookahead_samples
    padded = np.pad(mixture, (context, (0, 0)))
    whole = tone_filter.apply(padded, 0)
    blocks = [
        tone_filter.apply(padded[start : start + 7001 + sum(context)], start)
        for start in range(0, len(mixture), 7001)
    ]
    assert compute_error_db(np.hstack(blocks), whole) < -80
    assert not whole[:, int(4.3 * RATE) : int(5.7 * RATE)].any()


def test_fixed_filter_restores_noise_and_no_bleed():
    images = synth.mix_images(synth.pan_sources(make_voices(2, 4.0, RATE), 0, 8))[1]
    noise = 0.01 * images.std() * np.random.default_rng(0).normal(size=images[0].shape)
    mixture = images.sum(axis=0) + noise
    model = icasep.fit(mixture, RATE, icasep.Settings(sources=2))
    full, limited = (render_model(mixture, model, noise_reduction_db=db) for db in (None, 6))
    assert compute_error_db(limited[:2] - full[:2], 0.501 * full[[2, 2]]) < -40
    assert np.std(full[2]) < np.std(noise)
    assert compute_error_db(limited.sum(axis=0), mixture[:, 0]) < -100


def test_no_noise_fades_in_before_a_phrase():
    _, images, noise = make_conversation()
    for output in separate_conversation().sources.T:
        image = images[np.argmax(images[..., 0] @ output), :, 0]
        onset = 8 * RATE + np.argmax(np.abs(image[8 * RATE :]) > 0.1 * noise.std())
        assert np.std(output[onset - RATE // 4 : onset - RATE // 20]) < 0.05 * noise.std()


def test_pauses_have_no_isolated_tones():
    noise = make_conversation()[2][:, 0]
    for output in separate_conversation().sources.T:
        assert compute_pause_levels_db(output, noise).max() < -40


def test_noise_above_the_voice_keeps_its_kurtosis():
    """A kurtosis ratio far above 1 is heard as musical noise (Uemura and others 2008)."""
    _, images, noise = make_conversation()
    spectra = np.fft.rfft(images.sum(axis=0), axis=0)
    spectra[len(spectra) // 2 :] = 0
    output = render_model(np.fft.irfft(spectra, axis=0) + noise)[:2].sum(axis=0)

    def compute_kurtosis(signal):
        power = spectrogram(signal[RATE // 2 : 5 * RATE // 2], window="hann", nperseg=512)[2][
            170:230
        ]
        return np.median(np.mean(power**2, axis=0) / np.mean(power, axis=0) ** 2)

    assert compute_kurtosis(output) < 1.4 * compute_kurtosis(noise[:, 0])
