"""Sustained tonal sound gets an output, and whatever a WAV stream discards is reported."""

import io
from functools import cache

import numpy as np
import pytest
import soundfile
import synth
from scenes import build_segment
from support import (
    RATE,
    compute_error_db,
    compute_sdr,
    get_diagnostic_codes,
    make_voices,
    write_audio,
)

import icasep
from icasep import Settings
from icasep.selection import proposals

SECONDS = 12.0


@cache
def make_scene(background):
    """Two speakers who take turns, and a stationary source with a fifth of the power."""
    time = np.arange(int(SECONDS * RATE)) / RATE
    speech = make_voices(2, SECONDS) * ((time - 3 * np.c_[:2]) % 6 < 2.5)
    drone = sum(np.sin(2 * np.pi * 220 * harmonic * time) / harmonic for harmonic in range(1, 8))
    noise = np.random.default_rng(0).standard_normal(len(time))
    images = synth.simulate_room(
        np.vstack([speech, drone if background == "drone" else noise]), 0, RATE, 2
    )
    images[2] *= 0.5 * images[:2].sum(axis=0).std() / images[2].std()
    return synth.mix_images(images)


def separate_to_memory(mixture, settings, directory):
    output, reports = io.BytesIO(), []
    path = write_audio(directory / "mixture.wav", mixture)
    icasep.separate_to_stream(path, output, settings, on_report=reports.append)
    return soundfile.read(io.BytesIO(output.getvalue()))[0], reports[0]


def test_drone_gets_stream_output(tmp_path):
    mixture, images = make_scene("drone")
    outputs, report = separate_to_memory(mixture, Settings(), tmp_path)
    assert outputs.shape[1] == len(report["sources"]) == 3
    assert compute_sdr(outputs, images).min() > 8


def test_drone_rules_out_a_fixed_filter_without_a_spare_channel(monkeypatch):
    monkeypatch.setattr(proposals, "_is_fixed_filter_likely", lambda *_: True)
    segment = build_segment(make_scene("drone")[0])
    _, candidates = proposals.propose_room_models(segment, "auto", None)
    assert [each.fit(False)[0].filter for each in candidates] == ["adaptive"]


def test_drone_output_is_saved_and_not_duplicated_in_residual(tmp_path):
    mixture, _ = make_scene("drone")
    result = icasep.separate(mixture, RATE, Settings(reference=1))
    assert result.sources.shape[1] == 3
    assert (
        compute_error_db(result.sources.sum(axis=1) + result.residual[:, 0], mixture[:, 0]) < -100
    )
    icasep.save_model(result.model, tmp_path / "model")
    applied = icasep.apply(icasep.load_model(tmp_path / "model"), mixture, RATE, reference=1)
    assert np.array_equal(applied.sources, result.sources)


@pytest.mark.parametrize(("background", "source_count"), [("drone", 2), ("noise", None)])
def test_discarded_sound_is_reported(background, source_count, tmp_path):
    mixture, _ = make_scene(background)
    settings = Settings(sources=source_count, filter="adaptive", reference=1)
    outputs, report = separate_to_memory(mixture, settings, tmp_path)
    assert outputs.shape[1] == 2
    expected_db = compute_error_db(outputs.sum(axis=1), mixture[:, 0])
    assert report["discarded_db"] == pytest.approx(expected_db, abs=3)
    assert "sound_discarded" in get_diagnostic_codes(report)


@pytest.mark.parametrize("widen", [False, True])
def test_stream_keeps_or_reports_drone(widen):
    stream = icasep.Stream(RATE, 2, Settings(filter="adaptive"), widen=widen)
    stream.process(make_scene("drone")[0])
    outputs = stream.flush()
    assert outputs.shape[1] == 2 + widen
    codes = get_diagnostic_codes(stream.summary()[0])
    assert ("sound_discarded" in codes) != widen
    assert "unused_outputs" not in codes
