"""The hard maze of Lehman and Stanley (2011), as a `CompiledEnv`.

Heading for the goal leads into a dead end, so it takes novelty search:

neat-gym train --env envs/hard_maze.py:HardMaze --target -5 --set selection=novelty \\
    --behaviour envs/hard_maze.py:final_position
"""

import math

import numpy as np
from gymnasium.spaces import Box
from PIL import Image, ImageDraw

from neat_gym import CompiledEnv

WALLS = np.array(
    [
        (5, 5, 200, 5),
        (200, 5, 200, 200),
        (200, 200, 5, 200),
        (5, 200, 5, 5),
        (5, 49, 57, 53),
        (56, 54, 56, 157),
        (57, 106, 158, 162),
        (77, 200, 108, 164),
        (5, 80, 33, 121),
        (200, 146, 87, 91),
        (56, 55, 133, 30),
    ],
    float,
)
"""Each row is a segment: x and y of its start, then of its end."""
RAYS = np.exp(1j * np.radians([-90, -45, 0, 45, 90, 180]))
"""The directions of the rangefinders relative to the heading, as complex numbers."""
SENSOR_RANGE = 100.0
ROBOT_RADIUS = 8.0
GOAL_X = 31.0
GOAL_Y = 20.0
GOAL_RADIUS = 5.0


def final_position(episode):
    """Return the behaviour descriptor for novelty search."""
    return episode.infos[-1]["x"], episode.infos[-1]["y"]


class HardMaze(CompiledEnv):
    """A robot has 400 steps to come within 5 of the goal. The last reward is minus its distance.

    It observes the walls along six rays, and which quadrant around it holds the goal. Its actions
    are added to its turn rate and to its speed. A move that would touch a wall is not made.
    """

    observation_space = Box(0, 1, (10,))
    action_space = Box(-0.5, 0.5, (2,))
    observation_names = (
        *(f"wall at {angle}°" for angle in (-90, -45, 0, 45, 90, 180)),
        *(f"goal at {angle}°" for angle in (0, 90, 180, 270)),
    )
    action_names = ("turn", "speed up")
    info_fields = ("x", "y")
    deterministic = True
    longest_episode = 400

    x = 36.0
    y = 184.0
    heading = 0.0  # In degrees.
    turn_rate = 0.0
    speed = 0.0
    step_count = 0

    def advance(self, action, rng):
        self.turn_rate = min(max(self.turn_rate + float(action[0]), -3.0), 3.0)
        self.speed = min(max(self.speed + float(action[1]), -3.0), 3.0)
        x = self.x + self.speed * math.cos(math.radians(self.heading))
        y = self.y + self.speed * math.sin(math.radians(self.heading))
        if not is_touching_wall(x, y):
            self.x = x
            self.y = y
        self.heading = (self.heading + self.turn_rate) % 360
        self.step_count += 1
        distance = math.sqrt((GOAL_X - self.x) ** 2 + (GOAL_Y - self.y) ** 2)
        terminated = distance < GOAL_RADIUS
        truncated = self.step_count >= self.longest_episode
        reward = -distance if terminated or truncated else 0.0
        return reward, terminated, truncated

    def observe(self, observation):
        angle = math.radians(self.heading)
        direction = complex(math.cos(angle), math.sin(angle))
        for index in range(len(RAYS)):
            ray = RAYS[index] * direction
            observation[index] = cast_ray(self.x, self.y, ray) / SENSOR_RANGE
        goal = complex(GOAL_X - self.x, GOAL_Y - self.y) * direction.conjugate()
        if abs(goal.real) >= abs(goal.imag):
            observation[6 if goal.real >= 0 else 8] = 1
        else:
            observation[7 if goal.imag >= 0 else 9] = 1

    def render(self):
        image = Image.new("RGB", (410, 410), "white")
        draw = ImageDraw.Draw(image)
        for wall in WALLS:
            draw.line((2 * wall).tolist(), fill="black", width=3)
        center = 2 * complex(self.x, self.y)
        front = center + 2 * ROBOT_RADIUS * np.exp(1j * math.radians(self.heading))
        draw.circle([2 * GOAL_X, 2 * GOAL_Y], 2 * GOAL_RADIUS, fill="#009e73")
        draw.circle([center.real, center.imag], 2 * ROBOT_RADIUS, fill="#e69f00")
        draw.line([center.real, center.imag, front.real, front.imag], fill="black", width=2)
        return np.array(image)


def is_touching_wall(x, y):
    """Return whether a robot at (`x`, `y`) would overlap a wall."""
    for index in range(len(WALLS)):
        wall_x = WALLS[index, 2] - WALLS[index, 0]
        wall_y = WALLS[index, 3] - WALLS[index, 1]
        offset_x = x - WALLS[index, 0]
        offset_y = y - WALLS[index, 1]
        projection = (offset_x * wall_x + offset_y * wall_y) / (wall_x * wall_x + wall_y * wall_y)
        fraction = min(max(projection, 0.0), 1.0)
        squared_distance = (offset_x - fraction * wall_x) ** 2 + (offset_y - fraction * wall_y) ** 2
        if squared_distance < ROBOT_RADIUS**2:
            return True
    return False


def cast_ray(x, y, ray):
    """Return the distance from (`x`, `y`) to a wall along `ray`, up to `SENSOR_RANGE`."""
    min_distance = SENSOR_RANGE
    for index in range(len(WALLS)):
        wall_x = WALLS[index, 2] - WALLS[index, 0]
        wall_y = WALLS[index, 3] - WALLS[index, 1]
        offset_x = WALLS[index, 0] - x
        offset_y = WALLS[index, 1] - y
        # The ray's line crosses the wall at the fraction `numerator / determinant` of its length.
        determinant = ray.real * wall_y - ray.imag * wall_x
        numerator = offset_x * ray.imag - offset_y * ray.real
        if determinant != 0 and 0 <= numerator * determinant <= determinant * determinant:
            distance = (offset_x * wall_y - offset_y * wall_x) / determinant
            if 0 <= distance < min_distance:
                min_distance = distance
    return min_distance
