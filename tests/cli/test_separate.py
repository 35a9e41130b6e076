"""`icasep separate` on one file, as a user runs it."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from support import (
    ICASEP,
    INTERRUPTED,
    RATE,
    ROOT,
    compute_error_db,
    compute_sdr,
    invoke_icasep,
    make_panned_scene,
    posix_only,
    read_result,
    run_icasep,
    run_shell,
    write_audio,
)


@pytest.fixture
def mixture_path(tmp_path):
    return write_audio(tmp_path / "mix.wav", make_panned_scene()[0], subtype="PCM_16")


def test_writes_source_files_and_report(mixture_path, tmp_path):
    process = run_icasep("separate", "mix.wav", cwd=tmp_path)
    directory = tmp_path / "separated" / "mix"
    audio, report = read_result(directory)
    assert (process.returncode, process.stdout) == (0, b"")
    assert sorted(os.listdir(directory)) == [
        "activity.rttm",
        "labels.txt",
        "report.json",
        "source_1.wav",
        "source_2.wav",
    ]
    assert os.listdir(directory.parent) == ["mix"]
    assert compute_sdr(audio, make_panned_scene()[1]).min() > 55
    info = soundfile.info(directory / "source_1.wav")
    assert (info.samplerate, info.frames, info.subtype) == (RATE, 4 * RATE, "FLOAT")
    assert report["format_version"] == 1
    levels = [source["level_db"] for source in report["sources"]]
    assert levels == pytest.approx(10 * np.log10((audio**2).mean(axis=0)), abs=0.01)
    assert process.stderr.startswith("good: ")
    assert "source_2.wav" in process.stderr and "kurtosis" in process.stderr


@pytest.mark.parametrize(
    ("name", "count"), [("two_voices", 2), ("voices_hum_noise", 4), ("band", 3), ("room", 2)]
)
def test_bundled_samples_separate(name, count, tmp_path):
    line = json.loads(
        run_icasep("separate", ROOT / f"samples/{name}.wav", "-o", tmp_path, "--json").stdout
    )
    assert (line["status"], line["verdict"], len(line["sources"])) == ("done", "good", count)


def make_invalid_inputs():
    mixture = make_panned_scene()[0]
    return {
        "mono": (mixture[:, :1], "mono"),
        "one track": (mixture[:, :1], "--tracks"),
        "silent": (np.zeros((RATE, 2)), "silent"),
        "constant": (np.full((RATE, 2), [0.25, -0.1]), "silent"),
        "identical": (mixture[:, [0, 0]], "identical"),
        "one live": (mixture * [0, 1], "only channel 2"),
        "50 ms": (mixture[: RATE // 20], "too short: 50 ms"),
        "no frames": (mixture[:0], "empty"),
        "all NaN": (mixture * np.nan, "NaN"),
        "65 channels": (np.tile(mixture[:2000, :1], 65), "the limit is 64"),
        "missing": (None, "No such file"),
        "no bytes": (b"", "empty"),
        "text": (b"not audio at all\n" * 99, "not "),
        "truncated header": (b"RIFF\0\0\0\0WAVEfmt \x10\0\0\0\1\0", "header is truncated"),
    }


@pytest.mark.parametrize("case", make_invalid_inputs())
def test_invalid_input_prints_one_line_and_writes_nothing(case, tmp_path):
    content, message = make_invalid_inputs()[case]
    if isinstance(content, bytes):
        (tmp_path / "bad.wav").write_bytes(content)
    elif content is not None:
        write_audio(tmp_path / "bad.wav", content)
    process = run_icasep("separate", "bad.wav", cwd=tmp_path)
    assert process.returncode == 1
    (line,) = process.stderr.splitlines()
    assert line.startswith("error: bad.wav: ") and message in line
    assert not (tmp_path / "separated").exists()


@pytest.mark.parametrize(
    "options",
    [
        "--sources 0",
        "--channels 1",
        "--streams 0",
        "--channels one,two",
        "--channels 1,2 --reference 3",
        "--method nothing",
        "--mixing instant --window 0.5",
        "--mixing room --no-refine",
        "--window 512",
        "--force --skip-existing",
        "--quiet --verbose",
        "--live",
        "-o - --json",
        "-o - --live --lookahead 5",
        "--raw-format s16le",
        "--model m.npz --sources 2",
        "--report -",
        "--save-model -",
        "-o out.wav",
        "--name {take}_{n}",
        "--name {n",
        "--name {n.real}",
        "--name {input}",
        "--name {track}",
        "--name ../{n}",
        "--name .{n}",
        "--name {n}.wav",
        "-o - --name take_{n}",
        "-o - --format flac",
        "--tracks .",
    ],
)
def test_invalid_options_are_usage_errors(options, mixture_path, tmp_path):
    process = invoke_icasep("separate", mixture_path, *options.split(), cwd=tmp_path)
    assert (process.returncode, process.stdout) == (2, b"")
    assert len(process.stderr.splitlines()) == 1


def test_strict_exits_3_on_poor_verdict(tmp_path):
    noise = np.random.default_rng(0).standard_normal((4 * RATE, 2)) @ [[0.1, 0.05], [0.03, 0.1]]
    write_audio(tmp_path / "noise.wav", noise)
    assert invoke_icasep("separate", "noise.wav", "--quiet", cwd=tmp_path).returncode == 0
    process = run_icasep("separate", "noise.wav", "--strict", "--quiet", "--force", cwd=tmp_path)
    assert (process.returncode, process.stderr) == (3, "")


@pytest.mark.parametrize(
    "name",
    [
        b"my take [a].WAV",
        "запись 日本.wav".encode(),
        b"-dash.wav",
        pytest.param(b"caf\xe9.wav", marks=posix_only),
        pytest.param(b"\x1b[31m.wav", marks=posix_only),
    ],
)
def test_special_characters_in_names_are_supported_and_escaped(name, mixture_path, tmp_path):
    os.rename(os.fsencode(mixture_path), os.fsencode(tmp_path) + b"/" + name)
    process = run_icasep("separate", "--json", "--", os.fsdecode(name), cwd=tmp_path)
    stem = os.fsdecode(name[:-4])
    assert (tmp_path / "separated" / stem / "source_2.wav").exists()
    assert json.loads(process.stdout)["input"] == os.fsdecode(name)
    assert "\x1b" not in process.stderr
    assert stem in process.stderr or "\\x" in process.stderr


def test_sources_and_residual_sum_to_reference(tmp_path):
    mixture = make_panned_scene(2, channels=3)[0]
    mixture = mixture + 1e-3 * np.random.default_rng(0).standard_normal(mixture.shape)
    invoke_icasep(
        "separate", write_audio(tmp_path / "mix.wav", mixture), "-o", tmp_path, "--reference", 3
    )
    audio, report = read_result(tmp_path / "mix")
    residual = soundfile.read(tmp_path / "mix" / report["residual"]["file"])[0]
    assert compute_error_db(audio.sum(axis=1) + residual, mixture[:, 2]) < -100


def test_report_size_is_independent_of_duration(tmp_path):
    sizes = []
    for repeats in (10, 100):
        long = write_audio(
            tmp_path / f"{repeats}.wav", np.tile(make_panned_scene()[0], (repeats, 1))
        )
        invoke_icasep("separate", long, "-o", tmp_path)
        sizes.append((tmp_path / str(repeats) / "report.json").stat().st_size)
    assert sizes[1] < 1.2 * sizes[0]


@posix_only
def test_audio_is_not_written_to_terminal(mixture_path):
    leader, follower = os.openpty()
    command = [*ICASEP, "separate", mixture_path, "-o", "-"]
    process = subprocess.run(
        command, stdout=follower, stderr=subprocess.PIPE, text=True, timeout=60
    )
    os.close(leader), os.close(follower)
    assert process.returncode == 2 and "terminal" in process.stderr


@pytest.mark.parametrize(
    ("arguments", "module_name"),
    [
        ("--help", "numpy"),
        ("separate --help", "numpy"),
        ("separate MIX", "scipy"),
        ("separate MIX", " av."),
    ],
)
def test_slow_imports_are_lazy(arguments, module_name, mixture_path, tmp_path):
    command = [
        sys.executable,
        "-X",
        "importtime",
        *ICASEP[1:],
        *arguments.replace("MIX", str(mixture_path)).split(),
    ]
    process = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, check=True)
    assert "typer" in process.stderr and module_name not in process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("separate mix.wav -o - >&-", "cannot write"),
        ("separate mix.wav --json >&-", "cannot write to stdout"),
        ("separate mix.wav --json >/dev/full", "No space left"),
        ("methods >/dev/full", "No space left"),
        ("--help >/dev/full", "No space left"),
        ("separate - <&-", "standard input is closed"),
    ],
)
def test_closed_or_full_standard_stream_prints_one_line(arguments, message, mixture_path, tmp_path):
    process = run_shell(f"icasep {arguments}", tmp_path)
    (line,) = process.stderr.decode().splitlines()
    assert process.returncode == 1 and message in line and "bug" not in line


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "<&- 2>&-"])
def test_run_succeeds_without_stderr(redirection, mixture_path, tmp_path):
    process = run_shell(f"icasep separate mix.wav -o - {redirection}", tmp_path)
    assert (process.returncode, process.stdout) == (
        0,
        run_icasep("separate", mixture_path, "-o", "-").stdout,
    )


SIGINT_SCRIPT = """
import signal, sys
def raise_sigint(frame, event, _):
    if event == "call" and {}:
        sys.setprofile(None)
        signal.raise_signal(signal.SIGINT)
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.setprofile(raise_sigint)
from icasep.__main__ import main
main()
"""


@pytest.mark.parametrize(
    ("trigger_condition", "subtype"),
    [
        pytest.param("frame.f_globals.get('__name__') == 'typer'", "PCM_16", marks=posix_only),
        ("frame.f_globals.get('__name__') == 'numpy'", "PCM_16"),
        ("frame.f_code.co_name == '_encode_jpeg_url'", "PCM_16"),
        ("frame.f_code.co_name == 'vio_read'", "ALAW"),
        ("frame.f_code.co_name == '_add_frame'", "IMA_ADPCM"),
        ("frame.f_code.co_qualname == 'open_container.<locals>.seek'", "IMA_ADPCM"),
    ],
)
def test_sigint_in_import_or_callback_exits_silently(trigger_condition, subtype, tmp_path):
    mixture_path = write_audio(tmp_path / "mix.wav", make_panned_scene()[0][:RATE], subtype=subtype)
    command = [
        sys.executable,
        "-c",
        SIGINT_SCRIPT.format(trigger_condition),
        "separate",
        mixture_path,
        "--html",
    ]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert (process.returncode, process.stderr) == (INTERRUPTED, b"")
    assert not (tmp_path / "separated/mix").exists()
