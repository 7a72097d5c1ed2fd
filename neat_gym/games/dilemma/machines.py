"""Strategies for the prisoner's dilemma as stochastic finite-state machines."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np

from neat_gym.envs.multiagent.players import ActionFunction
from neat_gym.errors import NeatGymError, validate_probability
from neat_gym.games.dilemma.rules import COOPERATE, DEFECT, get_last_actions

_FIRST_TURN = 4
"""The initial state of a memory-one strategy. States 0 to 3 are CC, CD, DC and DD."""


@dataclass(frozen=True, eq=False)
class Machine:
    """A strategy for the prisoner's dilemma as a finite-state machine that starts in state 0.

    Attributes:
        cooperation: The probability of cooperating in each state.
        after: The next state, indexed by (state, the player's action, the opponent's action).
    """

    cooperation: np.ndarray
    after: np.ndarray

    @classmethod
    def of[State: Hashable](
        cls,
        start: State,
        cooperation: Callable[[State], float],
        after: Callable[[State, int, int], State],
    ) -> Machine:
        """Tabulate all states that are reachable from `start`.

        Args:
            start: The initial state, which may be any hashable value.
            cooperation: Maps a state to the probability of cooperating.
            after: Maps a state, the player's action and the opponent's to the next state.

        Returns:
            The machine, with its states numbered in breadth-first order.
        """
        states = [start]
        state_indices = {start: 0}
        transitions = []
        for state in states:  # The list grows as states are discovered.
            for player_action, opponent_action in product((COOPERATE, DEFECT), repeat=2):
                next_state = after(state, player_action, opponent_action)
                if next_state not in state_indices:
                    state_indices[next_state] = len(states)
                    states.append(next_state)
                transitions.append(state_indices[next_state])
        probabilities = np.array([cooperation(state) for state in states], np.float32)
        return cls(probabilities, np.array(transitions, np.int32).reshape(-1, 2, 2))

    @classmethod
    def memory_one(cls, chances: Sequence[float]) -> Machine:
        """Create a strategy that depends only on the last turn.

        Args:
            chances: The probabilities of cooperating after CC, CD, DC and DD, with the
                player's move first, and optionally on the first turn (by default 1).

        Returns:
            The machine.

        Raises:
            NeatGymError: If there are not 4 or 5 values from 0 to 1.
        """
        if len(chances) not in (4, 5):
            raise NeatGymError(
                "A memory-one player is its probabilities of cooperating after CC, CD, DC and DD, "
                f"and optionally on the first turn. Pass 4 or 5 numbers, not {len(chances)}."
            )
        table = [validate_probability("A memory-one entry", p) for p in (*chances, 1.0)]
        return cls.of(
            start=_FIRST_TURN,
            cooperation=table.__getitem__,
            after=lambda _, player_action, opponent_action: 2 * player_action + opponent_action,
        )

    @classmethod
    def finite_state(cls, table: Mapping[Any, Sequence[Any]]) -> Machine:
        """Create a strategy whose transitions depend only on the opponent's action.

        Args:
            table: Maps each state to [move, next state after C, next state after D]. A move is "C",
                "D" or the probability of C. The first key is the initial state.

        Returns:
            The machine.

        Raises:
            NeatGymError: If a row is malformed, or names a state that is not a key.
        """
        states = list(table)

        def is_valid_row(row: Any) -> bool:
            has_three_entries = isinstance(row, list | tuple) and len(row) == 3
            return has_three_entries and all(state in states for state in row[1:])

        def get_cooperation(state: Any) -> float:
            move = table[state][0]
            return validate_probability("A move", {"C": 1, "D": 0}.get(move, move))

        if not states or not all(map(is_valid_row, table.values())):
            raise NeatGymError(
                "A finite-state player maps each state, starting with the first, to [its move, the "
                'next state after C, the next after D]: {"calm": ["C", "calm", "calm"]}.'
            )
        return cls.of(
            start=states[0],
            cooperation=get_cooperation,
            after=lambda state, _, opponent_action: table[state][1 + opponent_action],
        )

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        state = 0

        def select_action(observation: np.ndarray, mask: object) -> int:
            nonlocal state
            last_actions = get_last_actions(observation)
            if last_actions is not None:
                state = self.after[state, *last_actions]
            return DEFECT if rng.random() >= self.cooperation[state] else COOPERATE

        return select_action


@cache
def get_classic_strategies() -> dict[str, Machine]:
    """Return the ten classics. The generous and extortionate ones assume payoffs (3, 0, 5, 1)."""
    return {
        "always_cooperate": Machine.memory_one([1, 1, 1, 1]),
        "always_defect": Machine.memory_one([0, 0, 0, 0, 0]),
        "random": Machine.memory_one([0.5] * 5),
        "tit_for_tat": Machine.memory_one([1, 0, 1, 0]),
        "generous_tit_for_tat": Machine.memory_one([1, 1 / 3, 1, 1 / 3]),
        "suspicious_tit_for_tat": Machine.memory_one([1, 0, 1, 0, 0]),
        "tit_for_two_tats": Machine.finite_state({0: ["C", 0, 1], 1: ["C", 0, 2], 2: ["D", 0, 2]}),
        "grudger": Machine.finite_state({0: ["C", 0, 1], 1: ["D", 1, 1]}),
        "win_stay_lose_shift": Machine.memory_one([1, 0, 0, 1]),
        # Stewart and Plotkin's zero-determinant strategy Extort-2.
        "extortioner": Machine.memory_one([8 / 9, 1 / 2, 1 / 3, 0]),
    }
