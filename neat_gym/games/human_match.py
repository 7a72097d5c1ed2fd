"""A match between a human and an opponent, apart from how it is shown."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from neat_gym.envs.multiagent.players import Player
from neat_gym.envs.multiagent.single_agent import get_action_mask, get_player_name
from neat_gym.envs.multiagent.structure import infer_information
from neat_gym.envs.source.labels import get_game_labels
from neat_gym.errors import NeatGymError
from neat_gym.games.env import GameEnv
from neat_gym.games.match_setups import create_searching_player
from neat_gym.storage.champion import is_champion_source, resolve_champion

_RESULT_LABELS = {1: "You win", 0: "A draw", -1: "You lose"}


class Move(NamedTuple):
    key: str
    name: str
    """It is "" if the game does not name each of its actions."""
    action: int


class HumanMatch:
    """One match in which the caller makes the moves of `seat`. It starts on construction."""

    def __init__(
        self, env: GameEnv, opponent: Any, seat: str, seed: int | None, search_depth: int | None
    ) -> None:
        self.is_over = False
        self.messages: list[str] = []
        """The other players' moves since the human's last, if they are public and have names."""
        self._env = env
        self._opponent_name = get_player_name(opponent)
        self._return = 0.0
        self._action_names: Sequence[str] = get_game_labels(env.game, "action")
        teams = env.find_teams([opponent])
        player = _resolve_opponent(env, opponent, search_depth)
        options: dict[str, Any] = {"opponent": player, "seat": seat, "teams": teams}
        if self._action_names and infer_information(env) == "perfect":
            options["on_move"] = self._record_move
        self._observation, self._info = env.reset(seed=seed, options=options)
        if not isinstance(env.action_space, gym.spaces.Discrete):
            raise NeatGymError("Only a game whose moves are Discrete can be played by a human.")

    def format_state(self) -> str:
        return self._env.format_observation(self._observation, self._return)

    def format_result(self) -> str:
        opponent_return = self._env.opponent_return
        result = "Stopped"
        if self.is_over:
            result = _RESULT_LABELS[np.sign(self._return - opponent_return)]
        return (
            f"{result}: {self._return:g} to {opponent_return:g}. "
            f"That was 1 match against {self._opponent_name}."
        )

    def list_moves(self) -> list[Move]:
        """Return the legal moves, of which a finished match has none."""
        if self.is_over:
            return []
        actions = self._env.get_move_keys(get_action_mask(self._observation, self._info))
        return [Move(key, self._get_name(action), action) for key, action in actions.items()]

    def make_move(self, move: Move) -> None:
        """Play `move`, and the other players' replies."""
        self.messages = []
        self._observation, reward, terminated, truncated, self._info = self._env.step(move.action)
        self._return += reward
        self.is_over = terminated or truncated
        if self.is_over:
            self._env.finish_match()

    def _get_name(self, action: int) -> str:
        space: Any = self._env.action_space
        names = self._action_names
        return names[action - space.start] if len(names) == space.n else ""

    def _record_move(self, name: str, observation: Any, mask: Any, action: int) -> None:
        if name != self._env.seat_name:
            self.messages.append(f"{name} plays {self._get_name(action) or action}.")


def _resolve_opponent(env: GameEnv, opponent: Any, search_depth: int | None) -> Player:
    player = env.resolve_player(opponent)
    if search_depth is None:
        return player
    if not is_champion_source(opponent):
        raise NeatGymError(f"Only a champion takes a search depth, and {opponent} is none.")
    return create_searching_player(env, resolve_champion(opponent).policy, search_depth) or player
