"""Racing: the better half of the population runs a second round of episodes.

The rank correlation between the two rounds measures the noise in the ranking, and sets the number
of episodes for the next generation.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from neat_gym.evolution.ranking import Ranking, compute_spearman
from neat_gym.fitness.context import Context
from neat_gym.fitness.hooks import EvaluationHook, EvaluationState
from neat_gym.fitness.scores import Scores
from neat_gym.storage.components import Component

TARGET_CORRELATION = 0.1
ADAPTATION_RATE = 0.4
"""The change in the episode count's logarithm per unit of correlation below the target."""
MIN_EPISODE_COUNT = 0.7
MAX_EPISODE_COUNT = 2
MAX_ROUND_STEPS = 100
"""Per genome and round, the larger of these two limits applies. Both grow with the population."""
NOISE_CHECK_INTERVAL = 4
"""Where one round is enough, a second still runs once in this many generations."""


@dataclass(frozen=True)
class EpisodeCount(Component, key="episode_count"):
    """The number of episodes per genome and round. Below 1, the second round is usually skipped."""

    episodes: float

    def handle_env_change(self) -> None:
        return None


@dataclass(frozen=True)
class Racing(EvaluationHook):
    """Averages a second round into the scores, and adapts the `EpisodeCount`."""

    adapts_episode_count: bool
    """False if the `episodes` setting fixes the count."""

    def before_rollout(self, state: EvaluationState, context: Context) -> None:
        if self.adapts_episode_count:
            state.episodes_per_genome = _get_episode_count(context)

    def after_rollout(self, scores: Scores, state: EvaluationState, context: Context) -> Scores:
        if not self._needs_second_round(state, context):
            return scores
        survivor_count = math.ceil(len(scores.fitness) / 2)
        survivors = Ranking.from_fitness(scores.fitness).order[:survivor_count]
        seeds = context.get_training_seeds(2 * state.episode_count)[state.episode_count :]
        cutoffs = state.return_cutoffs[-1:]
        result = state.run_episodes(context, state.genomes.take(survivors), seeds, cutoffs)

        first_fitness = state.compute_fitness(state.result, cutoffs)[survivors, 0]
        second_fitness = state.compute_fitness(result, cutoffs)[:, 0]
        _adapt_episode_count(first_fitness, second_fitness, context)

        returns = scores.returns.copy()
        returns[survivors] = (returns[survivors] + result.returns.mean(axis=1)) / 2
        fitness = _average_rounds(scores.fitness, survivors, second_fitness)
        return replace(scores, fitness=fitness, returns=returns)

    def _needs_second_round(self, state: EvaluationState, context: Context) -> bool:
        if not self.adapts_episode_count or _get_episode_count(context) >= 1:
            return True
        if state.is_truncated:
            return False
        follows_truncated_generations = state.elapsed_generations > 1
        return follows_truncated_generations or context.generation.index % NOISE_CHECK_INTERVAL == 0


def _get_episode_count(context: Context) -> float:
    return (context.get(EpisodeCount) or EpisodeCount(1.0)).episodes


def _adapt_episode_count(
    first_fitness: np.ndarray, second_fitness: np.ndarray, context: Context
) -> None:
    """Raise the `EpisodeCount` if the rounds correlate less than the target, and else lower it."""
    if first_fitness.min() == first_fitness.max() == second_fitness.min() == second_fitness.max():
        return
    correlation = compute_spearman(first_fitness, second_fitness)
    count = _get_episode_count(context)
    count *= math.exp(ADAPTATION_RATE * (TARGET_CORRELATION - correlation))
    episode_length = context.env_statistics.mean_episode_length
    max_count = context.population_growth * max(MAX_EPISODE_COUNT, MAX_ROUND_STEPS / episode_length)
    context.put(EpisodeCount(min(max(count, MIN_EPISODE_COUNT), max_count)))


def _average_rounds(
    first_fitness: np.ndarray, survivors: np.ndarray, survivor_fitness: np.ndarray
) -> np.ndarray:
    """Return the mean of both rounds. Eliminated genomes get the second round's worst fitness."""
    finite_fitness = survivor_fitness[np.isfinite(survivor_fitness)]
    worst_fitness = finite_fitness.min() if len(finite_fitness) else 0.0
    second_fitness = np.full(len(first_fitness), worst_fitness)
    second_fitness[survivors] = survivor_fitness
    return (first_fitness + second_fitness) / 2
