"""The twin of Acrobot: two hinged links with a motor at the elbow, as in Sutton and Barto's book.

Both links have unit mass, length and inertia, and their centers of mass at half length.
"""

import math

import numpy as np

from neat_gym.envs.twin import Lanes, Rows, Twin, helper
from neat_gym.envs.twins.mechanics import RK4_STAGES, wrap_angle

GRAVITY = 9.8
TIME_STEP = 0.2
MAX_SHOULDER_VELOCITY = 4 * math.pi
MAX_ELBOW_VELOCITY = 9 * math.pi

Motion = tuple[Lanes, Lanes, Lanes, Lanes]
"""The angles of the shoulder and the elbow, then their angular velocities; or the derivatives of
these four."""


@helper
def _compute_derivatives(motion: Motion, torque: Lanes) -> Motion:
    """Return the time derivatives of `motion`, with `torque` on the elbow."""
    shoulder_angle, elbow_angle, shoulder_velocity, elbow_velocity = motion
    sin = np.sin(elbow_angle)
    cos = np.cos(elbow_angle)
    # The mass matrix is [[inertia, coupling], [coupling, 1.25]].
    inertia = 3.5 + cos
    coupling = 1.25 + 0.5 * cos
    outer_gravity_torque = 0.5 * GRAVITY * np.sin(shoulder_angle + elbow_angle)
    shoulder_load = (
        1.5 * GRAVITY * np.sin(shoulder_angle)
        + outer_gravity_torque
        - sin * elbow_velocity * (0.5 * elbow_velocity + shoulder_velocity)
    )
    elbow_torque = torque - outer_gravity_torque - 0.5 * sin * shoulder_velocity**2
    inverse_determinant = 1 / (1.25 * inertia - coupling**2)
    return (
        shoulder_velocity,
        elbow_velocity,
        -inverse_determinant * (1.25 * shoulder_load + coupling * elbow_torque),
        inverse_determinant * (coupling * shoulder_load + inertia * elbow_torque),
    )


@helper
def _extrapolate_motion(motion: Motion, derivatives: Motion, duration: float) -> Motion:
    return (
        motion[0] + duration * derivatives[0],
        motion[1] + duration * derivatives[1],
        motion[2] + duration * derivatives[2],
        motion[3] + duration * derivatives[3],
    )


def step_acrobot(state: Rows, action: Rows, observation: Rows) -> tuple[Lanes, Lanes]:
    """Take one RK4 step of `state`, a `Motion`. `action[0]` is 0, 1 or 2."""
    torque = action[0] - 1
    initial_motion = (state[0], state[1], state[2], state[3])
    motion = initial_motion
    stage_motion = initial_motion
    for weight, next_offset in RK4_STAGES:
        derivatives = _compute_derivatives(stage_motion, torque)
        motion = _extrapolate_motion(motion, derivatives, weight * TIME_STEP)
        stage_motion = _extrapolate_motion(initial_motion, derivatives, next_offset * TIME_STEP)

    shoulder_angle = wrap_angle(motion[0])
    elbow_angle = wrap_angle(motion[1])
    shoulder_velocity = np.clip(motion[2], -MAX_SHOULDER_VELOCITY, MAX_SHOULDER_VELOCITY)
    elbow_velocity = np.clip(motion[3], -MAX_ELBOW_VELOCITY, MAX_ELBOW_VELOCITY)
    state[0] = shoulder_angle
    state[1] = elbow_angle
    state[2] = shoulder_velocity
    state[3] = elbow_velocity
    observation[0] = np.cos(shoulder_angle)
    observation[1] = np.sin(shoulder_angle)
    observation[2] = np.cos(elbow_angle)
    observation[3] = np.sin(elbow_angle)
    observation[4] = shoulder_velocity
    observation[5] = elbow_velocity
    terminated = -np.cos(shoulder_angle) - np.cos(shoulder_angle + elbow_angle) > 1
    return terminated - 1.0, terminated


ACROBOT = Twin(
    step_acrobot,
    low=(-math.pi, -math.pi, -6, -10),
    high=(math.pi, math.pi, 6, 10),
    constants={
        "dt": TIME_STEP,
        "MAX_VEL_1": MAX_SHOULDER_VELOCITY,
        "MAX_VEL_2": MAX_ELBOW_VELOCITY,
        "AVAIL_TORQUE": [-1, 0, 1],
        "torque_noise_max": 0,
        "book_or_nips": "book",
        "LINK_LENGTH_1": 1.0,
        "LINK_MASS_1": 1.0,
        "LINK_MASS_2": 1.0,
        "LINK_MOI": 1.0,
        "LINK_COM_POS_1": 0.5,
        "LINK_COM_POS_2": 0.5,
    },
)
