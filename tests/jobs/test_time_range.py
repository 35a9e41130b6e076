"""`--start` and `--duration`."""

import io
import os
from contextlib import ExitStack

import numpy as np
import pytest
import soundfile
from io_support import append_chunks, build_bext, read_input, write_stereo_wav
from support import RATE, make_panned_scene, read_result, requires_programs, run_ffmpeg, write_audio

import icasep
from icasep import InputError, Options, OutputError, UsageError
from icasep.io.input_part import InputPart
from icasep.io.opening import Opener, open_input
from icasep.io.pipes import PcmPipe
from icasep.io.timecode import CUE_POINT, read_cue_points, read_start_time
from icasep.time_range import TimeRange, parse_time


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("83.5", 83.5), ("83,5", 83.5), (" 1:23.5 ", 83.5), ("90:00", 5400), ("1:02:03", 3723),
        ("00:01:02,500", 62.5), ("1:2:03", 3723), ("90s", 90), ("2m30s", 150), ("1h 5min", 3900),
        (".5", 0.5), ("0,125", 0.125), (7, 7),
    ],
)  # fmt: skip
def test_time_is_parsed(text, expected):
    assert parse_time("--start", text) == expected


@pytest.mark.parametrize(
    "text", ["", "-1", "1:75", "1:75:00", "01:00:00:12", "1,200", "1h30", "nan", "5ms", -1, True]
)
def test_invalid_or_ambiguous_time_is_rejected(text):
    with pytest.raises(UsageError, match="--start takes a time"):
        Options(start=text)


def test_part_keeps_the_times_of_the_recording(tmp_path):
    path = append_chunks(write_stereo_wav(tmp_path), build_bext(100 * RATE))
    cue_points = [CUE_POINT.pack(k, k * RATE, bytes(12), k * RATE) for k in (0, 2)]
    append_chunks(path, (b"cue ", (2).to_bytes(4, "little") + b"".join(cue_points)))
    guide = [(0.0, 0.5, "earlier"), (1.2, 2.0, "ann"), (3.7, 3.9, "later")]
    options = Options(start="0:01", duration=2.5, guide=guide)
    report = icasep.separate_file(path, tmp_path / "out", icasep.Settings(reference=1), options)

    expected = soundfile.read(path)[0][RATE : int(3.5 * RATE), 0]
    assert read_result(tmp_path / "out")[0].sum(axis=1) == pytest.approx(expected, abs=1e-3)
    assert (report["start_seconds"], report["duration_seconds"]) == (1, 2.5)
    assert "earlier" not in str(report["sources"]) + str(report["warnings"])
    labels = np.loadtxt(tmp_path / "out/labels.txt", usecols=(0, 1), ndmin=2)
    turns = np.loadtxt(tmp_path / "out/activity.rttm", usecols=(3, 4), ndmin=2)
    assert 1 <= labels.min() < 1.5 and 3 < labels.max() <= 3.5
    assert turns[0, 0] == pytest.approx(labels.min(), abs=0.01)
    with open_input(tmp_path / "out" / report["sources"][0]["file"]) as output:
        chunks = output.parts[0].metadata
    assert read_start_time(chunks, RATE) == 101
    assert [point[3] for point in read_cue_points(dict(chunks)[b"cue "])] == [RATE]
    with pytest.raises(OutputError, match="another --start or --duration"):
        icasep.separate_file(path, tmp_path / "out", options=Options(skip_existing=True))


def test_start_past_the_end_is_rejected(tmp_path):
    with pytest.raises(InputError, match=r"--start 60 s is past the end of the audio, at 4\.00 s"):
        icasep.separate_file(write_stereo_wav(tmp_path), tmp_path, options=Options(start="1:00"))


@requires_programs("ffmpeg")
@pytest.mark.parametrize("suffix", ["flac", "mp3", "m4a", "opus", "mka"])
def test_part_of_a_compressed_file_equals_that_of_a_full_decode(tmp_path, suffix):
    source = write_audio(tmp_path / "in.wav", np.tile(make_panned_scene()[0], (2, 1)))
    codec = ["-c:a", "aac"] if suffix == "mka" else ["-ar", 48000]
    run_ffmpeg("-i", source, *codec, "-aac_pns", 0, path := tmp_path / f"long.{suffix}")
    time_range = TimeRange(6, 1)
    with ExitStack() as stack:
        (whole,) = Opener(stack, time_range=time_range).open([path], "")
        part, rate = InputPart(whole, time_range).recording, whole.layout.rate
        expected = read_input(path)[0][6 * rate : 7 * rate]
        assert np.abs(part.read(0, part.sample_count) - expected).max() < 1e-3
        assert not whole.warnings
        assert not whole.recording.read(3 * rate, 7 * rate // 2).any()  # it was not decoded


def test_endless_pipe_is_read_only_to_the_end_of_the_part():
    samples, file = np.arange(4000, dtype=np.int16).reshape(-1, 2), io.BytesIO()
    soundfile.write(file, np.tile(samples, (100, 1)), 1000, format="WAV")
    reader, writer = os.pipe()
    os.write(writer, file.getvalue()[:4044])
    with open(reader, "rb") as pipe:
        blocks = list(PcmPipe(pipe, None, TimeRange(0.25, 0.5)).iterate_blocks())
        os.close(writer)
    assert np.array_equal(np.concatenate(blocks) * 32768, samples[250:750])
