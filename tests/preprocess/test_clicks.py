"""A click in a room recording must not be smeared over the adjacent audio."""

import numpy as np
import pytest
import synth
from support import (
    RATE,
    compute_error_db,
    compute_sdr,
    get_diagnostic_codes,
    get_diagnostic_values,
    make_room_scene,
    make_voices,
    run_stream,
    separate_room_scene,
)

import icasep


def add_clicks(mixture, seconds, width=1):
    mixture = mixture.copy()
    for number, time in enumerate(seconds):
        mixture[round(time * RATE) :][:width, number % 2] += 70 * (-1) ** number
    return mixture


@pytest.mark.parametrize(("seconds", "width"), [([5.0], 1), ([0.0, 2.5, 2.8, 10 - 8 / RATE], 8)])
def test_clicks_do_not_degrade_room_separation(seconds, width):
    mixture, images = make_room_scene()
    clean = separate_room_scene()
    result = icasep.separate(add_clicks(mixture, seconds, width), RATE)
    assert (
        compute_sdr(result.sources, images).mean() > compute_sdr(clean.sources, images).mean() - 2
    )
    assert np.abs(result.sources).max() < 1
    assert get_diagnostic_codes(result.report, "warning") == ["clicks_silenced"]
    expected = {"click_count": len(seconds), "seconds": seconds[0]}
    assert get_diagnostic_values(result.report, "clicks_silenced") == pytest.approx(
        expected, abs=5e-4
    )


def test_stream_with_lookahead_removes_clicks():
    mixture, images = make_room_scene()
    stream = icasep.Stream(RATE, 2, lookahead=8)
    outputs = run_stream(stream, add_clicks(mixture, [6.1]))
    assert compute_sdr(outputs, images).min() > 15
    values = get_diagnostic_values(stream.summary()[0], "clicks_silenced")
    assert values["seconds"] == pytest.approx(6.1, abs=5e-4)


def test_clap_is_not_a_click():
    sources = make_voices(2, 10.0).copy()
    burst = np.random.default_rng(0).standard_normal(400) * np.exp(-np.arange(400) / 30)
    sources[0, 5 * RATE :][:400] += 100 * burst
    mixture, _ = synth.mix_images(synth.simulate_room(sources, 0))
    result = icasep.separate(mixture, RATE, icasep.Settings(reference=1))
    assert not result.report["warnings"]
    assert compute_error_db(result.sources.sum(axis=1), mixture[:, 0]) < -30
