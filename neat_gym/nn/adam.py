"""The Adam update rule (Kingma and Ba, 2015), for scalars or `Lanes`."""

import numpy as np

from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Lanes

BETA1 = 0.9
BETA2 = 0.999
EPSILON = 1e-8


@helper
def compute_bias_corrections(step_count: int) -> tuple[float, float]:
    """Return the bias-correction factors of the two moments. `step_count` starts at 1."""
    return 1 / (1 - BETA1**step_count), 1 / (1 - BETA2**step_count)


@helper
def compute_adam_step(
    gradient: Lanes,
    first_moment: Lanes,
    second_moment: Lanes,
    bias_corrections: tuple[float, float],
) -> tuple[Lanes, Lanes, Lanes]:
    """Return the step, the updated `first_moment` and the updated `second_moment`.

    The caller subtracts the step, times the learning rate, from the parameter.
    """
    first_moment = first_moment + (1 - BETA1) * (gradient - first_moment)
    second_moment = second_moment + (1 - BETA2) * (gradient * gradient - second_moment)
    numerator = bias_corrections[0] * first_moment
    denominator = np.sqrt(bias_corrections[1] * second_moment) + EPSILON
    return numerator / denominator, first_moment, second_moment
