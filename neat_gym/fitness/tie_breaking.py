"""Tie-breaking for sparse rewards (`exploration_ties`), under which most genomes score the same."""

from dataclasses import replace

import numpy as np

from neat_gym.evolution.ranking import Ranking
from neat_gym.fitness.context import Context
from neat_gym.fitness.hooks import EvaluationHook, EvaluationState
from neat_gym.fitness.scores import Scores
from neat_gym.rollout.requests import RolloutResult

MAX_RELATIVE_BONUS = 1e-9
VARIANCE_EXPONENT = 0.1
"""Low, so that some variance in many inputs outranks a large variance in a few."""


class ExplorationTieBreak(EvaluationHook):
    """Applies `break_ties_by_exploration` to the fitness."""

    def after_rollout(self, scores: Scores, state: EvaluationState, context: Context) -> Scores:
        fitness = break_ties_by_exploration(scores.fitness, state.result, scores.policy_spec.scale)
        return replace(scores, fitness=fitness)


def break_ties_by_exploration(
    fitness: np.ndarray, result: RolloutResult, input_scales: np.ndarray
) -> np.ndarray:
    """Break ties among genomes with no positive return by the variance of their observations.

    The bonus is at most the smallest gap in `fitness`, so it reverses no ranking.
    """
    is_unrewarded = result.returns.mean(axis=1) <= 0
    if not is_unrewarded.any():
        return fitness
    first_lengths = result.lengths[:, :1].clip(min=1)
    means, mean_squares = result.observation_moments.transpose(1, 0, 2) / first_lengths
    with np.errstate(invalid="ignore"):  # A genome with an infinite observation ranks last anyway.
        variances = ((mean_squares - means**2) * input_scales**2).clip(min=0)
        exploration_scores = (variances**VARIANCE_EXPONENT).sum(axis=1)
    min_gap = np.diff(np.unique(fitness[np.isfinite(fitness)])).min(initial=np.inf)
    max_bonuses = np.minimum(MAX_RELATIVE_BONUS * (1 + abs(fitness)), min_gap)
    bonuses = max_bonuses * Ranking.from_fitness(exploration_scores).percentile_ranks
    return fitness + bonuses * np.where(is_unrewarded, 1.0, 0.0)
