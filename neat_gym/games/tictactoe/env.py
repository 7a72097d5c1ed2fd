"""One seat of tic-tac-toe as a Gymnasium env."""

from dataclasses import replace
from typing import Any

import numpy as np

from neat_gym.envs.multiagent.players import Player
from neat_gym.envs.multiagent.single_agent import Seat
from neat_gym.errors import validate_probability
from neat_gym.games.env import GameEnv
from neat_gym.games.tictactoe.game import TicTacToeGame
from neat_gym.games.tictactoe.players import get_fixed_players
from neat_gym.games.tictactoe.rules import MAX_PLAYER_MOVES
from neat_gym.games.tictactoe.self_play import TicTacToeSelfPlay

_CELL_NAMES = tuple(
    f"{row} {column}"
    for row in ("top", "middle", "bottom")
    for column in ("left", "centre", "right")
)


class TicTacToeEnv(GameEnv):
    """Tic-tac-toe against an opponent.

    Actions: the index of a cell, in row-major order. `info["action_mask"]` marks the empty cells.

    Observations: the 9 cells: +1 for the player's mark, -1 for the opponent's, and 0 if empty.

    Rewards: +1 for a win and -1 for a loss. A move to an occupied cell loses immediately.

    Start: an empty board or, in the second seat, the board after the opponent's first move.

    End: a line of three, a full board or an illegal move.

    Args:
        opponent: "random", "win_or_block", or "minimax", which breaks ties at random; an agent or
            a champion file; or a function from a board to a cell.
        seat: "first", "second" or "random".
        blunders: The probability that a named opponent plays a random cell.
        render_mode: "ansi", "rgb_array" or None.
    """

    metadata = TicTacToeGame.metadata
    self_play = TicTacToeSelfPlay
    longest_episode = MAX_PLAYER_MOVES
    observation_names = _CELL_NAMES
    action_names = _CELL_NAMES

    def __init__(
        self,
        opponent: Any = "random",
        seat: Seat = "random",
        blunders: float = 0.0,
        render_mode: str | None = None,
    ) -> None:
        self.blunders = validate_probability("blunders", blunders)
        super().__init__(TicTacToeGame(render_mode), opponent, seat)

    def get_named_players(self) -> dict[str, Player]:
        return {
            name: replace(player, epsilon=self.blunders)
            for name, player in get_fixed_players().items()
        }

    def action_masks(self) -> np.ndarray:
        """Return a boolean array that marks the legal cells."""
        return self.game.infos["player_0"]["action_mask"].astype(bool)

    def format_observation(self, observation: Any, episode_return: float) -> str:
        # An empty cell shows the key that plays it.
        marks = [{1: "X", -1: "O"}.get(mark, str(key)) for key, mark in enumerate(observation, 1)]
        return "You are X.\n" + "\n".join(" ".join(marks[start : start + 3]) for start in (0, 3, 6))
