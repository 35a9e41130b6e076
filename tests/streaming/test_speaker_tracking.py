"""A stream keeps each speaker on one output."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import synth
from support import RATE, compute_sdr, get_diagnostic_codes, run_stream

import icasep
from icasep import Settings, Stream
from icasep.assignment.linker import select_outputs
from icasep.assignment.voice_profiles import enroll_voices
from icasep.preprocess.reader import ArrayReader
from icasep.preprocess.request import Request
from icasep.progress import ignore_progress
from icasep.separation import plan_separation
from icasep.streaming.drift_detector import DriftDetector

TURN_SAMPLES = 3 * RATE
PITCHES_HZ = {"a": 100, "b": 230}
ADAPTIVE = Settings(filter="adaptive")


@cache
def make_scene(script):
    """In `script`, "a0" is a turn of speaker a at position 0. Return the mixture and the images."""
    signals = np.zeros((2, 3, len(script.split()) * TURN_SAMPLES))
    for index, (name, position) in enumerate(script.split()):
        voice = synth.make_voice(index, 2.7, RATE, PITCHES_HZ[name])
        signals["ab".index(name), int(position), index * TURN_SAMPLES :][: len(voice)] = voice
    images = 0.05 * np.array([synth.simulate_room(own, 0, channels=2).sum(0) for own in signals])
    return images.sum(0) + 1e-4 * np.random.default_rng(0).normal(size=images[0].shape), images


@cache
def fit_named_model():
    """Return the model, and the outputs of speakers a and b."""
    mix, _ = make_scene("a0 b1 a0 b1")
    plan = plan_separation(ArrayReader(mix, RATE), Request(ADAPTIVE), ignore_progress)
    outputs = icasep.apply(plan.model, mix, RATE).sources[:TURN_SAMPLES].std(0).argsort()[::-1]
    voices = enroll_voices(plan.longest_section, ["ab"[index] for index in outputs])
    return replace(plan.model, voices=voices), outputs


def test_speakers_who_swap_seats_keep_their_outputs_in_a_pipe():
    mix, images = make_scene("a0 b1 a0 b1 a0 b1 a0 b1 b0 a1 b0 a1")
    stream = Stream(RATE, 2, replace(ADAPTIVE, reference=1))
    assert compute_sdr(run_stream(stream, mix), images).min() > 18


@pytest.mark.parametrize(
    ("script", "is_refitted"), [("a1 b0 a1 b0", False), ("a2 b0 a2 b0", True)], ids=["swap", "move"]
)
def test_the_names_of_a_model_follow_their_voices(script, is_refitted):
    (model, outputs), (mix, images) = fit_named_model(), make_scene(script)
    stream = Stream(RATE, 2, model=model)
    separated, report = run_stream(stream, mix), stream.summary()[0]
    for name, output, image in zip("ab", outputs, images, strict=True):
        assert report["sources"][output]["label"] == name
        assert compute_sdr(separated[:, [output]], image[None]).min() > 18
    assert ("model_refitted" in get_diagnostic_codes(report)) == is_refitted


def test_a_new_position_is_routed_by_voice_before_the_next_fit():
    (model, outputs), (mix, images) = fit_named_model(), make_scene("a0 b1 a0 b2")
    separated = run_stream(Stream(RATE, 2, model=model, lookahead=4), mix)
    last_turn = slice(-TURN_SAMPLES, None)
    assert compute_sdr(separated[last_turn, [outputs[1]]], images[1:, last_turn]).min() > 12


def test_a_saved_stream_model_suits_the_typical_level():
    mix, images = make_scene("a0 b1 a0 b1")
    noise = 1e-4 * np.random.default_rng(1).normal(size=(6 * RATE, 2))
    stream = Stream(RATE, 2, ADAPTIVE, lookahead=4)
    run_stream(stream, np.vstack([noise, mix]))
    assert compute_sdr(icasep.apply(stream.summary()[1], mix, RATE).sources, images).min() > 18


def test_only_surplus_sources_share_an_output():
    assert select_outputs(np.array([[6, 0], [5, 0], [0, 6.0]])).tolist() == [0, 0, 1]
    assert select_outputs(np.array([[6, 0], [3, 0], [5, 0.0]])).tolist() == [0, 1, 0]


def test_drift_accumulates_until_it_raises_an_alarm():
    detector = DriftDetector(half_life_seconds=100)
    assert not any(detector.ingest_loss(0.01, 5) for _ in range(500))
    assert [detector.ingest_loss(0.5, 5) for _ in range(3)] == [False, False, True]
