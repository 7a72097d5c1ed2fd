"""The functions through which kernels run a `CompiledEnv` or a `CompiledGame`.

Each takes the address of a state buffer, calls the user's rules, and writes the results to the
buffer. `state_buffer.py` describes its record fields.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic, overload
from numba.np.arrayobj import populate_array

from neat_gym.envs.compiled.rng import view_generator
from neat_gym.envs.compiled.state_buffer import TERMINATED, TRUNCATED
from neat_gym.nn.jit import helper

type JitDecorator = Callable[[Any], Any]
type EntryPointFactory = Callable[[Any, Any, JitDecorator], dict[str, Any]]
"""Takes the rules, an intrinsic that views an address as `(buffer, self)`, and the decorator that
compiles rules. Returns the decorated entry points by name."""


def create_env_entry_points(
    env: Any, view_buffer: Any, jit_function: JitDecorator
) -> dict[str, Any]:
    """Create `start` and `advance`, which both write the observation and the action mask."""
    write_mask = jit_function(_create_mask_writer(env))

    @jit_function
    def write_observation(buffer: Any, self: Any) -> None:
        assign_observation(buffer.observation, self.observe(buffer.observation))
        if not buffer.end_flags:
            write_mask(buffer, self)
        flush_observation(buffer.observation, buffer.values, 0)

    def start(address: int) -> None:
        buffer, self = view_buffer(address)
        self.start(view_generator(address))
        write_observation(buffer, self)

    def advance(address: int) -> None:
        buffer, self = view_buffer(address)
        reward, terminated, truncated = self.advance(buffer.action, view_generator(address))
        buffer.rewards[0] = reward
        buffer["end_flags"] = TERMINATED * bool(terminated) + TRUNCATED * bool(truncated)
        write_observation(buffer, self)

    return {"start": jit_function(start), "advance": jit_function(advance)}


def create_game_entry_points(
    game: Any, view_buffer: Any, jit_function: JitDecorator
) -> dict[str, Any]:
    """Create `start`, `advance` and `observe`.

    The first two write the player to move and the action mask. `observe` writes the observation
    of the player that the buffer names.
    """
    write_mask = jit_function(_create_mask_writer(game))

    @jit_function
    def write_turn(buffer: Any, self: Any) -> None:
        buffer["player"] = self.player
        if not buffer.end_flags:
            write_mask(buffer, self)

    def start(address: int) -> None:
        buffer, self = view_buffer(address)
        self.start(view_generator(address))
        write_turn(buffer, self)

    def advance(address: int) -> None:
        buffer, self = view_buffer(address)
        rewards, terminated, truncated = self.advance(buffer.action, view_generator(address))
        buffer.rewards[: len(rewards)] = rewards
        buffer["end_flags"] = TERMINATED * bool(terminated) + TRUNCATED * bool(truncated)
        write_turn(buffer, self)

    def observe(address: int) -> None:
        buffer, self = view_buffer(address)
        assign_observation(buffer.observation, self.observe(buffer.observation, buffer.player))
        flush_observation(buffer.observation, buffer.values, 0)

    return {
        "start": jit_function(start),
        "advance": jit_function(advance),
        "observe": jit_function(observe),
    }


def _create_mask_writer(rules: Any) -> Callable[[Any, Any], None]:
    """Create a function that writes the action mask of `rules`, if any, to a state buffer."""
    if hasattr(rules, "action_masks"):
        return lambda buffer, self: copy_mask(buffer.mask, self.action_masks())
    if "action_mask" in getattr(rules.observation_space, "spaces", ()):
        return lambda buffer, self: copy_mask(buffer.mask, buffer.observation["action_mask"])
    return lambda buffer, self: None


def assign_observation(observation: Any, returned: Any) -> None:
    """Copy what `observe` has `returned`, if anything, into `observation`. Compiled code only."""
    raise NotImplementedError


@overload(assign_observation, strict=False)
def _overload_assign_observation(observation: Any, returned: Any) -> Any:
    if isinstance(returned, types.NoneType | types.Record):  # `observe` has filled the buffer.
        return lambda observation, returned: None

    def assign_values(observation: Any, returned: Any) -> None:
        observation[:] = returned

    return assign_values


def copy_mask(target: Any, source: Any) -> None:
    """Copy `source`, an array, a tuple or a list, into the flat `target`. Compiled code only."""
    raise NotImplementedError


@overload(copy_mask, strict=False)
def _overload_copy_mask(target: Any, source: Any) -> Any:
    if getattr(source, "ndim", 1) > 1:
        return lambda target, source: copy_mask(target, source.ravel())

    def copy_elements(target: Any, source: Any) -> None:
        if len(source) != len(target):
            raise ValueError("action_masks() must return one value for each action.")
        for index in range(len(target)):
            target[index] = source[index]

    return copy_elements


def flush_observation(observation: Any, values: Any, offset: int) -> int:
    """Move `observation` into `values` at `offset`, and zero it. Compiled code only.

    Returns:
        The offset after the last value.
    """
    raise NotImplementedError


@overload(flush_observation, strict=False)
def _overload_flush_observation(observation: Any, values: Any, offset: Any) -> Any:
    def flush_array(observation: Any, values: Any, offset: int) -> int:
        source = _flatten_array(observation)
        target = values[offset:]
        for index in range(np.uint64(len(source))):
            target[index] = source[index]
        for index in range(np.uint64(len(source))):
            source[index] = 0
        return offset + observation.size

    if isinstance(observation, types.Array):
        return flush_array
    flush_record: Any = None
    for name in observation.fields:
        flush_record = _chain_field_flush(flush_record, name)
    return lambda observation, values, offset: flush_record(observation, values, offset)


def _chain_field_flush(flush_previous: Any, name: str) -> Any:
    """Create a function that calls `flush_previous`, if any, and flushes the record field `name`.

    Numba needs each field's name as a constant, so a loop over the fields is unrolled this way.
    """

    def flush_first(record: Any, values: Any, offset: int) -> int:
        return flush_observation(record[name], values, offset)

    def flush_next(record: Any, values: Any, offset: int) -> int:
        return flush_observation(record[name], values, flush_previous(record, values, offset))

    return helper(flush_first if flush_previous is None else flush_next)


@intrinsic
def _flatten_array(typing_context: Any, array_type: Any) -> Any:
    """Return a 1-d view of a contiguous array. Numba's `reshape` would call C on each step."""
    flat_type = types.Array(array_type.dtype, 1, "C")

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(array_type)(context, builder, arguments[0])
        flat_array = context.make_array(flat_type)(context, builder)
        populate_array(
            flat_array,
            data=array.data,
            shape=[array.nitems],
            strides=[array.itemsize],
            itemsize=array.itemsize,
            meminfo=None,
        )
        return flat_array._getvalue()

    return flat_type(array_type), generate_code
