"""Copy the packets of a video stream, or of a part of it, and position the mixdown against them."""

import io
import math
from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain, dropwhile, islice
from typing import cast

import av
from av.container import InputContainer, OutputContainer

from icasep.errors import InputError
from icasep.io.mixdown_formats import MixdownFormat
from icasep.io.video_source import VideoSource
from icasep.signals import defer_signals
from icasep.time_range import TimeRange

SEEK_MARGIN_SECONDS = 30.0  # some demuxers seek to any packet, and not to a keyframe
MAX_REORDERED_PACKETS, PACKETS_PER_BATCH = 16, 32

type Packet = av.Packet[av.VideoStream]


class VideoCopy:
    """Times are the input's timestamps in seconds. Raises InputError if no copy is possible."""

    def __init__(self, source: VideoSource, time_range: TimeRange, format: MixdownFormat) -> None:
        self.source = source
        self._audio_start, self._stop = (
            source.origin + (seconds - source.offset_seconds) * source.clock_ratio
            for seconds in (time_range.start, time_range.stop)
        )
        start = max(self._audio_start, source.origin)
        self._seek_time = start - SEEK_MARGIN_SECONDS if time_range.start else -math.inf
        with source.open_stream() as stream:
            self._time_base = stream.time_base.numerator / stream.time_base.denominator
            self._first_pts, frame_pts = self._find_first_frames(stream, start)
            self._end = self._find_end(stream) if source.has_other_tracks else None
        # Players round an edit list to a frame, and without one they start at the keyframe. The
        # audio is silent until `start`.
        zero_pts = frame_pts if format.has_edit_list else self._first_pts
        self._zero_pts = min(round(start / self._time_base), zero_pts)
        self._zero = self._zero_pts * self._time_base
        self._check_muxer(format)

    def locate_audio(self, rate: int, sample_count: int) -> tuple[int, int]:
        """Return the index of the sample of the mix at which the file starts, and its length."""
        offset = round((self._zero - self._audio_start) * rate)
        length = sample_count - offset
        if self._end is not None:
            length = min(length, round((self._end - self._zero) * rate))
        return offset, max(length, 1)

    def read_packets(self, stream: av.VideoStream) -> Generator[tuple[Packet, float]]:
        """Yield each packet with the output's timestamps, and its decoding time in seconds."""
        shift = self._zero_pts
        packets = dropwhile(lambda each: each.pts != self._first_pts, self._demux(stream))
        for packet in _fill_decoding_timestamps(packets):
            assert packet.pts is not None and packet.dts is not None
            if packet.dts * self._time_base >= self._stop:
                break
            packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
            yield packet, packet.dts * self._time_base

    def _demux(self, stream: av.VideoStream) -> Iterator[Packet]:
        container = cast(InputContainer, stream.container)
        if self._seek_time > self.source.origin:
            with defer_signals(), suppress(av.FFmpegError):
                container.seek(round(self._seek_time / self._time_base), stream=stream)
        return _read_remaining_packets(stream)

    def _find_first_frames(self, stream: av.VideoStream, start: float) -> tuple[int, int]:
        """Return the timestamps of the last keyframe and the last frame up to `start`.

        If there is no such keyframe, both are that of the first one.
        """
        keyframe_pts, frame_pts, end, late_count = None, 0, -math.inf, 0
        for packet in self._demux(stream):
            pts = cast(int, packet.pts)
            end = max(end, (pts + (packet.duration or 0)) * self._time_base)
            is_past_start = (pts - 0.5) * self._time_base > start
            if packet.is_keyframe and (keyframe_pts is None or not is_past_start):
                keyframe_pts = frame_pts = pts
            if not is_past_start:
                frame_pts = max(frame_pts, pts)
            elif (
                keyframe_pts is not None and (late_count := late_count + 1) > MAX_REORDERED_PACKETS
            ):
                break
        if keyframe_pts is None or end < start or keyframe_pts * self._time_base >= self._stop:
            raise InputError("the video has no frames in the selected time; use --mixdown FILE.m4a")
        return keyframe_pts, frame_pts

    def _find_end(self, stream: av.VideoStream) -> float | None:
        container = cast(InputContainer, stream.container)
        if not container.duration:
            return None
        # Matroska's duration counts from timestamp 0, and the others' from the first timestamp.
        is_absolute = container.format.name.startswith("matroska")
        return (
            container.duration + (0 if is_absolute else container.start_time or 0)
        ) / av.time_base

    def _check_muxer(self, format: MixdownFormat) -> None:
        """A muxer rejects most codecs only when it writes the header or the first packets."""
        with self.source.open_stream() as template:
            codec_name = template.cctx.codec.canonical_name if template.cctx else "unknown"
            packets = [each for each, _ in islice(self.read_packets(template), PACKETS_PER_BATCH)]
            try:
                with defer_signals(), av.open(io.BytesIO(), "w", format.muxer) as container:
                    stream = add_video_stream(container, template)
                    for packet in packets:
                        packet.stream = stream
                        container.mux(packet)
            except (av.FFmpegError, ValueError) as error:
                suffix = ".m4a" if format.muxer == "matroska" else ".mkv"
                raise InputError(
                    f"its {codec_name} video cannot be copied into a {format.muxer} file; "
                    f"use --mixdown FILE{suffix}"
                ) from error


def add_video_stream(container: OutputContainer, template: av.VideoStream) -> av.VideoStream:
    stream = container.add_stream_from_template(template, opaque=True)
    if template.cctx.codec.canonical_name == "hevc" and container.format.name in ("mp4", "mov"):
        stream.cctx.codec_tag = "hvc1"  # Apple's players refuse the default, hev1
    return stream


def _read_remaining_packets(stream: av.VideoStream) -> Iterator[Packet]:
    """A damaged file ends at its first error, which decoding the audio has already reported."""
    packets = cast(InputContainer, stream.container).demux(stream)
    while True:
        batch: list[Packet] = []
        with defer_signals(), suppress(av.FFmpegError):  # PyAV's callbacks discard Ctrl-C
            batch.extend(islice(packets, PACKETS_PER_BATCH))
        for packet in batch:
            if packet.pts is None:
                packet.pts = packet.dts
            if packet.size and packet.pts is not None:
                yield packet
        if len(batch) < PACKETS_PER_BATCH:
            return


def _fill_decoding_timestamps(packets: Iterator[Packet]) -> Iterator[Packet]:
    """Matroska stores none, and FFmpeg infers them only after the first reordered packets."""
    head = list(islice(packets, MAX_REORDERED_PACKETS + 1))
    next_dts = min((cast(int, each.pts) for each in head), default=0)
    for packet in reversed(head):
        if packet.dts is None:
            packet.dts = next_dts - (packet.duration or 1)
        next_dts = packet.dts
    previous_dts = next_dts - 1
    for packet in chain(head, packets):
        # Muxers need them to increase strictly, which a rounded or damaged input may not.
        if packet.dts is None or packet.dts <= previous_dts:
            packet.dts = previous_dts + 1
        packet.pts, previous_dts = max(cast(int, packet.pts), packet.dts), packet.dts
        yield packet
