"""Flattening an observation into a vector, with discrete values encoded one-hot."""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.policy.spaces import (
    Box,
    Choices,
    Group,
    Leaf,
    SpaceSpec,
    get_flat_size,
    get_leaves,
    map_leaves,
)

type Flattener = Callable[[Any], None]


def create_observation_flattener(space: SpaceSpec, out: np.ndarray) -> Flattener:
    """Return a function that writes an observation to `out`, of shape (get_flat_size(space),).

    The result runs at every env step, so `space` is traversed only here.
    """
    if isinstance(space, Box):
        return _create_box_flattener(space, out)
    if isinstance(space, Choices):
        return _create_one_hot_flattener(space, out)
    return _create_group_flattener(space, out)


def check_observation_size(space: gym.Space, observation: Any) -> None:
    """Raise `ValueError` if `observation` has a wrong size, which NumPy might broadcast."""
    map_leaves(_check_leaf_size, space, observation)


def find_continuous_inputs(space: SpaceSpec) -> np.ndarray:
    """Return, for each input, whether it needs normalization. One-hot and binary inputs do not."""
    leaf_flags = [_find_continuous_leaf_inputs(leaf) for _, leaf in get_leaves(space)]
    return np.concatenate([np.zeros(0, bool), *leaf_flags])


def _create_box_flattener(space: Box, out: np.ndarray) -> Flattener:
    view = out.reshape(space.shape)

    def write_values(observation: Any) -> None:
        view[...] = observation

    return write_values


def _create_one_hot_flattener(space: Choices, out: np.ndarray) -> Flattener:
    flat_starts = np.array(space.starts)
    flat_stops = flat_starts + space.sizes
    flat_offsets = np.cumsum(space.sizes) - space.sizes - flat_starts
    # For a single value, Python's scalars are faster than NumPy's.
    starts, stops, offsets = (
        table.reshape(space.shape) if space.shape else table.item()
        for table in (flat_starts, flat_stops, flat_offsets)
    )
    is_any = np.any if space.shape else bool
    to_integer: Any = np.int64 if space.shape else int  # uint64 + int64 would give floats.

    def write_one_hot(observation: Any) -> None:
        if is_any(observation < starts) or is_any(observation >= stops):
            raise NeatGymError(
                f"The env gave the observation {observation}, but its space has the choices "
                f"{starts} to {stops - 1}. Widen the space, or change its start."
            )
        integers = to_integer(observation)
        if is_any(integers != observation):
            raise NeatGymError(
                f"The env gave the observation {observation}, but a Discrete or MultiDiscrete "
                "space has only integers. Declare it as a Box."
            )
        out.fill(0)
        out[offsets + integers] = 1

    return write_one_hot


def _create_group_flattener(space: Group, out: np.ndarray) -> Flattener:
    views = np.split(out, np.cumsum([get_flat_size(subspace) for subspace in space.parts])[:-1])
    flatteners = [
        (key, create_observation_flattener(subspace, view))
        for (key, subspace), view in zip(space.items(), views, strict=False)
    ]

    def write_subspaces(observation: Any) -> None:
        for key, flatten in flatteners:
            flatten(observation[key])

    return write_subspaces


def _check_leaf_size(space: gym.Space, value: Any) -> None:
    size = np.size(value)
    expected_size = math.prod(space.shape or ())
    if size != expected_size:
        raise ValueError(f"an observation has {size} values, where {space} has {expected_size}")


def _find_continuous_leaf_inputs(space: Leaf) -> np.ndarray:
    if isinstance(space, Choices):
        return np.zeros(get_flat_size(space), bool)
    low, high = space.get_bounds()
    return (np.dtype(space.dtype).kind == "f") | (low < -1) | (high > 1)
