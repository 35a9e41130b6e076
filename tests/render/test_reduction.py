"""`reduction` changes the outputs and the figures that describe them, but not the turns."""

from functools import cache

import numpy as np
import pytest
import synth
from support import RATE, compute_error_db, make_voices

import icasep


@cache
def make_conversation():
    is_active = np.arange(12 * RATE) // (3 * RATE) % 2 == np.c_[:2]
    return synth.mix_images(synth.pan_sources(make_voices(2, 12.0) * is_active, 0))


@pytest.mark.parametrize("reduction", [3, 12])
def test_reduction_preserves_turns_and_reports_actual_figures(reduction):
    mixture, images = make_conversation()
    full = icasep.separate(mixture, RATE)
    reduced = icasep.separate(mixture, RATE, icasep.Settings(reduction=reduction))
    assert reduced.activity == full.activity
    for source, full_source in zip(reduced.report["sources"], full.report["sources"], strict=True):
        assert source["sounding_seconds"] == full_source["sounding_seconds"]
        assert source["improvement_db"] <= reduction
        expected_db = source["bleed_before_db"] - reduction
        assert source["bleed_after_db"] == pytest.approx(expected_db, abs=1.5)
    for index, source in enumerate(reduced.report["sources"]):
        channel = source["channel"] - 1
        image = images[np.argmax(full.sources[:, index] @ images[..., channel].T)]
        output_error_db = compute_error_db(reduced.sources[:, index], image[:, channel])
        input_error_db = min(map(compute_error_db, mixture.T, image.T, strict=True))
        assert source["improvement_db"] == pytest.approx(input_error_db - output_error_db, abs=1)


def test_reduced_sources_and_residual_sum_to_reference():
    mixture, _ = make_conversation()
    result = icasep.separate(mixture, RATE, icasep.Settings(reduction=6, reference=2))
    assert (
        compute_error_db(result.sources.sum(axis=1) + result.residual[:, 0], mixture[:, 1]) < -100
    )


def test_stream_reduction_preserves_turns():
    streams = [
        icasep.Stream(RATE, 2, icasep.Settings(reduction=db), activity=True) for db in (None, 6)
    ]
    for stream in streams:
        stream.process(make_conversation()[0])
        stream.flush()
    assert streams[0].activity == streams[1].activity
    assert all(source["improvement_db"] <= 6 for source in streams[1].summary()[0]["sources"])
