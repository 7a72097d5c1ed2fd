"""The `Player` protocol, which every opponent and teammate implements, and generic players."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Protocol, runtime_checkable

import gymnasium as gym
import numpy as np

from neat_gym.config.functions import NamedFunction
from neat_gym.envs.source.signatures import accepts_arguments
from neat_gym.errors import NeatGymError

type ActionFunction = Callable[[Any, Any], Any]
"""Maps an observation and its action mask (or None) to an action."""

_PLACEHOLDER_BOUND = np.float64(1e9)
"""A `Box` bound of this magnitude or more is treated as infinite."""


@runtime_checkable
class Player(Protocol):
    """A strategy for one seat of a game."""

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        """Return the action function for one match, which draws random numbers from `rng`.

        Per-match state belongs to that function, so one player can occupy several seats at once.
        """


@runtime_checkable
class StatePlayer(Protocol):
    """A player that reads the game's whole state, and not only its own observation."""

    def bind_to_game(self, game: Any) -> Player:
        """Return the player for matches of the AEC env `game`."""


@dataclass(frozen=True)
class FunctionPlayer:
    """Plays a user's function of the observation, or of the observation and the action mask."""

    function: NamedFunction
    takes_mask: bool

    @classmethod
    def from_callable(cls, function: Callable[..., Any]) -> FunctionPlayer:
        """Wrap `function`. It receives the action mask only if it requires two arguments."""
        takes_mask = not accepts_arguments(function, None)
        return cls(NamedFunction.from_callable(function), takes_mask)

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        function = self.function.call
        if self.takes_mask:
            return function
        return lambda observation, mask: function(observation)


@dataclass(frozen=True)
class RandomPlayer:
    """Samples a legal action from the action space `space`."""

    space: gym.Space

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        def select_action(observation: Any, mask: Any) -> Any:
            if not isinstance(self.space, gym.spaces.Discrete):
                self._sampling_space.seed(int(rng.integers(2**31)))
                return self._sampling_space.sample(mask)
            legal_actions = np.arange(self.space.n) if mask is None else np.flatnonzero(mask)
            if len(legal_actions) == 0:  # `Discrete.sample` and networks also take the first.
                return self.space.start
            return self.space.start + legal_actions[rng.integers(len(legal_actions))]

        return select_action

    @cached_property
    def _sampling_space(self) -> gym.Space:
        return _remove_placeholder_bounds(self.space)


@dataclass(frozen=True)
class MixturePlayer:
    """Samples a member of `players` for each match, with `probabilities` or else uniformly."""

    players: Sequence[Player]
    probabilities: Sequence[float] | None = None

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        index = rng.choice(len(self.players), p=self.probabilities)
        return self.players[index].start_match(rng)


@dataclass(frozen=True)
class PerSeatPlayer:
    """Maps seat names to players. Unless it is bound to a seat, the first of them plays."""

    players: Mapping[str, Player]

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        return next(iter(self.players.values())).start_match(rng)


def bind_to_seat(player: Player, name: Any, game: Any = None) -> Player:
    """Return `player` with every `PerSeatPlayer` in it resolved for the seat called `name`.

    Every `StatePlayer` in it is bound to the AEC env `game`, if that is given.
    """
    if game is not None and isinstance(player, StatePlayer):
        return player.bind_to_game(game)
    if isinstance(player, MixturePlayer):
        members = [bind_to_seat(member, name, game) for member in player.players]
        return MixturePlayer(members, player.probabilities)
    if isinstance(player, PerSeatPlayer):
        if str(name) not in player.players:
            raise NeatGymError(f"This champion plays {', '.join(player.players)}, but not {name}.")
        return bind_to_seat(player.players[str(name)], name, game)
    return player


def _remove_placeholder_bounds(space: gym.Space) -> gym.Space:
    """Return `space` with infinity for each float bound that is a placeholder for "unbounded"."""
    if isinstance(space, gym.spaces.Tuple):
        return gym.spaces.Tuple(map(_remove_placeholder_bounds, space.spaces))
    if isinstance(space, gym.spaces.Dict):
        return gym.spaces.Dict(
            [(key, _remove_placeholder_bounds(subspace)) for key, subspace in space.spaces.items()]
        )
    if not (isinstance(space, gym.spaces.Box) and np.issubdtype(space.dtype, np.floating)):
        return space
    low = np.where(space.low <= -_PLACEHOLDER_BOUND, -np.inf, space.low)
    high = np.where(space.high >= _PLACEHOLDER_BOUND, np.inf, space.high)
    return gym.spaces.Box(low, high, dtype=space.dtype.type)
