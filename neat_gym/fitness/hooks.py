"""The `EvaluationHook` interface, and the state that hooks share during one evaluation."""

import math
from dataclasses import dataclass, field

import numpy as np

from neat_gym.fitness.context import Context
from neat_gym.fitness.scores import Scores
from neat_gym.nn.batch import build_network_batch
from neat_gym.nn.genomes import Genomes
from neat_gym.rollout.objectives import Objective
from neat_gym.rollout.requests import RolloutRequest, RolloutResult, Trajectory


@dataclass(eq=False)
class EvaluationState:
    """The parameters and the raw results of one generation's rollouts."""

    # Fixed by the evaluator.
    objective: Objective
    max_recorded_steps: int
    """The approximate number of steps of each request that are kept in `trajectories`."""

    first_generation_steps: float
    """The approximate number of steps that the first generation should take. It may be infinite."""

    # Set by `before_rollout`.
    episodes_per_genome: float
    return_cutoffs: tuple[int, ...]
    """The ascending step counts at which returns are recorded. The last one ends the episode."""
    is_truncated: bool = False
    """Whether the last cutoff is before the horizon."""
    elapsed_generations: int = 1
    """See `Scores`."""

    # Set by the main rollout.
    genomes: Genomes = field(init=False)
    """The population as it was evaluated, after any fine-tuning."""
    result: RolloutResult = field(init=False)

    # Set by `after_rollout`.
    step_cost: float = 0.0
    """The amount that `compute_fitness` subtracts from each step's reward."""

    # Accumulated by `run_episodes`.
    requests: list[RolloutRequest] = field(default_factory=list)
    trajectories: list[Trajectory] = field(default_factory=list)
    step_count: int = 0

    @property
    def episode_count(self) -> int:
        """`episodes_per_genome`, rounded down to an integer of at least 1."""
        return max(1, int(self.episodes_per_genome))

    def run_episodes(
        self, context: Context, genomes: Genomes, seeds: range, return_cutoffs: tuple[int, ...]
    ) -> RolloutResult:
        """Run one episode for each genome and seed, and record a sample of the trajectories."""
        episode_count = len(genomes) * len(seeds)
        request = RolloutRequest(
            networks=build_network_batch(genomes),
            codec=context.policy_spec,
            seeds=seeds,
            return_cutoffs=return_cutoffs,
            record_every=self._get_recording_interval(context, episode_count, return_cutoffs[-1]),
            objective=self.objective,
        )
        result = context.runner.run_episodes(request)
        self.requests.append(request)
        self.trajectories += result.sorted_trajectories
        self.step_count += result.step_count
        return result

    def compute_fitness(self, result: RolloutResult, return_cutoffs: tuple[int, ...]) -> np.ndarray:
        """Return the mean return minus the step costs, with shape (genomes, cutoffs).

        `return_cutoffs` must be the last cutoffs of the request that gave `result`.
        """
        step_counts = np.minimum(result.lengths[:, :, None], return_cutoffs)
        returns = result.cutoff_returns[:, :, -len(return_cutoffs) :]
        return (returns - self.step_cost * step_counts).mean(axis=1)

    def _get_recording_interval(self, context: Context, episode_count: int, horizon: int) -> int:
        """Return the `record_every` that keeps about `max_recorded_steps` steps."""
        if not self.max_recorded_steps:
            return 0
        statistics = context.env_statistics
        episode_length: float = horizon
        if statistics.full_episode_count:
            episode_length = min(2 * statistics.mean_episode_length, horizon)
        return math.ceil(episode_count * episode_length / self.max_recorded_steps)


class EvaluationHook:
    """An optional way to use env steps more efficiently. It must preserve the optimal policy.

    `EpisodeEvaluator` calls `before_rollout` in the order of `config.HOOK_SETTINGS`, runs
    the episodes, and calls `after_rollout` in the reverse order.
    """

    def before_rollout(self, state: EvaluationState, context: Context) -> None:
        """Adjust the episode count or the return cutoffs in `state`."""

    def after_rollout(self, scores: Scores, state: EvaluationState, context: Context) -> Scores:
        """Return the adjusted `scores`. It may run more episodes, and store components."""
        return scores
