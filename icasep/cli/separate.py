"""The options of `icasep separate`."""

from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from icasep.catalog import METHODS
from icasep.cli.parameters import declare_flag, declare_option, declare_path
from icasep.errors import UsageError
from icasep.jobs.template import DEFAULT_NAME
from icasep.settings import (
    Contrast,
    Encoding,
    Extraction,
    Filter,
    Gradient,
    Layout,
    Learning,
    Mixing,
    SampleFormat,
    ScoreName,
    Settings,
    SwitchRule,
)
lazy from icasep.cli.running import RunOptions, run_separation
lazy from icasep.jobs.job import Options


def _list_method_names() -> list[str]:
    return list(METHODS)


def run_separate(
    inputs: Annotated[
        list[Path], Argument(help="Audio files, directories, or - for stdin.", readable=False)
    ],
    output: Annotated[
        Path,
        declare_path("DIR", "Parent of the result directories, or - for stdout.", "--output", "-o"),
    ] = Path("separated"),
    sources: Annotated[
        int | None, declare_option("N", "How many sources. Default: estimated.")
    ] = None,
    guide: Annotated[
        Path | None,
        declare_path("FILE", "Who speaks when: Audacity labels or RTTM. Names the outputs."),
    ] = None,
    start: Annotated[
        str | None, declare_option("TIME", "Skip to this time: seconds, or h:mm:ss.")
    ] = None,
    duration: Annotated[
        str | None, declare_option("TIME", "Separate only this much, to try settings.")
    ] = None,
    mixing: Annotated[Mixing, Option(help="Gains only, or delays and reverberation.")] = "auto",
    filter: Annotated[Filter, Option(help="One linear filter, or a time-varying one.")] = "auto",
    reduction: Annotated[
        float | None,
        declare_option("DB", "Attenuate bleed and noise by at most this. Default: no limit."),
    ] = None,
    noise_reduction: Annotated[
        float | None,
        declare_option("DB", "Attenuate noise by at most this, for a steady room tone."),
    ] = None,
    dereverb: Annotated[
        bool, declare_flag("--dereverb", "Also remove each source's late reverberation.")
    ] = False,
    tracks: Annotated[
        bool,
        declare_flag(
            "--tracks", "The files, or those in each directory, are one recording's tracks."
        ),
    ] = False,
    align: Annotated[
        bool, Option(help="Synchronize the files of --tracks. Default: yes.", show_default=False)
    ] = True,
    channels: Annotated[str | None, declare_option("1,2,5", "Use only these channels.")] = None,
    streams: Annotated[
        str | None, declare_option("1,2", "Use these audio streams of a file as its channels.")
    ] = None,
    reference: Annotated[
        int | None, declare_option("N", "Output every source as recorded on channel N.")
    ] = None,
    method: Annotated[
        str | None,
        declare_option("NAME", f"One of {', '.join(METHODS)}.", autocompletion=_list_method_names),
    ] = None,
    refine: Annotated[
        bool | None,
        Option(help="Refine an instant result. Default: for the default method only."),
    ] = None,
    switch: Annotated[
        SwitchRule | None, Option(help="The sub/super-Gaussian rule. Default: stability.")
    ] = None,
    learning: Annotated[
        Learning | None, Option(help="Of the Infomax methods and kurtosis. Default: online.")
    ] = None,
    score: Annotated[ScoreName | None, Option(help="Of infomax. Default: logistic.")] = None,
    gradient: Annotated[Gradient | None, Option(help="Of infomax. Default: natural.")] = None,
    step: Annotated[
        float | None, declare_option("SIZE", "Run the plain textbook Infomax rule with this step.")
    ] = None,
    contrast: Annotated[Contrast | None, Option(help="Of fastica. Default: logcosh.")] = None,
    extraction: Annotated[Extraction | None, Option(help="Of fastica. Default: symmetric.")] = None,
    lags: Annotated[
        str | None,
        declare_option("1,2,8", "Of the second-order methods, in samples. Default: to 20 ms."),
    ] = None,
    lag_zero: Annotated[
        bool | None, Option(help="Without lag 0, white noise adds no bias. Default: with it.")
    ] = None,
    window: Annotated[
        float | None, declare_option("SECONDS", "Window for rooms. Default: chosen per recording.")
    ] = None,
    format: Annotated[SampleFormat, Option(help="Sample format. float cannot clip.")] = "float",
    name: Annotated[
        str, declare_option("TEMPLATE", "Output names, from {label}, {n}, {input} and {track}.")
    ] = DEFAULT_NAME,
    mixdown: Annotated[
        Path | None,
        declare_path(
            "FILE",
            "Also write a levelled mix: wav, flac, mp3, opus or m4a; or mkv, mp4, mov or "
            "webm, with the input's video.",
        ),
    ] = None,
    loudness: Annotated[
        float | None, declare_option("LUFS", "Loudness of the mixdown. Default: -16.")
    ] = None,
    force: Annotated[bool, declare_flag("--force", "Replace an existing result.")] = False,
    skip_existing: Annotated[
        bool, declare_flag("--skip-existing", "Skip inputs that have a result.")
    ] = False,
    live: Annotated[bool, declare_flag("--live", "With -o -: at most 350 ms of delay.")] = False,
    lookahead: Annotated[
        float | None,
        declare_option("SECONDS", "With -o -: how far a stream looks ahead. Default: 20."),
    ] = None,
    raw_format: Annotated[
        Encoding | None,
        declare_option("FORMAT", "The input is headerless: s16le, s24le, f32le, ..."),
    ] = None,
    raw_rate: Annotated[
        int | None, declare_option("HZ", "Rate of headerless input.", min=1)
    ] = None,
    raw_channels: Annotated[
        int | None, declare_option("N", "Channels of headerless input.", min=1)
    ] = None,
    model: Annotated[Path | None, declare_path("FILE", "Apply a saved model; fit nothing.")] = None,
    save_model: Annotated[Path | None, declare_path("FILE", "Save the fitted model.")] = None,
    jobs: Annotated[
        int | None, declare_option("N", "Worker processes. Default: the usable cores.", min=1)
    ] = None,
    scheduler: Annotated[str | None, declare_option("ADDRESS", "Run on a Dask cluster.")] = None,
    report: Annotated[Path | None, declare_path("FILE", "Also write the report here.")] = None,
    activity: Annotated[
        Path | None, declare_path("FILE", "Also write the source activity here, as RTTM.")
    ] = None,
    html: Annotated[
        bool, declare_flag("--html", "Also write report.html, to see and hear the result.")
    ] = False,
    json: Annotated[bool, declare_flag("--json", "Print a JSON line per input on stdout.")] = False,
    quiet: Annotated[bool, Option("--quiet", "-q", help="Print only errors.")] = False,
    verbose: Annotated[
        bool, Option("--verbose", "-v", help="Also print the method, its metrics and the time.")
    ] = False,
    strict: Annotated[
        bool, declare_flag("--strict", "Exit with status 3 if the verdict is poor.")
    ] = False,
) -> None:
    """Separate recordings into one file per source, with a report.

    \b
    icasep separate mix.wav
    icasep separate interview.wav --guide names.txt
    icasep separate talk.mkv --dereverb --mixdown clean.mkv
    icasep separate takes/ -o out
    icasep separate --tracks host.wav guest.m4a
    icasep separate --tracks episodes/* --name '{track}' --format flac
    ffmpeg -i talk.mkv -f wav - | icasep separate - -o - | ffmpeg -i - voices.flac
    """
    arguments = locals() | {
        "channels": _parse_integers("--channels", channels),
        "streams": _parse_integers("--streams", streams),
        "lags": _parse_integers("--lags", lags),
        "raw": _build_raw_layout(raw_format, raw_rate, raw_channels),
    }
    run_separation(
        inputs,
        output,
        _build_group(Settings, arguments),
        _build_group(Options, arguments),
        _build_group(RunOptions, arguments),
    )


def _build_group[Group: (Settings, Options, RunOptions)](
    group_type: type[Group], arguments: dict[str, Any]
) -> Group:
    """Build `group_type` from the arguments that match its field names."""
    names = {field.name for field in fields(group_type)}
    return group_type(**{name: arguments[name] for name in names & arguments.keys()})


def _parse_integers(option: str, text: str | None) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(int(item) for item in text.split(","))
    except ValueError:
        raise UsageError(f"{option} takes comma-separated integers, not {text!r}") from None


def _build_raw_layout(
    encoding: Encoding | None, rate: int | None, channels: int | None
) -> Layout | None:
    if encoding and rate and channels:
        return Layout(encoding, rate, channels)
    if encoding or rate or channels:
        raise UsageError("headerless input needs --raw-format, --raw-rate and --raw-channels")
    return None
