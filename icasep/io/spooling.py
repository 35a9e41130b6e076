"""Open files, FIFOs and standard input, and spool pipes to seekable temporary files."""

import errno
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Thread
from typing import IO

from icasep.errors import InputError
from icasep.io.file_identity import STDIN, is_seekable

HEADER_PEEK_BYTES, READ_BYTES, SPOOL_BUFFER_BYTES = 1 << 12, 1 << 16, 1 << 17
NO_SPACE_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def open_binary_input(path: Path) -> IO[bytes]:
    """Open a file, a FIFO or standard input for binary reading."""
    if path == STDIN and (sys.stdin is None or sys.stdin.isatty()):
        state = "closed" if sys.stdin is None else "a terminal"
        raise InputError(f"standard input is {state}; pipe audio into it, or name a file")
    try:
        return open(sys.stdin.fileno(), "rb", closefd=False) if path == STDIN else path.open("rb")
    except OSError as error:
        raise InputError(f"cannot read it: {error.strerror}") from error


@contextmanager
def open_temporary_file() -> Iterator[IO[bytes]]:
    try:
        file = tempfile.TemporaryFile(buffering=SPOOL_BUFFER_BYTES)  # noqa: SIM115
    except OSError as error:
        raise _build_spool_error(error) from error
    try:
        yield file
    finally:
        with suppress(OSError):  # close() repeats a failed flush, which would mask the first error
            file.close()


@contextmanager
def translate_read_errors() -> Iterator[None]:
    """Convert an OSError from reading or spooling an input to an InputError."""
    try:
        yield
    except OSError as error:
        if error.errno in NO_SPACE_ERRNOS:
            raise _build_spool_error(error) from error
        raise InputError(f"cannot read it: {error.strerror}") from error


def _build_spool_error(error: OSError) -> InputError:
    location = f" in {tempfile.tempdir}" if tempfile.tempdir else ""
    return InputError(
        f"cannot write a temporary file{location}: {error.strerror}; "
        "set TMPDIR to a directory with free space"
    )


def needs_spool(path: Path) -> bool:
    """Return False only for a regular file whose offset is 0."""
    if path != STDIN:
        return not os.path.isfile(path)
    return sys.stdin is None or not is_seekable(sys.stdin.buffer) or sys.stdin.buffer.tell() > 0


def start_spooling(
    path: Path, spool: IO[bytes], check_header: Callable[[bytes], float]
) -> Future[None]:
    """Copy `path` to `spool` on a thread, because one program may write to several pipes.

    `check_header` receives at least the first PEEK_BYTES, and may raise to reject the input.
    It returns the byte count after which the rest of the pipe is not needed.
    """
    future: Future[None] = Future()

    def copy_pipe() -> None:
        # Reads are unbuffered: a thread that blocks inside a buffered file stalls Python's exit.
        try:
            with open_binary_input(path) as pipe, translate_read_errors():
                while spool.tell() < HEADER_PEEK_BYTES and (
                    data := os.read(pipe.fileno(), HEADER_PEEK_BYTES)
                ):
                    spool.write(data)
                spool.seek(0)
                max_byte_count = check_header(spool.read())
                while spool.tell() < max_byte_count and (
                    data := os.read(pipe.fileno(), READ_BYTES)
                ):
                    spool.write(data)
                spool.flush()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    Thread(target=copy_pipe, daemon=True).start()
    return future
