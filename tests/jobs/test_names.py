"""`--name`, and track directories."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from support import (
    invoke_icasep,
    make_panned_scene,
    make_voices,
    posix_only,
    read_result,
    run_icasep,
    write_audio,
)

import icasep
from icasep import Options, Settings
from icasep.io.wav_writing import pack_chunk

TRACK_SETTINGS = Settings(tracks=True, mixing="instant")
TRACK_NAME_OPTIONS = Options(name="{track}")


def make_track_mixture(count):
    return make_voices(count).T @ np.where(np.eye(count), 0.05, 0.01)


def write_tracks(directory, *names):
    audio = make_track_mixture(len(names)).T
    return [write_audio(directory / name, track) for name, track in zip(names, audio, strict=True)]


def get_source_files(report):
    return [source["file"] for source in report["sources"]]


def test_track_names_appear_in_all_result_files(tmp_path):
    paths = write_tracks(tmp_path, "host.wav", "guest #2.wav")
    run_icasep("separate", "--tracks", *paths, "--name", "{track}", "--html", cwd=tmp_path)
    directory = tmp_path / "separated/host"
    assert get_source_files(read_result(directory)[1]) == ["host.wav", "guest #2.wav"]
    speakers = {line.split()[7] for line in (directory / "activity.rttm").read_text().splitlines()}
    assert speakers == {"host", "guest_#2"}
    assert 'href="guest%20%232.wav"' in (directory / "report.html").read_text("utf-8")
    scores = icasep.score_files(directory, paths)
    assert [Path(score.output).name for score in scores.sources] == ["host.wav", "guest #2.wav"]


def test_templated_flac_outputs_are_recognized_as_results(tmp_path):
    write_audio(tmp_path / "mix.wav", make_panned_scene()[0])
    arguments = ["separate", ".", "--name", "{input}-{n:02}", "--format", "flac", "--json"]
    assert get_source_files(json.loads(invoke_icasep(*arguments, cwd=tmp_path).stdout)) == [
        "mix-01.flac",
        "mix-02.flac",
    ]
    assert (
        json.loads(invoke_icasep(*arguments, "--skip-existing", cwd=tmp_path).stdout)["status"]
        == "skipped"
    )
    invoke_icasep("separate", ".", "--force", cwd=tmp_path)
    assert not list(tmp_path.rglob("*.flac"))


@pytest.mark.parametrize(
    ("input_names", "expected"),
    [
        (["a/take.wav", "b/TAKE.wav"], ["take_1.wav", "TAKE_2.wav"]),
        (["a b.wav", "a_b.wav"], ["a b_1.wav", "a_b_2.wav"]),
    ],
)
def test_duplicate_track_stems_are_numbered(input_names, expected, tmp_path):
    report = icasep.separate_file(
        write_tracks(tmp_path, *input_names), tmp_path / "out", TRACK_SETTINGS, TRACK_NAME_OPTIONS
    )
    assert get_source_files(report) == expected


def test_stereo_file_is_two_tracks(tmp_path):
    paths = [
        write_audio(tmp_path / "duo.wav", make_track_mixture(3)[:, :2]),
        write_audio(tmp_path / "b.wav", make_track_mixture(3)[:, 2]),
    ]
    report = icasep.separate_file(paths, tmp_path / "out", TRACK_SETTINGS, TRACK_NAME_OPTIONS)
    assert get_source_files(report) == ["duo_1.wav", "duo_2.wav", "b.wav"]


TRACK_XML = b"<TRACK><INTERLEAVE_INDEX>%d</INTERLEAVE_INDEX><NAME>%s</NAME></TRACK>"


@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [
        (b"iXML", TRACK_XML % (2, b"Lav") + TRACK_XML % (1, b"Q&amp;A"), ["Q&A", "Lav"]),
        (b"iXML", TRACK_XML % (1, b"../a\\b\x1b:") + TRACK_XML % (2, b"AUX"), ["_a_b__", "AUX_"]),
        (b"iXML", TRACK_XML % (1, b"Caf\xe9") + TRACK_XML % (2, b".."), ["Caf\xe9", "poly_2"]),
        (b"bext", b"sTRK3=Boom\r\nsTRK4=Boom\r\n".ljust(602, b"\0"), ["Boom_1", "Boom_2"]),
    ],
    ids=["plain", "unsafe", "latin-1", "bext"],
)
def test_polyphonic_file_uses_recorder_track_names(name, body, expected, tmp_path):
    path = write_audio(tmp_path / "poly.wav", make_track_mixture(2))
    path.write_bytes(path.read_bytes() + pack_chunk(name, body))
    report = icasep.separate_file(path, tmp_path / "out", TRACK_SETTINGS, TRACK_NAME_OPTIONS)
    assert get_source_files(report) == [f"{stem}.wav" for stem in expected]


@pytest.mark.parametrize(
    ("names", "directory", "force", "message"),
    [
        (["a.wav", "Residual.wav"], "out", False, "the residual"),
        (["a.wav", "b.wav"], ".", True, "is an input"),
        (["in/a.wav", "in/mine.wav"], ".", False, "mine.wav exists"),
        (["a.wav", "a_1.wav", "in/a.wav"], "out", False, "two outputs"),
    ],
)
def test_name_collision_is_rejected_before_fit(names, directory, force, message, tmp_path):
    paths, stages = write_tracks(tmp_path, *names), []
    (tmp_path / "mine.wav").write_text("mine")
    options = Options(name="{track}", force=force)
    with pytest.raises(icasep.OutputError, match=message):
        icasep.separate_file(
            paths, tmp_path / directory, TRACK_SETTINGS, options, lambda *s: stages.append(s)
        )
    assert stages == []


def test_force_renames_outputs_without_mixing_them_up(tmp_path):
    paths, directory = write_tracks(tmp_path, "a.wav", "old-x-a.wav"), tmp_path / "out"
    icasep.separate_file(paths, directory, TRACK_SETTINGS, Options(name="X-{track}"))
    expected = read_result(directory)[0]
    for name in ("x-{track}", "{track}"):
        icasep.separate_file(paths, directory, TRACK_SETTINGS, Options(name=name, force=True))
        assert (
            np.array_equal(read_result(directory)[0], expected)
            and len(list(directory.glob("*.wav"))) == 2
        )


def test_force_ignores_listed_paths_outside_directory(tmp_path):
    mix, directory = write_audio(tmp_path / "mix.wav", make_panned_scene()[0]), tmp_path / "out"
    user_files = [
        write_audio(path, np.zeros(9)) for path in (tmp_path / "far.wav", directory / "near.wav")
    ]
    manifest = {"sources": [{"file": "../far.wav"}], "files": ["../far.wav", "near.wav"]}
    (directory / "report.json").write_text(json.dumps(manifest))
    icasep.separate_file(mix, directory, options=Options(force=True))
    assert all(path.exists() for path in user_files)


@posix_only
def test_undecodable_name_is_escaped_in_terminal_and_page(tmp_path):
    binary_name = os.fsdecode(b"\xff\x1b[31m<b>.wav")
    write_tracks(tmp_path, "a.wav", "b.wav")[1].rename(tmp_path / binary_name)
    arguments = [
        "--tracks",
        "a.wav",
        binary_name,
        "--name",
        "{track}",
        "--html",
        "--format",
        "flac",
    ]
    process = invoke_icasep("separate", *arguments, cwd=tmp_path)
    page = (tmp_path / "separated/a/report.html").read_text("utf-8")
    assert process.returncode == 0 and "\x1b" not in process.stderr + page
    assert 'href="%FF%1B%5B31m%3Cb%3E.flac"' in page


def test_track_directories_resume_independently(tmp_path):
    write_tracks(tmp_path / "ep.1", "mic10.wav", "Mic9.wav")
    write_tracks(tmp_path / "ep.2", "host.wav", "guest.wav")
    (tmp_path / "ep.1/notes.txt").write_text("not audio")
    (tmp_path / "empty").mkdir()

    def run_batch(*extra_arguments):
        arguments = ["--tracks", *os.listdir(tmp_path), "--name", "{input} {track}", "--jobs", 2]
        process = invoke_icasep(
            "separate", *arguments, "--mixing", "instant", "--json", *extra_arguments, cwd=tmp_path
        )
        return {line["input"]: line for line in map(json.loads, process.stdout.splitlines())}

    lines = run_batch()
    assert get_source_files(lines["ep.1"]) == ["ep.1 Mic9.wav", "ep.1 mic10.wav"]
    assert Path(lines["ep.2"]["output"]) == Path("separated/ep.2")
    assert "no audio files" in lines["empty"]["error"]
    write_tracks(tmp_path / "ep.2", "host.wav", "guest.wav", "caller.wav")
    statuses = {name: line["status"] for name, line in run_batch("--skip-existing").items()}
    assert statuses == {"ep.1": "skipped", "ep.2": "done", "empty": "failed"}


def test_outputs_in_track_directory_are_not_inputs(tmp_path):
    write_tracks(tmp_path, "a.wav", "b.wav")
    for _ in range(2):
        options = Options(name="{track}_clean", force=True)
        report = icasep.separate_file(tmp_path, tmp_path, TRACK_SETTINGS, options)
        assert get_source_files(report) == ["a_clean.wav", "b_clean.wav"]
