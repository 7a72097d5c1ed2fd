"""Rollout requests, whose seeded episodes any backend can run in any order, and their results."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from neat_gym.evolution.ranking import Ranking, create_infinite_fitness_error
from neat_gym.nn.batch import NetworkBatch
from neat_gym.policy.exploration import ExplorationConfig
from neat_gym.policy.policy import Policy
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.objectives import EpisodeMetrics, Objective
from neat_gym.rollout.players import ClonePlayer, PolicyMapping

type EpisodeKey = tuple[int, int]
"""The indices of an episode's network and seed in its request."""


@dataclass(frozen=True, eq=False)
class RolloutRequest:
    """A request to run one episode for every pair of a network and a seed.

    An episode's index is `network_index * len(seeds) + seed_index`.
    """

    networks: NetworkBatch
    codec: PolicySpec
    seeds: Sequence[int]
    return_cutoffs: tuple[int, ...]
    """Ascending step counts at which the partial return is recorded. The last is the horizon."""
    record_every: int = 0
    """The interval between the episodes whose trajectories are recorded, or 0 for none."""
    opponents: Sequence[Any] = ()
    """In a game, the opponents. The seeds are divided among them in equal blocks."""
    exploration: ExplorationConfig | None = None
    """Action noise, which is determined by the episode's seed."""
    policy_mapping: PolicyMapping | None = None
    objective: Objective = Objective()  # noqa: RUF009
    """The functions to call on each episode. The runner adds the run's `fitness` function."""
    is_scored: bool = True
    """False if only the observations or the episode lengths are needed."""
    first_episode: int = 0
    """For a slice of a larger request, the index there of this request's first episode."""
    records_matches: bool = False
    """In a game, whether to record the moves of all players of the network's role."""
    controller: Any = None
    """In a game, a `Player` whose moves replace those of the network."""

    @classmethod
    def from_policy(
        cls, policy: Policy, seeds: Sequence[int], horizon: int, opponents: Sequence[Any] = ()
    ) -> RolloutRequest:
        """Create a request for one episode of `policy` per seed, of at most `horizon` steps."""
        return cls(
            networks=policy.networks,
            codec=policy.spec,
            seeds=seeds,
            return_cutoffs=(horizon,),
            opponents=opponents,
        )

    @property
    def horizon(self) -> int:
        """The maximum number of steps in an episode."""
        return self.return_cutoffs[-1]

    @property
    def episode_count(self) -> int:
        """The number of episodes of all networks."""
        return len(self.networks) * len(self.seeds)

    def without_scoring(self) -> RolloutRequest:
        """Return a copy for which no `fitness` or `behaviour` function is called."""
        return replace(self, objective=Objective(), is_scored=False)

    def is_recorded(self, episode_index: int) -> bool:
        """Return whether the trajectory of the episode at `episode_index` is requested."""
        if not self.record_every:
            return False
        return (self.first_episode + episode_index) % self.record_every == 0

    def get_seed(self, episode_index: int) -> int:
        """Return the seed of the episode at `episode_index`."""
        return self.seeds[episode_index % len(self.seeds)]

    def get_opponent(self, seed_index: int) -> Any:
        """Return the opponent in the episodes of the seed at `seed_index`."""
        return self.opponents[seed_index * len(self.opponents) // len(self.seeds)]

    def get_reset_options(self, network_index: int, seed_index: int) -> dict[str, Any]:
        """Return the `options` of `env.reset` for one episode. They are empty outside games."""
        options = {}
        if self.policy_mapping:
            clone = ClonePlayer(self.networks, self.codec, network_index, self.exploration)
            options = self.policy_mapping.get_reset_options(clone)
        if self.opponents:
            options["opponent"] = self.get_opponent(seed_index)
        if self.controller:
            options["controller"] = self.controller
        return options


class Trajectory(NamedTuple):
    """The transitions of an episode as flat rows, with discrete values one-hot encoded."""

    observations: np.ndarray
    """Shape (steps + 1, observation size)."""
    actions: np.ndarray
    """Shape (steps, action size)."""
    rewards: np.ndarray
    """Shape (steps,)."""
    terminated: bool
    action_masks: np.ndarray
    """Shape (steps + 1, action size). True for the actions that were legal."""

    @property
    def is_valid(self) -> bool:
        """Whether it has at least one step, and only finite values."""
        return len(self.rewards) > 0 and all(np.isfinite(values).all() for values in self)


class MatchRecord(NamedTuple):
    """The moves of one role's players in a match, in order. A seat is a player's index."""

    observations: np.ndarray
    """Shape (moves, observation size), flat as in a `Trajectory`."""
    action_masks: np.ndarray
    """Shape (moves, action size)."""
    actions: np.ndarray
    """Shape (moves, action size)."""
    seats: np.ndarray
    """Shape (moves,)."""
    rewards: np.ndarray
    """Shape (moves, players): those from each move until the next one."""
    team: list[int]
    """The controlled seat, followed by its teammates."""
    terminated: bool

    def get_trajectory(self, seat: int) -> Trajectory:
        """Return the moves of `seat`, with the mean reward of `team`.

        Without termination, the last move supplies only the final observation.
        """
        rows = np.flatnonzero(self.seats == seat)
        rewards = np.add.reduceat(self.rewards[:, self.team].mean(axis=1), rows)
        if self.terminated:
            rows = np.append(rows, rows[-1])
        return Trajectory(
            observations=self.observations[rows],
            actions=self.actions[rows[:-1]],
            rewards=rewards[: len(rows) - 1],
            terminated=self.terminated,
            action_masks=self.action_masks[rows],
        )


class EpisodeResult(NamedTuple):
    """The result of one episode on the reference env, as a worker sends it to the main process."""

    episode_index: int
    cutoff_returns: list[float]
    length: int
    observation_moments: np.ndarray | None
    """None except in a network's first episode."""
    trajectory: Trajectory | None
    metrics: EpisodeMetrics | None
    match: MatchRecord | None = None
    action_counts: dict[int, int] | None = None

    def has_same_returns(self, other: EpisodeResult) -> bool:
        """Return whether `other` has the same length and the same return at every cutoff."""
        return self.length == other.length and np.array_equal(
            self.cutoff_returns, other.cutoff_returns, equal_nan=True
        )


@dataclass(frozen=True, eq=False)
class RolloutResult:
    """The results of all episodes of a `RolloutRequest`. Backends fill its arrays in place."""

    cutoff_returns: np.ndarray
    """Shape (networks, seeds, cutoffs). NaN once a reward, observation or output was not finite.

    With a `fitness` function, its values replace the returns.
    """
    lengths: np.ndarray
    """Shape (networks, seeds), in steps."""
    observation_moments: np.ndarray
    """Shape (networks, 2, inputs). Over each network's first episode, the sums of the
    observations' deviations from the normalizer's mean, and of their squares."""
    trajectories: dict[tuple[int, int], Trajectory] = field(default_factory=dict)
    """The requested trajectories, by network index and seed index."""
    idle_steps: int = 0
    """The steps that a vector env took in slots that had no episode."""
    replaced_returns: dict[tuple[int, int], float] = field(default_factory=dict)
    """The env's returns in the episodes that a `fitness` function has scored."""
    behaviours: dict[tuple[int, int], np.ndarray] = field(default_factory=dict)
    """The values of the `behaviour` function."""
    matches: dict[tuple[int, int], MatchRecord] = field(default_factory=dict)
    """The requested records of matches."""
    action_counts: dict[int, int] = field(default_factory=dict)
    """In a game, how often the networks took each `Discrete` action, by its index."""

    @classmethod
    def allocate(cls, request: RolloutRequest) -> RolloutResult:
        """Create a zero-filled result with the shapes that `request` needs."""
        network_count = len(request.networks)
        seed_count = len(request.seeds)
        return cls(
            cutoff_returns=np.zeros((network_count, seed_count, len(request.return_cutoffs))),
            lengths=np.zeros((network_count, seed_count), np.int64),
            observation_moments=np.zeros((network_count, 2, request.networks.n_inputs)),
        )

    @property
    def returns(self) -> np.ndarray:
        """The score of each episode at the horizon, with shape (networks, seeds)."""
        return self.cutoff_returns[:, :, -1]

    @property
    def env_returns(self) -> np.ndarray:
        """The sums of the env's rewards, even with a `fitness` function."""
        returns = self.returns.copy()
        for key, env_return in self.replaced_returns.items():
            returns[key] = env_return
        return returns

    @property
    def ranked_indices(self) -> np.ndarray:
        """The network indices, in descending order of mean return."""
        return Ranking.from_fitness(self.returns.mean(axis=1)).order

    @property
    def sorted_trajectories(self) -> list[Trajectory]:
        """The recorded trajectories, in the order of their episode indices."""
        return [self.trajectories[key] for key in sorted(self.trajectories)]

    @property
    def step_count(self) -> int:
        """The total length of the episodes, without `idle_steps`."""
        return int(self.lengths.sum())

    def split_seeds(self, index: int) -> list[RolloutResult]:
        """Return the returns and lengths of the seeds before `index`, and of the other seeds."""
        return [
            RolloutResult(
                self.cutoff_returns[:, seeds], self.lengths[:, seeds], self.observation_moments
            )
            for seeds in (slice(index), slice(index, None))
        ]

    def record_episode(self, episode: EpisodeResult) -> None:
        """Store the result of one episode."""
        network_index, seed_index = divmod(episode.episode_index, self.lengths.shape[1])
        key = network_index, seed_index
        self.cutoff_returns[key] = episode.cutoff_returns
        self.lengths[key] = episode.length
        if episode.observation_moments is not None:
            self.observation_moments[network_index] = episode.observation_moments
        if episode.trajectory is not None:
            self.trajectories[key] = episode.trajectory
        self.add_action_counts(episode.action_counts or {})
        if episode.match is not None:
            self.matches[key] = episode.match
        if episode.metrics is not None:
            self.record_metrics(key, episode.metrics)

    def add_action_counts(self, counts: Mapping[int, int]) -> None:
        for action, count in counts.items():
            self.action_counts[action] = self.action_counts.get(action, 0) + count

    def record_metrics(self, key: EpisodeKey, metrics: EpisodeMetrics) -> None:
        """Store the objective's values for the episode `key`, whose return is already stored."""
        if metrics.fitness == np.inf:
            raise create_infinite_fitness_error("an episode")
        if metrics.fitness is not None:
            self.replaced_returns[key] = self.returns[key]
            # The second term turns -inf into NaN.
            self.cutoff_returns[key] = metrics.fitness + 0 * metrics.fitness
        if metrics.behaviour is not None:
            self.behaviours[key] = metrics.behaviour

    def record_batch(self, batch: RolloutResult, first_network: int, first_seed: int) -> None:
        """Store the result of a slice of the request that starts at these indices.

        The caller adds `batch.idle_steps`, since that field is immutable.
        """
        network_count, seed_count = batch.lengths.shape
        networks = slice(first_network, first_network + network_count)
        seeds = slice(first_seed, first_seed + seed_count)
        self.cutoff_returns[networks, seeds] = batch.cutoff_returns
        self.lengths[networks, seeds] = batch.lengths
        if first_seed == 0:
            self.observation_moments[networks] = batch.observation_moments

        def shift_keys[Value](values: dict[EpisodeKey, Value]) -> dict[EpisodeKey, Value]:
            return {
                (first_network + network_index, first_seed + seed_index): value
                for (network_index, seed_index), value in values.items()
            }

        self.trajectories.update(shift_keys(batch.trajectories))
        self.replaced_returns.update(shift_keys(batch.replaced_returns))
        self.add_action_counts(batch.action_counts)
        self.matches.update(shift_keys(batch.matches))
        self.behaviours.update(shift_keys(batch.behaviours))
