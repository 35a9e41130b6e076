"""Command-line output: the table, the help, shell completion and the progress bar."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import typer
from support import (
    ICASEP,
    invoke_icasep,
    make_panned_scene,
    posix_only,
    run_icasep,
    run_shell,
    write_audio,
)

import icasep
from icasep.cli import display, progress
from icasep.cli.main import app
from icasep.cli.terminal import print_table
from icasep.io.source_summary import format_duration

MEASURED = {"sounding_seconds": 83.2, "bleed_before_db": -6.2, "bleed_after_db": -31.4}
UNMEASURED = dict.fromkeys(("bleed_before_db", "bleed_after_db", "improvement_db"))


@pytest.fixture(scope="module")
def report():
    return icasep.separate(make_panned_scene()[0], 16000).report


@pytest.fixture
def mix(tmp_path):
    return write_audio(tmp_path / "mix.wav", make_panned_scene()[0])


def render_lines(capsys, report, *sources, **overrides):
    """The displayed lines of `report` with the given overrides, with whitespace collapsed."""
    entries = [
        old | UNMEASURED | {"file": f"{name}.wav", "unchanged": False} | new
        for name, old, new in zip("ab", report["sources"], sources, strict=True)
    ]
    outcome = icasep.Outcome((Path("mix.wav"),), Path("out"), "done")
    display.print_full_outcome(outcome, report | {"sources": entries} | overrides, verbose=False)
    return [" ".join(line.split()) for line in capsys.readouterr().err.splitlines()]


def test_the_table_shows_activity_and_bleed_per_file(capsys, report):
    first, second = MEASURED | {"improvement_db": 24.6}, {"sounding_seconds": 2, "unchanged": True}
    lines = render_lines(
        capsys, report, first, second, decisions="describe the outputs", changes=[7.5]
    )
    assert "mix.wav -> out (2 sources from 2 channels)" in lines
    start = lines.index("file sounding bleed before after improved")
    assert lines[start + 1 : start + 3] == [
        "a.wav 1 min 23 s -6 dB -31 dB 25 dB",
        "b.wav 2.0 s - - unchanged",
    ]
    text = "\n".join(lines)
    assert "as its channel had it" in text and "changes at 7.5 s" in text
    assert "Gaussian" not in text


def test_empty_columns_are_omitted(capsys, report):
    lines = render_lines(capsys, report, {}, {})
    assert "file sounding kurtosis decision" in lines
    assert any(line.startswith("Bleed is measured while") for line in lines)


@pytest.mark.parametrize(
    ("seconds", "expected"), [(0, "0.0 s"), (59.97, "1 min 00 s"), (3599.7, "1 h 0 min")]
)
def test_rounded_durations_carry_into_the_next_unit(seconds, expected):
    assert format_duration(seconds) == expected


def test_a_fixed_score_shows_decisions_only_when_verbose(mix, tmp_path):
    args = ["separate", mix, "-o", tmp_path, "--method", "infomax", "--force"]
    plain, verbose = invoke_icasep(*args).stderr, invoke_icasep(*args, "--verbose").stderr
    assert not re.search("kurtosis|decision|infomax|instant|time:", plain)
    assert "method: instant mixing, fixed filter, infomax" in verbose
    assert "super-Gaussian" in verbose and "the fit did not use them" in verbose
    assert re.search(r"time: .*starting .*reading .*fitting .*writing [\d.]+ s\)\n$", verbose)


def test_table_cells_are_neither_truncated_nor_parsed_as_markup(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "20")
    name = "[bold]d[/x] :smile: " + "long " * 40 + ".wav"
    print_table([["[i]file", "dB"], [name, "1.5"], ["日本\x1b[31m", "10.5"]])
    heading, first, second = capsys.readouterr().out.splitlines()
    assert heading.startswith("[i]file") and first == f"{name}   1.5"
    assert second.startswith(r"日本\x1b[31m") and len(second) == len(first) - 2


def test_the_help_has_every_option_once_and_the_methods_last():
    text = run_icasep("separate", "--help").stdout.decode()
    for param in typer.main.get_command(app).commands["separate"].params:
        assert len(re.findall(rf"^  (-\w, )?{param.opts[0]}[ .]", text, re.MULTILINE)) == 1
    last = re.split(r"^\w.*:\s*$", text, flags=re.MULTILINE)[-1]
    assert "--method" in last and "--lags" in last and "--tracks" not in last


@posix_only
@pytest.mark.parametrize(
    ("command_line", "expected"),
    [("sep", "separate"), ("separate --verb", "--verbose"), ("separate --method so", "sobi")],
)
def test_bash_completes(command_line, expected, tmp_path):
    script = f"""source <(_ICASEP_COMPLETE=source_bash icasep)
        COMP_WORDS=(icasep {command_line}) COMP_CWORD={len(command_line.split())}
        _icasep_completion icasep; echo "${{COMPREPLY[@]}}" """
    assert run_shell(script, tmp_path).stdout.decode().strip() == expected


@pytest.mark.parametrize("enabled", [False, True])
@pytest.mark.parametrize("is_terminal", [False, True])
def test_the_bar_is_drawn_only_if_enabled_and_on_a_terminal(enabled, is_terminal, monkeypatch):
    stderr = io.StringIO()
    stderr.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    with progress.ProgressBar(enabled, delay=0) as bar:
        bar("fitting", 0.25)
    assert ("25%" in stderr.getvalue()) == (enabled and is_terminal)


@pytest.mark.parametrize("args", [["--help"], ["separate", "--help"], ["mix", "--help"]])
def test_help_imports_no_large_package(args):
    log = run_icasep(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    packages = set(re.findall(r"\| +([a-z]\w*)", log))
    assert "typer" in packages and not packages & {"numpy", "pydantic", "rich", "tqdm"}


@posix_only
def test_the_verdict_is_coloured_on_a_terminal(mix, tmp_path):
    leader, follower = os.openpty()
    env = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"}
    subprocess.run([*ICASEP, "separate", mix], cwd=tmp_path, stderr=follower, env=env, check=True)
    os.close(follower)
    with open(leader, "rb", buffering=0) as terminal:
        assert b"\x1b[1;32mgood: " in terminal.read(1 << 16)
