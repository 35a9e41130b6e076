"""The file formats of a mixdown, by suffix."""

from dataclasses import dataclass, field
from pathlib import Path

from icasep.errors import UsageError

MIN_LOSSLESS_RATE_HZ = 8000  # loudness is undefined at much lower rates


@dataclass(frozen=True)
class Codec:
    name: str  # FFmpeg's encoder
    rates_hz: tuple[int, ...] = ()  # empty if any rate is supported
    options: dict[str, str] = field(default_factory=dict)
    # Typical values, so that the first encoding usually meets the targets.
    headroom_db: float = 0.2  # by which true peaks rise
    gain_db: float = 0.0

    def select_rate(self, input_rate: int) -> int:
        if not self.rates_hz:
            return max(input_rate, MIN_LOSSLESS_RATE_HZ)
        return input_rate if input_rate in self.rates_hz else self.rates_hz[0]


@dataclass(frozen=True)
class MixdownFormat:
    muxer: str
    codec: Codec
    has_video: bool = False
    has_edit_list: bool = False  # so playback can start between keyframes


PCM, FLAC = Codec("pcm_s24le"), Codec("flac")
# At a constant bit rate under 192 kb/s, LAME 4.1 delays its output by up to 53 frames. FFmpeg
# flushes them into a buffer of 21584 bytes, which holds 68 frames at 96 kb/s, but 51 at 128 kb/s.
MP3 = Codec("libmp3lame", (48000, 44100), {"b": "96k"}, headroom_db=0.3, gain_db=-0.45)
AAC = Codec("aac", (48000, 44100), {"b": "128k"}, headroom_db=0.8)
OPUS = Codec("libopus", (48000,), {"b": "96k"}, headroom_db=0.8)

MIXDOWN_FORMATS = {
    ".wav": MixdownFormat("wav", PCM),
    ".flac": MixdownFormat("flac", FLAC),
    ".mp3": MixdownFormat("mp3", MP3),
    ".opus": MixdownFormat("opus", OPUS),
    ".m4a": MixdownFormat("ipod", AAC),
    ".mkv": MixdownFormat("matroska", FLAC, has_video=True),
    ".webm": MixdownFormat("webm", OPUS, has_video=True),
    ".mp4": MixdownFormat("mp4", AAC, has_video=True, has_edit_list=True),
    ".mov": MixdownFormat("mov", PCM, has_video=True, has_edit_list=True),
}


def get_mixdown_format(path: Path) -> MixdownFormat:
    if mixdown_format := MIXDOWN_FORMATS.get(path.suffix.lower()):
        return mixdown_format
    raise UsageError(
        f"--mixdown takes a file name that ends in one of {', '.join(MIXDOWN_FORMATS)}, not {path}"
    )
