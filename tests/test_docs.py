"""The examples in the docs work as they are written."""

import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import soundfile
from support import (
    RATE,
    ROOT,
    compute_sdr,
    make_panned_scene,
    make_room_scene,
    requires_programs,
    run_ffmpeg,
    run_icasep,
    run_shell,
    write_audio,
)


def extract_examples(page, language):
    text = (ROOT / page).read_text("utf-8")
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("examples")
    mix = make_panned_scene()[0]
    write_audio(directory / "mix.wav", mix, subtype="PCM_16")
    write_audio(directory / "takes/one.wav", mix[:RATE])
    write_audio(directory / "takes/two.wav", mix[RATE:])
    for name, track in zip(("host", "guest"), make_room_scene()[0].T, strict=True):
        write_audio(directory / f"{name}.wav", track)
    run_ffmpeg("-i", directory / "guest.wav", directory / "guest.m4a")
    for episode in ("ep1", "ep2"):
        (directory / "episodes" / episode).mkdir(parents=True)
        for name in ("host.wav", "guest.m4a"):
            shutil.copy(directory / name, directory / "episodes" / episode)
    write_audio(directory / "interview.wav", make_room_scene()[0])
    write_audio(directory / "band.wav", make_panned_scene(3, channels=5)[0])
    shutil.copytree(ROOT / "samples", directory / "samples")
    codecs = ["-c:v", "ffv1", "-c:a", "flac"]
    video_input = ["-f", "lavfi", "-i", "color=s=32x32:d=4"]
    run_ffmpeg(*video_input, "-i", directory / "mix.wav", *codecs, directory / "talk.mkv")
    return directory


@pytest.fixture
def example_directory(template_directory, tmp_path):
    return shutil.copytree(template_directory, tmp_path, dirs_exist_ok=True)


@requires_programs("ffmpeg", "sox")
@pytest.mark.parametrize(
    "script",
    [*extract_examples("README.md", "sh"), *extract_examples("docs/recipes.md", "sh")],
    ids=lambda script: script[:40],
)
def test_each_recipe_runs(script, example_directory):
    process = run_shell(script, example_directory)
    assert process.returncode == 0, process.stderr.decode()
    assert b"error" not in process.stderr
    assert not (example_directory / "listen-to-these.txt").exists()
    for name in ("voices.flac", "second.wav"):
        if name in script:
            audio = soundfile.read(example_directory / name, always_2d=True)[0]
            assert np.sort(compute_sdr(audio, make_panned_scene()[1]))[-audio.shape[1]] > 50


@requires_programs("ffmpeg")
def test_the_api_example_runs(example_directory):
    program = "".join(extract_examples("docs/api.md", "python"))
    check = "assert separated.shape == audio.shape and (reapplied.sources == result.sources).all()"
    process = subprocess.run(
        [sys.executable, "-c", program + check], cwd=example_directory, capture_output=True
    )
    assert process.returncode == 0, process.stderr.decode()
    assert process.stdout.startswith(b"good")


def assert_console_output_matches(example, working_directory):
    """The words must be equal, and each measured value within 3 of the documented one."""
    shutil.copytree(ROOT / "samples", working_directory / "samples")
    command, documented = example.split("\n", 1)
    printed = run_icasep(*command.split()[2:], cwd=working_directory).stderr.replace(os.sep, "/")
    number_pattern = r"[<>]?(-?[\d.]+)(?= s\b| dB| LUFS)"
    assert (
        re.sub(number_pattern, "", printed).split()
        == re.sub(number_pattern, "", documented).split()
    )
    actual, expected = (
        np.array(re.findall(number_pattern, text), float) for text in (printed, documented)
    )
    assert actual == pytest.approx(expected, abs=3)


def test_the_readme_mixdown_matches_its_output(tmp_path):
    _, example = extract_examples("README.md", "console")
    assert_console_output_matches(example, tmp_path)


def test_the_first_readme_example_matches_its_output_and_can_be_transcribed(tmp_path):
    example, _ = extract_examples("README.md", "console")
    assert_console_output_matches(example, tmp_path)

    # A mock recognizer in the script's directory, which returns the duration of its input.
    mock = "def pipeline(*_, **__): return lambda turn, **_: {'text': str(len(turn) / 16000)}"
    (tmp_path / "samples/transformers.py").write_text(mock)
    script = [sys.executable, "samples/transcribe.py", "separated/interview"]
    lines = subprocess.check_output(script, cwd=tmp_path, text=True).splitlines()
    turns = (tmp_path / "separated/interview/activity.rttm").read_text().splitlines()
    for line, turn in zip(map(str.split, lines), map(str.split, turns), strict=True):
        assert line[2] == f"{turn[7]}:"
        assert float(line[3]) == pytest.approx(float(turn[4]), abs=0.01)


def extract_anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]), ids=lambda page: page.name
)
def test_link_targets_exist(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in extract_anchors(target), f"{path}#{anchor}"
