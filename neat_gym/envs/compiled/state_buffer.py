"""The layout of a state buffer: the block of memory that holds one compiled episode.

Kernels address it as 8-byte words, and the entry points as a record. In order, it has:

| Record field | Content |
| --- | --- |
| `rng` | The random generator's state |
| `end_flags` | `TERMINATED` and `TRUNCATED` bits, after the last step |
| `player` | In a game, the player to move or to observe for |
| `rewards` | The last reward of each player, as float64 |
| `values` | The flat observation, as float64 |
| `mask` | The flat action mask, as float64 |
| `action` | The next action, a word for each value |
| `observation` | The buffer that `observe` fills, in the space's dtypes |
| `fields` | The fields of the rules |
"""

import math
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.envs.compiled.buffers import get_action_dtype
from neat_gym.envs.compiled.fields import Field, create_fields_dtype
from neat_gym.envs.compiled.game import MAX_PLAYERS
from neat_gym.envs.compiled.rng import RNG_WORD_COUNT
from neat_gym.envs.compiled.rules import Rules

WORD_SIZE = 8
"""In bytes."""

END_FLAGS_WORD = RNG_WORD_COUNT
PLAYER_WORD = END_FLAGS_WORD + 1
REWARD_WORD = PLAYER_WORD + 1
OBSERVATION_WORD = REWARD_WORD + MAX_PLAYERS
"""The index of the flat observation's first word. The mask and the action follow it directly."""

TERMINATED = 1
TRUNCATED = 2

IO_FIELD_NAMES = "end_flags", "player", "rewards", "values", "mask", "action", "observation"
"""The record fields through which entry points exchange data with kernels."""


def create_buffer_dtype(rules: Rules, fields: dict[str, Field]) -> np.dtype:
    """Create the record dtype of a state buffer, for the spaces of `rules` and their `fields`."""
    observation_dtype = _create_space_dtype(rules.observation_space, _get_observation_leaf_dtype)
    padding = {" ": Field("value", np.dtype(int))}  # A record must not be empty.
    layout = [
        ("rng", np.int64, RNG_WORD_COUNT),
        ("end_flags", np.int64),
        ("player", np.int64),
        ("rewards", float, MAX_PLAYERS),
        ("values", float, (_count_scalars(observation_dtype),)),
        ("mask", float, (gym.spaces.flatdim(rules.action_space),)),
        ("action", _create_space_dtype(rules.action_space, _get_action_leaf_dtype)),
        ("observation", observation_dtype),
        ("fields", create_fields_dtype(fields | padding)),
    ]
    return np.dtype(layout, align=True)


def get_byte_offset(record_dtype: np.dtype, name: str) -> int:
    """Return the offset of the field `name` in `record_dtype`."""
    assert record_dtype.fields is not None
    return record_dtype.fields[name][1]


def _get_observation_leaf_dtype(space: Any) -> np.dtype:
    # Numba's records cannot hold arrays of bools.
    dtype = np.int8 if space.dtype.kind == "b" else space.dtype
    return np.dtype((dtype, space.shape or (1,)))


def _get_action_leaf_dtype(space: Any) -> np.dtype:
    return np.dtype((get_action_dtype(space), space.shape))


def _create_space_dtype(space: Any, get_leaf_dtype: Callable[[Any], np.dtype]) -> np.dtype:
    """Create a record dtype that is nested like `space`."""
    if not isinstance(space, gym.spaces.Dict | gym.spaces.Tuple):
        return get_leaf_dtype(space)
    items = space.items() if isinstance(space, gym.spaces.Dict) else enumerate(space.spaces)
    layout = [(str(key), _create_space_dtype(subspace, get_leaf_dtype)) for key, subspace in items]
    return np.dtype(layout, align=True)


def _count_scalars(dtype: np.dtype) -> int:
    if dtype.names is None:
        return math.prod(dtype.shape)
    return sum(_count_scalars(dtype[name]) for name in dtype.names)
