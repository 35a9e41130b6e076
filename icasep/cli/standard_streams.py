"""Error handling for standard streams that are closed or full."""

import errno
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from icasep.errors import OutputError


def redirect_to_devnull(descriptor: int) -> None:
    """Discard further output, so that the flush at exit neither fails nor blocks."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)


class _GuardedWriter(io.BufferedWriter):
    def write(self, data: Any, /) -> int:
        with self._handle_write_errors():
            super().write(data)
        return memoryview(data).nbytes

    def flush(self) -> None:
        with self._handle_write_errors():
            super().flush()

    @contextmanager
    def _handle_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.EPIPE, errno.EINVAL):  # Windows reports EINVAL
                raise BrokenPipeError from error
            redirect_to_devnull(self.fileno())
            if self.fileno() == 1:
                raise OutputError(f"cannot write to stdout: {error.strerror}") from error


def guard_standard_streams() -> None:
    # Reserve closed descriptors, or the next file opened reuses one. Read-only, so writes fail.
    for stream in (sys.stdin, sys.stdout, sys.stderr):
        if stream is None:
            os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    sys.stdout, sys.stderr = _wrap_stream(1, sys.stdout), _wrap_stream(2, sys.stderr)


def _wrap_stream(descriptor: int, original: TextIO | None) -> TextIO:
    buffer = _GuardedWriter(open(descriptor, "wb", buffering=0, closefd=False))  # noqa: SIM115
    encoding = original.encoding if original else None
    return io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)
