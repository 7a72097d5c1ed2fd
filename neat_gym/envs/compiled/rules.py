"""The base of `CompiledEnv` and `CompiledGame`: parameters, and fields that episodes restore."""

import copy
import functools
from collections.abc import Callable
from numbers import Real
from types import FunctionType
from typing import Any, ClassVar, Self

import numpy as np

from neat_gym.envs.compiled.episode_state import EpisodeState, FieldNames
from neat_gym.envs.compiled.values import copy_values, is_mutable
from neat_gym.errors import NeatGymError, format_suggestion


class Rules:
    """Runs a user's rules in Python, and restores their fields before each episode."""

    entry_points: ClassVar[tuple[str, ...]] = ()
    """The members that are compiled, along with all that they call. Only the library's base
    classes define this attribute, which is how they are told from the user's."""
    observation_space: Any
    action_space: Any

    _episode_state: EpisodeState | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        """Declare a render mode for a subclass with `render`, and wrap its `action_masks`."""
        super().__init_subclass__(**options)
        subclass: Any = cls
        defines_render = "render" in vars(cls) and "entry_points" not in vars(cls)
        if defines_render and not subclass.metadata["render_modes"]:
            metadata = {"render_fps": 30} | subclass.metadata
            subclass.metadata = metadata | {"render_modes": ["rgb_array"]}
        method = getattr(cls, "action_masks", None)
        if isinstance(method, FunctionType) and not hasattr(method, "py_func"):
            subclass.action_masks = _wrap_entry_point(method)

    def __init__(self, render_mode: str | None = None, **parameters: Any) -> None:
        self.render_mode = render_mode
        for name, value in parameters.items():
            setattr(self, name, _convert_parameter(type(self), name, value))

    def start(self, rng: np.random.Generator) -> None:
        """Set the fields for a new episode. By default, they keep their initial values.

        Args:
            rng: The episode's generator, from which all randomness must come.
        """

    def advance(self, action: Any, rng: np.random.Generator) -> tuple[Any, Any, Any]:
        """Take one step. Subclasses must implement this.

        Args:
            action: An int for a `Discrete` space. Otherwise an array of 64-bit numbers, or a dict
                or tuple of those.
            rng: The episode's generator, from which all randomness must come.

        Returns:
            `(reward, terminated, truncated)`. In a game, `reward` has an item for each player.
        """
        raise create_missing_method_error(self, "advance(self, action, rng)")

    def begin_episode(self, rng: np.random.Generator) -> None:
        """Restore the fields, and call `start` with `rng`."""
        self._restore_fields()
        self._call_rules(self.start, rng)

    def take_step(self, action: Any, rng: np.random.Generator) -> tuple[Any, Any, Any]:
        """Call `advance` as a part of the current episode, and validate its result."""
        return self._check_result(self._call_rules(self.advance, action, rng))

    def copy_initial_state(self) -> Self:
        """Return a copy whose fields are as an episode finds them before `start`."""
        clone = copy.copy(self)
        vars(clone).pop("_np_random", None)
        if state := clone._episode_state:  # Its arrays stay writable, as this episode may go on.
            state.restore_fields(clone)
            clone._episode_state = None
        clone._restore_fields(FieldNames.from_rules(self))  # The class may have been edited.
        return clone

    def copy_current_state(self) -> Self:
        """Return a copy in the current state, which can be advanced without affecting this one."""
        clone = copy.copy(self)
        clone._episode_state = None
        if self._episode_state:
            attributes = vars(clone)
            names = attributes.keys() & {*self._episode_state.names.used}
            mutable_values = {
                name: attributes[name] for name in names if is_mutable(attributes[name])
            }
            attributes |= copy_values(mutable_values, clone)
        return clone

    def _check_result(self, result: Any) -> tuple[Any, Any, Any]:
        """Return the `result` of `advance`, or raise if it is not a tuple of three."""
        if type(result) is not tuple or len(result) != 3:
            code = self.advance.__code__
            raise NeatGymError(
                f"{code.co_filename}, line {code.co_firstlineno}: advance returned {result!r}. "
                "Return three values on every path: reward, terminated, truncated."
            )
        return result

    def _restore_fields(self, names: FieldNames | None = None) -> None:
        """Undo the last episode's changes but not the user's. By default, `names` is reused."""
        if state := self._episode_state:
            state.restore_fields(self)
            state.lock_discarded_arrays(self)
            names = names or state.names
        self._episode_state = None  # The order of attributes is then the same in every episode.
        self._episode_state = EpisodeState(self, names or FieldNames.from_rules(self))

    def _call_rules(self, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call `method` with `arguments`, and attribute its changes to the current episode."""
        state = self._episode_state
        if state is None:
            return method(*arguments)
        return state.call_rules(self, method, *arguments)


def has_action_mask(rules: Any) -> bool:
    """Return whether `rules` give an action mask, by a method or in the observation."""
    subspaces = getattr(rules.observation_space, "spaces", ())
    return hasattr(rules, "action_masks") or "action_mask" in subspaces


def create_missing_method_error(rules: Rules, signature: str) -> NeatGymError:
    """Create the error for a subclass that does not implement the method with `signature`."""
    return NeatGymError(f"{type(rules).__name__} needs a method {signature}. Write one.")


def _wrap_entry_point(method: FunctionType) -> Any:
    """Wrap a `method` that is called from outside, so that the episode owns its changes."""

    @functools.wraps(method)
    def call_method(self: Rules, *arguments: Any) -> Any:
        return self._call_rules(method, self, *arguments)

    call_method.py_func = method  # type: ignore[attr-defined]  # This is what is compiled.
    return call_method


def _convert_parameter(cls: type, name: str, value: Any) -> Any:
    """Convert `value` to the type of the default `cls.name`, as files and options give lists."""
    library_base = next(base for base in cls.__mro__ if "entry_points" in vars(base))
    valid_names = [attribute for attribute in dir(cls) if not hasattr(library_base, attribute)]
    if name not in valid_names:
        raise NeatGymError(
            f"{cls.__name__} has no field {name!r}.{format_suggestion(name, valid_names)} "
            "Give it a default value in the class."
        )
    default = getattr(cls, name)
    if isinstance(default, np.ndarray):
        return np.asarray(value, np.result_type(default, np.asarray(value)))
    if isinstance(default, Real) and not isinstance(value, Real | np.bool_):
        raise NeatGymError(f"{name} must be a number, as {default!r} is, not {value!r}.")
    if isinstance(default, tuple) and isinstance(value, list):
        return tuple(value)
    return float(value) if isinstance(default, float) else value
