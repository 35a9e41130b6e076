"""icasep between real ffmpeg and sox processes."""

import io
import json
import os
import shlex
import signal
import struct
import subprocess
import sys
from threading import Thread

import numpy as np
import pytest
import soundfile
from support import (
    ICASEP,
    INTERRUPTED,
    RATE,
    compute_error_db,
    compute_sdr,
    get_diagnostic_codes,
    invoke_icasep,
    make_panned_scene,
    posix_only,
    read_result,
    requires_programs,
    run_ffmpeg,
    run_icasep,
    run_shell,
    wait_until,
    write_audio,
)

from icasep import Layout
from icasep.io.pipes import PcmPipe
from icasep.io.wav_writing import build_wav_header


@pytest.fixture
def mix(tmp_path):
    """Three channels, so that the output stream has a channel mask."""
    return write_audio(tmp_path / "mix.wav", make_panned_scene(3)[0], subtype="PCM_16")


def decode_wav(data):
    return soundfile.read(io.BytesIO(data))[0]


@pytest.mark.parametrize(
    "script",
    [
        "ffmpeg -v error -i mix.wav -f wav - | icasep separate -",
        "ffmpeg -v error -i mix.wav -f wav -rf64 always - | icasep separate -",
        "sox mix.wav -t flac - | icasep separate -",
        "mkfifo stdin; cat mix.wav > stdin & icasep separate stdin",
        "sox mix.wav -t raw - | icasep separate - "
        "--raw-format s16le --raw-rate 16000 --raw-channels 3",
    ],
)
@requires_programs("ffmpeg", "sox")
def test_piped_input_matches_file_input(script, mix, tmp_path):
    invoke_icasep("separate", mix, cwd=tmp_path)
    assert run_shell(script, tmp_path).returncode == 0
    (piped, report), (from_file, _) = (
        read_result(tmp_path / "separated" / name) for name in ("stdin", "mix")
    )
    assert np.array_equal(piped, from_file)
    assert report["warnings"] == []


@pytest.mark.parametrize("reader", ["ffmpeg -v error -i - -c:a pcm_f32le out.wav", "sox - out.wav"])
@pytest.mark.parametrize(
    "writer",
    [
        "icasep separate mix.wav -o -",
        "ffmpeg -v error -i mix.wav -f wav - | icasep separate - -o -",
        "sox mix.wav -t raw - | sox -r 16k -c 3 -t s16 - -t wav - | icasep separate - -o -",
    ],
)
@requires_programs("ffmpeg", "sox")
def test_ffmpeg_and_sox_read_the_complete_stream(writer, reader, mix, tmp_path):
    invoke_icasep("separate", mix, cwd=tmp_path)
    assert run_shell(f"{writer} --report r.json | {reader}", tmp_path).returncode == 0
    assert (
        compute_error_db(
            soundfile.read(tmp_path / "out.wav")[0], read_result(tmp_path / "separated/mix")[0]
        )
        < -55
    )
    report = json.loads((tmp_path / "r.json").read_text())
    assert (report["verdict"], report["frames"], report["warnings"]) == ("good", 4 * RATE, [])


def test_redirected_stream_declares_its_actual_length(mix, tmp_path):
    command = [*ICASEP, "separate", "-", "-o", "-", "--sources", "2", "--format", "pcm24"]
    with (tmp_path / "out.wav").open("wb") as file:
        subprocess.run(command, input=mix.read_bytes(), stdout=file, check=True)
    info = soundfile.info(tmp_path / "out.wav")
    assert (info.frames, info.channels, info.subtype) == (4 * RATE, 2, "PCM_24")
    assert "should be" not in info.extra_info


@pytest.mark.parametrize("channels", range(3, 11))
@requires_programs("ffmpeg")
def test_downmix_preserves_every_channel(channels):
    audio = np.repeat(np.eye(channels, dtype="<f4"), 1000, axis=0)
    data = build_wav_header(Layout("f32le", RATE, channels), None) + audio.tobytes()
    command = ["ffmpeg", "-v", "error", "-i", "-", "-ac", "2", "-f", "f32le", "-"]
    downmix = np.frombuffer(subprocess.run(command, input=data, capture_output=True).stdout, "<f4")
    assert np.abs(downmix).reshape(channels, -1).max(axis=1).min() > 0.05


@pytest.mark.parametrize("size", [0, 0xFFFFFFFF, 0x7FFFF000, 0x80000000])
@pytest.mark.slow
def test_placeholder_size_does_not_end_a_stream(size, tmp_path):
    """The file is sparse, so exceeding 4 GiB uses no disk space."""
    header = bytearray(build_wav_header(Layout("f32le", RATE, 2), 1))
    struct.pack_into("<I", header, len(header) - 4, size)
    samples = (size + 8000) // 8
    (tmp_path / "a").write_bytes(header)
    os.truncate(tmp_path / "a", len(header) + 8 * samples)
    with (tmp_path / "a").open("rb") as file:
        assert sum(map(len, PcmPipe(file, None).iterate_blocks())) == samples


def separate_piped(data, directory, *options):
    """Return the output samples and the codes of the warnings."""
    path = directory / "report.json"
    result = run_icasep("separate", "-", "-o", "-", "--report", path, *options, stdin=data)
    report = json.loads(path.read_text())
    path.unlink()
    assert all(message in result.stderr for message in report["warnings"])
    return decode_wav(result.stdout), get_diagnostic_codes(report, "warning")


def test_declared_size_is_used_and_truncation_warns(mix, tmp_path):
    data = mix.read_bytes()
    samples, warnings = separate_piped(data + b"LIST\x40\0\0\0" + b"x" * 64, tmp_path)
    assert len(samples) == 4 * RATE and warnings == []
    samples, warnings = separate_piped(data[: -6 * RATE - 1], tmp_path)
    assert len(samples) == 3 * RATE - 1 and "input_truncated" in warnings


@pytest.mark.parametrize("trailing_bytes", [6, 60000])
def test_audio_past_a_stale_size_warns(trailing_bytes, mix, tmp_path):
    data = bytearray(mix.read_bytes())
    struct.pack_into("<I", data, 40, len(data) - 44 - trailing_bytes)
    samples, warnings = separate_piped(data, tmp_path)
    assert len(samples) == 4 * RATE - trailing_bytes // 6 and "trailing_data_ignored" in warnings


def test_concatenated_wav_stream_warns(mix, tmp_path):
    assert "concatenated_file_ignored" in separate_piped(2 * mix.read_bytes(), tmp_path)[1]


@pytest.mark.parametrize("command", ["separate --tracks", "mix"])
@requires_programs("ffmpeg")
def test_one_process_can_write_several_fifos(command, mix, tmp_path):
    producer_command = (
        "ffmpeg -v error -y -i mix.wav -af 'pan=mono|c0=c0' -f wav b -af 'pan=mono|c0=c1' -f wav a"
    )
    result = run_shell(
        f"mkfifo a b; timeout 60 {producer_command} & timeout 60 icasep {command} a b", tmp_path
    )
    assert result.returncode == 0, result.stderr


def test_blocked_fifo_does_not_delay_the_error_of_another_track(tmp_path):
    result = run_shell("mkfifo a; timeout 60 icasep separate --tracks a missing", tmp_path)
    assert result.returncode == 1 and b"track missing: cannot read it" in result.stderr


@pytest.mark.parametrize("output", ["out", "-"])
@requires_programs("ffmpeg")
def test_endless_mono_stream_is_rejected_immediately(output, tmp_path):
    producer_command = "ffmpeg -v quiet -f lavfi -i sine -f wav -"
    assert (
        b"is mono"
        in run_shell(f"{producer_command} | icasep separate - -o {output}", tmp_path).stderr
    )


def test_non_wav_stream_error_suggests_raw_format():
    result = run_icasep("separate", "-", "-o", "-", stdin=b"x" * 999)
    assert (result.returncode, result.stdout) == (1, b"")
    assert "--raw-format" in result.stderr


@requires_programs("aplay")
def test_aplay_reads_the_output_for_an_arecord_stream(mix, tmp_path):
    data = bytearray(mix.read_bytes())
    struct.pack_into("<I", data, 40, 0x80000000)
    mix.write_bytes(data)
    result = run_shell(
        "cat mix.wav | icasep separate - -o - --live --quiet | aplay -D null", tmp_path
    )
    assert result.returncode == 0
    assert b"Float 32 bit Little Endian, Rate 16000 Hz, Channels 3" in result.stderr


def test_clipping_in_a_stream_warns(tmp_path):
    loud = write_audio(tmp_path / "a.wav", 5 * make_panned_scene()[0]).read_bytes()
    assert "output_clipped" in separate_piped(loud, tmp_path, "--format", "pcm16")[1]


@pytest.mark.parametrize("source", ["mix.wav", "- --live"])
def test_closed_output_pipe_exits_silently(source, mix, tmp_path):
    command = [*ICASEP, "separate", "-o", "-", *source.split()]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with (
        mix.open("rb") as file,
        subprocess.Popen(command, stdin=file, cwd=tmp_path, **pipes) as process,
    ):
        process.stdout.read(100)
        process.stdout.close()
        assert (process.wait(120), process.stderr.read()) == (141, b"")


@pytest.mark.parametrize("piped", [True, False])
def test_stdin_matches_file_input(piped, tmp_path):
    path = write_audio(tmp_path / "a.flac", make_panned_scene()[0], subtype="PCM_16")
    invoke_icasep("separate", path, cwd=tmp_path)
    with path.open("rb") as file:
        stdin_options = {"input": file.read()} if piped else {"stdin": file}
        subprocess.run([*ICASEP, "separate", "-"], cwd=tmp_path, check=True, **stdin_options)
    assert np.array_equal(
        *(read_result(tmp_path / "separated" / name)[0] for name in ("a", "stdin"))
    )


@requires_programs("ffmpeg")
@pytest.mark.parametrize("channels", range(3, 9))
def test_opus_encoding_preserves_channel_order(channels):
    frequencies_hz = 400 + 100 * np.arange(channels)
    audio = 0.3 * np.sin(2 * np.pi * np.arange(RATE)[:, None] / RATE * frequencies_hz)
    data = build_wav_header(Layout("f32le", RATE, channels), None) + audio.astype("<f4").tobytes()
    family = ["-mapping_family", 255] if channels > 4 else []
    opus = run_ffmpeg("-i", "-", *family, "-f", "opus", "-", stdin=data)
    decoded = np.frombuffer(
        run_ffmpeg("-i", "-", "-ar", RATE, "-f", "f32le", "-", stdin=opus), "<f4"
    )
    spectra = np.fft.rfft(decoded.reshape(-1, channels), RATE, axis=0)
    assert list(np.abs(spectra).argmax(axis=0)) == list(frequencies_hz)


def test_live_output_starts_before_eof():
    mix, images = make_panned_scene(2, 8.0)
    raw = ["--raw-format", "f32le", "--raw-rate", str(RATE), "--raw-channels", "2"]
    command = [*ICASEP, "separate", "-", "-o", "-", "--live", "--quiet", *raw]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        producer = Thread(target=process.stdin.write, args=[mix.astype("<f4").tobytes()])
        producer.start()
        first_output = process.stdout.read(8 * int(7.6 * RATE))
        producer.join()
        process.stdin.close()
        outputs = decode_wav(first_output + process.stdout.read())
    assert compute_sdr(outputs[4 * RATE :], images[:, 4 * RATE :]).min() > 40


INTERRUPT_SCRIPT = """
import _thread, sys, threading, time
def is_waiting_for_input():
    frame = sys._current_frames()[threading.main_thread().ident]
    while frame and frame.f_code.co_name != "wait_for_item":
        frame = frame.f_back
    return frame is not None
def interrupt_read():
    while not is_waiting_for_input():
        time.sleep(0.01)
    time.sleep(0.2)
    _thread.interrupt_main()  # as on Windows, this does not interrupt a blocking call
threading.Thread(target=interrupt_read, daemon=True).start()
from icasep.__main__ import main
main()
"""


@pytest.mark.parametrize("output", ["out", "-"])
def test_sigint_interrupts_a_blocked_read(output, tmp_path):
    command = [sys.executable, "-c", INTERRUPT_SCRIPT, "separate", "-", "-o", output]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        assert (process.wait(60), process.stderr.read()) == (INTERRUPTED, b"")


@posix_only
def test_sigint_flushes_audio_and_report_and_stops_a_shell_loop(mix, tmp_path):
    body = f"{shlex.join(ICASEP)} separate - -o - --lookahead 1 --report r$i.json > out$i.wav"
    script = f"for i in 1 2; do {body}; done"
    pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE, "start_new_session": True}
    with subprocess.Popen(["bash", "-c", script], cwd=tmp_path, **pipes) as shell:
        samples = soundfile.read(mix, dtype="int16")[0].tobytes()
        shell.stdin.write(build_wav_header(Layout("s16le", RATE, 3), None) + samples)
        shell.stdin.flush()
        wait_until(lambda: (tmp_path / "out1.wav").stat().st_size >= 12 * 3 * RATE)
        os.killpg(shell.pid, signal.SIGINT)
        assert shell.wait(60) == -signal.SIGINT
        assert shell.stderr.read().startswith(b"good: ")
    assert soundfile.info(tmp_path / "out1.wav").frames == 4 * RATE
    assert json.loads((tmp_path / "r1.json").read_text())["frames"] == 4 * RATE
    assert not (tmp_path / "out2.wav").exists()
