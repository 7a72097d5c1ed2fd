"""A user's `fitness` and `behaviour` functions, and the episodes that they receive."""

import reprlib
import traceback
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neat_gym.config.functions import NamedFunction
from neat_gym.envs.assumptions import AssumptionViolated
from neat_gym.errors import NeatGymError


@dataclass(eq=False)
class Episode:
    """One episode, as a `fitness` or `behaviour` function receives it.

    `observations` and `actions` are arrays with one row per item, or lists for a `Dict` or `Tuple`
    space. They hold the values that the env returned and received, whatever dtype the space
    declares.
    """

    observations: Any
    """The observation of `reset`, followed by that of each step."""
    actions: Any
    """The action of each step."""
    rewards: np.ndarray
    """The reward of each step."""
    infos: Sequence[dict[str, Any]]
    """The info of each step."""


class EpisodeMetrics(NamedTuple):
    """The values of an `Objective` for one episode. A value is None if its function is."""

    fitness: float | None
    behaviour: np.ndarray | None


@dataclass(frozen=True)
class Objective:
    """The user's functions of an episode. It is falsy if there is none."""

    fitness: NamedFunction | None = None
    behaviour: NamedFunction | None = None
    fitness_sign: int = 1
    """The factor that makes a higher fitness the better one."""

    def __bool__(self) -> bool:
        return bool(self.fitness or self.behaviour)

    def __call__(self, episode: Episode, seed: int) -> EpisodeMetrics:
        """Call the functions on `episode`. Its `seed` appears in error messages."""
        fitness = None
        if self.fitness:
            values = _call_function(self.fitness, episode, setting="fitness", seed=seed)
            if values.size != 1:
                raise NeatGymError(
                    f"fitness gave {values.size} numbers for an episode. Return one, such as "
                    "their sum."
                )
            fitness = self.fitness_sign * values.item()
        behaviour = None
        if self.behaviour:
            behaviour = _call_function(self.behaviour, episode, setting="behaviour", seed=seed)
        return EpisodeMetrics(fitness, behaviour)


def get_last_observation(episode: Episode) -> list[float]:
    """Return the final observation of `episode`, flattened. It is the default `behaviour`."""
    return _flatten_value(episode.observations[-1])


def _flatten_value(value: Any) -> list[float]:
    if isinstance(value, Mapping | tuple):
        children = value.values() if isinstance(value, Mapping) else value
        return [element for child in children for element in _flatten_value(child)]
    return np.ravel(value).tolist()


def _call_function(
    function: NamedFunction, episode: Episode, *, setting: str, seed: int
) -> np.ndarray:
    """Return `function(episode)` as a flat float array. `setting` names it in error messages."""
    try:
        result = function.call(episode)
    except AssumptionViolated:
        raise
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        del report.stack[0]  # The frame of this function.
        raise NeatGymError(
            f"Your {setting} function raised an error for the episode with seed {seed}.\n"
            + "".join(report.format()).rstrip()
        ) from error
    try:
        return np.asarray(result).astype(float, casting="same_kind").ravel()
    except TypeError, ValueError:
        expected = "a number" if setting == "fitness" else "a list of numbers"
        raise NeatGymError(
            f"{setting} gave {reprlib.repr(result)} for an episode. "
            f"Return {expected} on every path."
        ) from None
