"""Every code has a documented template, and its advice fits the options of the run."""

import re
from itertools import combinations
from string import Formatter

import numpy as np
import pytest
from scenes import make_turns, mix_close_microphones
from support import (
    RATE,
    ROOT,
    get_diagnostic_codes,
    make_panned_scene,
    make_room_scene,
    run_stream,
)

import icasep
from icasep import Settings, Stream
from icasep.messages.diagnostic import TEMPLATES, Diagnostic
from icasep.messages.verdict_templates import VERDICT_TEMPLATES
from icasep.messages.warning_templates import WARNING_TEMPLATES

OPTIONS = "model", "tracks", "sources", "instant_method"
OPTION_SETS = [each for size in range(len(OPTIONS) + 1) for each in combinations(OPTIONS, size)]
TRACKS_ADVICE = re.compile(r"(?<!without )--tracks")


def build_example(code):
    """Return a diagnostic with a value for each field of its template."""
    template = TEMPLATES[code]
    text = " ".join([template.text, *(advice.text for advice in template.advice)])
    values = {
        name: [1, 2] if spec.isalpha() and len(spec) > 1 else 2
        for _, name, spec, _ in Formatter().parse(text)
        if name
    }
    values |= {name: next(iter(labels)) for name, labels in template.labels.items()}
    return Diagnostic(code, **values)


def join_messages(report):
    return " ".join(each["message"] for each in report["diagnostics"])


@pytest.mark.parametrize("code", TEMPLATES)
def test_template_formats_and_its_advice_fits_every_option_set(code):
    for options in OPTION_SETS:
        message = build_example(code).format_message(options)
        assert message.endswith(".") and "{" not in message
        assert "model" in options or "without --model" not in message
        assert "tracks" not in options or not TRACKS_ADVICE.search(message)


@pytest.mark.parametrize(
    ("page", "templates"),
    [("verdict.md", VERDICT_TEMPLATES), ("report.md", WARNING_TEMPLATES)],
    ids=["verdict", "warnings"],
)
def test_every_code_is_documented(page, templates):
    text = (ROOT / "docs" / page).read_text(encoding="utf-8")
    assert [code for code in templates if f"`{code}`" not in text] == []


def test_codes_are_unique_and_every_literal_code_has_a_template():
    assert VERDICT_TEMPLATES.keys().isdisjoint(WARNING_TEMPLATES)
    source = "".join(path.read_text(encoding="utf-8") for path in ROOT.glob("icasep/**/*.py"))
    codes = set(re.findall(r'Diagnostic\(\s*"(\w+)"', source))
    assert codes and codes <= TEMPLATES.keys()


def test_reasons_and_warnings_are_the_messages_of_the_diagnostics():
    mix = np.pad(make_panned_scene()[0][: RATE // 2] + 0.1, ((0, 0), (0, 1)))
    stream = Stream(RATE, 3)
    run_stream(stream, mix)
    for report in icasep.separate(mix, RATE).report, stream.summary()[0]:
        assert {"too_short", "dc_offset_removed", "channel_dead"} <= set(
            get_diagnostic_codes(report)
        )
        for key, is_warning in ("reasons", False), ("warnings", True):
            assert report[key] == [
                each["message"]
                for each in report["diagnostics"]
                if (each["severity"] == "warning") == is_warning
            ]


def test_a_warning_about_one_of_several_inputs_names_its_file():
    warning = Diagnostic("input_truncated", percentage=50)
    named = warning.attach_file("{take}.wav")
    assert named.values == {"percentage": 50, "file": "{take}.wav"}
    assert named.format_message() == "{take}.wav: " + warning.format_message()


def test_a_tracks_run_is_not_advised_to_use_tracks():
    mix, _ = mix_close_microphones(make_turns(2, 3, 8))
    misaligned = np.column_stack([mix[:, 0], np.roll(mix[:, 1], RATE // 2)])
    report = icasep.separate(misaligned, RATE, Settings(tracks=True)).report
    assert report["verdict"] != "good" and not TRACKS_ADVICE.search(join_messages(report))


@pytest.mark.parametrize(
    ("make_fitted", "make_applied"),
    [
        (make_panned_scene, make_room_scene),
        (make_room_scene, lambda: make_room_scene(3, channels=2, seed=3)),
        (lambda: make_panned_scene(2, channels=3), lambda: make_panned_scene(3)),
    ],
    ids=["delays", "another room", "extra source"],
)
def test_a_model_run_is_not_advised_to_use_options_of_the_fit(make_fitted, make_applied):
    model, mix = icasep.fit(make_fitted()[0], RATE), make_applied()[0]
    stream = Stream(RATE, mix.shape[1], model=model)
    run_stream(stream, mix)
    for report in icasep.apply(model, mix, RATE).report, stream.summary()[0]:
        assert report["verdict"] != "good"
        assert not re.search("--sources|--mixing", join_messages(report))


@pytest.mark.parametrize("sample_count", [0, 3 * RATE])
def test_a_silent_stream_without_a_model_is_not_advised_to_omit_it(sample_count):
    stream = Stream(RATE, 2)
    run_stream(stream, np.zeros((sample_count, 2)))
    report = stream.summary()[0]
    assert report["verdict"] == "poor" and "without --model" not in join_messages(report)
