"""Monitoring an env during a run: changes to it, and which assumptions about it still hold."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto
from functools import cached_property
from typing import Any

import gymnasium as gym

from neat_gym.envs.fingerprints import EnvFingerprints, compute_fingerprint
from neat_gym.envs.info import EnvInfo, declares_determinism
from neat_gym.envs.seeding import seed_temporarily
from neat_gym.envs.source.changes import find_changed_attributes, get_custom_arguments
from neat_gym.envs.source.signatures import get_signature
from neat_gym.envs.source.source import EnvSource
from neat_gym.envs.wrappers import has_user_code, iter_wrappers, override_attribute, to_float

_REWARD_WRAPPERS = (gym.RewardWrapper, gym.wrappers.NormalizeReward)
_REWARD_PARAMETER_PATTERN = re.compile(
    r"reward|cost|weight|^(natural|sab|frame_skip|P|step|__class__)$"
)
"""Matches the arguments and attributes that affect the rewards of Gymnasium's envs."""


class EnvChange(Enum):
    """The scope of a change that the user has made to an env."""

    INSTANCE = auto()
    """Only this env object has the change, so its factory may no longer reproduce it."""
    SHARED = auto()
    """A class, the factory or a global has changed, which affects new envs too."""


class EnvMonitor:
    """Tracks what can change about the env of `source` while a run uses it."""

    def __init__(self, source: EnvSource) -> None:
        self.source = source
        self.violations: dict[str, str] = {}
        """The reason, for each `EnvAssumption` that an episode has contradicted."""
        self._baseline: EnvFingerprints | None = None
        self._threshold_validity: dict[int, bool] = {}

    @cached_property
    def info(self) -> EnvInfo:
        """The env's static properties. A changed env gets a new monitor."""
        return EnvInfo.from_env(self.source.env)

    @property
    def is_tracking(self) -> bool:
        """Whether `detect_change` has a baseline to compare with."""
        return self._baseline is not None

    def start_tracking(self) -> None:
        """Take the env's current state as the baseline of `detect_change`."""
        self._baseline = self.source.compute_fingerprints()

    def stop_tracking(self) -> None:
        """Discard the baseline, so that no change is detected."""
        self._baseline = None

    def detect_change(self) -> EnvChange | None:
        """Return the scope of any change since `start_tracking`."""
        if self._baseline is None:
            return None
        current = self.source.compute_fingerprints()
        if current == self._baseline:
            return None
        if self.source.is_instance or current.instance != self._baseline.instance:
            return EnvChange.INSTANCE
        return EnvChange.SHARED

    @property
    def is_deterministic(self) -> bool:
        """Whether the env declares determinism, and has no extra wrapper or recorded violation."""
        return (
            declares_determinism(self.source.env)  # The env's own `reset` may change it.
            and not self.info.has_extra_wrappers
            and "deterministic" not in self.violations
        )

    def get_reward_threshold(self, horizon: int) -> float | None:
        """Return the env's threshold, or None if it is not meant for these rewards or `horizon`."""
        if self.info.reward_threshold is None or "reward_threshold" in self.violations:
            return None
        if horizon not in self._threshold_validity:
            self._threshold_validity[horizon] = self._is_threshold_valid(horizon)
        return self.info.reward_threshold if self._threshold_validity[horizon] else None

    @contextmanager
    def record_unwrapped_rewards(self) -> Iterator[list[float]]:
        """Yield a list that collects the env's rewards, before its wrappers can change them."""
        base_env = self.source.env.unwrapped
        original_step = base_env.step
        rewards: list[float] = []

        def record_step(action: Any) -> Any:
            result = original_step(action)
            rewards.append(to_float(result[1]))
            return result

        with override_attribute(base_env, "step", record_step):
            yield rewards

    def _is_threshold_valid(self, horizon: int) -> bool:
        """Return whether the episode length and the rewards are those of the registered env."""
        if self.info.is_vector:  # The adapter has already compared the rest.
            return horizon >= (self.info.step_limit or 0)
        env = self.source.env
        spec = env.unwrapped.spec
        if spec is None or spec.id not in gym.registry:
            return True
        registered_horizon = gym.registry[spec.id].max_episode_steps or horizon
        if horizon < registered_horizon:
            return False
        # Longer episodes would make a positive threshold easier to reach.
        if horizon > registered_horizon and (spec.reward_threshold or 0) > 0:
            return False
        if any(isinstance(layer, _REWARD_WRAPPERS) for layer in iter_wrappers(env)):
            return False
        changed_names = self._find_changed_parameters(spec)
        if has_user_code(env.unwrapped):  # Any parameter may affect its rewards.
            return not changed_names
        return not any(map(_REWARD_PARAMETER_PATTERN.search, changed_names))

    def _find_changed_parameters(self, spec: Any) -> set[str]:
        """Return the arguments and attributes that differ from the registered env's."""
        env = self.source.env
        parameters = get_signature(type(env.unwrapped)).parameters
        changed_names = {
            name
            for name, value in get_custom_arguments(spec).items()
            if name in gym.registry[spec.id].kwargs
            or name not in parameters
            or compute_fingerprint(value) != compute_fingerprint(parameters[name].default)
        }
        if not self.source.is_registered:
            with seed_temporarily(self.source.seed):
                changed_names |= find_changed_attributes(env)
        return changed_names
