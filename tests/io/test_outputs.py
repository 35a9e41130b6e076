"""Sample formats, metadata, and the preservation of existing files when a write fails."""

import io
import json
import os
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import (
    ICASEP,
    RATE,
    get_diagnostic_codes,
    invoke_icasep,
    make_panned_scene,
    posix_only,
    read_result,
    requires_programs,
    run_icasep,
    run_shell,
    wait_until,
    write_audio,
)
from wavinfo import WavInfoReader

import icasep
from icasep import Layout, Options, Settings
from icasep.io.opening import open_input
from icasep.io.outputs import OutputFile, WavStream, write_output_files
from icasep.io.wav_writing import build_wav_header, pack_chunk


@pytest.fixture
def mixture_path(tmp_path):
    return write_audio(tmp_path / "mix.wav", make_panned_scene(3)[0][:-1], subtype="PCM_24")


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(("sample_format", "bits"), [("pcm16", 16), ("pcm24", 24), ("same", 24)])
def test_integer_samples_are_rounded(sample_format, bits, mixture_path, tmp_path):
    icasep.separate_file(mixture_path, tmp_path / "float")
    icasep.separate_file(mixture_path, tmp_path / "integer", options=Options(format=sample_format))
    exact, (rounded, report) = read_result(tmp_path / "float")[0], read_result(tmp_path / "integer")
    assert soundfile.info(tmp_path / "integer/source_1.wav").subtype == f"PCM_{bits}"
    assert np.abs(rounded - exact).max() <= 2.0**-bits
    assert report["gain_db"] == 0


def test_shared_gain_prevents_clipping_and_is_reported(tmp_path):
    loud = write_audio(tmp_path / "loud.wav", 6 * make_panned_scene()[0])
    icasep.separate_file(loud, tmp_path / "float")
    icasep.separate_file(loud, tmp_path / "integer", options=Options(format="pcm16"))
    exact, (rounded, report) = read_result(tmp_path / "float")[0], read_result(tmp_path / "integer")
    assert report["gain_db"] < -6 and "outputs_attenuated" in get_diagnostic_codes(report)
    assert np.abs(rounded - exact * 10 ** (report["gain_db"] / 20)).max() <= 1e-3
    assert np.abs(rounded).max() > 0.999


def test_output_over_4_gib_is_rf64(tmp_path):
    samples, path = (1 << 30) + 7, tmp_path / "sparse.wav"
    header = build_wav_header(Layout("f32le", RATE, 1), samples)
    path.write_bytes(header)
    os.truncate(path, len(header) + 4 * samples)
    info = soundfile.info(path)
    assert (info.format, info.frames) == ("RF64", samples)
    with open_input(path) as source:
        assert source.recording.sample_count == samples


def test_metadata_is_copied_with_updated_tracks(tmp_path):
    images = make_panned_scene()[1][..., :1] * np.array([[[1, 0.3]], [[0.2, 1]]])
    path = write_audio(tmp_path / "take.wav", images.sum(axis=0) / 2, subtype="PCM_16")
    description = b"sSCENE=12A\r\nsTRK3=Boom\r\nsTRK4=Lav\r\n"
    bext = struct.pack("<256s32s32s10s8sQH254x", description, b"Rec", b"", b"", b"", 1 << 33, 2)
    tracks = b"".join(
        b"<TRACK><CHANNEL_INDEX>%d</CHANNEL_INDEX><INTERLEAVE_INDEX>%d</INTERLEAVE_INDEX>"
        b"<NAME>%s</NAME></TRACK>" % (k + 2, k, name)
        for k, name in ((1, b"Boom"), (2, b"Lav"))
    )
    ixml = b"<BWFXML><SCENE>12A</SCENE><TAKE>3</TAKE><TRACK_LIST><TRACK_COUNT>2</TRACK_COUNT>"
    ixml += tracks + b"</TRACK_LIST></BWFXML>"
    guano, info = b"GUANO|Version: 1.0\nMake: Bat", b"INFO" + pack_chunk(b"IART", b"Someone\0")
    extra = [(b"bext", bext), (b"iXML", ixml), (b"guan", guano), (b"LIST", info)]
    path.write_bytes(path.read_bytes() + b"".join(pack_chunk(*chunk) for chunk in extra))
    icasep.separate_file(path, tmp_path / "out")
    second = WavInfoReader(tmp_path / "out/source_2.wav")
    assert second.bext.time_reference == 1 << 33
    assert second.bext.description.split() == ["sSCENE=12A", "sTRK1=Lav"]
    assert (second.ixml.scene, second.ixml.take, second.info.artist) == ("12A", "3", "Someone")
    assert [(track.interleave_index, track.name) for track in second.ixml.track_list] == [
        ("1", "Lav")
    ]
    assert guano in (tmp_path / "out/source_2.wav").read_bytes()


def test_existing_result_requires_force(mixture_path, tmp_path):
    invoke_icasep("separate", mixture_path, "-o", tmp_path)
    original_content = read_directory(tmp_path / "mix")
    process = invoke_icasep("separate", mixture_path, "-o", tmp_path, "--sources", 2)
    assert process.returncode == 1 and "--force" in process.stderr
    assert read_directory(tmp_path / "mix") == original_content


def test_force_removes_only_listed_files(mixture_path, tmp_path):
    directory = tmp_path / "out"
    icasep.separate_file(mixture_path, directory)
    (directory / "notes.txt").write_text("user data")
    (directory / "source_9.wav").write_text("user data")
    icasep.separate_file(mixture_path, directory, Settings(sources=2), Options(force=True))
    assert set(read_directory(directory)) == {
        *("notes.txt", "source_9.wav"),
        *("source_1.wav", "source_2.wav", "residual.wav", "activity.rttm", "report.json"),
        "labels.txt",
    }


def test_input_is_never_overwritten(mixture_path, tmp_path):
    input_path = tmp_path / "source_1.wav"
    input_path.write_bytes(mixture_path.read_bytes())
    for options in (Options(force=True), Options(force=True, report=input_path)):
        with pytest.raises(icasep.IcasepError, match=r"is an input|conflicts with"):
            icasep.separate_file(input_path, tmp_path, options=options)
    with pytest.raises(icasep.OutputError, match="is an input"):
        icasep.separate_file(
            mixture_path, tmp_path / "out", options=Options(force=True, save_model=mixture_path)
        )
    assert input_path.read_bytes() == mixture_path.read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("- --report mix.wav < mix.wav", 1),
        ("- -o - --save-model mix.wav < mix.wav", 1),
        ("- -o - < mix.wav 1<> mix.wav", 1),
        ("mix.wav --report /dev/stdout >> mix.wav", 1),
        ("mix.wav -o - --report w.wav > w.wav", 2),
        ("mix.wav -o - --report /dev/stdout", 2),
    ],
)
def test_path_conflicts_are_detected_through_redirections(
    arguments, status, mixture_path, tmp_path
):
    original_content = mixture_path.read_bytes()
    process = run_shell(f"icasep separate --force {arguments}", tmp_path)
    assert (process.returncode, process.stdout, len(process.stderr.splitlines())) == (
        status,
        b"",
        1,
    )
    assert mixture_path.read_bytes() == original_content


def test_report_can_be_written_to_redirected_stdout(mixture_path, tmp_path):
    run_shell("{ echo first; icasep separate mix.wav --report /dev/stdout; } > f", tmp_path)
    first, report = (tmp_path / "f").read_text().split("\n", 1)
    assert (first, json.loads(report)["verdict"]) == ("first", "good")


@posix_only
def test_write_error_is_reported_and_preserves_previous_result(mixture_path, tmp_path):
    import resource

    invoke_icasep("separate", mixture_path, "-o", tmp_path / "out")
    original_content = read_directory(tmp_path / "out/mix")
    process = subprocess.run(
        [*ICASEP, "separate", mixture_path, "-o", tmp_path / "out", "--force"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        capture_output=True,
        text=True,
    )
    assert process.returncode == 1 and "File too large" in process.stderr
    assert os.listdir(tmp_path / "out") == ["mix"]
    assert read_directory(tmp_path / "out/mix") == original_content


@pytest.mark.parametrize("method_name", [pytest.param("terminate", marks=posix_only), "kill"])
def test_termination_during_write_preserves_previous_result(method_name, mixture_path, tmp_path):
    output_root = tmp_path / "out"
    invoke_icasep("separate", mixture_path, "-o", output_root)
    original_content = read_directory(output_root / "mix")
    write_audio(
        mixture_path,
        np.tile(make_panned_scene(3)[0].astype(np.float32), (200, 1)),
        subtype="PCM_16",
    )
    command = [*ICASEP, "separate", mixture_path, "-o", output_root, "--force"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as process:
        wait_until((output_root / ".mix.icasep-staging/draft/source_1.wav").exists)
        getattr(process, method_name)()
        assert process.wait(60) != 0 and process.stderr.read() == b""
    assert read_directory(output_root / "mix") == original_content
    if method_name == "kill":
        assert run_icasep("separate", mixture_path, "-o", output_root, "--force").returncode == 0
    assert os.listdir(output_root) == ["mix"]


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("while_writing", [False, True])
def test_one_of_two_concurrent_runs_fails(while_writing, force, mixture_path, tmp_path):
    output_root, concurrent_runs = tmp_path / "out", []

    def start_concurrent_run(stage, fraction):
        if not concurrent_runs and (stage == "writing") == while_writing:
            concurrent_runs.append(
                run_icasep("separate", mixture_path, "-o", output_root, "--sources", 2)
            )

    job = (
        mixture_path,
        output_root / "mix",
        Settings(),
        Options(force=force),
        start_concurrent_run,
    )
    if while_writing:
        icasep.separate_file(*job)
        assert (
            concurrent_runs[0].returncode == 1
            and "another icasep is writing" in concurrent_runs[0].stderr
        )
    else:
        with pytest.raises(icasep.OutputError, match="another icasep wrote"):
            icasep.separate_file(*job)
        assert concurrent_runs[0].returncode == 0
    assert read_result(output_root / "mix")[0].shape[1] == (3 if while_writing else 2)
    assert os.listdir(output_root) == ["mix"]


def test_failed_rename_rolls_back(mixture_path, tmp_path, monkeypatch):
    """Windows refuses to rename a file that an editor has open."""
    icasep.separate_file(mixture_path, tmp_path / "out")
    original_content, rename = read_directory(tmp_path / "out"), Path.rename

    def fail_rename(path, target):
        if path.name == "source_2.wav":
            raise PermissionError(13, "in use")
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", fail_rename)
    with pytest.raises(icasep.OutputError, match="in use"):
        icasep.separate_file(
            mixture_path, tmp_path / "out", Settings(sources=2), Options(force=True)
        )
    assert read_directory(tmp_path / "out") == original_content


@pytest.mark.parametrize("encoding", ["f32le", "s16le"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_writers_reject_nonfinite_samples(value, encoding, tmp_path):
    layout, block, file = Layout(encoding, RATE, 1), np.array([[0, value]], "f4"), io.BytesIO()
    with pytest.raises(icasep.OutputError, match="NaN or Inf"):
        write_output_files([OutputFile(tmp_path / "a.wav", slice(1), layout, [])], 2, [block])
    with pytest.raises(icasep.OutputError, match="NaN or Inf"):
        WavStream(file, layout, None).write(block)
    assert file.getvalue() == b""


def test_stream_can_be_appended_to_file(mixture_path, tmp_path):
    (tmp_path / "a").write_bytes(b"prefix")
    with (tmp_path / "a").open("ab") as file:
        icasep.separate_to_stream(mixture_path, file, options=Options(lookahead=5))
    header = b"prefix" + build_wav_header(Layout("f32le", RATE, 3), None)
    data = (tmp_path / "a").read_bytes()
    assert data.startswith(header) and len(data) - len(header) == 12 * (4 * RATE - 1)


def test_identity_and_loudness_metadata_is_cleared(mixture_path, tmp_path):
    bext = struct.pack("<256s32s32s18xQH64s190x", b"", b"Rec", b"stale", 7, 1, b"stale")
    tags = (
        b"BWF_UMID",
        b"BWF_ORIGINATOR_REFERENCE",
        b"BWF_LOUDNESS_VALUE",
        b"BWF_MAX_TRUE_PEAK_LEVEL",
    )
    ixml = b"".join(b"<%s>stale</%s>" % (tag, tag) for tag in tags)
    ixml = b"<BWFXML><TAKE>3</TAKE><BEXT>%s</BEXT></BWFXML>" % ixml
    mixture_path.write_bytes(
        mixture_path.read_bytes() + b"\0" + pack_chunk(b"bext", bext) + pack_chunk(b"iXML", ixml)
    )
    icasep.separate_file(mixture_path, tmp_path / "out")
    output = WavInfoReader(tmp_path / "out/source_1.wav")
    assert (output.bext.originator, output.ixml.take) == ("Rec", "3")
    assert b"stale" not in (tmp_path / "out/source_1.wav").read_bytes()


@requires_programs("sox")
@pytest.mark.parametrize("channels", [1, 2, 5])
def test_float_wav_has_fact_chunk_and_no_sox_warning(channels, tmp_path):
    output_file = OutputFile(tmp_path / "a.wav", slice(None), Layout("f32le", RATE, channels), [])
    write_output_files([output_file], 99, [np.zeros((channels, 99), "f4")])
    assert pack_chunk(b"fact", struct.pack("<I", 99)) in output_file.path.read_bytes()
    process = subprocess.run(["sox", output_file.path, "-n"], capture_output=True)
    assert (process.returncode, process.stderr) == (0, b"")
