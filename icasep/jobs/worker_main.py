"""The entry point of a worker subprocess: pickled jobs on stdin, pickled outcomes on stdout."""

import gc
import os
import pickle
import signal
import sys
from contextlib import suppress

lazy from icasep.jobs.to_directory import run_job
lazy from icasep.threads import limit_thread_count

GC_THRESHOLD = 100_000  # imports allocate many objects and no garbage


def serve_jobs(thread_count: int) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # SIG_IGN would be inherited
    gc.set_threshold(GC_THRESHOLD)
    # The pipes close when the parent exits.
    with suppress(EOFError, OSError), open(os.dup(1), "wb") as outcome_pipe:
        os.dup2(2, 1)  # so that a library's output cannot corrupt the pickle stream
        limit_thread_count(thread_count)
        while True:
            pickle.dump(run_job(pickle.load(sys.stdin.buffer)), outcome_pipe)
            outcome_pipe.flush()


if __name__ == "__main__":
    serve_jobs(int(sys.argv[1]))
