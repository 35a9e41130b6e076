"""A stream removes echo and hum, as a file does."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import soxr
from support import (
    compute_error_db,
    get_diagnostic_codes,
    get_diagnostic_values,
    make_voices,
    run_stream,
)

import icasep
from icasep import Settings, Stream
from icasep.preprocess.request import Request
from icasep.streaming.preprocessing import StreamPreprocessor
from icasep.streaming.schedule import Schedule

RATE, SECONDS = 8000, 22
TIME = np.arange(SECONDS * RATE) / RATE
CONVERGED = slice(-8 * RATE, None)


@cache
def make_call():
    """Two speakers, each active for 4 s in 6."""
    return 0.05 * make_voices(2, SECONDS, RATE, 0) * ((TIME - [[0], [3]]) % 6 < 4)


def make_echo(signal, clock_ratio=1):
    delayed = np.pad(soxr.resample(signal, RATE, RATE * clock_ratio), (round(0.3 * RATE), 0))
    return 0.25 * delayed[: len(TIME)]


def make_hum():
    phase = 2 * np.pi * np.cumsum(50.03 + 0.02 * np.sin(TIME / 12)) / RATE
    return 0.015 * np.outer(sum(np.sin(k * phase + k) / k for k in (1, 2, 3, 5, 7)), [1, 0.6])


def preprocess_audio(audio, settings, is_live, block_count=1):
    schedule = Schedule.from_options(is_live, None, None)
    preprocessor = StreamPreprocessor(RATE, (0, 1), Request(settings), schedule)
    blocks = map(preprocessor.process_block, np.array_split(np.float32(audio), block_count))
    return np.vstack([*blocks, preprocessor.flush_blocks()])


@pytest.mark.parametrize(("is_live", "clock_ratio"), [(False, 1.00008), (True, 1)])
def test_echo_is_removed(is_live, clock_ratio):
    far, near = make_call()
    audio = np.c_[far, near + make_echo(far, clock_ratio)]
    output = preprocess_audio(audio, Settings(tracks=True), is_live)
    span = CONVERGED if is_live else slice(None)
    assert compute_error_db(output[span, 1], near[span]) < -28
    assert np.array_equal(output[:, 0], np.float32(far))


def test_a_piped_call_reports_its_echo():
    far, near = make_call()[:, : 12 * RATE]
    stream = Stream(RATE, 2, Settings(tracks=True))
    outputs = run_stream(stream, np.c_[far, near + make_echo(make_call()[0])[: len(far)]])
    report, model = stream.summary()
    assert compute_error_db(outputs[:, 1], near) < -28 and model.preprocessing.cancels_echo
    assert get_diagnostic_values(report, "echo_cancelled") == {
        "source": 1,
        "target": 2,
        "delay_ms": 300,
    }


@pytest.mark.parametrize(("is_live", "gain"), [(False, 2.0**-60), (True, 1)])
def test_hum_is_removed_whatever_the_block_size(is_live, gain):
    speech = make_call().T
    audio = gain * (speech + make_hum())
    output = preprocess_audio(audio, Settings(), is_live)
    span = CONVERGED if is_live else slice(None)
    assert compute_error_db((audio - output)[span] / gain, make_hum()[span]) < -17
    assert np.array_equal(preprocess_audio(audio, Settings(), is_live, 701), output)


def test_a_saved_model_repeats_the_hum_removal_in_a_stream():
    speech = make_call().T @ [[1, 0.4], [0.3, 1]]
    audio = (speech + make_hum())[: 10 * RATE]
    model = icasep.fit(speech[: 4 * RATE], RATE)
    model = replace(model, preprocessing=replace(model.preprocessing, hum="remove"))
    stream = Stream(RATE, 2, model=model)
    expected = icasep.apply(model, audio, RATE).sources
    assert compute_error_db(run_stream(stream, audio), expected) < -25
    assert "hum_removed" in get_diagnostic_codes(stream.summary()[0])


def test_clean_audio_is_unchanged():
    audio = np.float32(make_call().T)
    assert np.array_equal(preprocess_audio(audio, Settings(tracks=True), False), audio)
