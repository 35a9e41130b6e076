"""Assignment of spatial components to speakers, on scripted conversations."""

from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import synth
from scipy.signal import resample_poly
from support import RATE, compute_sdr, get_diagnostic_codes

import icasep
from icasep.assignment import speaker_clustering, speakers
from icasep.assignment.speaker_clustering import cluster_segments
from icasep.assignment.speaker_features import detect_speech
from icasep.assignment.speaker_model import compute_component_distances
from icasep.assignment.speaker_routing import adapt_schedule
from icasep.assignment.speaker_segments import scan_intervals
from icasep.bss.fullrank.activity import SourceActivity
from icasep.bss.fullrank.fit import fit_spatial_covariances
from icasep.bss.interface import Excerpts
from icasep.dsp.fir import split_into_windows
from icasep.guide import Guide, create_turn
from icasep.model import Model, SpatialCovarianceModel
from icasep.preprocess.reader import ArrayReader
from icasep.render.filters import OutputSpec, build_filter

TURN_SECONDS, PAUSE_SECONDS = 3.0, 0.3
# In a script, "a0" is a turn of source a at position 0, and "a0+b1" has two sources at once.
PITCHES_HZ = {"a": 100, "b": 230, "c": 155, "t": 100}  # t has the same voice as a
MELODY_TONICS_HZ = {"m": 262, "n": 392}
SWAP_SCRIPT = "a0 b1 a0 b1 a0 b1 a0 b1 a1 b0 a1 b0"
MIN_SDR_DB = 20


class Scene(NamedTuple):
    reader: ArrayReader
    images: np.ndarray  # (sources, samples, channels), in alphabetical order
    model: SpatialCovarianceModel  # with one component per position


def make_signal(name, seed, seconds):
    if name in MELODY_TONICS_HZ:
        return synth.make_plucked_melody(seed, seconds, RATE, MELODY_TONICS_HZ[name])
    if name == "i":  # a table impact every 0.9 s
        time = np.arange(round(seconds * RATE)) / RATE % 0.9
        return 10 * np.sin(2 * np.pi * np.c_[[70, 115]] * time).sum(axis=0) * np.exp(-time / 0.06)
    return synth.make_voice(seed, seconds, RATE, PITCHES_HZ[name])


@cache
def make_scene(script, seed=0, rate=RATE):
    turns = [[(part[0], int(part[1])) for part in turn.split("+")] for turn in script.split()]
    names = sorted({name for turn in turns for name, _ in turn})
    position_count = 1 + max(position for turn in turns for _, position in turn)
    turn_size = round(TURN_SECONDS * RATE)
    signals = np.zeros((len(names), position_count, len(turns) * turn_size))
    for index, turn in enumerate(turns):
        for name, position in turn:
            signal_seed = 1000 * seed + 10 * index + position
            signal = make_signal(name, signal_seed, TURN_SECONDS - PAUSE_SECONDS)
            signals[names.index(name), position, index * turn_size :][: len(signal)] = signal
    images = np.array([synth.simulate_room(own, 0, channels=2).sum(axis=0) for own in signals])
    images = resample_poly(0.05 * images, rate, RATE, axis=1)
    mixture = images.sum(axis=0) + 1e-4 * np.random.default_rng(0).normal(size=images[0].shape)
    cells = 100 * signals.any(axis=0).reshape(position_count, -1, RATE // 10).mean(axis=2)
    activity = SourceActivity((np.arange(cells.shape[1]) + 0.5) / 10, cells)
    excerpts = Excerpts([mixture.T.astype(np.float32)], [0], rate)
    spatial = fit_spatial_covariances(excerpts, activity)[0]
    model = SpatialCovarianceModel(spatial, tuple(range(position_count)), (0,) * position_count)
    return Scene(ArrayReader(mixture, rate), images, model)


def find_segments(reader, spatial):
    return scan_intervals(reader, spatial, [(0, reader.sample_count)]).whiten_segments()


def assign_speakers(reader, model, speaker_count, guide=None):
    segments = find_segments(reader, model.spatial)
    distances = compute_component_distances(model.spatial)
    return speakers.assign_speakers(reader, model, segments, distances, speaker_count, guide)


def assign_scene(scene, speaker_count=None):
    return assign_speakers(scene.reader, scene.model, speaker_count)


def render_outputs(model, reader):
    wiener = build_filter(model, reader.rate, reader.sample_count, OutputSpec(reference=0))
    windows = split_into_windows(
        reader.read(0, reader.sample_count).T,
        wiener.lookbehind_samples,
        wiener.block_samples,
        wiener.lookahead_samples,
    )
    return np.hstack([wiener.apply(window, start) for start, window in windows.items()]).T


def compute_min_sdr(model, scene):
    return compute_sdr(render_outputs(model, scene.reader), scene.images).min()


@pytest.mark.parametrize(
    "script",
    [
        pytest.param("a0 b1 c2 a0 c2 b1 a0 b1", id="seated"),
        pytest.param("a0 b1 a0 b1 a2 b1 a2 b1", id="seat change"),
        pytest.param(SWAP_SCRIPT, id="seat swap"),
        pytest.param("a0 c1 a0 c1 a0 c1 b0 c1 b0 c1 b0", id="seat taken over"),
        pytest.param("a0 a0 a1 a1 a2 a2", id="one speaker in three seats"),
        pytest.param("a0 t1 a0 t1 a0 t1 a0 t1 a0 t1", id="same voice in two seats"),
        pytest.param("a0 c1 a0 c1 b2 a0 c1", id="single turn"),
    ],
)
def test_each_speaker_gets_one_output(script):
    scene = make_scene(script)
    assignment = assign_scene(scene)
    assert assignment.is_speech == (True,) * len(scene.images)
    assert compute_min_sdr(assignment.model, scene) > MIN_SDR_DB


def test_mirrored_seats_at_a_microphone_pair_hold_two_speakers():
    scene = make_scene("a0 t1 a0 t1 a0 t1 a0 t1 a0 t1")
    segments = find_segments(scene.reader, scene.model.spatial)
    distances = compute_component_distances(scene.model.spatial.select_sources([0, 0, 1]))
    labels = cluster_segments(segments, distances).labels
    assert len(set(labels)) == len(set(zip(labels, segments.components, strict=True))) == 2


def test_components_in_the_only_direction_are_one_position():
    spatial = make_scene("a0 t1 a0 t1 a0 t1 a0 t1 a0 t1").model.spatial
    assert not compute_component_distances(spatial.select_sources([0, 0])).any()


def test_simultaneous_speakers_with_the_same_voice_stay_apart():
    assignment = assign_scene(make_scene("a0 a0+t1 a0+t1 t1"))
    assert assignment.is_speech == (True, True)
    assert not assignment.uncertain_pairs


@pytest.mark.parametrize("rate", [8000, 44100])
def test_assignment_is_independent_of_the_sample_rate(rate):
    scene = make_scene(SWAP_SCRIPT, rate=rate)
    assignment = assign_scene(scene)
    assert len(assignment.is_speech) == 2
    assert compute_min_sdr(assignment.model, scene) > MIN_SDR_DB


def test_batches_keep_the_speakers_of_earlier_batches(monkeypatch):
    monkeypatch.setattr(speaker_clustering, "BATCH_SEGMENTS", 8)
    scene = make_scene("a0 b1 a0 b1 a0 c2 b1 c2 b1 c2 b1 a3 c2 a3 b1 a3")
    assignment = assign_scene(scene)
    assert len(assignment.is_speech) == 3
    assert compute_min_sdr(assignment.model, scene) > MIN_SDR_DB


def test_speaker_who_returns_to_a_seat_repeatedly_keeps_one_output():
    segments = find_segments((scene := make_scene("a0 a0 a1 a1")).reader, scene.model.spatial)
    repeats = np.repeat(np.arange(20), len(segments))
    segments = segments.select(np.tile(np.arange(len(segments)), 20))
    delays = 100 * repeats + 45 * segments.components
    segments = replace(segments, starts=segments.starts + delays, stops=segments.stops + delays)
    segments.embeddings[:] = 0
    assert not cluster_segments(segments, 1 - np.eye(2)).labels.any()


@pytest.mark.parametrize(("segment_count", "expected_count"), [(4, 1), (100, 2)])
def test_another_voice_in_a_seat_needs_a_share_of_a_long_recording(segment_count, expected_count):
    segments = find_segments((scene := make_scene("a0 b1")).reader, scene.model.spatial)
    longest = [np.argmax(segments.weights * (segments.components == index)) for index in (0, 1)]
    segments = segments.select(np.repeat(longest, [2000, segment_count]))
    starts, components = 4.0 * np.arange(len(segments)), np.zeros(len(segments), int)
    segments = replace(segments, starts=starts, stops=starts + 3, components=components)
    assert len(cluster_segments(segments, np.zeros((1, 1))).log_odds) == expected_count


def test_ambiguous_speakers_are_reported_and_a_count_resolves_them():
    scenes = [make_scene(" ".join(["a0", "t1"] * count)) for count in (1, 2, 3, 4)]
    ambiguous = [scene for scene in scenes if assign_scene(scene).uncertain_pairs == ((0, 1),)]
    assert ambiguous
    for speaker_count in 1, 2:
        assignment = assign_scene(ambiguous[0], speaker_count)
        assert len(assignment.is_speech) == speaker_count
        assert not assignment.uncertain_pairs


def test_speaker_count_splits_what_would_be_merged():
    scene = make_scene("a0 a0 t1 t1")
    assert len(assign_scene(scene).is_speech) == 1
    assert compute_min_sdr(assign_scene(scene, 2).model, scene) > MIN_SDR_DB


@pytest.mark.parametrize("speaker_count", [1, 2])
def test_a_low_speaker_count_discards_no_speech(speaker_count):
    scene = make_scene("a0 b1 c2 a0 c2 b1 a0 b1")
    outputs = render_outputs(assign_scene(scene, speaker_count).model, scene.reader)
    assert outputs.shape[1] == speaker_count
    total = scene.images.sum(axis=0, keepdims=True)
    assert compute_sdr(outputs.sum(axis=1, keepdims=True), total) > MIN_SDR_DB


@pytest.mark.parametrize(
    ("speaker_count", "expected"),
    [(None, (True, True, False)), (3, (True, True, False)), (2, (True, True))],
)
def test_music_neither_takes_nor_splits_a_speaker(speaker_count, expected):
    scene = make_scene("m2 m2 a0 b1 a0+m2 b1 a0 b1")
    assignment = assign_scene(scene, speaker_count)
    assert assignment.is_speech == expected
    outputs = render_outputs(assignment.model, scene.reader)
    assert compute_sdr(outputs[:, :2], scene.images[:2]).min() > 12


def test_bass_impacts_during_speech_stay_out_of_the_speakers():
    scene = make_scene("i2 a0 b1 a0+i2 b1 a0 b1+i2")
    assignment = assign_scene(scene)
    assert assignment.is_speech == (True, True, False)
    outputs = render_outputs(assignment.model, scene.reader)
    assert compute_sdr(outputs[:, :2], scene.images[:2]).min() > 12


def test_instruments_keep_one_output_per_component():
    assignment = assign_scene(make_scene("m0 n1 m0+n1 n0 m1"))
    assert assignment.is_speech == (False, False)
    assert assignment.model.spatial.schedule is None


@pytest.mark.parametrize("sample_count", [100, RATE])
def test_silence_keeps_the_components(sample_count):
    reader = ArrayReader(np.zeros((sample_count, 2)), RATE)
    assert assign_speakers(reader, make_scene(SWAP_SCRIPT).model, None).is_speech == (False, False)


def save_swap_model(path):
    scene = make_scene(SWAP_SCRIPT)
    sections = (assign_scene(scene).model,)
    model = Model(RATE, 2, (0, 1), "room", "spatial-mixture", sections, scene.reader.sample_count)
    icasep.save_model(model, path)
    return model


def test_saved_schedule_applies_only_to_its_own_recording(tmp_path):
    save_swap_model(tmp_path / "model")
    (section,) = icasep.load_model(tmp_path / "model").sections
    own, other = make_scene(SWAP_SCRIPT), make_scene(" ".join(["a0", "b1"] * 6), seed=1)
    assert other.reader.sample_count == own.reader.sample_count
    assert compute_min_sdr(adapt_schedule(section, own.reader), own) > MIN_SDR_DB
    assert compute_min_sdr(adapt_schedule(section, other.reader), other) > MIN_SDR_DB
    assert compute_min_sdr(adapt_schedule(section, None), other) > MIN_SDR_DB


def separate_scene(scene, **settings):
    audio = scene.reader.read(0, scene.reader.sample_count)
    return icasep.separate(audio, RATE, icasep.Settings(filter="adaptive", **settings))


def test_separation_follows_a_swap_and_its_model_reproduces_it(tmp_path):
    scene = make_scene(SWAP_SCRIPT)
    result = separate_scene(scene)
    assert result.report["verdict"] == "good"
    assert [source["is_speech"] for source in result.report["sources"]] == [True, True]
    assert compute_sdr(result.sources, scene.images).min() > MIN_SDR_DB
    icasep.save_model(result.model, tmp_path / "model")
    model = icasep.load_model(tmp_path / "model")
    applied = icasep.apply(model, scene.reader.read(0, scene.reader.sample_count), RATE)
    assert np.array_equal(applied.sources, result.sources)
    assert "schedule_not_applied" not in get_diagnostic_codes(applied.report)
    other = make_scene("a0 b1 a0 b1 a0 b1 a0 b1 a0 b1 a0 b1", seed=1)
    applied = icasep.apply(model, other.reader.read(0, other.reader.sample_count), RATE)
    assert compute_sdr(applied.sources, other.images).min() > MIN_SDR_DB
    assert "schedule_not_applied" in get_diagnostic_codes(applied.report)


def test_uncertain_grouping_names_the_outputs(monkeypatch):
    monkeypatch.setattr(speakers, "UNCERTAIN_LOG_ODDS", -1000)
    report = separate_scene(make_scene("a0 b1 a0 b1")).report
    values = {entry["code"]: entry["values"] for entry in report["diagnostics"]}
    assert report["verdict"] == "partial"
    assert values["uncertain_speakers"] == {"outputs": [1, 2], "suggested_count": 1}


@pytest.mark.parametrize(
    ("source_count", "expected_code"),
    [(1, "more_sources_detected"), (2, "separated"), (4, "fewer_sources_detected")],
)
def test_requested_count_is_compared_with_the_speakers(source_count, expected_code):
    report = separate_scene(make_scene("a0 b1 a0 b1 a2 b1 a2 b1"), sources=source_count).report
    assert len(report["sources"]) == source_count
    assert expected_code in [entry["code"] for entry in report["diagnostics"]]


def test_invalid_schedule_is_named(tmp_path):
    model = save_swap_model(tmp_path / "model")
    spatial = model.sections[0].spatial
    schedule = replace(spatial.schedule, is_enabled=spatial.schedule.is_enabled[:, :1])
    section = replace(model.sections[0], spatial=replace(spatial, schedule=schedule))
    with pytest.raises(icasep.OutputError, match="schedule_enabled_0 has shape"):
        icasep.save_model(replace(model, sections=(section,)), tmp_path / "model")


def test_speech_is_detected_in_separated_outputs():
    signals = [make_signal(name, 0, 6) for name in "abm"]
    signals += [
        synth.make_drums(0, 6),
        synth.make_uniform_noise(0, 6),
        synth.make_hum(6),
        np.zeros(6 * RATE),
    ]
    outputs = Excerpts([np.array(signals, np.float32)], [0], RATE)
    assert detect_speech(outputs) == (True, True) + (False,) * 5


def assign_with_guide(script, names, shift_seconds=0.0):
    """`names` has a label for each turn of `script`, or "-". Return each turn's output label."""
    scene = make_scene(script)
    starts = TURN_SECONDS * np.arange(len(script.split()))
    turns = [
        create_turn(start + shift_seconds, start + shift_seconds + 2.7, name, "")
        for start, name in zip(starts, names.split(), strict=True)
        if name != "-"
    ]
    assignment = assign_speakers(scene.reader, scene.model, None, Guide(tuple(turns)))
    outputs = render_outputs(assignment.model, scene.reader)
    powers = [np.var(turn, axis=0) for turn in np.array_split(outputs, len(starts))]
    return " ".join(assignment.labels[power.argmax()] or "-" for power in powers), assignment


def test_one_labelled_turn_names_a_speaker_who_swaps_seats():
    labels, _ = assign_with_guide(SWAP_SCRIPT, "- bob - - - - - - - - - -")
    assert labels == "- bob - bob - bob - bob - bob - bob"


def test_two_speakers_with_one_label_share_an_output():
    _, assignment = assign_with_guide(SWAP_SCRIPT, " ".join(["both"] * 12))
    assert assignment.labels == ("both",)


def test_the_guide_overrules_the_audio_and_the_turn_is_reported():
    names = "ann bob ann ann ann bob ann bob ann bob ann bob"
    labels, assignment = assign_with_guide(SWAP_SCRIPT, names)
    assert labels == names
    assert [(turn.label, turn.start) for turn in assignment.guide_conflicts] == [("ann", 9)]


def test_a_loose_diarization_with_an_omitted_turn_is_only_a_prior():
    labels, assignment = assign_with_guide(SWAP_SCRIPT, "a b a - a b a b a b a b", 0.5)
    assert labels == "a b a b a b a b a b a b"
    assert not assignment.guide_conflicts


def test_a_guide_names_a_source_that_is_not_speech():
    labels, _ = assign_with_guide("a0 m1 a0 m1 a0 m1", "ann - - guitar - -")
    assert labels == "ann guitar ann guitar ann guitar"
