"""A custom env: first as plain Gymnasium, then with a compiled twin.

python envs/boat.py                       # check the twin, and train on both
neat-gym train --env envs/boat.py:FastBoat --set max_episode_steps=200
"""

import time

import gymnasium as gym
import numpy as np

from neat_gym import NeatAgent, check_twin
from neat_gym.envs.twin import Twin

TIME_STEP = 0.1
DRAG = 0.3
CURRENT = 0.4
GOAL_RADIUS = 0.3


class Boat(gym.Env):
    """Steer to the buoy at (0, 0) across a current, with a throttle and a rudder."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (5,))
    action_space = gym.spaces.Box(-1, 1, (2,))
    observation_names = ("buoy ahead", "buoy to the left", "speed", "heading cos", "heading sin")
    action_names = ("throttle", "rudder")

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform([-5, -5, -np.pi, 0], [5, 5, np.pi, 0])
        return self.get_observation(), {}

    def step(self, action):
        x, y, heading, speed = self.state
        speed += TIME_STEP * (action[0] - DRAG * speed)
        heading += TIME_STEP * action[1] * speed
        x += TIME_STEP * (speed * np.cos(heading) + CURRENT)
        y += TIME_STEP * speed * np.sin(heading)
        self.state = np.array([x, y, heading, speed])
        distance = np.hypot(x, y)
        terminated = bool(distance < GOAL_RADIUS)
        return self.get_observation(), -TIME_STEP * distance, terminated, False, {}

    def get_observation(self):
        x, y, heading, speed = self.state
        cos = np.cos(heading)
        sin = np.sin(heading)
        return np.float32([-x * cos - y * sin, x * sin - y * cos, speed, cos, sin])


def step_boats(state, action, observation):
    """Do `Boat.step` for many episodes at once: each `state[i]` holds a value for each episode."""
    speed = state[3] + TIME_STEP * (action[0] - DRAG * state[3])
    heading = state[2] + TIME_STEP * action[1] * speed
    cos = np.cos(heading)
    sin = np.sin(heading)
    x = state[0] + TIME_STEP * (speed * cos + CURRENT)
    y = state[1] + TIME_STEP * speed * sin
    state[0] = x
    state[1] = y
    state[2] = heading
    state[3] = speed
    observation[0] = -x * cos - y * sin
    observation[1] = x * sin - y * cos
    observation[2] = speed
    observation[3] = cos
    observation[4] = sin
    distance = np.sqrt(x**2 + y**2)
    return -TIME_STEP * distance, distance < GOAL_RADIUS


class FastBoat(Boat):
    def compiled_twin(self):
        return Twin(step_boats, low=[-9, -9, -9, -3], high=[9, 9, 9, 3])


def measure_step_rate(env, generations):
    """Train on `env` for `generations`, and print and return the env steps per second."""
    agent = NeatAgent(env, seed=0, max_episode_steps=200, population_size=100, episodes=16)
    agent.learn(generations=1)  # Compilation is not timed.
    start_steps = agent.num_timesteps
    start_time = time.perf_counter()
    agent.learn(generations=generations)
    rate = (agent.num_timesteps - start_steps) / (time.perf_counter() - start_time)
    print(f"{agent.rollout}: {rate:,.0f} steps a second, score {agent.evaluate().mean:.1f}")
    return rate


if __name__ == "__main__":
    check_twin(FastBoat)
    speedup = measure_step_rate(FastBoat, generations=100) / measure_step_rate(Boat, generations=1)
    print(f"{speedup:,.0f} times faster")
