"""Progress callbacks, and a callback that draws a tqdm bar."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import count
from typing import Any, Self

lazy from tqdm import tqdm

type Progress = Callable[[str, float], None]  # (stage name, completed fraction from 0 to 1)

TYPICAL_STEP_COUNT = 60  # iterations of a convolutive fit
TQDM_DEFAULTS = {
    "bar_format": "{l_bar}{bar}| {remaining}",
    "dynamic_ncols": True,
    "leave": False,
    "miniters": 0,
}

_step_callback: ContextVar[Callable[[], None]] = ContextVar("step_callback", default=lambda: None)


def ignore_progress(stage: str, fraction: float) -> None:
    """The default callback, which does nothing."""


def report_step_progress(progress: Progress, stage: str) -> AbstractContextManager[None]:
    """Forward steps to `progress`. The step count is unknown, so the fraction only approaches 1."""
    steps = count(1)
    return observe_steps(
        lambda: progress(stage, 1 - math.exp(-2 * next(steps) / TYPICAL_STEP_COUNT))
    )


@contextmanager
def observe_steps(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` on each `report_step` in this context."""
    with _step_callback.set(callback):
        yield


def report_step() -> None:
    _step_callback.get()()


class ProgressBar:
    """A progress callback that draws the current stage with tqdm.

    Nothing is drawn, and tqdm is not imported, for the first `delay` seconds. `tqdm_options` are
    passed to tqdm.
    """

    def __init__(self, *, delay: float = 0.7, **tqdm_options: Any) -> None:
        self._first_draw_time = time.monotonic() + delay
        self._options = TQDM_DEFAULTS | tqdm_options
        self._bar: Any = None
        self._stage: str | None = None
        self._is_cleared = False

    def __call__(self, stage: str, fraction: float) -> None:
        if self._options.get("disable") or time.monotonic() < self._first_draw_time:
            return
        if stage == self._stage:
            self._bar.update(min(fraction, 1) - self._bar.n)
            if self._is_cleared:
                self._bar.refresh()
        elif fraction < 1:
            self.close()
            options = {"desc": stage} | self._options | {"total": 1, "initial": fraction}
            self._bar, self._stage = _get_tqdm_class()(**options), stage
        self._is_cleared = False

    def clear(self) -> None:
        """Erase the bar until the next call, so that a line can be printed."""
        if self._bar is not None:
            self._bar.clear()
            self._is_cleared = True

    def close(self) -> None:
        """End the current bar. A later call starts a new one."""
        if self._bar is not None:
            self._bar.close()
        self._bar = self._stage = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()


@cache
def _get_tqdm_class() -> Any:
    class SingleProcessTqdm(tqdm):  # type: ignore[type-arg]
        monitor_interval = 0  # no monitor thread

    # The default lock is a named semaphore, which is reported as leaked after a signal.
    SingleProcessTqdm.set_lock(threading.RLock())
    return SingleProcessTqdm
