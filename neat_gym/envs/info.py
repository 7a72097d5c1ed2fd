"""The static properties of an env."""

from dataclasses import dataclass

import gymnasium as gym

from neat_gym.envs.vector import VectorEnvAdapter
from neat_gym.envs.wrappers import get_step_limit, has_extra_wrappers, has_user_code


@dataclass(frozen=True)
class EnvInfo:
    """What an env's classes, wrappers and attributes declare, without running an episode."""

    has_user_code: bool
    """Whether the env, its game or a wrapper is not from Gymnasium, PettingZoo or this package."""
    has_extra_wrappers: bool
    """Whether it has a wrapper beyond those that `gym.make` adds."""
    is_vector: bool
    step_limit: int | None
    """The maximum length of an episode."""
    reward_threshold: float | None
    """The declared value. `EnvMonitor.get_reward_threshold` says whether it still applies."""

    @classmethod
    def from_env(cls, env: gym.Env) -> EnvInfo:
        """Inspect `env`."""
        base_env = env.unwrapped
        is_vector = isinstance(base_env, VectorEnvAdapter)
        threshold_owner = base_env if is_vector else base_env.spec
        return cls(
            has_user_code=has_user_code(env),
            has_extra_wrappers=has_extra_wrappers(env),
            is_vector=is_vector,
            step_limit=get_step_limit(env) or getattr(base_env, "longest_episode", None),
            reward_threshold=getattr(threshold_owner, "reward_threshold", None),
        )

    @property
    def is_customized(self) -> bool:
        """Whether it may do what Gymnasium's envs never do, such as change between episodes."""
        return self.has_user_code or self.has_extra_wrappers


def declares_determinism(env: gym.Env) -> bool:
    """Return whether `env` has `deterministic = True`, and its spec does not contradict that."""
    base_env = env.unwrapped
    is_declared = getattr(base_env, "deterministic", None) is True
    return is_declared and not getattr(base_env.spec, "nondeterministic", False)
