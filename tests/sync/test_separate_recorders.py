"""Tracks in files of their own: alignment, report entries and timecode."""

import io
import json
import struct
from contextlib import ExitStack
from functools import cache

import numpy as np
import pytest
import soundfile
import soxr
import synth
from io_support import append_chunks, build_bext
from support import (
    RATE,
    compute_error_db,
    make_voices,
    read_result,
    requires_programs,
    run_ffmpeg,
    run_icasep,
    write_audio,
)
from wavinfo import WavInfoReader

import icasep
from icasep import Options, Settings
from icasep.io.timecode import read_start_time
from icasep.jobs.reading import open_recording
from icasep.preprocess.request import Request
from icasep.progress import ignore_progress

TRACKS, NOON_SECONDS = Settings(tracks=True), 12 * 3600


@cache
def make_conversation():
    """Return (2, samples): two alternating speakers on close microphones."""
    turns = np.arange(24 * RATE) // (2 * RATE) % 2 == np.arange(2)[:, None]
    gains = np.where(np.eye(2), 1, 0.2)[:, None]
    return synth.mix_images(synth.simulate_room(make_voices(2, 24.0) * turns, 0) * gains)[0].T


def open_tracks(stack, paths, settings=TRACKS, **options):
    context = open_recording(paths, Request(settings), Options(**options), ignore_progress)
    return stack.enter_context(context)


@pytest.fixture
def stack():
    with ExitStack() as exit_stack:
        yield exit_stack


@pytest.fixture
def recorder_paths(tmp_path):
    """The host starts 2 s late. The guest's recorder has another rate, and runs 80 ppm fast."""
    guest = soxr.resample(make_conversation()[1], RATE, 24000 * (1 + 80e-6))
    cue = (b"cue ", struct.pack("<III4s8xI", 1, 1, RATE, b"data", RATE))
    host = write_audio(tmp_path / "host.wav", make_conversation()[0, 2 * RATE :])
    append_chunks(host, build_bext(NOON_SECONDS * RATE), cue)
    return [host, write_audio(tmp_path / "guest.wav", guest, 24000)]


def test_two_recorders_are_aligned_to_one_timeline(recorder_paths, tmp_path):
    result = run_icasep("separate", "--tracks", "host.wav", "guest.wav", "--verbose", cwd=tmp_path)
    audio, report = read_result(tmp_path / "separated/host")
    first, second = report["tracks"]
    assert (first["file"], first["offset"], first["drift_ppm"]) == ("host.wav", 0, 0)
    assert second["offset"] == pytest.approx(-2, abs=0.01)
    assert second["drift_ppm"] == pytest.approx(80, abs=2)
    assert report["rate"] == 24000 and len(audio) == pytest.approx(24 * 24000, abs=240)
    assert "s before the start of host.wav" in result.stderr and "ppm fast" in result.stderr
    assert "host.wav was resampled from 16000 to 24000 Hz" in result.stderr
    assert ("adaptive filter" in result.stderr) == (report["filter"] == "adaptive")
    host, guest = (WavInfoReader(tmp_path / f"separated/host/source_{n}.wav") for n in (1, 2))
    assert host.bext.time_reference == guest.bext.time_reference
    assert host.bext.time_reference == pytest.approx(
        (NOON_SECONDS + second["offset"]) * 24000, abs=1
    )
    assert host.cues.cues[0].sample_offset == pytest.approx((1 - second["offset"]) * 24000, abs=1)


def test_stream_with_saved_model_is_aligned_like_directory_output(recorder_paths, tmp_path):
    stages, reports, stream, model = set(), [], io.BytesIO(), tmp_path / "m.model"
    options = Options(save_model=model)
    report = icasep.separate_file(
        recorder_paths, tmp_path / "a", TRACKS, options, lambda s, _: stages.add(s)
    )
    icasep.separate_to_stream(recorder_paths, stream, TRACKS, Options(model=model), reports.append)
    assert "aligning" in stages and reports[0]["tracks"] == report["tracks"]
    streamed = soundfile.read(io.BytesIO(stream.getvalue()))[0]
    assert compute_error_db(streamed, read_result(tmp_path / "a")[0]) < -80


def test_no_align_only_resamples(recorder_paths, stack):
    append_chunks(recorder_paths[1], build_bext((NOON_SECONDS - 2) * 24000))
    source = open_tracks(stack, recorder_paths, align=False)
    assert [track["offset"] for track in source.report_fields["tracks"]] == [0, 0]
    host = source.recording.read(0, 22 * 24000)[:, 0]
    assert (
        compute_error_db(soxr.resample(host, 24000, RATE), make_conversation()[0, 2 * RATE :]) < -25
    )
    padded, offset = source.warnings
    assert padded.code == "track_padded" and padded.values["file"].endswith("host.wav")
    assert offset.code == "timecode_offset" and offset.values["file"].endswith("guest.wav")
    assert (offset.values["seconds"], offset.values["direction"]) == (2, "earlier")
    starts = [read_start_time(source.build_metadata([k], source.layout), 24000) for k in (0, 1)]
    assert starts == [NOON_SECONDS, NOON_SECONDS - 2]


def test_unaligned_track_without_timecode_gets_the_common_one(recorder_paths, tmp_path, stack):
    source = open_tracks(
        stack,
        [*recorder_paths, write_audio(tmp_path / "c.wav", make_voices(3, 24.0, seed=1)[1] / 20)],
    )
    (start,) = {read_start_time(source.build_metadata([k], source.layout), 24000) for k in range(3)}
    assert start == pytest.approx(NOON_SECONDS - 2, abs=0.01)


def test_dropout_and_unrelated_track_are_reported(tmp_path, stack):
    with_dropout = np.delete(make_conversation()[1], 11 * RATE + np.arange(2048))
    signals = {
        "a.wav": make_conversation()[0],
        "b.wav": with_dropout,
        "c.wav": make_voices(3, 24.0, seed=1)[1] / 20,
    }
    source = open_tracks(
        stack, [write_audio(tmp_path / name, signal) for name, signal in signals.items()]
    )
    dropouts, unaligned = source.warnings
    assert dropouts.code == "track_dropouts" and dropouts.values["file"].endswith("b.wav")
    assert (dropouts.values["dropout_count"], round(dropouts.values["lost_ms"])) == (1, 128)
    assert unaligned.code == "track_not_aligned" and unaligned.values["file"].endswith("c.wav")
    tracks = json.loads(json.dumps(source.report_fields))["tracks"]
    assert [(len(t["drops"]), t["alone"]) for t in tracks] == [(0, False), (1, False), (0, True)]


@requires_programs("ffmpeg")
@pytest.mark.parametrize("suffix", ["wav", "m4a", "mp3", "opus"])
def test_dual_mono_file_is_one_track(suffix, tmp_path, stack):
    dither = np.random.default_rng(0).normal(0, 3e-5, (make_conversation().shape[1], 2))
    stereo = write_audio(tmp_path / "both.wav", make_conversation()[1, :, None] + dither)
    run_ffmpeg("-i", stereo, "-b:a", "64k", guest := tmp_path / f"guest.{suffix}")
    paths = [guest, write_audio(tmp_path / "host.wav", make_conversation()[0])]
    assert open_tracks(stack, paths, align=False).track_names == ["guest", "host"]
    channel_settings = Settings(tracks=True, channels=(1, 3))
    assert open_tracks(stack, paths, channel_settings, align=False).track_names == [
        "guest_1",
        "guest_2",
        "host",
    ]
    with pytest.raises(icasep.InputError, match="one microphone"):
        open_tracks(stack, [guest])


def test_short_difference_between_channels_is_not_dual_mono(tmp_path, stack):
    stereo = np.tile(make_conversation()[0, :, None], (8, 2))
    stereo[100 * RATE : 100 * RATE + 4000, 1] += (
        make_voices(2)[1, :4000] * stereo.std() / make_voices(2)[1, :4000].std()
    )
    assert len(open_tracks(stack, [write_audio(tmp_path / "both.wav", stereo)]).track_names) == 2


@pytest.mark.parametrize("samples", [0, 1, 700])
def test_very_short_track_is_not_aligned(samples, tmp_path, stack):
    short_track = write_audio(tmp_path / "blip.wav", make_conversation()[1, :samples], 8000)
    source = open_tracks(
        stack, [write_audio(tmp_path / "a.wav", make_conversation()[0]), short_track]
    )
    assert (
        source.recording.sample_count == make_conversation().shape[1]
        and source.report_fields["tracks"][1]["alone"]
    )
