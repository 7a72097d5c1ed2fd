"""Scoring a generation with a function of one network, in this process or on workers."""

import math
import pickle
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np

from neat_gym.config.functions import serialize_function
from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.envs.generators import seed_per_call
from neat_gym.errors import NeatGymError
from neat_gym.nn.genomes import Genomes
from neat_gym.nn.jit import get_compile_seconds
from neat_gym.nn.threads import resolve_worker_count
from neat_gym.rollout.pool import Jobs, Pool, open_pool
from neat_gym.rollout.resources import Resources
from neat_gym.training.population_state import PartialResults

type ResultsByIndex = dict[int, Any]
"""What the fitness function returned, by the network's index."""

WORKER_START_DELAY = 0.5
"""The seconds of local scoring after which workers are started."""
MIN_JOB_SECONDS = 0.01
"""The expected duration that justifies sending a job to a worker."""
MAX_JOBS_PER_WORKER = 8
REPLY_TIMEOUT = 0.5
"""The seconds after the deadline for which to wait for the workers' partial results."""
_UNLIMITED_WORKER_COUNT = 10**6


class IndexedNetworks(Protocol):
    """The interface of `Networks`, whose items are the arguments of the fitness function."""

    def __init__(self, genomes: Genomes, /) -> None: ...

    @property
    def genomes(self) -> Genomes: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int, /) -> Any: ...


def read_clock() -> float:
    """Return monotonic seconds, excluding the time that was spent compiling kernels."""
    return time.perf_counter() - get_compile_seconds()


class Scorer(ExitStack):
    """Calls a fitness function on networks. Exiting the context stops the workers."""

    def __init__(
        self, function: Callable[[Any], Any], resources: Resources, deadline: float
    ) -> None:
        """Start no call of `function` after `deadline`, which is a value of `read_clock`."""
        super().__init__()
        if not callable(function):
            raise NeatGymError(
                f"fitness must be a function that scores one Network, not {function!r}."
            )
        self._function = function
        self._resources = resources
        self._deadline = deadline
        self._call_seconds = 0.0
        self._call_count = 0

    def get_round_key(self, generation_index: int, round_index: int) -> tuple[int, int, str]:
        """Return the key under which the partial results of a round are stored."""
        return generation_index, round_index, compute_fingerprint(self._function)

    def restore_results(
        self, stored: PartialResults | None, generation_index: int, round_index: int
    ) -> ResultsByIndex:
        """Return the `stored` results, unless they are for another round or another function."""
        if stored is None or stored.key != self.get_round_key(generation_index, round_index):
            return {}
        if stored.behaviours is None:
            return dict(zip(stored.indices, stored.scores, strict=True))
        pairs = zip(stored.scores, stored.behaviours, strict=True)
        return dict(zip(stored.indices, pairs, strict=True))

    def fill_results(
        self, results: ResultsByIndex, networks: IndexedNetworks, seed_key: tuple[int, ...]
    ) -> None:
        """Score the `networks` that are missing from `results`, until the deadline.

        Each call's generators are seeded by `seed_key` and the network's index.
        """
        while len(results) < len(networks) and read_clock() < self._deadline:
            indices = [index for index in range(len(networks)) if index not in results]
            if self._count_jobs(len(indices)):
                results |= self._score_on_workers(networks, indices, seed_key)
            else:
                results |= self._score_locally(networks, indices, seed_key)

    def _score_locally(
        self, networks: IndexedNetworks, indices: list[int], seed_key: tuple[int, ...]
    ) -> ResultsByIndex:
        """Score the networks at `indices`, until the deadline or until workers would be faster."""
        results: ResultsByIndex = {}
        with seed_per_call(self._function) as call_function:
            for index in indices:
                start_time = read_clock()
                results[index] = call_function(networks[index], (*seed_key, index))
                end_time = read_clock()
                self._call_seconds += end_time - start_time
                self._call_count += 1
                if end_time >= self._deadline or self._count_jobs(len(indices) - len(results)):
                    break
        return results

    def _score_on_workers(
        self, networks: IndexedNetworks, indices: list[int], seed_key: tuple[int, ...]
    ) -> ResultsByIndex:
        worker_count = self._pool.count_workers()
        job_count = min(self._count_jobs(len(indices)), MAX_JOBS_PER_WORKER * worker_count)
        job_count = min(len(indices), max(job_count, worker_count))
        remaining_seconds = self._deadline - read_clock()
        jobs: Jobs = {
            f"of networks {chunk[0]} to {chunk[-1]}": partial(
                score_chunk,
                serialized_function=self._serialized_function,
                networks_class=type(networks),
                genomes=networks.genomes.take(chunk),
                indices=chunk.tolist(),
                seed_key=seed_key,
                unix_deadline=time.time() + remaining_seconds,
            )
            for chunk in np.array_split(indices, job_count)
        }
        timeout = remaining_seconds + REPLY_TIMEOUT if math.isfinite(remaining_seconds) else None
        results: ResultsByIndex = {}
        for _, (chunk_results, seconds) in self._pool.run_jobs(jobs, timeout):
            results |= chunk_results
            self._call_seconds += seconds
            self._call_count += len(chunk_results)
        return results

    def _count_jobs(self, network_count: int) -> int:
        """Return how many jobs to split the networks into, or 0 to score them in this process."""
        expected_seconds = network_count * self._call_seconds / max(1, self._call_count)
        job_count = math.floor(expected_seconds / MIN_JOB_SECONDS)
        if self._resources.cluster is not None:
            return max(1, job_count)
        if self._call_seconds < WORKER_START_DELAY or min(job_count, network_count) <= 1:
            return 0
        return job_count if resolve_worker_count(self._resources.workers) > 1 else 0

    @cached_property
    def _serialized_function(self) -> bytes:
        return serialize_function(self._function)

    @cached_property
    def _pool(self) -> Pool:
        hint = "Use workers=1 to see the function's own error."
        return self.enter_context(open_pool(self._resources, _UNLIMITED_WORKER_COUNT, hint))


def score_chunk(
    *,
    serialized_function: bytes,
    networks_class: type[IndexedNetworks],
    genomes: Genomes,
    indices: Sequence[int],
    seed_key: tuple[int, ...],
    unix_deadline: float,
) -> tuple[ResultsByIndex, float]:
    """Score `genomes` on a worker. Return the results by `indices`, and the seconds taken.

    The job stops itself at `unix_deadline`, because Dask cannot cancel one that is running. It
    scores at least one network, so a worker whose clock is ahead still makes progress.
    """
    results: ResultsByIndex = {}
    with seed_per_call(pickle.loads(serialized_function)) as call_function:
        start_time = read_clock()
        networks = networks_class(genomes)
        for position, index in enumerate(indices):
            results[index] = call_function(networks[position], (*seed_key, index))
            if time.time() >= unix_deadline:
                break
        return results, read_clock() - start_time


def split_results(results: list[Any]) -> tuple[list[Any], list[Any] | None]:
    """Return the fitness values, and the behaviours if every result is a pair."""
    if all(isinstance(result, tuple) and len(result) == 2 for result in results):
        return [score for score, _ in results], [behaviour for _, behaviour in results]
    return results, None
