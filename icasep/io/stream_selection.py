"""Select the audio and video streams of a container."""

import av
from av.container import InputContainer
from av.stream import Disposition

from icasep.errors import InputError
from icasep.io.inputs import StreamNumbers, check_streams
from icasep.messages.diagnostic import Diagnostic


def select_audio_streams(
    container: InputContainer, stream_numbers: StreamNumbers
) -> tuple[list[av.AudioStream], list[Diagnostic]]:
    """Return the streams and any warning.

    Mono streams with one rate are a camera's microphones, unless they differ in language.
    """
    if not (streams := list(container.streams.audio)):
        raise InputError("the file has no audio stream")
    check_streams(stream_numbers, len(streams))
    formats = {(each.cctx.channels, each.cctx.rate) if each.cctx else (0, 0) for each in streams}
    languages = {stream.language for stream in streams} - {None, "und"}
    if stream_numbers:
        selected = [streams[number - 1] for number in stream_numbers]
    elif len(formats) == 1 and min(formats)[0] == 1 and len(languages) < 2:
        selected = streams
    else:
        selected = streams[:1]
    if not all(stream.cctx for stream in selected):
        raise InputError("cannot decode it: FFmpeg has no decoder for its audio codec")
    if len(rates := {stream.cctx.rate for stream in selected}) > 1:
        raise InputError(f"the selected audio streams have different rates: {sorted(rates)} Hz")
    if stream_numbers or len(selected) == len(streams):
        return selected, []
    return selected, [Diagnostic("streams_ignored", stream_count=len(streams))]


def select_video_streams(container: InputContainer) -> list[av.VideoStream]:
    """Exclude cover art."""
    streams = container.streams.video
    return [stream for stream in streams if not stream.disposition & Disposition.attached_pic]
