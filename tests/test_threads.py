"""Speculative execution on a second thread."""

import threading
import time

import pytest

from icasep.progress import observe_steps, report_step
from icasep.threads import run_speculatively

TIMEOUT_SECONDS = 30

pytestmark = pytest.mark.usefixtures("two_threads")


@pytest.mark.parametrize("likely", [False, True])
def test_speculation_returns_the_result_or_raises_the_error(likely):
    with run_speculatively(lambda: 6 * 7, likely) as get_result:
        assert get_result() == 42
    with run_speculatively(lambda: 1 / 0, likely) as get_result, pytest.raises(ZeroDivisionError):
        get_result()


@pytest.mark.parametrize("likely", [False, True])
def test_steps_are_reported_on_the_calling_thread(likely):
    reporting_threads = []
    with (
        observe_steps(lambda: reporting_threads.append(threading.current_thread())),
        run_speculatively(lambda: [report_step() for _ in range(3)], likely) as get_result,
    ):
        get_result()
    assert reporting_threads == [threading.current_thread()] * 3


def test_unrequested_work_is_cancelled_at_its_next_step():
    started, completed = threading.Event(), threading.Event()

    def report_steps_until_timeout():
        started.set()
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            report_step()
            time.sleep(0.001)
        completed.set()

    with run_speculatively(report_steps_until_timeout, likely=True):
        assert started.wait(TIMEOUT_SECONDS)
    assert not completed.is_set()
