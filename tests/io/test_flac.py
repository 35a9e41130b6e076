"""`--format flac`."""

import struct

import av
import numpy as np
import pytest
import soundfile
from support import (
    RATE,
    get_diagnostic_codes,
    make_panned_scene,
    read_result,
    run_icasep,
    run_shell,
    write_audio,
)

import icasep
from icasep import Options, Settings
from icasep.io.wav_writing import pack_chunk

FLAC = Options(format="flac")


def test_flac_matches_24_bit_wav_and_does_not_clip(tmp_path):
    loud = write_audio(tmp_path / "loud.wav", 6 * make_panned_scene()[0][:-7])
    icasep.separate_file(loud, tmp_path / "wav", options=Options(format="pcm24"))
    report = icasep.separate_file(loud, tmp_path / "flac", options=FLAC)
    info = soundfile.info(tmp_path / "flac/source_1.flac")
    assert (info.format, info.subtype) == ("FLAC", "PCM_24") and report["gain_db"] < -6
    assert np.array_equal(read_result(tmp_path / "flac")[0], read_result(tmp_path / "wav")[0])


def test_encoder_logs_nothing(tmp_path):
    """Decoding enables FFmpeg's logging."""
    write_audio(tmp_path / "mix.flac", make_panned_scene()[0], subtype="PCM_16")
    process = run_icasep("separate", "mix.flac", "--format", "flac", "--quiet", cwd=tmp_path)
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.parametrize("channels", range(3, 10))
def test_residual_is_flac_up_to_8_channels(channels, tmp_path):
    mix = write_audio(tmp_path / "mix.wav", make_panned_scene(3, 1.0, channels)[0])
    settings = Settings(sources=2, filter="fixed")
    icasep.separate_file(mix, tmp_path / "wav", settings, Options(format="pcm24"))
    report = icasep.separate_file(mix, tmp_path / "flac", settings, FLAC)
    name = report["residual"]["file"]
    assert name == ("residual.flac" if channels <= 8 else "residual.wav")
    assert ("residual_not_flac" in get_diagnostic_codes(report)) == (channels > 8)
    actual, expected = (
        soundfile.read(tmp_path / n)[0] for n in (f"flac/{name}", "wav/residual.wav")
    )
    assert np.array_equal(actual, expected)


def test_metadata_becomes_vorbis_comments(tmp_path):
    mix = write_audio(tmp_path / "mix.wav", make_panned_scene()[0])
    chunks = [
        (b"bext", struct.pack("<338xQ256x", 1 << 33)),
        (b"iXML", b"<BWFXML><SCENE>12A</SCENE></BWFXML>"),
        (b"LIST", b"INFO" + pack_chunk(b"IART", "Café\0".encode())),
        (b"cue ", struct.pack("<III4s8xI", 1, 7, 0, b"data", 3 * RATE // 2)),
        (b"LIST", b"adtl" + pack_chunk(b"labl", b"\7\0\0\0Intro\0")),
    ]
    mix.write_bytes(mix.read_bytes() + b"".join(pack_chunk(*item) for item in chunks))
    icasep.separate_file(mix, tmp_path / "out", options=FLAC)
    with av.open(str(tmp_path / "out/source_1.flac")) as file:
        tags, (chapter,) = file.metadata, file.chapters()
    assert (tags["time_reference"], tags["scene"], tags["artist"]) == (str(1 << 33), "12A", "Café")
    assert (chapter["start"] * chapter["time_base"], chapter["metadata"]["title"]) == (1.5, "Intro")


@pytest.mark.parametrize("seconds", [1, 20], ids=["on closing", "midway"])
def test_write_failure_prints_one_line_and_leaves_no_files(seconds, tmp_path):
    write_audio(tmp_path / "mix.wav", np.tile(make_panned_scene(2, 1.0)[0], (seconds, 1)))
    process = run_shell("ulimit -f 16; icasep separate mix.wav --format flac -o out", tmp_path)
    assert (
        process.returncode == 1
        and process.stderr == b"error: mix.wav: cannot write out/mix: File too large\n"
    )
    assert not list((tmp_path / "out").iterdir())
