"""A depth-limited minimax player for Connect Four. It has no heuristic beyond wins and losses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from neat_gym.envs.multiagent.players import ActionFunction
from neat_gym.games.connect_four.rules import COLUMNS, OPPONENT_CHANNEL, PLAYER_CHANNEL, ROWS

# A bitboard holds one player's discs column by column, with a zero bit above each column.
_COLUMN_STRIDE = ROWS + 1
_CELL_BITS = 1 << (np.arange(ROWS)[:, None] + _COLUMN_STRIDE * np.arange(COLUMNS))
_BOTTOM_BITS = _CELL_BITS[0].tolist()
_COLUMN_MASKS = _CELL_BITS.sum(axis=0).tolist()


@dataclass(frozen=True)
class Minimax:
    """Searches `depth` plies, and breaks ties between the best moves at random."""

    depth: int = 4

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        def select_action(observation: Any, mask: Any) -> int:
            channels = observation["observation"]
            player_discs = int((_CELL_BITS * channels[PLAYER_CHANNEL]).sum())
            opponent_discs = int((_CELL_BITS * channels[OPPONENT_CHANNEL]).sum())
            values = _compute_move_values(player_discs, opponent_discs, self.depth)
            best_value = max(values.values())
            return int(rng.choice([column for column in values if values[column] == best_value]))

        return select_action


def _compute_move_values(player_discs: int, opponent_discs: int, depth: int) -> dict[int, int]:
    """Return the negamax value of each legal column. An earlier win has a higher value."""
    values = {}
    for column in range(COLUMNS):
        new_disc = ((player_discs | opponent_discs) + _BOTTOM_BITS[column]) & _COLUMN_MASKS[column]
        if not new_disc:  # The column is full.
            continue
        if _has_four_in_line(player_discs | new_disc):
            values[column] = depth
        elif depth > 1:
            replies = _compute_move_values(opponent_discs, player_discs | new_disc, depth - 1)
            values[column] = -max(replies.values(), default=0)
        else:
            values[column] = 0
    return values


def _has_four_in_line(discs: int) -> bool:
    for stride in (1, _COLUMN_STRIDE - 1, _COLUMN_STRIDE, _COLUMN_STRIDE + 1):
        pairs = discs & (discs >> stride)
        if pairs & (pairs >> (2 * stride)):
            return True
    return False
