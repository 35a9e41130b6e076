"""A mixdown in a video container keeps the picture and its synchronization."""

import av
import numpy as np
import pytest
from support import RATE, make_panned_scene, requires_programs, run_ffmpeg, write_audio

import icasep
from icasep import InputError, Options, Settings

pytestmark = requires_programs("ffmpeg")
CODECS = {"webm": ("libvpx", "libopus"), "mp4": ("libx264", "aac"), "mkv": ("libx264", "flac")}


def write_video(directory, suffix, audio, delay_seconds=0.0):
    video_codec, audio_codec = CODECS[suffix]
    run_ffmpeg(
        *("-f", "lavfi", "-i", "testsrc=s=32x32:r=10:d=4", "-itsoffset", delay_seconds),
        *("-i", write_audio(directory / "sound.wav", audio), "-g", 10, "-pix_fmt", "yuv420p"),
        *("-c:v", video_codec, "-c:a", audio_codec, path := directory / f"in.{suffix}"),
    )
    return path


def read_video_times(path):
    """Return the presentation time of each packet, by its content."""
    with av.open(path) as container:
        packets = (packet for packet in container.demux(video=0) if packet.size)
        return {bytes(packet): float(packet.pts * packet.time_base) for packet in packets}


def find_audio_start(path, reference):
    """Return the presentation time at which `reference` would start in the file's audio."""
    with av.open(path) as container:
        frames, resampler = list(container.decode(audio=0)), av.AudioResampler("flt", "mono", RATE)
        start = frames[0].time
        audio = np.hstack([each.to_ndarray()[0] for f in frames for each in resampler.resample(f)])
    size = 1 << 18
    correlation = np.fft.irfft(np.fft.rfft(audio, size) * np.fft.rfft(reference, size).conj())
    return start + ((correlation.argmax() + size // 2) % size - size // 2) / RATE


def measure_sync_error(input_path, output_path, reference):
    before, after = read_video_times(input_path), read_video_times(output_path)
    video_shifts = [time - before[content] for content, time in after.items()]
    assert np.ptp(video_shifts) < 0.002
    audio_shift = find_audio_start(output_path, reference) - find_audio_start(input_path, reference)
    return audio_shift - video_shifts[0]


@pytest.mark.parametrize(
    ("input_suffix", "output_suffix", "start", "min_frame_count"),
    [
        ("mkv", "mp4", None, 40), ("mkv", "mov", 1.55, 25), ("mp4", "mkv", 1.55, 25),
        ("mp4", "mp4", 1.55, 25), ("webm", "webm", None, 40),
    ],
)  # fmt: skip
def test_sound_stays_in_step(tmp_path, input_suffix, output_suffix, start, min_frame_count):
    mix = make_panned_scene()[0]
    path, target = write_video(tmp_path, input_suffix, mix, 0.3), tmp_path / f"a.{output_suffix}"
    options = Options(mixdown=target, start=start, loudness=-24)
    icasep.separate_file(path, tmp_path / "out", Settings(method="fastica"), options)
    assert abs(measure_sync_error(path, target, mix.sum(axis=1))) < 0.002
    assert min_frame_count <= len(read_video_times(target)) <= min_frame_count + 5


def test_video_of_a_later_track_stays_in_step(tmp_path):
    mix = make_panned_scene(seconds=6.0)[0]
    camera = write_video(tmp_path, "mkv", mix[RATE : 5 * RATE, 1])
    inputs, target = [write_audio(tmp_path / "lav.wav", mix[:, 0]), camera], tmp_path / "a.mkv"
    settings = Settings(tracks=True, method="fastica")
    icasep.separate_file(inputs, tmp_path / "out", settings, Options(mixdown=target))
    assert abs(measure_sync_error(camera, target, mix.sum(axis=1))) < 0.002
    with av.open(target) as container:
        assert container.duration / av.time_base == pytest.approx(4, abs=0.05)


def test_impossible_copy_is_refused_before_the_fit(tmp_path):
    path, stages = write_video(tmp_path, "mkv", make_panned_scene()[0]), []
    for source, message in (
        (path, "h264 video cannot be copied"),
        (tmp_path / "sound.wav", "no video"),
    ):
        options = Options(mixdown=tmp_path / "a.webm")
        with pytest.raises(InputError, match=message):
            icasep.separate_file(
                source,
                tmp_path / "out",
                options=options,
                progress=lambda *step: stages.append(step),
            )
    assert not stages and not (tmp_path / "out").exists()
