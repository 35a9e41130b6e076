"""Options that interact: saved models, guides, excluded channels and mono input."""

from functools import cache
from pathlib import Path

import numpy as np
import soundfile
from support import RATE, add_white_noise, get_diagnostic_codes, make_room_scene

import icasep
from icasep import Settings
from icasep.guide import Guide, create_turn
from icasep.preprocess.reader import ArrayReader
from icasep.preprocess.request import Request
from icasep.progress import ignore_progress
from icasep.selection.preprocessing import preprocess_input

HALL_PATH = Path(__file__).parents[2] / "samples" / "raw.flac"
HALL_AUDIO, HALL_RATE = soundfile.read(HALL_PATH)


@cache
def fit_hall_model():
    return icasep.fit(HALL_AUDIO, HALL_RATE, Settings(filter="adaptive", dereverb=True))


def test_reverberant_tails_are_no_unknown_source():
    report = icasep.apply(fit_hall_model(), HALL_AUDIO, HALL_RATE).report
    assert "model_mismatch" not in get_diagnostic_codes(report)


def test_speaker_at_a_new_position_is_an_unknown_source():
    audio, turn = HALL_AUDIO.copy(), slice(6 * HALL_RATE, 10 * HALL_RATE)
    audio[turn, 1] = -np.roll(audio[turn, 1], 8)
    report = icasep.apply(fit_hall_model(), audio, HALL_RATE).report
    assert "unknown_source" in get_diagnostic_codes(report)


def test_silence_has_no_improvement():
    report = icasep.apply(fit_hall_model(), np.zeros((HALL_RATE, 2)), HALL_RATE).report
    assert [source["improvement_db"] for source in report["sources"]] == [None, None]


def test_page_command_keeps_the_dereverberation_of_a_saved_model(tmp_path):
    icasep.save_model(fit_hall_model(), tmp_path / "model")
    options = icasep.Options(model=tmp_path / "model", html=True, duration=3)
    icasep.separate_file(HALL_PATH, tmp_path / "result", options=options)
    assert " --dereverb --html" in (tmp_path / "result" / "report.html").read_text("utf-8")


def test_mono_input_with_a_named_method_has_no_improvement():
    settings = Settings(dereverb=True, method="fastica")
    (source,) = icasep.separate(HALL_AUDIO[:, :1], HALL_RATE, settings).report["sources"]
    assert source["improvement_db"] is None


def test_guide_reaches_the_fit_after_a_channel_is_excluded():
    mix = add_white_noise(make_room_scene(2, channels=3)[0], 50)
    noise = np.random.default_rng(1).normal(0, 0.1, len(mix))
    reader = ArrayReader(np.float32(np.column_stack([noise, mix])), RATE)
    guide = Guide((create_turn(0, 1, "ann", "guide[0]"),))
    segment = preprocess_input(reader, Request(Settings(), guide=guide), ignore_progress).segment
    assert segment.channel_indices == (1, 2, 3)
    assert segment.guide == guide
