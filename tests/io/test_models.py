"""Save, load and apply models."""

import io
import json

import numpy as np
import pytest
import soundfile
import synth
from support import (
    RATE,
    ROOT,
    compute_error_db,
    compute_sdr,
    get_diagnostic_codes,
    invoke_icasep,
    make_panned_scene,
    make_room_scene,
    make_voices,
    read_result,
    run_icasep,
    write_audio,
)

import icasep
from icasep import Settings

DATA_DIRECTORY = ROOT / "tests/data"


@pytest.fixture
def model_path(tmp_path):
    icasep.save_model(icasep.fit(make_panned_scene()[0], RATE), tmp_path / "model")
    return tmp_path / "model"


def rewrite_archive(path, description=None, **arrays):
    with np.load(path) as archive:
        stored = dict(archive) | arrays
    stored["description"] = json.dumps(json.loads(str(stored["description"])) | (description or {}))
    with path.open("wb") as file:
        np.savez(file, **{key: value for key, value in stored.items() if value is not None})


def make_call_with_echo():
    is_active = (np.arange(20 * RATE) / RATE - 3 * np.c_[:2]) % 6 < 4
    far, near = 0.05 * make_voices(2, 20.0) * is_active
    return np.c_[far, near + 0.25 * np.roll(far, RATE // 4)]


def add_hum(mixture, gain=0.4):
    phase = 2 * np.pi * 50 * np.arange(len(mixture)) / RATE
    hum = np.outer(np.sin(phase) + np.sin(3 * phase) / 2, np.linspace(1, 0.6, mixture.shape[1]))
    return mixture + gain * mixture.std() * hum


@pytest.mark.parametrize("make_scene", [make_panned_scene, make_room_scene])
def test_saved_model_reproduces_output(make_scene, tmp_path):
    input_path, path = write_audio(tmp_path / "mix.wav", make_scene()[0]), tmp_path / "model"
    invoke_icasep("separate", input_path, "-o", tmp_path / "fitted", "--save-model", path)
    run_icasep("separate", input_path, "-o", tmp_path / "applied", "--model", path)
    expected, _ = read_result(tmp_path / "fitted/mix")
    actual, report = read_result(tmp_path / "applied/mix")
    assert np.array_equal(actual, expected)
    assert report["verdict"] == "good"
    process = run_icasep("separate", "-", "-o", "-", "--model", path, stdin=input_path.read_bytes())
    assert compute_error_db(soundfile.read(io.BytesIO(process.stdout))[0], expected) < -100


@pytest.mark.parametrize(
    ("make_mixture", "settings", "removed_count"),
    [
        (make_call_with_echo, Settings(tracks=True), 1),
        (lambda: add_hum(make_panned_scene(2, 6.0, 3)[0]), Settings(mixing="room"), 1),
        (lambda: add_hum(make_panned_scene(2, 6.0, 3)[0]), Settings(), 0),
        (lambda: add_hum(make_panned_scene(2, 6.0)[0], 0.06), Settings(method="fastica"), 0),
    ],
    ids=["echo removed", "hum removed", "hum is a source", "hum kept by method"],
)
def test_apply_repeats_preprocessing(make_mixture, settings, removed_count, tmp_path):
    mixture = make_mixture()
    expected = icasep.separate(mixture, RATE, settings)
    icasep.save_model(expected.model, tmp_path / "model")
    actual = icasep.apply(icasep.load_model(tmp_path / "model"), mixture, RATE)
    assert np.array_equal(actual.sources, expected.sources)
    removal_codes = {"echo_cancelled", "hum_in_residual"} & set(get_diagnostic_codes(actual.report))
    assert len(removal_codes) == removed_count


def test_model_separates_short_excerpt_of_another_take(model_path):
    mixture, images = synth.mix_images(synth.pan_sources(make_voices(2, seed=5), seed=0))
    excerpt = slice(RATE, RATE + 400)
    result = icasep.apply(icasep.load_model(model_path), mixture[excerpt], RATE)
    assert compute_sdr(result.sources, images[:, excerpt]).min() > 40


def test_applied_model_reports_its_method_as_unrefined():
    mixture, _ = make_panned_scene(4)
    model = icasep.fit(mixture, RATE, Settings(method="kurtosis"))
    report = icasep.apply(model, mixture, RATE).report
    assert (report["method"], report["refined"], report["verdict"]) == ("kurtosis", False, "good")


def test_mismatched_mixing_is_not_good(model_path):
    result = icasep.apply(icasep.load_model(model_path), make_panned_scene(seed=1)[0], RATE)
    assert result.report["verdict"] != "good"


@pytest.mark.parametrize(
    ("channel_count", "rate", "message"), [(2, 8000, "16000 Hz"), (3, RATE, "2 channels")]
)
def test_mismatched_audio_format_is_rejected(channel_count, rate, message, model_path):
    with pytest.raises(icasep.InputError, match=f"the model is for {message}"):
        icasep.apply(icasep.load_model(model_path), make_panned_scene(channel_count)[0], rate)


@pytest.mark.parametrize(
    ("description", "arrays", "message"),
    [
        ({"format": "other"}, {}, "not an icasep model.*format is 'other'"),
        ({"format_version": 5}, {}, "newer icasep: its format_version is 5, expected at most 4"),
        ({"picked": [0, 7]}, {}, r"picked\[1\] is 7, expected 0 to 1"),
        ({"rate": float("inf")}, {}, "a value has the wrong type"),
        ({"rate": 5}, {}, "rate is 5, expected 1000 to 384000"),
        ({"mixing": "hall"}, {}, "mixing is 'hall', expected 'instant' or 'room'"),
        ({"preprocessing": {}}, {}, "the key 'level_exponent' is missing"),
        ({"sections": []}, {}, "sections is empty"),
        ({}, {"mixing_0": None}, "the key 'mixing_0' is missing"),
        (
            {},
            {"unmixing_0": np.ones((1, 2, 3))},
            r"unmixing_0 has shape \(1, 2, 3\), expected \(bin_count, 2, 2\)",
        ),
        ({}, {"unmixing_0": np.full((1, 2, 2), np.nan)}, "unmixing_0 holds nan, expected finite"),
        ({}, {"mixing_0": np.full((1, 2, 2), np.inf)}, "mixing_0 holds inf, expected finite"),
        ({}, {"unmixing_0": np.full((1, 2, 2), 1e25)}, r"sections\[0\] has a gain of"),
        ({}, {"unmixing_0": np.zeros((1, 2, 2))}, "all zero"),
        ({}, {"mixing_0": np.zeros((1, 2, 2))}, "all zero"),
        ({}, {"unmixing_0": np.full((1, 2, 2), "x")}, "unmixing_0 has dtype <U1, expected float"),
        ({}, {"unmixing_0": np.array([{"requires": "pickle"}])}, "damaged"),
    ],
)
def test_invalid_value_is_named(description, arrays, message, model_path):
    rewrite_archive(model_path, description, **arrays)
    with pytest.raises(icasep.InputError, match=message):
        icasep.load_model(model_path)


@pytest.mark.parametrize("byte_count", [0, 2, 300])
def test_truncated_file_is_rejected(byte_count, model_path):
    model_path.write_bytes(model_path.read_bytes()[:byte_count])
    with pytest.raises(icasep.InputError, match="not an icasep model, or is damaged"):
        icasep.load_model(model_path)


def test_flipped_byte_is_rejected_or_has_no_effect(model_path):
    data, rejected_count = model_path.read_bytes(), 0
    expected = icasep.load_model(model_path).sections[0].unmixing
    for index in range(len(data)):
        model_path.write_bytes(data[:index] + bytes([data[index] ^ 0x41]) + data[index + 1 :])
        try:
            assert np.array_equal(icasep.load_model(model_path).sections[0].unmixing, expected)
        except icasep.InputError:
            rejected_count += 1
    assert rejected_count > len(data) / 2


def test_one_silent_output_is_valid(model_path):
    rewrite_archive(model_path, unmixing_0=np.array([[[1.0, 0.5], [0, 0]]]))
    assert icasep.load_model(model_path).sources == 2


def test_nonfinite_model_is_not_saved(model_path, tmp_path):
    model = icasep.load_model(model_path)
    model.sections[0].unmixing[0, 0, 0] = np.nan
    with pytest.raises(icasep.OutputError, match="unmixing_0 holds nan"):
        icasep.save_model(model, tmp_path / "copy")
    assert not (tmp_path / "copy").exists()


def test_format_1_model_loads():
    model = icasep.load_model(DATA_DIRECTORY / "version_1.model")
    mixture, images = make_panned_scene()
    assert compute_sdr(icasep.apply(model, mixture, RATE).sources, images).min() > 55


def test_format_1_room_model_loads_all_sections():
    model = icasep.load_model(DATA_DIRECTORY / "version_1_moved_room.model")
    sources = np.array([synth.make_voice(k, 30, 4000, pitch) for k, pitch in enumerate((100, 230))])
    rooms = [synth.simulate_room(sources, seed, 4000) for seed in (1, 2)]
    mixture, _ = synth.mix_images(np.hstack([rooms[0][:, :56000], rooms[1][:, 56000:]]))
    result = icasep.apply(model, mixture, 4000)
    assert result.report["changes"] == [14.08]
    released_samples = [[0.00593047, -0.01712406], [-0.00894593, 0.02891685]]
    assert result.sources[[20000, 100000]] == pytest.approx(np.array(released_samples), abs=1e-6)


@pytest.mark.parametrize("gain", [1, 1e-20])
def test_format_2_model_gives_released_output_at_any_level(gain):
    model = icasep.load_model(DATA_DIRECTORY / "version_2.model")
    pitches = enumerate((100, 160, 230))
    sources = np.array([synth.make_voice(seed, 10, 4000, pitch) for seed, pitch in pitches])
    sources *= np.arange(40000) // 6000 % 3 == np.c_[:3]
    mixture = 0.05 * synth.mix_images(synth.simulate_room(sources, 1, 4000, 2))[0]
    actual = icasep.apply(model, gain * mixture, 4000).sources[[3000, 9000, 15000]] / gain
    released_samples = np.array(
        [[0.0146602, 0.0, 0.0], [0.0, 0.0, -0.000675567], [0.0, -0.00039383, 0.0]]
    )
    assert model.filter == "adaptive"
    assert compute_error_db(actual, released_samples) < (-70 if gain == 1 else -30)


def make_stored_conversation():
    pitches = enumerate((100, 160, 230))
    sources = np.array([synth.make_voice(seed, 12, 4000, pitch) for seed, pitch in pitches])
    sources *= np.arange(48000) // 8000 % 3 == np.c_[:3]
    return synth.mix_images(synth.simulate_room(sources, 1, 4000, 2))


def test_format_3_model_keeps_its_filter_and_voices():
    model = icasep.load_model(DATA_DIRECTORY / "version_3.model")
    mixture, images = make_stored_conversation()
    assert model.voices.labels == ("first", "second", "third")
    assert compute_sdr(icasep.apply(model, mixture, 4000).sources, images).min() > 30
