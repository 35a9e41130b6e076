"""The text of one diagnostic code."""

from dataclasses import dataclass
from typing import Literal

# "poor" and "partial" limit the verdict. "info" is listed with its reasons, and does not.
type Severity = Literal["poor", "partial", "info", "warning"]


@dataclass(frozen=True)
class Advice:
    """A next step, given only if it applies to the options of the run."""

    text: str
    unless: tuple[str, ...] = ()  # options that make it pointless or invalid
    requires: str | None = None


class MessageTemplate:
    """`text` and the advice are format strings for the diagnostic's values.

    `labels` has the text of enumerated values, by the name of the value.
    """

    def __init__(
        self, severity: Severity, text: str, *advice: Advice, **labels: dict[str, str]
    ) -> None:
        self.severity, self.text, self.advice, self.labels = severity, text, advice, labels
