"""The twins of the two mountain cars, which must rock back and forth to leave a valley."""

import numpy as np

from neat_gym.envs.twin import Lanes, Rows, Twin, helper

MIN_POSITION = -1.2
MAX_POSITION = 0.6
MAX_SPEED = 0.07
GRAVITY = 0.0025
DISCRETE_GOAL_POSITION = 0.5
DISCRETE_FORCE = 0.001
CONTINUOUS_GOAL_POSITION = 0.45
CONTINUOUS_FORCE = 0.0015


@helper
def _move_car(state: Rows, observation: Rows, force: Lanes) -> None:
    """Update `state` and `observation`, which both hold the position and the velocity."""
    velocity = np.clip(state[1] + force - GRAVITY * np.cos(3 * state[0]), -MAX_SPEED, MAX_SPEED)
    position = np.clip(state[0] + velocity, MIN_POSITION, MAX_POSITION)
    velocity = np.where((position <= MIN_POSITION) & (velocity < 0), 0.0, velocity)
    state[0] = position
    state[1] = velocity
    observation[0] = position
    observation[1] = velocity


@helper
def _has_reached_goal(state: Rows, goal_position: float) -> Lanes:
    return (state[0] >= goal_position) & (state[1] >= 0)


def step_discrete_car(state: Rows, action: Rows, observation: Rows) -> tuple[Lanes, Lanes]:
    """Take one step. `action[0]` is 0, 1 or 2, for left, coasting and right."""
    _move_car(state, observation, (action[0] - 1) * DISCRETE_FORCE)
    return -1.0, _has_reached_goal(state, DISCRETE_GOAL_POSITION)


def step_continuous_car(state: Rows, action: Rows, observation: Rows) -> tuple[Lanes, Lanes]:
    """Take one step. `action[0]` is the throttle, from -1 to 1."""
    _move_car(state, observation, action[0] * CONTINUOUS_FORCE)
    terminated = _has_reached_goal(state, CONTINUOUS_GOAL_POSITION)
    return 100 * terminated - 0.1 * action[0] ** 2, terminated


_SHARED_CONSTANTS = {
    "min_position": MIN_POSITION,
    "max_position": MAX_POSITION,
    "max_speed": MAX_SPEED,
    "goal_velocity": 0,
}

MOUNTAIN_CAR = Twin(
    step_discrete_car,
    low=(MIN_POSITION, -MAX_SPEED),
    high=(MAX_POSITION, MAX_SPEED),
    constants={
        **_SHARED_CONSTANTS,
        "goal_position": DISCRETE_GOAL_POSITION,
        "force": DISCRETE_FORCE,
        "gravity": GRAVITY,
    },
)
CONTINUOUS_MOUNTAIN_CAR = Twin(
    step_continuous_car,
    low=(MIN_POSITION, -MAX_SPEED),
    high=(MAX_POSITION, MAX_SPEED),
    constants={
        **_SHARED_CONSTANTS,
        "goal_position": CONTINUOUS_GOAL_POSITION,
        "power": CONTINUOUS_FORCE,
        "min_action": -1.0,
        "max_action": 1.0,
    },
)
