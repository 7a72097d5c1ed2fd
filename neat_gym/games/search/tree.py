"""The interface through which a search reads and changes copies of a game's state."""

from functools import cache
from typing import Protocol

import numpy as np

from neat_gym.envs.compiled.rng import pack_rng_state

ROOT = 0
_DIE_SIDES = 6
OUTCOME_COUNT = _DIE_SIDES**2
"""The number of samples of a random event."""


class GameTree(Protocol):
    """Numbered slots that each hold a state. The slot `ROOT` has the position to search."""

    def copy_state(self, source: int, target: int, rng_state: np.ndarray) -> None:
        """Copy a state, and give the copy the packed `rng_state`, which hides the real one."""

    def make_move(self, slot: int, move: int) -> bool:
        """Make the legal `move`, and return whether it drew a random number."""

    def get_player(self, slot: int) -> int:
        """Return the index of the player to move."""

    def is_over(self, slot: int) -> bool: ...

    def get_mask(self, slot: int) -> np.ndarray:
        """Return an array that is nonzero for each legal move."""

    def get_rewards(self, slot: int) -> np.ndarray:
        """Return each player's reward for the last move."""

    def hash_state(self, slot: int) -> int:
        """Return an int64 that tells the outcomes of a random event apart."""

    def score_state(self, slot: int) -> float:
        """Return the network's score of the best move, or 0 if there is no network."""


@cache
def get_outcome_rng_states() -> np.ndarray:
    """Return `OUTCOME_COUNT` packed generator states that sample a random event evenly.

    The two 32-bit halves of their first draws form a lattice. So they give the exact distribution
    of one or two dice, or of any one choice among a divisor of `OUTCOME_COUNT` outcomes.
    """
    draws = np.random.PCG64(0).random_raw(32 * OUTCOME_COUNT**2)
    low_bins, high_bins = (draws.view(np.uint32).reshape(-1, 2).T * (OUTCOME_COUNT / 2**32)) // 1
    states = []
    for first_die, second_die in np.ndindex(_DIE_SIDES, _DIE_SIDES):
        is_match = (low_bins == _DIE_SIDES * first_die + second_die) & (
            high_bins == _DIE_SIDES * second_die + first_die
        )
        bit_generator = np.random.PCG64(0).advance(int(is_match.argmax()))
        states.append(pack_rng_state(np.random.Generator(bit_generator)))
    return np.array(states)
