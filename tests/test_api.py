"""Argument types and validation in the Python API."""

import io

import numpy as np
import pytest
import soundfile
from support import RATE, compute_sdr, make_panned_scene, write_audio

import icasep
from icasep import Layout, Options, Settings


def test_batch_accepts_single_path(tmp_path):
    write_audio(tmp_path / "takes/a.wav", make_panned_scene()[0])
    (outcome,) = icasep.Batch(f"{tmp_path}/takes/", tmp_path / "out")
    assert (outcome.status, outcome.output) == ("done", tmp_path / "out/a")


@pytest.mark.parametrize("lookahead", [None, 5])
def test_stream_writes_to_bytes_io(lookahead, tmp_path):
    (mixture, images), output = make_panned_scene(), io.BytesIO()
    path = write_audio(tmp_path / "a.wav", mixture)
    icasep.separate_to_stream(path, output, options=Options(lookahead=lookahead))
    assert compute_sdr(soundfile.read(io.BytesIO(output.getvalue()))[0], images).min() > 45


def test_settings_accept_numpy_values_and_lists():
    settings = Settings(sources=np.int64(2), channels=np.arange(1, 3), lags=[1, 2], method="sobi")
    assert settings == Settings(sources=2, channels=(1, 2), lags=(1, 2), method="sobi")


INVALID_CALLS = {
    "int64": lambda mixture: icasep.separate((32767 * mixture).astype(np.int64), RATE),
    "sources takes int": lambda mixture: Settings(sources=2.0),
    "channels takes a sequence": lambda mixture: Settings(channels="1,2"),
    "window takes float": lambda mixture: Settings(window="0.5"),
    "known encoding": lambda mixture: Options(raw=Layout("int16", RATE, 2)),
    "expected icasep.Settings": lambda mixture: icasep.separate(mixture, RATE, {"sources": 2}),
    "inputs is empty": lambda mixture: icasep.separate_file([], "out"),
    "list of inputs": lambda mixture: icasep.Batch([], "out", Settings(tracks=True)),
    "expected a path": lambda mixture: icasep.separate_file(mixture, "out"),
    "for streams": lambda mixture: icasep.separate_file("a.wav", "out", options=Options(live=True)),
    "jobs must be": lambda mixture: icasep.Batch("a.wav", "out", jobs=-1),
    "binary file": lambda mixture: icasep.separate_to_stream("a.wav", "out.wav"),
    "load_model": lambda mixture: icasep.apply("x.model", mixture, RATE),
    "Hz, not None": lambda mixture: icasep.separate(mixture, None),
    "rate must be an integer": lambda mixture: icasep.Stream(None, 2),
}


@pytest.mark.parametrize("message", INVALID_CALLS)
def test_error_names_invalid_argument(message):
    with pytest.raises((icasep.UsageError, icasep.InputError), match=message):
        INVALID_CALLS[message](make_panned_scene()[0])
