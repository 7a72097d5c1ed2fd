"""Small envs for tests, each of which isolates one property."""

import contextlib
import ctypes
import enum
import os
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import psutil
from gymnasium import spaces
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

Limb = enum.Enum("Limb", "arm leg")
SPACES = [
    Box(-1, 1, (3,)),
    Box(0, 1, ()),
    Box(0.1, 0.3, (2, 2), np.float64),
    Box(-0.1, 0.7, (2,), np.float16),
    Box(np.float32([-np.inf, 0, -np.inf]), np.float32([np.inf, np.inf, -5])),
    Box(-3, 9, (2,), np.int32),
    Box(0, 255, (2, 2, 3), np.uint8),
    Discrete(1),
    Discrete(4, start=-2),
    Discrete(3, start=2**40 + 1),
    MultiDiscrete([2, 5], start=[3, -1]),
    MultiDiscrete([[2, 3], [4, 2]]),
    MultiBinary(3),
    MultiBinary([2, 2]),
    Tuple([Discrete(3), Box(-2, 0, (2,))]),
    Dict(b=Discrete(2, start=1), a=Tuple([MultiBinary(2), Dict(c=Box(1, 4, (1,)))])),
    MultiDiscrete([3, 3], dtype=np.uint64),
    Dict([(key, Discrete(2)) for key in (np.str_("a"), np.int64(1), (0, 1), Limb.arm, None, 0.5)]),
    Dict(a=Discrete(2), b=Box(-1, 1, (0,)), c=Dict(), d=Tuple([])),
]


def flatten_value(space, value):
    """Flatten `value` like Gymnasium's `flatten`, which fails on empty spaces and on uint64."""
    if isinstance(space, Dict | Tuple):
        keys = space.keys() if isinstance(space, Dict) else range(len(space))
        parts = [flatten_value(space[key], value[key]) for key in keys]
        return np.concatenate([np.zeros(0), *parts])
    if space.dtype == np.uint64:
        return spaces.flatten(MultiDiscrete(space.nvec), np.int64(value))
    return spaces.flatten(space, value)


class ToyEnv(gym.Env):
    """Has random observations, `length` steps, and no reward unless a subclass computes one."""

    observation_space = Box(-1, 1, (2,))
    action_space = Discrete(2)
    length = 5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        self.observation = self.sample_observation()
        return self.observation, self.get_info()

    def step(self, action):
        assert self.action_space.contains(action), action
        reward = self.compute_reward(action)
        self.step_count += 1
        self.observation = self.sample_observation()
        return self.observation, reward, self.step_count >= self.length, False, self.get_info()

    def sample_observation(self):
        return self.np_random.uniform(-1, 1, self.observation_space.shape).astype(np.float32)

    def compute_reward(self, action):
        return 0.0

    def get_info(self):
        return {}


class ComparisonEnv(ToyEnv):
    """Rewards the action that says whether the first observed value exceeds the second."""

    def compute_reward(self, action):
        return float(action == (self.observation[0] > self.observation[1]))


class TrackingEnv(ToyEnv):
    """The optimal action equals the observation."""

    observation_space = Box(-1, 1, (4,))
    action_space = Box(-1, 1, (4,))
    length = 10

    def compute_reward(self, action):
        return -float(np.square(action - self.observation).sum())


class NoiseEnv(ToyEnv):
    """The reward is pure noise, drawn for each action so that genomes' returns differ."""

    length = 1

    def compute_reward(self, action):
        return self.np_random.normal(size=2)[action]


class AnySpaceEnv(ToyEnv):
    """Samples any observation space, and records the actions that it receives."""

    def __init__(
        self, observation_space=ToyEnv.observation_space, action_space=ToyEnv.action_space
    ):
        self.observation_space = observation_space
        self.action_space = action_space
        self.actions = []

    def sample_observation(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def compute_reward(self, action):
        self.actions.append(action)
        return float(flatten_value(self.action_space, action).clip(-1, 1).sum())


class RecallEnv(ToyEnv):
    """Shows a cue once, and rewards repeating it three steps later."""

    observation_space = Box(-1, 1, (1,))
    length = 4

    def sample_observation(self):
        if self.step_count > 0:
            return np.zeros(1, np.float32)
        self.cue = int(self.np_random.integers(2))
        return np.array([2 * self.cue - 1], np.float32)

    def compute_reward(self, action):
        return float(self.step_count == 3 and action == self.cue)


class MaskedEnv(ToyEnv):
    """Allows one action in each step. `mask_source` is "observation", "info" or "method"."""

    action_space = Discrete(4)

    def __init__(self, mask_source):
        self.mask_source = mask_source
        if mask_source == "observation":
            parts = {"x": ToyEnv.observation_space, "action_mask": MultiBinary(4)}
            self.observation_space = Dict(parts)
        if mask_source == "method":
            self.action_masks = lambda: self.mask.astype(bool)

    def sample_observation(self):
        self.mask = np.eye(4, dtype=np.int8)[self.np_random.integers(4)]
        x = self.np_random.uniform(-1, 1, 2).astype(np.float32)
        return {"x": x, "action_mask": self.mask} if self.mask_source == "observation" else x

    def get_info(self):
        return {"action_mask": self.mask} if self.mask_source == "info" else {}

    def compute_reward(self, action):
        assert self.mask[action]
        return 1.0


class PidRecordingEnv(ToyEnv):
    """Creates a file named after each process that steps it, in the directory $PIDS."""

    length = 1

    def compute_reward(self, action):
        time.sleep(0.02)  # Long enough for every process to get an episode.
        Path(os.environ["PIDS"], str(os.getpid())).touch()
        return 0.0


class StepCounter(gym.Wrapper):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


class FaultyEnv(ComparisonEnv):
    """Fails in every episode whose seed is 3 modulo `seed_period`.

    `failure_mode` is "raise", "sleep", "spin", or anything else to abort the process.
    """

    def __init__(self, failure_mode, seed_period=7):
        self.failure_mode = failure_mode
        self.seed_period = seed_period

    def reset(self, *, seed=None, options=None):
        self.should_fail = seed is not None and seed % self.seed_period == 3 % self.seed_period
        return super().reset(seed=seed)

    def compute_reward(self, action):
        if self.should_fail:
            self.trigger_failure()
        return super().compute_reward(action)

    def trigger_failure(self):
        if self.failure_mode == "raise":
            raise KeyError("gearbox")
        if self.failure_mode == "sleep":
            time.sleep(600)
        if self.failure_mode == "spin":  # Native code that holds the GIL.
            ctypes.PyDLL(None).sleep(600)
        os.abort()


class WorkerKillingEnv(ComparisonEnv):
    """Kills its process, if that is a worker, once for each file in `token_directory`."""

    def __init__(self, token_directory, parent_pid):
        self.token_directory = token_directory
        self.parent_pid = parent_pid

    def compute_reward(self, action):
        if os.getpid() != self.parent_pid and self.observation[0] > 0.97:
            for token in Path(self.token_directory).iterdir():
                with contextlib.suppress(FileNotFoundError):
                    token.unlink()
                    psutil.Process().kill()
        return super().compute_reward(action)


IMAGES = {
    "planes": spaces.Box(0, 1, (6, 7, 2), bool),
    "codes": spaces.Box(1, 4, (6, 6), np.int8),
    "pixels": spaces.Box(0, 255, (50, 47, 3), np.uint8),
    "beside vectors": spaces.Dict(
        a=spaces.Discrete(3), b=spaces.Box(-1, 1, (2, 6, 8)), c=spaces.Box(-5, 5, (2,))
    ),
}


class DotEnv(gym.Env):
    """Rewards naming the half of the board that contains a dot. The other channel is a decoy."""

    observation_space = Box(0, 1, (2, 8, 8))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.sample_observation(), {}

    def sample_observation(self):
        self.row, column, decoy_row, decoy_column = self.np_random.integers(8, size=4)
        board = np.zeros((2, 8, 8), np.float32)
        board[0, self.row, column] = 1
        board[1, decoy_row, decoy_column] = 1
        return board

    def step(self, action):
        reward = 0.1 if action == self.row // 4 else 0.0
        self.step_count += 1
        return self.sample_observation(), reward, self.step_count == 10, False, {}
