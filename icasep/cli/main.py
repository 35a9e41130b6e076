"""Register the commands, and convert errors and signals to messages and exit statuses."""

import os
import signal
import sys
from types import FrameType
from typing import Annotated, Any, NoReturn
lazy from importlib import metadata

import typer
from typer.core import TyperGroup, TyperOption

from icasep.cli.grouped_help import GroupedHelp
from icasep.cli.methods import run_methods
from icasep.cli.mix import run_mix
from icasep.cli.score import run_score
from icasep.cli.separate import run_separate
from icasep.cli.stability import run_stability
from icasep.cli.standard_streams import guard_standard_streams, redirect_to_devnull
from icasep.errors import UsageError, format_error
from icasep.signals import TERMINATION_SIGNALS
from icasep.text import print_error

BROKEN_PIPE_STATUS = 141  # 128 + SIGPIPE


class CommandGroup(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        # typer's own flags default to None, and it imports pydantic to validate anything but a
        # bool. With False, `icasep separate --help` starts in half the time.
        for parameter in self.get_params(ctx):
            if isinstance(parameter, TyperOption) and parameter.is_flag:
                parameter.default = bool(parameter.default)
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=CommandGroup,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
app.command("separate", no_args_is_help=True, cls=GroupedHelp)(run_separate)
app.command("mix", no_args_is_help=True)(run_mix)
app.command("score", no_args_is_help=True)(run_score)
app.command("stability")(run_stability)
app.command("methods")(run_methods)


def _show_version(requested: bool) -> None:
    if requested:
        print(f"icasep {metadata.version('icasep')}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Separate the sources in a multichannel recording, with no trained model."""


class SignalInterrupt(KeyboardInterrupt):
    """Unwinds the stack, so that temporary files are removed and a stream writes its report."""


def main() -> None:
    received_signals: list[int] = []

    def handle_signal(signal_number: int, frame: FrameType | None) -> NoReturn:
        received_signals.append(signal_number)
        raise SignalInterrupt

    guard_standard_streams()
    try:
        for signal_number in TERMINATION_SIGNALS:
            if signal.getsignal(signal_number) != signal.SIG_IGN:
                signal.signal(signal_number, handle_signal)
        app(prog_name="icasep")
    except BaseException as error:
        # typer converts interrupts and broken pipes to SystemExit, and imports to ImportError.
        cause: BaseException | None = error
        while cause and not isinstance(cause, BrokenPipeError):
            cause = cause.__context__
        if received_signals:
            _terminate_with_signal(received_signals[0])
        if cause:
            os._exit(BROKEN_PIPE_STATUS)
        if not isinstance(error, Exception):
            raise
        print_error(f"error: {format_error(error)}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        # Cleanup is complete, and KeyboardInterrupt during shutdown would print a traceback.
        if signal.getsignal(signal.SIGINT) is handle_signal:
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def _terminate_with_signal(signal_number: int) -> None:
    """A shell loop stops only if the process is terminated by the signal itself."""
    signal.signal(signal_number, signal.SIG_DFL)
    if signal_number == signal.SIGINT:
        redirect_to_devnull(1)
        redirect_to_devnull(2)
        raise KeyboardInterrupt  # Python then exits with the platform's status for Ctrl-C
    os.kill(os.getpid(), signal_number)
