"""Option declarations shared by the commands."""

from typing import Any

from typer import Option


def declare_flag(name: str, help: str) -> Any:
    """A boolean option with no `--no-` form."""
    return Option(name, help=help)


def declare_option(metavar: str, help: str, **kwargs: Any) -> Any:
    return Option(metavar=metavar, help=help, **kwargs)


def declare_path(metavar: str, help: str, *names: str) -> Any:
    # icasep reports an unreadable path itself, with exit status 1.
    return Option(*names, metavar=metavar, help=help, readable=False)
