"""Files that are truncated, corrupt, unfinished or followed by other data."""

import os
import struct

import numpy as np
import pytest
from io_support import read_input, write_stereo_wav
from support import (
    RATE,
    make_panned_scene,
    requires_programs,
    run_ffmpeg,
    write_audio,
)

TRUNCATION_CODES = {"input_truncated", "end_missing", "decoding_error"}


@pytest.fixture
def stereo_wav(tmp_path):
    return write_stereo_wav(tmp_path)


@pytest.mark.parametrize("name", ["a.mkv", "a.mp3", "a.mov", "a.w64", "a.wv"])
@requires_programs("ffmpeg")
def test_truncated_ffmpeg_output_warns(name, stereo_wav, tmp_path):
    run_ffmpeg(
        "-i", stereo_wav, *(["-movflags", "faststart"] if name == "a.mov" else []), tmp_path / name
    )
    os.truncate(tmp_path / name, (tmp_path / name).stat().st_size * 3 // 4 + 1)
    samples, (warning,) = read_input(tmp_path / name)
    assert 2 <= len(samples) / RATE < 3.5 and warning in TRUNCATION_CODES


@pytest.mark.parametrize("container", ["wav", "flac", "au", "aiff", "caf", "w64"])
@requires_programs("ffmpeg")
def test_saved_stream_of_unknown_length_is_complete(container, stereo_wav, tmp_path):
    (tmp_path / "a").write_bytes(run_ffmpeg("-i", stereo_wav, "-f", container, "-"))
    samples, warnings = read_input(tmp_path / "a")
    assert np.array_equal(samples, read_input(stereo_wav)[0])
    assert warnings == []


@pytest.mark.parametrize(
    "container", ["WAV", "RF64", "FLAC", "AIFF", "OGG", "AU", "CAF", "W64", "NIST"]
)
def test_truncated_file_returns_a_prefix_and_warns(container, tmp_path):
    path = write_audio(tmp_path / "a", make_panned_scene()[0], subtype=None, format=container)
    expected = read_input(path)[0]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4 + 1])
    samples, (warning,) = read_input(path)
    assert 0.5 < len(samples) / len(expected) < 0.85
    assert np.array_equal(samples, expected[: len(samples)])
    assert warning in TRUNCATION_CODES


def test_corrupt_flac_frame_warns_and_preserves_alignment(tmp_path):
    path = write_audio(tmp_path / "a.flac", make_panned_scene(rate=48000)[0], 48000, "PCM_16")
    expected, data = read_input(path)[0], bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
    samples, (warning,) = read_input(path)
    assert warning == "decoding_error" and np.array_equal(samples[-48000:], expected[-48000:])
    assert len(samples) == len(expected) and not samples[samples != expected].any()


@pytest.mark.parametrize("declared_size", [0, 40000])
def test_unfinished_wav_is_read_to_eof(declared_size, stereo_wav):
    expected, data = read_input(stereo_wav)[0], bytearray(stereo_wav.read_bytes())
    struct.pack_into("<I", data, 4, 36 + declared_size)
    struct.pack_into("<I", data, 40, declared_size)
    stereo_wav.write_bytes(data)
    samples, (warning,) = read_input(stereo_wav)
    assert np.array_equal(samples, expected)
    assert warning == "unfinished_file"


@pytest.mark.parametrize(
    "trailer",
    [
        b"JUNK\x00\x10\0\0" + b"x" * 4096,
        b"ID3\3" + b"x" * 999,
        bytes(8000),
        bytes(99999) + b"TAG" + b"x" * 999,
    ],
    ids=["chunk", "tag", "zeros", "zeros and tag"],
)
def test_trailer_is_not_read_as_audio(trailer, stereo_wav):
    expected = read_input(stereo_wav)[0]
    stereo_wav.write_bytes(stereo_wav.read_bytes() + trailer)
    samples, warnings = read_input(stereo_wav)
    assert np.array_equal(samples, expected)
    assert warnings == []


@pytest.mark.parametrize("silent_range", [slice(10000, 12000), slice(10000, -500)])
def test_silence_at_a_stale_size_does_not_end_the_audio(silent_range, tmp_path):
    mix = make_panned_scene()[0].copy()
    mix[silent_range] = 0
    path = write_audio(tmp_path / "a.wav", mix, subtype="PCM_16")
    data = bytearray(path.read_bytes())
    struct.pack_into("<I", data, 40, 40000)
    path.write_bytes(data)
    samples, (warning,) = read_input(path)
    assert len(samples) == len(mix) and warning == "unfinished_file"


@pytest.mark.parametrize("declared_size", [8, 40960])
@pytest.mark.parametrize(
    ("container", "subtype", "size_prefix", "size_format"),
    [
        ("AIFF", "PCM_16", b"SSND", ">I"),
        ("AU", "PCM_16", b".snd\0\0\0\x18", ">I"),
        ("CAF", "PCM_16", b"data", ">Q"),
        ("WAV", "IMA_ADPCM", b"data", "<I"),
        ("W64", "PCM_16", b"data" + bytes.fromhex("f3acd3118cd100c04f8edb8a"), "<Q"),
    ],
)
def test_other_unfinished_formats_are_read_to_eof(
    container, subtype, size_prefix, size_format, declared_size, tmp_path
):
    path = write_audio(tmp_path / "a", make_panned_scene()[0], RATE, subtype, format=container)
    expected, data = read_input(path)[0], bytearray(path.read_bytes())
    struct.pack_into(size_format, data, data.index(size_prefix) + len(size_prefix), declared_size)
    path.write_bytes(data)
    samples, (warning,) = read_input(path)
    assert np.array_equal(samples, expected) and warning == "unfinished_file"


def test_truncated_adpcm_warns(tmp_path):
    path = write_audio(tmp_path / "a.wav", make_panned_scene()[0], subtype="IMA_ADPCM")
    os.truncate(path, 30000)
    assert read_input(path)[1] == ["input_truncated"]


@pytest.mark.parametrize("separator", [b"", b"LIST\4\0\0\0INFO"])
def test_concatenated_wav_warns(separator, stereo_wav):
    stereo_wav.write_bytes(stereo_wav.read_bytes() + separator + stereo_wav.read_bytes())
    samples, (warning,) = read_input(stereo_wav)
    assert len(samples) == 4 * RATE and warning == "concatenated_file_ignored"


@pytest.mark.parametrize("suffix", ["avi", "flv", "asf", "mxf", "ts", "m2ts"])
@requires_programs("ffmpeg")
def test_video_file_warns_only_if_truncated(suffix, tmp_path):
    path, wav = tmp_path / f"a.{suffix}", write_stereo_wav(tmp_path, 48000)
    codec = ["-c:a", "aac"] if suffix == "flv" else []
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=s=64x64:d=4", "-i", wav, *codec, path)
    assert read_input(path)[1] == []
    file_size = path.stat().st_size
    for fifths in (4, 3, 2, 1):
        os.truncate(path, file_size * fifths // 5 | 1)
        (warning,) = read_input(path)[1]
        assert warning in TRUNCATION_CODES


@requires_programs("ffmpeg")
def test_w64_padding_and_trailing_chunks_are_not_audio(tmp_path):
    wav = write_audio(tmp_path / "a.wav", make_panned_scene()[0][:50001], subtype="PCM_24")
    run_ffmpeg("-i", wav, "-c:a", "pcm_s24le", path := tmp_path / "a.w64")
    for trailer in (b"", struct.pack("<16sQ", b"levl" + b"\xff" * 12, 1024) + b"x" * 1000):
        path.write_bytes(path.read_bytes() + trailer)
        samples, warnings = read_input(path)
        assert np.array_equal(samples, read_input(wav)[0]) and warnings == []


@requires_programs("ffmpeg")
@pytest.mark.parametrize("container", ["avi", "asf", "flv"])
def test_video_container_written_to_a_pipe_is_not_truncated(container, stereo_wav, tmp_path):
    (tmp_path / "a").write_bytes(run_ffmpeg("-i", stereo_wav, "-ar", 44100, "-f", container, "-"))
    assert read_input(tmp_path / "a")[1] == []
