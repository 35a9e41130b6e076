"""Format a report's per-source results, for both the terminal and the HTML page."""

from typing import Any

MAX_LISTED_CHANGES = 8
MAX_IMPROVEMENT_DB = 30  # the cap on the report's `improvement_db`
RESIDUAL_NOTE = "has what belongs to no source, such as noise"
GAUSSIANITY_NOTE = (
    "Super-Gaussian sound is peaked, like speech. Sub-Gaussian sound is flat, like hum."
)
BLEED_NOTE = "Bleed is what is heard of the others while a source pauses. Lower is better."
UNMEASURED_BLEED_NOTE = (
    "Bleed is measured while a source pauses and another sounds. Here that is too rare."
)
UNCHANGED_NOTE = (
    "An unchanged source is as its channel had it, since no improvement could be shown."
)


def has_switching_decisions(report: dict[str, Any]) -> bool:
    """Return whether the fit used the sub/super-Gaussian decisions, or only reported them."""
    return bool(report["decisions"] == "taken by the core")


def format_count(report: dict[str, Any]) -> str:
    source_count = len(report["sources"])
    noun = "source" if source_count == 1 else "sources"
    channel_count = len(report["channels_used"])
    channel_noun = "channel" if channel_count == 1 else "channels"
    return f"{source_count} {noun} from {channel_count} {channel_noun}"


def format_changes(report: dict[str, Any]) -> list[str]:
    if not (change_times := report["changes"]):
        return []
    change_times = [report.get("start_seconds", 0) + time for time in change_times]
    times = ", ".join(map(format_duration, change_times[:MAX_LISTED_CHANGES]))
    if (omitted_count := len(change_times) - MAX_LISTED_CHANGES) > 0:
        times += f" and {omitted_count} more times"
    return [f"The mix changes at {times}, as when a source or a microphone moves."]


def format_legend(report: dict[str, Any]) -> list[str]:
    """Return the notes that explain the table of sources."""
    sources, notes = report["sources"], []
    if any(source["bleed_after_db"] is not None for source in sources):
        notes.append(BLEED_NOTE)
    elif len(sources) > 1 and sources[0]["sounding_seconds"] is not None:
        notes.append(UNMEASURED_BLEED_NOTE)
    if any(source["unchanged"] for source in sources):
        notes.append(UNCHANGED_NOTE)
    return notes


def format_source_metrics(source: dict[str, Any]) -> dict[str, str]:
    """Return table cells by heading. An unmeasured value is the empty string."""
    active_seconds = source["sounding_seconds"]
    return {
        "sounding": "" if active_seconds is None else format_duration(active_seconds),
        "bleed before": format_decibels(source["bleed_before_db"]),
        "after": format_decibels(source["bleed_after_db"]),
        "improved": _format_improvement(source),
    }


def _format_improvement(source: dict[str, Any]) -> str:
    if source["unchanged"]:
        return "unchanged"
    if (source["improvement_db"] or 0) >= MAX_IMPROVEMENT_DB:
        return f">{MAX_IMPROVEMENT_DB} dB"
    return format_decibels(source["improvement_db"])


def get_populated_headings(rows: list[dict[str, str]]) -> list[str]:
    """Return the headings of the columns that have a non-empty cell."""
    return [heading for heading in rows[0] if any(row[heading] for row in rows)]


def format_decision(source: dict[str, Any]) -> str:
    decision = f"{source['decision']}-Gaussian"
    if source["near_gaussian"]:
        return f"{decision}, barely"
    return f"{decision}, unsure" if source["rules_disagree"] else decision


def format_decibels(decibels: float | None) -> str:
    return "" if decibels is None else f"{round(decibels)} dB"


def format_duration(seconds: float) -> str:
    if round(seconds, 1) < 60:
        return f"{seconds:.1f} s"
    minutes, remaining_seconds = divmod(round(seconds), 60)
    if minutes < 60:
        return f"{minutes} min {remaining_seconds:02} s"
    return f"{minutes // 60} h {minutes % 60} min"
