"""The Q-network: two hidden layers with RMS normalization and ReLU, and a linear output layer.

Each hidden unit's incoming weights have length 1, as in SimbaV2 (Lee et al., 2025). With the
normalization, that keeps the effective learning rate constant and the outputs bounded. The last
input and the last unit of each hidden layer are 1, and act as biases.

The inputs are the continuous actions, and then the observation. `value_distribution.py` describes
the outputs.
"""

from typing import NamedTuple

import numpy as np

from neat_gym.hybrid.critic.matmul import (
    compute_weight_gradients,
    count_weight_rows,
    multiply_backward,
    multiply_forward,
    store_transposed,
    to_tiles,
)
from neat_gym.hybrid.critic.optimizer import normalize_weights
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, allocate_lanes, view_rows

_LAYER_COUNT = 2
_RMS_EPSILON = 1e-6


class CriticShape(NamedTuple):
    """The sizes of a Q-network's layers, with padding."""

    input_count: int
    hidden_count: int
    output_count: int


class CriticCache(NamedTuple):
    """The intermediate values of a forward and backward pass. The last axis is the lanes."""

    shape: CriticShape
    activations: np.ndarray
    """(layers, groups, hidden units). The other arrays hold only the latest group."""
    normalized: np.ndarray
    """(layers, hidden units): the net inputs after RMS normalization."""
    inverse_rms: np.ndarray
    """(layers,)"""
    gradients: np.ndarray
    """(layers, hidden units): those of the net inputs before normalization."""
    outputs: np.ndarray
    output_gradients: np.ndarray

    @classmethod
    def allocate(cls, shape: CriticShape, group_count: int) -> CriticCache:
        return cls(
            shape=shape,
            activations=allocate_lanes(_LAYER_COUNT, group_count, shape.hidden_count),
            normalized=allocate_lanes(_LAYER_COUNT, shape.hidden_count),
            inverse_rms=allocate_lanes(_LAYER_COUNT),
            gradients=allocate_lanes(_LAYER_COUNT, shape.hidden_count),
            outputs=allocate_lanes(shape.output_count),
            output_gradients=allocate_lanes(shape.output_count),
        )


class BatchGradients(NamedTuple):
    """The gradients of a network with two hidden layers, for a whole batch."""

    hidden: np.ndarray
    """(layers, tiles, samples, LANES): those of the hidden units, from `store_transposed`."""
    outputs: np.ndarray
    """(tiles, samples, LANES)"""
    weights: np.ndarray

    @classmethod
    def allocate(
        cls, hidden_count: int, output_count: int, *, group_count: int, weight_row_count: int
    ) -> BatchGradients:
        batch_size = group_count * LANES
        return cls(
            hidden=allocate_lanes(_LAYER_COUNT, hidden_count // LANES, batch_size),
            outputs=allocate_lanes(output_count // LANES, batch_size),
            weights=allocate_lanes(weight_row_count),
        )


def sample_critic_weights(shape: CriticShape, rng: np.random.Generator) -> np.ndarray:
    """Return random unit vectors for the hidden layers, and zeros for the output layer."""
    layers = []
    for input_count in (shape.input_count, shape.hidden_count):
        matrix = rng.standard_normal((input_count, shape.hidden_count))
        layers.append(matrix / np.linalg.norm(matrix, axis=0))
    layers.append(np.zeros((shape.hidden_count, shape.output_count)))
    return np.concatenate([to_tiles(layer) for layer in layers])


@helper
def get_critic_layer_starts(shape: CriticShape) -> tuple[int, int, int]:
    """Return the rows at which the second layer and the output layer start, and the row count."""
    second_start = count_weight_rows(shape.input_count, shape.hidden_count)
    output_start = second_start + count_weight_rows(shape.hidden_count, shape.hidden_count)
    row_count = output_start + count_weight_rows(shape.hidden_count, shape.output_count)
    return second_start, output_start, row_count


@kernel
def forward_critic(weights: np.ndarray, inputs: np.ndarray, group: int, cache: CriticCache) -> None:
    """Compute `cache.outputs` for the `inputs` of `group`, of shape (inputs, LANES)."""
    second_start, output_start, _ = get_critic_layer_starts(cache.shape)
    multiply_forward(weights, inputs, cache.normalized[0])
    _apply_rms_norm_relu(cache, 0, group)
    multiply_forward(weights[second_start:], cache.activations[0, group], cache.normalized[1])
    _apply_rms_norm_relu(cache, 1, group)
    multiply_forward(weights[output_start:], cache.activations[1, group], cache.outputs)


@kernel
def backpropagate_critic(weights: np.ndarray, cache: CriticCache, out: np.ndarray) -> None:
    """Backpropagate `cache.output_gradients`. `out` gets those of the first `len(out)` inputs."""
    second_start, output_start, _ = get_critic_layer_starts(cache.shape)
    hidden_count = cache.shape.hidden_count
    gradients = cache.gradients
    multiply_backward(weights[output_start:], hidden_count, cache.output_gradients, gradients[1])
    _backpropagate_rms_norm_relu(cache, 1)
    multiply_backward(weights[second_start:], hidden_count, gradients[1], gradients[0])
    _backpropagate_rms_norm_relu(cache, 0)
    multiply_backward(weights, cache.shape.input_count, gradients[0], out)


@helper
def store_group_gradients(
    hidden_gradients: np.ndarray, output_gradients: np.ndarray, group: int, out: BatchGradients
) -> None:
    """Copy the gradients of the units in `group` into `out`."""
    for layer in range(_LAYER_COUNT):
        store_transposed(hidden_gradients[layer], group, out.hidden[layer])
    store_transposed(output_gradients, group, out.outputs)


@helper
def compute_critic_gradients(
    inputs: np.ndarray, cache: CriticCache, gradients: BatchGradients
) -> None:
    """Set `gradients.weights`, once the gradients of all groups of `inputs` are stored."""
    second_start, output_start, _ = get_critic_layer_starts(cache.shape)
    hidden_count = cache.shape.hidden_count
    out = gradients.weights
    compute_weight_gradients(inputs, 0, cache.shape.input_count, gradients.hidden[0], out)
    compute_weight_gradients(
        cache.activations[0], 0, hidden_count, gradients.hidden[1], out[second_start:]
    )
    compute_weight_gradients(
        cache.activations[1], 0, hidden_count, gradients.outputs, out[output_start:]
    )


@helper
def normalize_critic_weights(weights: np.ndarray, shape: CriticShape) -> None:
    """Project the incoming weights of each hidden unit to length 1."""
    second_start, _, _ = get_critic_layer_starts(shape)
    normalize_weights(weights, shape.input_count, shape.hidden_count)
    normalize_weights(weights[second_start:], shape.hidden_count, shape.hidden_count)


@helper
def _apply_rms_norm_relu(cache: CriticCache, layer: int, group: int) -> None:
    """Normalize the net inputs in `cache.normalized[layer]` in place, and apply ReLU."""
    unit_count = cache.shape.hidden_count
    normalized = view_rows(cache.normalized[layer])
    activations = view_rows(cache.activations[layer, group])
    square_sum = 0.0
    for unit in range(unit_count):
        square_sum = square_sum + normalized[unit] * normalized[unit]
    inverse_rms = 1 / np.sqrt(square_sum / unit_count + _RMS_EPSILON)
    view_rows(cache.inverse_rms)[layer] = inverse_rms
    for unit in range(unit_count):
        value = normalized[unit] * inverse_rms
        normalized[unit] = value
        activations[unit] = np.maximum(value, 0.0)
    activations[unit_count - 1] = 1.0


@helper
def _backpropagate_rms_norm_relu(cache: CriticCache, layer: int) -> None:
    """Convert `cache.gradients[layer]` in place from the activations' to the net inputs'."""
    unit_count = cache.shape.hidden_count
    normalized = view_rows(cache.normalized[layer])
    gradients = view_rows(cache.gradients[layer])
    gradients[unit_count - 1] = 0.0
    dot_product = 0.0
    for unit in range(unit_count):
        gradient = np.where(normalized[unit] > 0, gradients[unit], 0.0)
        gradients[unit] = gradient
        dot_product = dot_product + gradient * normalized[unit]
    projection = dot_product / unit_count
    inverse_rms = view_rows(cache.inverse_rms)[layer]
    for unit in range(unit_count):
        gradients[unit] = inverse_rms * (gradients[unit] - projection * normalized[unit])
