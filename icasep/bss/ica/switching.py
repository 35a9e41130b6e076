"""The sub/super-Gaussian switch, with hysteresis."""

import numpy as np

from icasep.arrays import Array
from icasep.bss.interface import Switch, SwitchLog
from icasep.dsp.moments import compute_kurtosis, compute_switching_criterion
from icasep.settings import SwitchRule

# Per rule: (the statistic's standard deviation for one Gaussian sample, the minimum threshold).
NULL_STATISTICS = {"stability": (0.18, 0.006), "kurtosis": (4.9, 0.1)}
SWITCH_Z_SCORE = 4
MIN_CONSECUTIVE_STEPS = 2  # that must exceed the threshold before a switch
MAX_LOGGED_SWITCHES, MAX_HISTORY_LENGTH = 32, 128


def compute_switch_threshold(rule: SwitchRule, sample_count: int) -> float:
    """Return the magnitude above which the sign of `rule`'s statistic is significant."""
    deviation, min_threshold = NULL_STATISTICS[rule]
    return float(max(min_threshold, SWITCH_Z_SCORE * deviation / np.sqrt(sample_count)))


class DensitySwitch:
    """k = +1 (super-Gaussian) or -1 (sub-Gaussian) for each output, and the log of its changes."""

    def __init__(self, output_count: int, rule: SwitchRule) -> None:
        self.signs = np.ones(output_count)
        self.logs = [SwitchLog() for _ in range(output_count)]
        self._rule = rule
        self._opposing_count = np.zeros(output_count, int)
        self._history_interval = 0.0

    def update(self, standardized: Array, tanh: Array, active: Array, time: float) -> bool:
        """Test (outputs, samples) at unit power. Return whether any `active` one is switching."""
        kurtosis, criterion = (
            compute_kurtosis(standardized),
            compute_switching_criterion(standardized, tanh),
        )
        statistic = criterion if self._rule == "stability" else kurtosis
        opposing = active & (
            statistic * self.signs < -compute_switch_threshold(self._rule, standardized.shape[1])
        )
        self._opposing_count = np.where(opposing, self._opposing_count + 1, 0)
        for output in np.flatnonzero(self._opposing_count >= MIN_CONSECUTIVE_STEPS):
            self.signs[output] *= -1
            self._opposing_count[output] = 0
            log = self.logs[output]
            log.decision = "super" if self.signs[output] > 0 else "sub"
            log.count += 1
            log.switches.append(Switch(time, log.decision, kurtosis[output], criterion[output]))
            del log.switches[:-MAX_LOGGED_SWITCHES]
        self._record_history(time, kurtosis, criterion)
        return bool(opposing.any())

    def _record_history(self, time: float, kurtosis: Array, criterion: Array) -> None:
        """Keep a history whose size does not grow with the recording."""
        history = self.logs[0].history
        if history and time <= history[-1][0] + self._history_interval:
            return
        if len(history) == MAX_HISTORY_LENGTH:
            self._history_interval = 2 * (time - history[0][0]) / MAX_HISTORY_LENGTH
            for log in self.logs:
                del log.history[1::2]
        for log, statistics in zip(self.logs, zip(kurtosis, criterion, strict=True), strict=True):
            log.history.append((time, *statistics))


def extend_switch_log(log: SwitchLog, later: SwitchLog) -> None:
    """Append to a source's `log` the decisions of a `later` fit about the same source."""
    last_time = log.history[-1][0] if log.history else -1.0
    new_switches = [switch for switch in later.switches if switch.time > last_time]
    # Every fit starts at "super", so its first switch may be redundant or missing.
    if log.history and log.decision == later.decision and len(new_switches) < 2:
        new_switches = []
    elif not new_switches and later.history:
        new_switches = [
            Switch(max(last_time, later.history[-1][0]), later.decision, *later.history[-1][1:])
        ]
    for switch in new_switches:
        if switch.to != log.decision:
            log.decision = switch.to
            log.count += 1
            log.switches.append(switch)
    del log.switches[:-MAX_LOGGED_SWITCHES]
    log.history += [point for point in later.history if point[0] > last_time]
    while len(log.history) > MAX_HISTORY_LENGTH:
        closest = np.diff([time for time, *_ in log.history[:-1]]).argmin()
        del log.history[closest + 1]
