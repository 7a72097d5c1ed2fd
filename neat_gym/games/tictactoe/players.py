"""The fixed tic-tac-toe players, as lookup tables over all positions."""

from dataclasses import dataclass
from functools import cache

import numpy as np

from neat_gym.envs.multiagent.players import ActionFunction
from neat_gym.games.tictactoe.rules import CELL_BITS, CELL_COUNT, get_position_table, has_line
from neat_gym.policy.afterstate_actor import compute_board_afterstates, compute_board_keys


@dataclass(frozen=True, eq=False)
class TablePlayer:
    move_table: np.ndarray
    """(positions,): a bit mask of the cells from which the player samples its move."""
    epsilon: float = 0.0
    """The probability that it samples from all legal cells instead."""

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        table = get_position_table()

        def select_action(board: np.ndarray, mask: object) -> int:
            move_table = table.legal_cells if rng.random() < self.epsilon else self.move_table
            position = table.position_by_key[compute_board_keys(board)]
            cells = np.flatnonzero(move_table[position] & CELL_BITS)
            return int(cells[rng.integers(len(cells))])

        return select_action


@cache
def get_fixed_players() -> dict[str, TablePlayer]:
    """Return the named players. Their tables are computed on the first call."""
    table = get_position_table()
    is_winning_move = has_line(compute_board_afterstates(table.boards), 1)
    is_blocking_move = has_line(compute_board_afterstates(-table.boards), 1)
    priorities = np.select([is_winning_move, is_blocking_move], [2, 1], default=0)
    return {
        "random": TablePlayer(table.legal_cells),
        "win_or_block": _create_greedy_player(priorities),
        "minimax": _create_greedy_player(_compute_minimax_values()),
    }


def _compute_minimax_values() -> np.ndarray:
    """Return the value of each move, as (positions, cells), by negamax value iteration."""
    table = get_position_table()
    position_values = np.where(table.is_lost, -1, 0)
    for _ in range(CELL_COUNT):
        move_values = np.where(table.successors >= 0, -position_values[table.successors], -2)
        position_values = np.where(table.legal_cells > 0, move_values.max(axis=1), position_values)
    return move_values


def _create_greedy_player(move_values: np.ndarray) -> TablePlayer:
    """Return the player that maximizes `move_values` (positions, cells) over the legal cells."""
    is_legal = get_position_table().successors >= 0
    move_values = np.where(is_legal, move_values, -np.inf)
    is_best = is_legal & (move_values == move_values.max(axis=1, keepdims=True))
    return TablePlayer((is_best @ CELL_BITS).astype(np.uint16))
