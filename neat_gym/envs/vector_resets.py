"""How the slots of a vector env can be reset and seeded."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import Any

import numpy as np
from gymnasium.vector import (
    AsyncVectorEnv,
    AutoresetMode,
    SyncVectorEnv,
    VectorObservationWrapper,
    VectorWrapper,
)
from gymnasium.wrappers.vector import DictInfoToList

_STATELESS_RESETS = (VectorWrapper.reset, VectorObservationWrapper.reset, DictInfoToList.reset)


class SeedingMode(Enum):
    """How the episodes of a vector env can be given their seeds."""

    PARTIAL_RESET = auto()
    """Any slot can be reset with a separate seed, while the others continue."""
    FULL_RESET = auto()
    """Each slot takes a separate seed, but a stateful wrapper requires resetting all together."""
    SINGLE_SEED = auto()
    """One seed serves all slots, and episodes begin by autoreset."""


def iter_vector_layers(vector_env: Any) -> Iterator[Any]:
    """Yield the wrappers from the outside in, and then the vector env itself."""
    while isinstance(vector_env, VectorWrapper):
        yield vector_env
        vector_env = vector_env.env
    yield vector_env


def get_seeding_mode(vector_env: Any) -> SeedingMode:
    """Return the most precise mode that `vector_env` and its wrappers support."""
    *wrappers, base_env = iter_vector_layers(vector_env)
    if not isinstance(base_env, SyncVectorEnv | AsyncVectorEnv):
        return SeedingMode.SINGLE_SEED
    is_stateless = all(
        type(wrapper).__module__.startswith("gymnasium.")
        and type(wrapper).reset in _STATELESS_RESETS
        for wrapper in wrappers
    )
    return SeedingMode.PARTIAL_RESET if is_stateless else SeedingMode.FULL_RESET


def get_autoreset_mode(vector_env: Any) -> AutoresetMode:
    """Return the mode of `vector_env`.

    The attribute has priority, since ALE writes its mode to `metadata` that all instances share.
    """
    base_env = getattr(vector_env, "unwrapped", vector_env)
    metadata = getattr(vector_env, "metadata", None) or {}
    mode = metadata.get("autoreset_mode", AutoresetMode.NEXT_STEP)
    if metadata is getattr(base_env, "metadata", None):
        mode = getattr(base_env, "autoreset_mode", mode)
    return AutoresetMode(mode)


def cancel_autoresets_on_reset(base_env: Any) -> None:
    """Patch `reset` if `base_env` is an `AsyncVectorEnv` with `shared_memory=False`.

    In Gymnasium 1.4, its worker keeps a pending autoreset after `reset`. The next `step` then
    discards the seeded episode. The patch triggers that autoreset before the `reset`.
    """
    if (
        not isinstance(base_env, AsyncVectorEnv)
        or base_env.shared_memory
        or base_env.autoreset_mode is not AutoresetMode.NEXT_STEP
        or "reset_async" in vars(base_env)  # It is already patched.
    ):
        return
    is_pending = np.zeros(base_env.num_envs, bool)
    original_step_wait = base_env.step_wait
    original_reset_async = base_env.reset_async

    def step_wait(timeout: float | None = None) -> Any:
        result = original_step_wait(timeout)
        _, _, terminated, truncated, _ = result
        is_pending[:] = terminated | truncated
        return result

    def reset_async(seed: Any = None, options: dict[str, Any] | None = None) -> None:
        for index in np.flatnonzero(is_pending & (options or {}).get("reset_mask", True)):
            pipe = base_env.parent_pipes[index]
            pipe.send(("step", None))
            _, has_succeeded = pipe.recv()
            is_pending[index] = False
            if not has_succeeded:
                _, _, error, _ = base_env.error_queue.get()
                raise error
        original_reset_async(seed, options)

    vars(base_env).update(step_wait=step_wait, reset_async=reset_async)
