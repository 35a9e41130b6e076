"""Decide where to insert silence so that decoded audio stays synchronized with its video."""

from collections.abc import Sequence

import av
from av.container import InputContainer

from icasep.io.decoded_stream import DecodedStream
from icasep.io.timestamps import Gap
from icasep.messages.diagnostic import Diagnostic

MAX_CODEC_DELAY_SECONDS = 0.02  # audio that starts later than this starts after its video
MAX_GAP_SECONDS = 3600.0  # in a container with no reliable duration
# The clock of these formats may jump. ffmpeg removes a jump of all streams that exceeds 10 s.
DISCONTINUOUS_FORMATS = ("mpegts", "mpeg")
MIN_DISCONTINUITY_SECONDS, MIN_AUDIO_ONLY_DISCONTINUITY_SECONDS = 10.0, 60.0


class VideoSync:
    def __init__(self, container: InputContainer, video_streams: Sequence[av.VideoStream]) -> None:
        self.warnings: list[Diagnostic] = []
        self.monitored_indexes: list[int] = []  # the streams whose packets add_video_packet needs
        self._video_streams = video_streams
        self._video_seconds: set[int] = set()  # the timestamps of their packets, rounded
        self._max_gap_seconds = MAX_GAP_SECONDS
        if container.format.name in DISCONTINUOUS_FORMATS:
            self.monitored_indexes = [stream.index for stream in video_streams]
            self._max_gap_seconds = (
                MIN_DISCONTINUITY_SECONDS if video_streams else MIN_AUDIO_ONLY_DISCONTINUITY_SECONDS
            )
        elif container.duration and container.format.name != "ogg":  # Ogg's is that of one link
            self._max_gap_seconds = container.duration / av.time_base

    def add_video_packet(self, packet: av.Packet[av.VideoStream]) -> None:
        if packet.pts is not None:
            self._video_seconds.add(round(packet.pts * packet.time_base))

    def compute_origin(self, streams: Sequence[DecodedStream]) -> float:
        """Return the timestamp, in seconds, at which the outputs start."""
        audio_start = min(stream.start_timestamp for stream in streams)
        video_starts = [
            float(stream.start_time * stream.time_base)
            for stream in self._video_streams
            if stream.start_time is not None
        ]
        video_start = min(video_starts, default=audio_start)
        return video_start if video_start < audio_start - MAX_CODEC_DELAY_SECONDS else audio_start

    def select_gaps(self, stream: DecodedStream) -> list[Gap]:
        """Return the gaps to fill. The others are clock discontinuities, and add a warning."""
        gaps: list[Gap] = []
        for gap in stream.gaps:
            if gap.duration < self._max_gap_seconds or self._has_video_during(gap):
                gaps.append(gap)
            elif not self.warnings:
                self.warnings.append(
                    Diagnostic(
                        "clock_discontinuity",
                        jump_seconds=round(gap.duration, 3),
                        seconds=round(gap.position, 3),
                    )
                )
        return gaps

    def _has_video_during(self, gap: Gap) -> bool:
        """Only the middle half counts, because audio and video do not jump at one timestamp."""
        center = gap.timestamp + gap.duration / 2
        return any(abs(second - center) < gap.duration / 4 for second in self._video_seconds)
