"""Scenes, metrics and subprocess helpers shared by the tests."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, chdir
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import soundfile
import synth
from scipy.optimize import linear_sum_assignment

import icasep
from icasep.cli.main import main as run_cli
from icasep.signals import TERMINATION_SIGNALS

RATE = 16000
LOW_RATE = 8000  # for scenes that must last minutes
ROOT = Path(__file__).parent.parent
ICASEP = [sys.executable, "-m", "icasep"]
INTERRUPTED = -signal.SIGINT if os.name == "posix" else 0xC000013A  # the status after Ctrl-C
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a POSIX shell, signal or file")


def requires_programs(*programs):
    """Mark a test to be skipped if a program is missing. In CI it runs, and so fails."""
    missing = [program for program in programs if not shutil.which(program)]
    reason = f"not installed: {', '.join(missing)}"
    return pytest.mark.skipif(bool(missing) and "CI" not in os.environ, reason=reason)


def require_program(program):
    """Return the path of `program`. If it is missing, skip the test, or fail it in CI."""
    if path := shutil.which(program):
        return path
    if "CI" in os.environ:
        pytest.fail(f"not installed: {program}")
    pytest.skip(f"not installed: {program}")


def run_shell(script, directory):
    """Run a script as a user would, with icasep on the PATH."""
    if os.name != "posix":
        pytest.skip("needs a POSIX shell")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", "-e", "-o", "pipefail", "-c", script]
    env = os.environ | {"PATH": path}
    return subprocess.run(
        command, cwd=directory, env=env, input=b"", capture_output=True, timeout=300
    )


def run_icasep(*args, cwd=None, stdin=None, env=None):
    """Run icasep; stdout stays bytes and stderr becomes text."""
    command = [*ICASEP, *(arg if isinstance(arg, bytes) else str(arg) for arg in args)]
    env = os.environ | {"PYTHONIOENCODING": "utf-8"} | (env or {})
    process = subprocess.run(
        command, cwd=cwd, input=stdin or b"", env=env, capture_output=True, timeout=300
    )
    process.stderr = process.stderr.decode().replace(os.linesep, "\n")
    assert "Traceback" not in process.stderr and "has a bug" not in process.stderr, process.stderr
    return process


def invoke_icasep(*args, cwd="."):
    """`run_icasep` in this process, which saves the 0.3 s of startup.

    Use `run_icasep` to test stdin, signals, imports, or what a C library writes to stderr.
    """
    command = ["icasep", *map(str, args)]
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", "backslashreplace") for _ in range(2))
    with ExitStack() as stack:
        for number in TERMINATION_SIGNALS:
            stack.callback(signal.signal, number, signal.getsignal(number))
        stack.enter_context(chdir(cwd))
        stack.enter_context(patch.multiple(sys, argv=command, stdout=stdout, stderr=stderr))
        stack.enter_context(patch("icasep.cli.main.guard_standard_streams"))
        with pytest.raises(SystemExit) as raised:
            run_cli()
    stderr.seek(0)
    process = subprocess.CompletedProcess(
        command, raised.value.code, stdout.detach().getvalue(), stderr.read()
    )
    assert "has a bug" not in process.stderr, process.stderr
    return process


def wait_until(condition, timeout_seconds=120):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timeout after {timeout_seconds} s"
        time.sleep(0.001)


def run_ffmpeg(*args, stdin=b""):
    command = ["ffmpeg", "-v", "error", *map(str, args)]
    return subprocess.run(
        command, input=stdin, check=True, stdout=subprocess.PIPE, timeout=300
    ).stdout


@cache
def make_voices(source_count, seconds=4.0, rate=RATE, seed=0):
    """(sources, samples). The array is cached, so callers must not modify it."""
    pitches = np.geomspace(100, 230, source_count)
    return np.array(
        [
            synth.make_voice(100 * seed + index, seconds, rate, pitch)
            for index, pitch in enumerate(pitches)
        ]
    )


def make_panned_scene(source_count=2, seconds=4.0, channels=None, seed=0, rate=RATE):
    """A (samples, channels) mixture, and its (sources, samples, channels) images."""
    return synth.mix_images(
        synth.pan_sources(make_voices(source_count, seconds, rate, seed), seed, channels)
    )


def make_room_scene(source_count=2, seconds=10.0, channels=None, seed=0, rate=RATE, t60=0.15):
    sources = make_voices(source_count, seconds, rate, seed)
    return synth.mix_images(synth.simulate_room(sources, seed, rate, channels, t60))


def add_white_noise(mix, snr_db, seed=0):
    noise = np.random.default_rng(seed).standard_normal(mix.shape)
    return mix + noise * mix.std() * 10 ** (-snr_db / 20)


def compute_sdr(outputs, images):
    """Per source: the scale-invariant SDR in dB of its own output, at the best channel.

    Outputs are matched to sources one to one, and a source that gets none scores -300.
    """
    outputs = np.asarray(outputs, float) - np.mean(outputs, axis=0, dtype=float)
    images = images - images.mean(axis=1, keepdims=True)
    energies = (images**2).sum(axis=1)[..., None] * (outputs**2).sum(axis=0) + 1e-300
    explained = ((images.transpose(0, 2, 1) @ outputs) ** 2 / energies).max(axis=1)
    table = 10 * np.log10(explained / np.maximum(1 - explained, 1e-15) + 1e-30)
    scores, (rows, columns) = np.full(len(images), -300.0), linear_sum_assignment(-table)
    scores[rows] = table[rows, columns]
    return scores


def compute_sdr_improvement(outputs, mix, images):
    """Per source: `compute_sdr` of the outputs, minus that of its best input channel."""
    return compute_sdr(outputs, images) - [compute_sdr(mix, image[None])[0] for image in images]


@cache
def separate_room_scene():
    """The default result for `make_room_scene()`. It is cached, so callers must not modify it."""
    return icasep.separate(make_room_scene()[0], RATE)


def run_stream(stream, audio, block_size=None):
    """Process `audio` in blocks, or all at once, then flush. Return (samples, sources)."""
    starts = range(block_size, len(audio), block_size) if block_size else []
    blocks = [stream.process(block) for block in np.split(audio, list(starts))]
    return np.vstack([*blocks, stream.flush()])


def get_diagnostic_codes(report, severity=None):
    diagnostics = report["diagnostics"]
    return [each["code"] for each in diagnostics if severity in (None, each["severity"])]


def get_diagnostic_values(report, code):
    """Return the values of the first diagnostic with `code`, which must be present."""
    codes = get_diagnostic_codes(report)
    assert code in codes, f"expected {code} in {codes}"
    return report["diagnostics"][codes.index(code)]["values"]


def compute_error_db(actual, expected):
    """The error power relative to `expected`, in dB. Sensitive to level, polarity and delay."""
    return 10 * np.log10(np.sum((actual - expected) ** 2) / np.sum(expected**2) + 1e-30)


def write_audio(path, audio, rate=RATE, subtype="FLOAT", **kwargs):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, audio, rate, subtype, **kwargs)
    return path


def read_result(directory):
    """A result directory's (samples, sources) audio and its report."""
    report = json.loads(
        (Path(directory) / "report.json").read_text(), parse_constant=_reject_constant
    )
    audio = [soundfile.read(Path(directory) / source["file"])[0] for source in report["sources"]]
    return np.column_stack(audio), report


def _reject_constant(constant):
    raise AssertionError(f"{constant} is not valid JSON")
