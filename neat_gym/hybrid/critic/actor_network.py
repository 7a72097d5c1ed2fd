"""The actor as dense matrices: two hidden layers, and direct links from inputs to outputs.

It has no normalization, so `actor_genome.py` can convert it to a genome. The outputs are the
genome's, followed by one that sets the noise of each continuous action.

A group's values are the second hidden layer, the inputs and the first hidden layer, in that order,
so the output layer reads one contiguous range. The last input and the last unit of the first layer
are constant, and act as biases.
"""

from typing import NamedTuple

import numpy as np

from neat_gym.hybrid.critic.matmul import (
    compute_weight_gradients,
    count_weight_rows,
    multiply_backward,
    multiply_forward,
    to_tiles,
)
from neat_gym.hybrid.critic.optimizer import apply_group_lasso
from neat_gym.hybrid.critic.q_network import BatchGradients
from neat_gym.nn.activations import activate, compute_derivative
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import allocate_lanes, view_rows


class ActorShape(NamedTuple):
    """The architecture of an actor. The counts of inputs and outputs include padding."""

    observation_size: int
    input_count: int
    hidden_count: int
    """Per layer. With 0, the actor is linear."""
    output_count: int
    has_biases: bool
    activations: np.ndarray
    """(hidden units,): the activation code of that unit in both layers."""


class ActorCache(NamedTuple):
    """The intermediate values of a forward and backward pass. The last axis is the lanes."""

    shape: ActorShape
    values: np.ndarray
    """(groups, 2 * hidden units + inputs). The other arrays hold only the latest group."""
    net_inputs: np.ndarray
    """(layers, hidden units)"""
    gradients: np.ndarray
    """(layers, hidden units): those of `net_inputs`."""
    outputs: np.ndarray
    output_gradients: np.ndarray

    @classmethod
    def allocate(cls, shape: ActorShape, group_count: int) -> ActorCache:
        values = allocate_lanes(group_count, 2 * shape.hidden_count + shape.input_count)
        values[:, shape.hidden_count + shape.input_count - 1] = shape.has_biases
        return cls(
            shape=shape,
            values=values,
            net_inputs=allocate_lanes(2, shape.hidden_count),
            gradients=allocate_lanes(2, shape.hidden_count),
            outputs=allocate_lanes(shape.output_count),
            output_gradients=allocate_lanes(shape.output_count),
        )


def sample_actor_weights(shape: ActorShape, rng: np.random.Generator) -> np.ndarray:
    """Return LeCun-normal weights for the hidden layers, and zeros for the output layer."""
    layers = [
        rng.standard_normal((input_count, shape.hidden_count)) / np.sqrt(max(1, input_count))
        for input_count in (shape.input_count, shape.hidden_count)
    ]
    layers.append(np.zeros((shape.hidden_count + shape.input_count, shape.output_count)))
    return np.concatenate([to_tiles(layer) for layer in layers])


@helper
def get_actor_layer_starts(shape: ActorShape) -> tuple[int, int, int]:
    """Return the rows at which the second layer and the output layer start, and the row count."""
    second_start = count_weight_rows(shape.input_count, shape.hidden_count)
    output_start = second_start + count_weight_rows(shape.hidden_count, shape.hidden_count)
    output_rows = count_weight_rows(shape.hidden_count + shape.input_count, shape.output_count)
    return second_start, output_start, output_start + output_rows


@kernel
def forward_actor(
    weights: np.ndarray, observations: np.ndarray, group: int, cache: ActorCache
) -> None:
    """Compute `cache.outputs` for `group`, whose inputs are the first rows of `observations`."""
    shape = cache.shape
    second_start, output_start, _ = get_actor_layer_starts(shape)
    input_stop = shape.hidden_count + shape.input_count
    values = cache.values[group]
    inputs = values[shape.hidden_count : input_stop]
    for index in range(shape.observation_size):
        view_rows(inputs)[index] = view_rows(observations)[index]

    multiply_forward(weights, inputs, cache.net_inputs[0])
    _apply_activations(shape.activations, cache.net_inputs[0], values[input_stop:])
    view_rows(values)[len(values) - 1] = shape.has_biases
    multiply_forward(weights[second_start:], values[input_stop:], cache.net_inputs[1])
    _apply_activations(shape.activations, cache.net_inputs[1], values)
    multiply_forward(weights[output_start:], values[:input_stop], cache.outputs)


@helper
def backpropagate_actor(weights: np.ndarray, group: int, cache: ActorCache) -> None:
    """Compute `cache.gradients` from `cache.output_gradients`."""
    shape = cache.shape
    if shape.hidden_count == 0:
        return
    second_start, output_start, _ = get_actor_layer_starts(shape)
    input_stop = shape.hidden_count + shape.input_count
    values = cache.values[group]
    gradients = cache.gradients
    multiply_backward(weights[output_start:], input_stop, cache.output_gradients, gradients[1])
    _apply_derivatives(shape.activations, cache.net_inputs[1], values, gradients[1])
    multiply_backward(weights[second_start:], shape.hidden_count, gradients[1], gradients[0])
    _apply_derivatives(shape.activations, cache.net_inputs[0], values[input_stop:], gradients[0])
    view_rows(gradients[0])[shape.hidden_count - 1] = 0.0


@helper
def compute_actor_gradients(cache: ActorCache, gradients: BatchGradients) -> None:
    """Set `gradients.weights`, once the gradients of all groups are stored."""
    shape = cache.shape
    second_start, output_start, _ = get_actor_layer_starts(shape)
    input_stop = shape.hidden_count + shape.input_count
    out = gradients.weights
    compute_weight_gradients(
        cache.values, shape.hidden_count, shape.input_count, gradients.hidden[0], out
    )
    compute_weight_gradients(
        cache.values, input_stop, shape.hidden_count, gradients.hidden[1], out[second_start:]
    )
    compute_weight_gradients(cache.values, 0, input_stop, gradients.outputs, out[output_start:])


@helper
def shrink_actor_inputs(weights: np.ndarray, shape: ActorShape, shrinkage: float) -> None:
    """Apply the group lasso to each input's links to the first layer, and to its direct links."""
    _, output_start, _ = get_actor_layer_starts(shape)
    hidden_count = shape.hidden_count
    if hidden_count:
        observation_range = 0, shape.observation_size
        apply_group_lasso(weights, shape.input_count, hidden_count, observation_range, shrinkage)
    apply_group_lasso(
        weights[output_start:],
        hidden_count + shape.input_count,
        shape.output_count,
        (hidden_count, hidden_count + shape.observation_size),
        shrinkage,
    )


@kernel
def _apply_activations(activations: np.ndarray, net_inputs: np.ndarray, out: np.ndarray) -> None:
    for unit in range(len(activations)):
        view_rows(out)[unit] = activate(activations[unit], view_rows(net_inputs)[unit])


@kernel
def _apply_derivatives(
    activations: np.ndarray, net_inputs: np.ndarray, outputs: np.ndarray, gradients: np.ndarray
) -> None:
    """Convert `gradients` in place from those of `outputs` to those of `net_inputs`."""
    for unit in range(len(activations)):
        view_rows(gradients)[unit] *= compute_derivative(
            activations[unit], view_rows(net_inputs)[unit], view_rows(outputs)[unit]
        )
