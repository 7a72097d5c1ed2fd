"""Small Python envs and games for `benchmarks.run_hashes`."""

from typing import Any, ClassVar

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary
from pettingzoo import ParallelEnv


class DotImageEnv(gym.Env):
    """Rewards naming the half of an 8 by 8 image that contains a dot."""

    observation_space = Box(0, 1, (2, 8, 8))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        return self.draw_image(), {}

    def step(self, action):
        reward = float(action == self.row // 4)
        self.step_count += 1
        return self.draw_image(), reward, self.step_count == 10, False, {}

    def draw_image(self):
        image = np.zeros((2, 8, 8), np.float32)
        self.row, column = self.np_random.integers(8, size=2)
        image[0, self.row, column] = 1
        return image


class MaskedRecallEnv(gym.Env):
    """Shows a cue on the first step, and rewards repeating it. One random action is masked."""

    observation_space = Dict(cue=Discrete(4), noise=Box(-5, 5, (2,)), action_mask=MultiBinary(4))
    action_space = Discrete(4)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.step_count = 0
        self.cue = int(self.np_random.integers(1, 4))
        return self.get_observation(), {}

    def step(self, action):
        self.step_count += 1
        return self.get_observation(), float(action == self.cue), self.step_count == 4, False, {}

    def get_observation(self):
        action_mask = np.ones(4, np.int8)
        action_mask[self.np_random.integers(4)] = 0
        return {
            "cue": self.cue if self.step_count == 0 else 0,
            "noise": self.np_random.uniform(-5, 5, 2).astype(np.float32),
            "action_mask": action_mask,
        }


class RockPaperScissors(ParallelEnv):
    """One simultaneous move. The equilibrium is a mixed strategy."""

    metadata: ClassVar[dict[str, Any]] = {"name": "rock_paper_scissors", "render_modes": []}
    render_mode = None
    possible_agents = ("left", "right")
    episode_length = 1
    observations = Box(-1, 1, (2,))
    actions = Discrete(3)

    def observation_space(self, agent):
        return self.observations

    def action_space(self, agent):
        return self.actions

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.step_count = 0
        self.agents = list(self.possible_agents)
        return self.draw_observations(), {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards = self.compute_rewards(actions)
        self.step_count += 1
        is_over = self.step_count == self.episode_length
        if is_over:
            self.agents = []
        terminations = dict.fromkeys(actions, is_over)
        truncations = dict.fromkeys(actions, False)
        infos = {agent: {} for agent in actions}
        return self.draw_observations(), rewards, terminations, truncations, infos

    def draw_observations(self):
        return {agent: np.zeros(2, np.float32) for agent in self.possible_agents}

    def compute_rewards(self, actions):
        reward = float((actions["left"] - actions["right"] + 1) % 3 - 1)
        return {"left": reward, "right": -reward}


class PursuitGame(RockPaperScissors):
    """A team of two hunters is rewarded for matching the action of the prey: two roles."""

    possible_agents = ("hunter_0", "hunter_1", "prey")
    episode_length = 4
    prey_observations = Box(-1, 1, (1,))

    def observation_space(self, agent):
        return self.prey_observations if agent == "prey" else self.observations

    def draw_observations(self):
        signal = self.rng.uniform(-1, 1, 2).astype(np.float32)
        return {"hunter_0": signal, "hunter_1": signal, "prey": signal[:1]}

    def compute_rewards(self, actions):
        catches = [actions["hunter_0"], actions["hunter_1"]].count(actions["prey"])
        return {"hunter_0": float(catches), "hunter_1": float(catches), "prey": -float(catches)}
