"""A delayed copy of one track is removed from another, and all other audio is unchanged."""

from contextlib import ExitStack

import numpy as np
import pytest
import soxr
from scipy.signal import fftconvolve
from support import compute_error_db, make_room_scene, make_voices

import icasep
from icasep.preprocess.echo_canceller import cancel_echoes
from icasep.preprocess.echo_envelope import find_envelope_echoes
from icasep.preprocess.reader import ArrayReader

RATE, SECONDS, SEED = 8000, 40, 0
TIME = np.arange(SECONDS * RATE) / RATE


def make_call():
    """Two speakers, each active for 4 s in 6, so that half of their speech is double talk."""
    return 0.05 * make_voices(2, SECONDS, RATE, SEED) * ((TIME - [[0], [3]]) % 6 < 4)


def delay_signal(signal, seconds):
    return np.pad(signal, (round(seconds * RATE), 0))[: len(TIME)]


def apply_room_response(signal):
    response = np.random.default_rng(SEED).standard_normal(1600) * np.geomspace(0.015, 1e-5, 1600)
    response[0] = 0.25
    return fftconvolve(signal, response)[: len(signal)]


def run_canceller(*tracks):
    audio = np.column_stack(tracks).astype(np.float32)
    with ExitStack() as stack:
        recording, echoes = cancel_echoes(ArrayReader(audio, RATE), stack)
        return recording.read(0, len(audio)).T, echoes


@pytest.mark.parametrize("delay_seconds", [0.06, 0.6, 1.0])
def test_echo_is_detected_and_removed(delay_seconds):
    far, near = make_call()
    (first, second), (echo,) = run_canceller(near - 0.25 * delay_signal(far, delay_seconds), far)
    assert (echo.source, echo.target) == (1, 0)
    assert echo.delay_seconds == pytest.approx(delay_seconds, abs=0.001)
    assert echo.level_db == pytest.approx(-12, abs=0.5)
    assert compute_error_db(first, near) < -35
    assert np.array_equal(second, far.astype(np.float32))


@pytest.mark.parametrize(
    "apply_delay",
    [
        lambda far: delay_signal(far, 0.3),
        lambda far: delay_signal(soxr.resample(far, RATE, RATE * 1.00008), 0.3),
        lambda far: np.where(TIME < 23, delay_signal(far, 0.3), delay_signal(far, 0.36)),
    ],
    ids=["constant", "drift", "step"],
)
def test_reverberant_echo_is_tracked(apply_delay):
    far, near = make_call()
    (_, second), _ = run_canceller(far, near + apply_room_response(apply_delay(far)))
    assert compute_error_db(second, near) < -28


def test_bidirectional_echo_is_removed():
    far, near = make_call()
    (first, second), echoes = run_canceller(
        far + 0.2 * delay_signal(near, 0.2), near + 0.25 * delay_signal(far, 0.35)
    )
    assert [echo.delay_seconds for echo in echoes] == pytest.approx([0.2, 0.35], abs=0.001)
    assert max(compute_error_db(first, far), compute_error_db(second, near)) < -28


def test_subtraction_stops_when_echo_stops():
    far, near = make_call()
    (_, second), _ = run_canceller(far, near + 0.25 * delay_signal(far, 0.3) * (TIME < 23))
    assert compute_error_db(second[: 22 * RATE], near[: 22 * RATE]) < -28
    assert compute_error_db(second[25 * RATE :], near[25 * RATE :]) < -50


def make_distorted_echo(far, wander_seconds):
    delays = 0.3 + wander_seconds * np.sin(2 * np.pi * TIME / 11)
    delayed = np.interp(TIME - delays, TIME, far, left=0)
    return apply_room_response(0.1 * np.tanh(delayed / 0.07))


def compute_reduction_db(before, after):
    return 20 * np.log10(before.std() / after.std())


@pytest.mark.parametrize("wander_seconds", [0, 0.01])
def test_distorted_echo_is_suppressed_without_near_end_speech(wander_seconds):
    far, _ = make_call()
    microphone = make_distorted_echo(far, wander_seconds)
    (first, second), (echo,) = run_canceller(far, microphone)
    assert echo.delay_seconds == pytest.approx(0.3, abs=0.02)
    assert compute_reduction_db(microphone, second) > 20
    assert np.array_equal(first, far.astype(np.float32))


def test_suppression_preserves_near_end_speech():
    far, near = make_call()
    microphone = near + make_distorted_echo(far, 0.01)
    (_, second), _ = run_canceller(far, microphone)
    far_only, both, near_only = (
        (start < TIME % 6) & (stop > TIME % 6) for start, stop in ((1.1, 2.9), (3, 4), (5, 6))
    )
    assert compute_reduction_db(microphone[far_only], second[far_only]) > 12
    assert compute_error_db(second[near_only], near[near_only]) < -40
    assert compute_error_db(second[both], near[both]) < compute_error_db(
        microphone[both], near[both]
    )
    assert compute_reduction_db(near[both], second[both]) < 1


def test_bleed_with_a_start_offset_is_not_an_echo_at_low_gain():
    first, second = make_call()
    early = first + 0.3 * apply_room_response(second)
    late = 0.01 * delay_signal(second + 0.3 * apply_room_response(first), 0.3)
    assert not list(find_envelope_echoes(ArrayReader(np.column_stack([early, late]), RATE)))


def test_saved_model_repeats_the_suppression():
    far, near = make_call()
    audio = np.column_stack([far, near + make_distorted_echo(far, 0.01)])[: 12 * RATE]
    result = icasep.separate(audio, RATE, icasep.Settings(tracks=True))
    far_only = slice(round(1.1 * RATE), round(2.9 * RATE))
    assert compute_reduction_db(audio[far_only, 1], result.sources[far_only, 1]) > 12
    assert np.array_equal(icasep.apply(result.model, audio, RATE).sources, result.sources)


def test_audio_without_echo_is_unchanged():
    room = make_room_scene(2, 20.0, seed=SEED, rate=RATE)[0]
    misaligned = np.column_stack([room[:-4000, 0], room[4000:, 1]])
    for audio in (make_call().T, room, misaligned, room[:, :1], room[:50], room[:1], 0 * room):
        recording = ArrayReader(audio, RATE)
        with ExitStack() as stack:
            assert cancel_echoes(recording, stack) == (recording, [])
