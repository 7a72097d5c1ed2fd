"""The backend that divides a request among this process and persistent worker processes.

Every process receives the whole request, and takes episodes from a shared queue. That costs one
message in each direction, and balances the load however the episodes differ in length.
"""

import time
import warnings
from collections.abc import Iterable, Iterator

from neat_gym.envs.info import EnvInfo
from neat_gym.envs.source.creation import EnvCreationTimeout
from neat_gym.errors import EnvFailure
from neat_gym.pickling import serialize
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.backends.local import LocalBackend
from neat_gym.rollout.backends.side_effects import SideEffectDetector
from neat_gym.rollout.backends.worker import (
    ObjectiveChanged,
    RecreateEnv,
    RunEpisodes,
    Worker,
    WorkQueue,
)
from neat_gym.rollout.requests import EpisodeResult, RolloutRequest, RolloutResult
from neat_gym.rollout.watchdog import create_hang_error

WORKER_START_DELAY = 0.2
"""The seconds of episodes in this process after which workers are started."""
MIN_SHARED_SECONDS = 0.002
"""The expected seconds of episodes above which sharing them outweighs the cost of messages."""
WORKER_BOOT_TIMEOUT = 0.0
"""The seconds to wait for a worker that is still starting. Continuing without it is faster."""
_MAX_ATTEMPTS = 3
"""The number of workers that may die in one episode before the env counts as failed."""
_DURATION_SMOOTHING = 0.2
"""The weight of the latest episode in the moving average of durations."""

_MISMATCH_WARNING = (
    "A worker's env gave another result for the same episode, so only this process plays. To use "
    "all cores, take all randomness from self.np_random, and set the env up inside a factory."
)
_CREATION_TIMEOUT_WARNING = (
    "A worker's env blocks in its constructor, as if for a licence, so only this process plays."
)
_SIDE_EFFECT_WARNING = (
    "The env keeps a record of its episodes, which workers would lose, so only this process plays. "
    "To use all cores, pass a factory, and store nothing outside the env that it creates."
)
_STATEFUL_OBJECTIVE_WARNING = (
    "The fitness or behaviour function stores data, which workers would lose, so only this process "
    "plays. To use all cores, keep no state in the function."
)


class ProcessBackend(Backend):
    """Runs episodes on `process_count` processes.

    This process is one of them, so no request waits for workers to start. If the workers cannot
    reproduce its results, the backend warns and continues without them.
    """

    def __init__(self, local: LocalBackend, process_count: int, *, is_instance: bool) -> None:
        """`is_instance` is whether the user has a reference to the env of `local`."""
        self.is_isolated = False
        """Whether only workers step the env, so that this process survives a crash."""
        self._local = local
        self._budget = local.budget
        self._process_count = process_count
        self._is_instance = is_instance
        self._workers: list[Worker] = []
        self._work_queue: WorkQueue | None = None
        self._detector: SideEffectDetector | None = None
        self._objective_change_count = 0
        self._is_verified = False
        self._was_ever_verified = False
        self._is_local_only = False
        self._local_seconds = 0.0
        self._mean_episode_seconds = 0.0

    def run(self, request: RolloutRequest) -> RolloutResult:
        result = RolloutResult.allocate(request)
        missing_indices = set(range(request.episode_count))
        self._budget.listeners.append(self._poll_workers)
        try:
            for episode in self._iter_episodes(request):
                result.record_episode(episode)
                missing_indices.remove(episode.episode_index)
            for episode_index in sorted(missing_indices):  # Their workers have died.
                result.record_episode(self._run_single_episode(request, episode_index))
        except BaseException:
            self._shut_down()  # Late replies would otherwise be attributed to the next request.
            raise
        finally:
            self._budget.listeners.remove(self._poll_workers)
        self._budget.check_limits()
        return result

    def close(self) -> None:
        try:
            self._check_side_effects()
        finally:
            self._shut_down()

    def adopt_workers(self, previous: ProcessBackend) -> None:
        """Take over the workers of `previous`, which ran an earlier version of the env."""
        previous._check_side_effects()
        self._workers = previous._workers
        self._work_queue = previous._work_queue
        self._local_seconds = previous._local_seconds
        self._is_local_only = previous._is_local_only
        self.is_isolated = previous.is_isolated
        previous._workers = []
        previous._work_queue = None
        spec = self._local.get_spec(self._is_instance)
        for worker in self._workers:
            worker.send_command(RecreateEnv(serialize(spec)))

    def _iter_episodes(self, request: RolloutRequest) -> Iterator[EpisodeResult]:
        """Yield the results of all episodes of `request`, except those whose worker died."""
        active_workers: list[Worker] = []
        yield from self._local.iter_episodes(
            request, self._iter_local_indices(request, active_workers)
        )
        accepted_episodes: list[EpisodeResult] = []
        discarded_episodes: list[EpisodeResult] = []
        for worker in active_workers:
            reply = worker.receive_reply()
            if reply is None:
                self._remove_worker(worker)
            elif isinstance(reply, ObjectiveChanged):
                self._objective_change_count += 1
                discarded_episodes += reply.episodes
            else:
                accepted_episodes += reply
        yield from accepted_episodes
        if active_workers and self._work_queue:
            # Drain the chunks that dead workers have left.
            list(self._work_queue.dequeue_episodes(range(request.episode_count)))
        if accepted_episodes and self._detector:
            episode_indices = [episode.episode_index for episode in accepted_episodes]
            self._detector.record_episodes(request, episode_indices)
            if self._detector.is_check_due:
                self._check_side_effects()
        if discarded_episodes:
            yield from self._rerun_locally(request, discarded_episodes)

    def _iter_local_indices(
        self, request: RolloutRequest, active_workers: list[Worker]
    ) -> Iterator[int]:
        """Yield the episode indices for this process, sharing the rest once that is worthwhile.

        The workers that take part are appended to `active_workers`.
        """
        for episode_index in range(request.episode_count):
            remaining_indices = range(episode_index, request.episode_count)
            shared_seconds = (len(remaining_indices) - 1) * self._mean_episode_seconds
            workers = []
            if self.is_isolated or shared_seconds >= MIN_SHARED_SECONDS:
                workers = self._get_ready_workers(request)[: len(remaining_indices)]
            if workers and self._work_queue:
                self._work_queue.put_episodes(remaining_indices)
                for worker in workers:
                    worker.send_command(RunEpisodes(request, remaining_indices, uses_queue=True))
                active_workers += workers
                if not self.is_isolated:
                    dequeued_indices = self._work_queue.dequeue_episodes(remaining_indices)
                    yield from self._measure_durations(dequeued_indices)
                return
            yield from self._measure_durations([episode_index])

    def _measure_durations(self, episode_indices: Iterable[int]) -> Iterator[int]:
        """Yield `episode_indices`, and record how long the consumer takes for each."""
        for episode_index in episode_indices:
            start_time = time.perf_counter()
            yield episode_index
            seconds = time.perf_counter() - start_time
            self._local_seconds += seconds
            self._mean_episode_seconds += _DURATION_SMOOTHING * (
                seconds - self._mean_episode_seconds
            )

    def _rerun_locally(
        self, request: RolloutRequest, episodes: list[EpisodeResult]
    ) -> list[EpisodeResult]:
        """Run `episodes` again, so that the user's function stores what its copies stored."""
        episode_indices = sorted(episode.episode_index for episode in episodes)
        with self._budget.suspend_counting():
            local_episodes = list(self._local.iter_episodes(request, episode_indices))
        # A function that loads data on its first call changes once in each worker.
        if self._objective_change_count > self._process_count:
            self._check_side_effects()
            self._fall_back_to_local(_STATEFUL_OBJECTIVE_WARNING)
        return local_episodes

    def _check_side_effects(self) -> None:
        """If episodes had side effects in workers, rerun them here, and stop using workers."""
        if self._detector is None:
            return
        with self._budget.suspend_counting():
            lost_episodes = self._detector.find_lost_episodes(self._workers)
            if lost_episodes:
                self._fall_back_to_local(_SIDE_EFFECT_WARNING)
            for request, episode_indices in lost_episodes:
                list(self._local.iter_episodes(request, episode_indices))

    def _get_ready_workers(self, request: RolloutRequest) -> list[Worker]:
        """Return the workers that can take part now, after starting them if that is due."""
        # An env that passed the verification before may run here while the workers start.
        must_wait = self.is_isolated and (self._is_verified or not self._was_ever_verified)
        if self._is_local_only or not (must_wait or self._local_seconds >= WORKER_START_DELAY):
            return []
        try:
            self._prepare_workers(request, must_wait)
        except EnvCreationTimeout:
            self._fall_back_to_local(_CREATION_TIMEOUT_WARNING)
        return [worker for worker in self._workers if worker.is_ready]

    def _prepare_workers(self, request: RolloutRequest, must_wait: bool) -> None:
        """Start and verify workers. If `must_wait`, block until one of them is ready."""
        self._start_workers()
        for worker in self._workers.copy():
            has_booted = not worker.is_ready and worker.poll_reply(WORKER_BOOT_TIMEOUT)
            if has_booted and worker.receive_reply() is None:
                self._remove_worker(worker)
        has_ready_worker = any(worker.is_ready for worker in self._workers)
        if not self._is_verified and (must_wait or has_ready_worker):
            self._verify_workers(request)
        elif must_wait:
            self._wait_for_worker()
        if self._detector:
            ready_workers = [worker for worker in self._workers if worker.is_ready]
            with self._budget.suspend_counting():
                self._detector.record_baselines(ready_workers)

    def _verify_workers(self, request: RolloutRequest) -> None:
        """Check that a worker and this process agree on the first episode of `request`."""
        with self._budget.suspend_counting():
            # The worker goes first, so that a crash of the env ends only the worker.
            worker_episode = self._run_single_episode(request, 0)
            (local_episode,) = self._local.iter_episodes(request, [0])
        self._is_verified = worker_episode.has_same_returns(local_episode)
        self._was_ever_verified = self._is_verified
        if not self._is_verified:
            self._fall_back_to_local(_MISMATCH_WARNING)
        elif EnvInfo.from_env(self._local.env).is_customized:
            self._detector = SideEffectDetector(request)

    def _run_single_episode(self, request: RolloutRequest, episode_index: int) -> EpisodeResult:
        """Run one episode in a separate command, so that a crash can be attributed to its seed."""
        if self._is_local_only:
            return next(self._local.iter_episodes(request, [episode_index]))
        seed = request.get_seed(episode_index)
        command = RunEpisodes(request, range(episode_index, episode_index + 1), uses_queue=False)
        for _ in range(_MAX_ATTEMPTS):
            worker = self._wait_for_worker()
            worker.send_command(command)
            if episodes := worker.receive_reply():
                return episodes[0]
            traceback_text = self._remove_worker(worker)
            if traceback_text.startswith("Timeout"):  # The header of faulthandler's timer.
                raise create_hang_error(seed, self._local.step_timeout, traceback_text)
        raise EnvFailure(
            f"The env crashed its process {_MAX_ATTEMPTS} times in the episode with seed {seed}.\n"
            + traceback_text.partition("\n\nExtension modules")[0].rstrip()
        )

    def _wait_for_worker(self) -> Worker:
        """Return a worker that is ready, replacing any that dies while it creates the env."""
        for _ in range(_MAX_ATTEMPTS):
            self._start_workers()
            worker = max(self._workers, key=lambda candidate: candidate.is_ready)
            if worker.is_ready or worker.receive_reply() is not None:
                return worker
            traceback_text = self._remove_worker(worker)
        raise EnvFailure(
            f"A worker died {_MAX_ATTEMPTS} times while it created the env.\n{traceback_text}"
        )

    def _start_workers(self) -> None:
        self._work_queue = self._work_queue or WorkQueue()
        worker_count = self._process_count if self.is_isolated else self._process_count - 1
        while len(self._workers) < worker_count:
            spec = self._local.get_spec(self._is_instance)
            self._workers.append(Worker(spec, self._work_queue, self._budget))

    def _poll_workers(self) -> None:
        """Add the steps that the workers have reported to the budget."""
        for worker in self._workers:
            worker.poll_reply()

    def _remove_worker(self, worker: Worker) -> str:
        """Kill `worker`, and return its traceback or its exit status."""
        self._workers.remove(worker)
        return worker.kill_process()

    def _fall_back_to_local(self, warning: str) -> None:
        self._is_local_only = True
        self._shut_down()
        warnings.warn(warning, stacklevel=1)

    def _shut_down(self) -> None:
        self._detector = None
        self._objective_change_count = 0
        for worker in self._workers.copy():
            self._remove_worker(worker)
        if self._work_queue is not None:
            self._work_queue.close()
        self._local.close()
        self._work_queue = None
        self._local_seconds = 0.0
        self._is_verified = False
        self.is_isolated = False
