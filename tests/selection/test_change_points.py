"""Changes of the mixing in a file."""

import numpy as np
import pytest
import synth
from scenes import GAINS_BEFORE, compute_min_sdr, make_pan_change, make_panned_turns
from support import RATE, compute_sdr, get_diagnostic_codes, make_voices, run_stream

import icasep
from icasep import Settings, Stream


def test_a_panned_source_that_moves_keeps_its_reference_channel():
    is_early = (np.arange(20 * RATE) < 10 * RATE)[:, None]
    pans = np.where(is_early, [[[1, 0.4]], [[0.3, 1]]], [[[0.4, -1]], [[1, 0.5]]])
    mix, images = synth.mix_images(make_voices(2, 20.0)[..., None] * pans)
    assert compute_sdr(icasep.separate(mix, RATE).sources, images).min() > 30


@pytest.mark.parametrize(("channels", "level"), [(4, 1), (2, 0.1)])
def test_a_panned_speaker_who_moves_is_identified_by_timbre(channels, level):
    sources, is_early = (
        make_voices(2, 40.0) * np.c_[[1, level]],
        (np.arange(40 * RATE) < 20 * RATE)[:, None],
    )
    pans = np.array([[1, 0.2, 0.5, -0.3], [1, -0.8, 0.3, 0.6], [0.3, 1, -0.4, 0.2]])[:, :channels]
    images = np.array([np.where(is_early, *pans[:2]), np.tile(pans[2], (len(is_early), 1))])
    mix, images = synth.mix_images(sources[..., None] * images)
    outputs = icasep.separate(mix, RATE).sources
    assert outputs.shape[1] == 2 and compute_sdr(outputs, images).min() > 15


def test_a_pan_change_is_detected_and_tracked():
    mix, images = make_pan_change()
    result = icasep.separate(mix, RATE)
    assert result.report["changes"] == pytest.approx([7.3], abs=0.01)
    assert compute_min_sdr(result.sources, images, 0, 7.28) > 50
    assert compute_min_sdr(result.sources, images, 7.33, 16) > 50
    assert result.report["verdict"] == "good"
    assert np.array_equal(icasep.apply(result.model, mix, RATE).sources, result.sources)


@pytest.mark.slow
def test_a_moved_microphone_is_detected_and_tracked():
    sources = make_voices(2, 30)
    rooms = [synth.simulate_room(sources, seed) for seed in (1, 2)]
    mix, images = synth.mix_images(np.hstack([rooms[0][:, : 14 * RATE], rooms[1][:, 14 * RATE :]]))
    result = icasep.separate(mix, RATE)
    assert result.report["changes"] == pytest.approx([14], abs=0.6)
    flipped = [result.sources, result.sources[:, ::-1]]
    scores = [
        min(compute_min_sdr(y, images, 0, 13), compute_min_sdr(y, images, 15, 30)) for y in flipped
    ]
    assert max(scores) > 10


def test_turn_taking_is_not_a_change():
    first_half = (np.arange(16 * RATE) < 8 * RATE)[None]
    mix, _ = synth.mix_images(
        synth.pan_sources(make_voices(2, 16) * np.vstack([first_half, ~first_half]), 0)
    )
    assert icasep.separate(mix, RATE).report["changes"] == []


@pytest.mark.parametrize("changes", [[], [20]])
@pytest.mark.parametrize("pausing", [[1], [0, 1]])
@pytest.mark.parametrize("noise", [1e-4, 1e-3])
def test_a_pause_is_not_a_change(changes, pausing, noise):
    time, sources = np.arange(40 * RATE) / RATE, make_voices(2, 40).copy()
    sources[pausing] *= (time % 6 < 4) | (time > 20)
    first, second = np.array([[[[0.5, 0.06]], [[0.4, 0.29]]], [[[-1, 1]], [[-0.3, 1]]]])
    pans = np.where(time[:, None] < min(changes, default=40), first, second)
    mix, _ = synth.mix_images(sources[..., None] * pans)
    mix += noise * np.random.default_rng(0).standard_normal(mix.shape)
    assert icasep.separate(mix, RATE).report["changes"] == pytest.approx(changes, abs=0.3)


def test_turns_over_quiet_music_are_one_underdetermined_mixing():
    images, _ = make_panned_turns(40, 10)
    music = 0.1 * synth.make_plucked_melody(0, 40)[:, None]
    mix, stream = 0.05 * (images.sum(axis=0) + music), Stream(RATE, 2)
    result, stream_outputs = icasep.separate(mix, RATE), run_stream(stream, mix)
    for outputs, report in (result.sources, result.report), (stream_outputs, stream.summary()[0]):
        assert report["changes"] == []
        assert compute_sdr(outputs, images).min() > 15
        assert report["verdict"] == "partial"
        assert {"outputs_dependent", "possible_extra_source"} & set(get_diagnostic_codes(report))


@pytest.mark.slow
def test_a_gain_change_in_a_room_is_tracked_despite_turn_taking():
    time = np.arange(40 * RATE) / RATE
    images = synth.simulate_room(make_voices(2, 40) * (time // 5 % 2 == np.array([[0], [1]])), 0)
    images[..., 1] *= 2 ** np.clip((time - 21) / 2, 0, 1)
    mix, images = synth.mix_images(images)
    fixed = icasep.separate(mix, RATE, Settings(filter="fixed"))
    assert fixed.report["changes"] == pytest.approx([22], abs=1)
    outputs = icasep.separate(mix, RATE).sources
    scores = [
        min(compute_min_sdr(y, images, 0, 20), compute_min_sdr(y, images, 24, 40))
        for y in (outputs, outputs[:, ::-1])
    ]
    assert outputs.shape[1] == 2 and max(scores) > 12


@pytest.mark.parametrize(("speaker_count", "channels"), [(3, 3), (4, 6)])
def test_turns_in_noise_are_one_mixing_with_every_speaker(speaker_count, channels):
    time = np.arange(60 * RATE) / RATE
    sources = make_voices(speaker_count, 60) * (
        time // 7.5 % speaker_count == np.arange(speaker_count)[:, None]
    )
    mix, images = synth.mix_images(synth.pan_sources(sources, 0, channels))
    mix += 0.02 * mix.std() * np.random.default_rng(0).standard_normal(mix.shape)
    result, stream = icasep.separate(mix, RATE), Stream(RATE, channels)
    stream_outputs = run_stream(stream, mix)
    assert result.sources.shape[1] == speaker_count
    for outputs, report in (result.sources, result.report), (stream_outputs, stream.summary()[0]):
        assert report["changes"] == [] and report["verdict"] == "good"
        assert compute_sdr(outputs, images).min() > 18


def test_a_quiet_source_that_moves_and_returns_is_tracked():
    images = (
        make_voices(2, 30)[..., None] * GAINS_BEFORE[:, None] * np.array([1, 0.15])[:, None, None]
    )
    images[1, 10 * RATE : 20 * RATE, 0] *= -2
    result = icasep.separate(synth.mix_images(images)[0], RATE)
    assert result.report["changes"] == pytest.approx([10, 20], abs=0.3)


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_gain_change_does_not_permute_the_outputs(seed):
    images, time = make_panned_turns(40, 4, seed)
    images[..., 1] *= 2 ** np.clip((time - 21) / 2, 0, 1)
    result = icasep.separate(synth.mix_images(images)[0], RATE)
    assert min(compute_min_sdr(result.sources, images, *span) for span in [(0, 20), (24, 40)]) > 40
    assert result.report["verdict"] != "poor"
