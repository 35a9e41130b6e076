"""Parallel execution. numpy and file I/O release the GIL, so threads are sufficient."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
lazy from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
lazy from queue import SimpleQueue

from icasep.progress import observe_steps, report_step

# Each thread holds blocks in memory, and above a few threads the disk is the bottleneck.
_max_thread_count = 4
_thread_state = threading.local()


def limit_thread_count(thread_count: int) -> None:
    """Lower the thread limit of a worker process to its share of the cores."""
    global _max_thread_count
    _max_thread_count = min(thread_count, _max_thread_count)


def disable_parallelism() -> None:
    """Keep the calling background thread on one core, so that it does not delay live audio."""
    _thread_state.parallelism_enabled = threading.Event()


def _get_thread_count() -> int:
    enabled = getattr(_thread_state, "parallelism_enabled", None)
    if enabled is not None and not enabled.is_set():
        return 1
    return min(count_usable_cores(), _max_thread_count)


def count_usable_cores() -> int:
    """The number of cores in this process's CPU affinity."""
    return os.process_cpu_count() or 1


def run_concurrently[First, Second](
    first: Callable[[], First], second: Callable[[], Second]
) -> tuple[First, Second]:
    """Return both results, computed in parallel if two threads are available."""
    if _get_thread_count() == 1:
        return first(), second()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(second)
        return first(), future.result()


@contextmanager
def run_speculatively[Result](
    function: Callable[[], Result], likely: bool
) -> Iterator[Callable[[], Result]]:
    """Yield a callable that returns the result of `function`.

    If the result is `likely` to be requested, `function` starts at once on another thread. If it
    is not requested before the context exits, `function` is cancelled at its next `report_step`.
    """
    if not likely or _get_thread_count() == 1:
        yield function
        return
    requested, cancelled = threading.Event(), threading.Event()
    steps = SimpleQueue[bool]()  # True for each step, then False on completion

    def record_step() -> None:
        if cancelled.is_set():
            raise CancelledError
        steps.put(True)

    def run_function() -> Result:
        _thread_state.parallelism_enabled = requested
        with observe_steps(record_step):
            return function()

    def get_result() -> Result:
        requested.set()
        while steps.get():
            report_step()
        return future.result()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(run_function)
        future.add_done_callback(lambda _: steps.put(False))
        try:
            yield get_result
        finally:
            cancelled.set()


def ordered_map[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map` on a thread pool, with at most one buffered result per thread."""
    thread_count = _get_thread_count()
    if thread_count == 1 or (isinstance(items, Sized) and len(items) < 2):
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(thread_count) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
