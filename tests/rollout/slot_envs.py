"""Sub-envs for tests of vector envs. Subprocesses import this module, so it omits neat_gym."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Tuple
from toy_envs import ToyEnv


class VariableLengthEnv(ToyEnv):
    """Its seed sets the length, from 1 to 4 steps, and the rewards."""

    action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = int(self.np_random.integers(1, 5))
        return result

    def compute_reward(self, action):
        return float(action[0] + self.observation[0])

    def get_info(self):
        return (
            {"time": self.step_count, "odd": {"value": 0.5}}
            if self.step_count % 2
            else {"time": self.step_count}
        )


class MaskedEnv(VariableLengthEnv):
    """It has a random mask, nested as `mask_form`. In `info`, only some steps have one."""

    def __init__(self, mask_form, mask_source):
        self.mask_form = mask_form
        self.mask_source = mask_source
        self.action_space = self.create_nested(Discrete(3), Discrete(2), Dict, Tuple)
        if mask_source == "observation":
            mask_space = self.create_nested(MultiBinary(3), MultiBinary(2), Dict, Tuple)
            self.observation_space = Dict(value=ToyEnv.observation_space, action_mask=mask_space)
        if mask_source == "method":
            self.action_masks = lambda: self.mask

    def create_nested(self, first, second, dict_type=dict, tuple_type=tuple):
        forms = {"array": first, "dict": dict_type({"a": first, "b": second})}
        return forms.get(self.mask_form, tuple_type([first, second]))

    def sample_observation(self):
        rows = (np.eye(size, dtype=np.int8)[self.np_random.integers(size)] for size in (3, 2))
        self.mask = self.create_nested(*rows)
        self.has_mask = self.np_random.random() < 0.5
        value = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        if self.mask_source == "observation":
            return {"value": value, "action_mask": self.mask}
        return value

    def get_info(self):
        return {"action_mask": self.mask} if self.mask_source == "info" and self.has_mask else {}

    def compute_reward(self, action):
        return float(gym.spaces.flatten(self.action_space, action).nonzero()[0].sum())
