"""Codecs and containers that PyAV decodes."""

import os
import struct

import av
import numpy as np
import pytest
import soundfile
from io_support import VIDEO_INPUT, read_input, write_pcm_tagged_wav, write_stereo_wav
from support import (
    RATE,
    compute_error_db,
    compute_sdr,
    get_diagnostic_codes,
    get_diagnostic_values,
    make_panned_scene,
    read_result,
    requires_programs,
    run_ffmpeg,
    run_icasep,
    write_audio,
)

import icasep
from icasep import Layout
from icasep.io.opening import open_input


@pytest.fixture
def stereo_wav(tmp_path):
    return write_stereo_wav(tmp_path)


@pytest.mark.parametrize(
    ("name", "codec", "min_sdr_db"),
    [
        ("a.mp3", "libmp3lame", 8),
        ("a.m4a", "alac", 55),
        ("a%d.mkv", "flac", 55),
        ("a.w64", "pcm_f32le", 55),
    ],
)
@requires_programs("ffmpeg")
def test_compressed_files_separate(name, codec, min_sdr_db, stereo_wav, tmp_path):
    run_ffmpeg("-i", stereo_wav, "-c:a", codec, "-b:a", "160k", tmp_path / name)
    report = icasep.separate_file(tmp_path / name, tmp_path / "out")
    assert compute_sdr(read_result(tmp_path / "out")[0], make_panned_scene()[1]).min() > min_sdr_db
    lossy_count = get_diagnostic_codes(report).count("cause_lossy_codec")
    assert lossy_count == (codec in ("libmp3lame", "aac", "libopus", "libvorbis"))
    assert set(get_diagnostic_codes(report, "warning")) <= {"cause_lossy_codec"}


@pytest.mark.parametrize("name", ["a.mp3", "a.m4a"])
@requires_programs("ffmpeg")
def test_decoding_needs_no_ffmpeg_executable(name, stereo_wav, tmp_path):
    run_ffmpeg("-i", stereo_wav, "-b:a", "160k", tmp_path / name)
    assert run_icasep("separate", name, cwd=tmp_path, env={"PATH": str(tmp_path)}).returncode == 0
    assert read_result(tmp_path / "separated/a")[0].shape[1] == 2


@pytest.mark.parametrize(
    "text",
    [
        "ffconcat version 1.0\nfile 'stereo.wav'\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:4\n#EXTINF:4,\nstereo.wav\n#EXT-X-ENDLIST\n",
    ],
)
def test_playlist_is_rejected(text, stereo_wav, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.m3u8").write_text(text)
    with pytest.raises(icasep.InputError, match="not audio in a format"):
        read_input(tmp_path / "a.m3u8")


@requires_programs("ffmpeg")
def test_error_includes_the_ffmpeg_message(stereo_wav, tmp_path):
    run_ffmpeg("-i", stereo_wav, tmp_path / "a.m4a")
    os.truncate(tmp_path / "a.m4a", 9000)
    for _ in range(2):  # FFmpeg's log drops a message that repeats
        with pytest.raises(icasep.InputError, match="cannot decode it: moov atom not found"):
            read_input(tmp_path / "a.m4a")
    run_ffmpeg(*VIDEO_INPUT, tmp_path / "mute.mkv")
    with pytest.raises(icasep.InputError, match="no audio stream"):
        read_input(tmp_path / "mute.mkv")


def test_32_bit_flac_and_64_bit_pcm_decode(tmp_path):
    mix = make_panned_scene()[0]
    expected = (mix * 2**31).astype("<i4")
    with av.open(flac := tmp_path / "a.flac", "w") as file:  # Debian's ffmpeg stops at 24 bits
        options = {"bits_per_raw_sample": "32", "strict": "-2"}
        stream = file.add_stream("flac", RATE, options, layout="stereo", format="s32")
        frame = av.AudioFrame.from_ndarray(expected.reshape(1, -1), "s32", "stereo")
        frame.rate, frame.pts = RATE, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])
    with open_input(flac) as source:
        assert (source.layout, source.lossy) == (Layout("s32le", RATE, 2), False)
    wav_64_bit = write_pcm_tagged_wav(tmp_path / "a.wav", (mix * 2.0**63).astype("<i8"), 64)
    assert max(compute_error_db(read_input(path)[0], mix) for path in (flac, wav_64_bit)) < -140


@requires_programs("ffmpeg")
def test_alac_and_opus_in_caf_decode(stereo_wav, tmp_path):
    run_ffmpeg("-i", stereo_wav, "-c:a", "alac", tmp_path / "alac.caf")
    assert np.array_equal(read_input(tmp_path / "alac.caf")[0], read_input(stereo_wav)[0])
    mix = make_panned_scene(rate=48000)[0]
    # FFmpeg cannot mux Opus into CAF, so the packets are copied from an Ogg file.
    with av.open(write_audio(tmp_path / "a.ogg", mix, 48000, "OPUS")) as ogg:
        packets = [bytes(packet) for packet in ogg.demux() if packet.size]
    sizes = b"".join(bytes([0x80 | len(packet) >> 7, len(packet) & 0x7F]) for packet in packets)
    chunks = {
        b"desc": struct.pack(">d4s5I", 48000, b"opus", 0, 0, 960, 2, 0),
        b"pakt": struct.pack(">QQII", len(packets), 960 * len(packets), 0, 0) + sizes,
        b"data": bytes(4) + b"".join(packets),
    }
    body = b"".join(name + len(body).to_bytes(8) + body for name, body in chunks.items())
    (tmp_path / "opus.caf").write_bytes(b"caff\0\1\0\0" + body)
    samples, warnings = read_input(tmp_path / "opus.caf")
    encoder_delay = 312
    assert compute_error_db(samples[encoder_delay:][: len(mix)], mix) < -12 and warnings == []


@pytest.mark.parametrize(
    ("subtype", "length"), [("VORBIS", 5001), ("VORBIS", 9000), ("OPUS", 50001)]
)
def test_ogg_preserves_rate_and_length(subtype, length, tmp_path):
    mix = make_panned_scene()[0][:length]
    with open_input(write_audio(tmp_path / "a.ogg", mix, subtype=subtype)) as source:
        assert (source.recording.rate, source.recording.sample_count, source.lossy) == (
            RATE,
            length,
            True,
        )
        assert compute_error_db(source.recording.read(0, length), mix) < -12


@pytest.mark.parametrize("codec", ["libvorbis", "libopus"])
@pytest.mark.parametrize("channel_count", [3, 6, 8])
@requires_programs("ffmpeg")
def test_ogg_channels_are_in_wav_order(channel_count, codec, tmp_path):
    frequencies_hz = 30 + 7 * np.arange(channel_count)  # low enough for a subwoofer's channel
    tones = 0.3 * np.sin(2 * np.pi * np.arange(RATE)[:, None] / RATE * frequencies_hz)
    layout = {3: "3.0", 6: "5.1", 8: "7.1"}[channel_count]
    wav = write_audio(tmp_path / "a.wav", tones)
    run_ffmpeg(
        "-i", wav, "-af", f"channelmap=channel_layout={layout}", "-c:a", codec, tmp_path / "a.ogg"
    )
    assert list(np.abs(np.fft.rfft(read_input(tmp_path / "a.ogg")[0], RATE, 0)).argmax(0)) == list(
        frequencies_hz
    )


@pytest.mark.parametrize(
    ("name", "codec", "subtype"),
    [
        ("a.flac", "flac", "PCM_24"),
        ("a.m4a", "alac", "PCM_24"),
        ("a.aiff", "pcm_s8", "PCM_16"),
        ("a.mp2", "mp2", "FLOAT"),
    ],
)
@requires_programs("ffmpeg")
def test_format_same_selects_a_lossless_subtype(name, codec, subtype, tmp_path):
    run_ffmpeg(
        "-i",
        write_audio(tmp_path / "a.wav", make_panned_scene()[0], subtype="PCM_24"),
        "-c:a",
        codec,
        tmp_path / name,
    )
    icasep.separate_file(tmp_path / name, tmp_path / "out", options=icasep.Options(format="same"))
    assert soundfile.info(tmp_path / "out/source_1.wav").subtype == subtype


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.flv", [*VIDEO_INPUT, "-c:a", "aac"]),
        ("a.dts", ["-strict", -2, "-ar", 48000]),
        ("a.oga", ["-c:a", "flac"]),
        ("a.ogv", [*VIDEO_INPUT, "-c:a", "libvorbis"]),
        ("a.wav", ["-c:a", "ac3", "-ar", 48000]),
        ("a.wav", ["-c:a", "libmp3lame"]),
    ],
)
@requires_programs("ffmpeg")
def test_uncommon_codecs_and_containers_decode(name, options, stereo_wav, tmp_path):
    run_ffmpeg("-i", stereo_wav, *options, tmp_path / name)
    with open_input(tmp_path / name) as source:
        assert source.recording.sample_count / source.recording.rate == pytest.approx(4, abs=0.15)
        assert source.warnings == []


@requires_programs("ffmpeg")
def test_wav_after_an_id3_tag_decodes(stereo_wav):
    expected = read_input(stereo_wav)[0]
    stereo_wav.write_bytes(b"ID3\3\0\0\0\0\0\x0a" + bytes(10) + stereo_wav.read_bytes())
    samples, warnings = read_input(stereo_wav)
    assert np.array_equal(samples, expected) and warnings == []


@requires_programs("ffmpeg")
def test_every_link_of_a_chained_ogg_decodes(stereo_wav, tmp_path):
    links = [run_ffmpeg("-i", stereo_wav, "-c:a", "libvorbis", "-f", "ogg", "-") for _ in range(2)]
    (tmp_path / "a.ogg").write_bytes(b"".join(links))
    samples, warnings = read_input(tmp_path / "a.ogg")
    assert len(samples) / RATE == pytest.approx(8, abs=0.1) and warnings == []


@requires_programs("ffmpeg")
def test_format_change_in_a_chained_ogg_is_converted(stereo_wav, tmp_path):
    link_options = [(), ("-ar", 8000), ("-ac", 1)]
    (tmp_path / "a").write_bytes(
        b"".join(
            run_ffmpeg("-i", stereo_wav, *options, "-f", "ogg", "-") for options in link_options
        )
    )
    samples, (warning,) = read_input(tmp_path / "a")
    assert samples.shape == (12 * RATE, 2) and warning == "format_changed"


@requires_programs("ffmpeg")
def test_tags_are_copied_and_cause_no_warning(stereo_wav, tmp_path):
    run_ffmpeg("-i", stereo_wav, "-metadata", "title=Dawn", path := tmp_path / "a.flac")
    path.write_bytes(path.read_bytes() + b"TAG".ljust(128))
    assert icasep.separate_file(path, tmp_path / "out")["warnings"] == []
    assert soundfile.SoundFile(tmp_path / "out/source_1.wav").title == "Dawn"


@pytest.mark.parametrize(
    ("name", "codec", "max_error_db"),
    [
        ("a.mkv", "flac", -200),
        ("a.m4a", "alac", -200),
        ("a.mp3", "libmp3lame", -15),
    ],
)
@requires_programs("ffmpeg")
def test_decoded_audio_is_sample_aligned(name, codec, max_error_db, stereo_wav, tmp_path):
    run_ffmpeg("-i", stereo_wav, "-c:a", codec, "-b:a", "160k", tmp_path / name)
    assert (
        compute_error_db(read_input(tmp_path / name)[0], read_input(stereo_wav)[0]) < max_error_db
    )


@requires_programs("ffmpeg")
def test_format_change_warns_and_adds_no_silence(stereo_wav, tmp_path):
    parts = [
        run_ffmpeg("-i", stereo_wav, "-ar", 32000, "-ac", channel_count, "-f", "ac3", "-")
        for channel_count in (2, 6)
    ]
    (tmp_path / "a.ac3").write_bytes(b"".join(parts))
    samples, (warning,) = read_input(tmp_path / "a.ac3")
    assert len(samples) / 32000 == pytest.approx(8, abs=0.1) and warning == "format_changed"


@pytest.mark.parametrize("sample_count", [8192, 12287, 50001, 64000])
def test_alac_in_caf_keeps_its_last_packet(sample_count, tmp_path):
    expected = (make_panned_scene()[0][:sample_count] * 32767).astype("<i2")
    samples, warnings = read_input(write_audio(tmp_path / "a.caf", expected, subtype="ALAC_16"))
    assert np.array_equal(samples, expected / 32768) and warnings == []


@requires_programs("ffmpeg")
def test_dts_is_lossy(stereo_wav, tmp_path):
    run_ffmpeg("-i", stereo_wav, "-ar", 48000, "-strict", -2, "-c:a", "dca", tmp_path / "a.mkv")
    with open_input(tmp_path / "a.mkv") as source:
        assert source.lossy


@pytest.mark.parametrize(
    ("codec", "layout", "expected"),
    [
        ("ac3", "5.1", [3]),
        ("ac3", "2.1", [2]),
        ("aac", "5.1", [3]),
        ("aac", "7.1", [3]),
        ("aac", "quad", []),
        ("flac", "5.1", []),
    ],
)
@requires_programs("ffmpeg")
def test_lfe_channels_come_from_the_layout_of_a_lossy_codec(codec, layout, expected, tmp_path):
    source_filter = f"sine=d=0.3:r=48000,aformat=channel_layouts={layout}"
    run_ffmpeg("-f", "lavfi", "-i", source_filter, "-c:a", codec, tmp_path / "a.mkv")
    with open_input(tmp_path / "a.mkv") as source:
        assert source.recording.lfe_channels == expected


@requires_programs("ffmpeg")
def test_lfe_channel_is_excluded_from_separation(tmp_path):
    wav = write_audio(tmp_path / "a.wav", make_panned_scene(2, 1.0, 3, rate=32000)[0], 32000)
    run_ffmpeg("-i", wav, "-af", "channelmap=0|1|2:2.1", "-b:a", "320k", tmp_path / "a.ac3")
    report = icasep.separate_file(tmp_path / "a.ac3", tmp_path / "out", icasep.Settings(sources=2))
    assert get_diagnostic_values(report, "channel_excluded") == {"channel": 3, "fault": "lfe"}
