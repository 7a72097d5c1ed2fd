"""Turning a champion's outputs into the values of positions.

The learner's scores are values, but evolution gives outputs any scale, or no meaning beyond their
order. So the scale is fitted to the results of a sample of the champion's own matches.
"""

from typing import Any, NamedTuple

import numpy as np

from neat_gym.envs.multiagent.single_agent import SingleAgentEnv, read_turn
from neat_gym.nn.inference import activate_genome
from neat_gym.policy.afterstate_actor import (
    POSITIONS_KEY,
    compute_board_afterstates,
    get_board_symmetries,
)
from neat_gym.policy.observations import create_observation_flattener
from neat_gym.policy.policy import Policy

_SAMPLE_MOVES = 6000
_MIN_EXPLAINED_FRACTION = 0.02
"""Scores that explain less of the returns' mean square are ignored."""
_RELATIVE_SLOPES = np.geomspace(0.03, 3, 21)
"""The slopes that are tried, times the scores' root mean square."""
_LEAF_RANGE = 0.95
"""Of the largest return, so that no estimate outweighs a win that the search has found."""


class ScoreScale(NamedTuple):
    """A score stands for a lead of `value_range * tanh(slope * score)` over the mean return."""

    value_range: float
    slope: float


def compute_best_score(policy: Policy, observation: Any, mask: Any) -> float:
    """Return the highest score that `policy` gives to a move that `mask` allows."""
    spec = policy.spec
    if spec.architecture == "positions":
        inputs = np.asarray(observation[POSITIONS_KEY])
    elif spec.architecture == "afterstates":
        inputs = compute_board_afterstates(observation)[:, get_board_symmetries(len(observation))]
    else:
        inputs = np.zeros(len(spec.mean))
        create_observation_flattener(spec.observation_space, inputs)(observation)
    outputs = activate_genome(
        policy.genome, spec.normalize_observations(inputs).reshape(-1, len(spec.mean))
    )
    scores = outputs.reshape(np.size(mask), -1).sum(axis=1)
    return float(scores[np.ravel(mask) != 0].max())


def fit_score_scale(env: SingleAgentEnv, policy: Policy, player: Any) -> ScoreScale:
    """Fit the scores of `policy` to the leads that follow them when `player` takes all seats."""
    scores, leads = _sample_scores(env, policy, player)
    value_range = float(abs(leads).max())
    slopes = _RELATIVE_SLOPES / (np.sqrt(np.mean(scores**2)) or 1.0)
    errors = np.square(value_range * np.tanh(slopes[:, None] * scores) - leads).mean(axis=1)
    if not errors.min() < (1 - _MIN_EXPLAINED_FRACTION) * np.mean(leads**2):
        return ScoreScale(0.0, 0.0)
    return ScoreScale(_LEAF_RANGE * value_range, float(slopes[errors.argmin()]))


def _sample_scores(env: SingleAgentEnv, policy: Policy, player: Any) -> np.ndarray:
    """Return the best score before each move, and the mover's lead from then on: (2, moves)."""
    samples: list[tuple[float, float]] = []
    moves: list[tuple[str, float, float]] = []

    def get_lead(name: str) -> float:
        returns = [env.returns[agent] for agent in env.agents.values()]
        return env.returns[env.agents[name]] - sum(returns) / len(returns)

    def record_move(name: str, *move: Any) -> None:
        moves.append((name, compute_best_score(policy, *read_turn(env.game)), get_lead(name)))

    for seed in range(_SAMPLE_MOVES):
        env.reset(
            seed=seed, options={"opponent": player, "controller": player, "on_move": record_move}
        )
        is_over = False
        while not is_over and len(moves) < _SAMPLE_MOVES:
            is_over = any(env.step(None)[2:4])
        samples += [(score, get_lead(name) - lead) for name, score, lead in moves]
        moves.clear()
        if len(samples) >= _SAMPLE_MOVES:
            break
    return np.transpose(samples)
