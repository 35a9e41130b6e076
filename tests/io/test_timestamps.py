"""Gaps, jitter and clock discontinuities in packet timestamps."""

import io
from itertools import combinations

import numpy as np
import pytest
import soxr
from io_support import VIDEO_INPUT, read_input, write_stereo_wav
from scipy.signal import correlate
from support import (
    RATE,
    requires_programs,
    run_ffmpeg,
    write_audio,
)

from icasep import Layout
from icasep.io.pcm import PcmFile
from icasep.io.timestamps import GapDetector


@pytest.fixture
def stereo_wav(tmp_path):
    return write_stereo_wav(tmp_path)


@requires_programs("ffmpeg")
def test_delayed_audio_stays_synchronized_with_video(stereo_wav, tmp_path):
    expected, delayed_inputs = (
        read_input(stereo_wav)[0],
        (*VIDEO_INPUT, "-itsoffset", 2, "-i", stereo_wav),
    )
    run_ffmpeg(*delayed_inputs, "-c:v", "ffv1", "-c:a", "flac", tmp_path / "late.mkv")
    assert np.array_equal(
        read_input(tmp_path / "late.mkv")[0], np.pad(expected, ((2 * RATE, 0), (0, 0)))
    )
    for name in ("late.ts", "late.m2ts", "late.ogv"):
        run_ffmpeg(*delayed_inputs, tmp_path / name)
        assert len(read_input(tmp_path / name)[0]) / RATE == pytest.approx(6, abs=0.1)
    run_ffmpeg(
        "-i",
        stereo_wav,
        "-af",
        "aselect='not(between(t,1,2))'",
        "-c:a",
        "alac",
        tmp_path / "gap.mkv",
    )
    assert len(read_input(tmp_path / "gap.mkv")[0]) / RATE == pytest.approx(4, abs=0.002)


def measure_delay(samples, reference, start_seconds, rate=48000):
    """Return the delay, in seconds, in `samples` of 0.4 s of `reference` from `start_seconds`."""
    start = round(start_seconds * rate)
    excerpt = reference[start : start + 4 * rate // 10, 0]
    return (correlate(samples[:, 0], excerpt, "valid").argmax() - start) / rate


@pytest.fixture
def noise_wav(tmp_path):
    """6 s of low-pass noise at 48 kHz, which has one correlation peak after any codec."""
    noise = np.random.default_rng(0).normal(0, 0.1, (6 * 8000, 2))
    return write_audio(tmp_path / "noise.wav", soxr.resample(noise, 8000, 48000), 48000)


@pytest.mark.parametrize(
    ("container", "options"),
    [
        ("webm", ["-c:a", "libopus"]),
        ("ogg", ["-c:a", "libopus"]),
        ("ogg", [*VIDEO_INPUT, "-c:a", "libvorbis"]),
        ("ogg", [*VIDEO_INPUT, "-c:a", "libopus"]),
        ("flv", ["-c:a", "libmp3lame"]),
    ],
)
@requires_programs("ffmpeg")
def test_gap_is_filled_in_a_container_with_no_duration(container, options, noise_wav, tmp_path):
    path, gap_filter = tmp_path / "a", "aselect='not(between(t,2.5,3.7))'"
    path.write_bytes(run_ffmpeg("-i", noise_wav, *options, "-af", gap_filter, "-f", container, "-"))
    (samples, warnings), reference = read_input(path), read_input(noise_wav)[0]
    delays = [measure_delay(samples, reference, start) for start in (0.2, 1.9, 3.9, 5.5)]
    assert np.ptp(delays) < 0.005 and abs(delays[0]) < 0.03 and warnings == []


@pytest.mark.parametrize("codec", ["libvorbis", "libopus"])
@pytest.mark.parametrize("is_removed", [True, False], ids=["removed", "corrupt"])
@requires_programs("ffmpeg")
def test_lost_ogg_page_becomes_silence_at_its_position(codec, is_removed, noise_wav, tmp_path):
    pages = run_ffmpeg("-i", noise_wav, "-c:a", codec, "-f", "ogg", "-").split(b"OggS\0")
    pages[5:6] = [] if is_removed else [pages[5][:-50] + bytes(50)]  # the audio from 2 s to 3 s
    (tmp_path / "a").write_bytes(b"OggS\0".join(pages))
    (samples, (warning,)), reference = read_input(tmp_path / "a"), read_input(noise_wav)[0]
    delays = [measure_delay(samples, reference, start) for start in (1.5, 3.2, 5.5)]
    assert delays == pytest.approx([0, 0, 0], abs=0.001) and warning == "decoding_error"
    assert len(samples) == len(reference) and not samples[101_000:139_000].any()


@pytest.mark.parametrize("codec", ["libvorbis", "libopus"])
@requires_programs("ffmpeg")
def test_loss_before_the_last_ogg_page_is_filled(codec, noise_wav, tmp_path):
    data = run_ffmpeg("-i", noise_wav, "-t", 5.8, "-c:a", codec, "-f", "ogg", "-")
    pages = data.split(b"OggS\0")
    del pages[-2]
    (tmp_path / "a").write_bytes(b"OggS\0".join(pages))
    delay = measure_delay(read_input(tmp_path / "a")[0], read_input(noise_wav)[0], 5.3)
    assert delay == pytest.approx(0, abs=0.02)  # the end padding of the last packet is unknown


@pytest.mark.parametrize(
    ("video_seconds", "gap_seconds"), [(21, 15), (96, 90), (0, 15)], ids=["15", "90", "no video"]
)
@requires_programs("ffmpeg")
def test_long_gap_in_mpeg_ts_is_filled(video_seconds, gap_seconds, noise_wav, tmp_path):
    video = ["-f", "lavfi", "-i", f"color=s=32x32:r=5:d={video_seconds}"] if video_seconds else []
    gap_filter = f"asetpts='PTS+gte(T,3)*{gap_seconds}/TB'"
    run_ffmpeg("-i", noise_wav, *video, "-af", gap_filter, tmp_path / "a.ts")
    samples, warnings = read_input(tmp_path / "a.ts")
    assert len(samples) / 48000 == pytest.approx(6 + gap_seconds, abs=0.05) and warnings == []


@pytest.mark.parametrize(("offset", "warning_count"), [(0, 0), (30, 1), (5000, 1)])
@requires_programs("ffmpeg")
def test_clock_discontinuity_in_mpeg_ts_adds_no_silence(offset, warning_count, noise_wav, tmp_path):
    parts = [
        run_ffmpeg("-i", noise_wav, *VIDEO_INPUT, "-output_ts_offset", seconds, "-f", "mpegts", "-")
        for seconds in (0, offset)
    ]
    (tmp_path / "a").write_bytes(b"".join(parts))
    samples, warnings = read_input(tmp_path / "a")
    assert len(samples) / 48000 == pytest.approx(12, abs=0.1)
    assert warnings == ["clock_discontinuity"] * warning_count


@requires_programs("ffmpeg")
def test_late_packets_that_catch_up_add_no_silence(stereo_wav, tmp_path):
    delay = "if(between(mod(T,2),0.5,1),(1-mod(T,2))*0.9,0)"
    jitter_filter = f"asetnsamples=320,asetpts='PTS+{delay}/TB'"
    run_ffmpeg("-i", stereo_wav, "-af", jitter_filter, "-c:a", "pcm_s16le", tmp_path / "a.mkv")
    assert np.array_equal(read_input(tmp_path / "a.mkv")[0], read_input(stereo_wav)[0])


@pytest.mark.parametrize(
    ("offsets", "expected"),
    [
        ([0, 0.05, -0.05, 0], []),
        ([0, 0.5, 0.5, 0.5], [(1, 0.5)]),
        ([0, 0.9, 0.6, 0.3, 0.3], [(1, 0.3)]),
        ([0, 0.5, 0.9, 0.5], [(1, 0.5)]),
        ([0, 500, 0, 0], []),
        ([0, -0.5, 0, 0], []),
        ([0, 2, 2, -3, -3, -2], [(1, 2), (5, 1)]),
    ],
    ids=["jitter", "gap", "partial catch-up", "gap and delay", "outlier", "early", "clock reset"],
)
def test_gap_is_the_persistent_increase_of_the_offset(offsets, expected):
    detector = GapDetector()
    for index, offset in enumerate(offsets):
        detector.add_frame(100 + index + offset, 1.0)
    assert [(gap.position, round(gap.duration, 6)) for gap in detector.gaps] == expected


def test_reader_inserts_silence_in_any_range():
    stored = np.arange(1, 9, dtype="<f4")
    silences = [(0, 2), (3, 1), (3, 2), (6, 1), (8, 2)]
    reader = PcmFile(io.BytesIO(stored.tobytes()), Layout("f32le", RATE, 1), 0, 32, silences)
    expected = [0, 0, 1, 2, 3, 0, 0, 0, 4, 5, 6, 0, 7, 8, 0, 0]
    assert reader.sample_count == len(expected)
    for start, stop in combinations(range(len(expected) + 1), 2):
        assert reader.read(start, stop)[:, 0].tolist() == expected[start:stop]
