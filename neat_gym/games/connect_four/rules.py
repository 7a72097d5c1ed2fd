"""The rules of Connect Four."""

from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL import Image, ImageDraw

from neat_gym.envs.compiled.game import CompiledGame
from neat_gym.envs.drawing import PALETTE

ROWS = 6
COLUMNS = 7
PLAYER_CHANNEL, OPPONENT_CHANNEL, PLAYABLE_CHANNEL, PARITY_CHANNEL = range(4)
DIRECTIONS = (0, 1), (1, 0), (1, 1), (1, -1)
"""The (row, column) steps along a horizontal, a vertical and both diagonal lines."""
LINES = np.array(
    [
        [(row + index * row_step) * COLUMNS + column + index * column_step for index in range(4)]
        for row, column in np.ndindex(ROWS, COLUMNS)
        for row_step, column_step in DIRECTIONS
        if row + 3 * row_step < ROWS and 0 <= column + 3 * column_step < COLUMNS
    ]
)
"""(69, 4): the flat cell indices of each line of four."""
_CELL_PIXELS = 56


class ConnectFour(CompiledGame):
    """The rules of Connect Four. `ConnectFour().env()` is a PettingZoo AEC env.

    An observation has shape (4, 6, 7), with row 0 at the bottom. Its channels are the player's
    discs, the opponent's discs, the cells that are playable now, and the empty cells in rows of the
    player's parity. The first player gets rows 0, 2 and 4 if the board fills up column by column.

    The rules are symmetric in all lines of four, and in the cells of a line. So the network scores
    one line at a time, and its four inputs are that line's sums in each channel.
    """

    observation_space = Box(0, 1, (4, ROWS, COLUMNS), np.int8)
    action_space = Discrete(COLUMNS)
    observation_names = "mine", "theirs", "open now", "in my rows"
    metadata = {"render_modes": ["rgb_array"], "render_fps": 2}  # noqa: RUF012
    afterstates = True
    symmetries = LINES[:, None] + ROWS * COLUMNS * np.arange(4)[:, None]

    board = np.zeros((ROWS, COLUMNS), np.int8)  # 0 if empty, and else 1 + the player's index.
    heights = np.zeros(COLUMNS, np.int8)
    disc_count = 0

    def advance(self, action: int, rng: Any) -> tuple[tuple[float, float], bool, bool]:
        row = self.heights[action]
        mover = self.player
        self.board[row, action] = 1 + mover
        self.heights[action] = row + 1
        self.player = 1 - mover
        self.disc_count += 1
        if is_winning_disc(self.board, row, action):
            return (1.0 - 2 * mover, 2 * mover - 1.0), True, False
        return (0.0, 0.0), self.disc_count == ROWS * COLUMNS, False

    def observe(self, observation: np.ndarray, player: int) -> None:
        for column in range(COLUMNS):
            height = self.heights[column]
            for row in range(height):
                is_player_disc = self.board[row, column] == 1 + player
                observation[PLAYER_CHANNEL if is_player_disc else OPPONENT_CHANNEL, row, column] = 1
            for row in range(height, ROWS):
                observation[PLAYABLE_CHANNEL, row, column] = row == height
                observation[PARITY_CHANNEL, row, column] = row % 2 == player

    def action_masks(self) -> tuple[bool, ...]:
        top = self.board[ROWS - 1]
        return not top[0], not top[1], not top[2], not top[3], not top[4], not top[5], not top[6]

    def render(self) -> np.ndarray:
        image = Image.new("RGB", (COLUMNS * _CELL_PIXELS, ROWS * _CELL_PIXELS), "#dddddd")
        draw = ImageDraw.Draw(image)
        for (row, column), disc in np.ndenumerate(self.board[::-1]):
            center = (column + 0.5) * _CELL_PIXELS, (row + 0.5) * _CELL_PIXELS
            draw.circle(center, radius=0.42 * _CELL_PIXELS, fill=("white", *PALETTE)[disc])
        return np.array(image)


def is_winning_disc(board: np.ndarray, row: int, column: int) -> bool:
    """Return whether the disc at (`row`, `column`) is part of a line of four."""
    for row_step, column_step in DIRECTIONS:
        line_length = 1
        for sign in (1, -1):
            y = row + sign * row_step
            x = column + sign * column_step
            while 0 <= y < ROWS and 0 <= x < COLUMNS and board[y, x] == board[row, column]:
                y += sign * row_step
                x += sign * column_step
                line_length += 1
        if line_length >= 4:
            return True
    return False
