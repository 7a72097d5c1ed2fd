"""The rules of tic-tac-toe, as a table of all 5,478 reachable positions.

A board is 9 cells in row-major order: +1 for the player to move, -1 for its opponent, and 0 if
empty. A position is the index of a board in the table.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from neat_gym.policy.afterstate_actor import compute_board_afterstates, compute_board_keys

CELL_COUNT = 9
MAX_PLAYER_MOVES = 5
CELL_BITS = 1 << np.arange(CELL_COUNT)
"""The bit of each cell in a bit mask of cells."""

_GRID = np.arange(CELL_COUNT).reshape(3, 3)
_LINES = np.array([*_GRID, *_GRID.T, _GRID.diagonal(), _GRID[:, ::-1].diagonal()])


class PositionTable(NamedTuple):
    """Position 0 is the empty board, and every move leads to a higher position."""

    boards: np.ndarray
    """(positions, cells)"""
    successors: np.ndarray
    """(positions, cells): the position after each move, or -1 if the move is illegal."""
    legal_cells: np.ndarray
    """(positions,): a bit mask of the legal cells. It is 0 in a terminal position."""
    is_lost: np.ndarray
    """(positions,): whether the opponent has just completed a line."""
    position_by_key: np.ndarray
    """Maps the result of `compute_board_keys` to a position, or to -1 if it is unreachable."""


def has_line(boards: np.ndarray, mark: int) -> np.ndarray:
    """Return whether each of `boards` (..., cells) has three of `mark` in a line."""
    return (boards[..., _LINES] == mark).all(axis=-1).any(axis=-1)


@cache
def get_position_table() -> PositionTable:
    """Return the table, which the first call builds by breadth-first search."""
    boards_by_ply = [np.zeros((1, CELL_COUNT), np.int8)]
    for _ in range(CELL_COUNT):
        parents = boards_by_ply[-1]
        children = -compute_board_afterstates(parents)[_find_legal_moves(parents)]
        _, unique_indices = np.unique(compute_board_keys(children), return_index=True)
        boards_by_ply.append(children[unique_indices])
    boards = np.concatenate(boards_by_ply)

    position_by_key = np.full(3**CELL_COUNT, -1, np.int16)
    position_by_key[compute_board_keys(boards)] = np.arange(len(boards))
    successor_keys = compute_board_keys(-compute_board_afterstates(boards))
    successors = np.where(_find_legal_moves(boards), position_by_key[successor_keys], np.int16(-1))
    return PositionTable(
        boards=boards,
        successors=successors,
        legal_cells=((successors >= 0) @ CELL_BITS).astype(np.uint16),
        is_lost=has_line(boards, -1),
        position_by_key=position_by_key,
    )


def _find_legal_moves(boards: np.ndarray) -> np.ndarray:
    """Return a boolean mask of the legal moves, with the shape of `boards`."""
    return (boards == 0) & ~has_line(boards, -1)[:, None]
