"""Sampling actions from a network's outputs, for the episodes that a critic learns from.

The output of a continuous action is the mean of a Gaussian, before any squashing. The network's
last nodes, one for each continuous action, set the standard deviations. The outputs of a discrete
action are logits.

The noise is a function of the episode's seed and step, so it is equal on every backend.
"""

import math
from typing import NamedTuple

import numpy as np

from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Lanes
from neat_gym.policy.actions import (
    convert_actions_to_outputs,
    count_head_outputs,
    find_integer_heads,
)
from neat_gym.policy.spec import PolicySpec

OUTPUT_DTYPE = np.dtype(
    [
        ("head", np.int32),
        ("is_discrete", np.bool_),
        ("is_squashed", np.bool_),  # Whether the output is `centre + radius * tanh(sample)`.
        ("centre", np.float32),
        ("radius", np.float32),
        ("low", np.float32),  # The bounds of a continuous output.
        ("high", np.float32),
        ("rounding_std", np.float32),  # Further noise, for a value that is rounded to an integer.
    ],
    align=True,
)
PINK_PROBABILITY = 0.5
"""In this fraction of the episodes, continuous noise is pink (Eberhard et al., 2023), and in the
others white. Pink noise does not average out over a few steps, so it leaves local optima sooner."""
PINK_OCTAVE_COUNT = 5
"""Pink noise sums this many Gaussians, which change every 1, 2, 4, ... steps."""

_LOG_STD_CENTRE = -2.0
_LOG_STD_RADIUS = 3.0
_LOG_STD_SHIFT = 0.7
"""With this, an output of 0 gives a standard deviation of 0.8."""
_ROUNDING_STD = 0.35
"""In the action's units. Less noise would seldom change a value that is rounded to an integer."""
_RANDOM_OPTION_SCALE = 1e6
"""Noise of this size outweighs any output, so the argmax is uniform over the allowed options."""
_MAX_BOUNDED_RANGE = 3
"""Between two bounds, an output's range is 2 or 1. With fewer bounds it is far larger."""
_SEED_MASK = 2**63 - 1


class ExplorationConfig(NamedTuple):
    """The noise on discrete actions."""

    epsilon: float
    """The probability that a value is uniformly random among its allowed options."""
    temperature: float
    """The temperature of the softmax from which it is otherwise sampled. 0 is greedy."""


def create_output_table(spec: PolicySpec) -> np.ndarray:
    """Return a record of `OUTPUT_DTYPE` for each output of a network for `spec`."""
    heads = spec.heads
    head_indices = np.arange(len(heads)).repeat(count_head_outputs(heads))
    output_heads = heads[head_indices]
    action_bounds = np.array([output_heads["low"], output_heads["high"]], float)
    low, high = convert_actions_to_outputs(heads, action_bounds).clip(-1e30, 1e30)
    is_discrete = output_heads["options"] > 0
    is_squashed = ~is_discrete & (low < high) & (high - low < _MAX_BOUNDED_RANGE)
    has_unit_range = is_squashed & spec.unit_range
    rounding_stds = np.where(find_integer_heads(spec.action_space), _ROUNDING_STD, 0.0)

    table = np.zeros(len(head_indices), OUTPUT_DTYPE)
    table["head"] = head_indices
    table["is_discrete"] = is_discrete
    table["is_squashed"] = is_squashed
    table["centre"] = np.where(has_unit_range, 0.5, 0.0)
    table["radius"] = np.where(has_unit_range, 0.5, 1.0)
    table["low"] = low
    table["high"] = high
    table["rounding_std"] = (rounding_stds / heads["radius"].clip(min=0.5))[head_indices]
    return table


def to_noise_seed(seed: int) -> int:
    """Return an episode's `seed` in the range of an int64."""
    return int(seed) & _SEED_MASK


@helper
def compute_log_std(output: Lanes) -> Lanes:
    """Map a network's `output` to the logarithm of a standard deviation, from -5 to 1."""
    return _LOG_STD_CENTRE + _LOG_STD_RADIUS * np.tanh(output + _LOG_STD_SHIFT)


@helper
def compute_log_std_derivative(output: Lanes) -> Lanes:
    squashed = np.tanh(output + _LOG_STD_SHIFT)
    return _LOG_STD_RADIUS * (1 - squashed * squashed)


@helper
def sample_outputs(
    node_values: np.ndarray, table: np.ndarray, config: ExplorationConfig, seed: int, step: int
) -> None:
    """Replace the outputs, at the start of `node_values`, by ones that decode to a random action.

    Args:
        node_values: The value of each node of one network, by id.
        table: From `create_output_table`.
        config: The noise on discrete actions.
        seed: From `to_noise_seed`.
        step: The index of the step in its episode.
    """
    is_pink = _sample_uniform(seed, 2 * len(table)) < PINK_PROBABILITY
    octave_count = PINK_OCTAVE_COUNT if is_pink else 1
    std_node = len(node_values)
    for output in range(len(table) - 1, -1, -1):
        record = table[output]
        stream = _hash_integers(seed, output)
        if record["is_discrete"]:
            head_stream = _hash_integers(seed, len(table) + record["head"])
            is_random = _sample_uniform(head_stream, step) < config.epsilon
            scale = _RANDOM_OPTION_SCALE if is_random else config.temperature
            # The Gumbel-max trick: the argmax is then a sample from the softmax.
            node_values[output] -= scale * np.log(-np.log(_sample_uniform(stream, step)))
            continue
        std_node -= 1
        std = np.exp(compute_log_std(node_values[std_node]))
        sample = node_values[output] + std * _sample_pink_noise(stream, step, octave_count)
        if record["is_squashed"]:
            sample = record["centre"] + record["radius"] * np.tanh(sample)
        rounding_noise = _sample_normal(_hash_integers(stream, PINK_OCTAVE_COUNT), step)
        node_values[output] = sample + record["rounding_std"] * rounding_noise


@helper
def _sample_pink_noise(stream: int, step: int, octave_count: int) -> float:
    """Return a standard normal value by the Voss-McCartney algorithm."""
    total = 0.0
    for octave in range(octave_count):
        total += _sample_normal(_hash_integers(stream, octave), step >> octave)
    return total / math.sqrt(octave_count)


@helper
def _sample_normal(stream: int, index: int) -> float:
    """Return the standard normal value at `index` of `stream`, by the Box-Muller transform."""
    radius = math.sqrt(-2 * math.log(_sample_uniform(stream, 2 * index)))
    return radius * math.cos(2 * math.pi * _sample_uniform(stream, 2 * index + 1))


@helper
def _sample_uniform(stream: int, index: int) -> float:
    """Return the value at `index` of `stream`, strictly between 0 and 1."""
    return ((_hash_integers(stream, index) >> np.uint64(12)) + 0.5) * 2.0**-52


@helper
def _hash_integers(first: int, second: int) -> int:
    """Return output number `second` of SplitMix64 with the seed `first`."""
    state = np.uint64(first) + np.uint64(second + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))  # type: ignore[return-value]
