"""A track that stops early, starts late or pauses is missing data, and damages no other track."""

import numpy as np
import pytest
import synth
from scenes import make_turns, mix_close_microphones
from support import RATE, compute_error_db, get_diagnostic_codes, get_diagnostic_values

import icasep
from icasep import Settings
from icasep.preprocess.availability import measure_availability
from icasep.preprocess.reader import ArrayReader

TRACKS = Settings(tracks=True)


def make_span(start_seconds, stop_seconds):
    return slice(round(start_seconds * RATE), round(stop_seconds * RATE))


def compute_gain_db(result, mix, images, track, span):
    """Return the decrease in the error of `track` within `span`."""
    expected = images[track, span, track]
    return compute_error_db(mix[span, track], expected) - compute_error_db(
        result.sources[span, track], expected
    )


def find_gaps(mix, track):
    availability = measure_availability(ArrayReader(np.float32(mix), RATE))
    return availability.get_gaps(np.array([track])) / RATE


@pytest.mark.parametrize("noise_amplitude", [0, 1e-4])
def test_a_gap_is_found_in_digital_silence_and_in_noise(noise_amplitude):
    mix, _ = mix_close_microphones(make_turns(2, 2, 10))
    noise = np.random.default_rng(0).standard_normal(6 * RATE)
    mix[make_span(7, 13), 1] = noise_amplitude * mix[:, 1].std() * noise
    assert find_gaps(mix, 1) == pytest.approx(np.array([[7, 13]]), abs=0.15)
    assert not len(find_gaps(mix, 0))


def test_a_closed_gate_is_not_a_gap():
    mix, _ = mix_close_microphones(make_turns(2, 2, 10))
    mix[np.arange(len(mix)) // (2 * RATE) % 2 == 0, 1] = 0
    assert not len(find_gaps(mix, 1))


@pytest.mark.parametrize("gap, valid", [((12, 32), (0, 11.8)), ((0, 20), (20.2, 32))])
def test_the_intact_track_keeps_its_source(gap, valid):
    mix, images = mix_close_microphones(make_turns(2, 2, 16))
    mix[make_span(*gap), 1] = 0
    result = icasep.separate(mix, RATE, TRACKS)
    assert np.array_equal(result.sources[make_span(*gap)], np.float32(mix[make_span(*gap)]))
    assert min(compute_gain_db(result, mix, images, k, make_span(*valid)) for k in (0, 1)) > 6
    values = get_diagnostic_values(result.report, "track_missing")
    assert values["track"] == 2 and values["missing_seconds"] == pytest.approx(20, abs=0.2)
    assert result.report["verdict"] == "partial"


def test_a_gap_is_handled_with_one_requested_source_per_track():
    mix, images = mix_close_microphones(make_turns(2, 2, 16))
    gap, valid = make_span(12, 32), make_span(0, 11.8)
    mix[gap, 1] = 0
    result = icasep.separate(mix, RATE, Settings(tracks=True, sources=2))
    assert np.array_equal(result.sources[gap], np.float32(mix[gap]))
    assert min(compute_gain_db(result, mix, images, k, valid) for k in (0, 1)) > 6
    codes = get_diagnostic_codes(result.report)
    assert "track_missing" in codes and "fewer_sources_detected" not in codes


@pytest.mark.parametrize("filter, min_gain_db", [("adaptive", 3), ("fixed", 0)])
def test_a_spare_track_that_stops_does_not_damage_fewer_sources(filter, min_gain_db):
    speech = make_turns(3, 2, 12) * [[0], [1], [1]]
    mix, images = mix_close_microphones(speech)
    gap = make_span(14, 24)
    mix[gap, 0] = 0
    result = icasep.separate(mix, RATE, Settings(tracks=True, sources=2, filter=filter))
    tracks = [source["channel"] - 1 for source in result.report["sources"]]
    assert sorted(tracks) == [1, 2]
    for span, min_db in ((make_span(0, 13.8), 6), (gap, min_gain_db)):
        for output, track in enumerate(tracks):
            before, after = (
                compute_error_db(signal[span], images[track, span, track])
                for signal in (mix[:, track], result.sources[:, output])
            )
            assert before - after > min_db - 0.01
    assert get_diagnostic_values(result.report, "track_missing")["track"] == 1


def test_a_fixed_filter_is_bypassed_during_a_short_gap():
    mix, images = mix_close_microphones(make_turns(3, 2, 9))
    gap = make_span(12, 15)
    mix[gap, 1] = 0
    result = icasep.separate(mix, RATE, Settings(tracks=True, filter="fixed"))
    assert np.array_equal(result.sources[gap], np.float32(mix[gap]))
    assert min(compute_gain_db(result, mix, images, k, make_span(0, 11)) for k in range(3)) > 6


def test_the_remaining_tracks_are_cleaned_during_a_gap():
    mix, images = mix_close_microphones(make_turns(3, 2, 12))
    gap = make_span(12, 18)
    mix[gap, 1] = 0
    result = icasep.separate(mix, RATE, Settings(tracks=True, filter="adaptive"))
    assert min(compute_gain_db(result, mix, images, track, gap) for track in (0, 2)) > 2
    assert not result.sources[gap, 1].any()
    assert "source_without_track" not in get_diagnostic_codes(result.report)
    assert np.array_equal(icasep.apply(result.model, mix, RATE).sources, result.sources)


def test_a_source_that_starts_after_another_track_stops_is_kept():
    speech = make_turns(3, 2, 15)
    speech[0, make_span(0, 12)] = 0
    mix, images = mix_close_microphones(speech)
    mix[make_span(12, 30), 2] = 0
    result = icasep.separate(mix, RATE, TRACKS)
    assert min(compute_gain_db(result, mix, images, k, make_span(12, 30)) for k in (0, 1)) > 1
    assert "track_without_source" not in get_diagnostic_codes(result.report)


@pytest.mark.parametrize("noise_amplitude", [0, 1e-3])
def test_without_tracks_no_output_is_at_a_channel_that_drops_out(noise_amplitude):
    mix, _ = synth.mix_images(synth.simulate_room(make_turns(2, 2, 10), 0))
    gap, noise = make_span(12, 20), np.random.default_rng(0).standard_normal(8 * RATE)
    mix[gap, 1] = noise_amplitude * mix[:, 1].std() * noise
    result = icasep.separate(mix, RATE)
    assert {source["channel"] for source in result.report["sources"]} == {1}
    assert compute_error_db(result.sources[gap].sum(axis=1), mix[gap, 0]) < -10
    assert get_diagnostic_values(result.report, "channel_dropout")["channel"] == 2
    assert result.report["verdict"] != "good"
