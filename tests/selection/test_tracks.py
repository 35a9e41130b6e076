"""Speakers in a room with a microphone each, from the array to the result."""

import numpy as np
import pytest
import synth
from scenes import build_segment, make_turns, mix_close_microphones
from scipy.signal import resample
from support import (
    RATE,
    compute_error_db,
    compute_sdr,
    get_diagnostic_codes,
    get_diagnostic_values,
    make_panned_scene,
    make_voices,
    read_result,
    run_icasep,
    write_audio,
)

import icasep
from icasep import Settings
from icasep.selection.tracks import _find_tracks_with_bleed

TRACKS = Settings(tracks=True)


def test_each_speaker_keeps_their_track_and_level(tmp_path):
    mix, images = mix_close_microphones(make_voices(2, 10))
    gain = np.array([0.1, 1])  # the host is now louder on the guest's track than on their own
    write_audio(tmp_path / "host.wav", mix[:, 0] * gain[0])
    write_audio(tmp_path / "guest.wav", mix[:-100, 1] * gain[1])
    process = run_icasep("separate", "--tracks", "host.wav", "guest.wav", cwd=tmp_path)
    outputs, _ = read_result(tmp_path / "separated/host")
    assert process.returncode == 0
    assert max(compute_error_db(outputs[:, k], images[k, :, k] * gain[k]) for k in range(2)) < -18


def test_tracks_without_bleed_are_unchanged():
    tracks = make_voices(3, 10).T / 20
    result = icasep.separate(tracks, RATE, TRACKS)
    assert np.array_equal(result.sources, np.float32(tracks))
    assert result.report["verdict"] == "good"


def test_long_turns_are_not_changes():
    mix, images = mix_close_microphones(make_turns(3, 8, 3))
    result = icasep.separate(mix, RATE, TRACKS)
    assert result.report["changes"] == []
    assert max(compute_error_db(result.sources[:, k], images[k, :, k]) for k in range(3)) < -20


def test_a_silent_guest_does_not_affect_the_host():
    mix, _ = mix_close_microphones(make_voices(2, 10) * [[1], [0]])
    result = icasep.separate(mix, RATE, TRACKS)
    assert compute_error_db(result.sources[:, 0], mix[:, 0]) < -30
    assert result.sources[:, 1].std() < 0.1 * mix[:, 1].std()


def test_tracks_with_an_offset_are_not_good():
    mix, _ = mix_close_microphones(make_turns(2, 3, 8))
    tracks = np.column_stack([mix[:, 0], np.roll(mix[:, 1], RATE // 2)])
    assert icasep.separate(tracks, RATE, TRACKS).report["verdict"] != "good"


def test_tracks_with_a_drifting_delay_are_cleaned():
    mix, images = mix_close_microphones(make_turns(2, 3, 8))
    guest, expected = resample([mix[:, 1], images[1, :, 1]], len(mix) + 30, axis=1)[:, : len(mix)]
    result = icasep.separate(np.column_stack([mix[:, 0], guest]), RATE, TRACKS)
    assert compute_error_db(result.sources[:, 0], images[0, :, 0]) < -30
    assert compute_error_db(result.sources[:, 1], expected) < -30


@pytest.mark.parametrize("filter", ["fixed", "adaptive"])
def test_a_clean_remote_track_is_unchanged_and_does_not_degrade_the_others(filter, tmp_path):
    speech, settings = make_turns(3, 2.5, 9), Settings(tracks=True, filter=filter)
    (mix, images), guest = mix_close_microphones(speech[[0, 2]]), np.float32(speech[1] / 20 + 0.01)
    tracks = np.column_stack([mix[:, 0], guest, mix[:, 1]])
    alone, joined = (icasep.separate(each, RATE, settings) for each in (mix, tracks))
    assert np.array_equal(joined.sources[:, 1], guest)
    assert (
        compute_sdr(joined.sources[:, ::2], images)
        > np.minimum(compute_sdr(alone.sources, images) - 1, 35)
    ).all()
    icasep.save_model(joined.model, tmp_path / "model")
    reapplied = icasep.apply(icasep.load_model(tmp_path / "model"), tracks, RATE)
    assert np.array_equal(reapplied.sources, joined.sources)


def test_a_dead_track_gets_a_silent_output():
    mix, images = mix_close_microphones(make_voices(2, 10))
    result = icasep.separate(np.insert(mix, 1, 0, axis=1), RATE, TRACKS)
    assert [each["channel"] for each in result.report["sources"]] == [1, 2, 3]
    assert not result.sources[:, 1].any() and compute_sdr(result.sources, images).min() > 18


def test_a_speaker_without_a_track_is_in_some_output():
    mix, images = synth.mix_images(synth.simulate_room(make_turns(3, 2.5, 9), 0, channels=2))
    result = icasep.separate(mix, RATE, TRACKS)
    projections = (
        np.einsum("nk,snc->skc", result.sources, images) / (images**2).sum(axis=1)[:, None]
    )
    assert result.sources.shape[1] == 2 and projections.max(axis=(1, 2)).min() > 0.8
    assert "source_without_track" in get_diagnostic_codes(result.report)


def test_more_sources_than_tracks_are_rejected():
    with pytest.raises(icasep.InputError, match="each track one source"):
        icasep.separate(make_panned_scene()[0], RATE, Settings(tracks=True, sources=3))


def test_an_echo_between_tracks_is_cancelled_and_reported():
    speech = make_turns(2, 2.5, 8) / 20
    tracks = np.column_stack([speech[0], speech[1] + 0.25 * np.roll(speech[0], RATE // 4)])
    result = icasep.separate(tracks, RATE, TRACKS)
    assert compute_error_db(result.sources, speech.T) < -30
    expected = {"source": 1, "target": 2, "delay_ms": 250}
    assert get_diagnostic_values(result.report, "echo_cancelled") == pytest.approx(
        expected, abs=0.5
    )


def test_bleed_with_a_changing_delay_is_detected():
    speech, rng = make_turns(2, 2, 12) / 20, np.random.default_rng(0)
    tracks = speech + 1e-3 * rng.standard_normal(speech.shape)
    for start in range(0, speech.shape[1], RATE):
        span, delay = slice(start, start + RATE), rng.integers(20, 300)
        tracks[:, span] += 0.1 * np.roll(speech[::-1], delay, axis=1)[:, span]
    assert _find_tracks_with_bleed(build_segment(tracks.T)).tolist() == [0, 1]
