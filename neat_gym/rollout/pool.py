"""A pool that calls functions on worker processes, or on a Dask cluster."""

import concurrent.futures
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, Protocol

import loky

from neat_gym.errors import EnvFailure
from neat_gym.nn.threads import SINGLE_THREAD_BLAS_ENV, resolve_worker_count
from neat_gym.pickling import serialize
from neat_gym.rollout.backends.worker import initialize_worker_process
from neat_gym.rollout.jobs import iter_until_timeout, run_job
from neat_gym.rollout.resources import Resources

type Jobs = dict[Any, Callable[[], Any]]
"""Functions without arguments, by key."""


class JobRunner(Protocol):
    def __call__(self, jobs: Jobs, /, timeout: float | None = None) -> Iterator[tuple[Any, Any]]:
        """Yield the key and result of each of `jobs`, in the order of completion.

        After `timeout` seconds the iteration ends without an error. Unfinished jobs may keep the
        workers busy until the pool is closed.
        """


class Pool(NamedTuple):
    """The operations of an open pool."""

    run_jobs: JobRunner
    count_workers: Callable[[], int]


@contextmanager
def open_pool(resources: Resources, max_processes: int, crash_hint: str) -> Iterator[Pool]:
    """Yield a pool on the cluster of `resources`, or else on up to `max_processes` processes.

    `crash_hint` is appended to the error message if a process dies.
    """
    if resources.cluster is not None:
        from neat_gym.rollout.backends import cluster

        with cluster.connect_client(resources.cluster) as client:
            yield Pool(
                run_jobs=partial(cluster.run_jobs, client),
                count_workers=lambda: max(1, cluster.count_threads(client)),
            )
        return

    process_count = min(max_processes, resolve_worker_count(resources.workers))
    executor = loky.ProcessPoolExecutor(
        process_count,
        initializer=initialize_worker_process,
        initargs=(os.getpid(),),
        env=SINGLE_THREAD_BLAS_ENV,
    )

    def run_jobs(jobs: Jobs, timeout: float | None = None) -> Iterator[tuple[Any, Any]]:
        with _explain_worker_death(crash_hint):
            keys_by_future = {
                executor.submit(run_job, serialize(job)): key for key, job in jobs.items()
            }
        # No future is cancelled, because loky's `shutdown` would raise and leave workers running.
        for future in iter_until_timeout(concurrent.futures.as_completed(keys_by_future, timeout)):
            with _explain_worker_death(crash_hint):
                result = future.result()
            yield keys_by_future[future], result.get_value()

    try:
        yield Pool(run_jobs, count_workers=lambda: process_count)
    finally:
        executor.shutdown(kill_workers=True)


@contextmanager
def _explain_worker_death(hint: str) -> Iterator[None]:
    try:
        yield
    except loky.BrokenProcessPool as error:
        raise EnvFailure(
            f"A worker's process died, most likely because it crashed or memory ran out. {hint}"
        ) from error
