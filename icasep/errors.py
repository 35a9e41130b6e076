"""Errors that the user can correct. Each message is one line that names the cause."""

from collections.abc import Iterator
from contextlib import contextmanager


class IcasepError(Exception):
    """Base class of every expected error."""


class InputError(IcasepError):
    """The audio or model cannot be read or separated."""


class OutputError(IcasepError):
    """The result cannot be written."""


class UsageError(IcasepError, ValueError):
    """The options contradict each other or are out of range."""


@contextmanager
def prefix_input_errors(label: str) -> Iterator[None]:
    """Prefix the message of any InputError with `label`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{label}{error}") from error


def format_error(error: Exception) -> str:
    """A one-line message for any exception, expected or not."""
    if isinstance(error, IcasepError):
        return str(error)
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return f"icasep has a bug: {type(error).__name__}: {error}"
