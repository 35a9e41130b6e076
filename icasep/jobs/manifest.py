"""The manifest of an output directory: the files that icasep wrote there, and their checksums.

It is report.json for a separation, and truth.json for a mixture.
"""

import json
import os
import re
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any

from icasep.io.checksums import compute_file_checksum, compute_text_checksum
from icasep.io.mixdown_formats import MIXDOWN_FORMATS
from icasep.threads import ordered_map

REPORT_NAME, PAGE_NAME, ACTIVITY_NAME = "report.json", "report.html", "activity.rttm"
LABELS_NAME = "labels.txt"
RESIDUAL_STEM = "residual"
INPUT_AUDIO_DIRECTORY = "unseparated"
CHECKSUMS_KEY, MIXDOWN_KEY = "checksums", "mixdown"
MAX_MANIFEST_BYTES = 1 << 24

RESULT_PATTERN = re.compile(r"(source_\d+|residual)\.(wav|flac)|activity\.rttm|report\.(json|html)")
# Earlier releases stored the page's input audio as .before_N.
INPUT_AUDIO_PATTERN = re.compile(rf"({INPUT_AUDIO_DIRECTORY}/channel|\.before)_\d+\.(wav|flac)")
AUDIO_PATTERN = re.compile(r"[^/\0]+\.(wav|flac)")
TRUTH_PATTERN = re.compile(r"truth_(\d+)\.wav")


class Manifest:
    """A missing, malformed or foreign file reads as an empty manifest."""

    def __init__(self, directory: Path, name: str = REPORT_NAME) -> None:
        self.path, self._record = directory / name, _read_json_object(directory / name)

    def get_string(self, key: str) -> str | None:
        return value if isinstance(value := self._record.get(key), str) else None

    def get_number(self, key: str) -> float | None:
        return value if isinstance(value := self._record.get(key), int | float) else None

    def get_strings(self, key: str, item_key: str | None = None) -> list[str | None]:
        """Return the list under `key`, or `item_key` of each item. Non-strings become None."""
        try:
            items = self._record[key]
            values = [item[item_key] for item in items] if item_key else items
            return [value if isinstance(value, str) else None for value in values]
        except LookupError, TypeError:
            return []

    @property
    def mixdown(self) -> dict[str, Any]:
        return entry if isinstance(entry := self._record.get(MIXDOWN_KEY), dict) else {}

    @property
    def mixdown_path(self) -> Path | None:
        name = self.mixdown.get("file")
        return (
            Path(os.path.normpath(self.path.parent.resolve() / name))
            if isinstance(name, str)
            else None
        )

    @cached_property
    def source_names(self) -> list[str]:
        """The source files, without any path that leaves the directory."""
        names = filter(None, self.get_strings("sources", "file"))
        return [name for name in names if AUDIO_PATTERN.fullmatch(name) and Path(name).name == name]

    @cached_property
    def file_names(self) -> set[str]:
        """The listed files that icasep may replace, as relative POSIX paths."""
        names = filter(None, self.get_strings("files"))
        if self.path.name != REPORT_NAME:
            return set(filter(TRUTH_PATTERN.fullmatch, names))
        return {
            name
            for name in names
            if name in (*self.source_names, LABELS_NAME)
            or (name == self.mixdown.get("file") and _is_mixdown_name(name))
            or RESULT_PATTERN.fullmatch(name)
            or INPUT_AUDIO_PATTERN.fullmatch(name)
        }

    def is_older_than(self, path: Path) -> bool:
        return path.stat().st_mtime_ns > self.path.stat().st_mtime_ns

    def is_file_modified(self, name: str) -> bool:
        """Return whether the existing file `name` changed after icasep wrote it."""
        path, checksums = self.path.parent / name, self._record.get(CHECKSUMS_KEY)
        if not path.is_file():
            return True
        if not isinstance(checksums, dict):  # earlier releases wrote none, and the manifest last
            return self.is_older_than(path)
        if path == self.path:
            return bool(checksums.get(name) != _compute_record_checksum(self._record))
        return bool(checksums.get(name) != compute_file_checksum(path))


def _is_mixdown_name(name: str) -> bool:
    return (
        Path(name).name == name
        and "\0" not in name
        and Path(name).suffix.lower() in MIXDOWN_FORMATS
    )


def add_checksums(report: dict[str, Any], directory: Path, names: Iterable[str]) -> None:
    """Record the checksums of the files `names`, and of `report`, which must be complete."""
    checksums = dict(
        ordered_map(lambda name: (name, compute_file_checksum(directory / name)), names)
    )
    report[CHECKSUMS_KEY] = checksums | {REPORT_NAME: _compute_record_checksum(report)}


def _compute_record_checksum(record: dict[str, Any]) -> str:
    content = {key: value for key, value in record.items() if key != CHECKSUMS_KEY}
    return compute_text_checksum(json.dumps(content))


def _read_json_object(path: Path) -> dict[str, Any]:
    if not os.path.isfile(path):  # opening a FIFO would block
        return {}
    try:
        with path.open("rb") as file:
            record = json.loads(file.read(MAX_MANIFEST_BYTES))
    except OSError, ValueError, RecursionError:
        return {}
    return record if isinstance(record, dict) else {}
