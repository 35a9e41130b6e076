"""Plain-text help with grouped options. typer groups options only in rich panels."""

from typing import Any

from typer.core import TyperCommand

from icasep.settings import METHOD_OPTIONS

OPTION_GROUPS = {
    "Everyday options": (
        "inputs output sources tracks guide dereverb noise_reduction mixdown loudness html "
        "force help"
    ),
    "What to read": "start duration channels streams align",
    "What to write": "name format reduction reference",
    "Checking the result": "report activity strict",
    "What to print": "verbose quiet json",
    "Pipes and live sound": "live lookahead raw_format raw_rate raw_channels",
    "Many recordings": "skip_existing jobs scheduler save_model model",
    "Methods (icasep chooses; see `icasep methods`)": " ".join(
        ["mixing filter window method refine", *METHOD_OPTIONS]
    ),
}


class GroupedHelp(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        records = {param.name: param.get_help_record(ctx) for param in self.get_params(ctx)}
        for heading, names in OPTION_GROUPS.items():
            with formatter.section(heading):
                formatter.write_dl([records[name] for name in names.split()])
