"""`--guide`, from the file to the named outputs."""

import io

import numpy as np
import pytest
import soundfile
import synth
from support import RATE, get_diagnostic_codes, make_voices, run_icasep, write_audio
from wavinfo import WavInfoReader

import icasep
from icasep import Options, Settings

INSTANT = Settings(mixing="instant")
TURNS = [(0.2, 1.8, "ann"), (2.2, 3.8, "bob")]


def make_turn_sources():
    """Two sources that alternate every 2 s."""
    is_second = np.arange(8 * RATE) // (2 * RATE) % 2
    return 0.05 * make_voices(2, 8.0) * [1 - is_second, is_second]


def make_turn_mixture():
    return make_turn_sources().T @ np.array([[0.4, 1], [1, 0.3]])


def write_guide(path, turns=TURNS):
    path.write_text("".join(f"{start}\t{end}\t{label}\n" for start, end, label in turns))
    return path


def get_values(report, key):
    return [source[key] for source in report["sources"]]


@pytest.fixture
def mixture_path(tmp_path):
    return write_audio(tmp_path / "mix.wav", make_turn_mixture())


def test_labels_name_the_files_the_turns_and_the_metadata(mixture_path, tmp_path):
    write_guide(tmp_path / "names.txt", [(0.2, 1.8, "Ann & Lée")])
    assert run_icasep("separate", "mix.wav", "--guide", "names.txt", cwd=tmp_path).returncode == 0
    directory = tmp_path / "separated/mix"
    assert {path.stem for path in directory.glob("*.wav")} == {"Ann & Lée", "source_1"}
    audio, _ = soundfile.read(directory / "Ann & Lée.wav")
    np.testing.assert_allclose(audio, make_turn_sources()[0], atol=1e-3)
    assert (
        WavInfoReader(directory / "Ann & Lée.wav").ixml.raw_xml.findtext(".//NAME") == "Ann & Lée"
    )
    assert " Ann_&_Lée <NA>" in (directory / "activity.rttm").read_text()
    assert "\tAnn & Lée\n" in (directory / "labels.txt").read_text()


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (("../a", "Residual"), ["Residual_2.wav", "_._a.wav"]),
        (("ann", "ANN"), ["ANN.wav", "ann_2.wav"]),
        (("{n}\x1b", "nul"), ["_nul.wav", "{n}_x1b.wav"]),
    ],
)
def test_any_label_gives_a_valid_file_name(mixture_path, tmp_path, labels, expected):
    guide = [(*turn[:2], label) for turn, label in zip(TURNS, labels, strict=True)]
    report = icasep.separate_file(mixture_path, tmp_path / "out", INSTANT, Options(guide=guide))
    assert get_values(report, "file") == expected


def test_edited_labels_merge_outputs_and_are_kept(mixture_path, tmp_path):
    icasep.separate_file(mixture_path, directory := tmp_path / "out", INSTANT)
    labels_path = directory / "labels.txt"
    text = labels_path.read_text().replace("source_1", "all").replace("source_2", "all")
    labels_path.write_text(text)
    options = Options(guide=labels_path, force=True)
    for _ in range(2):
        report = icasep.separate_file(mixture_path, directory, INSTANT, options)
        assert get_values(report, "file") == ["all.wav"]
        assert (directory / "guide_1.txt").read_text() == text
    channel = make_turn_mixture()[:, report["sources"][0]["channel"] - 1]
    np.testing.assert_allclose(soundfile.read(directory / "all.wav")[0], channel, atol=1e-4)
    assert not list(directory.glob("source_*"))


def test_what_a_fixed_filter_cannot_follow_is_reported():
    guide = [*TURNS, (4.2, 5.8, "ann"), (6.5, 7.8, "ann"), (0.5, 1, "eve")]
    report = icasep.separate(make_turn_mixture(), RATE, INSTANT, guide=guide).report
    assert get_values(report, "label") == ["bob", "ann"]
    assert {"guide_not_applied", "label_unmatched"} <= set(get_diagnostic_codes(report))


def test_tracks_are_named(tmp_path):
    tracks = make_turn_mixture().T
    paths = [write_audio(tmp_path / f"{index}.wav", track) for index, track in enumerate(tracks)]
    settings = Settings(tracks=True, mixing="instant")
    report = icasep.separate_file(paths, tmp_path / "out", settings, Options(guide=TURNS))
    assert get_values(report, "file") == ["bob.wav", "ann.wav"]


@pytest.mark.parametrize("guide_name", ["{input}.txt", "all.rttm"])
def test_a_batch_finds_each_guide_and_notices_a_change(tmp_path, guide_name):
    def run_batch(**labels):
        for name, label in labels.items():
            write_guide(tmp_path / f"takes/{name}.txt", [(0.2, 1.8, label)])
        lines = [f"SPEAKER {name} 1 0.2 1.6 <NA> <NA> {label}\n" for name, label in labels.items()]
        (tmp_path / "takes/all.rttm").write_text("".join(lines))
        options = Options(guide=tmp_path / "takes" / guide_name, skip_existing=True)
        return list(icasep.Batch(tmp_path / "takes", tmp_path / "out", INSTANT, options, jobs=1))

    for name in ("one", "two"):
        write_audio(tmp_path / f"takes/{name}.wav", make_turn_mixture())
    outcomes = run_batch(one="ann", two="eve")
    assert [get_values(each.report, "label")[1] for each in outcomes] == ["ann", "eve"]
    unchanged, changed = run_batch(one="ann", two="zoe")
    assert unchanged.status == "skipped"
    assert "another guide" in changed.error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 1 ann\n9 10 bob", "line 2: .* past the end"),
        ("SPEAKER other 1 0 1 <NA> <NA> ann", "line 1: the file id is 'other'"),
        ("", "has no turns"),
    ],
)
def test_a_guide_of_another_recording_is_rejected(mixture_path, tmp_path, text, message):
    (path := tmp_path / "guide.txt").write_text(text)
    with pytest.raises(icasep.InputError, match=message):
        icasep.separate_file(mixture_path, tmp_path / "out", options=Options(guide=path))


def test_a_single_pass_stream_rejects_a_guide(mixture_path):
    options = Options(guide=TURNS, live=True)
    with pytest.raises(icasep.UsageError, match="whole recording"):
        icasep.separate_to_stream(mixture_path, io.BytesIO(), options=options)


def make_meeting(pitches_hz, seed, gains=((1, 0.3), (0.4, 1))):
    """Two voices that alternate every 2 s, at the channel `gains`."""
    voices = [synth.make_voice(seed + pitch, 12.0, RATE, pitch) for pitch in pitches_hz]
    is_second = np.arange(12 * RATE) // (2 * RATE) % 2
    return 0.05 * (np.array(voices) * [1 - is_second, is_second]).T @ np.array(gains)


def test_a_saved_model_names_voices_and_not_positions(tmp_path):
    icasep.save_model(icasep.fit(make_meeting((100, 230), 0), RATE, guide=TURNS), tmp_path / "m")
    model = icasep.load_model(tmp_path / "m")

    def get_labels(*args):
        return get_values(icasep.apply(model, make_meeting(*args), RATE).report, "label")

    assert get_labels((100, 230), 1) == ["ann", "bob"]
    assert get_labels((230, 100), 2) == ["bob", "ann"]
    assert get_labels((230, 100), 3, ((1, -0.8), (-0.1, 1))) == ["bob", "ann"]
    assert get_labels((100, 380), 4) == ["ann", "source_2"]
