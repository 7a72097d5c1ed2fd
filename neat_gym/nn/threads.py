"""Running a kernel on many networks in parallel threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache

import loky

from neat_gym.errors import validate_integer

_MIN_CHUNK_STEPS = 100_000
"""The number of forward passes below which waking a thread costs more than it saves."""
_MAX_CHUNK_STEPS = 20_000_000
"""The maximum number of forward passes in one kernel call, which Ctrl-C cannot interrupt."""
_CHUNKS_PER_EXTRA_THREAD = 8
"""Several chunks for each thread balance the load when networks differ in cost."""

SINGLE_THREAD_BLAS_ENV = dict.fromkeys(
    ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1"
)
"""Environment variables for a worker process, which should use only one core."""

_count_cores = cache(loky.cpu_count)


def resolve_worker_count(workers: int | None) -> int:
    """Validate `workers`. If it is None, return the number of cores available to this process."""
    if workers is None:
        return _count_cores()
    return validate_integer("workers", workers, minimum=1)


class ThreadPool:
    """A pool of `workers` threads, including the calling thread. The others start on demand.

    The calling thread calls `after_chunk` after each of its chunks. It may raise to stop the work.
    """

    def __init__(self, workers: int, after_chunk: Callable[[], None] = lambda: None) -> None:
        self._workers = workers
        self._after_chunk = after_chunk
        self._executor: ThreadPoolExecutor | None = None

    def run_chunks(
        self,
        work: Callable[[Iterator[slice]], None],
        network_count: int,
        steps_per_network: int,
        max_chunk_steps: float = _MAX_CHUNK_STEPS,
    ) -> None:
        """Split `network_count` networks into chunks, and process them in parallel.

        Args:
            work: Called once in each thread, with an iterator of slices of network indices. The
                threads share the iterator, so each slice is processed exactly once.
            network_count: The number of networks.
            steps_per_network: The estimated cost of one network, in forward passes.
            max_chunk_steps: The maximum cost of a chunk of more than one network.
        """
        chunk_count = min(
            network_count,
            network_count * steps_per_network // _MIN_CHUNK_STEPS,
            1 + _CHUNKS_PER_EXTRA_THREAD * (self._workers - 1),
        )
        chunk_count = max(1, chunk_count)
        max_chunk_size = int(min(max_chunk_steps, _MAX_CHUNK_STEPS)) // max(1, steps_per_network)
        chunk_size = max(1, min(-(-network_count // chunk_count), max_chunk_size))
        chunk_starts = range(0, network_count, chunk_size)
        # Unlike a generator, a list iterator is safe to share between threads.
        chunks = iter([slice(start, start + chunk_size) for start in chunk_starts])

        futures = []
        for _ in range(1, min(chunk_count, self._workers)):
            if self._executor is None:
                self._executor = ThreadPoolExecutor(self._workers - 1)
            futures.append(self._executor.submit(work, chunks))
        try:
            work(self._iter_with_callback(chunks))
        finally:
            list(chunks)  # After an exception, drain the iterator so that the other threads stop.
            wait(futures)
        for future in futures:
            future.result()

    def _iter_with_callback(self, chunks: Iterator[slice]) -> Iterator[slice]:
        for chunk in chunks:
            yield chunk
            self._after_chunk()

    def close(self) -> None:
        """Stop the extra threads. They start again if the pool is used again."""
        if self._executor is not None:
            self._executor.shutdown()
            self._executor = None
