"""The duration of each stage of a run, measured from its progress callbacks."""

import time
from collections import defaultdict

# A fast fit reports no progress, so its time is attributed when the next stage starts.
PREVIOUS_STAGE = {"writing": "fitting"}


class Stopwatch:
    def __init__(self) -> None:
        self._start_time = self._last_call_time = time.perf_counter()
        self._stage = "starting"
        self._stage_seconds: defaultdict[str, float] = defaultdict(float)

    def __call__(self, stage: str, fraction: float) -> None:
        """Add the elapsed time to `stage`, or to the previous stage if `fraction` is 0."""
        now = time.perf_counter()
        timed_stage = stage if fraction else PREVIOUS_STAGE.get(stage, self._stage)
        self._stage_seconds[timed_stage] += now - self._last_call_time
        self._last_call_time, self._stage = now, stage

    def format_summary(self, include_stages: bool) -> str:
        stages = ", ".join(f"{name} {value:.2f} s" for name, value in self._stage_seconds.items())
        total = f"time: {time.perf_counter() - self._start_time:.2f} s"
        return f"{total} ({stages})" if include_stages else total
