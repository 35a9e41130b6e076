"""Validate output paths, and write single files atomically."""

import errno
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any
lazy import tempfile

from icasep.errors import OutputError
from icasep.io.file_identity import is_same_file, parse_descriptor_path

MAX_FILENAME_BYTES = 255


@contextmanager
def translate_write_errors(target: Path | str) -> Iterator[None]:
    """Convert any OSError but a broken pipe to an OutputError that names `target`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {target}: {error.strerror}") from error


def check_replaceable(target: Path, force: bool, inputs: Iterable[Path]) -> None:
    """Raise if `target` is one of `inputs`, a directory, or a regular file and not `force`."""
    with translate_write_errors(target):
        if any(is_same_file(target, path) for path in inputs):
            raise OutputError(f"{target} is an input, and is never overwritten")
        if target.is_dir():
            raise OutputError(f"cannot write {target}: it is a directory")
        if target.is_file() and not force and parse_descriptor_path(target) is None:
            raise OutputError(f"{target} exists; use --force to replace it")


def check_file_writable(target: Path) -> None:
    """Raise the error that `write_atomically(target)` would raise, and create nothing."""
    with translate_write_errors(target):
        if (descriptor := parse_descriptor_path(target)) is not None:
            os.write(descriptor, b"")
        elif not _is_special_file(target):
            probe_directory(target.resolve().parent)
            _check_name_length(target.name)
        elif target.is_char_device():
            with target.open("wb", buffering=0) as device:
                device.write(b"")
        elif not os.access(target, os.W_OK):  # opening a FIFO would block
            raise OSError(errno.EACCES, os.strerror(errno.EACCES))


def probe_directory(directory: Path) -> None:
    """Raise OSError unless the nearest existing ancestor of `directory` accepts a new file."""
    while not os.path.lexists(directory) and directory != directory.parent:
        _check_name_length(directory.name)
        directory = directory.parent
    with tempfile.TemporaryFile(dir=directory, prefix=".icasep-", buffering=0) as file:
        file.write(b"\0")


def _check_name_length(name: str) -> None:
    if os.name == "posix" and len(os.fsencode(name)) > MAX_FILENAME_BYTES:
        raise OSError(errno.ENAMETOOLONG, os.strerror(errno.ENAMETOOLONG))


def _is_special_file(path: Path) -> bool:
    return path.exists() and not path.is_file()


def write_json(path: Path, record: dict[str, Any]) -> None:
    with write_atomically(path) as file:
        file.write(json.dumps(record, indent=1, allow_nan=False).encode() + b"\n")


@contextmanager
def write_atomically(target: Path) -> Iterator[IO[bytes]]:
    """Write a temporary file and rename it to `target`. Devices and FIFOs are written directly."""
    with translate_write_errors(target):
        descriptor = parse_descriptor_path(target)
        if descriptor is not None or _is_special_file(target):
            with open(target if descriptor is None else os.dup(descriptor), "wb") as device:
                yield device
            return
        with replace_atomically(target) as temporary_path, open_durable(temporary_path) as file:
            yield file


@contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path beside `target`, and rename it to `target` if the block succeeds."""
    with translate_write_errors(target):
        resolved = target.resolve()
        resolved.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = resolved.with_name(f".icasep-{os.urandom(8).hex()}.partial")
        try:
            yield temporary_path
            temporary_path.replace(resolved)
        finally:
            temporary_path.unlink(missing_ok=True)


@contextmanager
def open_durable(path: Path) -> Iterator[IO[bytes]]:
    """Open a new file, and fsync it before closing so that a full disk raises an error."""
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
