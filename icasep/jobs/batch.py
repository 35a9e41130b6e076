"""Dispatch jobs to this process, to worker processes, or to a Dask cluster."""

from collections.abc import Iterator, Sequence

from icasep.jobs.job import Job, Outcome, is_shareable_path
from icasep.jobs.to_directory import run_job
from icasep.progress import Progress, ignore_progress
from icasep.threads import count_usable_cores
lazy from icasep.jobs.cluster import run_on_cluster
lazy from icasep.jobs.worker_pool import run_in_workers


def run_jobs(
    jobs: Sequence[Job],
    worker_count: int | None = None,
    scheduler: str | None = None,
    progress: Progress = ignore_progress,
) -> Iterator[Outcome]:
    """Yield outcomes in completion order. `progress` covers only the jobs in this process."""
    # A worker cannot read this process's standard input or file descriptors.
    local_jobs = [job for job in jobs if not all(map(is_shareable_path, job.inputs))]
    remote_jobs = [job for job in jobs if all(map(is_shareable_path, job.inputs))]
    worker_count = min(worker_count or count_usable_cores(), len(remote_jobs))
    if scheduler:
        yield from run_on_cluster(remote_jobs, scheduler)
    elif worker_count > 1:
        yield from run_in_workers(remote_jobs, worker_count)
    else:
        local_jobs = list(jobs)
    for job in local_jobs:
        yield run_job(job, progress)
