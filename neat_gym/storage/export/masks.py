"""Locating an action mask in the observation, by the rules of `policy.masks.flatten_masks`."""

from typing import NamedTuple

from neat_gym.errors import NeatGymError
from neat_gym.policy.masks import MASK_KEY
from neat_gym.policy.spaces import (
    Group,
    KeyPath,
    SpaceSpec,
    count_values,
    get_flat_size,
    get_leaves,
    get_subspaces,
)
from neat_gym.policy.spec import PolicySpec


class MaskEntry(NamedTuple):
    """The observed value that masks one output."""

    path: KeyPath
    """The keys that lead to its array."""
    flat_index: int
    """Its index in that array."""
    is_bool: bool
    """If so, a true value leaves a binary action unmasked. Otherwise, 1 fixes the action to 1."""


def find_mask_entries(spec: PolicySpec) -> list[MaskEntry]:
    """Return an entry for each of the action's outputs, or none if the observation has no mask."""
    subspaces = dict(get_subspaces(spec.observation_space) or ())
    if MASK_KEY not in subspaces:
        return []
    return _match_subspaces(subspaces[MASK_KEY], spec.action_space, (MASK_KEY,))


def _match_subspaces(
    mask_space: SpaceSpec, action_space: SpaceSpec, path: KeyPath
) -> list[MaskEntry]:
    """Pair a Dict mask's subspaces with the action's by key, and a Tuple's by position."""
    mask_subspaces = dict(get_subspaces(mask_space) or ())
    action_subspaces = dict(get_subspaces(action_space) or ())
    if isinstance(mask_space, Group) and mask_space.keys is not None:
        if mask_subspaces.keys() != action_subspaces.keys():
            raise NeatGymError(
                "The observation's action mask must have the action's keys, not "
                f"{list(mask_subspaces)}."
            )
        mask_keys = list(action_subspaces)
    elif 0 < len(mask_subspaces) == len(action_subspaces) and not _is_scalar_tuple(mask_space):
        mask_keys = list(mask_subspaces)
    else:
        return _list_entries(mask_space, action_space, path)
    return [
        entry
        for key, action_subspace in zip(mask_keys, action_subspaces.values(), strict=True)
        for entry in _match_subspaces(mask_subspaces[key], action_subspace, (*path, key))
    ]


def _is_scalar_tuple(mask_space: SpaceSpec) -> bool:
    """Return whether `mask_space` is a Tuple that starts with a scalar, and so is one array."""
    return isinstance(mask_space, Group) and getattr(mask_space.parts[0], "shape", None) == ()


def _list_entries(mask_space: SpaceSpec, action_space: SpaceSpec, path: KeyPath) -> list[MaskEntry]:
    if count_values(mask_space) != get_flat_size(action_space):
        raise NeatGymError(
            f"The observation's action mask has {count_values(mask_space)} entries, but there are "
            f"{get_flat_size(action_space)} options. Give one truth value for each option."
        )
    leaves = get_leaves(mask_space, path)
    is_bool = all(leaf.dtype == "bool" for _, leaf in leaves)
    return [
        MaskEntry(leaf_path, index, is_bool)
        for leaf_path, leaf in leaves
        for index in range(count_values(leaf))
    ]
