"""Decide which files in an output directory may be replaced, and replace them atomically."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from icasep.errors import OutputError
from icasep.io.atomic_write import check_replaceable, translate_write_errors
from icasep.io.file_identity import get_file_identity
from icasep.io.staging import commit_draft, create_draft_directory, list_draft_files
from icasep.jobs.job import Options
from icasep.jobs.manifest import INPUT_AUDIO_PATTERN, LABELS_NAME, RESULT_PATTERN, Manifest


class ResultTransaction:
    """Create it before the fit, so that a result which another run writes meanwhile is detected."""

    def __init__(self, manifest_path: Path, inputs: Sequence[Path], force: bool) -> None:
        self._manifest_path, self._inputs, self._force = manifest_path, inputs, force
        self._initial_version = self._get_manifest_version()

    @contextmanager
    def open_draft(self) -> Iterator[Path]:
        """Yield a draft directory, and commit its files if the block succeeds."""
        directory, manifest_name = self._manifest_path.parent, self._manifest_path.name
        with translate_write_errors(directory), create_draft_directory(directory) as draft:
            if self._get_manifest_version() != self._initial_version:
                raise OutputError(
                    f"another icasep wrote {directory} during this run; use another -o"
                )
            yield draft
            manifest = Manifest(directory, manifest_name)
            replaced_names = manifest.file_names | list_draft_files(draft)
            check_files_replaceable(manifest, replaced_names, self._force, self._inputs)
            commit_draft(draft, directory, manifest_name, manifest.file_names)

    def _get_manifest_version(self) -> object:
        with suppress(OSError):
            return get_file_identity(self._manifest_path), self._manifest_path.stat().st_mtime_ns
        return None


def check_files_replaceable(
    manifest: Manifest, names: Iterable[str], force: bool, inputs: Sequence[Path]
) -> None:
    """Without `force`, only the unmodified files in `manifest` may be replaced."""
    for name in sorted(names):
        path, is_listed = manifest.path.parent / name, name in manifest.file_names
        check_replaceable(path, force or is_listed, inputs)
        with translate_write_errors(path):
            if not force and is_listed and os.path.exists(path) and manifest.is_file_modified(name):
                raise OutputError(
                    f"{path} changed after icasep wrote it; use --force to replace it, "
                    "or another -o"
                )


def is_output_name(options: Options, name: str) -> bool:
    """Return whether a job with `options` could write the relative POSIX path `name`."""
    is_fixed_name = any(p.fullmatch(name.lower()) for p in (RESULT_PATTERN, INPUT_AUDIO_PATTERN))
    is_fixed_name |= name.lower() == LABELS_NAME
    return is_fixed_name or ("/" not in name and options.template.matches_name(name))


def has_result(directory: Path) -> bool:
    with translate_write_errors(directory):
        return directory.is_dir() and any(map(RESULT_PATTERN.fullmatch, os.listdir(directory)))
