"""Copying, comparing and merging the mutable values of fields."""

import copy
import inspect
import random
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from numbers import Number
from types import ModuleType, NoneType
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.envs.generators import find_named_generators

_IMMUTABLE_TYPES = (
    Number,
    np.generic,
    str,
    bytes,
    NoneType,
    range,
    frozenset,
    Enum,
    type,
    ModuleType,
)
_SHARED_TYPES = gym.Space, gym.Env, np.random.Generator, np.random.RandomState, random.Random
"""These are not restored. A restored generator would repeat its draws in every episode."""


def is_mutable(value: Any) -> bool:
    """Return whether `value` is data that an episode could modify in place."""
    if type(value) in (int, float, bool, np.ndarray):  # The usual fields skip the slow tests.
        return type(value) is np.ndarray
    if isinstance(value, tuple):
        return any(map(is_mutable, value))
    is_code = inspect.isroutine(value) or hasattr(type(value), "__get__")
    return not (isinstance(value, _IMMUTABLE_TYPES + _SHARED_TYPES) or is_code)


def copy_value(value: Any, owner: object) -> Any:
    """Deep-copy a single `value`, as `copy_values` does."""
    return copy_values({"value": value}, owner)["value"]


def copy_values(values: Mapping[str, Any], owner: object) -> dict[str, Any]:
    """Deep-copy `values`, keeping aliases and views between them, and references to `owner`.

    Random generators are shared, and so is a value that cannot be copied, such as an open file.
    """
    memo: dict[int, Any] = {id(owner): owner}
    arrays = [value for value in values.values() if type(value) is np.ndarray]
    objects = {name: value for name, value in values.items() if type(value) is not np.ndarray}
    if objects:
        generators = find_named_generators(objects, excluded=[owner]).values()
        memo |= {id(generator): generator for generator in generators}
    for view in arrays:  # `deepcopy` would give each view its own memory.
        base = view.base
        if type(base) is np.ndarray and base.flags.forc and not base.dtype.hasobject:
            overlapping_arrays = [array for array in arrays if array is base or array.base is base]
            if len(overlapping_arrays) > 1:
                offset = view.ctypes.data - base.ctypes.data
                buffer = copy.deepcopy(base, memo)
                memo[id(view)] = np.ndarray(
                    view.shape, view.dtype, buffer=buffer, offset=offset, strides=view.strides
                )
    copies = {}
    for name, value in values.items():
        try:
            copies[name] = copy.deepcopy(value, memo)
        except Exception:
            copies[name] = value
    return copies


def are_equal(first: Any, second: Any, visited: set[tuple[int, int]] | None = None) -> bool:
    """Compare two values by content. `visited` has the ids of pairs that are being compared."""
    visited = set() if visited is None else visited
    if first is second or (id(first), id(second)) in visited:
        return True
    if type(first) is not type(second):
        return False
    if isinstance(first, np.ndarray | np.generic) and not first.dtype.hasobject:
        return first.shape == second.shape and first.tobytes() == second.tobytes()
    if isinstance(first, (*_IMMUTABLE_TYPES, set)):
        return first == second or repr(first) == repr(second)  # The latter holds for NaN.
    first_children = _get_children(first)
    second_children = _get_children(second)
    visited = visited | {(id(first), id(second))}
    return len(first_children) == len(second_children) and all(
        are_equal(*pair, visited) for pair in zip(first_children, second_children, strict=True)
    )


def _get_children(value: Any) -> list[Any]:
    """Return the values that make up the content of a container or an object."""
    if isinstance(value, list | tuple | deque):
        return list(value)
    if isinstance(value, dict):
        return [*value, *value.values()]
    try:
        reduced = value.__reduce_ex__(4)  # What `deepcopy` makes the copy from.
    except TypeError:
        return []
    return [list(child) if isinstance(child, Iterator) else child for child in reduced[1:]]


def merge_edits(initial: Any, before: Any, after: Any) -> Any:
    """Apply the difference from `before` to `after` to `initial`, in place where possible."""
    if are_equal(before, after):
        return initial
    values = initial, before, after
    if any(type(value) is not type(after) for value in values):
        return after
    if isinstance(after, np.ndarray):
        if len({(value.shape, value.dtype) for value in values}) > 1:
            return after
        are_both_nan = (before != before) & (after != after)
        is_edited = (before != after) & ~are_both_nan
        np.copyto(initial, after, where=is_edited)
    elif isinstance(after, list) and len(set(map(len, values))) == 1:
        initial[:] = map(merge_edits, initial, before, after, strict=True)
    elif isinstance(after, list | deque):
        is_appended = are_equal(list(before), list(after)[: len(before)])
        if not is_appended:
            return after
        initial.extend(list(after)[len(before) :])
    elif isinstance(after, set):
        initial -= before - after
        initial |= after - before
    elif isinstance(after, dict):
        for key in before.keys() - after.keys():
            initial.pop(key, None)
        for key, value in after.items():
            if key not in before or not are_equal(before[key], value):
                initial[key] = merge_edits(initial.get(key), before.get(key), value)
    elif is_mutable(after) and hasattr(after, "__dict__"):
        merge_edits(vars(initial), vars(before), vars(after))
    else:
        return after
    return initial
