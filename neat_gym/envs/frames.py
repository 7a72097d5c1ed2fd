"""Envs whose `render` returns a list of frames."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import gymnasium as gym
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import RenderCollection

from neat_gym.envs.vector import VectorEnvAdapter
from neat_gym.envs.wrappers import override_attribute


@contextmanager
def suspend_frame_collection(env: gym.Env) -> Iterator[None]:
    """Stop each `RenderCollection` in `env` from rendering and storing a frame at every step.

    In this block, its `render` returns a list of only the current frame.
    """
    with ExitStack() as stack:
        for collector in _iter_collectors(env):
            inner_env = collector.env
            overrides = {
                "reset": inner_env.reset,
                "step": inner_env.step,
                "render": lambda inner_env=inner_env: [inner_env.render()],
            }
            for name, method in overrides.items():
                stack.enter_context(override_attribute(collector, name, method))
        yield


def _iter_collectors(env: Any) -> Iterator[RenderCollection]:
    while isinstance(env, gym.Wrapper):
        if type(env) is RenderCollection:
            yield env
        env = env.env
    if isinstance(env, VectorEnvAdapter) and isinstance(env.base_env, SyncVectorEnv):
        for sub_env in env.base_env.envs:
            yield from _iter_collectors(sub_env)
