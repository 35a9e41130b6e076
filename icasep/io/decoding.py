"""Decode a file through PyAV, in one pass, to seekable spools of raw PCM."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from typing import IO, Any

import av
from av.container import InputContainer
from av.stream import Discard

from icasep.errors import InputError, prefix_input_errors
from icasep.io.container_metadata import read_container_metadata
from icasep.io.decoded_stream import DecodedStream
from icasep.io.demuxing import Log, find_logged_error, open_container
from icasep.io.inputs import Input, StreamNumbers
from icasep.io.ogg import OggIndex, build_ogg_index
from icasep.io.stream_selection import select_audio_streams, select_video_streams
from icasep.io.truncation import is_truncated
from icasep.io.video_source import VideoSource
from icasep.io.video_sync import VideoSync
from icasep.messages.diagnostic import Diagnostic
from icasep.settings import Layout
from icasep.signals import defer_signals
from icasep.time_range import TimeRange

EXACT_LENGTH_FORMATS = ("flac", "nistsphere", "wv")
PACKETS_PER_BATCH = 256  # signals are handled between batches


def decode_file(
    file: IO[bytes],
    create_spool: Callable[[], IO[bytes]],
    stream_numbers: StreamNumbers,
    check_layout: Callable[[Layout], None],
    ignore_length: bool,
    time_range: TimeRange,
) -> Input:
    """`check_layout` may raise before decoding. `ignore_length` reads a WAV to the end of file.

    Audio outside `time_range` may be zeroed or missing.
    """
    av.logging.set_level(av.logging.get_level() or av.logging.ERROR)  # the log has error details
    av.logging.set_skip_repeated(False)
    with av.logging.Capture() as log, ExitStack() as stack:
        options = {"ignore_length": "1"} if ignore_length else {}
        container = stack.enter_context(open_container(file, log, **options))
        format_name = container.format.name
        sources, warnings = select_audio_streams(container, stream_numbers)
        # Some containers declare no channel count.
        if channel_count := sum(source.cctx.channels for source in sources):
            prefix = "its first audio stream (--streams selects others): " if warnings else ""
            with prefix_input_errors(prefix):
                check_layout(Layout("f32le", sources[0].cctx.rate, channel_count))
        ogg_index = build_ogg_index(file) if format_name == "ogg" else OggIndex(is_truncated=False)
        streams = [
            DecodedStream(source, create_spool(), ogg_index, time_range.start) for source in sources
        ]
        video_streams = select_video_streams(container)
        video_indexes, sync = (
            [each.index for each in video_streams],
            VideoSync(container, video_streams),
        )
        error, offset = _decode_packets(container, streams, sync, log, time_range.stop)
        # FFmpeg stops at a link of a chained Ogg that has another rate or channel count.
        for link_offset in ogg_index.link_offsets:
            if error and len(streams) == 1 and link_offset > offset:
                options = {"skip_initial_bytes": str(link_offset)}
                link = stack.enter_context(open_container(file, log, **options))
                streams[0].source = select_audio_streams(link, None)[0][0]
                error, offset = _decode_packets(link, streams, sync, log, time_range.stop)
        if not all(stream.sample_count for stream in streams):
            raise InputError(f"cannot decode it: {error}" if error else "the audio is empty")
        error = error or max(stream.container_error for stream in streams)
        is_end_missing = ogg_index.is_truncated or is_truncated(file, format_name)
        if format_name in EXACT_LENGTH_FORMATS and (count := streams[0].declared_sample_count):
            is_end_missing = streams[0].sample_count < count
            # With every sample present, a decoding error can only come from a trailing tag.
            error = error if is_end_missing else ""
        is_end_missing = is_end_missing and not _has_reached(streams, time_range.stop)
        origin = sync.compute_origin(streams)
        readers = [stream.build_reader(origin, sync.select_gaps(stream)) for stream in streams]
        readers[0].metadata = read_container_metadata(container, streams[0], origin)
    decoded = Input(*readers)
    if video_indexes and not sync.warnings:  # a clock discontinuity would shift a copy
        decoded.video = VideoSource(file, video_indexes[0], origin)
    decoded.warnings += warnings + sync.warnings
    if any(stream.has_format_change for stream in streams):
        decoded.warnings.append(Diagnostic("format_changed"))
    seconds = round(max(stream.sample_count / stream.layout.rate for stream in streams), 3)
    if error:
        decoded.warnings.append(Diagnostic("decoding_error", error=error, seconds=seconds))
    elif is_end_missing:
        decoded.warnings.append(Diagnostic("end_missing", seconds=seconds))
    return decoded


def _has_reached(streams: list[DecodedStream], seconds: float) -> bool:
    return all(stream.decoded_seconds > seconds for stream in streams)


def _decode_packets(
    container: InputContainer,
    streams: list[DecodedStream],
    sync: VideoSync,
    log: Log,
    stop_seconds: float,
) -> tuple[str, int]:
    """Continue after errors. Returns an error message or "", and the last packet's byte offset."""
    error, offset, streams_by_index = "", 0, {stream.source.index: stream for stream in streams}
    log.clear()  # of the messages from probing
    indexes = [*streams_by_index, *sync.monitored_indexes]
    for source in container.streams:
        source.discard = Discard.default if source.index in indexes else Discard.all
    packets, has_more = container.demux(tuple(container.streams[k] for k in indexes)), True
    while has_more:
        batch: list[av.Packet[Any]] = []
        try:
            with defer_signals():
                batch.extend(islice(packets, PACKETS_PER_BATCH))
        except av.FFmpegError as exception:
            error = str(exception.strerror)
        for packet in (each for each in batch if each.size):
            if stream := streams_by_index.get(packet.stream_index):
                error, offset = stream.decode_packet(packet) or error, packet.pos or offset
            else:
                sync.add_video_packet(packet)
        has_more = len(batch) == PACKETS_PER_BATCH and not _has_reached(streams, stop_seconds)
    error = max(error, *(stream.decode_packet(None) for stream in streams))
    components = f"{container.format.name},{streams[0].source.cctx.name}"
    return find_logged_error(log, components) or error, offset
