"""PCM formats and their headers."""

import io
import struct

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st
from io_support import read_input, write_pcm_tagged_wav, write_stereo_wav
from support import (
    RATE,
    compute_sdr,
    make_panned_scene,
    read_result,
    run_icasep,
    write_audio,
)

import icasep
from icasep.io.extent import locate_samples
from icasep.io.metadata import build_output_metadata
from icasep.io.pipes import PcmPipe
from icasep.io.wav_reading import read_header


@pytest.fixture
def stereo_wav(tmp_path):
    return write_stereo_wav(tmp_path)


PCM_SUBTYPES = ["PCM_U8", "PCM_16", "PCM_24", "PCM_32", "FLOAT", "DOUBLE", "ALAW", "ULAW"]
FORMATS = [
    (container, subtype, "FILE")
    for container in ("WAV", "WAVEX", "RF64")
    for subtype in PCM_SUBTYPES
]
FORMATS += [("WAV", subtype, "BIG") for subtype in PCM_SUBTYPES[1:6]]
FORMATS += [
    (container, subtype, "FILE") for container in ("FLAC", "AIFF") for subtype in PCM_SUBTYPES[1:3]
]
FORMATS += [
    (container, subtype, "FILE")
    for container in ("W64", "NIST")
    for subtype in (*PCM_SUBTYPES[1:4], "ULAW")
]
FORMATS += [("W64", "FLOAT", "FILE"), ("NIST", "PCM_16", "BIG")]
FORMATS += [("WAV", "IMA_ADPCM", "FILE"), ("OGG", "VORBIS", "FILE"), ("CAF", "FLOAT", "FILE")]


@pytest.mark.parametrize(("container", "subtype", "endian"), FORMATS)
def test_pcm_formats_match_libsndfile(container, subtype, endian, tmp_path):
    path = write_audio(
        tmp_path / "a",
        make_panned_scene()[0][:50001],
        RATE,
        subtype,
        format=container,
        endian=endian,
    )
    samples, warnings = read_input(path)
    tolerance = 1e-6 if container == "OGG" else 1e-7
    expected = soundfile.read(path)[0]
    assert samples.shape == expected.shape and np.abs(samples - expected).max() <= tolerance
    assert warnings == []


@pytest.mark.parametrize("rate", [8000, 44100, 384000])
def test_separation_works_at_extreme_rates(rate, tmp_path):
    mix, images = make_panned_scene(2, 2.0, rate=rate)
    icasep.separate_file(write_audio(tmp_path / "a.wav", mix, rate, "PCM_24"), tmp_path / "out")
    assert compute_sdr(read_result(tmp_path / "out")[0], images).min() > 45


@pytest.mark.parametrize(
    ("channels", "rate", "block_size", "message"),
    [
        (0, RATE, 4, "damaged"),
        (30000, RATE, 60000, "30000 channels"),
        (2, 0, 4, "0 Hz"),
        (2, RATE, 7, "damaged"),
    ],
)
def test_invalid_header_is_rejected(channels, rate, block_size, message, stereo_wav):
    data = bytearray(stereo_wav.read_bytes())
    struct.pack_into("<HIIH", data, 22, channels, rate, 0, block_size)
    stereo_wav.write_bytes(data)
    with pytest.raises(icasep.InputError, match=message):
        read_input(stereo_wav)


def test_nms_adpcm_is_rejected(tmp_path):
    with pytest.raises(icasep.InputError, match="NMS ADPCM"):
        read_input(
            write_audio(tmp_path / "a.wav", make_panned_scene()[0][:, 0], 8000, "NMS_ADPCM_16")
        )


NONSTANDARD_ENCODINGS = {
    "low bytes": lambda x: (x, 24),
    "low bytes and no sign": lambda x: (x & 0xFFFFFF, 24),
    "high bytes": lambda x: (x << 8, 24),
    "floats to 32768": lambda x: ((x / 256).astype("<f4"), 32, b"\2\0\1\0"),
    "floats to 1": lambda x: ((x / 2**23).astype("<f4"), 32, b"\2\0\1\0"),
}


@pytest.mark.parametrize("step", [1, 256], ids=["24 bits", "16 bits"])
@pytest.mark.parametrize("encoding", NONSTANDARD_ENCODINGS)
def test_nonstandard_encodings_decode_exactly_from_file_and_pipe(encoding, step, tmp_path):
    mix = np.pad(make_panned_scene()[0], ((RATE, 0), (0, 0)))
    expected = np.round(mix * 2**23 / step).astype("<i4") * step
    path = write_pcm_tagged_wav(tmp_path / "a.wav", *NONSTANDARD_ENCODINGS[encoding](expected))
    assert np.array_equal(read_input(path)[0], expected / 2**23)
    with path.open("rb") as file:
        assert np.array_equal(
            np.vstack(list(PcmPipe(file, None).iterate_blocks())), expected / 2**23
        )


@pytest.mark.parametrize("arguments", ["stereo.wav", "-", "- -o -"])
def test_raw_options_reject_a_file_with_a_header(arguments, stereo_wav, tmp_path):
    arguments += " --raw-format s24le --raw-rate 48000 --raw-channels 2"
    process = run_icasep(
        "separate", *arguments.split(), cwd=tmp_path, stdin=stereo_wav.read_bytes()
    )
    assert (process.returncode, process.stdout) == (1, b"") and "RIFF header" in process.stderr


def build_small_wav(container):
    file = io.BytesIO()
    soundfile.write(file, np.zeros((40, 3)), RATE, "PCM_24", format=container)
    return file.getvalue() + b"bext\4\0\0\0abcdiXML\x0c\0\0\0<TRACK_LIST>"


@settings(max_examples=600, derandomize=True, deadline=None, database=None)
@given(
    st.sampled_from(["WAV", "WAVEX", "RF64"]),
    st.lists(
        st.tuples(st.integers(0, 110), st.sampled_from([0, 1, 3, 64, 127, 128, 254, 255])),
        max_size=6,
    ),
    st.integers(0, 520),
)
def test_mutated_header_is_parsed_or_raises_input_error(container, mutations, length):
    data = bytearray(build_small_wav(container))
    for position, value in mutations:
        data[position] = value
    file = io.BytesIO(data[:length])
    try:
        header = read_header(file.read)
    except icasep.InputError:
        return
    start = file.tell()
    size, _ = locate_samples(file, header, len(data[:length]))
    assert 0 <= size <= len(data[:length]) - start
    if header.layout:
        assert header.layout.bytes_per_frame > 0
        assert len(build_output_metadata(header.chunks, [0], header.layout)) == len(header.chunks)
