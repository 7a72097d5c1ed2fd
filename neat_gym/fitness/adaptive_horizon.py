"""The training horizon of an env that declares no step limit.

Such an env may end after any number of steps, and a poor policy may never reach its end. Episodes
are therefore truncated at a horizon that starts low and grows with the run. Occasionally a
truncated episode is run again with a much higher limit, as a probe. If the probe ends, the horizon
rises above its length at once.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from neat_gym.evolution.ranking import Ranking
from neat_gym.fitness.context import Context, HorizonState
from neat_gym.fitness.hooks import EvaluationState
from neat_gym.fitness.scores import Scores
from neat_gym.policy.policy import Policy
from neat_gym.rollout.budget import BudgetLimits
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.runner import DEFAULT_HORIZON, MAX_EPISODE_STEPS

INITIAL_HORIZON = 100
EPISODES_PER_DOUBLING = 200
"""The horizon doubles once the training steps amount to this many episodes of the new length."""
PROBE_FRACTION = 0.1
"""A probe's length, as a fraction of the training steps so far or, at first, of the step limit."""
MAX_TIME_LIMITED_PROBE_STEPS = 2000
"""For the first probe under a time limit, since the cost of a step is still unknown."""


@dataclass(frozen=True)
class AdaptiveHorizon:
    """Updates the `HorizonState` from truncated episodes."""

    grows_with_population: bool
    """Whether the horizon grows when a stalled population does, in case it causes the stall."""
    reevaluates: bool = True
    """Whether a generation is evaluated again after a probe has raised the horizon."""

    def initialize_state(self, context: Context) -> None:
        """Store the initial `HorizonState`, unless `context` has one."""
        context.put(context.get(HorizonState) or HorizonState(INITIAL_HORIZON))

    def update_from_scores(self, scores: Scores, state: EvaluationState, context: Context) -> bool:
        """Update from the best genome that was truncated. Return whether to evaluate again."""
        order = Ranking.from_fitness(scores.fitness).order
        truncated_episodes = np.argwhere(state.result.lengths[order] == context.horizon)
        if not len(truncated_episodes):
            return False
        rank, episode_index = truncated_episodes[0]
        policy = Policy(state.genomes.take([order[rank]]), scores.policy_spec)
        seed = context.get_training_seeds(episode_index + 1)[-1]
        best_return, second_return = scores.returns[order[:2]]
        has_probe_ended = self.update_from_episode(
            RolloutRequest.from_policy(policy, [seed], context.horizon),
            context,
            is_best_policy=rank == 0,
            lacks_reward_signal=best_return == second_return <= 0,
        )
        return self.reevaluates and has_probe_ended

    def update_from_episode(
        self,
        request: RolloutRequest,
        context: Context,
        *,
        is_best_policy: bool,
        lacks_reward_signal: bool,
    ) -> bool:
        """Update from one truncated episode. Return whether a probe of that episode ended.

        Args:
            request: The episode that the horizon truncated.
            context: Has the `HorizonState`, which is replaced.
            is_best_policy: Whether the episode's policy is the best of its generation.
            lacks_reward_signal: Whether the best returns are equal and not positive. Longer
                episodes would then only cost more, so the horizon does not grow with the run.
        """
        state = context.components[HorizonState.key]
        training_steps = context.step_counts["training"]
        horizon = state.horizon
        wasted_probe_steps = state.wasted_probe_steps
        has_probe_ended = False

        probe_limit = _get_probe_limit(state, training_steps, context.runner.budget.limits)
        if probe_limit:
            probe = replace(request, return_cutoffs=(probe_limit,), record_every=0)
            probe_length = context.runner.run_episodes(probe.without_scoring()).step_count
            has_probe_ended = horizon <= probe_length < probe_limit
            if has_probe_ended:
                horizon = min(2 * probe_length, MAX_EPISODE_STEPS)
            else:
                wasted_probe_steps += probe_length
                if is_best_policy:  # If even this episode never ends, a high horizon wastes steps.
                    horizon = min(horizon, DEFAULT_HORIZON)

        target_horizon = 0 if lacks_reward_signal else training_steps / EPISODES_PER_DOUBLING
        if self.grows_with_population:
            target_horizon = max(target_horizon, INITIAL_HORIZON * context.population_growth**2.5)
        while horizon < DEFAULT_HORIZON and 2 * horizon <= target_horizon:
            horizon = min(2 * horizon, DEFAULT_HORIZON)
        context.put(HorizonState(horizon, wasted_probe_steps))
        return has_probe_ended


def _get_probe_limit(state: HorizonState, training_steps: int, limits: BudgetLimits) -> int:
    """Return the step limit of a probe, or 0 if none is due. Failed probes back off."""
    allowed_steps = PROBE_FRACTION * training_steps
    if not state.wasted_probe_steps:
        initial_steps = min(MAX_EPISODE_STEPS, PROBE_FRACTION * limits.steps)
        if not math.isinf(limits.seconds):
            initial_steps = min(initial_steps, MAX_TIME_LIMITED_PROBE_STEPS)
        allowed_steps = max(allowed_steps, initial_steps)
    probe_limit = int(min(allowed_steps, MAX_EPISODE_STEPS))
    is_due = probe_limit > state.horizon and allowed_steps >= 4 * state.wasted_probe_steps
    return probe_limit if is_due else 0
