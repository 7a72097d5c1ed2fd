"""The forms of actions and observations that rules see, which are the same when compiled.

`observe` fills an observation buffer: an array for each leaf space, nested like the space.
"""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete, Tuple


def allocate_observation(space: gym.Space) -> Any:
    """Allocate a buffer of zeros for `space`. A scalar has shape (1,), so that it can be set."""
    if type(space) is Dict:
        return {key: allocate_observation(subspace) for key, subspace in space.items()}
    if type(space) is Tuple:
        return tuple(map(allocate_observation, space))
    return np.zeros(space.shape or 1, space.dtype)


def read_observation(space: gym.Space, buffer: Any, returned: Any = None) -> Any:
    """Convert what `observe` wrote to `buffer`, or `returned` unless None, to an observation."""
    if type(space) is Dict:
        returned = returned or dict.fromkeys(buffer)
        return {
            key: read_observation(subspace, buffer[key], returned[key])
            for key, subspace in space.items()
        }
    if type(space) is Tuple:
        returned = returned or [None] * len(buffer)
        return tuple(map(read_observation, space, buffer, returned, strict=True))
    if returned is not None:
        buffer[:] = returned
    if space.shape:
        return buffer
    return buffer[0] if type(space) is Discrete else buffer.reshape(())


def get_action_dtype(space: gym.Space) -> type:
    """Return the 64-bit type for the leaf `space`. With fewer bits, Numba would round otherwise."""
    return np.float64 if np.dtype(space.dtype).kind == "f" else np.int64


def convert_action(space: gym.Space, action: Any) -> Any:
    """Convert `action`, an element of `space`, to the argument of `advance`."""
    if type(space) is Discrete:
        return int(action)
    if type(space) is Dict:
        return {key: convert_action(subspace, action[key]) for key, subspace in space.items()}
    if type(space) is Tuple:
        return tuple(map(convert_action, space, action, strict=True))
    return np.array(action, get_action_dtype(space)).reshape(space.shape or ())[()]
