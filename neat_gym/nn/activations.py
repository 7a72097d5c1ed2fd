"""Activation functions and their derivatives, for use in kernels."""

from functools import partial

import numpy as np

from neat_gym.activations.formula import TEST_INPUTS, Formula, evaluate_formula
from neat_gym.activations.registry import (
    INLINED,
    MAX_ACTIVATIONS,
    get_activation_code,
    get_registered_formula,
)
from neat_gym.activations.tracing import trace_function
from neat_gym.nn.formula_interpreter import (
    DERIVATIVE_OFFSET,
    evaluate_installed_formula,
    install_formula,
)
from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Lanes

IDENTITY, TANH, SIGMOID, STEEP_SIGMOID, RELU, SINE, GAUSSIAN, ABS = range(len(INLINED))

MEMORY = MAX_ACTIVATIONS
"""The activation code of a memory node, which stores a value for the next time step."""
MEMORY_LIMIT = 1e6
"""Memory nodes clip to this magnitude, so that a recurrent loop cannot overflow."""


def is_inlined(activation: int) -> bool:
    """Return whether kernels compute the code `activation` without the formula interpreter."""
    return activation <= ABS or activation == MEMORY


def install_activations(codes: np.ndarray) -> None:
    """Make each activation in `codes`, which may repeat, available to kernels."""
    for code in np.bincount(codes).nonzero()[0].tolist():
        if not is_inlined(code):
            install_formula(code)


def get_formula(activation: int) -> Formula:
    """Return the formula of any activation code, inlined or registered."""
    if is_inlined(activation):
        return trace_function(partial(activate, activation))
    return get_registered_formula(activation)


def has_unit_range(name: str) -> bool:
    """Return whether the activation `name` is non-negative, so that its range is [0, 1].

    The working range of any other activation is taken to be [-1, 1].
    """
    outputs = evaluate_formula(get_formula(get_activation_code(name)), TEST_INPUTS)
    return not np.any(outputs < 0)


@helper
def activate(activation: int, x: Lanes) -> Lanes:
    """Apply the activation function with the code `activation` to the net input `x`."""
    if activation == IDENTITY:
        return x
    if activation == TANH:
        return np.tanh(x)
    if activation == SIGMOID:
        return 0.5 + 0.5 * np.tanh(0.5 * x)
    if activation == STEEP_SIGMOID:
        return 0.5 + 0.5 * np.tanh(0.5 * 4.9 * x)
    if activation == RELU:
        return np.maximum(x, 0.0)
    if activation == SINE:
        return np.sin(x)
    if activation == GAUSSIAN:
        return np.exp(-x * x)
    if activation == ABS:
        return abs(x)
    if activation == MEMORY:
        return np.clip(x, -MEMORY_LIMIT, MEMORY_LIMIT)
    return evaluate_installed_formula(activation, x)


@helper
def needs_input(activation: int) -> bool:
    """Return whether the derivative of `activation` needs the net input as well as the output."""
    return activation >= SINE


@helper
def compute_derivative(activation: int, x: Lanes, y: Lanes) -> Lanes:
    """Return dy/dx at `y = activate(activation, x)`. `x` is read only if `needs_input`."""
    if activation == IDENTITY:
        return 1.0
    if activation == TANH:
        return 1 - y * y
    if activation == SIGMOID:
        return y * (1 - y)
    if activation == STEEP_SIGMOID:
        return 4.9 * y * (1 - y)
    if activation == RELU:
        return y > 0
    if activation == SINE:
        return np.cos(x)
    if activation == GAUSSIAN:
        return -2 * x * y
    if activation == ABS:
        return (x > 0) - (x < 0)
    if activation == MEMORY:
        return abs(x) < MEMORY_LIMIT
    return evaluate_installed_formula(activation + DERIVATIVE_OFFSET, x)
