"""A delay that changes gives each source several components, which all belong to its track."""

from types import SimpleNamespace

import numpy as np
import pytest
import synth
from scenes import make_turns, mix_close_microphones
from support import RATE, compute_error_db, get_diagnostic_codes, make_voices

import icasep
from icasep import Settings
from icasep.bss.fullrank.hermitian import compute_outer_products
from icasep.selection.track_grouping import assign_tracks, compare_positions


@pytest.mark.parametrize("second_speaker_db", [0, -8])
def test_each_track_keeps_its_source_across_a_delay_jump(second_speaker_db):
    images = synth.mix_images(synth.simulate_room(make_turns(2, 2, 16), 0))[1]
    for track, bleed_db in enumerate([-1, -3]):
        own, bleed = images[track, :, track], images[track, :, 1 - track]
        bleed *= own.std() / bleed.std() * 10 ** (bleed_db / 20)
    images[1] *= 10 ** (second_speaker_db / 20)
    jump_index, delay_samples = 16 * RATE, 4 * RATE // 1000
    images[:, jump_index:, 1] = images[:, jump_index - delay_samples : -delay_samples, 1].copy()
    result = icasep.separate(images.sum(axis=0), RATE, Settings(tracks=True))
    assert "source_without_track" not in get_diagnostic_codes(result.report)
    for span in (slice(jump_index), slice(jump_index, None)):
        for track in (0, 1):
            assert compute_error_db(result.sources[span, track], images[track, span, track]) < -12


@pytest.mark.parametrize("track_gain", [0.1, 1, 10])
def test_a_loud_source_does_not_take_both_tracks(track_gain):
    energies = np.array([[10, 8], [0.8, 1], [10, 7.5], [0.7, 1]]) * [1, track_gain]
    concurrent_sets = np.array([[1, 1, 0, 0], [0, 0, 1, 1]], bool)
    assert assign_tracks(energies, concurrent_sets).tolist() == [0, 1, 0, 1]


@pytest.mark.parametrize("track_gain", [0.1, 10])
def test_a_component_that_is_alone_is_assigned_at_matched_gains(track_gain):
    energies = np.array([[10, 8], [0.8, 1], [10, 7.5], [0.7, 1]]) * [1, track_gain]
    assert assign_tracks(energies, np.array([[1, 1, 0, 0]], bool)).tolist() == [0, 1, 0, 1]


def test_a_lone_speaker_stays_on_one_track_across_a_delay_jump():
    mix = mix_close_microphones(make_voices(2, 12) * [[1], [0]])[0]
    jump_index, delay_samples = 6 * RATE, 4 * RATE // 1000
    mix[:, 1] *= 3
    mix[jump_index:, 1] = mix[jump_index - delay_samples : -delay_samples, 1].copy()
    result = icasep.separate(mix, RATE, Settings(tracks=True))
    for span in (slice(jump_index), slice(jump_index, None)):
        assert compute_error_db(result.sources[span, 0], mix[span, 0]) < -15


def test_a_change_of_gain_or_delay_does_not_change_a_position():
    rng = np.random.default_rng(0)
    first, second = 0.5 * np.exp(2j * np.pi * rng.random((2, 600)))
    delay = np.exp(-2j * np.pi * np.arange(600) / 50)
    bleed = np.column_stack([first, 0.3 * first, delay * first, second])
    steering = np.stack([np.ones_like(bleed), bleed], axis=1)
    spatial = SimpleNamespace(
        frame_seconds=0.2,
        source_count=4,
        whitening=np.tile(np.eye(2, dtype=np.complex64), (600, 1, 1)),
        covariances=compute_outer_products(steering),
        energies=np.abs(steering[0].T) ** 2,
    )
    differs_by_gain, differs_by_delay = compare_positions(spatial)
    assert differs_by_gain[0].tolist() == [True, True, False, False]
    assert differs_by_delay[0].tolist() == [True, False, True, False]
