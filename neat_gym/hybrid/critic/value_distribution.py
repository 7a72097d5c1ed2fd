"""Q-values as categorical distributions over a fixed support, trained by cross-entropy.

A Q-network's first outputs are the logits of the support's bins. Each option of each discrete
action has one further output. The sum of the selected options' outputs, times a bin's value, is
added to that bin's logit. This exponential tilt shifts the mean by about its product with the
variance, and costs one output per option, where a distribution for each would cost one per bin.

All arrays but `support` have the shape (rows, LANES).
"""

import numpy as np

from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Lanes, view_rows

TARGET_STD_IN_BINS = 0.75
"""The width of the Gaussian around a scalar target, as in HL-Gauss (Farebrother et al., 2024)."""
_MIN_EXPONENT = -25.0
"""Smaller probabilities would give subnormal gradients, which are slow."""


@helper
def compute_q_value(outputs: np.ndarray, options: np.ndarray, support: np.ndarray) -> Lanes:
    """Replace the logits in `outputs` by the probabilities of the bins, and return their mean.

    `options` is 1 for each selected option, and 0 for the others.
    """
    rows = view_rows(outputs)
    tilt = rows[0] * 0
    for option in range(len(options)):
        tilt += view_rows(options)[option] * rows[len(support) + option]
    max_logit = rows[0] + tilt * support[0]
    for index in range(len(support)):
        rows[index] += tilt * support[index]
        max_logit = np.maximum(max_logit, rows[index])
    total = 0.0
    for index in range(len(support)):
        rows[index] = np.exp(np.maximum(rows[index] - max_logit, _MIN_EXPONENT))
        total = total + rows[index]
    inverse_total = 1 / total
    mean = 0.0
    for index in range(len(support)):
        rows[index] *= inverse_total
        mean = mean + rows[index] * support[index]
    return mean


@helper
def compute_variance(probabilities: np.ndarray, mean: Lanes, support: np.ndarray) -> Lanes:
    variance = 0.0
    for index in range(len(support)):
        deviation = support[index] - mean
        variance = variance + view_rows(probabilities)[index] * deviation * deviation
    return variance


@helper
def set_loss_gradients(
    probabilities: np.ndarray, target: Lanes, support: np.ndarray, out: np.ndarray
) -> None:
    """Write the logits' gradients of the cross-entropy from a Gaussian around `target`."""
    gradients = view_rows(out)
    inverse_std = 1 / (TARGET_STD_IN_BINS * (support[1] - support[0]))
    target = np.clip(target, support[0], support[-1])
    total = 0.0
    for index in range(len(support)):
        deviation = (support[index] - target) * inverse_std
        gradients[index] = np.exp(np.maximum(-0.5 * deviation * deviation, _MIN_EXPONENT))
        total = total + gradients[index]
    inverse_total = 1 / total
    for index in range(len(support)):
        gradients[index] = view_rows(probabilities)[index] - gradients[index] * inverse_total


@helper
def set_mean_gradients(
    probabilities: np.ndarray, mean: Lanes, weight: Lanes, support: np.ndarray, out: np.ndarray
) -> None:
    """Write the logits' gradients of `weight` times the distribution's `mean`."""
    for index in range(len(support)):
        view_rows(out)[index] = weight * view_rows(probabilities)[index] * (support[index] - mean)


@helper
def set_option_gradients(options: np.ndarray, support: np.ndarray, gradients: np.ndarray) -> None:
    """Complete the outputs' `gradients`, whose first rows are those of the tilted logits."""
    rows = view_rows(gradients)
    tilt_gradient = 0.0
    for index in range(len(support)):
        tilt_gradient = tilt_gradient + rows[index] * support[index]
    for option in range(len(options)):
        rows[len(support) + option] = view_rows(options)[option] * tilt_gradient
