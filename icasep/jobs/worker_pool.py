"""Run jobs in worker subprocesses, each with its own pair of pipes.

Pools built on multiprocessing do not fit. Their workers share a queue and its lock, so one killed
worker can block the others. They also either fork, which is unsafe in a process with threads, or
import the caller's main module again, which reruns a script that has no `__main__` guard.
"""

import os
import pickle
import signal
import subprocess
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from queue import Queue

from icasep.errors import IcasepError
from icasep.io.staging import remove_stale_draft
from icasep.jobs.job import Job, Outcome
from icasep.signals import defer_signals, wait_for_item
from icasep.threads import count_usable_cores

# The BLAS and glibc settings of the command line's entry point.
WORKER_ENVIRONMENT = frozendict(
    OPENBLAS_NUM_THREADS="1",
    MKL_NUM_THREADS="1",
    VECLIB_MAXIMUM_THREADS="1",
    MALLOC_ARENA_MAX="1",
    MALLOC_TRIM_THRESHOLD_=str(1 << 30),
    MALLOC_MMAP_THRESHOLD_=str(32 << 20),
)


class Worker:
    """One subprocess at a time. If it dies, its job fails and the next job starts another."""

    def __init__(self, thread_count: int) -> None:
        self._thread_count = thread_count
        self._process: subprocess.Popen[bytes] | None = None

    def ensure_started(self) -> None:
        if self._process is None or self._process.poll() is not None:
            self.close_pipes()
            with defer_signals():
                self._process = _spawn_worker(self._thread_count)

    def run_job(self, job: Job) -> Outcome:
        """Block until the subprocess returns an outcome or dies."""
        process = self._process
        assert process and process.stdin and process.stdout
        try:
            pickle.dump(job, process.stdin)
            process.stdin.flush()
            outcome: Outcome = pickle.load(process.stdout)
        except OSError, EOFError, pickle.UnpicklingError:
            process.kill()
            exit_code = process.wait()
            remove_stale_draft(job.output_directory)
            return job.build_outcome("failed", error=f"its worker died (exit code {exit_code})")
        return outcome

    def terminate(self) -> None:
        if self._process:
            self._process.terminate()

    def close_pipes(self) -> None:
        """Close the pipes of a terminated subprocess, and reap it."""
        if self._process:
            with suppress(OSError), self._process:
                pass
            self._process.wait()


def run_in_workers(jobs: Sequence[Job], worker_count: int) -> Iterator[Outcome]:
    """Yield outcomes in completion order. Closing the iterator terminates the workers."""
    workers = [Worker(max(1, count_usable_cores() // worker_count)) for _ in range(worker_count)]
    pending_jobs = deque(jobs)
    completed: Queue[tuple[Worker, Future[Outcome]]] = Queue()
    executor = ThreadPoolExecutor(worker_count)

    def submit_next_job(worker: Worker) -> None:
        if pending_jobs:
            worker.ensure_started()
            future = executor.submit(worker.run_job, pending_jobs.popleft())
            future.add_done_callback(lambda _: completed.put((worker, future)))

    with ExitStack() as cleanup:  # in reverse order: terminate, join the threads, close the pipes
        for worker in workers:
            cleanup.callback(worker.close_pipes)
        cleanup.enter_context(executor)
        for worker in workers:
            cleanup.callback(worker.terminate)
            submit_next_job(worker)
        for _ in jobs:
            worker, future = wait_for_item(completed)
            submit_next_job(worker)
            yield future.result()


def _spawn_worker(thread_count: int) -> subprocess.Popen[bytes]:
    """The worker does not receive Ctrl-C, even during startup: its parent terminates it."""
    command = [sys.executable, "-P", "-m", "icasep.jobs.worker_main", str(thread_count)]
    search_path = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = {**os.environ, **WORKER_ENVIRONMENT, "PYTHONPATH": search_path}
    with ExitStack() as stack:
        if sys.platform == "win32":
            creation_flags = subprocess.CREATE_NEW_PROCESS_GROUP
        else:
            creation_flags = 0
            previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, previous_mask)
        try:
            return subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=environment,
                creationflags=creation_flags,
            )
        except OSError as error:
            raise IcasepError(
                f"cannot start a worker process: {error.strerror}; try a lower --jobs"
            ) from error
