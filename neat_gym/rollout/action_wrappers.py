"""Wrappers that replace a policy's actions with random legal ones, or with a function's."""

import copy
from collections.abc import Callable
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Dict, Discrete, MultiDiscrete, Tuple, flatdim

from neat_gym.errors import NeatGymError
from neat_gym.policy.masks import create_mask_getter, flatten_masks
from neat_gym.policy.spaces import to_space_spec


class ActionSubstitution(gym.Wrapper):
    """The base class of wrappers that ignore the action passed to `step`."""


class RandomActionWrapper(ActionSubstitution):
    """Ignores the action passed to `step`, and samples one. The episode's seed determines it."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._sampling_space = copy.deepcopy(env.action_space)
        self._action_spec = to_space_spec(env.action_space, "action")
        self._get_mask = create_mask_getter(env)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._observation, self._info = self.env.reset(seed=seed, options=options)
        # With `seed` itself, the actions would be correlated with the env's random draws.
        self._sampling_space.seed(int(np.random.default_rng([seed or 0, 1]).integers(2**31)))
        return self._observation, self._info

    def step(self, action: Any) -> Any:
        mask = self._get_mask(self._observation, self._info)
        if mask is None:
            random_action = self._sampling_space.sample()
        else:
            flat_mask = flatten_masks(mask, self._action_spec)[0]
            random_action = _sample_masked_action(self._sampling_space, flat_mask)
        self._observation, reward, terminated, truncated, self._info = self.env.step(random_action)
        return self._observation, reward, terminated, truncated, self._info


class FunctionActionWrapper(ActionSubstitution):
    """Ignores the action passed to `step`, and calls `function` on the observation instead."""

    def __init__(self, env: gym.Env, function: Callable[[Any], Any]) -> None:
        super().__init__(env)
        self._function = function

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._observation, info = self.env.reset(seed=seed, options=options)
        if hasattr(self._function, "reset"):
            self._call_function(self._function.reset)
        return self._observation, info

    def step(self, action: Any) -> Any:
        action = self._call_function(self._function, self._observation)
        self._observation, reward, terminated, truncated, info = self.env.step(action)
        return self._observation, reward, terminated, truncated, info

    def _call_function(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return function(*arguments)
        except Exception as error:
            raise NeatGymError(f"Your baseline function raised {error!r}.") from error


def _sample_masked_action(space: gym.Space, flat_mask: np.ndarray) -> Any:
    if isinstance(space, Dict | Tuple):
        subspaces = list(space.values() if isinstance(space, Dict) else space)
        masks = np.split(flat_mask, np.cumsum([flatdim(subspace) for subspace in subspaces])[:-1])
        actions = tuple(map(_sample_masked_action, subspaces, masks, strict=True))
        return dict(zip(space, actions, strict=True)) if isinstance(space, Dict) else actions
    if isinstance(space, Discrete):
        return space.sample((flat_mask != 0).view(np.int8))
    if isinstance(space, MultiDiscrete):
        scores = space.np_random.random(len(flat_mask)) + flat_mask
        choices = [group.argmax() for group in np.split(scores, space.nvec.cumsum()[:-1])]
        return space.start + np.reshape(choices, space.shape)
    return space.sample()
