"""A verdict is `good` only with a gain, and otherwise has the right cause."""

import numpy as np
import pytest
import synth
from scenes import make_turns, mix_close_microphones
from support import (
    RATE,
    add_white_noise,
    get_diagnostic_codes,
    get_diagnostic_values,
    make_panned_scene,
    make_room_scene,
    make_voices,
    run_stream,
)

import icasep
from icasep import Settings, Stream


@pytest.mark.parametrize(
    ("scene", "requested_count", "code"),
    [
        (lambda: make_panned_scene(3), 2, "more_sources_detected"),
        (lambda: make_room_scene(3), 2, "more_sources_detected"),
        (lambda: make_panned_scene(2, channels=4), 3, "fewer_sources_detected"),
        (lambda: make_panned_scene(2), 3, "fewer_sources_detected"),
        (lambda: make_room_scene(2, channels=4), 3, "fewer_sources_detected"),
    ],
)
def test_a_wrong_requested_count_is_diagnosed(scene, requested_count, code):
    report = icasep.separate(
        add_white_noise(scene()[0], 50), RATE, Settings(sources=requested_count)
    ).report
    assert report["verdict"] != "good" and code in get_diagnostic_codes(report)
    if code == "more_sources_detected":
        assert get_diagnostic_values(report, code)["detected_count"] == 3


@pytest.mark.parametrize(
    ("degradation", "cause"),
    [
        (lambda mix: np.clip(12 * mix, -1, 1), "cause_clipping"),
        (lambda mix: add_white_noise(mix, -2), "cause_noise"),
    ],
)
def test_only_the_actual_cause_is_diagnosed(degradation, cause):
    report = icasep.separate(degradation(make_room_scene(t60=0.4)[0]), RATE).report
    codes = get_diagnostic_codes(report)
    assert report["verdict"] != "good" and cause in codes
    assert {
        "cause_lossy_codec",
        "cause_wind",
        "cause_sustained_notes",
        "cause_reverberation",
    }.isdisjoint(codes)


def test_a_live_stream_that_converges_late_is_not_good():
    stream = Stream(RATE, 2, live=True)
    run_stream(stream, make_room_scene(2, 12.0)[0])
    report = stream.summary()[0]
    assert report["verdict"] == "partial" and "late_convergence" in get_diagnostic_codes(report)


def test_an_underdetermined_panned_mix_is_diagnosed():
    angles = np.radians([10, 45, 80])
    mix = make_voices(3, 8.0).T @ np.column_stack([np.cos(angles), np.sin(angles)]) / 20
    report = icasep.separate(mix, RATE).report
    assert len(report["sources"]) == 3 and "cause_panned_mix" in get_diagnostic_codes(report)


def test_a_speaker_without_a_microphone_is_not_good_with_a_fixed_filter():
    gains = np.array([[1, 0.2], [0.2, 1], [0.5, 0.5]])[:, None]
    mix, _ = synth.mix_images(synth.simulate_room(make_turns(3, 2.5, 6), 0, channels=2) * gains)
    assert icasep.separate(mix, RATE, Settings(filter="fixed")).report["verdict"] != "good"


@pytest.mark.parametrize(
    "scene", [make_room_scene, lambda: mix_close_microphones(make_voices(2, 10))]
)
def test_a_room_forced_through_instant_mixing_is_poor(scene):
    report = icasep.separate(scene()[0], RATE, Settings(mixing="instant")).report
    assert report["verdict"] == "poor" and get_diagnostic_codes(report)[0] == "uncompensated_delays"
