"""Flappy Bird as a `CompiledEnv`.

neat-gym train --env envs/flappy.py:Flappy --generations 100
"""

import numpy as np
from gymnasium.spaces import Box, Discrete
from PIL import Image, ImageDraw

from neat_gym import CompiledEnv


class Flappy(CompiledEnv):
    """Fly through the gaps in the pipes. The reward is 1 for each step, for up to 5,000."""

    observation_space = Box(-10, 10, (4,))
    action_space = Discrete(2)
    observation_names = ("height", "speed", "distance to the pipe", "gap above")
    action_names = ("glide", "flap")

    # Parameters. Keywords override them, as in `Flappy(gravity=0.005)`.
    gravity = 0.003
    lift = 0.025
    gap_radius = 0.11
    max_steps = 5000

    # The state at the start of an episode.
    y = 0.5
    velocity = 0.0
    pipe_x = 0.0
    gap_y = 0.0
    step_count = 0

    def start(self, rng):
        self.spawn_pipe(rng)

    def spawn_pipe(self, rng):
        self.pipe_x = 1.0
        self.gap_y = rng.uniform(0.25, 0.75)

    def advance(self, action, rng):
        self.velocity = self.lift if action == 1 else self.velocity - self.gravity
        self.y += self.velocity
        self.pipe_x -= 0.02
        self.step_count += 1
        has_hit_pipe = self.pipe_x < 0.15 and abs(self.y - self.gap_y) > self.gap_radius
        if self.pipe_x < 0:
            self.spawn_pipe(rng)
        terminated = has_hit_pipe or not 0 < self.y < 1
        return 1.0, terminated, self.step_count >= self.max_steps

    def observe(self, observation):
        observation[:] = self.y, self.velocity, self.pipe_x, self.gap_y - self.y

    def render(self):
        image = Image.new("RGB", (320, 240), "#cfe9f7")
        draw = ImageDraw.Draw(image)
        pipe_left = 30 + 280 * self.pipe_x
        gap_center = 240 * (1 - self.gap_y)
        gap_radius = 240 * self.gap_radius + 7
        draw.rectangle([pipe_left, -99, pipe_left + 28, gap_center - gap_radius], fill="#009e73")
        draw.rectangle([pipe_left, gap_center + gap_radius, pipe_left + 28, 339], fill="#009e73")
        draw.circle([65, 240 * (1 - self.y)], 7, fill="#e69f00", outline="black")
        return np.array(image)
