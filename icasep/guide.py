"""A guide: who speaks when, according to a user or a diarizer. It may be incomplete."""

import math
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple

from icasep.errors import InputError
from icasep.text import escape_unprintable

POINT_LABEL_SECONDS = 1.0  # a label without a duration covers this much, from its time on
MAX_OVERRUN_SECONDS = 1.0  # diarizers pad the last turn
DEFAULT_LABEL_PATTERN = re.compile(r"source_\d+")

type Labels = tuple[str | None, ...]  # per output; None if it is unnamed


class GuideTurn(NamedTuple):
    start: float  # seconds
    stop: float
    label: str
    location: str  # for error messages: "names.txt, line 3"


@dataclass(frozen=True)
class Guide:
    turns: tuple[GuideTurn, ...]

    @property
    def labels(self) -> list[str]:
        """The distinct labels, in order of first appearance."""
        return list(dict.fromkeys(turn.label for turn in self.turns))

    def check_duration(self, duration_seconds: float) -> None:
        for start, stop, _, location in self.turns:
            if start >= duration_seconds or stop > duration_seconds + MAX_OVERRUN_SECONDS:
                raise InputError(
                    f"{location}: the turn from {start:g} to {stop:g} s is past the end of the "
                    f"audio, at {duration_seconds:.2f} s"
                )


def create_turn(start: float, stop: float, label: str, location: str) -> GuideTurn:
    """Validate the times and the label."""
    if not 0 <= start <= stop < math.inf:
        raise InputError(f"{location}: expected 0 <= start <= end, got {start:g} and {stop:g} s")
    if not (label := normalize_label(label)):
        raise InputError(f"{location}: the label is empty, expected a name")
    return GuideTurn(start, stop if stop > start else start + POINT_LABEL_SECONDS, label, location)


def normalize_label(text: str) -> str:
    """Return `text` as one line of printable characters."""
    return escape_unprintable(unicodedata.normalize("NFC", " ".join(text.split())))


def fill_default_labels(labels: Labels, numbers: Sequence[int]) -> list[str]:
    """Replace each None with `source_N`. N is from `numbers`, unless the guide uses that label."""
    defaults = [f"source_{number}" for number in numbers]
    reserved = {*labels, *(new for old, new in zip(labels, defaults, strict=True) if not old)}
    unused = (label for number in count(1) if (label := f"source_{number}") not in reserved)
    return [
        label or (next(unused) if default in labels else default)
        for label, default in zip(labels, defaults, strict=True)
    ]
