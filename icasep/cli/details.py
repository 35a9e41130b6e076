"""The lines that --verbose adds: the method, and the metrics behind the verdict."""

from collections.abc import Iterator
from typing import Any

from icasep.io.source_summary import has_switching_decisions
from icasep.settings import format_method


def format_details(report: dict[str, Any], source_names: list[str]) -> Iterator[str]:
    parts = [f"{report['mixing']} mixing", f"{report['filter']} filter", format_method(report)]
    if report["refined"]:
        parts.append("refined")
    if not report["converged"]:
        parts.append("did not converge")
    yield f"method: {', '.join(parts)}"
    for label, key in (("evidence of a room", "mixing_evidence"), ("quality", "quality")):
        if metrics := report[key]:
            yield f"{label}: {', '.join(_format_metric(*item) for item in metrics.items())}"
    if stability := report["stability"]:
        pair = " and ".join(source_names[number - 1] for number in stability["weakest_pair"])
        state = "stable" if stability["stable"] else "unstable"
        product = _format_metric("gamma product", stability["gamma_product"])
        yield f"weakest pair: {pair}, {state} ({product})"
    if not has_switching_decisions(report):
        yield "decisions: they describe the outputs, and the fit did not use them"
        return
    yield f"decisions: taken during the fit, by the {report['switch']} rule"
    for name, source in zip(source_names, report["sources"], strict=True):
        if source["switches"]:
            last, switch_count = source["switches"][-1], source["switch_count"]
            suffix = f", the last of {switch_count} switches" if switch_count > 1 else ""
            yield f"  {name} switched to {last['to']}-Gaussian at {last['time']:.1f} s{suffix}"


def _format_metric(name: str, value: Any) -> str:
    text = f"{value:.3g}" if isinstance(value, float) else "-" if value is None else value
    return f"{name.replace('_', ' ')} {text}"
