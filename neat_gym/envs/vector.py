"""An adapter that presents a vector env as a single env. A slot is one of its sub-envs."""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv
from gymnasium.vector.utils import batch_space, concatenate, create_empty_array, iterate

from neat_gym.envs.vector_infos import VectorInfos, get_batched_value, get_slot_info
from neat_gym.envs.vector_resets import (
    SeedingMode,
    cancel_autoresets_on_reset,
    get_autoreset_mode,
    get_seeding_mode,
    iter_vector_layers,
)
from neat_gym.errors import NeatGymError

_MASK_KEY = "action_mask"
_VECTORIZATION_ARGUMENTS = {"num_envs", "vectorization_mode", "vector_kwargs", "render_mode"}
"""The arguments that `make_vec` adds to a spec, which do not affect an episode."""
_UNLIMITED_STEPS = 2**31 - 1
"""EnvPool's value for an env without a step limit."""


def is_vector_env(env: object) -> bool:
    """Return whether `env` has the interface of Gymnasium's `VectorEnv`."""
    return isinstance(env, gym.vector.VectorEnv) or hasattr(env, "single_observation_space")


class VectorEnvAdapter(gym.Env[Any, Any]):
    """Has the spaces of one slot, and exposes the whole env as `vector` for training.

    Its `reset` and `step` serve replays: all slots get the same action, and the first is returned.
    """

    def __init__(self, vector: Any) -> None:
        self.vector = vector
        self.num_envs = vector.num_envs
        self.observation_space = vector.single_observation_space
        self.action_space = vector.single_action_space
        self.render_mode = getattr(vector, "render_mode", None)
        self.metadata = dict(getattr(vector, "metadata", None) or {})
        if self.render_mode != "human":  # A replay shows one slot, not a window per slot.
            modes = self.metadata.get("render_modes", ())
            self.metadata["render_modes"] = [mode for mode in modes if mode != "human"]
        self.autoreset_mode = get_autoreset_mode(vector)
        self.seeding_mode = get_seeding_mode(vector)
        self.base_env = getattr(vector, "unwrapped", vector)
        _check_batch_size(self.base_env)
        cancel_autoresets_on_reset(self.base_env)

        self._mask_layer = next(
            (layer for layer in iter_vector_layers(vector) if hasattr(layer, "action_masks")), None
        )
        self._masks: Any = None
        self._sub_envs_have_masks = _has_sub_env_attribute(self.base_env, "action_masks")

        spec = _get_common_spec(self.base_env)
        self.longest_episode = _get_step_limit(self.base_env, spec)
        env_name = getattr(spec, "id", type(self.base_env).__name__)
        self.label = f"{env_name} (vector of {self.num_envs:,})"
        is_unmodified = self.base_env is vector and _matches_registry(spec)
        self.reward_threshold = spec.reward_threshold if is_unmodified else None

    def has_running_statistics(self) -> bool:
        """Return whether a normalizing wrapper, of the vector env or of a sub-env, is updating."""
        name = "_update_running_mean"
        if any(getattr(layer, name, False) for layer in iter_vector_layers(self.vector)):
            return True
        return _has_sub_env_attribute(self.base_env, name) and any(self.base_env.get_attr(name))

    def find_masks(self, observations: Any, infos: VectorInfos) -> Any:
        """Return the action masks of all slots, from the same sources as for a single env.

        The result is None, or a list with a mask or None for each slot, or a batch: an array with
        a row for each slot, or a tuple or dict of such arrays.
        """
        if self._mask_layer is not None:
            masks = self._mask_layer.action_masks()
            # A tuple is either the result of `call`, or has a 2-D array per action subspace.
            is_per_slot = isinstance(masks, tuple) and getattr(masks[0], "ndim", None) != 2
            return list(masks) if is_per_slot else masks
        if self._sub_envs_have_masks:
            return list(self.base_env.call("action_masks"))
        if isinstance(observations, Mapping) and _MASK_KEY in observations:
            return observations[_MASK_KEY]
        return get_batched_value(infos, _MASK_KEY, self.num_envs)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        seeds = seed if self.seeding_mode is SeedingMode.SINGLE_SEED else [seed] * self.num_envs
        observations, infos = self.vector.reset(seed=seeds)
        self._masks = self.find_masks(observations, infos)
        return self._get_first_observation(observations), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        action_buffer: Any = create_empty_array(self.action_space, self.num_envs)
        actions = concatenate(self.action_space, [action] * self.num_envs, action_buffer)
        observations, rewards, terminations, truncations, infos = self.vector.step(actions)
        reward = rewards[0].item()
        terminated = terminations[0].item()
        truncated = truncations[0].item()
        self._masks = self.find_masks(observations, infos)
        observation = self._get_first_observation(observations)
        if self.autoreset_mode is AutoresetMode.DISABLED and not (terminated or truncated):
            dones = np.asarray(terminations | truncations)
            if dones.any():
                self.vector.reset(options={"reset_mask": dones})
        return observation, reward, terminated, truncated, get_slot_info(infos, 0)

    def action_masks(self) -> Any:
        """Return the first slot's mask, or None, as of this adapter's last `reset` or `step`."""
        return _get_first_mask(self._masks)

    def render(self) -> Any:
        if not self.vector.render_mode:
            raise NeatGymError("Make the vector env with render_mode='rgb_array'.")
        return self.vector.render()[0]

    def close(self) -> None:
        self.vector.close()

    def _get_first_observation(self, observations: Any) -> Any:
        return next(iterate(batch_space(self.observation_space, 1), observations))


def _get_first_mask(masks: Any) -> Any:
    if isinstance(masks, Mapping):
        return {key: _get_first_mask(submasks) for key, submasks in masks.items()}
    if isinstance(masks, tuple):
        return tuple(map(_get_first_mask, masks))
    return None if masks is None else masks[0]


def _has_sub_env_attribute(base_env: Any, name: str) -> bool:
    """Return whether `base_env` consists of Python envs that all have the attribute `name`."""
    return isinstance(base_env, SyncVectorEnv | AsyncVectorEnv) and all(
        base_env.call("has_wrapper_attr", name)
    )


def _get_common_spec(base_env: Any) -> Any:
    """Return the `EnvSpec` that all slots share, or None."""
    if not isinstance(base_env, SyncVectorEnv | AsyncVectorEnv):
        return getattr(base_env, "spec", None)
    specs = base_env.get_attr("spec")
    return specs[0] if all(spec == specs[0] for spec in specs) else None


def _get_envpool_option(base_env: Any, name: str) -> Any:
    config = getattr(base_env, "config", None)
    return config.get(name) if isinstance(config, dict) else None


def _get_step_limit(base_env: Any, spec: Any) -> int | None:
    limits = [
        _get_envpool_option(base_env, "max_episode_steps"),
        getattr(spec, "kwargs", {}).get("max_episode_steps"),
        getattr(spec, "max_episode_steps", None),
    ]
    return next((limit for limit in limits if limit and 0 < limit < _UNLIMITED_STEPS), None)


def _check_batch_size(base_env: Any) -> None:
    """Reject the asynchronous mode of ALE and EnvPool, in which a step returns only some slots."""
    batch_size = _get_envpool_option(base_env, "batch_size")
    if hasattr(base_env, "recv"):
        batch_size = getattr(base_env, "batch_size", batch_size)
    if batch_size and batch_size < base_env.num_envs:
        raise NeatGymError(
            f"The vector env has batch_size={batch_size} and num_envs={base_env.num_envs}, so each "
            "step returns only the sub-envs that finish first. Make it without batch_size."
        )


def _matches_registry(spec: Any) -> bool:
    """Return whether `spec` has the arguments, step limit and wrappers of its registration."""
    registered_spec = gym.registry.get(getattr(spec, "id", ""))
    if registered_spec is None:
        return False
    defaults = {"max_episode_steps": registered_spec.max_episode_steps}
    env_kwargs = {
        name: value for name, value in spec.kwargs.items() if name not in _VECTORIZATION_ARGUMENTS
    }
    return (
        repr(defaults | env_kwargs) == repr(defaults | registered_spec.kwargs)
        and spec.max_episode_steps == registered_spec.max_episode_steps
        and not spec.additional_wrappers
    )
