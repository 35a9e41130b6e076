"""`icasep mix`."""

from pathlib import Path
from typing import Annotated

from typer import Argument

import icasep
from icasep.cli.parameters import declare_flag, declare_option, declare_path
from icasep.cli.terminal import print_table
from icasep.errors import UsageError
from icasep.text import escape_unprintable, print_error
lazy from icasep.jobs.discovery import check_output_directory_name


def run_mix(
    sources: Annotated[list[Path], Argument(help="An audio file per source.", readable=False)],
    output: Annotated[
        Path,
        declare_path("DIR", "The directory for mix.wav and the true sources.", "--output", "-o"),
    ] = Path("mixed"),
    matrix: Annotated[
        str | None,
        declare_option("1,.6;.4,1", "A row per channel, a gain per source. Default: random."),
    ] = None,
    response: Annotated[
        list[Path] | None,
        declare_path("FILE", "Once per source: its impulse responses, a channel per microphone."),
    ] = None,
    channels: Annotated[
        int | None, declare_option("N", "Of a random matrix. Default: one per source.")
    ] = None,
    seed: Annotated[int | None, declare_option("N", "Of a random matrix. Default: 0.")] = None,
    force: Annotated[bool, declare_flag("--force", "Replace an existing mixture.")] = False,
) -> None:
    """Mix your own sources, and keep the true sources for `icasep score`.

    \b
    icasep mix voice.wav guitar.wav
    icasep mix voice.wav guitar.wav --matrix '1,0.6;0.4,1'
    icasep mix voice.wav guitar.wav --response left.wav --response right.wav
    """
    check_output_directory_name(output)
    if output == Path("-"):
        raise UsageError("mix writes several files, so -o needs a directory")
    record = icasep.mix_files(
        sources,
        output,
        matrix=None if matrix is None else _parse_matrix(matrix),
        responses=response or (),
        channels=channels,
        seed=seed,
        force=force,
    )
    for warning in record["warnings"]:
        print_error(f"warning: {warning}")
    print(escape_unprintable(f"{output}: {', '.join(record['files'])}"))
    if record["matrix"]:
        channel_numbers = range(1, record["channels"] + 1)
        gains = zip(record["sources"], zip(*record["matrix"], strict=True), strict=True)
        rows = [[name, *(f"{gain:.3f}" for gain in column)] for name, column in gains]
        print_table([["gain in channel", *map(str, channel_numbers)], *rows])


def _parse_matrix(text: str) -> list[list[float]]:
    try:
        rows = (row.replace(",", " ").split() for row in text.strip("; ").split(";"))
        return [[float(gain) for gain in row] for row in rows]
    except ValueError:
        raise UsageError(f"--matrix takes rows like '1,0.6;0.4,1', not {text!r}") from None
