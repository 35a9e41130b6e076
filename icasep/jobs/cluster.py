"""Run jobs on a Dask cluster."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.util import find_spec

lazy import distributed

from icasep.errors import IcasepError, UsageError
from icasep.jobs.job import RESULT_FIELD, SIDECAR_OPTIONS, Job, Outcome
from icasep.jobs.to_directory import precheck_job, run_job

CONNECT_TIMEOUT_SECONDS, NO_WORKER_TIMEOUT_SECONDS, POLL_INTERVAL_SECONDS = 10, 20, 0.1


def run_on_cluster(jobs: Sequence[Job], address: str) -> Iterator[Outcome]:
    if not find_spec("distributed"):
        raise UsageError("--scheduler needs Dask: install icasep with its `cluster` extra")
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except (OSError, ValueError) as error:
        raise IcasepError(f"cannot reach the scheduler at {address}: {error}") from error
    with client:
        futures, run_id = {}, os.urandom(8).hex()
        for job in jobs:
            if outcome := precheck_job(job):
                yield outcome
            else:
                futures[client.submit(_run_task, _make_absolute(job), run_id, pure=False)] = job
        completed = distributed.as_completed(list(futures), with_results=True, raise_errors=False)
        last_worker_time = time.monotonic()
        while futures and time.monotonic() - last_worker_time < NO_WORKER_TIMEOUT_SECONDS:
            for future, result in completed.next_batch(block=False):
                yield _convert_result(futures.pop(future), result)
                future.release()
            time.sleep(POLL_INTERVAL_SECONDS)
            with suppress(Exception):  # the scheduler may be unreachable too
                if client.nthreads():
                    last_worker_time = time.monotonic()
        for job in futures.values():
            message = f"the cluster has had no workers for {NO_WORKER_TIMEOUT_SECONDS} s"
            yield job.build_outcome("failed", error=message)


def _convert_result(job: Job, result: object) -> Outcome:
    """`result` is an Outcome with absolute paths, an exception, or an exc_info tuple."""
    if isinstance(result, Outcome):
        return replace(result, inputs=job.inputs, output=job.output_directory, origin=job.origin)
    error = result[1] if isinstance(result, tuple) else result
    message = f"the cluster task failed: {type(error).__name__}: {error}"
    return job.build_outcome("failed", error=message)


def _run_task(job: Job, run_id: str) -> Outcome:
    """Dask reruns the completed tasks of a dead worker. Only a rerun may replace its result."""
    started_event = distributed.Event(f"icasep {run_id} {job.output_directory}")
    if started_event.is_set():
        job = replace(job, options=replace(job.options, force=True, skip_existing=False))
    elif outcome := precheck_job(job):
        return outcome
    started_event.set()
    return run_job(job)


def _make_absolute(job: Job) -> Job:
    """Workers have their own working directories."""
    paths = {name: getattr(job.options, name) for name in ("model", *SIDECAR_OPTIONS)}
    if job.options.mixdown and not job.options.mixdown.is_relative_to(RESULT_FIELD):
        paths["mixdown"] = job.options.mixdown
    options = replace(
        job.options, **{name: path.absolute() for name, path in paths.items() if path}
    )
    inputs = tuple(path.absolute() for path in job.inputs)
    origin = job.origin and job.origin.absolute()
    return Job(inputs, job.output_directory.absolute(), job.settings, options, origin)
