"""A source that no filter improves is returned unprocessed."""

import io
from functools import cache

import numpy as np
import pytest
import soundfile
import synth
from support import (
    RATE,
    compute_error_db,
    compute_sdr,
    compute_sdr_improvement,
    get_diagnostic_codes,
    get_diagnostic_values,
    make_panned_scene,
    make_room_scene,
    make_voices,
    run_stream,
    write_audio,
)

import icasep
from icasep import Settings, Stream


def is_input_channel(output, mix):
    return min(compute_error_db(output, channel) for channel in mix.T) < -100


@cache
def make_short_clip():
    levels = np.array([[[1, 0.2]], [[0.02, 0.1]]])
    return synth.mix_images(synth.simulate_room(make_voices(2, 1.0), 0, t60=0.3) * levels)


@cache
def fit_scene(make_scene, **options):
    return icasep.fit(make_scene()[0], RATE, Settings(**options))


def test_a_clip_too_short_to_improve_is_bypassed():
    mix, images = make_short_clip()
    result = icasep.separate(mix, RATE, Settings(sources=2))
    assert compute_sdr_improvement(result.sources, mix, images).min() > -0.1
    assert [source["unchanged"] for source in result.report["sources"]] == [True, True]
    assert result.report["verdict"] == "poor" and "output_unimproved" in get_diagnostic_codes(
        result.report
    )


def test_bypassed_sources_sum_to_the_reference_and_are_saved(tmp_path):
    mix, _ = make_short_clip()
    result = icasep.separate(mix, RATE, Settings(sources=2, reference=1))
    assert compute_error_db(result.sources.sum(axis=1) + result.residual[:, 0], mix[:, 0]) < -25
    icasep.save_model(result.model, tmp_path / "model")
    reapplied = icasep.apply(icasep.load_model(tmp_path / "model"), mix, RATE)
    assert all(is_input_channel(output, mix) for output in reapplied.sources.T)


def test_an_explicit_method_is_never_bypassed():
    result = icasep.separate(make_short_clip()[0], RATE, Settings(sources=2, method="auxiva"))
    assert not any(source["unchanged"] for source in result.report["sources"])
    assert result.report["verdict"] != "good"


@pytest.mark.parametrize("scene", [make_panned_scene, make_room_scene])
@pytest.mark.parametrize("is_stream", [False, True])
def test_a_mismatched_model_does_not_degrade_the_sources(scene, is_stream):
    model, (mix, images) = fit_scene(scene), scene(seed=3)
    if is_stream:
        stream = Stream(RATE, 2, model=model)
        outputs, report = run_stream(stream, mix), stream.summary()[0]
    else:
        result = icasep.apply(model, mix, RATE)
        outputs, report = result.sources, result.report
    assert compute_sdr_improvement(outputs, mix, images).min() > -1
    assert report["verdict"] != "good" and "model_mismatch" in get_diagnostic_codes(report)


def test_a_source_that_a_model_lacks_gets_an_extra_stream_output(tmp_path):
    mix, images = make_panned_scene(3)
    icasep.save_model(icasep.fit(images[:2].sum(axis=0), RATE), tmp_path / "model")
    output, reports = io.BytesIO(), []
    options = icasep.Options(model=tmp_path / "model")
    path = write_audio(tmp_path / "mix.wav", mix)
    icasep.separate_to_stream(path, output, options=options, on_report=reports.append)
    outputs = soundfile.read(io.BytesIO(output.getvalue()))[0]
    assert compute_sdr(outputs, images[2:]).max() > 30
    assert reports[0]["verdict"] != "good"
    assert get_diagnostic_values(reports[0], "residual_output_added")["output"] == 3


@pytest.mark.parametrize("live", [False, True])
@pytest.mark.slow
def test_a_stream_reports_unchanged_only_for_bypassed_outputs(live):
    model = fit_scene(make_room_scene, filter="adaptive")
    mix, stream = make_room_scene(seed=3)[0], Stream(RATE, 2, model=model, live=live)
    outputs = run_stream(stream, mix)
    unchanged = [source["unchanged"] for source in stream.summary()[0]["sources"]]
    assert unchanged == [is_input_channel(output, mix) for output in outputs.T]
