"""Adam, Polyak averaging and the constraints on weights, on a parameter array.

A parameter array has the shape (`PART_COUNT`, rows, LANES). Its parts are the weights, their moving
average, and Adam's two moments. A part holds the layers in turn, in the layout of `matmul.py`.
"""

import numpy as np

from neat_gym.nn.adam import compute_adam_step, compute_bias_corrections
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, allocate_lanes, view_rows

PART_COUNT = 4
WEIGHTS, AVERAGE, FIRST_MOMENT, SECOND_MOMENT = range(PART_COUNT)
_SUBNORMAL_GUARD = 1e-15
"""Added in each update, so that no value decays into the subnormal range, which is slow."""


def create_parameters(weights: np.ndarray) -> np.ndarray:
    """Return a parameter array that starts at `weights`, of shape (rows, LANES)."""
    parameters = allocate_lanes(PART_COUNT, len(weights))
    parameters[[WEIGHTS, AVERAGE]] = weights
    return parameters


def copy_aligned(array: np.ndarray) -> np.ndarray:
    """Return a float32 copy of `array`, of shape (..., LANES), that is aligned to a cache line."""
    copy = allocate_lanes(*array.shape[:-1])
    copy[:] = array
    return copy


@kernel
def apply_adam(
    parameters: np.ndarray, gradients: np.ndarray, step_count: int, learning_rate: float
) -> None:
    """Take Adam's step number `step_count`, which starts at 1."""
    weights = view_rows(parameters[WEIGHTS])
    first_moments = view_rows(parameters[FIRST_MOMENT])
    second_moments = view_rows(parameters[SECOND_MOMENT])
    bias_corrections = compute_bias_corrections(step_count)
    for row in range(gradients.size // LANES):
        gradient = view_rows(gradients)[row] + _SUBNORMAL_GUARD
        direction, first_moments[row], second_moments[row] = compute_adam_step(
            gradient, first_moments[row], second_moments[row], bias_corrections
        )
        weights[row] -= learning_rate * direction


@kernel
def apply_polyak_update(parameters: np.ndarray, tau: float, snapshot: np.ndarray) -> None:
    """Move the average toward the weights by the fraction `tau`, and copy both to `snapshot`."""
    weights = view_rows(parameters[WEIGHTS])
    average = view_rows(parameters[AVERAGE])
    for row in range(parameters.shape[1]):
        average[row] += tau * (weights[row] - average[row]) + _SUBNORMAL_GUARD
        view_rows(snapshot[WEIGHTS])[row] = weights[row]
        view_rows(snapshot[AVERAGE])[row] = average[row]


@helper
def normalize_weights(weights: np.ndarray, input_count: int, unit_count: int) -> None:
    """Scale the incoming weights of each unit to length 1, in the layer that starts `weights`."""
    for tile in range(unit_count // LANES):
        rows = view_rows(weights) + tile * input_count
        square_sum = _SUBNORMAL_GUARD
        for index in range(input_count):
            square_sum = square_sum + rows[index] * rows[index]
        scale = 1 / np.sqrt(square_sum)
        for index in range(input_count):
            rows[index] *= scale


@kernel
def apply_group_lasso(
    weights: np.ndarray,
    input_count: int,
    unit_count: int,
    input_range: tuple[int, int],
    shrinkage: float,
) -> None:
    """Reduce the RMS of each input's outgoing weights by `shrinkage`, but not below 0.

    This applies to `input_range`, as (start, stop), of the layer that starts `weights`.
    """
    for index in range(input_range[0], input_range[1]):
        rows = view_rows(weights) + index
        square_sums = rows[0] * 0
        for tile in range(unit_count // LANES):
            square_sums += rows[tile * input_count] * rows[tile * input_count]
        rms = np.sqrt(np.sum(square_sums) / unit_count)
        scale = 1 - shrinkage / rms if rms > shrinkage else 0.0
        for tile in range(unit_count // LANES):
            rows[tile * input_count] *= scale
