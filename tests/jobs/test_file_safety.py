"""Destinations are validated before the fit, and inputs are checked for changes after it."""

import io
import os
import subprocess
lazy import resource

import numpy as np
import pytest
import soundfile
from support import ICASEP, make_panned_scene, posix_only, read_result, write_audio

import icasep
from icasep import Options
from icasep.jobs.job import SIDECAR_OPTIONS


@pytest.fixture
def mixture_path(tmp_path):
    return write_audio(tmp_path / "mix.wav", make_panned_scene()[0])


def fail_on_progress(stage, fraction):
    pytest.fail(f"the run reached the stage {stage!r}")


@pytest.mark.parametrize("option", SIDECAR_OPTIONS)
@pytest.mark.parametrize("name", ["take.wav", "take", "take.json"])
def test_sidecar_never_replaces_recording(option, name, mixture_path, tmp_path):
    target = mixture_path.copy(tmp_path / name)
    options = Options(force=True, **{option: target})
    with pytest.raises(icasep.OutputError, match=r"does not write audio|binary file"):
        icasep.separate_file(mixture_path, tmp_path / "out", options=options)
    with pytest.raises(icasep.OutputError, match=r"does not write audio|binary file"):
        icasep.separate_to_stream(mixture_path, io.BytesIO(), options=options)
    assert target.read_bytes() == mixture_path.read_bytes()


def test_force_replaces_sidecars_of_previous_run(mixture_path, tmp_path):
    options = Options(force=True, **{option: tmp_path / option for option in SIDECAR_OPTIONS})
    icasep.separate_file(mixture_path, tmp_path / "out", options=options)
    icasep.separate_file(mixture_path, tmp_path / "out", icasep.Settings(sources=1), options)
    assert icasep.load_model(options.save_model).sources == 1


@pytest.mark.parametrize("option", SIDECAR_OPTIONS)
@pytest.mark.parametrize(
    "name",
    [
        "out/unseparated/channel_1.wav",
        "out/unseparated",
        "out/report.html",
        "out/source_1.wav/file",
        "out",
        ".out.icasep-staging/icasep.lock",
        ".out.icasep-staging",
    ],
)
def test_sidecar_cannot_use_result_paths(option, name, mixture_path, tmp_path):
    options = Options(html=True, force=True, **{option: tmp_path / name})
    with pytest.raises(icasep.UsageError, match="conflicts with"):
        icasep.separate_file(mixture_path, tmp_path / "out", options=options)
    assert os.listdir(tmp_path) == ["mix.wav"]


@pytest.mark.parametrize("name", [".out.partial/take.wav", ".out.lock"])
def test_files_with_former_draft_and_lock_names_are_preserved(name, mixture_path, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("user data")
    icasep.separate_file(mixture_path, tmp_path / "out")
    assert (tmp_path / name).read_text() == "user data"


@pytest.mark.parametrize("name", [".out.icasep-staging/draft/take.wav", ".out.icasep-staging"])
def test_foreign_staging_directory_is_preserved(name, mixture_path, tmp_path):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("user data")
    with pytest.raises(icasep.OutputError, match="not created by icasep"):
        icasep.separate_file(mixture_path, tmp_path / "out", options=Options(force=True))
    assert (tmp_path / name).read_text() == "user data"


@pytest.mark.parametrize("option", ["output_directory", *SIDECAR_OPTIONS])
@pytest.mark.parametrize(
    "name", ["mix.wav/sub/file", pytest.param("new/" + "x" * 256, marks=posix_only, id="long")]
)
def test_unwritable_destination_fails_before_fit(option, name, mixture_path, tmp_path):
    paths = {"output_directory": tmp_path / "out"} | {option: tmp_path / name}
    output_directory, options = paths.pop("output_directory"), Options(**paths)
    with pytest.raises(icasep.OutputError, match="cannot write"):
        icasep.separate_file(
            mixture_path, output_directory, options=options, progress=fail_on_progress
        )
    assert os.listdir(tmp_path) == ["mix.wav"]


def test_unwritable_sidecar_fails_before_stream(mixture_path):
    output, options = io.BytesIO(), Options(live=True, report=mixture_path / "report.json")
    with pytest.raises(icasep.OutputError, match="cannot write"):
        icasep.separate_to_stream(mixture_path, output, options=options)
    assert output.getvalue() == b""


@posix_only
def test_read_only_stream_fails_before_fit(mixture_path, tmp_path):
    (tmp_path / "out").touch()
    with (tmp_path / "out").open("rb") as output, pytest.raises(icasep.OutputError):
        icasep.separate_to_stream(mixture_path, output, progress=fail_on_progress)


@pytest.mark.parametrize("to_stream", [False, True])
def test_input_rewritten_during_run_is_error(to_stream, mixture_path, tmp_path):
    def rewrite_input(stage, fraction):
        if stage == "writing":
            with mixture_path.open("r+b") as file:
                file.seek(1000)
                file.write(bytes(4000))

    with pytest.raises(icasep.InputError, match="changed while it was being read"):
        if to_stream:
            icasep.separate_to_stream(mixture_path, io.BytesIO(), progress=rewrite_input)
        else:
            icasep.separate_file(mixture_path, tmp_path / "out", progress=rewrite_input)
    assert os.listdir(tmp_path) == ["mix.wav"]


@posix_only
def test_input_renamed_and_extended_during_run_is_accepted(mixture_path, tmp_path):
    def move_input(stage, fraction):
        if stage == "writing" and mixture_path.exists():
            with mixture_path.rename(tmp_path / "moved.wav").open("ab") as file:
                file.write(bytes(100))

    icasep.separate_file(mixture_path, tmp_path / "expected")
    icasep.separate_file(mixture_path, tmp_path / "out", progress=move_input)
    assert np.array_equal(read_result(tmp_path / "out")[0], read_result(tmp_path / "expected")[0])


@posix_only
@pytest.mark.parametrize(
    "arguments",
    ["separate -", "separate mix.flac", "separate --tracks 0.wav 1.wav", "mix 0.wav 1.wav"],
)
@pytest.mark.parametrize("limit_bytes", [5000, 250_000])
def test_full_temporary_directory_is_reported(arguments, limit_bytes, mixture_path, tmp_path):
    """A file size limit fails the same writes as a full disk."""
    mixture, rate = soundfile.read(mixture_path)
    write_audio(tmp_path / "mix.flac", mixture, subtype="PCM_24")
    write_audio(tmp_path / "0.wav", mixture[:, 0], rate)
    write_audio(tmp_path / "1.wav", mixture[::2, 1], rate // 2)
    process = subprocess.run(
        [*ICASEP, *arguments.split()],
        cwd=tmp_path,
        input=mixture_path.read_bytes(),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes)),
        capture_output=True,
        timeout=120,
    )
    (line,) = process.stderr.decode().splitlines()
    assert process.returncode == 1 and "TMPDIR" in line and "bug" not in line
