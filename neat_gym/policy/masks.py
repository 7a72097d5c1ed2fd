"""Locating an env's action mask, and converting it to a flat mask.

A flat mask is an int8 array with one entry for each network output. 0 forbids a discrete option.
For a MultiBinary value, 0 or 1 fixes it and 2 leaves it to the network, as in Gymnasium's masks.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.policy.spaces import Box, Choices, Group, Leaf, SpaceSpec, get_flat_size, get_leaves

MASK_KEY = "action_mask"
UNMASKED = 2
"""The entry of a flat mask that leaves its output unconstrained."""


def create_default_mask(*shape: int) -> np.ndarray:
    """Return a flat mask of `shape` that allows every action."""
    return np.full(shape, UNMASKED, np.int8)


def declares_action_mask(env: gym.Env) -> bool:
    """Return whether `env` has a mask method or observation. One in `info` is not detected."""
    space = env.observation_space
    is_observed = isinstance(space, gym.spaces.Dict) and MASK_KEY in space.spaces
    return is_observed or env.has_wrapper_attr("action_masks")


def create_mask_getter(env: gym.Env) -> Callable[[Any, dict[str, Any]], Any]:
    """Return a function of (observation, info) that gets the action mask of `env`, or None."""
    if env.has_wrapper_attr("action_masks"):
        get_action_masks = env.get_wrapper_attr("action_masks")
        return lambda observation, info: get_action_masks()
    space = env.observation_space
    if isinstance(space, gym.spaces.Dict) and MASK_KEY in space.spaces:
        return lambda observation, info: observation[MASK_KEY]
    return lambda observation, info: info.get(MASK_KEY)


def flatten_masks(mask: Any, space: SpaceSpec, batch_size: int = 1) -> np.ndarray:
    """Convert `mask` to flat masks of shape (batch_size, outputs) for the action `space`.

    `mask` is an array, a tuple or dict with a mask for each subspace, or None to allow everything.
    """
    if mask is None:
        return create_default_mask(batch_size, get_flat_size(space))
    if isinstance(mask, Mapping):
        items = space.items() if isinstance(space, Group) else []
        if len(mask) != len(items) or not all(key in mask for key, _ in items):
            raise NeatGymError(f"The action mask must have the action's keys, not {list(mask)}.")
        return np.hstack(
            [flatten_masks(mask[key], subspace, batch_size) for key, subspace in items]
        )
    if isinstance(mask, tuple) and mask and not np.isscalar(mask[0]):
        subspaces = _split_space(space)
        if len(subspaces) == len(mask):
            pairs = zip(mask, subspaces, strict=True)
            return np.hstack(
                [flatten_masks(submask, subspace, batch_size) for submask, subspace in pairs]
            )
        mask = np.hstack([np.reshape(submask, (batch_size, -1)) for submask in mask])
    values = np.asarray(mask)
    if values.size % batch_size:
        raise NeatGymError(f"A batch of {batch_size} observations needs as many action masks.")
    return _convert_mask_array(values.reshape(batch_size, -1), space)


def find_binary_outputs(space: SpaceSpec) -> np.ndarray:
    """Return, for each output, whether it belongs to a MultiBinary or an equivalent Box."""
    return _flag_outputs(space, _is_binary)


def _is_binary(leaf: Leaf) -> bool:
    if not isinstance(leaf, Box) or "float" in leaf.dtype:
        return False
    return set(leaf.low) == {0} and set(leaf.high) == {1}


def _flag_outputs(space: SpaceSpec, predicate: Callable[[Leaf], bool]) -> np.ndarray:
    """Return, for each output, whether its leaf satisfies `predicate`."""
    leaves = [leaf for _, leaf in get_leaves(space)]
    flags = np.array([predicate(leaf) for leaf in leaves], bool)
    return flags.repeat(np.array([get_flat_size(leaf) for leaf in leaves], int))


def _split_space(space: SpaceSpec) -> Sequence[SpaceSpec]:
    """Return the subspaces of a Tuple or a Dict, or the rows of a MultiDiscrete."""
    if isinstance(space, Group):
        return space.parts
    if not isinstance(space, Choices) or not space.shape:
        return ()
    row_sizes = np.reshape(space.sizes, (space.shape[0], -1)).tolist()
    row_starts = np.reshape(space.starts, (space.shape[0], -1)).tolist()
    return [
        Choices(space.shape[1:], space.dtype, sizes=tuple(sizes), starts=tuple(starts))
        for sizes, starts in zip(row_sizes, row_starts, strict=True)
    ]


def _convert_mask_array(values: np.ndarray, space: SpaceSpec) -> np.ndarray:
    """Validate `values` (batch, outputs), and convert them to flat masks."""
    binary_indices, continuous_indices = _find_box_outputs(space)
    if values.shape[1] != get_flat_size(space):
        raise NeatGymError(
            f"The action mask has {values.shape[1]} entries, but there are "
            f"{get_flat_size(space)} options. Give one truth value for each option."
        )
    masks = UNMASKED * (values != 0).view(np.int8)  # Faster than `np.where`, at every env step.
    if continuous_indices.size and not masks[:, continuous_indices].all():
        raise NeatGymError(
            "The action mask forbids a Box value, but only choices and MultiBinary values can be "
            "masked. Pass None as the mask of that subspace."
        )
    if binary_indices.size and values.dtype != bool:
        is_fixed_to_1 = values[:, binary_indices] == 1
        masks[:, binary_indices] = np.where(is_fixed_to_1, 1, masks[:, binary_indices])
    return masks


@lru_cache(maxsize=64)
def _find_box_outputs(space: SpaceSpec) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the binary outputs, and those of the other Box outputs."""
    is_binary = find_binary_outputs(space)
    is_box = _flag_outputs(space, lambda leaf: isinstance(leaf, Box))
    return np.flatnonzero(is_binary), np.flatnonzero(is_box & ~is_binary)
