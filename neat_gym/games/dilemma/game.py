"""The iterated prisoner's dilemma as a PettingZoo env."""

from collections.abc import Sequence
from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from neat_gym.envs.drawing import PALETTE
from neat_gym.envs.multiagent.turn_based import RENDER_METADATA, TurnBasedGame
from neat_gym.games.dilemma.rules import DilemmaRules, MatchHistory, apply_noise, compute_payoff

_RENDERED_TURNS = 40
_MOVE_PIXELS = 20


class DilemmaGame(TurnBasedGame):
    """The iterated prisoner's dilemma as a PettingZoo AEC env.

    Moves are simultaneous: the second player does not observe the first player's move of the same
    turn. Observations, actions and rewards are those of `neat_gym/PrisonersDilemma-v0`.

    Args:
        render_mode: "ansi", "rgb_array" or None.
        **rules: `payoffs`, `turns`, `end_chance`, `noise`, `memory` and `features`, as in that env.
    """

    metadata = RENDER_METADATA | {
        "name": "prisoners_dilemma_v0",
        "is_parallelizable": True,
        "render_fps": 10,
    }

    def __init__(self, render_mode: str | None = None, **rules: Any) -> None:
        self.rules = DilemmaRules(**rules)
        self.payoffs = np.array(self.rules.payoffs, float)
        observation_space = gym.spaces.Box(-1, 1, self.rules.observed_rows.shape)
        super().__init__(observation_space, action_count=2, render_mode=render_mode)

    def format_moves(self, seat: int) -> str:
        """Return the latest moves of `seat` (0 or 1) as a string of C and D."""
        return "".join("CD"[actions[seat]] for actions in self.action_log[-_RENDERED_TURNS:])

    def _reset_state(self) -> None:
        self._histories = MatchHistory(self.rules), MatchHistory(self.rules)
        self._match_length = int(self.rules.sample_lengths(1, self._rng)[0])
        self._pending_actions = [0, 0]
        self.action_log: list[tuple[int, int]] = []
        """Both players' actions after noise, for each turn so far."""

    def _apply_move(self, seat: int, action: int) -> tuple[tuple[float, float], bool]:
        self._pending_actions[seat] = apply_noise(action, self._rng.random(), self.rules.noise)
        if seat == 0:
            return (0.0, 0.0), False
        first_action, second_action = self._pending_actions
        self._histories[0].record_turn(first_action, second_action)
        self._histories[1].record_turn(second_action, first_action)
        self.action_log.append((first_action, second_action))
        rewards = (
            compute_payoff(self.payoffs, first_action, second_action),
            compute_payoff(self.payoffs, second_action, first_action),
        )
        return rewards, len(self.action_log) >= self._match_length

    def _get_observation(self, seat: int) -> np.ndarray:
        return self._histories[seat].get_observation()

    def _render_text(self) -> str:
        return "\n".join(
            f"{name}: {self.format_moves(seat)}" for seat, name in enumerate(self.possible_agents)
        )

    def _render_image(self) -> np.ndarray:
        returns = [
            sum(
                compute_payoff(self.payoffs, turn[seat], turn[1 - seat]) for turn in self.action_log
            )
            for seat in (0, 1)
        ]
        return _draw_moves(self.action_log[-_RENDERED_TURNS:], returns)


def _draw_moves(turns: Sequence[tuple[int, int]], returns: Sequence[float]) -> np.ndarray:
    """Return an RGB image with each player's return above a row of its moves in `turns`."""
    image = Image.new("RGB", ((_RENDERED_TURNS + 2) * _MOVE_PIXELS, 8 * _MOVE_PIXELS), "white")
    draw = ImageDraw.Draw(image)
    for seat, episode_return in enumerate(returns):
        top = (2 + 3.5 * seat) * _MOVE_PIXELS
        label = f"Player {seat}: {episode_return:g}"
        draw.text((_MOVE_PIXELS, top - 4), label, fill="black", anchor="lb", font_size=16)
        for column, actions in enumerate(turns, 1):
            left = column * _MOVE_PIXELS
            corners = [(left, top), (left + _MOVE_PIXELS - 2, top + _MOVE_PIXELS)]
            draw.rectangle(corners, fill=PALETTE[actions[seat]])
            center = left + _MOVE_PIXELS / 2, top + _MOVE_PIXELS / 2
            draw.text(center, "CD"[actions[seat]], fill="white", anchor="mm", font_size=13)
    return np.array(image)
