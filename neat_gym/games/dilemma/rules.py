"""The rules of one turn of the prisoner's dilemma, and the features that a player observes.

An action is 0 to cooperate and 1 to defect. An observation encodes a move as +1 for cooperation,
-1 for defection, and 0 if the turn has not been played. Each player has a match history, an array
of running statistics and recent moves, and observes a subset of its rows. The helpers work on
scalars, on arrays and on SIMD lanes, so Python and compiled matches share them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neat_gym.errors import NeatGymError, format_suggestion, validate_integer, validate_probability
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import Lanes, Rows, allocate_lanes, view_rows

COOPERATE = 0
DEFECT = 1
MAX_TURNS = 10_000
MAX_MEMORY = 100
FEATURES = (
    "my_cooperation",
    "their_cooperation",
    "my_defections",
    "their_defections",
    "their_first",
    "their_second",
    "after_cooperation",
    "after_defection",
    "their_recent",
    "start",
)

# The rows of a match history: the features, the turn count, and then two moves for each turn of
# memory, latest first.
_PLAYER_COOPERATION = FEATURES.index("my_cooperation")
_OPPONENT_COOPERATION = FEATURES.index("their_cooperation")
_PLAYER_DEFECTIONS = FEATURES.index("my_defections")
_OPPONENT_DEFECTIONS = FEATURES.index("their_defections")
_OPPONENT_FIRST = FEATURES.index("their_first")
_OPPONENT_SECOND = FEATURES.index("their_second")
_AFTER_COOPERATION = FEATURES.index("after_cooperation")
_AFTER_DEFECTION = FEATURES.index("after_defection")
_OPPONENT_RECENT = FEATURES.index("their_recent")
_START = FEATURES.index("start")
_TURN_COUNT = len(FEATURES)
_MOVES = _TURN_COUNT + 1

_EMA_RATE = 0.2
"""The weight of the latest turn in the exponential moving averages."""


@dataclass(frozen=True)
class DilemmaRules:
    """The validated arguments of `DilemmaEnv`, which documents them."""

    payoffs: Sequence[float] = (3, 0, 5, 1)
    """(R, S, T, P): the reward, the sucker's payoff, the temptation and the punishment."""
    turns: int = 200
    end_chance: float = 0.0
    noise: float = 0.0
    memory: int = 2
    features: Sequence[str] = FEATURES

    def __post_init__(self) -> None:
        object.__setattr__(self, "payoffs", _validate_payoffs(self.payoffs))
        for name, maximum in (("turns", MAX_TURNS), ("memory", MAX_MEMORY)):
            value = validate_integer(name, getattr(self, name), minimum=1, maximum=maximum)
            object.__setattr__(self, name, value)
        validate_probability("end_chance", self.end_chance)
        validate_probability("noise", self.noise)
        object.__setattr__(self, "features", _validate_features(self.features))

    @cached_property
    def observed_rows(self) -> np.ndarray:
        """The rows of the match history that make up an observation."""
        move_rows = range(_MOVES, self.history_size)
        return np.array([*move_rows, *map(FEATURES.index, self.features)], np.int64)

    @property
    def observation_names(self) -> tuple[str, ...]:
        ages = range(1, self.memory + 1)
        move_names = (f"{owner} move {age} ago" for age in ages for owner in ("my", "their"))
        return (*move_names, *self.features)

    @property
    def history_size(self) -> int:
        """The number of rows in a match history."""
        return _MOVES + 2 * self.memory

    @property
    def mean_turns(self) -> float:
        """The expected length of a match."""
        return float(((1 - self.end_chance) ** np.arange(self.turns)).sum())

    def sample_lengths(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Sample the number of turns of `count` matches."""
        lengths = rng.geometric(self.end_chance, count) if self.end_chance else self.turns
        return np.minimum(lengths, np.full(count, self.turns))


class MatchHistory:
    """One player's history of one match, computed exactly as in compiled matches."""

    def __init__(self, rules: DilemmaRules) -> None:
        self._history = allocate_lanes(rules.history_size)
        self._observed_rows = rules.observed_rows

    def record_turn(self, player_action: int, opponent_action: int) -> None:
        _record_scalar_turn(self._history, float(player_action), float(opponent_action))

    def get_observation(self) -> np.ndarray:
        return self._history[self._observed_rows, 0]


def get_last_actions(observation: np.ndarray) -> tuple[int, int] | None:
    """Return the player's and the opponent's last action after noise, or None on the first turn."""
    if not observation[0]:
        return None
    return int(observation[0] < 0), int(observation[1] < 0)


@helper
def compute_payoff(payoffs: np.ndarray, player_action: Lanes, opponent_action: Lanes) -> Lanes:
    """Return the player's entry of `payoffs` (R, S, T, P), without branching."""
    if_cooperating = (1 - opponent_action) * payoffs[0] + opponent_action * payoffs[1]
    if_defecting = (1 - opponent_action) * payoffs[2] + opponent_action * payoffs[3]
    return (1 - player_action) * if_cooperating + player_action * if_defecting


@helper
def apply_noise(action: Lanes, uniform_sample: Lanes, noise: float) -> Lanes:
    """Return `action`, flipped with probability `noise`."""
    return abs(action - (uniform_sample < noise))


@helper
def update_history(
    history: Rows, history_size: int, player_action: Lanes, opponent_action: Lanes
) -> None:
    """Add one turn to `history`, which is all zeros at the start of a match."""
    player_move = 1 - 2 * player_action
    opponent_move = 1 - 2 * opponent_action
    previous_move = history[_MOVES]
    turn_count = history[_TURN_COUNT] + 1
    history[_TURN_COUNT] = turn_count
    history[_PLAYER_COOPERATION] += (player_move - history[_PLAYER_COOPERATION]) / turn_count
    history[_OPPONENT_COOPERATION] += (opponent_move - history[_OPPONENT_COOPERATION]) / turn_count
    _update_average(history, _PLAYER_DEFECTIONS, player_action, 1)
    _update_average(history, _OPPONENT_DEFECTIONS, opponent_action, 1)
    history[_OPPONENT_FIRST] += (turn_count == 1) * opponent_move
    history[_OPPONENT_SECOND] += (turn_count == 2) * opponent_move
    _update_average(history, _AFTER_COOPERATION, previous_move > 0, opponent_move)
    _update_average(history, _AFTER_DEFECTION, previous_move < 0, opponent_move)
    history[_OPPONENT_RECENT] += _EMA_RATE * (opponent_move - history[_OPPONENT_RECENT])
    history[_START] = 10 / (10 + turn_count)
    for row in range(history_size - 1, _MOVES + 1, -1):
        history[row] = history[row - 2]
    history[_MOVES] = player_move
    history[_MOVES + 1] = opponent_move


@helper
def _update_average(history: Rows, row: int, is_active: Lanes, target: Lanes) -> None:
    """Move the exponential moving average in `row` toward `target`, in the active lanes."""
    history[row] += _EMA_RATE * is_active * (target - history[row])


@kernel
def _record_scalar_turn(history: np.ndarray, player_action: float, opponent_action: float) -> None:
    zeros = 0 * view_rows(history)[_TURN_COUNT]  # Adding this broadcasts a scalar to all lanes.
    update_history(view_rows(history), len(history), zeros + player_action, zeros + opponent_action)


def _validate_payoffs(payoffs: Any) -> tuple[float, float, float, float]:
    try:
        reward, sucker, temptation, punishment = map(float, payoffs)
    except TypeError, ValueError:
        raise NeatGymError(
            f"payoffs must be four numbers, (R, S, T, P), not {payoffs!r}."
        ) from None
    is_ordered = temptation > reward > punishment > sucker > -np.inf
    if not (is_ordered and 2 * reward > temptation + sucker):
        raise NeatGymError(
            f"The payoffs (R, S, T, P) = {payoffs} are no dilemma. "
            "A dilemma needs T > R > P > S and 2R > T + S, as in (3, 0, 5, 1)."
        )
    return reward, sucker, temptation, punishment


def _validate_features(features: Any) -> tuple[str, ...]:
    """Return the names in `features`, which is a sequence, a comma-separated string or None."""
    names = features.split(",") if isinstance(features, str) else features or ()
    if not isinstance(names, list | tuple):
        names = [names]
    for name in names:
        if name not in FEATURES:
            raise NeatGymError(
                f"There is no feature {name!r}.{format_suggestion(str(name), FEATURES)} "
                f"Choose among {', '.join(FEATURES)}."
            )
    return tuple(names)
