"""Inspecting an env's wrappers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker, RenderCollection, TimeLimit

_PASSIVE_WRAPPERS = (OrderEnforcing, PassiveEnvChecker, RenderCollection)
_TRUSTED_PACKAGES = {"gymnasium", "neat_gym", "pettingzoo"}
_FILE_WRITER_ATTRIBUTES = ("video_folder", "results_writer")
_STATISTICS_ATTRIBUTES = ("episode_count", "total_steps")


def iter_wrappers(env: gym.Env) -> Iterator[gym.Env]:
    """Yield the wrappers that can affect an episode, outermost first, and then the base env."""
    while isinstance(env, gym.Wrapper):
        if type(env) not in _PASSIVE_WRAPPERS:
            yield env
        env = env.env
    yield env


def has_extra_wrappers(env: gym.Env) -> bool:
    """Return whether `env` has a wrapper beyond those that `gym.make` adds."""
    *wrappers, _ = iter_wrappers(env)
    return [type(wrapper) for wrapper in wrappers] not in ([], [TimeLimit])


def has_user_code(env: gym.Env) -> bool:
    """Return whether a wrapper, the base env or its game comes from an untrusted package.

    Gymnasium, PettingZoo and this package are trusted.
    """
    game = getattr(env.unwrapped, "game", env.unwrapped)
    components = [
        *iter_wrappers(env),
        game,
        getattr(game, "unwrapped", game),
        getattr(game, "rules", game),
    ]
    packages = {type(component).__module__.partition(".")[0] for component in components}
    return not packages <= _TRUSTED_PACKAGES


def get_step_limit(env: gym.Env) -> int | None:
    """Return the step count at which a `TimeLimit` wrapper truncates an episode."""
    limits = [
        layer._max_episode_steps for layer in iter_wrappers(env) if isinstance(layer, TimeLimit)
    ]
    return min(limits, default=None)


def has_recording_wrapper(env: gym.Env, *, is_instance: bool) -> bool:
    """Return whether a known wrapper writes files, or collects statistics that the user can read.

    `is_instance` is whether the user has a reference to `env`.
    """
    attribute_names = list(_FILE_WRITER_ATTRIBUTES)
    if is_instance:
        attribute_names += _STATISTICS_ATTRIBUTES
    *wrappers, _ = iter_wrappers(env)
    return any(
        vars(wrapper).get(name) is not None for wrapper in wrappers for name in attribute_names
    )


@contextmanager
def override_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an instance attribute, such as a method of one env, for the duration of the block."""
    attributes = vars(owner)
    saved = {name: attributes[name]} if name in attributes else {}
    attributes[name] = value
    try:
        yield
    finally:
        del attributes[name]
        attributes.update(saved)


def to_float(reward: Any) -> float:
    """Convert `reward`, which may also be an array with one element."""
    try:
        return float(reward)
    except TypeError:
        return float(np.asarray(reward).item())
