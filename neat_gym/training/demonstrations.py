"""Recording a teacher's episodes as demonstrations for imitation learning."""

from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.config import Config
from neat_gym.envs.seeding import seed_temporarily
from neat_gym.envs.source.signatures import accepts_arguments
from neat_gym.envs.source.source import EnvLike, EnvSource
from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.policy.masks import create_mask_getter
from neat_gym.policy.observations import create_observation_flattener
from neat_gym.policy.spaces import get_flat_size, to_space_spec
from neat_gym.rollout.resources import Resources
from neat_gym.rollout.runner import MAX_EPISODE_STEPS, EnvRunner
from neat_gym.storage.demonstrations import Demonstrations


def record_demonstrations(
    env: EnvLike,
    policy: Callable[[Any], Any] | Any,
    episodes: int = 20,
    *,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
) -> Demonstrations:
    """Record the observations and actions of a teacher, for a hybrid policy to imitate.

    Args:
        env: An env id, an env, or a function that creates one.
        policy: The teacher: a function from an observation to an action, or an object with a
            Stable-Baselines3-style `predict`, such as a `NeatAgent`. If `predict` accepts
            `action_masks`, it receives the env's action mask.
        episodes: The number of episodes to record.
        seed: The seed of the first episode. Each later episode uses the next integer.
        env_kwargs: Keyword arguments for creating the env.

    Returns:
        One row for each step of all episodes. `Dict` and `Tuple` values are flattened.

    Raises:
        NeatGymError: If `policy` is neither callable nor has `predict`, if it returns an action
            outside a `Discrete` space, or if `episodes` is not a positive integer.
    """
    runner = EnvRunner(EnvSource.from_env(env, env_kwargs, seed), Config(), Resources(workers=1))
    created_env = runner.source.env
    if not (callable(policy) or hasattr(policy, "predict")):
        raise NeatGymError(
            f"policy must be a function or an agent, not {policy!r}. Try NeatAgent.load."
        )

    horizon = runner.horizon if runner.has_step_limit else MAX_EPISODE_STEPS
    steps = []
    for episode_seed in range(seed, seed + validate_integer("episodes", episodes, minimum=1)):
        with seed_temporarily(episode_seed, created_env):
            episode = list(_record_episode(created_env, policy, seed=episode_seed, horizon=horizon))
        if len(episode) == horizon:  # The env does not terminate, so use the training horizon.
            horizon = runner.horizon
        steps += episode[:horizon]
    observations, actions, episode_starts = map(np.array, zip(*steps, strict=True))
    return Demonstrations(observations, actions, episode_starts)


def _record_episode(
    env: gym.Env, policy: Any, *, seed: int, horizon: int
) -> Iterator[tuple[np.ndarray, np.ndarray, bool]]:
    """Yield (observation, action, is_episode_start) for at most `horizon` steps."""
    get_mask = create_mask_getter(env)
    accepts_masks = accepts_arguments(getattr(policy, "predict", None), None, action_masks=None)
    observation, info = env.reset(seed=seed)
    state = None
    for step_index in range(horizon):
        if hasattr(policy, "predict"):
            mask = get_mask(observation, info) if accepts_masks else None
            mask_kwargs = {} if mask is None else {"action_masks": mask}
            action, state = policy.predict(observation, state, deterministic=True, **mask_kwargs)
        else:
            action = policy(observation)
        if isinstance(env.action_space, gym.spaces.Discrete):
            action = _validate_discrete_action(env.action_space, action)
        yield (
            _convert_to_array(env.observation_space, observation),
            _convert_to_array(env.action_space, action),
            step_index == 0,
        )
        observation, _, terminated, truncated, info = env.step(action)
        if terminated or truncated:
            break


def _validate_discrete_action(space: gym.spaces.Discrete, action: Any) -> int:
    """Return `action` as an int, or raise `NeatGymError` if it is not in `space`."""
    if isinstance(action, np.ndarray | np.generic):
        action = action.item()
    if not space.contains(action):
        raise NeatGymError(f"The policy's action {action!r} is not in {space}.")
    return int(action)


def _convert_to_array(space: gym.Space, value: Any) -> np.ndarray:
    """Copy `value` into an array. A Dict or Tuple is flattened, with discrete values one-hot."""
    if not isinstance(space, gym.spaces.Tuple | gym.spaces.Dict):
        return np.array(value)
    space_spec = to_space_spec(space, "observation")
    flat_value = np.zeros(get_flat_size(space_spec))
    create_observation_flattener(space_spec, flat_value)(value)
    return flat_value
