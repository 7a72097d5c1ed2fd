"""Snake that observes only its board, and steers relative to its heading.

neat-gym train --env envs/grid_snake.py:GridSnake --timesteps 3e6
"""

from collections import deque

import gymnasium as gym
import numpy as np

BOARD_SIZE = 10
MAX_STEPS_WITHOUT_FOOD = 100
HEAD, BODY, FOOD = range(3)
ROTATIONS = 1, 1j, -1j
"""For each action, the factor that turns the heading, a complex number."""


class GridSnake(gym.Env):
    """The reward is 1 for each food. The channels show the head, the whole snake, and the food."""

    observation_space = gym.spaces.Box(0, 1, (3, BOARD_SIZE, BOARD_SIZE))
    action_space = gym.spaces.Discrete(3)
    action_names = ("ahead", "left", "right")
    metadata = {"render_modes": ["rgb_array"], "render_fps": 12}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.body_cells = deque([(3, 5), (4, 5), (5, 5)])  # From the tail to the head.
        self.heading = 1 + 0j
        self.steps_without_food = 0
        self.board = np.zeros((3, BOARD_SIZE, BOARD_SIZE), np.float32)
        self.board[BODY, 3:6, 5] = 1
        self.board[HEAD, 5, 5] = 1
        self.spawn_food()
        return self.board.copy(), {}

    def spawn_food(self):
        free_cells = np.flatnonzero(self.board[BODY] == 0)
        if len(free_cells):
            self.board[FOOD].flat[self.np_random.choice(free_cells)] = 1

    def step(self, action):
        board = self.board
        self.heading *= ROTATIONS[action]
        row, column = self.body_cells[-1]
        new_head = row + int(self.heading.real), column + int(self.heading.imag)
        if min(new_head) < 0 or max(new_head) >= BOARD_SIZE or board[BODY][new_head]:
            return board.copy(), 0.0, True, False, {}
        self.body_cells.append(new_head)
        board[HEAD, row, column] = 0
        board[HEAD][new_head] = 1
        board[BODY][new_head] = 1
        reward = float(board[FOOD][new_head])
        if reward:
            board[FOOD][new_head] = 0
            self.steps_without_food = 0
            self.spawn_food()
        else:
            board[BODY][self.body_cells.popleft()] = 0
            self.steps_without_food += 1
        truncated = self.steps_without_food > MAX_STEPS_WITHOUT_FOOD
        return board.copy(), reward, False, truncated, {}

    def render(self):
        # What each channel subtracts from white.
        absorptions = np.array([[0, 80, 50], [255, 97, 140], [42, 161, 255]])
        image = 255 - np.tensordot(self.board, absorptions, (0, 0))
        return image.astype(np.uint8).repeat(24, axis=0).repeat(24, axis=1)
