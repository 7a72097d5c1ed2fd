"""Comparing an env with a new one that is created from its id."""

from functools import partial
from typing import Any

import gymnasium as gym

from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.envs.seeding import seed_temporarily
from neat_gym.envs.source.creation import EnvCreationTimeout, create_env_with_timeout, make_env
from neat_gym.envs.wrappers import iter_wrappers

_CREATION_TIMEOUT = 15.0
_IGNORED_ATTRIBUTES = {"spec", "render_mode", "screen", "surf", "clock", "mujoco_renderer"}
"""Attributes that do not affect an episode."""


def get_custom_arguments(spec: Any) -> dict[str, Any]:
    """Return the arguments in the `EnvSpec` `spec` that differ from those of its registration."""
    registered_kwargs = gym.registry[spec.id].kwargs

    def is_custom(name: str, value: Any) -> bool:
        if name not in registered_kwargs:
            return True
        return compute_fingerprint(value) != compute_fingerprint(registered_kwargs[name])

    return {
        name: value
        for name, value in spec.kwargs.items()
        if name != "render_mode" and is_custom(name, value)
    }


def find_changed_attributes(env: gym.Env) -> set[str]:
    """Return the attributes in which a registered `env` differs from a new one. It resets `env`."""
    spec: Any = env.unwrapped.spec
    factory = partial(make_env, spec.id, get_custom_arguments(spec))
    try:
        with create_env_with_timeout(factory, _CREATION_TIMEOUT) as new_env:
            expected = fingerprint_attributes(new_env)
    except EnvCreationTimeout:  # No comparison is possible, so anything may have changed.
        return {"__class__"}
    return {name for name, _ in expected.items() ^ fingerprint_attributes(env).items()}


def fingerprint_attributes(env: gym.Env) -> dict[str, str]:
    """Reset `env` to clear its episode state, and return a fingerprint of each attribute."""
    base_env = env.unwrapped
    with seed_temporarily(0):
        base_env.reset(seed=0)
    patched_methods = [
        name for layer in iter_wrappers(env) for name in ("step", "reset") if name in vars(layer)
    ]
    attributes = vars(base_env) | dict.fromkeys(patched_methods) | {"__class__": type(base_env)}
    return {
        name: compute_fingerprint(value)
        for name, value in attributes.items()
        # MuJoCo's `reset` rebuilds its `MjData`.
        if name not in _IGNORED_ATTRIBUTES and type(value).__name__ != "MjData"
    }
