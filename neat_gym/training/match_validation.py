"""The validation matches that give a game's champion its reported score.

They are played as in `evaluate`: on the Python env, against the env's default opponent. They have
no part in selection.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neat_gym.fitness.context import Context
from neat_gym.policy.policy import Policy
from neat_gym.rollout.evaluation import compute_full_returns
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.training.champion import Champion, ChampionState
from neat_gym.training.validation_budget import (
    compute_compiled_game_budget,
    compute_validation_budget,
)

MAX_MATCHES = 512
_MIN_MATCHES = 8
_MIN_STEPS = 256


def get_max_policy_steps(context: Context) -> float:
    """Return the part of the run's remaining step limit that evaluating one policy may use."""
    return context.runner.budget.remaining_steps / 32


def get_validation_seeds(context: Context, count: int) -> range:
    """Return the first `count` validation seeds, which are the same throughout a run."""
    return get_episode_seeds(SeedStream.SELECTION, context.generation.seed, count, draw=1)


def run_validation(
    policy: Policy, context: Context, *, is_compiled: bool = False, min_matches: int = _MIN_MATCHES
) -> np.ndarray:
    """Return the returns of `min_matches` validation matches, or more if the budget allows.

    If training `is_compiled`, matches in Python are comparatively slow. Then only `min_matches` are
    played, and `extend_validation` adds more for a champion that lasts.
    """
    step_budget = 0.0 if is_compiled else max(_MIN_STEPS, compute_validation_budget(context))
    step_budget = min(step_budget, get_max_policy_steps(context))
    seeds = get_validation_seeds(context, MAX_MATCHES)
    context = context.with_purpose("other")
    initial_steps = context.step_counts["other"]
    first_returns = _play_matches(policy, seeds[:min_matches], context)
    match_length = max(1.0, (context.step_counts["other"] - initial_steps) / min_matches)
    later_seeds = seeds[min_matches : int(step_budget / match_length)]
    return np.concatenate([first_returns, _play_matches(policy, later_seeds, context)])


def extend_validation(state: ChampionState, context: Context) -> ChampionState:
    """Double the validation matches of a compiled game's champion, if the budget now allows it."""
    champion = state.champion
    returns = np.zeros(0) if champion.validation_returns is None else champion.validation_returns
    match_count = min(MAX_MATCHES, max(_MIN_MATCHES, 2 * len(returns)))
    champion_age = context.generation.index - champion.generation
    step_budget = min(
        compute_compiled_game_budget(context, champion_age), get_max_policy_steps(context)
    )
    if match_count * context.env_statistics.mean_episode_length > step_budget:
        return state
    seeds = get_validation_seeds(context, match_count)[len(returns) :]
    new_returns = _play_matches(champion.policy, seeds, context.with_purpose("other"))
    champion = replace(champion, validation_returns=np.append(returns, new_returns))
    return replace(state, champion=champion)


def verify_validation_returns(champion: Champion, context: Context) -> bool:
    """Return whether `champion` reproduces its recorded returns on the validation seeds."""
    expected = champion.validation_returns
    if expected is None:
        expected = champion.returns
    return verify_returns(champion.policy, expected, context)


def verify_returns(policy: Policy, expected: np.ndarray, context: Context) -> bool:
    """Return whether `policy` gets the returns `expected` on the first validation seeds."""
    returns = _play_matches(policy, get_validation_seeds(context, len(expected)), context)
    return np.array_equal(returns, expected, equal_nan=True)


def _play_matches(policy: Policy, seeds: Sequence[int], context: Context) -> np.ndarray:
    # Only `compute_full_returns` supports a mixed strategy, or no seeds.
    if policy.members or not seeds:
        return compute_full_returns(policy, context.runner, seeds)
    request = RolloutRequest.from_policy(policy, seeds, context.horizon)
    return context.runner.run_episodes(request, backend="reference").returns[0]
