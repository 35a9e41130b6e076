"""The sub/super-Gaussian part of the report, for each source."""

from typing import Any

import numpy as np

from icasep.arrays import Array
from icasep.bss.ica.switching import compute_switch_threshold
from icasep.bss.interface import Excerpts, SwitchLog
from icasep.dsp.moments import (
    compute_kurtosis,
    compute_switching_criterion,
    standardize_rows,
    subsample_columns,
)
from icasep.settings import SwitchRule

MAX_SAMPLE_COUNT, MAX_HISTORY_SAMPLE_COUNT = 1 << 18, 1 << 14
MAX_INDEPENDENT_SAMPLE_COUNT = 1 << 15  # adjacent samples are correlated
HISTORY_POINT_COUNT = 24


def build_passive_logs(outputs: Excerpts, rule: SwitchRule) -> list[SwitchLog]:
    """Return logs for outputs that no switching drove: cumulative statistics, and no switches."""
    signals = outputs.concatenate_signals()
    stride = -(-signals.shape[1] // MAX_HISTORY_SAMPLE_COUNT) | 1
    samples = np.ascontiguousarray(signals[:, ::stride])
    logs = [SwitchLog() for _ in signals]
    stops = np.linspace(0, samples.shape[1], HISTORY_POINT_COUNT + 1)[1:]
    for stop in np.unique(np.ceil(stops).astype(int)):
        time = float(outputs.convert_to_seconds((stop - 1) * stride))
        for log, kurtosis, criterion in zip(logs, *_measure_shape(samples[:, :stop]), strict=True):
            log.history.append((time, kurtosis, criterion))
    kurtoses, criteria = _measure_shape(subsample_columns(signals, MAX_SAMPLE_COUNT))
    for log, statistic in zip(logs, criteria if rule == "stability" else kurtoses, strict=True):
        log.decision = "super" if statistic >= 0 else "sub"
    return logs


def describe_gaussianity(outputs: Array, logs: list[SwitchLog]) -> list[dict[str, Any]]:
    """Return the report's entries for (sources, samples) `outputs`."""
    samples = subsample_columns(outputs, MAX_SAMPLE_COUNT)
    sample_count = min(samples.shape[1], MAX_INDEPENDENT_SAMPLE_COUNT)
    return [
        _describe_source(log, kurtosis, criterion, sample_count)
        for log, kurtosis, criterion in zip(logs, *_measure_shape(samples), strict=True)
    ]


def _describe_source(
    log: SwitchLog, kurtosis: float, criterion: float, sample_count: int
) -> dict[str, Any]:
    confidence = abs(criterion) / compute_switch_threshold("stability", sample_count)
    is_significant = (
        abs(kurtosis) > compute_switch_threshold("kurtosis", sample_count),
        confidence > 1,
    )
    switches = [
        {
            "time": switch.time,
            "from": "sub" if switch.to == "super" else "super",
            "to": switch.to,
            "kurtosis": switch.kurtosis,
            "criterion": switch.criterion,
        }
        for switch in log.switches
    ]
    return {
        "kurtosis": kurtosis,
        "criterion": criterion,
        "decision": log.decision,
        "confidence": confidence,
        "near_gaussian": not any(is_significant),
        "rules_disagree": all(is_significant) and kurtosis * criterion < 0,
        "switch_count": log.count,
        "switches": switches,
        "history": {
            name: [point[index] for point in log.history]
            for index, name in enumerate(("time", "kurtosis", "criterion"))
        },
    }


def _measure_shape(signals: Array) -> tuple[Array, Array]:
    """Return the excess kurtosis and the switching criterion of each row; 0 if it is silent."""
    standardized = standardize_rows(signals)
    is_active = standardized.any(axis=1)
    criteria = compute_switching_criterion(standardized, np.tanh(standardized))
    return compute_kurtosis(standardized) * is_active, criteria * is_active
