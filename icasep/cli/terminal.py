"""Tables and coloured text, drawn with rich."""

import sys
from collections.abc import Container, Sequence
from typing import TextIO

lazy from rich.console import Console, JustifyMethod
lazy from rich.table import Table
lazy from rich.text import Text

from icasep.text import escape_unprintable

UNLIMITED_WIDTH = 1 << 20  # columns; rows are never wrapped, so they can be piped


def _create_console(file: TextIO, width: int | None = None) -> Console:
    """Markup is disabled, because file names may contain it."""
    return Console(file=file, width=width, markup=False, emoji=False, highlight=False)


def print_labelled(label: str, style: str, text: str) -> None:
    """Print `label: text` on stderr, with the label in the rich `style`."""
    line = Text.assemble((f"{label}: ", style), escape_unprintable(text))
    _create_console(sys.stderr).print(line, soft_wrap=True)


def print_table(
    rows: Sequence[Sequence[str]], left_aligned: Container[int] = (0,), file: TextIO | None = None
) -> None:
    """`rows[0]` has the headings. Columns whose index is not in `left_aligned` align right."""
    table = Table(box=None, pad_edge=False)
    for index, heading in enumerate(rows[0]):
        justify: JustifyMethod = "left" if index in left_aligned else "right"
        table.add_column(escape_unprintable(heading), justify=justify)
    for row in rows[1:]:
        table.add_row(*map(escape_unprintable, row))
    console = _create_console(file or sys.stdout, UNLIMITED_WIDTH)
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().splitlines()), file=console.file)
