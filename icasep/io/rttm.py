"""Write source activity in NIST's Rich Transcription Time Marked (RTTM) format."""

import re
from collections.abc import Sequence
from pathlib import Path

from icasep.io.atomic_write import write_atomically
from icasep.render.renderer import Turns
from icasep.text import escape_unprintable

# pyannote reads RTTM with pandas.read_csv, which parses these as missing values.
MISSING_VALUE_TOKENS = frozenset({
    "", "#N/A", "#NA", "-1.#IND", "-1.#QNAN", "-NaN", "-nan", "1.#IND", "1.#QNAN", "<NA>", "N/A",
    "NA", "NULL", "NaN", "None", "n/a", "nan", "null",
})  # fmt: skip
SEPARATOR_OR_LEADING_QUOTE = re.compile(r"""\s|^["']""")


def write_rttm(path: Path, recording: str, names: Sequence[str], turns: Turns) -> None:
    """Write one line per turn, in time order. `names` has the speaker name of each source."""
    file_id, speakers = sanitize_field(recording), _build_speaker_names(names)
    rows = sorted(
        (*turn, speaker)
        for speaker, speaker_turns in zip(speakers, turns, strict=False)
        for turn in speaker_turns
    )
    lines = (
        f"SPEAKER {file_id} 1 {start:.2f} {duration:.2f} <NA> <NA> {speaker} <NA> <NA>\n"
        for start, duration, speaker in rows
    )
    with write_atomically(path) as file:
        file.write("".join(lines).encode())


def sanitize_field(text: str) -> str:
    field = escape_unprintable(SEPARATOR_OR_LEADING_QUOTE.sub("_", text))
    return f"{field}_" if field in MISSING_VALUE_TOKENS else field


def _build_speaker_names(names: Sequence[str]) -> list[str]:
    """Names that are distinct stay distinct, and those that are already valid are unchanged."""
    speakers: list[str] = []
    for name in names:
        speaker = sanitize_field(name)
        while speaker != name and (speaker in names or speaker in speakers):
            speaker += "_"
        speakers.append(speaker)
    return speakers
