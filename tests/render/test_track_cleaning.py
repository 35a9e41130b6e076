"""The quality of the adaptive filter on close microphones: overlapping speech, and drums."""

import numpy as np
import pytest
from scenes import make_drifting_bleed, mix_close_microphones
from support import RATE, add_white_noise, compute_error_db, make_voices

import icasep
from icasep import Settings
from icasep.analysis.source_images import render_excerpts
from icasep.bss.fullrank import hermitian
from icasep.bss.fullrank.track_covariances import limit_incoherent_bleed
from icasep.bss.interface import Excerpts
from icasep.quality.delays import measure_patch_delays
from icasep.render.filters import OutputSpec

ADAPTIVE_TRACKS = Settings(tracks=True, filter="adaptive")


@pytest.mark.parametrize("gain_range_db, min_gain_db", [(0, -0.5), (8, 3)])
def test_the_bleed_canceller_follows_a_gain_and_keeps_a_clean_result(gain_range_db, min_gain_db):
    time = np.arange(14 * RATE) / RATE
    turns = (time - np.array([[0], [3.5]])) % 7 < 4.2
    mix, images = mix_close_microphones(make_voices(2, 14) * turns)
    gains = 10 ** (gain_range_db / 40 * np.sin(np.outer(time, [2, 3])))
    mix, expected = add_white_noise(mix, 45) * gains, images[[0, 1], :, [0, 1]] * gains.T
    result = icasep.separate(mix, RATE, ADAPTIVE_TRACKS)
    scale = 2.0**result.model.preprocessing.level_exponent
    inputs = Excerpts([np.float32(scale * mix.T)], [0], RATE)
    wiener, refined = (
        render_excerpts(result.model.sections[0], inputs, spec).signals[0] / scale
        for spec in (OutputSpec(), OutputSpec(is_tracks=True))
    )
    assert compute_error_db(refined, expected) < compute_error_db(wiener, expected) - min_gain_db
    assert compute_error_db(result.sources.T, refined) < -60


def test_drum_attacks_keep_their_shape():
    rng, time = np.random.default_rng(0), np.arange(RATE // 2) / RATE
    # Each drum is hit every 0.9 s, and the third also together with the first.
    onsets = [np.arange(start, 7, step) for start, step in ((0.3, 0.9), (0.6, 0.9), (0.3, 0.45))]
    onsets = [np.round(RATE * each).astype(int) for each in onsets]
    drums = np.zeros((3, 8 * RATE))
    for drum, starts, pitch_hz in zip(drums, onsets, (70, 190, 420), strict=True):
        for start in starts:
            attack = rng.standard_normal(len(time)) * np.exp(-time / 0.02)
            ring = np.sin(2 * np.pi * pitch_hz * time) * np.exp(-time / 0.08)
            drum[start : start + len(time)] += attack + ring
    mix, images = mix_close_microphones(drums)
    outputs = icasep.separate(mix, RATE, Settings(tracks=True)).sources
    for track, starts in enumerate(onsets):
        output, expected = outputs[:, track], images[track, :, track]
        starts = starts + np.argmax(np.abs(expected[starts[0] :]) > 0.1 * np.abs(expected).max())
        before = starts[:, None] + np.arange(-RATE // 20, -RATE // 200)
        after = starts[:, None] + np.arange(RATE // 20)
        pre_echo = np.sum((output - expected)[before] ** 2) / np.sum(expected[after] ** 2)
        assert 10 * np.log10(pre_echo) < -27
        attack = after[:, : RATE // 100]
        assert abs(20 * np.log10(output[attack].std() / expected[attack].std())) < 2


def test_only_a_peak_of_incoherent_bleed_is_limited():
    matrices = np.tile(np.diag([1, 1e-3]).astype(complex), (9, 1, 1, 1))
    matrices[2, 0] = [[1, 0], [0, 0.25]]
    matrices[6, 0] = [[1, 0.5], [0.5, 0.251]]
    whitening, levels = np.tile(np.eye(2), (9, 1, 1)), np.array([1, np.inf])
    limited = limit_incoherent_bleed(hermitian.pack(matrices), whitening, levels)
    assert limited[[0, 2, 6], 1, 0] == pytest.approx([1e-3, 6e-3, 0.251], rel=1e-3)


@pytest.mark.parametrize("max_delay_seconds", [0, 0.004])
def test_a_delay_that_keeps_changing_shows_in_the_phase_of_patches(max_delay_seconds):
    mix = make_drifting_bleed(max_delay_seconds)
    channels = Excerpts([np.float32(add_white_noise(mix.T, 40).T)], [0], RATE)
    assert measure_patch_delays(channels).is_significant == bool(max_delay_seconds)
