"""The envs of the runs in `storage/version_2`. Their recorded returns depend on these rules."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv

from neat_gym import CompiledEnv


class MarkerEnv(gym.Env):
    """A marker is in the left or the right half of an image. Naming the half has a reward of 1."""

    action_space = Discrete(2)
    episode_length = 8
    marker_value = 1
    marker_side = 1

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.draw_image(), {}

    def step(self, action):
        reward = float(action == self.half)
        self.step_count += 1
        return self.draw_image(), reward, self.step_count == self.episode_length, False, {}

    def draw_image(self):
        image = np.zeros(self.observation_space.shape, self.observation_space.dtype)
        half_width = len(image) // 2
        self.half = int(self.np_random.integers(2))
        row, column = self.np_random.integers(half_width - self.marker_side, size=2)
        column += self.half * half_width
        image[row : row + self.marker_side, column : column + self.marker_side] = self.marker_value
        return image


class CodeGridEnv(MarkerEnv):
    """A grid of small codes that is declared with the bounds of an image."""

    observation_space = Box(0, 255, (6, 6), np.uint8)
    marker_value = 3


class ColourImageEnv(MarkerEnv):
    observation_space = Box(0, 255, (34, 34, 3), np.uint8)
    episode_length = 2
    marker_value = (255, 40, 0)
    marker_side = 6


class DriftEnv(CompiledEnv):
    observation_space = Box(-10, 10, (1,))
    action_space = Discrete(2)
    position = 0.0
    step_count = 0

    def advance(self, action, rng):
        self.position += 0.2 * action - 0.1 + rng.normal(0, 0.05)
        self.step_count += 1
        return -abs(self.position), False, self.step_count == 20

    def observe(self, observation):
        observation[0] = self.position


class SimultaneousGame(ParallelEnv):
    """All players see one random sign and move at once. A subclass gives `compute_rewards`."""

    metadata = {"name": "simultaneous_game", "render_modes": []}  # noqa: RUF012
    render_mode = None
    shared_observation_space = Box(-1, 1, (1,))
    shared_action_space = Discrete(3)
    round_count = 4

    def observation_space(self, agent):
        return self.shared_observation_space

    def action_space(self, agent):
        return self.shared_action_space

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.agents = list(self.possible_agents)
        self.round_index = 0
        return self.draw_observations(), {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards = self.compute_rewards(actions)
        self.round_index += 1
        is_over = self.round_index == self.round_count
        if is_over:
            self.agents = []
        terminations = dict.fromkeys(actions, is_over)
        truncations = dict.fromkeys(actions, False)
        infos = {agent: {} for agent in actions}
        return self.draw_observations(), rewards, terminations, truncations, infos

    def draw_observations(self):
        self.sign = int(self.rng.choice([-1, 1]))
        return {agent: np.float32([self.sign]) for agent in self.possible_agents}


class RockPaperScissors(SimultaneousGame):
    possible_agents = ("first", "second")
    round_count = 1

    def compute_rewards(self, actions):
        result = float((actions["first"] - actions["second"] + 1) % 3 - 1)
        return {"first": result, "second": -result}


class PursuitGame(SimultaneousGame):
    """Two hunters share a reward for action `1 + sign`. The prey is rewarded for `1 - sign`."""

    possible_agents = ("hunter_0", "hunter_1", "prey_0")

    def compute_rewards(self, actions):
        hit_count = float(sum(actions[name] == 1 + self.sign for name in self.possible_agents[:2]))
        prey_reward = float(actions["prey_0"] == 1 - self.sign)
        return {"hunter_0": hit_count, "hunter_1": hit_count, "prey_0": prey_reward}


class CorrelatedRewardGame(SimultaneousGame):
    """The rewards of both players are strongly correlated, but not equal."""

    possible_agents = ("worker_0", "worker_1")

    def compute_rewards(self, actions):
        hit_count = sum(action == 1 + self.sign for action in actions.values())
        return {agent: float(hit_count - 0.1 * action) for agent, action in actions.items()}
