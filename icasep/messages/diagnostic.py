"""A finding about a run: a stable code, and the values that its message mentions."""

from collections.abc import Collection
from typing import Any

from icasep.messages.mixdown_templates import MIXDOWN_TEMPLATES
from icasep.messages.template import Severity
from icasep.messages.verdict_templates import VERDICT_TEMPLATES
from icasep.messages.warning_templates import WARNING_TEMPLATES

TEMPLATES = VERDICT_TEMPLATES | WARNING_TEMPLATES | MIXDOWN_TEMPLATES


class Diagnostic:
    def __init__(self, code: str, *, severity: Severity | None = None, **values: Any) -> None:
        """`values` must be JSON data. `severity` overrides the default of `code`."""
        self.code, self.values = code, values
        self.severity: Severity = severity or TEMPLATES[code].severity

    def __repr__(self) -> str:
        return f"Diagnostic({self.code!r}, severity={self.severity!r}, **{self.values!r})"

    def attach_file(self, file: str) -> Diagnostic:
        """Return a copy that names the input file, for a run that reads several."""
        return Diagnostic(self.code, severity=self.severity, **self.values | {"file": file})

    def format_message(self, options: Collection[str] = ()) -> str:
        """Return the text, with the advice that fits a run with `options`, such as "tracks"."""
        template = TEMPLATES[self.code]
        advice = [
            item.text
            for item in template.advice
            if item.requires in (None, *options) and set(item.unless).isdisjoint(options)
        ]
        values = {
            name: _NounList(value) if isinstance(value, list) else value
            for name, value in self.values.items()
        }
        values |= {name: labels[self.values[name]] for name, labels in template.labels.items()}
        prefix = "{file}: " if "file" in values and "{file}" not in template.text else ""
        return " ".join([prefix + template.text, *advice]).format(**values)


def add_diagnostics(
    report: dict[str, Any], diagnostics: Collection[Diagnostic], options: Collection[str] = ()
) -> None:
    """Add each to the report's `diagnostics`, and its message to `warnings` or `reasons`."""
    for diagnostic in diagnostics:
        message = diagnostic.format_message(options)
        messages = report["warnings" if diagnostic.severity == "warning" else "reasons"]
        if message not in messages:
            messages.append(message)
            report["diagnostics"].append(
                {
                    "code": diagnostic.code,
                    "severity": diagnostic.severity,
                    "values": dict(diagnostic.values),
                    "message": message,
                }
            )


class _NounList(list[Any]):
    """Formats as "output 1", or "outputs 1, 2 and 3", under the format spec "output"."""

    def __format__(self, noun: str) -> str:
        *others, last = map(str, self)
        return f"{noun}s {', '.join(others)} and {last}" if others else f"{noun} {last}"
