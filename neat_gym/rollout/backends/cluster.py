"""Running episodes, or arbitrary jobs, on a Dask cluster. Dask does all the scheduling."""

import queue
import secrets
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from neat_gym.errors import EnvFailure, NeatGymError, require_extra
from neat_gym.pickling import serialize
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.backends.local import BackendSpec, LocalBackend
from neat_gym.rollout.budget import Budget, BudgetExceeded, BudgetLimits
from neat_gym.rollout.jobs import iter_until_timeout, load_on_worker, run_job
from neat_gym.rollout.requests import EpisodeResult, RolloutRequest, RolloutResult

with require_extra("dask"):
    import distributed

_TARGET_CHUNK_SECONDS = 0.1
"""The duration of a chunk of episodes, unless that would leave a thread without a chunk."""
_MAX_CHUNKS_PER_THREAD = 8
_CONNECT_TIMEOUT = 10
_THREAD_COUNT_MAX_AGE = 5
"""The seconds after which the threads are counted again, since workers join and leave."""


@contextmanager
def connect_client(cluster: Any) -> Iterator[distributed.Client]:
    """Yield a client for the address `cluster`. If it is a client already, it stays open."""
    if isinstance(cluster, distributed.Client):
        yield cluster
        return
    try:
        client = distributed.Client(cluster, set_as_default=False, timeout=_CONNECT_TIMEOUT)
    except (OSError, ValueError, TypeError) as error:
        raise NeatGymError(
            f"Cannot reach a Dask scheduler at {cluster!r}: {error}. Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None
    with client:
        yield client


def run_jobs(
    client: Any, jobs: dict[Any, Callable[[], Any]], timeout: float | None = None
) -> Iterator[tuple[Any, Any]]:
    """Yield the key and result of each of `jobs` as it finishes, for at most `timeout` seconds."""
    keys_by_future = dict(zip(_submit_jobs(client, jobs.values()), jobs, strict=True))
    completed = distributed.as_completed(keys_by_future, loop=client.loop, timeout=timeout)
    try:
        for future in iter_until_timeout(completed):
            key = keys_by_future[future]
            with _explain_cluster_errors({future.key: f"the job {key}"}):
                result = future.result()
            yield key, result.get_value()
    finally:
        for future in keys_by_future:
            future.release()  # The scheduler drops a job that has no future.


def count_threads(client: Any) -> int:
    """Return the number of threads of all workers."""
    with _explain_cluster_errors({}):
        return sum(client.nthreads().values())


class DaskBackend(Backend):
    """Divides a request into chunks of consecutive episodes, and submits a job for each."""

    def __init__(self, local: LocalBackend, cluster: Any) -> None:
        self._local = local
        self._budget = local.budget
        self._cluster = cluster
        self._client: Any = None
        self._exit_stack = ExitStack()
        self._episode_seconds = 0.0
        self._thread_count = 1
        self._thread_count_time = 0.0

    def run(self, request: RolloutRequest) -> RolloutResult:
        if self._client is None:
            self._connect_cluster(request)
        result = RolloutResult.allocate(request)
        start_time = time.monotonic()
        episode_count = request.episode_count
        thread_count = self._get_thread_count()
        chunk_count = int(episode_count * self._episode_seconds / _TARGET_CHUNK_SECONDS)
        chunk_count = max(thread_count, min(chunk_count, _MAX_CHUNKS_PER_THREAD * thread_count))
        chunk_count = min(episode_count, chunk_count)
        chunks = [
            range(index * episode_count // chunk_count, (index + 1) * episode_count // chunk_count)
            for index in range(chunk_count)
        ]
        for episode in self._run_chunks(request, chunks):
            result.record_episode(episode)
        thread_seconds = (time.monotonic() - start_time) * min(thread_count, chunk_count)
        self._episode_seconds = thread_seconds / episode_count
        return result

    def close(self) -> None:
        self._client = None
        self._thread_count_time = 0.0
        self._exit_stack.close()
        self._local.close()

    def _connect_cluster(self, request: RolloutRequest) -> None:
        """Connect, and warn unless the cluster reproduces the first episode of `request`."""
        self._client = self._exit_stack.enter_context(connect_client(self._cluster))
        self._session_id = secrets.token_hex(8)
        self._pickled_spec = serialize(self._local.get_spec())
        if not count_threads(self._client):
            warnings.warn("The cluster has no workers yet. Waiting for one.", stacklevel=1)
        with self._budget.suspend_counting():
            (remote_episode,) = self._run_chunks(request, [range(1)])
            (local_episode,) = self._local.iter_episodes(request, [0])
        if not remote_episode.has_same_returns(local_episode):
            warnings.warn(
                "The cluster's env gave another result for the same episode, so this run will not "
                "repeat exactly. Install the same versions everywhere, and take all randomness "
                "from self.np_random.",
                stacklevel=1,
            )

    def _get_thread_count(self) -> int:
        if time.monotonic() > self._thread_count_time + _THREAD_COUNT_MAX_AGE:
            self._thread_count = max(1, count_threads(self._client))
            self._thread_count_time = time.monotonic()
        return self._thread_count

    def _run_chunks(self, request: RolloutRequest, chunks: list[range]) -> Iterator[EpisodeResult]:
        """Run a job for each range of episode indices in `chunks`, and yield results in order."""
        limits = BudgetLimits(
            steps=self._budget.max_steps - self._budget.steps,
            seconds=self._budget.remaining_seconds,
        )
        jobs = [self._create_job(request, chunk, limits) for chunk in chunks]
        futures = _submit_jobs(self._client, jobs)
        job_descriptions = {}
        for future, chunk in zip(futures, chunks, strict=True):
            seeds = [request.get_seed(index) for index in chunk[: len(request.seeds)]]
            job_descriptions[future.key] = f"episodes with the seeds {seeds}"
        for future, chunk in zip(futures, chunks, strict=True):
            episodes = self._wait_for_episodes(future, job_descriptions)
            self._budget.steps += sum(episode.length for episode in episodes)
            self._budget.check_limits()
            for episode, episode_index in zip(episodes, chunk, strict=True):
                yield episode._replace(episode_index=episode_index)

    def _create_job(self, request: RolloutRequest, chunk: range, limits: BudgetLimits) -> _ChunkJob:
        """Return a job for the episode indices `chunk`, with only the networks that it needs."""
        seed_count = len(request.seeds)
        first_network = chunk[0] // seed_count
        index_offset = first_network * seed_count
        sliced_request = replace(
            request,
            networks=request.networks.slice_networks(first_network, chunk[-1] // seed_count + 1),
            first_episode=request.first_episode + index_offset,
        )
        return _ChunkJob(
            session_id=self._session_id,
            pickled_spec=self._pickled_spec,
            request=sliced_request,
            episode_indices=range(chunk.start - index_offset, chunk.stop - index_offset),
            limits=limits,
        )

    def _wait_for_episodes(
        self, future: Any, job_descriptions: dict[Any, str]
    ) -> list[EpisodeResult]:
        result = None
        while result is None:
            with _explain_cluster_errors(job_descriptions), suppress(TimeoutError):
                result = future.result(timeout=1)
            if result is None:
                self._budget.check_limits()
        try:
            return result.get_value()
        except BudgetExceeded as error:
            self._budget.steps += error.args[0]
            raise


def _submit_jobs(client: Any, jobs: Iterable[Callable[[], Any]]) -> list[Any]:
    """Return a future of a `JobResult` for each of `jobs`."""
    pickled_jobs = [serialize(job) for job in jobs]
    with _explain_cluster_errors({}):
        return client.map(run_job, pickled_jobs, pure=False)


@contextmanager
def _explain_cluster_errors(job_descriptions: dict[Any, str]) -> Iterator[None]:
    """Convert Dask's errors for a lost worker or scheduler. `job_descriptions` is by future key.

    Use it only around calls to Dask, since user code can raise the same errors.
    """
    try:
        yield
    except distributed.KilledWorker as error:
        raise EnvFailure(
            f"The env crashed one Dask worker after another in {job_descriptions.get(error.task)}. "
            "Their logs have the traceback."
        ) from None
    except (CancelledError, OSError, distributed.client.ClosedClientError) as error:
        raise NeatGymError(
            f"Lost the Dask cluster ({error}). Start it again, and resume."
        ) from None


@dataclass(frozen=True)
class _ChunkJob:
    """A job that runs episodes on a Dask worker, reusing an env of the same session."""

    session_id: str
    pickled_spec: bytes
    request: RolloutRequest
    episode_indices: range
    limits: BudgetLimits
    """The steps and seconds that remain for the generation."""

    def __call__(self) -> list[EpisodeResult]:
        idle_threads = _get_idle_env_threads(self.session_id)
        try:
            env_thread = idle_threads.pop()
        except IndexError:
            env_thread = _EnvThread(load_on_worker(self.pickled_spec))
        episodes = env_thread.run_job(self)
        idle_threads.append(env_thread)
        return episodes


@lru_cache(maxsize=4)
def _get_idle_env_threads(session_id: str) -> list[_EnvThread]:
    """Return a session's mutable pool. A Dask worker keeps those of the latest few sessions."""
    return []


class _EnvThread:
    """A thread that creates an env and steps it, since some simulators are bound to one thread.

    The thread is abandoned if it hangs, and ends when this object is garbage-collected.
    """

    def __init__(self, spec: BackendSpec) -> None:
        self._jobs = queue.SimpleQueue[Any]()
        self._replies = queue.SimpleQueue[Any]()
        threading.Thread(
            target=_serve_jobs, args=(spec, self._jobs, self._replies), daemon=True
        ).start()
        weakref.finalize(self, self._jobs.put, None)

    def run_job(self, job: _ChunkJob) -> list[EpisodeResult]:
        self._jobs.put(job)
        reply = self._replies.get()
        if isinstance(reply, BaseException):
            raise reply
        return reply


def _serve_jobs(
    spec: BackendSpec, jobs: queue.SimpleQueue[Any], replies: queue.SimpleQueue[Any]
) -> None:
    try:
        spec = spec._replace(creation_timeout=max(spec.creation_timeout, spec.step_timeout))
        backend = spec.create_backend(Budget(), on_hang=replies.put)
        with backend.env, closing(backend):
            for job in iter(jobs.get, None):
                backend.budget.reset(job.limits)
                replies.put(list(backend.iter_episodes(job.request, job.episode_indices)))
    except BaseException as error:
        replies.put(error)
