"""`--skip-existing` preserves edited outputs and detects changed inputs."""

import json
import os
import shutil

import numpy as np
import pytest
from support import RATE, invoke_icasep, make_panned_scene, read_result, write_audio

import icasep
from icasep import Options, Settings
from icasep.jobs.manifest import add_checksums


@pytest.fixture
def mixture_path(tmp_path):
    return write_audio(tmp_path / "mix.wav", make_panned_scene()[0])


@pytest.fixture
def directory(mixture_path, tmp_path):
    icasep.separate_file(mixture_path, tmp_path / "out/mix")
    return tmp_path / "out/mix"


def resume_job(input_path, settings=None, progress=lambda stage, fraction: None, **options):
    options = Options(skip_existing=True, **options)
    output_root = input_path.parent / "out"
    (outcome,) = icasep.Batch(
        input_path, output_root, settings or Settings(), options, progress=progress
    )
    return outcome


def read_tree(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def edit_file(path):
    """Change one byte, but neither the size nor the modification time."""
    status, content = path.stat(), path.read_bytes()
    if path.suffix == ".json":
        path.write_bytes(content.replace(b'"good"', b'"poor"'))
    else:
        path.write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


def convert_to_legacy_result(directory):
    """Earlier releases stored no checksums, and kept the page's audio in hidden files."""
    report = read_result(directory)[1]
    del report["checksums"], report["input_checksums"]
    (directory / ".before_1.wav").write_bytes(b"RIFF")
    report["files"].append(".before_1.wav")
    (directory / "report.json").write_text(json.dumps(report))


def set_newer_than_report(path, directory):
    timestamp = (directory / "report.json").stat().st_mtime + 10
    os.utime(path, (timestamp, timestamp))


@pytest.mark.parametrize("name", ["source_1.wav", "activity.rttm", "report.json"])
@pytest.mark.parametrize("trigger", ["html", "save_model", "missing_file"])
def test_edited_output_is_preserved(trigger, name, mixture_path, directory, tmp_path):
    edit_file(directory / name)
    assert resume_job(mixture_path).status == "skipped"
    options = {"html": {"html": True}, "save_model": {"save_model": tmp_path / "model.npz"}}
    if trigger == "missing_file":
        (directory / "source_2.wav").unlink()
    original_tree, stages = read_tree(tmp_path), []
    outcome = resume_job(
        mixture_path, progress=lambda stage, _: stages.append(stage), **options.get(trigger, {})
    )
    assert f"{name} changed after icasep wrote it" in outcome.error
    assert read_tree(tmp_path) == original_tree and stages == []


def test_output_edited_during_run_is_preserved(mixture_path, directory):
    path = directory / "source_1.wav"
    outcome = resume_job(mixture_path, progress=lambda *_: path.write_text("edited"), html=True)
    assert outcome.status == "failed" and path.read_text() == "edited"


@pytest.mark.parametrize("name", ["report.html", "unseparated/channel_1.wav", "unseparated"])
def test_unlisted_file_with_output_name_is_preserved(name, mixture_path, directory):
    (directory / name).parent.mkdir(exist_ok=True)
    (directory / name).write_text("user data")
    outcome = resume_job(mixture_path, Settings(reference=1), html=True)
    assert outcome.status == "failed" and (directory / name).read_text() == "user data"


def test_replaced_input_is_rejected(mixture_path, directory):
    edit_file(mixture_path)
    original_tree = read_tree(directory)
    for html in (False, True):
        assert "mix.wav changed after the result" in resume_job(mixture_path, html=html).error
    assert read_tree(directory) == original_tree


def test_replaced_track_is_rejected(tmp_path):
    mixture, settings = make_panned_scene()[0], Settings(tracks=True, mixing="instant")
    paths = [write_audio(tmp_path / f"take/{index}.wav", mixture[:, index]) for index in range(2)]
    for expected in ("done", "skipped"):
        assert resume_job(tmp_path / "take", settings, align=False).status == expected
    edit_file(paths[1])
    assert "1.wav changed" in resume_job(tmp_path / "take", settings, align=False).error


def test_copy_with_new_timestamps_is_recognized(mixture_path, directory, tmp_path):
    copy_root = tmp_path / "copy"
    shutil.copytree(directory, copy_root / "out/mix", copy_function=shutil.copy)
    shutil.copy(mixture_path, copy_root)
    set_newer_than_report(copy_root / "out/mix/source_1.wav", copy_root / "out/mix")
    assert resume_job(copy_root / "mix.wav").status == "skipped"
    assert resume_job(copy_root / "mix.wav", html=True).status == "done"


def test_deleted_input_audio_is_restored_only_with_html(mixture_path, directory):
    assert resume_job(mixture_path, html=True).status == "done"
    shutil.rmtree(directory / "unseparated")
    assert resume_job(mixture_path).status == "skipped"
    assert resume_job(mixture_path, html=True).status == "done"


def test_report_without_diagnostics_is_recognized_and_replaceable(mixture_path, directory):
    report = read_result(directory)[1]
    del report["diagnostics"], report["checksums"]
    add_checksums(report, directory, set(report["files"]) - {"report.json"})
    (directory / "report.json").write_text(json.dumps(report))
    arguments = "separate", mixture_path, "-o", directory.parent
    process = invoke_icasep(*arguments, "--skip-existing", "--strict")
    assert process.returncode == 0 and read_result(directory)[1] == report
    assert invoke_icasep(*arguments, "--force").returncode == 0
    assert "diagnostics" in read_result(directory)[1]


def test_legacy_result_is_recognized_and_upgraded(mixture_path, directory):
    convert_to_legacy_result(directory)
    assert resume_job(mixture_path).verdict == "good"
    assert resume_job(mixture_path, html=True).status == "done"
    assert not (directory / ".before_1.wav").exists()


@pytest.mark.parametrize("name", ["mix.wav", "out/mix/source_1.wav"])
def test_legacy_result_detects_changes_by_timestamp(name, mixture_path, directory, tmp_path):
    convert_to_legacy_result(directory)
    set_newer_than_report(tmp_path / name, directory)
    assert f"{(tmp_path / name).name} changed" in resume_job(mixture_path, html=True).error


def test_strict_exit_status_includes_skipped_results(tmp_path):
    noise = np.random.default_rng(0).standard_normal((2 * RATE, 2)) @ [[0.1, 0.05], [0.03, 0.1]]
    write_audio(tmp_path / "noise.wav", noise)
    arguments = ["separate", "noise.wav", "--strict", "--skip-existing", "--json"]
    for expected in ("done", "skipped"):
        process = invoke_icasep(*arguments, cwd=tmp_path)
        line = json.loads(process.stdout)
        assert (process.returncode, line["status"], line["verdict"]) == (3, expected, "poor")
