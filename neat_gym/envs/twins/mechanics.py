"""Numerical helpers that the equations of several envs share."""

import math

import numpy as np

from neat_gym.envs.twin import Lanes, helper

RK4_STAGES = ((1 / 6, 0.5), (1 / 3, 0.5), (1 / 3, 1.0), (1 / 6, 0.0))
"""For each stage of the classic fourth-order Runge-Kutta method: the weight of its derivatives in
the result, and the offset of the next stage as a fraction of the time step."""


@helper
def wrap_angle(angle: Lanes) -> Lanes:
    """Wrap `angle`, in radians, into the range from -pi to pi."""
    return angle - math.tau * np.rint(angle * (1 / math.tau))
