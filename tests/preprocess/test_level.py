"""Results do not depend on the input's level."""

import numpy as np
import pytest
from support import (
    RATE,
    compute_error_db,
    compute_sdr,
    get_diagnostic_values,
    make_panned_scene,
    make_room_scene,
    run_stream,
)

import icasep
from icasep import Settings, Stream
from icasep.preprocess.level import measure_level
from icasep.preprocess.reader import ArrayReader

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("make_scene", "settings"),
    [
        (make_panned_scene, Settings()),
        (make_room_scene, Settings(filter="fixed", sources=2)),
        (make_room_scene, Settings(filter="adaptive", sources=2)),
    ],
    ids=["panned", "fixed", "adaptive"],
)
def test_power_of_two_gain_scales_outputs_exactly(make_scene, settings, tmp_path):
    mixture = make_scene(seconds=6.0)[0]
    expected = icasep.separate(mixture, RATE, settings)
    for gain in 2.0**-100, 2.0**49:
        actual = icasep.separate(gain * mixture, RATE, settings)
        assert compute_error_db(actual.sources.astype(float) / gain, expected.sources) < -120
        for key in "verdict", "reasons", "warnings":
            assert actual.report[key] == expected.report[key]
        level_db = expected.report["sources"][0]["level_db"] + 20 * np.log10(gain)
        assert actual.report["sources"][0]["level_db"] == pytest.approx(level_db, abs=0.02)
        assert np.allclose(actual.activity[0], expected.activity[0], atol=0.05)
        icasep.save_model(actual.model, tmp_path / "model")
        applied = icasep.apply(icasep.load_model(tmp_path / "model"), mixture, RATE)
        assert compute_error_db(applied.sources, expected.sources) < -120


@pytest.mark.parametrize("gain", [1e-38, 1e-30, 1e-12, 1e14])
def test_arbitrary_gain_preserves_sdr(gain):
    mixture, images = make_panned_scene()
    sources = icasep.separate(gain * mixture, RATE).sources.astype(float) / gain
    assert compute_sdr(sources, images).min() > 45


def test_dc_offset_is_reported_at_input_level():
    report = icasep.separate(1e-20 * (make_panned_scene()[0] + 0.2), RATE).report
    assert get_diagnostic_values(report, "dc_offset_removed")["offset"] == pytest.approx(
        2e-21, rel=0.025, abs=0
    )


def test_level_ignores_clicks_and_pauses():
    mixture = make_panned_scene()[0]
    disturbed = np.pad(mixture, ((0, 10 * len(mixture)), (0, 0)))
    disturbed[::RATE] = 1e12
    expected, actual = (measure_level(ArrayReader(audio, RATE)) for audio in (mixture, disturbed))
    assert 0.5 < actual / expected < 2


def test_level_finds_short_sound_in_long_denormal_noise():
    audio = np.full((1 << 22, 2), 1e-39, np.float32)
    audio[1000:3000] = 0.5
    assert measure_level(ArrayReader(audio, RATE)) > 0.1


@pytest.mark.parametrize("live", [False, True])
def test_stream_is_independent_of_level(live):
    mixture = make_panned_scene()[0]
    expected = run_stream(Stream(RATE, 2, live=live), mixture)
    for gain in 2.0**-100, 2.0**49:
        stream = Stream(RATE, 2, live=live, activity=True)
        assert compute_error_db(run_stream(stream, gain * mixture) / gain, expected) < -120
        assert all(stream.activity) and stream.summary()[0]["verdict"] != "poor"


def test_stream_recovers_from_a_start_at_denormal_level():
    mixture, images = make_panned_scene()
    noise = 1e-38 * np.random.default_rng(0).standard_normal((3 * RATE, 2))
    outputs = run_stream(Stream(RATE, 2, lookahead=2), np.vstack([noise, mixture]))
    assert compute_sdr(outputs[-2 * RATE :], images[:, -2 * RATE :]).min() > 30


def test_stream_applies_adaptive_model_at_any_level():
    mixture = make_room_scene(seconds=6.0)[0]
    expected = icasep.separate(mixture, RATE, Settings(filter="adaptive", sources=2))
    for gain in 1, 1e-30:
        outputs = run_stream(Stream(RATE, 2, model=expected.model), gain * mixture)
        assert compute_error_db(outputs / gain, expected.sources) < -25
