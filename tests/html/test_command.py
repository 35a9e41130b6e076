"""The shell command that the page shows."""

import os
import shlex
import subprocess
from pathlib import Path

import pytest
from support import require_program

from icasep import Options, Settings
from icasep.html.command import (
    build_guide_command,
    quote_posix_argument,
    quote_powershell_argument,
)
from icasep.settings import Layout

posix_only = pytest.mark.skipif(os.name != "posix", reason="expects POSIX quoting")


@posix_only
@pytest.mark.parametrize(
    ("inputs", "directory", "settings", "options", "expected"),
    [
        (["a.wav"], "separated/a", Settings(), Options(skip_existing=True), "a.wav"),
        (["-a.wav"], "out/a", Settings(sources=2), Options(force=True), "./-a.wav -o out"),
        (["a.wav"], "out/other", Settings(), Options(), "a.wav -o out/other"),
        (
            ["a.wav", "b c.wav"],
            "separated/a",
            Settings(tracks=True, channels=(1, 3)),
            Options(align=False, name="{track}", html=True),
            "a.wav 'b c.wav' --channels 1,3 --tracks --name {track} --no-align --html",
        ),
        (
            ["-"],
            "separated/a",
            Settings(),
            Options(raw=Layout("s16le", 8000, 2)),
            "- --raw-format s16le --raw-rate 8000 --raw-channels 2",
        ),
    ],
)
def test_command_repeats_options(inputs, directory, settings, options, expected):
    command = build_guide_command(list(map(Path, inputs)), Path(directory), "a", settings, options)
    arguments = shlex.split(command.text.replace(" --guide a_guide.txt", ""))
    assert arguments == ["icasep", "separate", *shlex.split(expected), "--force"]


@posix_only
@pytest.mark.parametrize(
    ("working_directory", "expected"),
    [
        (".", "takes/a.wav --guide a_guide.txt -o out --report a.json --force"),
        ("other", "a.wav --guide a_guide.txt"),
    ],
)
def test_command_names_no_parent_directory(working_directory, expected, tmp_path, monkeypatch):
    (tmp_path / "other").mkdir()
    monkeypatch.chdir(tmp_path / working_directory)
    inputs, options = [tmp_path / "takes/a.wav"], Options(report=tmp_path / "a.json")
    command = build_guide_command(inputs, tmp_path / "out/a", "a", Settings(), options)
    assert command.text == f"icasep separate {expected}"


@posix_only
@pytest.mark.parametrize("argument", ["it's  $HOME `x` *;", "a\n1\t'\\!é", "\udcff\u202e.wav"])
def test_quoted_argument_survives_shell(argument):
    quoted = quote_posix_argument(argument)
    output = subprocess.check_output([require_program("bash"), "-c", f"printf %s {quoted}"])
    assert quoted.isprintable() and output == os.fsencode(argument)


def test_powershell_quotes_are_doubled():
    assert quote_powershell_argument("it's $x \u2019") == "'it''s $x \u2019\u2019'"
