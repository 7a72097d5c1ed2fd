"""A backtest on one fixed period of data, which a network can memorise.

neat-gym train --env envs.trading:Trading --eval-env-kwarg period=1 --timesteps 150e3
"""

import gymnasium as gym
import numpy as np

DAY_COUNT = 200
FEATURE_COUNT = 30
SIGNAL_STRENGTH = 0.3


class Trading(gym.Env):
    """Action 0 is short and 1 is long. Only the first feature says anything about the price."""

    observation_space = gym.spaces.Box(-10, 10, (FEATURE_COUNT,))
    action_space = gym.spaces.Discrete(2)

    def __init__(self, period=0):
        rng = np.random.default_rng(period)
        self.table = rng.standard_normal((DAY_COUNT + 1, FEATURE_COUNT)).astype(np.float32)
        self.gains = SIGNAL_STRENGTH * self.table[:, 0] + rng.standard_normal(DAY_COUNT + 1)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.day_index = 0
        return self.table[0], {}

    def step(self, action):
        gain = float(self.gains[self.day_index])
        self.day_index += 1
        is_last_day = self.day_index == DAY_COUNT
        return self.table[self.day_index], gain if action else -gain, False, is_last_day, {}


def follow_signal(observation):
    """Return the action of the rule that generated the data."""
    return int(observation[0] > 0)
