"""Observation encoding and action casting inside kernels, and the tables that define them.

`encode_observation` is the scalar encoder, and `encode_observation_lanes` the SIMD encoder. Both
are inlined, and Numba removes the branches of any optional argument that is None.
"""

from typing import Any, NamedTuple

import numpy as np

from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Lanes, Rows
from neat_gym.policy.actions import create_action_cast
from neat_gym.policy.normalizer import normalize_offset
from neat_gym.policy.spaces import Box, get_leaves
from neat_gym.policy.spec import PolicySpec

# The status codes of `encode_observation`.
OBSERVATION_VALID = 0
OBSERVATION_NOT_FINITE = 1
OBSERVATION_OUT_OF_RANGE = 2


class KernelTables(NamedTuple):
    """A `PolicySpec` as arrays, for kernels whose observations and actions are flat vectors."""

    categories: np.ndarray
    """(observed values, 2): the option count, or 0 for a Box value, and the first option."""
    statistics: np.ndarray
    """(2, inputs): the mean and the scale."""
    heads: np.ndarray
    casts: np.ndarray
    """(heads, 4): the fields of `ActionCast`."""

    @classmethod
    def from_spec(cls, spec: PolicySpec) -> KernelTables:
        """Build the tables of `spec`."""
        categories: list[tuple[int, int]] = []
        for _, leaf in get_leaves(spec.observation_space):
            if isinstance(leaf, Box):
                categories += [(0, 0)] * len(leaf.low)
            else:
                categories += zip(leaf.sizes, leaf.starts, strict=True)
        casts = [
            np.column_stack(np.broadcast_arrays(*create_action_cast(leaf)))
            for _, leaf in get_leaves(spec.action_space)
        ]
        return cls(
            categories=np.array(categories),
            statistics=np.array([spec.mean, spec.scale], float),
            heads=spec.heads,
            casts=np.concatenate(casts, dtype=float),
        )


@helper
def encode_observation(
    observation: np.ndarray,
    categories: np.ndarray | None,
    statistics: np.ndarray,
    inputs: Any,
    moments: np.ndarray | None,
    update_moments: bool,
) -> int:
    """Write the network inputs for one flat `observation`, and return an `OBSERVATION_*` status.

    Args:
        observation: The observed values.
        categories: As in `KernelTables`, or None if discrete values are one-hot already.
        statistics: (2, inputs): the mean and the scale.
        inputs: A vector, or `Rows` to write every lane.
        moments: (2, inputs): the sums of the offsets from the mean and of their squares, or None.
        update_moments: Whether to add this observation to `moments`.
    """
    nan_flag = 0.0
    if categories is None:
        for index in range(np.uint64(statistics.shape[1])):
            offset = observation[index] - statistics[0, index]
            nan_flag += 0 * offset
            inputs[index] = normalize_offset(offset, statistics[1, index])
            _accumulate_moments(moments, update_moments, index, offset)
    else:
        input_index = np.uint64(0)
        for value_index in range(np.uint64(len(categories))):
            value = observation[value_index]
            option_count = categories[value_index, 0]
            observed_option = value - categories[value_index, 1]
            if option_count and not 0 <= observed_option < option_count:
                return OBSERVATION_OUT_OF_RANGE
            for option in range(max(1, option_count)):
                encoded = 1.0 * (option == observed_option) if option_count else value
                offset = encoded - statistics[0, input_index]
                nan_flag += 0 * offset
                inputs[input_index] = normalize_offset(offset, statistics[1, input_index])
                _accumulate_moments(moments, update_moments, input_index, offset)
                input_index += np.uint64(1)
    return OBSERVATION_VALID if nan_flag == 0 else OBSERVATION_NOT_FINITE


@helper
def _accumulate_moments(
    moments: np.ndarray | None, update_moments: bool, index: Any, offset: float
) -> None:
    if moments is None:
        return
    if update_moments:
        moments[0, index] += offset
        moments[1, index] += offset * offset


@helper
def encode_into_lane(
    observation: np.ndarray,
    tables: KernelTables,
    values: np.ndarray,
    lane: int,
    moments: np.ndarray,
    update_moments: bool,
) -> int:
    """Run `encode_observation` with one `lane` of `values` (slots, lanes) as the inputs."""
    return encode_observation(
        observation, tables.categories, tables.statistics, values[:, lane], moments, update_moments
    )


@helper
def encode_observation_lanes(
    observation: Rows,
    source_rows: np.ndarray | None,
    statistics: np.ndarray,
    inputs: Rows,
    is_active: Lanes | None,
    moment_sums: Rows | None,
) -> Lanes:
    """Normalize one observation per lane into `inputs`. Return NaN in non-finite lanes, else 0.

    Args:
        observation: The observed values, one row each.
        source_rows: The row of `observation` for each input, or None if they are in order.
        statistics: (2, inputs): the mean and the scale.
        inputs: The network's input slots.
        is_active: The lanes to encode, or None for all. The other lanes get inputs of 0.
        moment_sums: Accumulates each input's offset from its mean, and in the following rows its
            square. It may be None.
    """
    input_count = statistics.shape[1]
    nan_flag = 0.0
    for index in range(input_count):
        row = index if source_rows is None else source_rows[index]
        offset = observation[row] - statistics[0, index]
        if is_active is not None:
            offset = np.where(is_active, offset, 0.0)
        nan_flag = nan_flag + 0 * offset
        inputs[index] = normalize_offset(offset, statistics[1, index])
        if moment_sums is not None:
            moment_sums[index] += offset
            moment_sums[input_count + index] += offset * offset
    return nan_flag


@helper
def cast_action_value(tables: KernelTables, head: int, value: float) -> float:
    """Apply the `ActionCast` of the head with index `head` to its `value`."""
    rounds = tables.casts[head, 0]
    low = tables.casts[head, 1]
    high = tables.casts[head, 2]
    start = tables.casts[head, 3]
    return min(max(np.rint(value) if rounds else value, low), high) + start
