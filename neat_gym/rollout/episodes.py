"""The rollout loop that steps any Gymnasium env in Python."""

import math
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import gymnasium as gym

from neat_gym.envs.wrappers import to_float
from neat_gym.errors import NeatGymError
from neat_gym.policy.actor import Actor
from neat_gym.policy.masks import create_mask_getter
from neat_gym.policy.observations import check_observation_size
from neat_gym.policy.spaces import wrap_with_env_keys


def run_episode(
    env: gym.Env,
    actor: Actor,
    seed: int,
    return_cutoffs: Sequence[int],
    before_step: Callable[[], Any] | None = None,
    options: dict[str, Any] | None = None,
) -> tuple[list[float], int]:
    """Run one episode of `actor` on `env`.

    Args:
        env: The env, which is reset first.
        actor: The policy. The caller has started its episode.
        seed: The seed of `env.reset`.
        return_cutoffs: Ascending step counts. The episode is truncated at the last.
        before_step: A function that is called before each step.
        options: The `options` of `env.reset`.

    Returns:
        The return at each cutoff, and the episode's length. The return is NaN once a reward, an
        observation or a network output was not finite.
    """
    with _explain_api_violation(env):
        if options:
            observation, info = env.reset(seed=seed, options=options)
        else:
            observation, info = env.reset(seed=seed)
        # These follow `reset`, which selects the agent of a game's env, and so its spaces.
        get_mask = create_mask_getter(env)
        select_action = wrap_with_env_keys(env.action_space, actor.select_action)
        step = env.step
        check_observation_size(env.observation_space, observation)

        cutoff_returns = []
        episode_return = 0.0
        length = 0
        is_done = False
        for cutoff in return_cutoffs:
            while length < cutoff and not is_done:
                if before_step:
                    before_step()
                action = select_action(observation, get_mask(observation, info))
                if action is None:
                    episode_return = math.nan
                    is_done = True
                    break
                observation, reward, terminated, truncated, info = step(action)
                episode_return += to_float(reward)
                length += 1
                is_done = terminated or truncated
            cutoff_returns.append(episode_return if math.isfinite(episode_return) else math.nan)
    return cutoff_returns, length


@contextmanager
def _explain_api_violation(env: gym.Env) -> Iterator[None]:
    """Convert an error in this package or in a Gymnasium wrapper to a `NeatGymError`.

    Such an error means that `env` returned an invalid value.
    """
    try:
        yield
    except (TypeError, ValueError, AttributeError, LookupError) as error:
        if isinstance(error, NeatGymError) or not _is_raised_by_consumer(error, env):
            raise
        raise NeatGymError(
            f"The env does not follow Gymnasium's API ({error}). reset(seed=...) must return "
            "(observation, info), and step (observation, reward, terminated, truncated, info), "
            "with observations in its observation_space and a single number as the reward."
        ) from error


def _is_raised_by_consumer(error: Exception, env: gym.Env) -> bool:
    """Return whether `error` comes from library code that consumes the values of `env`."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    package = frame.f_globals["__name__"].partition(".")[0]
    instance = frame.f_locals.get("self")
    if package == gym.__name__:
        return isinstance(instance, gym.Wrapper)
    return __name__.startswith(f"{package}.") and instance is not env.unwrapped
