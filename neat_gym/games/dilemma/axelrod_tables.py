"""Conversion of Axelrod's strategies to `Machine`s, which compiled matches can play against."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from neat_gym.games.dilemma.approximation import approximate_players
from neat_gym.games.dilemma.axelrod_players import ACTIONS, AxelrodOpponent, axelrod
from neat_gym.games.dilemma.machines import Machine
from neat_gym.games.dilemma.rules import DilemmaRules

_COOPERATION_BY_ACTION = dict(zip(ACTIONS, (1.0, 0.0), strict=True))


class _LookupState(NamedTuple):
    """The state of a lookup-table player. The last three fields are the key of its table."""

    opening_turn: int
    player_recent: tuple[Any, ...] = ()
    opponent_recent: tuple[Any, ...] = ()
    opponent_opening: tuple[Any, ...] = ()


@cache
def convert_strategies(names: tuple[str, ...], rules: DilemmaRules) -> list[Machine]:
    """Convert table-driven strategies exactly, and approximate all others.

    Each of `names` is "axelrod:ClassName", or "axelrod" for all `short_run_time_strategies`.
    """
    strategies: list[Any] = []
    for name in names:
        strategies += axelrod.short_run_time_strategies if name == "axelrod" else [name]
    opponents = [AxelrodOpponent.from_strategy(strategy, rules) for strategy in strategies]
    exact_machines = [convert_table_player(opponent.clone_player()) for opponent in opponents]
    unconverted = [
        opponent
        for opponent, machine in zip(opponents, exact_machines, strict=True)
        if machine is None
    ]
    approximations = iter(approximate_players(unconverted, rules))
    return [machine or next(approximations) for machine in exact_machines]


def convert_table_player(player: Any) -> Machine | None:
    """Return the exact machine of `player`, or None if it has no table or overrides `strategy`."""
    strategy_method = type(player).strategy
    if strategy_method is axelrod.MemoryOnePlayer.strategy:
        return _convert_memory_one_player(player)
    if strategy_method is axelrod.FSMPlayer.strategy:
        return _convert_finite_state_player(player)
    if strategy_method in (axelrod.LookerUp.strategy, axelrod.Gambler.strategy):
        return _convert_lookup_player(player)
    return None


def _convert_memory_one_player(player: Any) -> Machine:
    # Axelrod has no public accessor for these probabilities.
    probabilities = [player._four_vector[first, second] for first in ACTIONS for second in ACTIONS]
    first_turn_probability = _COOPERATION_BY_ACTION[player._initial]
    return Machine.memory_one([*np.clip(probabilities, 0, 1).tolist(), first_turn_probability])


def _convert_finite_state_player(player: Any) -> Machine:
    """Convert Axelrod's Mealy machine. Our state is the pair of its state and its action."""
    table = player.fsm.state_transitions
    return Machine.of(
        start=(player.initial_state, player.initial_action),
        cooperation=lambda state: _COOPERATION_BY_ACTION[state[1]],
        after=lambda state, _, opponent_action: table[state[0], ACTIONS[opponent_action]],
    )


def _convert_lookup_player(player: Any) -> Machine:
    table = player.lookup_dict
    opening = player.initial_actions
    player_depth, opponent_depth, opening_depth = map(len, next(iter(table)))

    def get_cooperation(state: _LookupState) -> float:
        is_in_opening = state.opening_turn < len(opening)
        entry = opening[state.opening_turn] if is_in_opening else table[state[1:]]
        return _COOPERATION_BY_ACTION.get(entry, entry)  # A Gambler's entries are probabilities.

    def get_next_state(
        state: _LookupState, player_action: int, opponent_action: int
    ) -> _LookupState:
        return _LookupState(
            opening_turn=min(state.opening_turn + 1, len(opening)),
            player_recent=_append_action(state.player_recent, player_action, player_depth),
            opponent_recent=_append_action(state.opponent_recent, opponent_action, opponent_depth),
            opponent_opening=(*state.opponent_opening, ACTIONS[opponent_action])[:opening_depth],
        )

    return Machine.of(_LookupState(0), get_cooperation, get_next_state)


def _append_action(window: tuple[Any, ...], action: int, max_length: int) -> tuple[Any, ...]:
    """Return `window` with `action` appended, and without its oldest entry if it was full."""
    extended = (*window, ACTIONS[action])
    return extended[1:] if len(extended) > max_length else extended
