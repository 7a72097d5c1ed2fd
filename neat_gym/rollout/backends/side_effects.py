"""Detecting side effects of episodes, such as a log, that would be lost in a worker's env.

An env without side effects has the same state whenever it has just run the same episode. Each
worker therefore runs a probe episode before its first request, and again periodically.
"""

from collections.abc import Sequence
from typing import NamedTuple

from neat_gym.rollout.backends.worker import FingerprintEnv, Worker
from neat_gym.rollout.requests import RolloutRequest

_MAX_CHECK_INTERVAL = 16
"""Checks follow requests 1, 2, 4 and so on, until they are this many requests apart."""


class WorkerEpisodes(NamedTuple):
    """The episodes of one request that ran in workers."""

    request: RolloutRequest
    episode_indices: list[int]


class SideEffectDetector:
    """Compares the fingerprints of the workers' envs after the first episode of `probe_request`."""

    def __init__(self, probe_request: RolloutRequest) -> None:
        self._probe_request = probe_request
        self._request_count = 0
        self._baselines: dict[Worker, str | None] = {}
        self._unchecked: list[WorkerEpisodes] = []

    @property
    def is_check_due(self) -> bool:
        """Whether `find_lost_episodes` should follow the latest `record_episodes`."""
        is_power_of_two = self._request_count.bit_count() == 1
        return is_power_of_two or len(self._unchecked) >= _MAX_CHECK_INTERVAL

    def record_baselines(self, workers: Sequence[Worker]) -> None:
        """Fingerprint those of `workers` that are about to run their first request."""
        new_workers = [worker for worker in workers if worker not in self._baselines]
        self._baselines |= self._collect_fingerprints(new_workers)

    def record_episodes(self, request: RolloutRequest, episode_indices: list[int]) -> None:
        """Record that workers have run the episodes of `request` at `episode_indices`."""
        self._unchecked.append(WorkerEpisodes(request, episode_indices))
        self._request_count += 1

    def find_lost_episodes(self, workers: Sequence[Worker]) -> list[WorkerEpisodes]:
        """Return the episodes since the last check if they had side effects, or else none."""
        unchecked = self._unchecked
        self._unchecked = []
        if not unchecked:
            return []
        fingerprints = self._collect_fingerprints(
            [worker for worker in workers if self._baselines.get(worker)]
        )
        has_side_effects = any(
            fingerprint not in (None, self._baselines[worker])
            for worker, fingerprint in fingerprints.items()
        )
        return unchecked if has_side_effects else []

    def _collect_fingerprints(self, workers: Sequence[Worker]) -> dict[Worker, str | None]:
        """Return the fingerprint of each worker's env, or None for a worker that has died."""
        for worker in workers:
            worker.send_command(FingerprintEnv(self._probe_request))
        return {worker: worker.receive_reply() for worker in workers}
