"""Serializable descriptions of Gymnasium spaces, and traversal of nested spaces.

A space is a tree. Its inner nodes are Dicts and Tuples, and its leaves hold arrays. The traversal
functions accept both a `SpaceSpec` and a Gymnasium space, and keep the order of a Dict's keys.
"""

import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, overload

import gymnasium as gym
import numpy as np
from msgspec import Meta, Struct

from neat_gym.errors import NeatGymError
from neat_gym.policy.dict_keys import Key, contains_enum, convert_key

MAX_FLAT_SIZE = 4096
"""The maximum number of inputs, and of outputs, of an agent's network."""
MAX_OBSERVATION_SIZE = 1_000_000
"""The maximum number of observed values, for an actor that does not need one input per value."""

_SUPPORTED_LEAF_TYPES = (
    gym.spaces.Box,
    gym.spaces.Discrete,
    gym.spaces.MultiDiscrete,
    gym.spaces.MultiBinary,
)

type Size = Annotated[int, Meta(ge=1, le=MAX_FLAT_SIZE)]
type Length = Annotated[int, Meta(ge=0, le=MAX_FLAT_SIZE)]
type Start = Annotated[int, Meta(ge=-(2**62), le=2**62)]
type Dtype = Literal[
    "bool",
    "int8",
    "int16",
    "int32",
    "int64",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "float16",
    "float32",
    "float64",
]


class _TaggedSpace(Struct, frozen=True, tag=True, forbid_unknown_fields=True):
    """The names of its subclasses, and of their fields, are keys of the champion file."""


class Box(_TaggedSpace, frozen=True):
    """A Box or a MultiBinary. `low` and `high` are flat, with None for an infinite bound."""

    shape: tuple[Length, ...]
    dtype: Dtype
    low: tuple[float | None, ...]
    high: tuple[float | None, ...]

    def __post_init__(self) -> None:
        if not len(self.low) == len(self.high) == math.prod(self.shape):
            raise ValueError("a Box needs one low and one high bound for each value")

    @classmethod
    def from_size(cls, size: int) -> Box:
        """Create an unbounded float32 vector of `size` values."""
        return cls(shape=(size,), dtype="float32", low=(None,) * size, high=(None,) * size)

    def get_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the flat lower and upper bounds as float64, with infinity in place of None."""
        low = np.array(self.low, float)
        high = np.array(self.high, float)
        return np.where(np.isnan(low), -np.inf, low), np.where(np.isnan(high), np.inf, high)


class Choices(_TaggedSpace, frozen=True):
    """A Discrete, whose shape is (), or a MultiDiscrete. `sizes` and `starts` are flat."""

    shape: tuple[Length, ...]
    dtype: Dtype
    sizes: tuple[Size, ...]
    starts: tuple[Start, ...]

    def __post_init__(self) -> None:
        if not len(self.sizes) == len(self.starts) == math.prod(self.shape):
            raise ValueError("Choices need one size and one start for each value")


class Group(_TaggedSpace, frozen=True):
    """A Dict, or a Tuple if `keys` is None."""

    parts: tuple[SpaceSpec, ...]
    keys: tuple[Key, ...] | None = None

    def __post_init__(self) -> None:
        if self.keys is not None and len(set(self.keys)) != len(self.parts):
            raise ValueError("a Group needs one key for each part")

    def items(self) -> list[tuple[Key, SpaceSpec]]:
        """Return (key, subspace) pairs. The keys of a Tuple are its indices."""
        return list(zip(self.keys or range(len(self.parts)), self.parts, strict=False))


type Leaf = Box | Choices
type SpaceSpec = Box | Choices | Group
type KeyPath = tuple[Key, ...]
"""The keys that lead from the root of a space to one of its subspaces."""


def get_subspaces(space: SpaceSpec | gym.Space) -> list[tuple[Any, Any]] | None:
    """Return the (key, subspace) pairs of a Dict or a Tuple, or None if `space` is a leaf."""
    if isinstance(space, _TaggedSpace):
        return space.items() if isinstance(space, Group) else None
    if isinstance(space, gym.spaces.Dict):
        return list(space.items())
    if isinstance(space, gym.spaces.Tuple):
        return list(enumerate(space.spaces))
    return None


@overload
def get_leaves(space: SpaceSpec, path: KeyPath = ()) -> list[tuple[KeyPath, Leaf]]: ...
@overload
def get_leaves(space: gym.Space, path: KeyPath = ()) -> list[tuple[KeyPath, gym.Space]]: ...
def get_leaves(space: Any, path: KeyPath = ()) -> list[tuple[KeyPath, Any]]:
    """Return the (path, leaf) pairs of `space`, depth first. Each path begins with `path`."""
    subspaces = get_subspaces(space)
    if subspaces is None:
        return [(path, space)]
    return [pair for key, subspace in subspaces for pair in get_leaves(subspace, (*path, key))]


def map_leaves(function: Callable[..., Any], space: SpaceSpec | gym.Space, *values: Any) -> Any:
    """Call `function(leaf, *leaf_values)` on each leaf, and nest the results as `space` is nested.

    Each of `values` is nested like `space`. A Dict gives a dict, a Tuple gives a tuple, and a leaf
    gives the result itself.
    """
    subspaces = get_subspaces(space)
    if subspaces is None:
        return function(space, *values)
    results = {
        key: map_leaves(function, subspace, *[value[key] for value in values])
        for key, subspace in subspaces
    }
    is_tuple = (
        space.keys is None if isinstance(space, Group) else isinstance(space, gym.spaces.Tuple)
    )
    return tuple(results.values()) if is_tuple else results


def nest_leaves(space: SpaceSpec | gym.Space, leaf_values: Iterable[Any]) -> Any:
    """Nest `leaf_values`, which are in the order of `get_leaves`, as `space` is nested."""
    remaining = iter(leaf_values)
    return map_leaves(lambda _: next(remaining), space)


def get_batch_row(space: SpaceSpec, batch: Any, row: int) -> Any:
    """Return the value at index `row` of `batch`, whose leaves have a leading batch axis."""
    if not isinstance(space, Group):
        return batch[row]
    return map_leaves(lambda _, values: values[row], space, batch)


def get_flat_size(space: SpaceSpec) -> int:
    """Return the size of a value of `space` with its discrete values encoded one-hot."""
    if isinstance(space, Group):
        return sum(map(get_flat_size, space.parts))
    return len(space.low) if isinstance(space, Box) else sum(space.sizes)


def count_values(space: SpaceSpec) -> int:
    """Return the size of a value of `space` with each discrete value as one scalar."""
    return sum(math.prod(leaf.shape) for _, leaf in get_leaves(space))


def split_columns(space: SpaceSpec, table: np.ndarray) -> list[tuple[KeyPath, Leaf, np.ndarray]]:
    """Split `table` (rows, values) into (path, leaf, view), with views of (rows, *leaf.shape)."""
    views = []
    start = 0
    for path, leaf in get_leaves(space):
        stop = start + math.prod(leaf.shape)
        view = table[:, start:stop].reshape(len(table), *leaf.shape, copy=False)
        views.append((path, leaf, view))
        start = stop
    return views


def is_same_space(first: SpaceSpec, second: SpaceSpec) -> bool:
    """Return whether two spaces are equal, ignoring the order of a Dict's keys."""
    if not (isinstance(first, Group) and isinstance(second, Group)):
        return first == second
    first_subspaces = dict(first.items())
    second_subspaces = dict(second.items())
    return first_subspaces.keys() == second_subspaces.keys() and all(
        is_same_space(subspace, second_subspaces[key]) for key, subspace in first_subspaces.items()
    )


def to_space_spec(space: gym.Space, role: str) -> SpaceSpec:
    """Convert `space`, or raise `NeatGymError` if a network cannot handle it.

    `role` is "observation" or "action".
    """
    _check_space(space, role)
    return _convert_space(space)


def check_flat_size(size: int, role: str) -> int:
    """Return `size`, or raise `NeatGymError` if no network has that many nodes for `role`."""
    if not 1 <= size <= MAX_FLAT_SIZE:
        raise NeatGymError(
            f"The {role} space needs {size:,} network nodes, but the supported range is 1 to "
            f"{MAX_FLAT_SIZE:,}. Wrap the env in gymnasium.wrappers.Transform{role.title()} to "
            f"reduce its size. An image may have {MAX_OBSERVATION_SIZE:,} values, unless "
            "architecture is 'flat'."
        )
    return size


def wrap_with_env_keys(space: gym.Space, function: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap `function` so that the actions that it returns have the key objects of `space`.

    A `SpaceSpec` has equal stand-ins for enum keys, but an env may compare keys with `is`.
    """
    if not any(contains_enum(path) for path, _ in get_leaves(space)):
        return function

    def call_with_env_keys(*arguments: Any) -> Any:
        action = function(*arguments)
        if not isinstance(action, dict | tuple):
            return action
        return map_leaves(lambda _, value: value, space, action)

    return call_with_env_keys


def _check_space(space: gym.Space, role: str) -> None:
    if isinstance(space, gym.spaces.Dict) and role == "observation":
        supported_keys = [key for key, subspace in space.items() if _is_supported(subspace)]
        unsupported_keys = [key for key, subspace in space.items() if not _is_supported(subspace)]
        if supported_keys and unsupported_keys:
            raise NeatGymError(
                f"A network cannot handle the observation's {unsupported_keys}. Wrap the env in "
                f"gymnasium.wrappers.FilterObservation(env, {supported_keys}) to remove those "
                "keys. On the command line, do that in a function, and pass --env MODULE:FACTORY."
            )
    leaves = [leaf for _, leaf in get_leaves(space)]
    for leaf in leaves:
        if not _is_supported(leaf):
            raise NeatGymError(
                f"The {role} space holds a {type(leaf).__name__}, which a network cannot handle. "
                f"Wrap the env in gymnasium.wrappers.Transform{role.title()} to convert it to Box, "
                "Discrete, MultiDiscrete or MultiBinary values, or a Tuple or Dict of those."
            )
    size = sum(map(gym.spaces.flatdim, leaves))
    if role == "action" or size > MAX_OBSERVATION_SIZE:
        check_flat_size(size, role)


def _is_supported(space: gym.Space) -> bool:
    return all(isinstance(leaf, _SUPPORTED_LEAF_TYPES) for _, leaf in get_leaves(space))


def _convert_space(space: Any) -> SpaceSpec:
    if isinstance(space, gym.spaces.Dict):
        subspaces = tuple(map(_convert_space, space.values()))
        return Group(subspaces, keys=tuple(map(convert_key, space.keys())))
    if isinstance(space, gym.spaces.Tuple):
        return Group(tuple(map(_convert_space, space.spaces)))

    shape = tuple(map(int, space.shape or ()))
    dtype: Any = str(space.dtype)
    if isinstance(space, gym.spaces.Box):
        return Box(shape, dtype, low=_convert_bounds(space.low), high=_convert_bounds(space.high))
    if isinstance(space, gym.spaces.MultiBinary):
        size = math.prod(shape)
        return Box(shape, dtype, low=(0.0,) * size, high=(1.0,) * size)
    sizes = np.ravel(space.n if isinstance(space, gym.spaces.Discrete) else space.nvec)
    starts = np.ravel(space.start)
    return Choices(shape, dtype, sizes=tuple(sizes.tolist()), starts=tuple(starts.tolist()))


def _convert_bounds(bounds: np.ndarray) -> tuple[float | None, ...]:
    flat_bounds = bounds.astype(float).ravel().tolist()
    return tuple(bound if math.isfinite(bound) else None for bound in flat_bounds)
