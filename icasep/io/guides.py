"""Read a guide from RTTM or Audacity labels, and write Audacity labels."""

import codecs
import re
from collections.abc import Sequence
from pathlib import Path

from icasep.errors import InputError
from icasep.guide import GuideTurn, create_turn
from icasep.io.atomic_write import write_atomically
from icasep.render.renderer import Turns

MAX_GUIDE_BYTES = 1 << 28
# Comments, the frequency range of Audacity's spectral selections, and RTTM's other record types.
IGNORED_LINE_PATTERN = re.compile(
    r"$|#+(\s|$)|;;|\\|(SPKR-INFO|SEGMENT|NOSCORE|NO_RT_METADATA|LEXEME|NON-LEX|NON-SPEECH)\s"
)
SECONDS_PATTERN = re.compile(r"-?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
CLOCK_PATTERN = re.compile(r"(\d{1,3}:){1,2}\d\d([.,]\d+)?")
RTTM_NAME_INDEX, RTTM_FIELD_COUNT = 7, 10
ANONYMOUS_FILE_IDS = ("<NA>", "waveform")  # which pyannote writes for audio in memory


def read_guide_turns(path: Path) -> dict[str | None, list[GuideTurn]]:
    """Return the turns by RTTM file id. Those that name no recording are under None."""
    turns: dict[str | None, list[GuideTurn]] = {}
    for number, line in enumerate(re.split(r"\r\n?|\n", _read_text(path)), 1):
        if not IGNORED_LINE_PATTERN.match(line := line.strip().lstrip("\ufeff")):
            is_rttm = line.upper().split()[0] == "SPEAKER"
            parse_line = _parse_rttm_line if is_rttm else _parse_label_line
            file_id, turn = parse_line(line, f"{path}, line {number}")
            turns.setdefault(file_id, []).append(turn)
    if not turns:
        raise InputError(f"the guide {path} has no turns")
    return turns


def write_labels(path: Path, labels: Sequence[str], turns: Turns) -> None:
    """Write one line per turn, in time order. `labels` has the label of each source."""
    rows = sorted(
        (start, source, start + duration)
        for source, source_turns in enumerate(turns)
        for start, duration in source_turns
    )
    lines = (f"{start:.6f}\t{stop:.6f}\t{labels[source]}\n" for start, source, stop in rows)
    with write_atomically(path) as file:
        file.write("".join(lines).encode())


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_GUIDE_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read the guide {path}: {error.strerror}") from error
    if len(data) > MAX_GUIDE_BYTES:
        raise InputError(f"the guide {path} is over {MAX_GUIDE_BYTES} bytes, expected a text file")
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {number}: invalid text; save the guide as UTF-8") from error


def _parse_rttm_line(line: str, location: str) -> tuple[str | None, GuideTurn]:
    fields = line.split()
    if len(fields) <= RTTM_NAME_INDEX:
        raise InputError(
            f"{location}: expected SPEAKER FILE 1 START DURATION <NA> <NA> NAME, got {line[:60]!r}"
        )
    start, duration = (_parse_seconds(field, location) for field in fields[3:5])
    words = fields[RTTM_NAME_INDEX:]
    # A name with spaces is followed by the confidence and the lookahead time, if they are present.
    for _ in range(RTTM_FIELD_COUNT - RTTM_NAME_INDEX - 1):
        if words[1:] and (words[-1].upper() == "<NA>" or SECONDS_PATTERN.fullmatch(words[-1])):
            words.pop()
    label = "" if words == ["<NA>"] else " ".join(words)
    file_id = None if fields[1] in ANONYMOUS_FILE_IDS else fields[1]
    return file_id, create_turn(start, start + duration, label, location)


def _parse_label_line(line: str, location: str) -> tuple[None, GuideTurn]:
    fields = line.split(maxsplit=2)
    if len(fields) < 2:
        raise InputError(f"{location}: expected START END NAME, or RTTM, got {line[:60]!r}")
    start, stop = (_parse_seconds(field.strip('"'), location) for field in fields[:2])
    label = "".join(fields[2:])
    if quoted := re.fullmatch(r'"((?:[^"]|"")*)"', label):  # as spreadsheets save it
        label = quoted[1].replace('""', '"')
    return None, create_turn(start, stop, label, location)


def _parse_seconds(text: str, location: str) -> float:
    if not (SECONDS_PATTERN.fullmatch(text) or CLOCK_PATTERN.fullmatch(text)):
        raise InputError(f"{location}: expected a time such as 83.5 or 1:23.5, got {text[:40]!r}")
    parts = reversed(text.replace(",", ".").split(":"))
    return sum(float(part) * 60.0**index for index, part in enumerate(parts))
