"""Early truncation (`episode_cuts`): run only the start of an episode if that predicts its return.

A full-length generation records each return at half the horizon, at a quarter, and so on. If the
ranking at one of those cutoffs correlates well with the final ranking, the next few generations
stop there. Another full-length generation then checks the choice.

If `first_generation_steps` is finite, as with a learner, the first generation is truncated too.
"""

from dataclasses import dataclass, replace

import numpy as np

from neat_gym.evolution.ranking import compute_spearman
from neat_gym.fitness.context import Context
from neat_gym.fitness.hooks import EvaluationHook, EvaluationState
from neat_gym.fitness.scores import Scores
from neat_gym.storage.components import Component

MIN_CUTOFF = 50
MAX_POPULATION_GROWTH = 16
"""The cutoff rises as a stalled population grows, and reaches the horizon at this growth factor."""
FULL_GENERATION_WEIGHT = 4
"""Truncated generations do not count toward stagnation, so a full one among them counts as this."""
CORRELATION_EXPONENT = 8
"""A cutoff's efficiency is its rank correlation to this power, divided by its cost in steps."""
MIN_EFFICIENCY_RATIO = 1.2
"""The factor by which a cutoff must be more efficient than the full horizon."""
TRUNCATED_STEPS_PER_FULL_STEP = 4


@dataclass(frozen=True)
class TruncationState(Component, key="cut"):
    """The cutoff that the last full-length generation selected."""

    horizon: int
    cutoff: int | None = None
    """None if no cutoff is efficient enough."""
    remaining_steps: int = 0
    """The steps left for truncated generations before the next full-length one."""
    rank_correlations: tuple[float, ...] = ()
    """For each candidate cutoff, the moving average of its correlation with the final ranking."""

    def handle_env_change(self) -> None:
        return None


class EarlyTruncation(EvaluationHook):
    """Alternates between one full-length generation and several truncated ones."""

    def before_rollout(self, state: EvaluationState, context: Context) -> None:
        truncation = _get_truncation_state(context)
        cutoff = truncation.cutoff if truncation.remaining_steps > 0 else None
        # Without a step limit, the horizon starts low, and its probes need whole episodes.
        if context.generation.index == 0 and context.runner.has_step_limit:
            cutoff = _get_first_cutoff(state, context)
        if cutoff is not None:
            state.return_cutoffs = (cutoff,)
            state.is_truncated = True
            state.elapsed_generations = 0
        else:
            state.return_cutoffs = _get_candidate_cutoffs(truncation.horizon)
            state.elapsed_generations = 1 if truncation.cutoff is None else FULL_GENERATION_WEIGHT

    def after_rollout(self, scores: Scores, state: EvaluationState, context: Context) -> Scores:
        truncation = _get_truncation_state(context)
        if state.is_truncated:
            remaining_steps = truncation.remaining_steps - state.result.step_count
            context.put(replace(truncation, remaining_steps=remaining_steps))
        else:
            context.put(_select_cutoff(truncation, state, context.population_growth))
        return scores


def _get_first_cutoff(state: EvaluationState, context: Context) -> int | None:
    """Return the cutoff that `state.first_generation_steps` requires, if any."""
    cutoff = max(MIN_CUTOFF, state.first_generation_steps / len(context.generation.genomes))
    return int(cutoff) if 2 * cutoff <= context.horizon else None


def _select_cutoff(
    previous: TruncationState, state: EvaluationState, population_growth: float
) -> TruncationState:
    """Select the most efficient cutoff from the full-length rollout in `state`."""
    cutoffs = _get_candidate_cutoffs(previous.horizon)
    *early_fitnesses, final_fitness = state.compute_fitness(state.result, cutoffs).T
    correlations = np.array(
        [*(compute_spearman(fitness, final_fitness) for fitness in early_fitnesses), 1]
    )
    if previous.rank_correlations:
        correlations = (correlations + previous.rank_correlations) / 2
    step_costs = np.minimum(state.result.lengths.reshape(-1, 1), cutoffs).sum(axis=0) + 1
    min_cutoff = previous.horizon * min(1.0, (population_growth - 1) / (MAX_POPULATION_GROWTH - 1))
    efficiencies = correlations.clip(min=0) ** CORRELATION_EXPONENT / step_costs
    efficiencies *= np.where(np.array(cutoffs) >= min_cutoff, 1.0, 0.0)
    should_truncate = efficiencies.max() > MIN_EFFICIENCY_RATIO * efficiencies[-1]
    return TruncationState(
        horizon=previous.horizon,
        cutoff=cutoffs[efficiencies.argmax()] if should_truncate else None,
        remaining_steps=TRUNCATED_STEPS_PER_FULL_STEP * int(step_costs[-1]),
        rank_correlations=tuple(correlations.tolist()),
    )


def _get_truncation_state(context: Context) -> TruncationState:
    """Return the stored state, or a new one if the horizon has changed."""
    truncation = context.get(TruncationState)
    if truncation and truncation.horizon == context.horizon:
        return truncation
    return TruncationState(context.horizon)


def _get_candidate_cutoffs(horizon: int) -> tuple[int, ...]:
    """Return `horizon` and its halvings down to `MIN_CUTOFF`, in ascending order."""
    cutoff_count = max(1, (horizon // MIN_CUTOFF).bit_length())
    return tuple(horizon >> halvings for halvings in reversed(range(cutoff_count)))
