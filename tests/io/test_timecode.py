"""Timecode that is read from containers, and updated after alignment."""

import struct
from xml.etree import ElementTree

import pytest
from io_support import append_chunks, build_bext, write_stereo_wav
from support import RATE, requires_programs, run_ffmpeg
from wavinfo import WavInfoReader

import icasep
from icasep.io.opening import open_input
from icasep.io.retiming import TimeMapping, retime_metadata
from icasep.io.timecode import read_start_time
from icasep.io.wav_writing import pack_chunk
from icasep.sync import Drop, Timing


def read_output_start_time(path):
    with open_input(path) as source:
        return read_start_time(source.build_metadata([0], source.layout), source.layout.rate)


@requires_programs("ffmpeg")
def test_time_reference_of_flac_is_copied_to_the_outputs(tmp_path):
    wav = append_chunks(write_stereo_wav(tmp_path), build_bext(1 << 33))
    run_ffmpeg("-i", wav, "-metadata", f"TIME_REFERENCE={1 << 33}", tmp_path / "a.flac")
    icasep.separate_file(tmp_path / "a.flac", tmp_path / "out")
    assert WavInfoReader(tmp_path / "out/source_2.wav").bext.time_reference == 1 << 33


@pytest.mark.parametrize(
    ("suffix", "frame_rate", "timecode", "expected"),
    [
        ("mov", "25", "01:00:00:05", 3600.2),
        ("mov", "24000/1001", "01:00:00:00", 3603.6),
        ("mov", "30000/1001", "01:01:00;02", (107892 + 1800) * 1001 / 30000),
        ("mov", "50", "10:00:00:40", 36000.8),
        ("mxf", "25", "01:00:00:05", 3600.2),
    ],
)
@requires_programs("ffmpeg")
def test_video_timecode_becomes_the_start_time(suffix, frame_rate, timecode, expected, tmp_path):
    inputs = ("-i", write_stereo_wav(tmp_path, 48000), "-f", "lavfi")
    inputs += ("-i", f"color=s=32x32:d=1:r={frame_rate}")
    run_ffmpeg(
        *inputs, "-c:a", "pcm_s16le", "-timecode", timecode, path := tmp_path / f"a.{suffix}"
    )
    assert read_output_start_time(path) == pytest.approx(expected, abs=1 / 48000)


@pytest.mark.parametrize("text", ["0", "-5", "noon", "9" * 30])
@requires_programs("ffmpeg")
def test_invalid_time_reference_is_ignored(text, tmp_path):
    path = tmp_path / "a.flac"
    run_ffmpeg("-i", write_stereo_wav(tmp_path), "-metadata", f"time_reference={text}", path)
    assert read_output_start_time(path) == 0


def test_absolute_sync_point_uses_the_time_reference_of_bext():
    body = (
        b"<BWFXML><SYNC_POINT><SYNC_POINT_TYPE>ABSOLUTE</SYNC_POINT_TYPE>"
        b"<SYNC_POINT_LOW>%d</SYNC_POINT_LOW></SYNC_POINT></BWFXML>" % (3605 * RATE)
    )
    mapping = TimeMapping(RATE, 2 * RATE, Timing(2.0, 0.0, (), False), 0.0, 3598.0)
    chunks = dict(retime_metadata([build_bext(3600 * RATE), (b"iXML", body)], mapping))
    position = ElementTree.fromstring(chunks[b"iXML"]).findtext(".//SYNC_POINT_LOW")
    assert int(position) == 3605 * 2 * RATE


def build_timed_chunks(rate, timestamp, position, duration):
    document = (
        b'<?xml version="1.0" encoding="UTF-8"?>\n<BWFXML>'
        b"<FILE_SAMPLE_RATE>%d</FILE_SAMPLE_RATE><TIMESTAMP_SAMPLE_RATE>%d</TIMESTAMP_SAMPLE_RATE>"
        b"<TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI>%d</TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_HI>"
        b"<TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO>%d</TIMESTAMP_SAMPLES_SINCE_MIDNIGHT_LO>"
        b"<SYNC_POINT><SYNC_POINT_HIGH>0</SYNC_POINT_HIGH><SYNC_POINT_LOW>%d</SYNC_POINT_LOW>"
        b"<SYNC_POINT_EVENT_DURATION>%d</SYNC_POINT_EVENT_DURATION></SYNC_POINT></BWFXML>"
    ) % (rate, rate, *divmod(timestamp, 1 << 32), position, duration)
    return [
        (b"iXML", document),
        (b"cue ", struct.pack("<III4s8xI", 1, 1, position, b"data", position)),
        (b"LIST", b"adtl" + pack_chunk(b"ltxt", struct.pack("<II12x", 1, duration))),
    ]


def test_ixml_times_and_cue_points_follow_the_audio():
    chunks = build_timed_chunks(48000, 48000, 9 * 48000 + 48, 480048)
    assert read_start_time(chunks, 48000) == 1
    mapping = TimeMapping(48000, 96000, Timing(3.0, 100.0, (Drop(5.0, 1.0),), False), 0.0, 1 - 3.0)
    expected = build_timed_chunks(96000, 86398 * 96000, 13 * 96000, 960000)
    assert retime_metadata(chunks, mapping)[1:] == expected
