"""Snake as a `CompiledEnv`.

neat-gym train --env envs/snake.py:Snake --time-limit 60
"""

import numpy as np
from gymnasium.spaces import Box, Discrete

from neat_gym import CompiledEnv

RAYS = (1, 0), (1, 1), (0, 1), (-1, 1), (-1, -1), (0, -1), (1, -1)
"""The direction of each sensor, as cells ahead and cells to the left."""


class Snake(CompiledEnv):
    """The reward is 1 for each food.

    The snake observes the inverse distance to a wall or its body along 7 rays, and on which sides
    the food is.
    """

    observation_space = Box(0, 1, (11,))
    action_space = Discrete(3)
    observation_names = (
        *("ahead", "ahead left", "left", "behind left", "behind right", "right", "ahead right"),
        *("food ahead", "food behind", "food left", "food right"),
    )
    action_names = ("straight", "left", "right")
    metadata = {"render_modes": ["rgb_array"], "render_fps": 15}  # noqa: RUF012

    size = 10
    max_steps_without_food = 100

    def start(self, rng):
        middle = self.size // 2
        self.head = middle, middle
        self.heading = 1, 0
        self.length = 3
        self.time = 3
        self.steps_without_food = 0
        # When the head was last in each cell. Its last `length` cells are the body.
        self.visit_times = np.zeros((self.size, self.size), np.int64)
        self.visit_times[middle - 2 : middle + 1, middle] = 1, 2, 3
        self.spawn_food(rng)

    def spawn_food(self, rng):
        self.food = self.head
        while self.is_blocked(*self.food):
            self.food = rng.integers(self.size), rng.integers(self.size)

    def is_blocked(self, x, y):
        is_inside = 0 <= x < self.size and 0 <= y < self.size
        return not is_inside or self.visit_times[x, y] > self.time - self.length

    def advance(self, action, rng):
        dx, dy = self.heading
        self.heading = ((dx, dy), (-dy, dx), (dy, -dx))[action]
        x = self.head[0] + self.heading[0]
        y = self.head[1] + self.heading[1]
        if self.is_blocked(x, y):
            return 0.0, True, False
        self.head = x, y
        self.time += 1
        self.steps_without_food += 1
        self.visit_times[x, y] = self.time
        if self.head != self.food:
            return 0.0, False, self.steps_without_food > self.max_steps_without_food
        self.length += 1
        self.steps_without_food = 0
        if self.length == self.size**2:
            return 1.0, True, False
        self.spawn_food(rng)
        return 1.0, False, False

    def observe(self, observation):
        x, y = self.head
        dx, dy = self.heading
        for index, (ahead, left) in enumerate(RAYS):
            ray_x = ahead * dx - left * dy
            ray_y = ahead * dy + left * dx
            distance = 1
            while not self.is_blocked(x + ray_x * distance, y + ray_y * distance):
                distance += 1
            observation[index] = 1 / distance
        offset_x = self.food[0] - x
        offset_y = self.food[1] - y
        food_ahead = offset_x * dx + offset_y * dy
        food_left = offset_y * dx - offset_x * dy
        observation[7:] = food_ahead > 0, food_ahead < 0, food_left > 0, food_left < 0

    def render(self):
        relative_ages = ((self.time - self.visit_times) / self.length)[:, :, None]
        colors = np.where(relative_ages < 1, (0, 80, 140) + relative_ages * (120, 120, 100), 245)
        colors[self.food] = 213, 94, 0
        return np.rot90(colors).astype(np.uint8).repeat(24, axis=0).repeat(24, axis=1)
