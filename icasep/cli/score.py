"""`icasep score`."""

from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Annotated, Any

from typer import Argument

import icasep
from icasep.cli.parameters import declare_flag, declare_path
from icasep.cli.terminal import print_table
from icasep.text import print_error

HEADINGS = {"sdr": "SI-SDR", "sir": "SIR", "sdr_improvement": "SDRi", "sir_improvement": "SIRi"}


def run_score(
    outputs: Annotated[
        list[Path], Argument(help="A result directory, or audio files.", readable=False)
    ],
    truth: Annotated[
        list[Path],
        declare_path(
            "PATH", "A directory from `icasep mix`, or once per true source.", "--truth", "-t"
        ),
    ],
    mix: Annotated[
        Path | None,
        declare_path("FILE", "The mixture, for the improvement. Default: the directory's."),
    ] = None,
    json: Annotated[bool, declare_flag("--json", "Print JSON instead of a table.")] = False,
) -> None:
    """Match outputs to the true sources, and score them in dB.

    \b
    icasep score separated/mix --truth mixed
    icasep score a.wav b.wav -t voice.wav -t guitar.wav --mix mix.wav
    """
    scores = icasep.score_files(outputs, truth, mix)
    named_scores = zip(scores.sources, scores.names, strict=True)
    sources, mean = [asdict(source) | {"name": name} for source, name in named_scores], scores.mean
    for warning in scores.warnings:
        print_error(f"warning: {warning}")
    if json:
        print(
            dumps({"sources": sources, "warnings": scores.warnings, "mean": mean}, allow_nan=False)
        )
        return
    metric_names = [name for name in HEADINGS if mean[name] is not None]

    def format_metrics(entry: dict[str, Any]) -> list[str]:
        return ["-" if entry[name] is None else f"{entry[name]:.2f}" for name in metric_names]

    rows = [
        [source["name"], source["output"] or "-", *format_metrics(source)] for source in sources
    ]
    headings = ["source", "output", *(HEADINGS[name] for name in metric_names)]
    print_table([headings, *rows, ["mean, dB", "", *format_metrics(mean)]], left_aligned=(0, 1))
