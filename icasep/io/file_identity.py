"""Identify the file behind a path or a file object."""

import io
import os
import re
import stat
from pathlib import Path
from typing import IO

STDIN = Path("-")
STANDARD_DESCRIPTORS = {"/dev/stdout": 1, "/dev/stderr": 2}
type FileReference = Path | IO[bytes] | None


def get_input_stem(path: Path) -> str:
    """Return the name of the recording in `path`, for use in output names."""
    if path == STDIN:
        return "stdin"
    return path.stem if path.stem.strip(".") else path.name


def get_file_identity(file: FileReference) -> tuple[int, int] | None:
    """Return (device, inode), or None for a missing file or a character device."""
    if file is None:
        return None
    try:
        status = os.stat(0 if file == STDIN else file if isinstance(file, Path) else file.fileno())
    except OSError, ValueError:
        return None
    if not status.st_ino or stat.S_ISCHR(status.st_mode):  # sharing a terminal loses no data
        return None
    return status.st_dev, status.st_ino


def is_same_file(first: FileReference, second: FileReference) -> bool:
    identity = get_file_identity(first)
    return identity is not None and identity == get_file_identity(second)


def is_seekable(file: IO[bytes]) -> bool:
    """`file.seekable()` is not sufficient, because it is true for a pipe on Windows."""
    try:
        return stat.S_ISREG(os.fstat(file.fileno()).st_mode)
    except io.UnsupportedOperation:  # an in-memory file
        return file.seekable()


def parse_descriptor_path(path: Path) -> int | None:
    """Return the file descriptor that a path such as /dev/stdout or /dev/fd/3 refers to."""
    match = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d{1,6})", path.as_posix())
    return int(match[1]) if match else STANDARD_DESCRIPTORS.get(path.as_posix())
