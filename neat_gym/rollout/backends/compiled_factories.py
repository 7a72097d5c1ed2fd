"""Finds the compiled form of an env, creates its backend, and schedules its verification."""

import copy
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import gymnasium as gym
import numpy as np

from neat_gym.envs.compiled.env import CompiledEnv
from neat_gym.envs.compiled.rules import has_action_mask
from neat_gym.envs.twin import Twin
from neat_gym.envs.twins.matching import (
    NotCompilableError,
    TwinVerifier,
    check_unwrapped_step,
    find_twin,
)
from neat_gym.envs.wrappers import has_user_code
from neat_gym.errors import NeatGymError
from neat_gym.nn.threads import ThreadPool
from neat_gym.policy.spaces import Box, get_leaves, to_space_spec
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.backends.local import LocalBackend
from neat_gym.rollout.backends.twin import TwinBackend

if TYPE_CHECKING:
    from neat_gym.envs.compiled.builder import CompiledFunctions

MAX_CHECK_EPISODES = 8
RULES_CHECK_STEPS = 400
_NEW_CHAMPION_CHECK_EPISODES = 2
_TWIN_CHECK_INTERVAL = 8
"""In generations."""


class CheckBudget(NamedTuple):
    """How many whole episodes to compare, with the champion's actions and with random ones."""

    champion_episodes: int = 0
    random_episodes: int = 0
    steps: float = math.inf
    """After this many steps with either source of actions, no further episode with it begins."""


def is_rules_check_due(generation: int) -> bool:
    """Return whether `generation`, counted from 1, is a power of 4."""
    return generation.bit_count() == 1 and generation.bit_length() % 2 == 1


class CompiledBackendFactory(ABC):
    """A compiled form of one env. It is cheap to create, and compiles only for its backend."""

    name: ClassVar[str]
    """How `agent.rollout` describes it."""
    runs_env_code: ClassVar[bool] = False
    """Whether it runs the env's own code, and so may also select a champion."""

    @property
    def fallback_reason(self) -> str:
        """Why training should continue on the real env, as its backend has found, or else ""."""
        return ""

    @abstractmethod
    def create_backend(self, local: LocalBackend, threads: ThreadPool) -> Backend:
        """Compile the env, and return a backend that runs on `threads` with `local`'s budget.

        Raises:
            NotCompilableError: If compiling shows that the real env must be used.
        """

    @abstractmethod
    def get_check_budget(self, generation: int, is_new: bool) -> CheckBudget:
        """Return the verification that is due in `generation`. `is_new` refers to the champion."""

    @abstractmethod
    def create_verifier(self) -> Any:
        """Wrap the env so that `difference` describes any deviation of the compiled form."""


@dataclass(frozen=True)
class TwinBackendFactory(CompiledBackendFactory):
    """The compiled form of an env that has a twin."""

    name = "compiled twin"
    env: gym.Env
    twin: Twin

    def create_backend(self, local: LocalBackend, threads: ThreadPool) -> Backend:
        return TwinBackend(self.env, self.twin, threads=threads, budget=local.budget)

    def get_check_budget(self, generation: int, is_new: bool) -> CheckBudget:
        """Verify a user's twin on each new champion and periodically, and a built-in one never."""
        if not has_user_code(self.env):
            return CheckBudget()
        periodic_count = 1 if generation == 1 or generation % _TWIN_CHECK_INTERVAL == 0 else 0
        new_champion_count = _NEW_CHAMPION_CHECK_EPISODES if is_new else 0
        return CheckBudget(
            champion_episodes=new_champion_count + periodic_count, random_episodes=periodic_count
        )

    def create_verifier(self) -> Any:
        return TwinVerifier(self.env.unwrapped, self.twin)


class CompiledEnvBackendFactory(CompiledBackendFactory):
    """The compiled form of a `CompiledEnv`.

    The compiler's modules register many extensions with Numba, so they are imported on first use.
    """

    name = "compiled rules"
    runs_env_code = True

    def __init__(self, env: gym.Env) -> None:
        """Raise `NotCompilableError` if the wrappers, methods or spaces of `env` need Python."""
        check_unwrapped_step(env)
        self._env: Any = env.unwrapped
        _check_compilable(self._env)

    @property
    def fallback_reason(self) -> str:
        return self._backend.fallback_reason

    def create_backend(self, local: LocalBackend, threads: ThreadPool) -> Backend:
        from neat_gym.envs.compiled.faults import PythonRequiredError
        from neat_gym.rollout.backends.compiled_env import CompiledEnvBackend

        initial_env = self._env.copy_initial_state()
        try:
            self._compiled = self._compile_env(initial_env, local)
        except PythonRequiredError as reason:
            raise NotCompilableError(str(reason)) from None
        self._backend = CompiledEnvBackend(
            initial_env, self._compiled, python_backend=local, threads=threads
        )
        return self._backend

    def get_check_budget(self, generation: int, is_new: bool) -> CheckBudget:
        if not is_rules_check_due(generation):
            return CheckBudget()
        return CheckBudget(
            champion_episodes=MAX_CHECK_EPISODES,
            random_episodes=MAX_CHECK_EPISODES,
            steps=RULES_CHECK_STEPS,
        )

    def create_verifier(self) -> Any:
        from neat_gym.envs.compiled.verification import EnvVerifier

        return EnvVerifier(self._env.copy_initial_state(), self._compiled)

    def _compile_env(self, initial_env: CompiledEnv, local: LocalBackend) -> CompiledFunctions:
        """Compile `initial_env`, with the fields that a copy has after `reset` or after a step."""
        from neat_gym.envs.compiled.builder import compile_rules
        from neat_gym.envs.compiled.entry_points import create_env_entry_points

        started_env = self._env.copy_initial_state()
        with local.guard_episode(0):
            started_env.reset(seed=0)
        try:
            return compile_rules(initial_env, started_env, create_env_entry_points)
        except NeatGymError:
            # A step in Python may explain the error better, or create a field that `start` lacks.
            with local.guard_episode(0):
                started_env.step(_choose_legal_action(started_env))
            return compile_rules(initial_env, started_env, create_env_entry_points)


def find_compiled_backend_factory(
    env: gym.Env, *, matches_registry: bool
) -> CompiledBackendFactory:
    """Return the compiled form of `env`.

    Args:
        env: The env, with its wrappers.
        matches_registry: Whether `env` equals a new one that is created from its id.

    Raises:
        NotCompilableError: If the real env must be used.
    """
    if isinstance(env.unwrapped, CompiledEnv):
        return CompiledEnvBackendFactory(env)
    return TwinBackendFactory(env, find_twin(env, matches_registry=matches_registry))


def _choose_legal_action(env: Any) -> Any:
    """Choose an action for `env` deterministically, without drawing from its generators."""
    space = copy.deepcopy(env.action_space)
    space.seed(0)
    if isinstance(space, gym.spaces.Discrete) and hasattr(env, "action_masks"):
        return space.start + np.argmax(env.action_masks())
    return space.sample()


def _check_compilable(env: gym.Env) -> None:
    """Raise `NotCompilableError` if the methods or spaces of the `CompiledEnv` need Python."""
    for name in ("step", "reset"):
        if getattr(getattr(env, name), "__func__", None) is not getattr(CompiledEnv, name):
            raise NotCompilableError(f"it has a {name} of its own")
    observation_leaves = get_leaves(to_space_spec(env.observation_space, "observation"))
    action_leaves = get_leaves(to_space_spec(env.action_space, "action"))
    if any(leaf.dtype == "float16" for _, leaf in observation_leaves + action_leaves):
        raise NotCompilableError("Numba has no float16")
    if has_action_mask(env) and any(isinstance(leaf, Box) for _, leaf in action_leaves):
        raise NotCompilableError("only masks on choices are compiled")
