"""A stalled run advises `recurrent=True` only where earlier observations are informative."""

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import NoiseEnv, RecallEnv

from neat_gym import NeatAgent
from neat_gym.training.memory_need import needs_memory


def hide_velocities(env_id, visible_indices):
    space = gym.spaces.Box(-10, 10, (len(visible_indices),))
    return gym.wrappers.TransformObservation(
        gym.make(env_id), lambda observation: observation[visible_indices], space
    )


class DelayedQuestion(gym.Env):
    """The first observation has one of 4 symbols, which the action of step 30 must repeat."""

    observation_space = gym.spaces.Box(0, 1, (5,))
    action_space = gym.spaces.Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.symbol = self.np_random.integers(4)
        self.remaining_steps = 30
        return np.eye(5, dtype=np.float32)[self.symbol], {}

    def step(self, action):
        self.remaining_steps -= 1
        is_over = self.remaining_steps == 0
        observation = np.float32([0, 0, 0, 0, self.remaining_steps == 1])
        return observation, float(is_over and action == self.symbol), is_over, False, {}


class FixedTable(gym.Env):
    """Every episode replays the same random rows, which a flexible model can memorise."""

    observation_space = gym.spaces.Box(-10, 10, (20,))
    action_space = gym.spaces.Discrete(2)
    table = np.random.default_rng(0).standard_normal((201, 21), np.float32)

    def reset(self, *, seed=None, options=None):
        self.row = 0
        return self.table[0, :20], {}

    def step(self, action):
        self.row += 1
        reward = float(action * self.table[self.row, 20])
        return self.table[self.row, :20], reward, False, self.row == 200, {}


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        (lambda: hide_velocities("CartPole-v1", [0, 2]), True),
        (lambda: hide_velocities("Pendulum-v1", [0, 1]), True),
        (DelayedQuestion, True),
        ("CartPole-v1", False),
        ("Pendulum-v1", False),
        ("MountainCar-v0", False),
        ("Acrobot-v1", False),
        ("FrozenLake-v1", False),
        (FixedTable, False),
        (NoiseEnv, False),
    ],
)
def test_memory_is_needed_only_where_state_is_hidden(env, expected):
    run = NeatAgent(env, seed=0, workers=1)._run
    with run.use_runner() as runner:
        assert needs_memory(run.policy, runner, seed=0, step_count=8000) == expected


@pytest.mark.parametrize("target", [None, 0.9])
def test_a_stalled_run_gives_the_hint(target):
    agent = NeatAgent(RecallEnv, seed=0, workers=1, critic=False).learn(30_000, target=target)
    assert "try `recurrent=True`" in agent.shortfall(agent.evaluate(50))
