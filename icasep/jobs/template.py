"""The output name template of `--name`."""

import re
from dataclasses import dataclass

from icasep.errors import UsageError
from icasep.settings import RESERVED_FILENAME_CHARACTERS
from icasep.text import escape_unprintable

DEFAULT_NAME = "{label}"
FIELD_PATTERN = re.compile(r"\{(n|n:0[1-9]d?|input|track|label)\}")


@dataclass(frozen=True)
class NameTemplate:
    text: str
    suffix: str

    def __post_init__(self) -> None:
        name = FIELD_PATTERN.sub("x", self.text)
        if unknown_field := re.search(r"\{[^{}]*\}?|\}", name):
            raise UsageError(
                f"--name accepts {{n}}, {{input}}, {{track}} and {{label}}, "
                f"but not {unknown_field[0]}"
            )
        if set(name) & set(RESERVED_FILENAME_CHARACTERS) or escape_unprintable(name) != name:
            raise UsageError(
                f"--name may not contain control characters or {RESERVED_FILENAME_CHARACTERS}"
            )
        if not name.strip() or name.startswith("."):
            raise UsageError("--name may not be empty or start with a dot")
        if name.lower().endswith((".wav", ".flac")):
            raise UsageError("--name may not end in .wav or .flac, because --format adds that")

    def format_name(self, number: int, title: str, track_name: str, label: str) -> str:
        return self.text.format(n=number, input=title, track=track_name, label=label) + self.suffix

    def matches_name(self, name: str) -> bool:
        """Return whether some field values would produce `name`, with the default labels."""
        parts = FIELD_PATTERN.split(self.text + self.suffix)
        parts[::2] = map(re.escape, parts[::2])
        patterns = {"n": r"\d+", "label": r"source_\d+"}
        parts[1::2] = (patterns.get(field.partition(":")[0], ".+") for field in parts[1::2])
        return bool(re.fullmatch("".join(parts), name, re.IGNORECASE | re.DOTALL))
