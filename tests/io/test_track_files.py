"""Split files, safety copies and LTC channels: what is a microphone, and what is not."""

import struct
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
import soundfile
from io_support import append_chunks, build_bext
from scenes import make_turns, mix_close_microphones
from scipy.signal import butter, sosfilt
from support import RATE, compute_error_db, get_diagnostic_codes, make_voices

import icasep
from icasep import Options, Settings
from icasep.io import ixml
from icasep.io.metadata import get_chunk, iterate_subchunks
from icasep.io.timecode import read_cue_points
from icasep.io.track_summary import format_track_summary
from icasep.io.wav_writing import pack_chunk
from icasep.jobs.reading import open_recording
from icasep.preprocess.ltc import find_ltc_channels
from icasep.preprocess.reader import ArrayReader
from icasep.preprocess.request import Request
from icasep.progress import ignore_progress

TRACKS, SPLIT_INDEX = Settings(tracks=True), round(8.7 * RATE)


@cache
def make_conversation():
    """Return (samples, 2), with a peak of 0.5."""
    mix = mix_close_microphones(make_turns(2, 2, 8))[0]
    return np.float32(0.5 * mix / np.abs(mix).max())


def make_ltc(sample_count, rate, frame_rate):
    rng = np.random.default_rng(0)
    frame_count = int(sample_count / rate * frame_rate) + 2
    data = rng.integers(2, size=(frame_count, 64)) * (np.arange(64) % 8 < 4)
    bits = np.hstack([data, np.tile([0, 0, *[1] * 12, 0, 1], (frame_count, 1))]).ravel()
    levels = np.column_stack([np.ones_like(bits), bits]).ravel().cumsum() % 2 * 2.0 - 1
    signal = levels[(np.arange(sample_count) * 160 * frame_rate / rate).astype(int)]
    return np.float32(0.1 * sosfilt(butter(2, 6000, fs=rate, output="sos"), signal))


def write_files(directory, signals):
    """`signals` is keyed by file stem."""
    paths = [directory / f"{stem}.wav" for stem in signals]
    for path, signal in zip(paths, signals.values(), strict=True):
        soundfile.write(path, signal, RATE, "FLOAT")
    return paths


def read_tracks(paths, **options):
    """Return the (samples, tracks) audio and the report's entries."""
    with ExitStack() as stack:
        context = open_recording(paths, Request(TRACKS), Options(**options), ignore_progress)
        source = stack.enter_context(context)
        audio = source.recording.read(0, source.recording.sample_count)
        return audio, source.report_fields["tracks"]


@pytest.mark.parametrize("stems", [("take1", "take2"), ("ZOOM0007", "ZOOM0007-0001")])
def test_numbered_files_with_a_continuous_waveform_are_joined(stems, tmp_path):
    mix = make_conversation()
    split_index = int(np.abs(mix[6 * RATE : 10 * RATE, 0]).argmax()) + 6 * RATE
    paths = write_files(tmp_path, dict(zip(stems, np.split(mix, [split_index]), strict=True)))
    audio, tracks = read_tracks(paths[::-1])
    assert np.array_equal(audio, mix)
    assert "joined with" in format_track_summary({"tracks": tracks, "rate": RATE})[0]
    assert read_tracks(paths, align=False)[0].shape[1] == 4


def test_a_recorders_numbered_files_are_joined_in_steady_noise(tmp_path):
    mix = make_conversation().copy()
    mix[4 * RATE : 14 * RATE] = 1e-3 * np.random.default_rng(0).standard_normal((10 * RATE, 2))
    parts = np.split(mix, [13 * RATE // 2, 13 * RATE])
    signals = {f"take_00{number}": part for number, part in enumerate(parts, 1)}
    assert np.array_equal(read_tracks(write_files(tmp_path, signals))[0], mix)


def test_tracks_that_are_split_together_are_joined_in_silence(tmp_path):
    mix = make_conversation().copy()
    mix[SPLIT_INDEX - 4000 : SPLIT_INDEX + 4000] = 0
    signals = {
        f"take_Tr{track + 1}_000{number}": part[:, track]
        for track in range(2)
        for number, part in enumerate(np.split(mix, [SPLIT_INDEX]), 1)
    }
    assert np.array_equal(read_tracks(write_files(tmp_path, signals))[0], mix)


def test_files_with_contiguous_timecode_are_joined(tmp_path):
    mix = make_conversation()
    paths = write_files(tmp_path, {"early": mix[:SPLIT_INDEX], "late": mix[SPLIT_INDEX:]})
    for path, start in zip(paths, (0, SPLIT_INDEX), strict=True):
        append_chunks(path, build_bext(3600 * RATE + start))
    assert np.array_equal(read_tracks(paths)[0], mix)


def test_numbered_tracks_of_remote_guests_are_not_joined(tmp_path):
    voices = make_voices(4, 6) / 20
    signals = {f"guest0{index + 1}": voice for index, voice in enumerate(voices)}
    assert read_tracks(write_files(tmp_path, signals))[0].shape[1] == 4


@pytest.mark.parametrize("layout", ["polyphonic", "separate"])
@pytest.mark.parametrize("gain", [1, 6])
def test_a_safety_copy_replaces_the_clipped_samples(layout, gain, tmp_path):
    expected = gain * make_conversation()
    noise = 1e-5 * np.random.default_rng(0).standard_normal(expected.shape)
    main, safety = np.clip(expected, -1, 1), expected / 4 + noise
    signals = {"main": main, "safety": safety}
    if layout == "polyphonic":
        signals = {"take": np.hstack([safety, main])}
    audio, tracks = read_tracks(write_files(tmp_path, signals))
    assert np.abs(audio - expected).max() <= (1e-3 if gain > 1 else 0)
    assert [track["safety_copy"]["gain_db"] for track in tracks] == [-12.0, -12.0]


def test_a_clipped_microphone_and_its_safety_copy_are_one_source():
    expected = 6 * make_conversation()[:, 0]
    noise = 1e-4 * np.random.default_rng(0).standard_normal(len(expected))
    result = icasep.separate(
        np.column_stack([np.clip(expected, -1, 1), expected / 4 + noise]), RATE
    )
    assert result.sources.shape[1] == 1 and compute_error_db(result.sources[:, 0], expected) < -30
    assert "clipping_restored" in get_diagnostic_codes(result.report)


@pytest.mark.parametrize("rate", [16000, 44100, 96000])
@pytest.mark.parametrize("frame_rate", [23.976, 25, 30])
def test_only_ltc_is_detected_as_ltc(rate, frame_rate):
    square_wave = np.sign(np.sin(2 * np.pi * 1000 * np.arange(2 * rate) / rate + 0.1))
    signals = [make_voices(1, 2, rate)[0], make_ltc(2 * rate, rate, frame_rate), square_wave]
    assert find_ltc_channels(ArrayReader(np.column_stack(signals), rate)) == [1]


def test_ltc_is_copied_and_has_no_turns(tmp_path):
    mix = make_conversation()
    ltc = make_ltc(len(mix), RATE, 25)
    signals = {"host": mix[:, 0], "guest": np.column_stack([mix[:, 1] + 1e-3 * ltc, ltc])}
    report = icasep.separate_file(write_files(tmp_path, signals), tmp_path / "out", TRACKS)
    output = soundfile.read(next(tmp_path.rglob("source_3.wav")), dtype="float32")[0]
    assert np.array_equal(output, ltc)
    assert report["verdict"] == "good" and "timecode_track" in get_diagnostic_codes(report)
    assert "source_3" not in next(tmp_path.rglob("activity.rttm")).read_text()


def test_a_joined_track_has_the_markers_of_all_its_files(tmp_path):
    parts = np.split(make_conversation(), [SPLIT_INDEX])
    paths = write_files(tmp_path, dict(zip(("first", "second"), parts, strict=True)))
    sync_point = b"<SYNC_POINT><SYNC_POINT_LOW>70</SYNC_POINT_LOW></SYNC_POINT>"
    for path, start in zip(paths, (0, SPLIT_INDEX), strict=True):
        label = pack_chunk(b"labl", struct.pack("<I", 1) + path.stem.encode())
        append_chunks(
            path,
            build_bext(RATE + start),
            (b"cue ", struct.pack("<III4s8xI", 1, 1, 50, b"data", 50)),
            (b"LIST", b"adtl" + label),
            (b"iXML", b"<BWFXML><SYNC_POINT_LIST>%s</SYNC_POINT_LIST></BWFXML>" % sync_point),
        )
    with open_recording(paths, Request(TRACKS), Options(), ignore_progress) as source:
        chunks = source.build_metadata([0], source.layout)
    points = read_cue_points(get_chunk(chunks, b"cue "))
    assert [(each[0], each[3]) for each in points] == [(1, 50), (2, SPLIT_INDEX + 50)]
    labels = [field for _, field in iterate_subchunks(get_chunk(chunks, b"LIST"))]
    assert labels == [b"\1\0\0\0first", b"\2\0\0\0second"]
    root = ixml.parse_ixml(get_chunk(chunks, b"iXML"))
    positions = [int(each.text) for each in ixml.find_elements(root, "SYNC_POINT_LOW")]
    assert positions == [70, SPLIT_INDEX + 70]
    assert ixml.get_integer(root, "SYNC_POINT_COUNT") == 2
