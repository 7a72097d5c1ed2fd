"""Decoding a network's outputs into an action.

Decoding has two stages, each defined by a table that the rollouts, `predict` and the exporters
share. The heads map the outputs to one float32 per action value. An `ActionCast` then converts
those to the dtype and the range of the env's space.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Lanes, Rows
from neat_gym.policy.masks import UNMASKED
from neat_gym.policy.spaces import Box, Choices, Group, Leaf, SpaceSpec, count_values, get_leaves

HEAD_DTYPE = np.dtype(
    [
        ("options", np.int32),
        ("centre", np.float32),
        ("radius", np.float32),
        ("low", np.float32),
        ("high", np.float32),
    ]
)
"""A head computes one action value.

A discrete head takes the argmax of `options` outputs. A continuous head, whose `options` is 0, maps
one output to `centre + radius * output`, clipped to [`low`, `high`].
"""

_PLACEHOLDER_BOUND = 1e9
"""A bound of this magnitude, such as float32's maximum, means "unbounded" and sets no scale."""
_ROUNDING_MARGIN = 2e-7
"""Widens a head's radius, so that an output of 1 reaches the bound despite float32 rounding."""


class ActionCast(NamedTuple):
    """Round if `rounds`, clip to [`low`, `high`], convert to the space's dtype, and add `start`.

    The second clip is needed because a head's bounds were rounded to float32.
    """

    rounds: bool
    low: np.ndarray
    high: np.ndarray
    start: np.ndarray


def create_action_heads(space: SpaceSpec, *, unit_range: bool) -> np.ndarray:
    """Return one head for each value of `space`.

    A bounded Box is spanned by outputs from 0 to 1 if `unit_range`, and otherwise from -1 to 1.
    """
    leaf_heads = [_create_leaf_heads(leaf, unit_range) for _, leaf in get_leaves(space)]
    return np.concatenate([np.zeros(0, HEAD_DTYPE), *leaf_heads])


def count_head_outputs(heads: np.ndarray) -> np.ndarray:
    """Return the number of network outputs that each of `heads` reads."""
    return np.maximum(1, heads["options"])


def find_integer_heads(space: SpaceSpec) -> np.ndarray:
    """Return, for each head of `space`, whether its value is rounded to an integer."""
    leaf_flags = [
        np.full(count_values(leaf), create_action_cast(leaf).rounds)
        for _, leaf in get_leaves(space)
    ]
    return np.concatenate([np.zeros(0, bool), *leaf_flags])


def create_action_cast(space: Leaf) -> ActionCast:
    """Return the conversion of the heads' values to the flat values of `space`."""
    if isinstance(space, Choices):
        high = np.array(space.sizes) - 1.0
        return ActionCast(
            rounds=True, low=np.zeros_like(high), high=high, start=np.array(space.starts)
        )
    low, high = map(np.nan_to_num, space.get_bounds())
    is_integer = np.dtype(space.dtype).kind != "f"
    return ActionCast(rounds=is_integer, low=low, high=high, start=np.zeros(len(low), np.int64))


@helper
def decode_action(heads: np.ndarray, outputs: Rows, mask: Any, actions: Rows) -> Lanes:
    """Write the value of each head to `actions`, subject to the flat `mask` (see `masks.py`).

    Returns a NaN flag: 0 in lanes whose `outputs` are all finite, and NaN in the others.
    """
    output_index = 0
    nan_flag = 0.0
    for head_index in range(len(heads)):
        head = heads[head_index]
        if head["options"] == 0:
            nan_flag = nan_flag + 0 * outputs[output_index]
            value = head["centre"] + head["radius"] * outputs[output_index]
            value = np.clip(value, head["low"], head["high"])
            actions[head_index] = np.where(mask[output_index] < UNMASKED, mask[output_index], value)
            output_index += 1
            continue
        best_output: Lanes = -np.inf
        best_option: Lanes = 0.0
        for option in range(head["options"]):
            output = outputs[output_index + option]
            nan_flag = nan_flag + 0 * output
            output = np.where(mask[output_index + option], output, -np.inf)
            best_option = np.where(output > best_output, option, best_option)
            best_output = np.maximum(output, best_output)
        actions[head_index] = best_option
        output_index += head["options"]
    return nan_flag


def convert_actions_to_outputs(heads: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """Return the outputs that decode to `actions` (rows, outputs), whose options are one-hot."""
    output_heads = heads.repeat(count_head_outputs(heads))
    radii = np.where(output_heads["radius"] > 0, output_heads["radius"], 1)
    return (actions - output_heads["centre"]) / radii


def convert_outputs_to_actions(heads: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """Decode `outputs` (rows, outputs) to float32 actions of that shape, with options one-hot."""
    head_outputs = np.split(outputs, count_head_outputs(heads).cumsum()[:-1], axis=1)
    columns = []
    for head, values in zip(heads, head_outputs, strict=True):
        if head["options"]:
            columns.append(values.argmax(axis=1)[:, None] == np.arange(head["options"]))
        else:
            scaled = head["centre"] + head["radius"] * values
            columns.append(np.clip(scaled, head["low"], head["high"]))
    return np.hstack(columns, dtype=np.float32)


def create_action_decoder(space: SpaceSpec, values: np.ndarray) -> Callable[[], Any]:
    """Return a function that builds a new action from the current contents of `values`.

    `values` has the shape (heads,), or (rows, heads) for a batch of actions. The result runs at
    every env step, so `space` is traversed only here.
    """
    if not isinstance(space, Group):
        return _create_leaf_decoder(space, values)
    boundaries = np.cumsum([count_values(subspace) for subspace in space.parts])[:-1]
    views = np.split(values, boundaries, axis=-1)
    decoders = list(map(create_action_decoder, space.parts, views, strict=False))
    keys = space.keys
    if keys is None:
        return lambda: tuple(decode() for decode in decoders)
    return lambda: {key: decode() for key, decode in zip(keys, decoders, strict=True)}


def _create_leaf_heads(space: Leaf, unit_range: bool) -> np.ndarray:
    heads = np.zeros(count_values(space), HEAD_DTYPE)
    if not isinstance(space, Box):
        heads["options"] = space.sizes
        return heads

    max_float = np.finfo(np.float32).max
    low, high = (bounds.clip(-max_float, max_float) for bounds in space.get_bounds())
    has_low = low > -_PLACEHOLDER_BOUND
    has_high = high < _PLACEHOLDER_BOUND
    is_bounded = has_low & has_high
    margin = _ROUNDING_MARGIN * np.maximum(abs(low), abs(high))
    radius = np.where(is_bounded, (high - low) / 2 + margin, 1.0)
    # With a single bound, the centre is the value nearest to 0 that is at least 1 inside it.
    default_centre = np.clip(
        0.0, np.where(has_low, low + 1, low), np.where(has_high, high - 1, high)
    )
    centre = np.where(is_bounded, (high + low) / 2, default_centre)
    heads["centre"] = centre - radius if unit_range else centre
    heads["radius"] = 2 * radius if unit_range else radius
    heads["low"] = low
    heads["high"] = high
    return heads


def _create_leaf_decoder(space: Leaf, values: np.ndarray) -> Callable[[], Any]:
    dtype = np.dtype(space.dtype)
    view = values.reshape(values.shape[:-1] + space.shape)
    cast = create_action_cast(space)
    low = cast.low.reshape(space.shape)
    high = cast.high.reshape(space.shape)
    start = cast.start.reshape(space.shape).astype(dtype)
    if isinstance(space, Choices) and not view.shape:
        # Some envs reject a 0-d array, so a Discrete action is a NumPy scalar.
        options = list(start + np.arange(space.sizes[0], dtype=dtype))
        return lambda: options[int(values.item(0))]
    if dtype == np.float32:  # The heads' values need no conversion.
        return view.copy
    read_values: Any = view.round if cast.rounds else view.view

    def decode_leaf() -> np.ndarray:
        clipped = np.minimum(np.maximum(read_values(), low), high)
        return np.asarray(clipped.astype(dtype) + start)

    return decode_leaf
