"""A `CompiledGame` whose compiled rules differ from Python's runs in Python."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from neat_gym import CompiledGame, NeatAgent


class CountingGame(CompiledGame):
    """`sum(terms)` is -1 in Python, which compensates for rounding, and 0 when compiled."""

    observation_space = Box(0, 1, (1,))
    action_space = Discrete(2)
    terms = (1e16, -1.0, -1e16)
    move_count = 0
    last_move = 3
    reward_scale = 0.0
    factor = 1

    def advance(self, action, rng):
        self.player = 1 - self.player
        self.move_count += 1
        is_over = self.move_count == self.last_move
        final_reward = self.reward_scale * sum(self.terms) if is_over else 0.0
        reward = final_reward + self.move_count * self.factor % 2
        return (reward, -reward), is_over, False

    def observe(self, observation, player):
        observation[0] = player


class AliasingGame(CountingGame):
    board = np.zeros(1)

    def start(self, rng):
        self.view = self.board
        self.board[0] = 1


@pytest.mark.parametrize(
    ("game_class", "arguments", "reason"),
    [
        (CountingGame, {"last_move": 130, "reward_scale": 1e-6}, "its reward was"),
        (CountingGame, {"factor": 2**62}, r"overflows its type \(.*checks.py, line \d+"),
        (AliasingGame, {}, r"shares its array.*checks.py, line \d+"),
    ],
)
def test_training_falls_back_to_python(game_class, arguments, reason):
    settings = {"seed": 0, "workers": 1, "population_size": 2, "episodes": 2}
    with pytest.warns(UserWarning, match=reason):
        agent = NeatAgent.selfplay(lambda: game_class(**arguments), **settings).learn(generations=1)
    assert "real matches" in agent.rollout
