"""Detect turns in separated outputs."""

import numpy as np
import pytest
from support import RATE

from icasep.render.activity import Activity

TURNS = [[(1.0, 2.0), (7.0, 1.5)], [(2.5, 4.0)]]


def make_outputs(turns, seconds=10):
    time = np.arange(seconds * RATE) / RATE
    gates = [
        sum((time >= start) & (time < start + length) for start, length in source_turns)
        for source_turns in turns
    ]
    return 0.1 * np.array(gates) * np.random.default_rng(0).standard_normal((len(turns), len(time)))


def detect_turns(outputs, block_size=4001):
    activity = Activity(RATE)
    for start in range(0, outputs.shape[1], block_size):
        activity.process(outputs[:, start : start + block_size].astype(np.float32))
    return [
        [(round(start, 2), round(length, 2)) for start, length in source_turns]
        for source_turns in activity.detect_turns()
    ]


@pytest.mark.parametrize("block_size", [97, 4001, 10**6])
@pytest.mark.parametrize("gain", [1e-30, 1, 1e15])
def test_turns_are_independent_of_block_size_and_level(block_size, gain):
    assert detect_turns(make_outputs(TURNS) * np.c_[[gain, 0.02 * gain]], block_size) == TURNS


def test_bleed_and_noise_are_not_turns():
    outputs = np.array([[1, 0.1], [0.1, 1]]) @ make_outputs(TURNS)
    assert detect_turns(outputs) == TURNS
    assert (
        detect_turns(outputs + 0.01 * np.random.default_rng(1).normal(size=outputs.shape)) == TURNS
    )


def test_short_gaps_are_merged_and_clicks_are_ignored():
    turns = detect_turns(make_outputs([[(1, 1), (2.2, 1), (4, 1), (8, 0.03)]]))
    assert turns == [[(1.0, 2.2), (4.0, 1.0)]]


def test_stationary_source_is_always_active_and_silence_never():
    assert detect_turns(make_outputs([[(0, 10)], [(0, 0)]])) == [[(0.0, 10.0)], []]
    assert detect_turns(np.zeros((2, 10))) == [[], []]


def test_short_turn_in_long_silence_is_detected():
    outputs = make_outputs([[(150, 1)]], seconds=300)
    outputs += 1e-3 * np.random.default_rng(1).standard_normal(outputs.shape)
    assert detect_turns(outputs, 10**6) == [[(150.0, 1.0)]]


def test_later_block_may_add_a_source():
    outputs, activity = make_outputs(TURNS), Activity(RATE)
    activity.process(outputs[:1, :30_001])
    activity.process(outputs[:, 30_001:])
    assert np.allclose(activity.detect_turns()[1], TURNS[1])
