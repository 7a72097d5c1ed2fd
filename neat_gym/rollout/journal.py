"""The finished episodes of a generation that a limit has interrupted.

A generation is a function of the run's state, so another attempt issues the same requests. The
journal answers them with the stored episodes, and runs the rest in batches that fit the budget. A
series of short `learn` calls therefore makes progress, and every call respects its limit.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from neat_gym.evolution.ranking import Ranking
from neat_gym.nn.batch import NetworkBatch
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.budget import Budget
from neat_gym.rollout.requests import RolloutRequest, RolloutResult

_MAX_EXTRAPOLATION = 16
"""A batch that may not fit has at most this multiple of the episodes whose lengths are known."""


@dataclass(frozen=True, eq=False)
class PartialResult:
    """A result in which the first `episode_count` episodes are finished."""

    result: RolloutResult
    episode_count: int

    @property
    def step_count(self) -> int:
        """The env steps that the finished episodes took, including idle ones."""
        return self.result.step_count + self.result.idle_steps


class Journal:
    """Records the finished episodes of one attempt at a generation."""

    def __init__(
        self, budget: Budget, stored: Mapping[str, PartialResult], is_time_limited: bool
    ) -> None:
        """Start an attempt.

        Args:
            budget: The limits that each batch must fit.
            stored: The `entries` of the previous attempt.
            is_time_limited: Whether the time limit is near, so that batches start at 1 and double.
        """
        self._budget = budget
        self._is_time_limited = is_time_limited
        self._unused_entries = dict(stored)
        self._entries: dict[str, PartialResult] = {}
        self._requests: dict[str, RolloutRequest] = {}
        self._digest_counts = Counter[str]()
        self._new_episode_count = 0
        self._max_episode_length = 1

    @property
    def entries(self) -> dict[str, PartialResult]:
        """The entries to store for the next attempt."""
        return self._unused_entries | self._entries

    @property
    def unused_step_count(self) -> int:
        """The steps of the stored entries that this attempt has not requested."""
        return sum(entry.step_count for entry in self._unused_entries.values())

    def run_request(
        self,
        request: RolloutRequest,
        run_batch: Callable[[RolloutRequest], RolloutResult],
        min_batch_size: int,
    ) -> RolloutResult:
        """Return the result of `request`, calling `run_batch` for the episodes not yet stored."""
        key = self._create_key(request)
        self._requests[key] = request
        entry = PartialResult(RolloutResult.allocate(request), 0)
        if stored_entry := self._unused_entries.pop(key, None):
            entry = _append_batch(entry, stored_entry.result, stored_entry.episode_count)
        self._entries[key] = entry
        stored_count = entry.episode_count
        while entry.episode_count < request.episode_count:
            batch_size = self._choose_batch_size(
                request.horizon, finished_count=entry.episode_count - stored_count
            )
            batch = _slice_request(request, entry.episode_count, max(min_batch_size, batch_size))
            self._budget.check_limits(pending_steps=1)
            result = run_batch(batch)
            self._new_episode_count += result.lengths.size
            self._max_episode_length = max(self._max_episode_length, int(result.lengths.max()))
            entry = _append_batch(entry, result, result.lengths.size)
            self._entries[key] = entry
            # An attempt may start with suspended limits, so that it finishes at least one batch.
            self._budget.enforce_limits()
        return entry.result

    def find_best_network(self, networks: NetworkBatch) -> tuple[int, PolicySpec] | None:
        """Return the index and spec of the best of `networks` whose episodes are all finished."""
        for key, request in self._requests.items():
            entry = self._entries[key]
            finished_count = entry.episode_count // max(1, len(request.seeds))
            is_match = _hash_networks(request.networks) == _hash_networks(networks)
            if request.is_scored and finished_count and is_match:
                mean_returns = entry.result.returns[:finished_count].mean(axis=1)
                return int(Ranking.from_fitness(mean_returns).order[0]), request.codec
        return None

    def _choose_batch_size(self, horizon: int, finished_count: int) -> int:
        """Return how many episodes are certain to fit the budget, or more if they are likely to.

        Episodes may be far shorter than `horizon`, and small batches are slow.
        """
        certain_count, likely_count = (
            self._budget.choose_batch_size(episode_steps, finished_count, self._is_time_limited)
            for episode_steps in (horizon, 2 * self._max_episode_length)
        )
        return max(certain_count, min(likely_count, _MAX_EXTRAPOLATION * self._new_episode_count))

    def _create_key(self, request: RolloutRequest) -> str:
        """Return a hash of `request`, with a counter for requests that have the same hash.

        The hash omits the opponents and the objective.
        """
        parameters = (
            [int(seed) for seed in request.seeds],
            [int(cutoff) for cutoff in request.return_cutoffs],
            int(request.record_every),
        )
        hasher = hashlib.sha256(_hash_networks(request.networks))
        hasher.update(request.codec.statistics.tobytes())
        hasher.update(repr(parameters).encode())
        digest = hasher.hexdigest()[:32]
        self._digest_counts[digest] += 1
        return f"{digest}-{self._digest_counts[digest]}"


def _hash_networks(networks: NetworkBatch) -> bytes:
    """Hash field by field, since the padding inside a record is uninitialized memory."""
    hasher = hashlib.sha256()
    for records in (networks.nodes, networks.edges):
        for name in records.dtype.names or ():
            hasher.update(records[name].tobytes())
    return hasher.digest()


def _slice_request(
    request: RolloutRequest, first_episode: int, max_episodes: int
) -> RolloutRequest:
    """Return a request for the next episodes: all of several networks, or some of one network."""
    seed_count = len(request.seeds)
    network_index, seed_index = divmod(first_episode, seed_count)
    request = replace(request, first_episode=request.first_episode + first_episode)
    if seed_index == 0 and max_episodes >= seed_count:
        stop_index = min(len(request.networks), network_index + max_episodes // seed_count)
        return replace(request, networks=request.networks.slice_networks(network_index, stop_index))
    stop_index = min(seed_count, seed_index + max_episodes)
    opponents = request.opponents
    if opponents:
        opponents = [request.get_opponent(index) for index in range(seed_index, stop_index)]
    return replace(
        request,
        networks=request.networks.slice_networks(network_index, network_index + 1),
        seeds=request.seeds[seed_index:stop_index],
        opponents=opponents,
    )


def _append_batch(entry: PartialResult, batch: RolloutResult, episode_count: int) -> PartialResult:
    """Store `batch` after the finished episodes of `entry`, whose arrays are modified in place."""
    result = entry.result
    first_network, first_seed = divmod(entry.episode_count, result.lengths.shape[1])
    result.record_batch(batch, first_network, first_seed)
    result = replace(result, idle_steps=result.idle_steps + batch.idle_steps)
    return PartialResult(result, entry.episode_count + episode_count)
