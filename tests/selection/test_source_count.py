"""The number of sources, and the filter that is selected for it."""

import numpy as np
import pytest
import synth
from scenes import TURN_SECONDS
from support import (
    LOW_RATE,
    RATE,
    add_white_noise,
    compute_sdr,
    compute_sdr_improvement,
    get_diagnostic_codes,
    get_diagnostic_values,
    make_panned_scene,
    make_room_scene,
    make_voices,
    requires_programs,
    run_ffmpeg,
    write_audio,
)

import icasep
from icasep import Settings
from icasep.bss.fullrank.activity import SourceActivity
from icasep.bss.fullrank.count import count_room_components
from icasep.selection import adaptive_candidates


def test_three_panned_instruments_in_stereo_get_an_output_each():
    instruments = [
        synth.make_plucked_melody(0, 8, key=131),
        synth.make_plucked_melody(1, 8, key=587),
        synth.make_drums(0, 8),
    ]
    pans = np.array([[[1, 0.2]], [[0.7, 0.7]], [[0.2, 1]]])
    mix, images = synth.mix_images(np.array(instruments)[..., None] * pans)
    result = icasep.separate(mix, RATE)
    assert (result.report["mixing"], result.report["filter"]) == ("instant", "adaptive")
    assert result.sources.shape[1] == 3 and compute_sdr(result.sources, images).min() > 10


@pytest.mark.parametrize("scene", [make_panned_scene, make_room_scene])
def test_static_determined_sources_select_the_fixed_filter(scene):
    assert icasep.fit(scene()[0], RATE).filter == "fixed"


@pytest.mark.parametrize(("snr_db", "filter", "min_db"), [(3, "adaptive", 5), (50, "fixed", -0.1)])
def test_one_speaker_is_denoised_only_if_there_is_noise(snr_db, filter, min_db):
    mix, images = make_room_scene(1, channels=4)
    result = icasep.separate(noisy := add_white_noise(mix, snr_db), RATE)
    assert (result.report["mixing"], result.report["filter"]) == ("room", filter)
    assert result.sources.shape[1] == 1
    assert compute_sdr(result.sources, images) - compute_sdr(noisy, images) > min_db


@pytest.mark.slow
def test_a_speaker_with_one_sentence_in_ten_minutes_is_counted():
    is_active = np.arange(30 * LOW_RATE) // (TURN_SECONDS * LOW_RATE) % 3 == np.c_[:4]
    is_active[3] = np.arange(30 * LOW_RATE) // (TURN_SECONDS * LOW_RATE) == 4
    images = (
        synth.simulate_room(
            make_voices(4, 30, LOW_RATE) * is_active, 0, LOW_RATE, channels=2
        ).astype(np.float32)
        / 20
    )
    background = images[:3].sum(axis=0)
    images[1, 4 * TURN_SECONDS * LOW_RATE : 5 * TURN_SECONDS * LOW_RATE] = 0
    mix = np.vstack([*[background] * 13, images.sum(axis=0), *[background] * 6])
    result = icasep.separate(add_white_noise(mix, 35), LOW_RATE)
    assert result.sources.shape[1] == 4
    assert compute_sdr(result.sources[13 * len(background) :][: len(background)], images).min() > 12


@pytest.mark.slow
def test_a_rare_speaker_is_counted_where_the_others_suit_a_fixed_filter(monkeypatch):
    def select_first_slots(reader, statistics, slot_count, slot_size):
        return np.arange(slot_count) * slot_size

    monkeypatch.setattr("icasep.analysis.excerpts.select_slots", select_first_slots)
    turns = np.arange(30 * LOW_RATE) // (TURN_SECONDS * LOW_RATE)
    is_active = np.array([turns % 2 == 0, turns % 2 == 1, turns == 4])
    sources = make_voices(3, 30, LOW_RATE) * is_active
    images = synth.simulate_room(sources, 0, LOW_RATE, channels=2, t60=0.1).astype(np.float32) / 20
    background = images[:2].sum(axis=0)
    images[0, turns == 4] = 0
    assert icasep.fit(add_white_noise(background, 45), LOW_RATE).filter == "fixed"
    mix = np.vstack([*[background] * 5, images.sum(axis=0)])
    assert icasep.fit(add_white_noise(mix, 45), LOW_RATE).sources == 3


@pytest.mark.slow
def test_a_speaker_22_db_down_is_counted_and_reverberation_is_not():
    images = make_room_scene(3, 15.0, t60=0.3)[1] * np.array([1, 1, 0.08])[:, None, None]
    mix = add_white_noise(images.sum(axis=0), 50)
    assert compute_sdr_improvement(icasep.separate(mix, RATE).sources, mix, images).min() > 10
    assert icasep.fit(add_white_noise(images[:2].sum(axis=0), 50), RATE).sources == 2


def test_speech_and_music_in_a_room_are_separated():
    sources = np.array([make_voices(1, 10.0)[0], 0.5 * synth.make_plucked_melody(0, 10)])
    mix, images = synth.mix_images(synth.simulate_room(sources, 0))
    assert (
        compute_sdr_improvement(
            icasep.separate(add_white_noise(mix, 45), RATE).sources, mix, images
        ).mean()
        > 14
    )


def test_stationary_tones_in_a_room_are_separated_by_pitch():
    tones = np.array([synth.make_hum(8, frequency_hz=frequency_hz) for frequency_hz in (440, 1130)])
    tones[0] += 0.5 * synth.make_hum(8, frequency_hz=880)
    images = synth.simulate_room(tones, 0, channels=3)[:, RATE:] / 10
    result = icasep.separate(add_white_noise(images.sum(axis=0), 45), RATE, Settings(mixing="room"))
    assert result.sources.shape[1] == 2 and compute_sdr(result.sources, images).min() > 25
    assert result.report["verdict"] == "partial"
    assert "stationary_tones" in get_diagnostic_codes(result.report)


@pytest.mark.parametrize("snr_db", [12, 25])
@pytest.mark.parametrize("seed", range(3))
def test_a_single_speaker_is_one_source_and_is_not_degraded(seed, snr_db):
    images = make_room_scene(1, channels=2, seed=seed, t60=0.5)[1] * [0.6, 1]
    result = icasep.separate(mix := add_white_noise(images[0], snr_db), RATE)
    assert (
        result.sources.shape[1] == 1
        and compute_sdr_improvement(result.sources, mix, images).min() > -1
    )
    assert "cause_reverberation" not in get_diagnostic_codes(result.report)


@requires_programs("ffmpeg")
def test_codec_noise_is_not_a_source(tmp_path):
    mix, images = make_panned_scene(3, 8.0, channels=6)
    run_ffmpeg("-i", write_audio(tmp_path / "a.wav", mix), "-b:a", "256k", tmp_path / "a.m4a")
    report = icasep.separate_file(tmp_path / "a.m4a", tmp_path / "out")
    assert len(report["sources"]) == len(images) and "cause_lossy_codec" in get_diagnostic_codes(
        report
    )
    requested = icasep.separate_file(
        tmp_path / "a.m4a", tmp_path / "requested", Settings(sources=3)
    )
    assert not any("--sources" in each["message"] for each in requested["diagnostics"])


def test_a_high_requested_count_does_not_split_the_sources():
    is_active = np.arange(24 * RATE) // (3 * RATE) % 2 == np.c_[:2]
    mix, images = synth.mix_images(synth.simulate_room(make_voices(2, 24.0) * is_active, 0))
    result = icasep.separate(mix := add_white_noise(mix, 35), RATE, Settings(sources=6))
    assert compute_sdr_improvement(result.sources[:, :2], mix, images).min() > 10
    assert result.sources.shape[1] == 6 and not result.sources[:, 2:].any()
    assert get_diagnostic_values(result.report, "fewer_sources_detected") == {
        "detected_count": 2,
        "requested_count": 6,
    }


@pytest.mark.slow
def test_a_speaker_in_the_last_seconds_of_a_long_recording_is_detected():
    sources = np.zeros((2, 300 * LOW_RATE))
    sources[0] = np.tile(make_voices(2, 10, LOW_RATE)[0], 30)
    sources[1, -8 * LOW_RATE :] = make_voices(2, 8, LOW_RATE)[1]
    mix, images = synth.mix_images(synth.simulate_room(sources, 0, LOW_RATE))
    tail = slice(-8 * LOW_RATE, None)
    assert compute_sdr(icasep.separate(mix, LOW_RATE).sources[tail], images[:, tail]).min() > 12


@pytest.mark.parametrize("count_error", [-1, 1])
def test_the_score_corrects_a_count_that_is_one_off_under_dense_overlap(count_error, monkeypatch):
    def count_with_error(*args, **kwargs):
        path = count_room_components(*args, **kwargs)
        times, cells = path.activities[3].times, path.activities[3].cell_counts
        merged = {
            1: SourceActivity(times, cells.sum(axis=0, keepdims=True)),
            2: SourceActivity(times, np.array([cells[0], cells[1:].sum(axis=0)])),
        }
        activities = path.activities | merged
        return path._replace(activities=activities, final_count=3 + count_error, is_ambiguous=True)

    monkeypatch.setattr(adaptive_candidates, "count_room_components", count_with_error)
    mix, _ = make_room_scene(3, 15.0, channels=2)
    assert icasep.fit(mix, RATE, Settings(filter="adaptive")).sources == 3
