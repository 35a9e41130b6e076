"""Write a directory's files as one transaction: lock, write drafts, then rename them.

The staging directory `.NAME.icasep-staging` is a sibling of the output directory. Its name is
fixed, so that the next run removes what a killed run left:

    icasep.lock   held by the writer, and the proof that icasep created the directory
    draft/        the new files
    backup/       the replaced files, for a rollback
"""

import os
import shutil
import zlib
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import locket

from icasep.errors import OutputError
from icasep.io.atomic_write import MAX_FILENAME_BYTES, probe_directory, translate_write_errors
from icasep.signals import defer_signals

STAGING_SUFFIX = ".icasep-staging"
LOCK_NAME, DRAFT_NAME, BACKUP_NAME = "icasep.lock", "draft", "backup"


def get_staging_directory(output_directory: Path) -> Path:
    resolved = output_directory.resolve()
    name = f".{resolved.name}{STAGING_SUFFIX}"
    if len(encoded_name := os.fsencode(name)) > MAX_FILENAME_BYTES:
        name = f".{resolved.name[:32]}-{zlib.crc32(encoded_name):08x}{STAGING_SUFFIX}"
    return resolved.parent / name


def check_directory_writable(output_directory: Path) -> None:
    """Raise the errors that staging and committing would raise, and create nothing."""
    with translate_write_errors(output_directory):
        if output_directory.exists() and not output_directory.is_dir():
            raise OutputError(f"cannot write {output_directory}: it is not a directory")
        staging_directory = get_staging_directory(output_directory)
        probe_directory(output_directory.resolve())
        probe_directory(staging_directory.parent)
        if _has_foreign_content(staging_directory):
            raise OutputError(
                f"cannot write {output_directory}: {staging_directory} was not created by icasep; "
                "move it, or use another -o"
            )


def _has_foreign_content(staging_directory: Path) -> bool:
    try:
        names = os.listdir(staging_directory)
    except FileNotFoundError:
        names = []
    except NotADirectoryError:
        return True
    return staging_directory.is_symlink() or (bool(names) and LOCK_NAME not in names)


@contextmanager
def create_draft_directory(output_directory: Path) -> Iterator[Path]:
    """Lock `output_directory`, and yield an empty draft directory that is removed on exit."""
    check_directory_writable(output_directory)
    with _lock_staging_directory(output_directory) as staging_directory:
        draft_directory = staging_directory / DRAFT_NAME
        draft_directory.mkdir()
        yield draft_directory


def remove_stale_draft(output_directory: Path) -> None:
    """Clean up after a killed worker."""
    with suppress(OSError, OutputError):
        if (get_staging_directory(output_directory) / LOCK_NAME).exists():
            with _lock_staging_directory(output_directory):
                pass


@contextmanager
def _lock_staging_directory(output_directory: Path) -> Iterator[Path]:
    staging_directory = get_staging_directory(output_directory)
    staging_directory.mkdir(parents=True, exist_ok=True)
    # filelock takes 20 times as long to import as locket.
    lock = locket.lock_file(staging_directory / LOCK_NAME, timeout=0)
    try:
        lock.acquire()
    except locket.LockError:
        raise OutputError(f"another icasep is writing {output_directory}") from None
    try:
        _remove_staged_files(staging_directory)
        yield staging_directory
    finally:
        _remove_staged_files(staging_directory)
        lock.release()
        with suppress(OSError):
            (staging_directory / LOCK_NAME).unlink()
            staging_directory.rmdir()


def _remove_staged_files(staging_directory: Path) -> None:
    for name in (DRAFT_NAME, BACKUP_NAME):
        shutil.rmtree(staging_directory / name, ignore_errors=True)


def list_draft_files(draft_directory: Path) -> set[str]:
    """Return POSIX paths relative to `draft_directory`."""
    paths = filter(Path.is_file, draft_directory.rglob("*"))
    return {path.relative_to(draft_directory).as_posix() for path in paths}


def commit_draft(
    draft_directory: Path, output_directory: Path, manifest_name: str, old_names: Collection[str]
) -> None:
    """Replace the files in `old_names` with the drafts, or roll back.

    The manifest marks a complete result, so it is removed first and added last.
    """
    output_directory = output_directory.resolve()
    if not output_directory.exists():
        draft_directory.rename(output_directory)
        return
    new_names = sorted(list_draft_files(draft_directory), key=lambda name: name == manifest_name)
    replaced_names = sorted({*old_names, *new_names}, key=lambda name: name != manifest_name)
    backup_directory = draft_directory.with_name(BACKUP_NAME)
    backup_directory.mkdir()
    with defer_signals(), ExitStack() as rollback:

        def move_file(source: Path, target: Path) -> None:
            target.parent.mkdir(exist_ok=True)
            source.rename(target)  # fails on Windows if an editor has the file open
            rollback.callback(target.rename, source)

        # Renaming is quicker than deleting large files, so a kill is unlikely to interrupt it.
        for index, name in enumerate(replaced_names):
            if os.path.lexists(output_directory / name):  # on Windows, names may differ in case
                move_file(output_directory / name, backup_directory / str(index))
        for name in new_names:
            move_file(draft_directory / name, output_directory / name)
        rollback.pop_all()
    for subdirectory in {Path(name).parent for name in old_names} - {Path()}:
        with suppress(OSError):  # it is not empty
            (output_directory / subdirectory).rmdir()
