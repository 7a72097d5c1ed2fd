"""Tic-tac-toe as a PettingZoo env."""

from typing import Any

import gymnasium as gym
import numpy as np
from PIL import Image, ImageDraw

from neat_gym.envs.drawing import PALETTE
from neat_gym.envs.multiagent.turn_based import RENDER_METADATA, TurnBasedGame
from neat_gym.games.tictactoe.rules import CELL_COUNT, get_position_table

_CELL_PIXELS = 112


class TicTacToeGame(TurnBasedGame):
    """Tic-tac-toe as a PettingZoo AEC env. `player_0` has X, and moves first.

    Observations, actions and rewards are those of `neat_gym/TicTacToe-v0`.

    Args:
        render_mode: "ansi", "rgb_array" or None.
    """

    metadata = RENDER_METADATA | {"name": "tictactoe_v0", "is_parallelizable": False}

    def __init__(self, render_mode: str | None = None) -> None:
        super().__init__(gym.spaces.Box(-1, 1, (CELL_COUNT,), np.int8), CELL_COUNT, render_mode)

    def _reset_state(self) -> None:
        self._position = 0
        self._seat_to_move = 0

    def _apply_move(self, seat: int, action: int) -> tuple[list[float], bool]:
        table = get_position_table()
        successor = table.successors[self._position, action]
        rewards = [0.0, 0.0]
        if successor < 0:  # An illegal move loses.
            rewards[seat] = -1.0
            rewards[1 - seat] = 1.0
            return rewards, True
        self._position = successor
        self._seat_to_move = 1 - seat
        if table.is_lost[successor]:
            rewards[seat] = 1.0
            rewards[1 - seat] = -1.0
        return rewards, not table.legal_cells[successor]

    def _get_observation(self, seat: int) -> np.ndarray:
        sign = np.int8(1 if seat == self._seat_to_move else -1)
        return sign * get_position_table().boards[self._position]

    def _get_info(self) -> dict[str, Any]:
        is_legal = get_position_table().successors[self._position] >= 0
        return {"action_mask": is_legal.astype(np.int8)}

    def _render_text(self) -> str:
        marks = np.array([".", "X", "O"])[self._get_observation(0)].reshape(3, 3)
        return "\n".join(" ".join(row) for row in marks)

    def _render_image(self) -> np.ndarray:
        return _draw_board(self._get_observation(0))


def _draw_board(board: np.ndarray) -> np.ndarray:
    """Return an RGB image of `board`, with X for +1 and O for -1."""
    size = 3 * _CELL_PIXELS
    margin = _CELL_PIXELS // 5
    image = Image.new("RGB", (size, size), "white")
    draw = ImageDraw.Draw(image)
    for offset in (_CELL_PIXELS, 2 * _CELL_PIXELS):
        draw.line([(offset, margin), (offset, size - margin)], fill="grey", width=3)
        draw.line([(margin, offset), (size - margin, offset)], fill="grey", width=3)
    for cell, mark in enumerate(board.tolist()):
        row, column = divmod(cell, 3)
        top = row * _CELL_PIXELS + margin
        left = column * _CELL_PIXELS + margin
        bottom = top + _CELL_PIXELS - 2 * margin
        right = left + _CELL_PIXELS - 2 * margin
        if mark > 0:
            draw.line([(left, top), (right, bottom)], fill=PALETTE[0], width=10)
            draw.line([(left, bottom), (right, top)], fill=PALETTE[0], width=10)
        elif mark < 0:
            draw.ellipse([(left, top), (right, bottom)], outline=PALETTE[1], width=10)
    return np.array(image)
