"""Defer termination signals in critical sections, and keep blocking waits interruptible."""

import signal
import threading
from collections.abc import Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, Queue

POLL_INTERVAL_SECONDS = 0.1
TERMINATION_SIGNALS = [
    number for number in signal.Signals if number.name[3:] in ("INT", "TERM", "HUP", "BREAK")
]


@contextmanager
def defer_signals() -> Iterator[None]:
    """Deliver the first termination signal that arrives in the block when the block exits."""
    if threading.current_thread() is not threading.main_thread():
        yield  # handlers run only in the main thread
        return
    pending_signals: list[int] = []
    previous_handlers = {
        number: signal.signal(number, lambda received, _: pending_signals.append(received))
        for number in TERMINATION_SIGNALS
    }
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
        if pending_signals:
            signal.raise_signal(pending_signals[0])


def wait_for_item[Item](queue: Queue[Item]) -> Item:
    """Poll `queue`, because Ctrl-C does not interrupt a blocking wait on Windows."""
    while True:
        with suppress(Empty):
            return queue.get(timeout=POLL_INTERVAL_SECONDS)


def iterate_completed[Item](futures: Collection[Future[Item]]) -> Iterator[Future[Item]]:
    """An interruptible `concurrent.futures.as_completed`."""
    completed: Queue[Future[Item]] = Queue()
    for future in futures:
        future.add_done_callback(completed.put)
    return (wait_for_item(completed) for _ in range(len(futures)))
