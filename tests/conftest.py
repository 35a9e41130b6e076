"""Process-wide test setup, and the summary of skipped tests."""

import os
import signal
from collections import Counter

import pytest

from icasep import threads
from icasep.__main__ import configure_performance

configure_performance()  # before a test module imports numpy


def pytest_configure():
    # A background job starts with SIGINT ignored, and child processes inherit that. They do not
    # inherit a handler, so installing one gives every child the default action.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    # xdist workers share the cores like batch workers. Subprocesses keep all their threads.
    worker_count = int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))
    threads.limit_thread_count(max(1, threads.count_usable_cores() // worker_count))


@pytest.fixture
def two_threads(monkeypatch):
    """Run icasep on two threads, whatever the numbers of cores and xdist workers."""
    monkeypatch.setattr(threads, "count_usable_cores", lambda: 2)
    monkeypatch.setattr(threads, "_max_thread_count", 2)


def pytest_terminal_summary(terminalreporter):
    """Print one line per skip reason. `pytest -rs` lists the individual tests."""
    reports = terminalreporter.stats.get("skipped", [])
    reason_counts = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in reports)
    if reason_counts:
        terminalreporter.section("skipped tests")
    for reason, test_count in reason_counts.most_common():
        terminalreporter.line(f"{test_count} skipped: {reason}")
