"""Tracks from separate recorders are synchronized, and all other tracks are unchanged."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
import soxr
import synth
from scipy.signal import fftconvolve
from support import compute_error_db, make_voices

from icasep.preprocess.reader import ArrayReader
from icasep.sync import align_tracks
from icasep.sync.resampling import resample_track

RATE, SEED = 8000, 0


@pytest.fixture
def stack():
    with ExitStack() as opened:
        yield opened


@cache
def make_conversation(count=2, seconds=30, speaker_count=None):
    """Return (microphones, samples): 2 s turns on close microphones, with 3 ms acoustic delay."""
    rng = np.random.default_rng(SEED)
    time = np.arange(seconds * RATE) / RATE
    turns = time // 2 % count == np.arange(count)[:, None]
    speech = (make_voices(count, seconds, RATE, SEED) * turns)[:speaker_count]
    responses = rng.standard_normal((len(speech), count, 1600)) * np.geomspace(0.01, 1e-5, 1600)
    responses[..., :30] = 0
    responses[..., 24] = 0.2
    for speaker in range(len(speech)):
        responses[speaker, speaker, [0, 24]] = 1, 0
    actual = fftconvolve(speech[:, None], responses, axes=2).sum(axis=0)[:, : len(time)]
    return (0.05 * actual + 1e-4 * rng.standard_normal(actual.shape)).astype(np.float32)


def make_track(signal, offset=0.0, ppm=0.0, rate=RATE):
    """Simulate a recorder that starts `offset` seconds late, with a clock drift of `ppm`."""
    signal = signal[round(offset * RATE) :]
    if ppm or rate != RATE:
        signal = soxr.resample(signal, RATE, rate * (1 + ppm / 1e6))
    return ArrayReader(signal.reshape(len(signal), -1), rate)


def read_all(result):
    return result.recording.read(0, result.recording.sample_count).T


def drop_samples(signal, start, seconds):
    return np.delete(signal, round(start * RATE) + np.arange(round(seconds * RATE)))


def assert_unchanged(signals, stack):
    result = align_tracks([make_track(signal) for signal in signals], stack)
    assert np.array_equal(read_all(result), np.array(signals, np.float32))
    assert all((t.offset, t.drift_ppm, t.drops) == (0, 0, ()) for t in result.timings)
    return [timing.is_unlinked for timing in result.timings]


@pytest.mark.parametrize("offset, ppm, rate", [(4, 80, RATE), (0.5, -200, 11025), (0, 30, RATE)])
def test_offset_and_drift_are_estimated(stack, offset, ppm, rate):
    first, second = make_conversation()
    result = align_tracks([make_track(first), make_track(-5 * second, offset, ppm, rate)], stack)
    assert result.timings[1].offset == pytest.approx(offset, abs=0.004)
    assert result.timings[1].drift_ppm == pytest.approx(ppm, abs=0.3)
    assert result.recording.rate == rate
    assert result.recording.sample_count == pytest.approx(30 * rate, abs=0.005 * rate)


def test_alignment_is_independent_of_level(stack):
    first, second = np.float32(1e-30) * make_conversation()
    timing = align_tracks([make_track(first), make_track(second, 4)], stack).timings[1]
    assert timing.offset == pytest.approx(4, abs=0.004)


def test_early_track_sets_the_lead_without_resampling(stack):
    first, second = make_conversation()
    result = align_tracks([make_track(first, 5), make_track(second)], stack)
    assert result.lead == pytest.approx(5, abs=0.004) == -result.timings[1].offset
    lead, actual = round(result.lead * RATE), read_all(result)
    assert not actual[0, :lead].any()
    assert np.array_equal(actual[0, lead:][: 25 * RATE], first[5 * RATE :])
    assert np.array_equal(actual[1, : len(second)], second)


def test_shared_clock_and_uncorrelated_tracks_are_unchanged(stack):
    guest = synth.make_voice(99, 30, RATE)
    assert assert_unchanged([*make_conversation(3), guest], stack) == [False, False, False, True]


def test_gated_tracks_are_not_linked(stack):
    turns = np.arange(60 * RATE) // (3 * RATE + 777) % 5 == np.arange(5)[:, None]
    assert all(assert_unchanged(make_voices(5, 60, RATE, SEED) * turns, stack))


@pytest.mark.parametrize("near_gain", [0, 1])
@pytest.mark.parametrize("offset", [0.12, 0.9])
def test_delayed_echo_shifts_no_track(stack, offset, near_gain):
    far, near = make_voices(2, 30, RATE, SEED)
    assert_unchanged(
        [far, near_gain * near + 0.25 * np.pad(far, (int(offset * RATE), 0))[: len(far)]], stack
    )


@pytest.mark.parametrize("near_gain", [0, 1])
def test_an_echo_with_a_wandering_delay_shifts_no_track(stack, near_gain):
    far, near = make_voices(2, 24, RATE, SEED)
    time = np.arange(len(far)) / RATE
    far, near = far * (time % 8 < 5.5), near * near_gain * (time % 8 > 5)
    echo = np.interp(time - 0.3 - 0.004 * np.sin(2 * np.pi * time / 11), time, far, left=0)
    rng = np.random.default_rng(SEED)
    response = np.r_[1, rng.standard_normal(3000) * np.geomspace(0.07, 1e-4, 3000)]
    microphone = near + 0.3 * fftconvolve(echo, response)[: len(far)]
    assert_unchanged([far, microphone] + 1e-3 * rng.standard_normal((2, len(far))), stack)


def test_track_with_only_crosstalk_is_aligned(stack):
    first, silent = make_conversation(speaker_count=1)
    timing = align_tracks([make_track(first), make_track(silent, 10, 50)], stack).timings[1]
    assert timing.offset == pytest.approx(10, abs=0.004)
    assert timing.drift_ppm == pytest.approx(50, abs=0.5)


def test_alignment_is_transitive(stack):
    first, second, third = make_conversation(3, 50)
    tracks = [make_track(first[: 20 * RATE]), make_track(third, 25, -40), make_track(second, 2, 60)]
    result = align_tracks(tracks, stack)
    assert [t.offset for t in result.timings] == pytest.approx([0, 25, 2], abs=0.007)
    assert [t.drift_ppm for t in result.timings] == pytest.approx([0, -40, 60], abs=1)


@pytest.mark.parametrize("seconds", [0.005, 0.25])
@pytest.mark.parametrize("track_index", [0, 1])
def test_a_dropped_buffer_is_filled_with_silence(stack, track_index, seconds):
    signals = list(make_conversation())
    signals[track_index] = drop_samples(signals[track_index], 15, seconds)
    result = align_tracks([make_track(signal) for signal in signals], stack)
    (drop,) = result.timings[track_index].drops
    assert drop.at == pytest.approx(15, abs=0.5)
    assert drop.seconds == pytest.approx(seconds, abs=0.5 / RATE)
    actual = read_all(result)
    assert np.array_equal(actual[:, 16 * RATE :], make_conversation()[:, 16 * RATE :])
    assert np.array_equal(
        actual[track_index][actual[track_index] != 0],
        signals[track_index][signals[track_index] != 0],
    )


def test_dropout_detected_by_two_links_is_filled_once(stack):
    first, second, third = make_conversation(3, 50)
    result = align_tracks(
        [make_track(drop_samples(first, 25, 0.1)), make_track(second, 2, 40), make_track(third, 3)],
        stack,
    )
    assert [len(t.drops) for t in result.timings] == [1, 0, 0]
    assert [t.drift_ppm for t in result.timings] == pytest.approx([0, 40, 0], abs=1)


def test_time_varying_drift_is_tracked(stack):
    first, second = np.tile(make_conversation(), 20)

    def get_position(samples):
        return samples * (1 + 50e-6 + 2e-6 * samples / len(second))

    recorded = np.concatenate(
        list(resample_track(make_track(second), get_position, len(second), lambda _: None))
    )
    actual = read_all(align_tracks([make_track(first), make_track(recorded)], stack))[1]
    lags = []
    for start in range(0, 590 * RATE, 50 * RATE):
        actual_spectrum, expected_spectrum = (
            np.fft.rfft(signal[start : start + 4 * RATE]) for signal in (actual, second)
        )
        lags.append(
            np.fft.fftshift(
                np.fft.irfft(actual_spectrum * expected_spectrum.conj(), 64 * RATE * 2)
            ).argmax()
        )
    assert np.ptp(lags) / (32 * RATE) < 40e-6  # a straight line would be off by 300 µs


def test_channels_of_one_file_share_a_clock(stack):
    first, second, third = make_conversation(3)
    result = align_tracks(
        [make_track(first), make_track(np.column_stack([second, -third]), 3, 70)], stack
    )
    assert result.recording.channel_count == 3
    assert result.timings[1].drift_ppm == pytest.approx(70, abs=0.5)


def test_disabled_alignment_only_resamples(stack):
    first, second = make_conversation()
    result = align_tracks(
        [make_track(first, rate=2 * RATE), make_track(second, 4)], stack, move=False
    )
    assert all((t.offset, t.drift_ppm, t.is_unlinked) == (0, 0, False) for t in result.timings)
    expected = soxr.resample(second[4 * RATE :], RATE, 2 * RATE)
    assert compute_error_db(read_all(result)[1, : len(expected)], expected) < -80


@pytest.mark.parametrize("ratio", [1.0002, 1 - 1e-7, 44100 / 48000, 1 / 6])
def test_resampling_is_accurate_across_block_boundaries(ratio):
    def get_position(samples):
        return 1000.3 + ratio * samples + 1e-14 * samples**2

    tone = np.sin(2.4 * np.arange(500_000))
    actual = np.concatenate(
        list(resample_track(make_track(tone), get_position, 400_000, lambda _: None))
    )[:, 0]
    assert np.abs(actual - np.sin(2.4 * get_position(np.arange(400_000.0)))).max() < 2e-4


def test_concurrent_block_reads_match_a_single_read(stack):
    first, second = make_conversation()
    result = align_tracks([make_track(first), make_track(second, 4, 80)], stack)
    starts = range(0, result.recording.sample_count, 997)
    with ThreadPoolExecutor(4) as pool:
        blocks = list(pool.map(lambda start: result.recording.read(start, start + 997), starts))
    assert np.array_equal(
        np.concatenate(blocks)[: result.recording.sample_count].T, read_all(result)
    )


@pytest.mark.parametrize("samples", [1, 100, RATE, 10 * RATE])
@pytest.mark.parametrize("value", [0, 0.5, np.nan])
def test_constant_track_is_not_linked(stack, samples, value):
    result = align_tracks(
        [make_track(make_conversation()[0]), make_track(np.full(samples, value), rate=RATE)], stack
    )
    assert result.timings[1].is_unlinked and result.recording.sample_count == 30 * RATE


def test_neither_scipy_nor_soxr_is_imported():
    code = (
        "import sys, icasep.sync, icasep.preprocess.echo_canceller\n"
        "assert not {'scipy', 'soxr'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize("paused_index", [0, 1])
@pytest.mark.parametrize("pause_seconds", [10, 70])
def test_a_long_pause_is_filled(stack, paused_index, pause_seconds):
    signals = list(make_conversation(2, 100))
    expected = signals[paused_index]
    signals[paused_index] = drop_samples(expected, 17, pause_seconds)
    result = align_tracks([make_track(signal) for signal in signals], stack)
    (drop,) = result.timings[paused_index].drops
    assert drop.at == pytest.approx(17, abs=0.3)
    assert drop.seconds == pytest.approx(pause_seconds, abs=2e-4)
    assert not result.timings[1 - paused_index].drops
    assert result.recording.sample_count == pytest.approx(len(expected), abs=2)


@pytest.mark.parametrize("delays_ms", [(23, 23), (23, None), (35, 12)])
def test_sample_locked_tracks_with_only_reflected_bleed_are_not_moved(stack, delays_ms):
    turns = np.arange(30 * RATE) // (5 * RATE) % 2 == np.c_[:2]
    speech = 0.05 * make_voices(2, 30, RATE, SEED) * turns
    signals = speech + 1e-4 * np.random.default_rng(SEED).standard_normal(speech.shape)
    for source, delay_ms in enumerate(delays_ms):
        if delay_ms:
            signals[1 - source] += 0.2 * np.roll(speech[source], delay_ms * RATE // 1000)
    assert assert_unchanged(np.float32(signals), stack) == [False, False]
