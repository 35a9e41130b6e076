"""The wall time and peak memory of each command's process."""

import statistics
import subprocess
from collections.abc import Iterator

from mixtures import Mixture
from trial import Trial, TrialFactory

HEADINGS = ["Recording", "Run", "Seconds", "Relative time", "Peak MB"]
TIME_BUDGET_SECONDS = 2  # a command is not repeated after this total


def generate_rows(
    mixture: Mixture, names: list[str], factory: TrialFactory, seed: int, repeat_count: int
) -> Iterator[list[str]]:
    baseline_seconds = None
    with factory.create_trial(mixture, seed, scored=False) as trial:
        for name in names:
            try:
                seconds, peak = measure_command(trial, name, repeat_count)
            except subprocess.CalledProcessError:
                yield [name, "failed", "", ""]
                continue
            baseline_seconds = seconds if name == names[0] else baseline_seconds
            ratio = (
                f"{seconds / baseline_seconds:.1f}" if baseline_seconds and name != names[0] else ""
            )
            yield [name, f"{seconds:.2f}", ratio, f"{peak:.0f}"]


def measure_command(trial: Trial, name: str, repeat_count: int) -> tuple[float, float]:
    """The median time in seconds, and the maximum peak memory in MB."""
    trial.run_setup(name)
    runs: list[tuple[float, float]] = []
    while len(runs) < repeat_count and sum(seconds for seconds, _ in runs) < TIME_BUDGET_SECONDS:
        runs.append(trial.run_command(name))
    return statistics.median(seconds for seconds, _ in runs), max(peak for _, peak in runs)
