"""One seat of Connect Four as a Gymnasium env."""

from typing import Any

import numpy as np

from neat_gym.envs.multiagent.players import Player
from neat_gym.envs.multiagent.single_agent import Seat
from neat_gym.games.connect_four.minimax import Minimax
from neat_gym.games.connect_four.rules import (
    COLUMNS,
    OPPONENT_CHANNEL,
    PLAYER_CHANNEL,
    ROWS,
    ConnectFour,
)
from neat_gym.games.env import GameEnv


class ConnectFourEnv(GameEnv):
    """Connect Four against an opponent.

    Actions: a column index. `observation["action_mask"]` marks the columns that are not full.

    Observations: `"observation"` is the board, as described in `ConnectFour`, and `"positions"`
    has the network's inputs for the afterstate of each move.

    Rewards: +1 for a win and -1 for a loss.

    Args:
        opponent: "random", or "minimax", which searches 4 plies; an agent or a champion file; or a
            function from an observation to a column.
        seat: "first", "second" or "random".
        render_mode: "rgb_array" or None.
    """

    metadata = ConnectFour.metadata
    longest_episode = ROWS * COLUMNS // 2

    def __init__(
        self, opponent: Any = "random", seat: Seat = "random", render_mode: str | None = None
    ) -> None:
        super().__init__(ConnectFour(render_mode).env(), opponent, seat)

    def get_named_players(self) -> dict[str, Player]:
        return {**super().get_named_players(), "minimax": Minimax()}

    def format_observation(self, observation: Any, episode_return: float) -> str:
        discs = observation["observation"][[PLAYER_CHANNEL, OPPONENT_CHANNEL], ::-1]
        board = super().format_observation(np.stack(discs, axis=2), episode_return)
        column_labels = " ".join(map(str, range(1, COLUMNS + 1)))
        return f"{board}\n{column_labels}"
