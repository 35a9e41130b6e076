"""Format the shell command that repeats a run with the page's guide."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from icasep.io.file_identity import STDIN
from icasep.settings import Layout, Settings, format_flag
from icasep.text import escape_unprintable

# The command sets or contradicts the first three. A saved model would prevent the guided fit,
# and merging or adding lanes changes the source count.
OMITTED_OPTIONS = ("guide", "force", "skip_existing", "model", "sources")
DEFAULT_OUTPUT_ROOT = Path("separated")
MAX_STEM_LENGTH = 40


@dataclass(frozen=True)
class GuideCommand:
    text: str
    guide_name: str  # the file name of the download
    has_piped_input: bool
    runs_in_input_directory: bool  # and not in the first run's working directory
    replaces_result: bool


def build_guide_command(
    inputs: Sequence[Path], output_directory: Path, title: str, settings: Settings, options: Any
) -> GuideCommand:
    """`options` is a job's `Options`.

    Pages are shared, so the command names no directory above the one that it runs in.
    """
    has_piped_input = any(
        path == STDIN or not (os.path.isfile(path) or os.path.isdir(path)) for path in inputs
    )
    base = Path.cwd()
    if not all(_get_relative_path(path, base) for path in inputs):
        base = Path(os.path.abspath(inputs[0])).parent
    inputs = [
        path if path == STDIN else _get_relative_path(path, base) or Path(path.name)
        for path in inputs
    ]
    # Browsers rename a download whose name has reserved characters.
    stem = re.sub(r"\W+", "_", title)[:MAX_STEM_LENGTH]
    guide_name = f"{stem}_guide.txt"
    # The command appends `title` to -o, whereas the API takes any directory.
    output_root = output_directory.parent if output_directory.name == title else output_directory
    arguments = ["icasep", "separate", *map(_format_path, inputs), "--guide", guide_name]
    relative_root = _get_relative_path(output_root, base)
    if relative_root and relative_root != DEFAULT_OUTPUT_ROOT:
        arguments += ["-o", _format_path(relative_root)]
    arguments += [*_format_options(settings, base), *_format_options(options, base)]
    arguments += ["--force"] if relative_root else []
    quote = quote_powershell_argument if os.name == "nt" else quote_posix_argument
    text = " ".join(map(quote, arguments))
    return GuideCommand(text, guide_name, has_piped_input, base != Path.cwd(), bool(relative_root))


def quote_posix_argument(argument: str) -> str:
    """Unprintable characters become octal escapes in $'...', because a page cannot hold them."""
    if escape_unprintable(argument) == argument:
        return shlex.quote(argument)
    escapes = (
        chr(byte) if 32 <= byte < 127 and byte not in b"'\\!" else f"\\{byte:03o}"
        for byte in os.fsencode(argument)
    )
    return f"$'{''.join(escapes)}'"


def quote_powershell_argument(argument: str) -> str:
    if re.fullmatch(r"[\w./\\-]+", argument):
        return argument
    # PowerShell also ends a string at a typographic single quote.
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", argument) + "'"


def _get_relative_path(path: Path, base: Path) -> Path | None:
    """Return None if `path` is outside `base`."""
    path = Path(os.path.abspath(path))
    return path.relative_to(base) if path.is_relative_to(base) else None


def _format_path(path: Path) -> str:
    is_flag_like = path != STDIN and str(path).startswith("-")
    return os.path.join(os.curdir, path) if is_flag_like else str(path)


def _format_options(group: Any, base: Path) -> Iterator[str]:
    """Yield the arguments for the fields of the dataclass `group` that are not the default."""
    for field in fields(group):
        value, flag = getattr(group, field.name), format_flag(field.name)
        if field.name in OMITTED_OPTIONS or value == field.default:
            continue
        match value:
            case bool():
                yield flag if value else format_flag(f"no_{field.name}")
            case Layout():
                yield from ("--raw-format", value.encoding, "--raw-rate", str(value.rate))
                yield from ("--raw-channels", str(value.channels))
            case Path() if value.is_relative_to("{result}"):
                yield from (flag, value.as_posix())
            case Path():
                if relative_path := _get_relative_path(value, base):
                    yield from (flag, _format_path(relative_path))
                elif field.name == "mixdown":
                    yield from (flag, f"{{result}}/{value.name}")
            case tuple():
                yield from (flag, ",".join(map(str, value)))
            case _:
                yield from (flag, str(value))
