"""Streams whose mixing or sources change."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import synth
from scenes import (
    GAINS_BEFORE,
    compute_min_sdr,
    make_pan_change,
    make_panned_turns,
    mix_close_microphones,
)
from support import (
    LOW_RATE,
    RATE,
    compute_error_db,
    compute_sdr,
    get_diagnostic_values,
    make_panned_scene,
    make_room_scene,
    make_voices,
    run_stream,
)

from icasep import Settings, Stream
from icasep.selection.model_selection import select_model
from icasep.streaming import tracker
from icasep.streaming.buffer import SparseBuffer
from icasep.streaming.change_detector import ChangeDetector


def run_live_stream(mix, rate=RATE):
    stream = Stream(rate, mix.shape[1], live=True)
    return run_stream(stream, mix)


@pytest.mark.slow
def test_a_new_speaker_in_a_live_room_is_audible_without_overshoot_and_then_separated():
    sources = make_voices(2, 40) * np.array([np.ones(40 * RATE), np.arange(40 * RATE) > 16 * RATE])
    mix, images = mix_close_microphones(sources)
    outputs = run_live_stream(mix)
    assert np.abs(outputs).max() < 1.7 * np.abs(mix).max()
    assert compute_sdr(outputs[16 * RATE : 19 * RATE], images[:, 16 * RATE : 19 * RATE]).min() > 3
    assert compute_sdr(outputs[32 * RATE :], images[:, 32 * RATE :]).min() > 17


@pytest.mark.slow
def test_noise_and_a_monologue_do_not_degrade_a_live_room_model():
    both = make_voices(2, 16, LOW_RATE)
    sources = np.hstack([both, np.zeros((2, 40 * LOW_RATE)), np.tile(both * [[1], [0]], 5), both])
    mix, images = synth.mix_images(synth.simulate_room(sources, 0, LOW_RATE))
    mix += 1e-4 * np.random.default_rng(0).standard_normal(mix.shape)
    span = slice(-16 * LOW_RATE, -12 * LOW_RATE)
    assert compute_sdr(run_live_stream(mix, LOW_RATE)[span], images[:, span]).min() > 12


@pytest.mark.parametrize("turn", [7, 13, 20])
def test_after_an_intro_the_first_speaker_keeps_one_output(turn):
    speech, _ = make_panned_turns(48, turn)
    intro = np.tile(synth.make_plucked_melody(0, 15)[:, None], 2)
    mix = 0.05 * np.vstack([intro, speech.sum(axis=0)])
    mix += 1e-4 * np.random.default_rng(0).standard_normal(mix.shape)
    outputs = run_stream(Stream(RATE, 2), mix)[len(intro) :]
    assert compute_sdr(outputs[RATE // 2 :], speech[:, RATE // 2 :]).min() > 30


def test_lookahead_separates_from_the_first_second_and_across_a_change():
    mix, images = make_pan_change(36, change_seconds=23)
    stream = Stream(RATE, 2)
    outputs = run_stream(stream, mix)
    assert outputs.shape == mix.shape
    assert (
        min(compute_min_sdr(outputs, images, *span) for span in [(0, 1), (1, 22.9), (23.1, 36)])
        > 50
    )
    assert stream.summary()[0]["changes"] == pytest.approx([23], abs=0.05)


@pytest.mark.parametrize("mixing", ["auto", "instant"])
def test_a_live_stream_recovers_from_a_change_with_each_source_on_its_output(mixing):
    mix, images = make_pan_change()
    outputs = run_stream(Stream(RATE, 2, Settings(mixing=mixing), live=True), mix)
    assert (
        min(compute_min_sdr(outputs, images, 3, 7), compute_min_sdr(outputs, images, 10.5, 16)) > 40
    )


@pytest.mark.parametrize("options", [{"live": True}, {"lookahead": 2}])
def test_the_output_does_not_depend_on_the_block_size(options):
    mix = make_pan_change()[0][:-77]
    expected = run_stream(Stream(RATE, 2, **options), mix, len(mix))
    assert expected.shape == mix.shape
    assert np.array_equal(run_stream(Stream(RATE, 2, **options), mix, 331), expected)


@pytest.mark.parametrize(
    ("scene", "mixing", "max_delay"),
    [
        (make_panned_scene, "instant", 0.03),
        (make_panned_scene, "auto", 0.3),
        (make_room_scene, "auto", 0.3),
    ],
)
def test_the_live_delay_is_constant_and_no_sample_is_lost_or_repeated(scene, mixing, max_delay):
    mix = scene(2, 10.0)[0]
    stream = Stream(RATE, 2, Settings(mixing=mixing, reference=1), live=True)
    blocks, buffered = [], []
    for stop in range(100, len(mix) + 1, 100):
        blocks.append(stream.process(mix[stop - 100 : stop]))
        buffered.append((stop - sum(map(len, blocks))) / RATE)
    assert max(buffered) <= stream.delay <= max_delay
    assert min(buffered[100:]) > stream.delay - 0.07
    outputs = np.vstack([*blocks, stream.flush()])
    assert compute_error_db(outputs.sum(axis=1), mix[:, 0]) < (
        -25 if scene is make_room_scene else -80
    )
    assert stream.summary()[0]["mixing"] == ("room" if scene is make_room_scene else "instant")


def test_a_change_just_before_a_stream_ends_is_tracked():
    mix, images = make_pan_change(36, change_seconds=29)
    assert compute_min_sdr(run_stream(Stream(RATE, 2), mix), images, 29.1, 36) > 50


def test_a_live_room_is_separated():
    mix, images = make_room_scene(2, 20.0)
    outputs = run_stream(Stream(RATE, 2, live=True), mix)
    assert compute_sdr(outputs[12 * RATE :], images[:, 12 * RATE :]).min() > 10


def test_silence_and_a_monologue_do_not_degrade_the_model():
    both, alone = make_voices(2, 8), np.tile(make_voices(2, 8), 16) * [[1], [0]]
    sources = np.hstack([both, np.zeros((2, 60 * RATE)), alone, both])
    mix, images = synth.mix_images(sources[:, :, None] * GAINS_BEFORE[:, None])
    outputs = run_stream(Stream(RATE, 2, live=True), np.round(mix * 32768) / 32768)
    end = len(mix) / RATE
    assert compute_min_sdr(outputs, images, end - 8, end - 7) > 45


def test_online_infomax_logs_a_switch_when_a_source_changes_distribution():
    second = np.concatenate([make_voices(2, 10)[1], np.tile(synth.make_uniform_noise(0, 10), 6)])
    mix, _ = synth.mix_images(
        np.array([np.tile(make_voices(2, 10)[0], 7), second])[..., None] * GAINS_BEFORE[:, None]
    )
    stream = Stream(RATE, 2, live=True)
    run_stream(stream, mix)
    speaker, changed = stream.summary()[0]["sources"]
    assert (speaker["decision"], changed["decision"]) == ("super", "sub")
    assert 10 < changed["switches"][-1]["time"] < 45


def test_a_new_source_gets_the_spare_output():
    sources = make_voices(3, 12) * np.array([[1], [1], [0]])
    sources[2, 6 * RATE :] = make_voices(3, 12)[2, 6 * RATE :]
    mix, images = synth.mix_images(sources[..., None] * (np.eye(3) + 0.35)[:, None])
    outputs = run_stream(Stream(RATE, 3, live=True), np.round(mix * 32768) / 32768)
    assert (
        min(compute_min_sdr(outputs, images[:2], 3, 6), compute_min_sdr(outputs, images, 9, 12))
        > 40
    )


@pytest.mark.parametrize("frames", [0, 5, 3 * RATE])
@pytest.mark.parametrize("live", [True, False])
def test_a_silent_stream_passes_through_and_is_poor(frames, live):
    stream = Stream(RATE, 2, live=live)
    assert run_stream(stream, np.zeros((frames, 2))).shape == (frames, 2)
    assert stream.summary()[0]["verdict"] == "poor"


def test_nan_and_dc_never_reach_a_streams_output():
    mix, images = make_panned_scene()
    mix = mix + 0.2
    mix[RATE // 2, 0] = np.nan
    stream = Stream(RATE, 2)
    outputs = run_stream(stream, mix)
    assert np.isfinite(outputs).all() and np.abs(outputs.mean(axis=0)).max() < 0.01
    assert compute_sdr(outputs[RATE:], images[:, RATE:]).min() > 45
    assert get_diagnostic_values(stream.summary()[0], "nonfinite_samples") == {
        "sample_count": 1,
        "channel": 1,
        "seconds": 0.5,
    }


@pytest.mark.parametrize(
    ("scene", "expected"), [(make_panned_scene, [20]), (make_room_scene, [20, 40])]
)
@pytest.mark.slow
def test_a_static_stream_is_not_refitted_after_it_converges(scene, expected, monkeypatch):
    fit_times = []

    def select_and_record(segment, *args):
        fit_times.append(segment.reader.sample_count / RATE)
        return select_model(segment, *args)

    monkeypatch.setattr(tracker, "select_model", select_and_record)
    run_stream(Stream(RATE, 2, Settings(filter="fixed")), np.tile(scene(2, 10.0)[0], (20, 1)))
    assert fit_times == expected


def test_a_false_alarm_raises_the_threshold_temporarily():
    detector = ChangeDetector()
    raises_alarm = partial(detector.ingest_surprisal, block_count=20)
    assert not raises_alarm(0.05) and raises_alarm(0.4)
    detector.clear_alarm(was_false=True)
    assert not raises_alarm(0.42) and raises_alarm(1.0)
    detector.clear_alarm(was_false=True)
    assert not any(raises_alarm(0) for _ in range(40)) and raises_alarm(0.4)


def test_a_refit_that_loses_a_speaker_is_rejected(monkeypatch):
    time, fit_times = np.arange(50 * RATE) / RATE, []
    turns = make_voices(3, 50) * (time // 3 % 3 == np.arange(3)[:, None])
    mix, images = synth.mix_images(synth.simulate_room(turns, 0, channels=2))

    def select_without_third_speaker(segment, *args):
        fit_times.append(segment.reader.sample_count / RATE)
        if len(fit_times) == 1:
            return select_model(segment, *args)
        reader = SparseBuffer(RATE, 2, segment.statistics.block_size)
        reader.append_samples((mix - images[2])[: segment.reader.sample_count])
        settings = Settings(filter="adaptive")
        selection = select_model(replace(segment, reader=reader, settings=settings))
        selection.sections[0].energies[2:] = 0
        return selection

    monkeypatch.setattr(tracker, "select_model", select_without_third_speaker)
    stream = Stream(RATE, 2, widen=True)
    outputs = run_stream(stream, mix)
    assert len(fit_times) > 1
    assert get_diagnostic_values(stream.summary()[0], "unused_outputs") == {"outputs": [4, 5]}
    assert compute_sdr(outputs[30 * RATE :], images[:, 30 * RATE :]).min() > 12
