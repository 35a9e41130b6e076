"""Checksums that detect modified files. They are XXH3-64, and are not cryptographic."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from xxhash import xxh3_64

from icasep.errors import InputError
from icasep.io.file_identity import STDIN
from icasep.io.spooling import needs_spool, open_binary_input

CHUNK_BYTES = 1 << 18


def compute_text_checksum(text: str) -> str:
    return xxh3_64(text.encode()).hexdigest()


def compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return _hash_prefix(file.fileno(), os.fstat(file.fileno()).st_size)


def _hash_prefix(descriptor: int, byte_count: int) -> str:
    """Hash the first `byte_count` bytes. Restores the offset, which stdin shares with a reader."""
    digest, original_offset = xxh3_64(), os.lseek(descriptor, 0, os.SEEK_CUR)
    os.lseek(descriptor, 0, os.SEEK_SET)
    while chunk := os.read(descriptor, min(CHUNK_BYTES, byte_count)):
        digest.update(chunk)
        byte_count -= len(chunk)
    os.lseek(descriptor, original_offset, os.SEEK_SET)
    return digest.hexdigest()


class InputSnapshot:
    """The content of an open regular file. Renaming, touching or appending does not change it."""

    def __init__(self, path: Path, descriptor: int) -> None:
        self._path, self._descriptor = path, descriptor
        self._byte_count = os.fstat(descriptor).st_size
        self.checksum = _hash_prefix(descriptor, self._byte_count)

    def check_unchanged(self) -> None:
        name = "stdin" if self._path == STDIN else self._path
        try:
            checksum = _hash_prefix(self._descriptor, self._byte_count)
        except OSError as error:
            raise InputError(f"cannot read {name}: {error.strerror}") from error
        if checksum != self.checksum:
            raise InputError(f"{name} changed while it was being read; run the command again")


class InputMonitor:
    """Detects inputs that are rewritten in place during a run."""

    def __init__(self, snapshots: Sequence[InputSnapshot | None]) -> None:
        self._snapshots = snapshots
        self.checksums = [snapshot.checksum if snapshot else None for snapshot in snapshots]

    def check_unchanged(self) -> None:
        for snapshot in filter(None, self._snapshots):
            snapshot.check_unchanged()


@contextmanager
def monitor_inputs(paths: Sequence[Path]) -> Iterator[InputMonitor]:
    """Enter this before the inputs are opened. A pipe has no checksum."""
    with ExitStack() as stack:
        yield InputMonitor([_take_snapshot(path, stack) for path in paths])


def _take_snapshot(path: Path, stack: ExitStack) -> InputSnapshot | None:
    with suppress(InputError, OSError):  # the audio reader reports an unreadable input
        if not needs_spool(path):
            return InputSnapshot(path, stack.enter_context(open_binary_input(path)).fileno())
    return None
