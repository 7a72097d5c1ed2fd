"""The strongest evidence of a champion's strength that takes only seconds to get."""

from contextlib import suppress

import numpy as np

from neat_gym.envs.multiagent.structure import infer_information, is_stochastic
from neat_gym.errors import NeatGymError
from neat_gym.games.env import GameEnv
from neat_gym.games.exploitability import compute_exact_exploitability
from neat_gym.games.match_setups import bind_match_setup
from neat_gym.policy.policy import Policy
from neat_gym.rollout.evaluation import compute_standard_error, format_mean
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.roles import select_role
from neat_gym.rollout.runner import EnvRunner

_MAX_TREE_SECONDS = 10
_MAX_MATCHES = 100
_MAX_STEPS = {"mcts:1000": 1000, "minimax:2": 200}
"""No further match starts after this many of the champion's moves, and none is longer."""
_MAX_PYTHON_ACTIONS = 16
"""With more actions, or with random events, even two moves of search in Python take too long."""


def describe_strength(runner: EnvRunner, policy: Policy, is_compiled: bool) -> str:
    """Give the exact exploitability, or else the score against a search, or else ""."""
    env = GameEnv.from_env(runner.source.env.unwrapped)
    structure = runner.game_structure
    if not (structure and structure.teams):
        gain = compute_exact_exploitability(env, policy, runner.guard_episode, _MAX_TREE_SECONDS)
        if gain is not None:
            return f"A best response to it gains {gain:.3g} per match (exact; 0 is perfect)."
    with runner.guard_episode(0):
        is_small = getattr(env.action_space, "n", np.inf) <= _MAX_PYTHON_ACTIONS
        is_fast = is_compiled or (is_small and not is_stochastic(env))
        if not (is_fast and infer_information(env) == "perfect"):
            return ""
    # The error is that the game's state cannot be copied.
    with suppress(NeatGymError), runner.budget.suspend_counting():
        return _describe_matches(runner, policy, "mcts:1000" if is_compiled else "minimax:2")
    return ""


def _describe_matches(runner: EnvRunner, policy: Policy, opponent: str) -> str:
    runner = bind_match_setup(runner.bind(use_workers=False), policy, opponent, search_depth=None)
    policy, runner = select_role(runner, policy, player=None)
    max_steps = _MAX_STEPS[opponent]
    returns = []
    step_count = 0
    for seed in range(_MAX_MATCHES):
        horizon = min(runner.horizon, max_steps)
        request = RolloutRequest.from_policy(policy.sample_member(seed), [seed], horizon)
        result = runner.run_episodes(request, backend="reference")
        if result.step_count == horizon < runner.horizon:  # The match is unfinished.
            return ""
        returns.append(result.returns.item())
        step_count += result.step_count
        if step_count >= max_steps:
            break
    score = format_mean(round(float(np.mean(returns)), 3), compute_standard_error(returns))
    return f"It scores {score} over {len(returns)} matches against {opponent}."
