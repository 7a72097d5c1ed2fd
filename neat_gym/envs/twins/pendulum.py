"""The twin of Pendulum: a rod of unit mass and length, to be swung up by a weak motor."""

import numpy as np

from neat_gym.envs.twin import Lanes, Rows, Twin
from neat_gym.envs.twins.mechanics import wrap_angle

GRAVITY = 10.0
TIME_STEP = 0.05
MAX_SPEED = 8.0
MAX_TORQUE = 2.0


def step_pendulum(state: Rows, action: Rows, observation: Rows) -> tuple[Lanes, Lanes]:
    """Take one semi-implicit Euler step. `state` holds the angle and the angular velocity."""
    angle = state[0]
    velocity = state[1]
    torque = action[0]
    cost = wrap_angle(angle) ** 2 + 0.1 * velocity**2 + 0.001 * torque**2
    acceleration = 1.5 * GRAVITY * np.sin(angle) + 3 * torque
    velocity = np.clip(velocity + TIME_STEP * acceleration, -MAX_SPEED, MAX_SPEED)
    angle = angle + TIME_STEP * velocity

    state[0] = angle
    state[1] = velocity
    observation[0] = np.cos(angle)
    observation[1] = np.sin(angle)
    observation[2] = velocity
    return -cost, False


PENDULUM = Twin(
    step_pendulum,
    low=(-10, -MAX_SPEED),
    high=(10, MAX_SPEED),
    constants={
        "g": GRAVITY,
        "dt": TIME_STEP,
        "max_speed": MAX_SPEED,
        "max_torque": MAX_TORQUE,
        "m": 1.0,
        "l": 1.0,
    },
)
