"""Containers with several audio streams."""

import numpy as np
import pytest
from io_support import read_input, write_stereo_wav
from support import (
    compute_sdr,
    make_panned_scene,
    read_result,
    requires_programs,
    run_ffmpeg,
    run_icasep,
    write_audio,
)

import icasep


@pytest.fixture
def stereo_wav(tmp_path):
    return write_stereo_wav(tmp_path)


@pytest.mark.parametrize("name", ["a.mov", "a.mkv", "a.mxf"])
@requires_programs("ffmpeg")
def test_mono_streams_become_channels(name, tmp_path):
    mix = write_audio(tmp_path / "a.wav", make_panned_scene(rate=48000)[0], 48000, "PCM_24")
    split = ("-filter_complex", "[0]channelsplit[l][r];color=s=32x32:d=4[v]")
    streams = ("-map", "[v]", "-map", "[l]", "-map", "[r]", "-c:v", "mpeg2video")
    run_ffmpeg("-i", mix, *split, *streams, "-c:a", "pcm_s24le", tmp_path / name)
    samples, warnings = read_input(tmp_path / name)
    assert np.array_equal(samples, read_input(mix)[0]) and warnings == []
    assert np.array_equal(read_input(tmp_path / name, [2, 1])[0], samples[:, ::-1])


@requires_programs("ffmpeg")
def test_other_audio_streams_warn_and_are_selectable(stereo_wav, tmp_path):
    other = write_audio(tmp_path / "other.wav", make_panned_scene(seed=1)[0], subtype="PCM_16")
    run_ffmpeg(
        "-i", stereo_wav, "-i", other, "-map", 0, "-map", 1, "-c:a", "flac", tmp_path / "two.mkv"
    )
    samples, (warning,) = read_input(tmp_path / "two.mkv")
    assert np.array_equal(samples, read_input(stereo_wav)[0]) and warning == "streams_ignored"
    run_icasep("separate", "two.mkv", "--streams", 2, cwd=tmp_path)
    audio, report = read_result(tmp_path / "separated/two")
    assert compute_sdr(audio, make_panned_scene(seed=1)[1]).min() > 45 and report["warnings"] == []
    for path in (tmp_path / "two.mkv", stereo_wav):
        with pytest.raises(icasep.InputError, match="audio stream 3"):
            read_input(path, [3])


@requires_programs("ffmpeg")
def test_mono_streams_in_different_languages_are_not_merged(stereo_wav, tmp_path):
    languages = ["-metadata:s:0", "language=eng", "-metadata:s:1", "language=fra"]
    run_ffmpeg(
        "-i", stereo_wav, "-filter_complex", "channelsplit", *languages, tmp_path / "dubs.mkv"
    )
    with pytest.raises(icasep.InputError, match=r"--streams.*mono"):
        icasep.separate_file(tmp_path / "dubs.mkv", tmp_path / "out")
