"""Reward shaping that subtracts an env's survival bonus from fitness.

Many envs give a constant reward for each step alive. Standing still then outscores a first attempt
at moving, which falls over. Without the bonus, moving wins. The shaping weight decays to 0 as
progress stalls, so the true return decides in the end.
"""

from dataclasses import dataclass, replace

import numpy as np

from neat_gym.fitness.context import Context
from neat_gym.fitness.hooks import EvaluationHook, EvaluationState
from neat_gym.fitness.scores import Scores
from neat_gym.rollout.requests import RolloutResult
from neat_gym.storage.components import Component

SUBTRACTED_FRACTION = 0.99
"""Less than 1, so that the longer episode wins between two that are otherwise equal."""


@dataclass(frozen=True)
class SurvivalBonus(Component, key="survival_bonus"):
    """The estimated bonus, already multiplied by `SUBTRACTED_FRACTION`."""

    per_step: float

    def handle_env_change(self) -> None:
        return None


class SurvivalBonusSubtraction(EvaluationHook):
    """Estimates the bonus in the first generation, and only lowers the estimate afterwards."""

    def before_rollout(self, state: EvaluationState, context: Context) -> None:
        if context.get(SurvivalBonus) is None:
            state.return_cutoffs = tuple(sorted({1, *state.return_cutoffs}))

    def after_rollout(self, scores: Scores, state: EvaluationState, context: Context) -> Scores:
        result = state.result
        stored_bonus = context.get(SurvivalBonus)
        if stored_bonus and not stored_bonus.per_step:
            return scores
        bonus = stored_bonus.per_step if stored_bonus else estimate_survival_bonus(result)

        # The bonus cannot exceed the mean reward of the episodes that reach the horizon.
        has_survived = (result.lengths == state.return_cutoffs[-1]) & np.isfinite(result.returns)
        if not state.is_truncated and has_survived.any() and not has_survived.all():
            median_reward = np.median(_compute_mean_rewards(result, has_survived))
            bonus = min(bonus, _convert_to_bonus(median_reward))
        context.put(SurvivalBonus(bonus))

        # A step cost above the best genome's mean reward would favour ending episodes at once.
        best_index = result.ranked_indices[0]
        best_step_count = max(1, result.lengths[best_index].sum())
        best_mean_reward = np.nan_to_num(result.returns[best_index].sum() / best_step_count)
        state.step_cost = context.shaping_weight * min(bonus, _convert_to_bonus(best_mean_reward))
        fitness = state.compute_fitness(result, state.return_cutoffs[-1:])[:, 0]
        return replace(scores, fitness=fitness, is_shaped=bonus > 0)


def estimate_survival_bonus(result: RolloutResult) -> float:
    """Estimate the bonus from the first step's reward, which hardly depends on the policy.

    The first return cutoff of `result` must be 1.
    """
    is_finite = np.isfinite(result.returns)
    if not is_finite.any():
        return 0.0
    first_reward = np.median(result.cutoff_returns[is_finite, 0])
    if np.allclose(result.returns[is_finite], first_reward * result.lengths[is_finite]):
        return 0.0  # The bonus is the only reward, as in CartPole.
    return _convert_to_bonus(min(first_reward, _compute_mean_rewards(result, is_finite).max()))


def _compute_mean_rewards(result: RolloutResult, episode_mask: np.ndarray) -> np.ndarray:
    return result.returns[episode_mask] / result.lengths[episode_mask].clip(min=1)


def _convert_to_bonus(reward_per_step: float) -> float:
    return SUBTRACTED_FRACTION * max(0.0, float(reward_per_step))
