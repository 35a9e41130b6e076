"""Where a mixdown goes, and what it may replace."""

import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import soundfile
from support import (
    RATE,
    add_white_noise,
    compute_error_db,
    make_panned_scene,
    read_result,
    write_audio,
)

import icasep
from icasep import Options, OutputError, Settings, UsageError
from icasep.html.command import build_guide_command

SETTINGS = Settings(method="fastica")


@pytest.fixture(autouse=True)
def create_takes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_audio(f"takes/{name}.wav", make_panned_scene()[0][: 2 * RATE])


def run_batch(paths="takes", **options):
    batch = icasep.Batch(paths, "out", SETTINGS, Options(**options), jobs=1)
    return [outcome.error or outcome.status for outcome in batch]


def test_plain_name_goes_into_each_result_and_is_resumed():
    assert run_batch(mixdown="mix.flac") == ["done", "done"]
    report = read_result("out/a")[1]
    assert report["mixdown"]["file"] == "mix.flac" and "mix.flac" in report["checksums"]
    os.remove("out/b/mix.flac")
    assert run_batch(mixdown="mix.flac", skip_existing=True) == ["skipped", "done"]
    assert sorted(Path().rglob("mix.flac")) == [Path("out/a/mix.flac"), Path("out/b/mix.flac")]


def test_mixdown_beside_its_input_is_not_an_input_of_the_next_run():
    pattern = "takes/{input}-mix.wav"
    assert run_batch(mixdown=pattern) == ["done", "done"]
    assert run_batch(mixdown=pattern, skip_existing=True) == ["skipped", "skipped"]
    Path("takes/b-mix.wav").write_text("edited")
    outcomes = run_batch(mixdown=pattern, skip_existing=True, loudness=-20)
    assert outcomes[0] == "done" and "exists; use --force" in outcomes[1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mixdown": "mixes/all.mp3"}, "would share the mixdown"),
        ({"mixdown": "takes/{input}.wav", "force": True}, "is an input"),
        ({"mixdown": "out/a/{input}.mp3"}, "would be in the result of"),
        ({"mixdown": "mix.ogg"}, "ends in one of"),
        ({"mixdown": "{label}.mp3"}, "but not {label}"),
        ({"mixdown": "mix.mp3", "loudness": 16}, "from -50 to -5"),
        ({"loudness": -16}, "only with --mixdown"),
    ],
)
def test_invalid_request_is_refused_before_any_work(options, message):
    with pytest.raises(UsageError, match=message):
        run_batch(**options)
    assert os.listdir() == ["takes"]


def test_inputs_and_outputs_are_never_replaced():
    os.link("takes/a.wav", "alias.wav")
    guide = [(0, 1, "ann")]
    for target, message in [
        ("alias.wav", "is an input"),
        ("out/a/residual.wav", "conflicts with the result's files"),
        ("out/a/Ann.wav", "also the name of an output"),
    ]:
        assert message in run_batch("takes/a.wav", mixdown=target, force=True, guide=guide)[0]
    assert not os.path.exists("out")


def test_failed_run_keeps_the_earlier_mixdown():
    def interrupt_encoding(stage, fraction):
        if stage == "encoding":
            raise KeyboardInterrupt

    Path("mix.mp3").write_text("earlier")
    options = Options(mixdown="mix.mp3", force=True)
    with pytest.raises(KeyboardInterrupt):
        icasep.separate_file("takes/a.wav", "out", SETTINGS, options, interrupt_encoding)
    assert sorted(os.listdir()) == ["mix.mp3", "takes"] and Path("mix.mp3").read_text() == "earlier"


def test_separation_saves_what_the_command_line_writes():
    audio, rate = soundfile.read("takes/a.wav")
    result = icasep.separate(audio, rate, SETTINGS, sources=2, start=0.5)
    result.save("saved")
    result.save_mixdown("saved.wav")
    options = Options(mixdown="written.wav", start=0.5)
    icasep.separate_file("takes/a.wav", "written", SETTINGS, options, sources=2)
    assert result.rate == rate
    assert np.array_equal(read_result("saved")[0], read_result("written")[0])
    assert np.array_equal(soundfile.read("saved.wav")[0], soundfile.read("written.wav")[0])
    assert Path("saved/labels.txt").read_text() == Path("written/labels.txt").read_text()
    for save, path in (result.save, "saved"), (result.save_mixdown, "saved.wav"):
        with pytest.raises(OutputError, match="--force"):
            save(path)


def test_room_tone_of_the_outputs_is_not_multiplied():
    mix = add_white_noise(make_panned_scene(channels=4)[0][: 2 * RATE], 20)
    result = icasep.separate(mix, RATE, SETTINGS, sources=2)
    settings = replace(SETTINGS, sources=2, noise_reduction=3)
    icasep.separate(mix, RATE, settings).save_mixdown("array.wav", loudness=-30)
    options = Options(mixdown="file.wav", loudness=-30)
    report = icasep.separate_file(write_audio("noisy.wav", mix), "out", settings, options)
    expected = result.sources @ [
        10 ** (each["gain_db"] / 20) for each in report["mixdown"]["sources"]
    ]
    for name in "array.wav", "file.wav":
        assert compute_error_db(soundfile.read(name)[0], expected) < -35


def test_mono_recording_gets_a_mixdown_and_a_page():
    path = write_audio("mono.wav", make_panned_scene()[0][: 2 * RATE, 0])
    options = Options(mixdown="mix.wav", html=True)
    report = icasep.separate_file(path, "out", Settings(dereverb=True), options)
    assert report["mixdown"]["loudness_lufs"] == pytest.approx(-16, abs=0.5)
    assert "1 source from 1 channel," in Path("out/report.html").read_text("utf-8")


def test_command_of_the_page_has_the_new_options():
    settings = Settings(dereverb=True, noise_reduction=12)
    options = Options(start="1:30", duration=60, mixdown="mix.mp3", loudness=-19)
    command = build_guide_command([Path("a.wav")], Path("separated/a"), "a", settings, options)
    assert command.text.endswith(
        "--noise-reduction 12 --dereverb --start 1:30 --duration 60 --mixdown mix.mp3 "
        "--loudness -19 --force"
    )
