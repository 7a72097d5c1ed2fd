"""The base class of the package's turn-based PettingZoo envs."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from pettingzoo import AECEnv

from neat_gym.errors import NeatGymError

RENDER_METADATA: dict[str, Any] = {"render_modes": ["ansi", "rgb_array"], "render_fps": 2}


class TurnBasedGame(AECEnv):
    """An AEC env whose players share one observation space and one `Discrete` action space.

    A subclass implements `_reset_state`, `_apply_move`, `_get_observation`, `_render_text` and
    `_render_image`. Their `seat` argument is an index into `possible_agents`.
    """

    def __init__(
        self,
        observation_space: gym.Space,
        action_count: int,
        render_mode: str | None,
        player_count: int = 2,
    ) -> None:
        if render_mode not in (None, *self.metadata["render_modes"]):
            raise NeatGymError(
                f"render_mode must be one of {self.metadata['render_modes']}, not {render_mode!r}."
            )
        self.possible_agents = [f"player_{seat}" for seat in range(player_count)]
        self.observation_spaces = dict.fromkeys(self.possible_agents, observation_space)
        self.action_spaces = {
            agent: gym.spaces.Discrete(action_count) for agent in self.possible_agents
        }
        self._action_range = range(action_count)
        self._own_rng = np.random.default_rng()
        self.render_mode = render_mode

    def observation_space(self, agent: str) -> gym.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> gym.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        """Start a match. `options["generator"]`, if present, supplies its random events."""
        if seed is not None:
            self._own_rng = np.random.default_rng(seed)
        self._rng = (options or {}).get("generator", self._own_rng)
        self.agents = list(self.possible_agents)
        self._reset_state()
        self.agent_selection = self.agents[self._get_next_seat(-1)]
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self.truncations = dict.fromkeys(self.agents, False)
        self._record_step([0.0] * len(self.agents), terminated=False)

    def step(self, action: Any) -> None:
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            self._was_dead_step(action)
            return
        if action not in self._action_range:
            raise NeatGymError(
                f"An action must be from 0 to {self._action_range[-1]}, not {action!r}."
            )
        seat = self.possible_agents.index(agent)
        self._cumulative_rewards[agent] = 0.0
        rewards, terminated = self._apply_move(seat, int(action))
        self._record_step(rewards, terminated)
        self.agent_selection = self.possible_agents[self._get_next_seat(seat)]

    def observe(self, agent: str) -> Any:
        return self._get_observation(self.possible_agents.index(agent))

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        return self._render_text() if self.render_mode == "ansi" else self._render_image()

    def close(self) -> None:
        """Do nothing, since the game holds no resources."""

    def _record_step(self, rewards: Sequence[float], terminated: bool) -> None:
        self.rewards = dict(zip(self.agents, rewards, strict=True))
        self.terminations = dict.fromkeys(self.agents, terminated)
        self.infos = {agent: self._get_info() for agent in self.agents}
        self._accumulate_rewards()

    def _get_next_seat(self, seat: int) -> int:
        """Return the seat that moves after `seat`, which is -1 at the start of a match."""
        return (seat + 1) % len(self.possible_agents)

    def _get_info(self) -> dict[str, Any]:
        return {}

    def _reset_state(self) -> None:
        raise NotImplementedError

    def _apply_move(self, seat: int, action: int) -> tuple[Sequence[float], bool]:
        """Apply `action`, and return the reward of every seat and whether the game terminated."""
        raise NotImplementedError

    def _get_observation(self, seat: int) -> Any:
        raise NotImplementedError

    def _render_text(self) -> str:
        raise NotImplementedError

    def _render_image(self) -> np.ndarray:
        raise NotImplementedError
