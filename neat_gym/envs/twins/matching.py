"""Finds an env's twin, and verifies that the two behave the same."""

import copy
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.envs import classic_control
from gymnasium.spaces import Box, Discrete

from neat_gym.envs.comparison import Comparison, Tolerance
from neat_gym.envs.seeding import seed_temporarily
from neat_gym.envs.source.source import EnvLike, EnvSource
from neat_gym.envs.twin import Twin, compile_step
from neat_gym.envs.twins.acrobot import ACROBOT
from neat_gym.envs.twins.cartpole import CART_POLE
from neat_gym.envs.twins.mountain_car import CONTINUOUS_MOUNTAIN_CAR, MOUNTAIN_CAR
from neat_gym.envs.twins.pendulum import PENDULUM
from neat_gym.envs.wrappers import has_extra_wrappers
from neat_gym.errors import NeatGymError

BUILT_IN_TWINS = {
    classic_control.AcrobotEnv: ACROBOT,
    classic_control.CartPoleEnv: CART_POLE,
    classic_control.Continuous_MountainCarEnv: CONTINUOUS_MOUNTAIN_CAR,
    classic_control.MountainCarEnv: MOUNTAIN_CAR,
    classic_control.PendulumEnv: PENDULUM,
}
_CONSECUTIVE_STEP_COUNT = 64
_SAMPLED_STATE_COUNT = 256
_TOLERANCE = Tolerance(relative=1e-6, cancellation=1e-6)


class NotCompilableError(Exception):
    """An env has no usable compiled form. The message completes "The real env is used, as ..."."""


def check_twin(env: EnvLike, env_kwargs: dict[str, Any] | None = None) -> None:
    """Compare an env with its twin step by step, and compile the twin.

    Args:
        env: An env id, class, factory or instance.
        env_kwargs: Keyword arguments for creating the env.

    Raises:
        NeatGymError: If the env has no twin, the two differ, or the twin cannot be compiled.
    """
    source = EnvSource.from_env(env, env_kwargs)
    try:
        twin = find_twin(source.env, matches_registry=source.name.id is not None)
    except NotCompilableError as reason:
        raise NeatGymError(f"{source.name.label} cannot train on a twin, as {reason}.") from None
    compile_step(twin.step)


def find_twin(env: gym.Env, *, matches_registry: bool) -> Twin:
    """Return the verified twin of `env`.

    Args:
        env: The env, with its wrappers.
        matches_registry: Whether `env` equals a new one that is created from its id. A built-in
            twin is used only then.

    Raises:
        NotCompilableError: If it has no twin, or the twin might differ from it.
    """
    base_env = env.unwrapped
    env_class = type(base_env)
    built_in_twin = BUILT_IN_TWINS.get(env_class)
    # A subclass may change the rules, so an inherited twin does not count.
    if "compiled_twin" not in vars(env_class) and built_in_twin is None:
        raise NotCompilableError("it has no compiled twin")
    check_unwrapped_step(env)
    if built_in_twin is None:
        twin = base_env.compiled_twin()  # type: ignore[attr-defined]
    elif not matches_registry or base_env.spec is None:
        raise NotCompilableError("it differs from a fresh one made from an id")
    elif argument_names := sorted(base_env.spec.kwargs.keys() - {"render_mode"}):
        raise NotCompilableError(f"its twin does not take {', '.join(argument_names)}")
    else:
        twin = built_in_twin
    _check_requirements(base_env, twin)
    _compare_steps(base_env, twin)
    if built_in_twin and env_class.step.__module__ != env_class.__module__:
        raise NotCompilableError("its step was replaced")
    return twin


def check_unwrapped_step(env: gym.Env) -> None:
    """Raise `NotCompilableError` if a wrapper or rendering adds to the base env's `step`."""
    if has_extra_wrappers(env):
        raise NotCompilableError("it is wrapped")
    if env.render_mode == "human":
        raise NotCompilableError("it draws every step")


def _check_requirements(env: gym.Env, twin: Twin) -> None:
    """Raise `NotCompilableError` unless `env` has the constants and spaces that `twin` needs."""
    for name, value in twin.constants.items():
        if not np.array_equal(getattr(env, name, np.nan), value):
            raise NotCompilableError(f"its twin needs {name} to be {value!r}")
    has_box_observations = isinstance(env.observation_space, Box)
    if not (has_box_observations and isinstance(env.action_space, Box | Discrete)):
        raise NotCompilableError("a twin needs Box observations, and Box or Discrete actions")
    if getattr(env.action_space, "start", 0):
        raise NotCompilableError("a twin needs Discrete actions that start at 0")


def _compare_steps(env: gym.Env, twin: Twin) -> None:
    """Raise `NotCompilableError` if `twin` differs from a copy of `env` under random actions.

    The first steps follow episodes. The rest start from states between `twin.low` and `twin.high`.
    """
    env_copy: Any = copy.deepcopy(env)
    verifier = TwinVerifier(env_copy, twin)
    shape = _SAMPLED_STATE_COUNT, len(twin.low)
    sampled_states = np.random.default_rng(0).uniform(twin.low, twin.high, shape)
    with seed_temporarily(0, env_copy):
        verifier.reset(seed=0)
        for state in [None] * _CONSECUTIVE_STEP_COUNT + list(sampled_states):
            if state is not None:
                env_copy.state = state
            _, _, terminated, truncated, _ = verifier.step(verifier.action_space.sample())
            if truncated:
                break
            if terminated:
                verifier.reset()
    if verifier.difference:
        raise NotCompilableError(verifier.difference)


class TwinVerifier(gym.Wrapper):
    """Wraps an env, repeats each step on its twin, and compares the results and the whole state.

    The twin runs as plain NumPy here, so its indices are checked before it is compiled. An episode
    is truncated as soon as the env uses a feature that twins lack.
    """

    def __init__(self, env: gym.Env, twin: Twin) -> None:
        super().__init__(env)
        self._twin = twin
        self._unsupported_reason = ""
        self._comparisons = {
            name: Comparison(_TOLERANCE) for name in ("state", "observation", "reward", "end")
        }

    @property
    def difference(self) -> str:
        """A description of the first quantity that has differed, or "" if none has."""
        if self._unsupported_reason:
            return self._unsupported_reason
        for name, comparison in self._comparisons.items():
            if mismatch := comparison.find_mismatch():
                expected, actual = mismatch
                return f"its {name} was {expected} where its twin's was {actual}"
        return ""

    def step(self, action: Any) -> Any:
        twin_state = get_env_state(self.env)
        twin_action = _copy_flat(action)
        observation, reward, terminated, truncated, info = self.env.step(action)
        twin_observation = np.full(np.size(observation), np.nan)
        twin_reward, twin_terminated = self._twin.step(twin_state, twin_action, twin_observation)
        self._comparisons["state"].add_values(get_env_state(self.env), twin_state)
        self._comparisons["observation"].add_values(_copy_flat(observation), twin_observation)
        self._comparisons["reward"].add_values(_copy_flat(reward), _copy_flat(twin_reward))
        self._comparisons["end"].add_values(_copy_flat(terminated), _copy_flat(twin_terminated))
        if truncated or "action_mask" in info or hasattr(self.env, "action_masks"):
            self._unsupported_reason = "a twin can neither truncate episodes nor mask actions"
        return observation, reward, terminated, bool(self._unsupported_reason), info


def get_env_state(env: gym.Env) -> np.ndarray:
    """Return a copy of `env.unwrapped.state` as a flat float64 array."""
    return _copy_flat(env.unwrapped.state)  # type: ignore[attr-defined]


def _copy_flat(value: object) -> np.ndarray:
    return np.array(value, float).ravel()
