"""Open a container through PyAV, with no access to other files or to the network."""

from contextlib import suppress
from types import SimpleNamespace
from typing import IO

import av
from av.container import InputContainer

from icasep.errors import InputError
from icasep.io.containers import find_alac_remainder_field
from icasep.signals import defer_signals

DEMUXERS = (
    "aac,ac3,aiff,asf,au,avi,caf,dts,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,nistsphere,"
    "ogg,w64,wav,wv"
)
# With no playlist demuxer and no protocol, a file cannot make FFmpeg open another resource.
RESTRICTED_OPTIONS = {"format_whitelist": DEMUXERS, "protocol_whitelist": "none"}

type Log = list[tuple[int, str, str]]  # level, component, message


@defer_signals()  # PyAV's callbacks would discard KeyboardInterrupt
def open_container(file: IO[bytes], log: Log, **options: str) -> InputContainer:
    # ALAC's last packet already has its true length. FFmpeg would subtract the remainder from it
    # again, or reject libsndfile's remainder of one whole packet, so it reads that field as 0.
    zeroed = find_alac_remainder_field(file)

    def read(size: int) -> bytes:
        start, data = file.tell(), file.read(size)
        first, stop = max(zeroed.start - start, 0), min(zeroed.stop - start, len(data))
        return data[:first] + bytes(stop - first) + data[stop:] if first < stop else data

    def seek(offset: int, whence: int) -> int:
        with suppress(OSError):  # a corrupt header gives invalid offsets; PyAV would print this
            return file.seek(offset, whence)
        return -1

    file.seek(0)
    # With no `name` attribute, FFmpeg detects the format from the content alone.
    unnamed_file = SimpleNamespace(read=read, seek=seek, tell=file.tell)
    try:
        return av.open(unnamed_file, "r", container_options=RESTRICTED_OPTIONS | options)
    except (av.FFmpegError, OSError, ValueError) as error:
        if message := find_logged_error(log, DEMUXERS):
            raise InputError(f"cannot decode it: {message}") from error
        raise InputError("it is not audio in a format that icasep reads") from error


def find_logged_error(log: Log, components: str) -> str:
    """Return the first error from the comma-separated demuxers or decoders, or ""."""
    for level, component, message in log:
        if level <= av.logging.ERROR and component.split(",")[0] in components.split(","):
            return " ".join(message.split()).rstrip(".")
    return ""
