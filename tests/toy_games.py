"""Small PettingZoo games whose optimal strategies are known."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from pettingzoo import ParallelEnv


class SimultaneousGame(ParallelEnv):
    """All players move at once, for `length` steps. A subclass implements `compute_rewards`."""

    metadata = {"name": "simultaneous", "render_modes": []}  # noqa: RUF012
    render_mode = None
    possible_agents = ("a", "b")
    length = 1
    shared_observation_space = Box(-1, 1, (2,))
    shared_action_space = Discrete(3)

    def observation_space(self, agent):
        return self.shared_observation_space

    def action_space(self, agent):
        return self.shared_action_space

    def get_active_agents(self, step_index):
        return list(self.possible_agents)

    def get_observation(self, agent):
        return np.zeros(self.observation_space(agent).shape, np.float32)

    def reset(self, seed=None, options=None):
        self.rng = np.random.default_rng(seed)
        self.step_index = 0
        self.agents = self.get_active_agents(0)
        self.signs = self._sample_signs()
        observations = {agent: self.get_observation(agent) for agent in self.agents}
        return observations, {agent: {} for agent in self.agents}

    def step(self, actions):
        rewards = self.compute_rewards(actions)
        self.step_index += 1
        self.signs = self._sample_signs()
        is_over = self.step_index >= self.length
        self.agents = [] if is_over else self.get_active_agents(self.step_index)
        agents = list(dict.fromkeys([*actions, *self.agents]))
        return (
            {agent: self.get_observation(agent) for agent in agents},
            {agent: rewards.get(agent, 0.0) for agent in agents},
            {agent: agent not in self.agents for agent in agents},
            dict.fromkeys(agents, False),
            {agent: {} for agent in agents},
        )

    def _sample_signs(self):
        return 2.0 * self.rng.integers(2, size=2) - 1


class RockPaperScissors(SimultaneousGame):
    def compute_rewards(self, actions):
        reward = float((actions["a"] - actions["b"] + 1) % 3 - 1)
        return {"a": reward, "b": -reward}


class StaggeredPlayersGame(SimultaneousGame):
    """Active players get 1 per step: a in the first 2 of 6, b in the last 3, c in all, d never."""

    possible_agents = ("a", "b", "c", "d")
    length = 6

    def get_active_agents(self, step_index):
        is_active = {"a": step_index < 2, "b": step_index >= 3, "c": True}
        return [agent for agent in is_active if is_active[agent]]

    def compute_rewards(self, actions):
        return dict.fromkeys(actions, 1.0)


class CoordinationGame(SimultaneousGame):
    """All three players get 1 if every action matches the first sign in the observation."""

    possible_agents = ("agent_0", "agent_1", "agent_2")
    length = 4
    shared_action_space = Discrete(2)

    def get_observation(self, agent):
        return np.float32(self.signs)

    def compute_rewards(self, actions):
        is_coordinated = all(action == (self.signs[0] > 0) for action in actions.values())
        return dict.fromkeys(actions, float(is_coordinated))


class TwoRoleGame(SimultaneousGame):
    """Two hunters share a reward for matching the first sign. The hare must match the second."""

    possible_agents = ("hunter_0", "hunter_1", "hare")
    length = 4
    hunter_action_space = Discrete(2)
    hare_observation_space = Box(-1, 1, (1,))

    def observation_space(self, agent):
        return self.hare_observation_space if agent == "hare" else self.shared_observation_space

    def action_space(self, agent):
        return self.shared_action_space if agent == "hare" else self.hunter_action_space

    def get_observation(self, agent):
        return np.float32(self.signs[1:] if agent == "hare" else self.signs)

    def compute_rewards(self, actions):
        hunter_reward = float([actions["hunter_0"], actions["hunter_1"]].count(self.signs[0] > 0))
        return {
            "hunter_0": hunter_reward,
            "hunter_1": hunter_reward,
            "hare": float(actions["hare"] == 1 + self.signs[1]),
        }
