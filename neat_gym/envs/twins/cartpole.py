"""The twin of CartPole: a pole hinged on a cart, by the equations of Barto, Sutton and Anderson."""

import math

import numpy as np

from neat_gym.envs.twin import Lanes, Rows, Twin

GRAVITY = 9.8
FORCE = 10.0
TIME_STEP = 0.02
POLE_MASS = 0.1
TOTAL_MASS = 1.1
HALF_LENGTH = 0.5
MAX_POSITION = 2.4
MAX_ANGLE = 12 * 2 * math.pi / 360


def step_cartpole(state: Rows, action: Rows, observation: Rows) -> tuple[Lanes, Lanes]:
    """Take one explicit Euler step. `action[0]` is 0 to push left, or 1 to push right."""
    position = state[0]
    velocity = state[1]
    angle = state[2]
    angular_velocity = state[3]
    sin = np.sin(angle)
    cos = np.cos(angle)
    coupling = POLE_MASS * HALF_LENGTH / TOTAL_MASS
    direction = 2 * action[0] - 1
    force_per_mass = direction * (FORCE / TOTAL_MASS) + coupling * angular_velocity**2 * sin
    effective_length = HALF_LENGTH * 4 / 3 - coupling * cos**2
    angular_acceleration = (GRAVITY * sin - cos * force_per_mass) / effective_length
    acceleration = force_per_mass - coupling * angular_acceleration * cos

    state[0] = position + TIME_STEP * velocity
    state[1] = velocity + TIME_STEP * acceleration
    state[2] = angle + TIME_STEP * angular_velocity
    state[3] = angular_velocity + TIME_STEP * angular_acceleration
    for index in range(4):
        observation[index] = state[index]
    return 1.0, (abs(state[0]) > MAX_POSITION) | (abs(state[2]) > MAX_ANGLE)


CART_POLE = Twin(
    step_cartpole,
    low=(-2.6, -3, -0.23, -3),
    high=(2.6, 3, 0.23, 3),
    constants={
        "gravity": GRAVITY,
        "force_mag": FORCE,
        "tau": TIME_STEP,
        "masspole": POLE_MASS,
        "total_mass": TOTAL_MASS,
        "length": HALF_LENGTH,
        "polemass_length": POLE_MASS * HALF_LENGTH,
        "x_threshold": MAX_POSITION,
        "theta_threshold_radians": MAX_ANGLE,
        "kinematics_integrator": "euler",
    },
)
