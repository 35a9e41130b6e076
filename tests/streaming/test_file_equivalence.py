"""Files, streams and saved models share one pipeline, so their results agree."""

import tracemalloc
from functools import cache

import numpy as np
import pytest
import synth
from scenes import GAINS_AFTER, GAINS_BEFORE, make_pan_change
from support import (
    LOW_RATE,
    RATE,
    compute_error_db,
    compute_sdr,
    get_diagnostic_codes,
    make_panned_scene,
    make_room_scene,
    make_voices,
    run_stream,
    write_audio,
)

import icasep
from icasep import Settings, Stream
from icasep.quality.delays import DelayEvidence, measure_delays
from icasep.selection import mixing_type


def separate_as_stream(mix, rate=RATE, **options):
    stream = Stream(rate, mix.shape[1], **options)
    return run_stream(stream, mix), stream.summary()[0]


def make_misaligned_tracks():
    turns = np.arange(30 * RATE) // (3 * RATE) % 2 == np.arange(2)[:, None]
    images = synth.simulate_room(make_voices(2, 30) * turns, 0) * np.array([[[1, 0.2]], [[0.2, 1]]])
    mix, _ = synth.mix_images(images)
    return np.column_stack([mix[:, 0], np.roll(mix[:, 1], RATE // 2)])


SCENES = {
    "panned": (lambda: make_panned_scene(3)[0], "good"),
    "room": (lambda: make_room_scene()[0], "good"),
    "moved": (lambda: make_pan_change(30, 12.3)[0], "good"),
    "one source": (lambda: make_panned_scene(1, channels=2)[0], "partial"),
    "too short": (lambda: make_panned_scene()[0][: RATE // 2], "partial"),
    "noise": (
        lambda: np.random.default_rng(0).normal(0, 0.1, (4 * RATE, 2)) @ GAINS_BEFORE,
        "poor",
    ),
    "misaligned": (make_misaligned_tracks, "poor"),
}


@pytest.mark.parametrize("name", SCENES)
def test_a_file_and_a_stream_get_the_same_verdict(name):
    make, verdict = SCENES[name]
    file_report, stream_report = icasep.separate(make(), RATE).report, separate_as_stream(make())[1]
    assert file_report["verdict"] == stream_report["verdict"] == verdict
    assert file_report["mixing"] == stream_report["mixing"]


def test_misaligned_tracks_are_poor_with_room_mixing_too():
    report = icasep.separate(make_misaligned_tracks(), RATE, Settings(mixing="room")).report
    assert report["verdict"] == "poor" and "channels_misaligned" in get_diagnostic_codes(report)


@cache
def separate_pan_change():
    return icasep.separate(make_pan_change(30, 12.3)[0], RATE)


@pytest.mark.parametrize("options", [{}, {"lookahead": 2}, {"live": True}])
def test_a_model_with_a_change_reproduces_its_recording_on_a_stream(options):
    mix, _ = make_pan_change(30, 12.3)
    result = separate_pan_change()
    outputs, report = separate_as_stream(mix, model=result.model, **options)
    assert compute_error_db(outputs, result.sources) < -100
    assert (report["verdict"], report["changes"]) == ("good", result.report["changes"])


@pytest.mark.parametrize("gains", [GAINS_BEFORE, GAINS_AFTER])
@pytest.mark.parametrize("seconds", [8, 30])
def test_another_recording_gets_the_matching_section(gains, seconds):
    model = separate_pan_change().model
    mix, images = synth.mix_images(make_voices(2, seconds, seed=3)[..., None] * gains[:, None])
    result = icasep.apply(model, mix, RATE)
    for outputs, report in (result.sources, result.report), separate_as_stream(mix, model=model):
        assert compute_sdr(outputs, images).min() > 45
        assert (report["verdict"], report["changes"]) == ("good", [])


def test_a_stream_returns_from_room_to_instant_mixing():
    (room, _), (mix, images) = (
        make_room_scene(rate=LOW_RATE),
        make_panned_scene(2, 15.0, rate=LOW_RATE),
    )
    outputs, report = separate_as_stream(np.vstack([room, np.tile(mix, (16, 1))]), LOW_RATE)
    assert report["mixing"] == "instant"
    assert compute_sdr(outputs[-len(mix) :], images).min() > 50


def test_a_room_fit_reports_progress(tmp_path):
    events = []
    mix = write_audio(tmp_path / "mix.wav", make_room_scene()[0])
    icasep.separate_file(
        mix, tmp_path / "out", progress=lambda *requested: events.append(requested)
    )
    fitting = [fraction for stage, fraction in events if stage == "fitting"]
    assert len(fitting) > 20 and fitting == sorted(fitting) and 0.5 < fitting[-1] < 1


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("scene", [make_panned_scene, make_room_scene])
@pytest.mark.slow
def test_a_file_four_times_as_long_takes_no_more_memory(scene, tmp_path, two_threads):
    mix = scene(2, 10.0)[0].astype(np.float32)
    paths = [
        write_audio(tmp_path / f"{n}.wav", np.tile(mix, (n, 1)), subtype="PCM_16") for n in (20, 80)
    ]
    short, long = (
        measure_peak_bytes(lambda p=p: icasep.separate_file(p, tmp_path / p.stem)) for p in paths
    )
    assert long < 1.25 * short


@pytest.mark.slow
def test_a_stream_four_times_as_long_holds_no_more_memory(two_threads):
    stream, mix, buffered = (
        Stream(RATE, 2, Settings(filter="fixed")),
        make_panned_scene(2, 10.0)[0],
        [],
    )

    def run():
        for _ in range(400):
            stream.process(mix)
            buffered.append(tracemalloc.get_traced_memory()[0])

    assert measure_peak_bytes(run) < 3 * max(buffered)  # a fit allocates temporary arrays
    assert max(buffered) < 1.25 * max(buffered[:100])


def test_memory_is_linear_in_the_frames_at_a_short_window():
    settings = Settings(window=0.012, sources=2)
    mixes = [make_room_scene(2, seconds)[0] for seconds in (4.0, 16.0)]
    short, long = (measure_peak_bytes(lambda m=m: icasep.fit(m, RATE, settings)) for m in mixes)
    assert long < min(5 * short, 150e6)


def test_one_false_positive_delay_test_does_not_make_a_panned_stream_a_room(monkeypatch):
    call_indices = iter(range(1000))

    def measure_with_false_positive(*args, **kwargs):
        if next(call_indices) == 1:
            return DelayEvidence(9.0, -20.0)
        return measure_delays(*args, **kwargs)

    monkeypatch.setattr(mixing_type, "measure_delays", measure_with_false_positive)
    mix, images = make_panned_scene(2, 15.0)
    outputs, report = separate_as_stream(np.tile(mix.astype(np.float32), (45, 1)))
    assert next(call_indices) > 1 and report["mixing"] == "instant"
    assert compute_error_db(outputs[-len(mix) :], outputs[: len(mix)]) < -50
    assert min(compute_sdr(part, images).min() for part in np.split(outputs, 45)) > 55
