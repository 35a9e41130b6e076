"""More speakers than microphones, from the recording to the result."""

import io
import json
import tracemalloc
from functools import cache

import numpy as np
import pytest
import soundfile
from scenes import (
    make_conversation,
)
from support import (
    LOW_RATE,
    RATE,
    add_white_noise,
    compute_error_db,
    compute_sdr,
    get_diagnostic_codes,
    get_diagnostic_values,
    invoke_icasep,
    read_result,
    run_icasep,
    run_stream,
    write_audio,
)

import icasep
from icasep import Settings, Stream


@cache
def separate_conversation(**options):
    return icasep.separate(make_conversation()[0], RATE, Settings(**options))


def test_three_speakers_on_two_channels_keep_the_output_contract():
    (mix, images), result = make_conversation(), separate_conversation()
    assert (result.report["filter"], result.report["verdict"]) == ("adaptive", "good")
    assert result.sources.shape == (len(mix), 3) and result.residual.shape == mix.shape
    channels = [source["channel"] for source in result.report["sources"]]
    assert channels == sorted(channels)
    for output, source in zip(result.sources.T, result.report["sources"], strict=True):
        assert (
            min(compute_error_db(output, image[:, source["channel"] - 1]) for image in images) < -18
        )
        assert source["kurtosis"] > 1


def test_the_result_is_deterministic_for_any_thread_count(request):
    expected = separate_conversation()
    request.getfixturevalue("two_threads")
    assert np.array_equal(icasep.separate(make_conversation()[0], RATE).sources, expected.sources)


@pytest.mark.parametrize(
    "options", [{}, {"reduction": 20}, {"sources": 2}, {"filter": "fixed", "reduction": 12}]
)
def test_sources_and_residual_sum_to_the_reference(options):
    result = separate_conversation(reference=2, **options)
    limit = -25 if "filter" in options else -100
    assert (
        compute_error_db(
            result.sources.sum(axis=1) + result.residual[:, 0], make_conversation()[0][:, 1]
        )
        < limit
    )


def test_a_low_requested_count_groups_the_speakers_and_discards_none():
    (mix, images), result = make_conversation(), separate_conversation(reference=2, sources=2)
    assert compute_sdr(result.sources, images).max() > 18
    assert compute_error_db(result.sources.sum(axis=1), mix[:, 1]) < -15
    assert "more_sources_detected" in get_diagnostic_codes(result.report)


def test_reduction_mixes_the_input_back_at_that_level():
    (mix, _), full, limited = (
        make_conversation(),
        separate_conversation(reference=2),
        separate_conversation(reference=2, reduction=20),
    )
    assert compute_error_db(limited.sources, 0.9 * full.sources + 0.1 * mix[:, 1:]) < -100


def test_rttm_labels_match_the_output_files(tmp_path):
    write_audio(tmp_path / "my talk.wav", make_conversation()[0])
    invoke_icasep("separate", "my talk.wav", "--activity", "copy.rttm", cwd=tmp_path)
    output_directory = tmp_path / "separated/my talk"
    text, (audio, _) = (
        (output_directory / "activity.rttm").read_text(),
        read_result(output_directory),
    )
    assert text == (tmp_path / "copy.rttm").read_text()
    rows = [line.split() for line in text.splitlines()]
    assert {(row[0], row[1], len(row)) for row in rows} == {("SPEAKER", "my_talk", 10)}
    assert 20 < sum(float(row[4]) for row in rows) < 28
    for row in rows:
        turn = audio[int(float(row[3]) * RATE) :][: int(float(row[4]) * RATE)]
        assert row[7] == f"source_{turn.std(axis=0).argmax() + 1}"


def test_a_saved_model_reproduces_the_output_in_a_file_and_a_stream(tmp_path):
    (mix, _), result = make_conversation(), separate_conversation()
    icasep.save_model(result.model, tmp_path / "model")
    with np.load(tmp_path / "model") as stored:
        assert json.loads(str(stored["description"]))["format_version"] == 3
    model = icasep.load_model(tmp_path / "model")
    reapplied = icasep.apply(model, mix, RATE)
    assert (
        np.array_equal(reapplied.sources, result.sources) and reapplied.report["verdict"] == "good"
    )
    assert compute_error_db(run_stream(Stream(RATE, 2, model=model), mix), result.sources) < -50


def test_a_saved_model_that_lacks_a_speaker_is_not_good():
    mix, images = make_conversation()
    model = icasep.fit(
        add_white_noise(images[:2].sum(axis=0), 35), RATE, Settings(filter="adaptive")
    )
    assert icasep.apply(model, mix, RATE).report["verdict"] != "good"


@pytest.mark.parametrize("array", ["whitening_0", "covariances_0"])
@pytest.mark.parametrize("corrupt", [np.zeros_like, lambda a: a * np.nan, lambda a: a[..., :1]])
def test_a_corrupt_model_is_rejected(array, corrupt, tmp_path):
    icasep.save_model(separate_conversation().model, tmp_path / "model.npz")
    with np.load(tmp_path / "model.npz") as stored:
        arrays = dict(stored)
    np.savez(tmp_path / "model.npz", **arrays | {array: corrupt(arrays[array])})
    with pytest.raises(icasep.InputError, match=rf"invalid model .*{array}|all zero"):
        icasep.load_model(tmp_path / "model.npz")


def test_a_pipe_gets_a_channel_for_each_speaker(tmp_path):
    mix, images = make_conversation()
    data = write_audio(tmp_path / "mix.wav", mix).read_bytes()
    process = run_icasep(
        "separate", "-", "-o", "-", "--activity", tmp_path / "who.rttm", stdin=data
    )
    outputs = soundfile.read(io.BytesIO(process.stdout))[0]
    assert outputs.shape == (len(mix), 5)
    assert (
        compute_sdr(outputs, images).mean()
        > compute_sdr(separate_conversation().sources, images).mean() - 2
    )
    names = {line.split()[7] for line in (tmp_path / "who.rttm").read_text().splitlines()}
    assert names == {"source_1", "source_2", "source_3"}


def test_a_stream_with_too_few_outputs_keeps_every_speaker_and_reports_it():
    (mix, _), stream = make_conversation(), Stream(RATE, 2, Settings(reference=1))
    assert compute_error_db(run_stream(stream, mix).sum(axis=1), mix[:, 0]) < -20
    report = stream.summary()[0]
    assert report["verdict"] == "partial" and get_diagnostic_codes(report)[0] == "outputs_shared"
    assert get_diagnostic_values(report, "outputs_shared")["detected_count"] == 3


def test_dead_and_duplicate_channels_do_not_change_the_count():
    mix, images = make_conversation()
    result = icasep.separate(mix[:, [0, 0, 1, 0]] * [1, 0, 1, 1], RATE)
    assert result.sources.shape[1] == 3 and compute_sdr(result.sources, images).min() > 18


@pytest.mark.slow
def test_a_live_conversation_is_separated_once_everyone_has_spoken():
    mix, images = make_conversation(3, 45)
    outputs = run_stream(Stream(RATE, 2, Settings(sources=3), live=True), mix)
    assert compute_sdr(outputs[27 * RATE :], images[:, 27 * RATE :]).min() > 14


@pytest.mark.slow
def test_memory_does_not_grow_with_the_length(tmp_path, two_threads):
    mix, peaks = np.float32(make_conversation(rate=LOW_RATE)[0]), []
    for repeats in (6, 18):
        path = write_audio(tmp_path / "a.wav", np.tile(mix, (repeats, 1)), LOW_RATE)
        tracemalloc.start()
        icasep.separate_file(path, tmp_path / str(repeats))
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.15 * peaks[0]


@pytest.mark.parametrize(
    "options",
    [{"filter": "adaptive", "method": "auxiva"}, {"filter": "wiener"}, {"reduction": float("nan")}],
)
def test_invalid_settings_are_rejected(options):
    with pytest.raises(icasep.UsageError):
        Settings(**options)


def test_more_than_16_sources_are_rejected():
    with pytest.raises(icasep.InputError, match="up to 16"):
        separate_conversation(sources=17)


@pytest.mark.parametrize("mixing", ["instant", "room"])
@pytest.mark.parametrize(("samples", "rate"), [(512, 1000), (1700, RATE), (20000, 192000)])
def test_extreme_sizes_give_finite_outputs(samples, rate, mixing):
    mix = np.random.default_rng(0).laplace(size=(samples, 3)) * [1, 0, 1]
    result = icasep.separate(mix, rate, Settings(sources=4, mixing=mixing))
    assert result.sources.shape == (samples, 4) and np.isfinite(result.sources).all()
