"""Holding a drone's altitude: an unstable plant with noise, latency and an unknown mass.

neat-gym train --env envs.drone:Drone --timesteps 30e6 --baseline envs.drone:control_pd
"""

import numpy as np
from gymnasium.spaces import Box

from neat_gym import CompiledEnv

STEP_SECONDS = 0.02
EPISODE_STEPS = 400
GRAVITY = 9.81
DRAG = 0.2
MOTOR_RATE = 0.3
"""The fraction of the way to the commanded throttle that the motor goes in one step."""
NOMINAL_VOLTAGE = 12.0
HOVER_THROTTLE = 0.5
BUFFER_SIZE = 5


class Drone(CompiledEnv):
    """Each step costs the distance from the set point, plus the change in throttle."""

    observation_names = ("altitude error", "climb rate", "battery voltage", "temperature")
    action_names = ("throttle",)
    observation_space = Box(-50, 50, (4,))
    action_space = Box(0, 1, (1,))

    def start(self, rng):
        self.mass = rng.uniform(0.7, 1.3)
        self.latency_steps = rng.integers(2, BUFFER_SIZE)
        self.altitude = rng.uniform(-2, 2)
        self.voltage = rng.uniform(11, 12.6)
        self.temperature = rng.uniform(5, 35)  # It has no effect.
        self.climb_rate = 0.0
        self.measured_altitude = self.altitude
        self.measured_rate = 0.0
        self.motor = HOVER_THROTTLE
        self.last_command = HOVER_THROTTLE
        self.pending_commands = np.full(BUFFER_SIZE, HOVER_THROTTLE)
        self.step_index = 0

    def advance(self, action, rng):
        command = action[0]
        self.pending_commands[(self.step_index + self.latency_steps) % BUFFER_SIZE] = command
        due_command = self.pending_commands[self.step_index % BUFFER_SIZE]
        self.motor += MOTOR_RATE * (due_command - self.motor)
        relative_thrust = self.motor / HOVER_THROTTLE * self.voltage / NOMINAL_VOLTAGE
        gust = rng.normal(0, 0.5)
        acceleration = GRAVITY * (relative_thrust / self.mass - 1) - DRAG * self.climb_rate + gust
        self.climb_rate += STEP_SECONDS * acceleration
        self.altitude += STEP_SECONDS * self.climb_rate
        self.measured_altitude = self.altitude + rng.normal(0, 0.05)
        self.measured_rate = self.climb_rate + rng.normal(0, 0.1)

        cost = abs(self.altitude) + abs(command - self.last_command)
        self.last_command = command
        self.step_index += 1
        return -cost, False, self.step_index == EPISODE_STEPS

    def observe(self, observation):
        observation[0] = self.measured_altitude
        observation[1] = self.measured_rate
        observation[2] = self.voltage
        observation[3] = self.temperature


def control_pd(observation):
    """Return the throttle of a hand-tuned PD controller."""
    throttle = HOVER_THROTTLE - 0.8 * observation[0] - 0.3 * observation[1]
    return np.clip([throttle], 0, 1).astype(np.float32)


class PidController:
    """A PID controller with a low-pass filter on its output. Nelder-Mead tuned the defaults."""

    def __init__(self, gains=(0.62, 0.76, 0.28), max_integrated_error=0.15, filter_rate=0.4):
        self.filter_rate = filter_rate
        self.gains = np.array(gains)
        self.max_integrated_error = max_integrated_error
        self.reset()

    def reset(self):
        self.integral = 0.0
        self.throttle = HOVER_THROTTLE

    def __call__(self, observation):
        error, climb_rate = observation[:2]
        limit = self.max_integrated_error  # This prevents windup during the first approach.
        self.integral += STEP_SECONDS * np.clip(error, -limit, limit)
        demand = HOVER_THROTTLE - self.gains @ (error, self.integral, climb_rate)
        self.throttle += self.filter_rate * (np.clip(demand, 0, 1) - self.throttle)
        return np.float32([self.throttle])
