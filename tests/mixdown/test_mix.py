"""The levels, the room tone and the loudness of a mixdown, from known outputs."""

import numpy as np
import pytest
import soundfile
from mixdown_support import measure_with_ffmpeg
from support import RATE, make_voices, requires_programs

from icasep import Options
from icasep.jobs.array_saving import save_mixdown
from icasep.preprocess.reader import ArrayReader
from icasep.progress import ignore_progress
from icasep.render.activity import Activity

TURN_SAMPLES, PAUSE_SAMPLES = 2 * RATE, RATE
PERIOD = TURN_SAMPLES + PAUSE_SAMPLES


def make_conversation(levels_db):
    """Return (samples, speakers), with one turn for each speaker, and a pause after it."""
    sources = np.zeros((len(levels_db) * PERIOD, len(levels_db)))
    for index, (voice, level_db) in enumerate(zip(make_voices(4), levels_db, strict=False)):
        turn = voice[:TURN_SAMPLES] / voice[:TURN_SAMPLES].std()
        sources[index * PERIOD :][:TURN_SAMPLES, index] = turn * 10 ** (level_db / 20)
    return sources


def make_noise(shape, level_db):
    return np.random.default_rng(0).standard_normal(shape) * 10 ** (level_db / 20)


def write_mix(path, sources, is_speech=None, residual=None, rate=RATE, loudness=None, **report):
    activity = Activity(rate)
    activity.process(sources.T.astype(np.float32))
    entries = [
        {"level_db": 10 * np.log10(np.mean(source**2)), "is_speech": flag, "channel": 1}
        for source, flag in zip(sources.T, is_speech or [True] * sources.shape[1], strict=True)
    ]
    outputs = sources if residual is None else np.column_stack([sources, residual])
    return save_mixdown(
        ArrayReader(outputs, rate),
        activity.detect_turns(),
        {"sources": entries, "channels_used": [1, 2], "reference": None, "noise_reduction_db": None}
        | report,
        path,
        Options(mixdown=path, loudness=loudness),
        ignore_progress,
    )


def measure_pause_levels_db(path, speaker_gain_db):
    """Return the level of each pause, at the scale of the loudest speaker's output."""
    pauses = soundfile.read(path)[0].reshape(-1, PERIOD)[:, -PAUSE_SAMPLES * 3 // 4 : -1000]
    return 10 * np.log10(np.mean(pauses**2, axis=1)) - speaker_gain_db


@requires_programs("ffmpeg")
def test_speakers_get_the_same_loudness(tmp_path):
    write_mix(tmp_path / "mix.wav", make_conversation([-20, -33, -45]), loudness=-26)
    turn_loudness = []
    for turn in soundfile.read(tmp_path / "mix.wav")[0].reshape(3, PERIOD):
        soundfile.write(tmp_path / "turn.wav", turn, RATE)
        turn_loudness.append(measure_with_ffmpeg(tmp_path / "turn.wav")[0])
    assert turn_loudness == pytest.approx([-26] * 3, abs=1)


def test_remnant_and_hum_are_not_boosted(tmp_path):
    speakers = make_conversation([-20, -30])
    hum = 0.01 * np.sin(2 * np.pi * 100 / RATE * np.arange(len(speakers)))
    sources = np.column_stack([speakers, 0.1 * np.roll(speakers[:, 0], 200), hum])
    entries = write_mix(tmp_path / "mix.wav", sources, [True, True, True, False])["sources"]
    assert [entry["role"] for entry in entries] == ["speaker", "speaker", "other", "noise"]
    assert entries[2]["gain_db"] == entries[0]["gain_db"] < entries[1]["gain_db"] - 7


@pytest.mark.parametrize("is_speech", [[True, False, False], [True, True, False]])
def test_band_keeps_its_balance(tmp_path, is_speech):
    sources = make_voices(3).T * [0.1, 0.01, 0.03]
    entry = write_mix(tmp_path / "mix.wav", sources, is_speech, loudness=-30)
    expected = sources.sum(axis=1) * 10 ** (entry["sources"][0]["gain_db"] / 20)
    assert np.abs(soundfile.read(tmp_path / "mix.wav")[0] - expected).max() <= 1e-3


@pytest.mark.parametrize("levels_db", [(-20, -20), (-20, -33, -26, -30)])
def test_noise_of_several_outputs_becomes_that_of_one(tmp_path, levels_db):
    sources = make_conversation(levels_db)
    entry = write_mix(tmp_path / "mix.wav", sources + make_noise(sources.shape, -70))
    gain_db = min(source["gain_db"] for source in entry["sources"])
    assert measure_pause_levels_db(tmp_path / "mix.wav", gain_db) == pytest.approx(-70, abs=2)


@pytest.mark.parametrize(("reduction_db", "expected_db"), [(None, -72), (6, -66)])
def test_silent_pauses_are_filled_with_room_tone(tmp_path, reduction_db, expected_db):
    sources = make_conversation([-20, -33, -26])
    residual = make_noise(len(sources), -60)
    entry = write_mix(tmp_path / "a.wav", sources, None, residual, noise_reduction_db=reduction_db)
    levels_db = measure_pause_levels_db(tmp_path / "a.wav", entry["sources"][0]["gain_db"])
    assert levels_db == pytest.approx(expected_db, abs=1.5)


@requires_programs("ffmpeg")
@pytest.mark.parametrize(
    ("suffix", "rate", "loudness"),
    [
        ("wav", 4000, -16), ("flac", 96000, -23), ("mp3", 44100, -10), ("opus", 11025, -16),
        ("m4a", RATE, -12),
    ],
)  # fmt: skip
def test_encoded_file_meets_the_targets(tmp_path, suffix, rate, loudness):
    sources = 1e-3 * make_voices(2, 2.0, rate).T
    sources[rate // 3 :: rate // 2, 0] = 30 * sources.std()  # clicks
    entry = write_mix(path := tmp_path / f"mix.{suffix}", sources, rate=rate, loudness=loudness)
    lufs, peak_dbtp = measure_with_ffmpeg(path)
    assert lufs == pytest.approx(loudness, abs=0.5) and peak_dbtp <= -1
    assert (entry["loudness_lufs"], entry["true_peak_dbtp"]) == pytest.approx(
        (lufs, peak_dbtp), abs=0.15
    )


def test_unattainable_loudness_is_reported(tmp_path):
    clicks = np.zeros((RATE, 1))
    clicks[::4000] = 0.5
    entry = write_mix(tmp_path / "mix.wav", clicks, [False])
    assert entry["true_peak_dbtp"] <= -1 and "not attainable" in entry["warnings"][0]
