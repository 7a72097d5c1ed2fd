"""`GameEnv`, the base class of every game's Gymnasium env, and the lookup of games by name."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np
import pettingzoo
from pettingzoo.env_registry.exceptions import FailedToImport

from neat_gym.config import Config
from neat_gym.config.registration import GAMES, PETTINGZOO_ID
from neat_gym.envs.multiagent.players import Player
from neat_gym.envs.multiagent.single_agent import PlayerGroups, Seat, SingleAgentEnv, play_match
from neat_gym.envs.multiagent.structure import GameStructure
from neat_gym.envs.seeding import seed_temporarily
from neat_gym.envs.source.labels import get_game_labels
from neat_gym.errors import NeatGymError, format_suggestion
from neat_gym.policy.policy import Policy, PolicyMember
from neat_gym.rollout.players import create_policy_player
from neat_gym.storage.champion import SavedChampion, is_champion_source, resolve_champion


class GameEnv(SingleAgentEnv):
    """One seat of a PettingZoo game as a Gymnasium env, with an opponent in all other seats.

    A subclass may add named players, change how tournaments score it and how `neat-gym play`
    displays it, and set the class attribute `self_play` to a subclass of `SelfPlay`.

    Args:
        game: A PettingZoo AEC or parallel env.
        opponent: A named player, an agent, a champion file, or a function from an observation to
            an action.
        seat: A player's name, "first", "second", or "random" for any seat of the first role.
    """

    score_unit = "Score per game"
    """The heading of the score column in a tournament's table."""
    default_match_count = 100
    """The number of matches for each pair of players in a tournament."""
    longest_episode: int | None = None
    """The maximum number of moves of one player, if the rules limit it."""

    @staticmethod
    def from_env(env: Any) -> GameEnv:
        """Return the unwrapped `env` as a `GameEnv`, or raise `NeatGymError` if it is no game."""
        if not isinstance(env, SingleAgentEnv):
            raise NeatGymError(f"{env} is not a game. Pass a PettingZoo env, or a champion of one.")
        return env if isinstance(env, GameEnv) else GameEnv(env.game, env.opponent)

    def resolve_player(self, source: Any) -> Player:
        """Convert any value of an `opponent` argument to a `Player`.

        Args:
            source: A named player, "minimax:DEPTH", "mcts:SIMULATIONS", an agent, a champion
                file, a function, or a `Player`.

        Returns:
            An object whose `start_match(rng)` returns a function `(observation, mask) -> action`.

        Raises:
            NeatGymError: If `source` is unknown, or is a champion with other spaces.
        """
        if self._is_champion(source):
            return self.create_champion_player(resolve_champion(source))
        if isinstance(source, str) and source.startswith(("minimax:", "mcts:")):
            # Imported late, because it loads the compiler's extensions to Numba.
            from neat_gym.games.search.players import create_tree_player

            return create_tree_player(source, self.game)
        return super().resolve_player(source)

    def create_champion_player(self, champion: SavedChampion) -> Player:
        """Check that the spaces of `champion` match this game, and return it as a player."""
        policy = champion.policy
        seat_names = [name for name in policy.players if name in self.agents] or [self.roles[0][0]]
        for name in seat_names:
            spec = policy.get_role_policy(name).spec
            spec.check_spaces(self.get_spaces(name), str(self.game), champion.env.label)
        if len(self.roles) > 1 and not policy.players:  # It was trained for the first role only.
            policy = Policy.from_members([PolicyMember(policy, players=self.roles[0])])
        return create_policy_player(policy, self.resolve_player("random"))

    def find_teams(self, players: Sequence[Any] = ()) -> PlayerGroups:
        """Return the teams for a tournament between `players`. A two-player game has none.

        The first champion in `players` with an explicit `teams` setting supplies that setting.
        """
        if len(self.agents) <= 2:
            return ()
        champions = [player for player in players if self._is_champion(player)]
        settings = (resolve_champion(champion).config.teams for champion in champions)
        teams = next((setting for setting in settings if setting != "auto"), "auto")
        return GameStructure.from_env(self, Config(teams=teams)).teams

    def play_matches(
        self, player: Player, opponent: Player, seeds: range, teams: PlayerGroups
    ) -> np.ndarray:
        """Play the matches of one pair in a tournament.

        Args:
            player: Occupies one seat and the rest of its team. The seat rotates with the seed.
            opponent: Occupies all other seats.
            seeds: One seed for each match.
            teams: The groups of player names that play together.

        Returns:
            The scores of `player` and `opponent`, with shape (seeds, 2), in `score_unit`.
        """
        scores = []
        for seed in seeds:
            with seed_temporarily(seed):
                returns = play_match(self, player, opponent, seed=seed, teams=teams)
                scores.append(np.divide(returns, self.get_score_divisor()))
        return np.array(scores)

    def get_score_divisor(self) -> int:
        """Return the divisor that converts the last match's returns to `score_unit`."""
        return 1

    def get_move_keys(self, mask: Any) -> dict[str, int]:
        """Map the inputs that `neat-gym play` accepts to actions.

        Args:
            mask: The action mask, or None if every action is legal.

        Returns:
            The legal actions by input text. By default, the text is an index that counts from 1.
        """
        space: Any = self.action_space
        legal_indices: Sequence[int] = range(space.n)
        if mask is not None:
            legal_indices = np.flatnonzero(mask).tolist() or [0]
        return {str(index + 1): int(space.start + index) for index in legal_indices}

    def format_observation(self, observation: Any, episode_return: float) -> str:
        """Format the state of a match for `neat-gym play`.

        Args:
            observation: The human player's observation.
            episode_return: The human player's return so far.

        Returns:
            The text to print before that player's move.
        """
        if text := self.render_text():
            return f"You are {self.seat_name}.\n{text}"
        if isinstance(observation, dict):
            observation = observation.get("observation", observation)
        board = np.asarray(observation)
        # PettingZoo's board games have one channel for each of two players.
        labels = get_game_labels(self.game, "observation")
        if len(labels) == board.size:
            return "\n".join(
                f"{label}: {value:g}" for label, value in zip(labels, board.flat, strict=True)
            )
        if board.ndim != 3 or board.shape[2] != 2:
            return str(board)
        grid = np.select([board[:, :, 0] != 0, board[:, :, 1] > 0], ["X", "O"], default=".")
        return "You are X.\n" + "\n".join(" ".join(row) for row in grid)

    def _is_champion(self, source: Any) -> bool:
        """Return whether `source` is a champion. A named player shadows a path of that name."""
        is_named = isinstance(source, str) and source in self.get_named_players()
        return is_champion_source(source) and not is_named


class PettingZooEnv(GameEnv):
    """A `GameEnv` for the id `game` in PettingZoo's registry. `kwargs` go to that game."""

    metadata: dict[str, Any] = {"render_modes": ["human", "rgb_array", "ansi"]}  # noqa: RUF012

    def __init__(
        self, game: str, opponent: Any = "random", seat: Seat = "random", **kwargs: Any
    ) -> None:
        game_id = _resolve_pettingzoo_id(game)
        api = "aec" if game_id in pettingzoo.aec_registry else "parallel"
        try:
            pettingzoo_env = pettingzoo.make(api, game_id, **kwargs)
        except FailedToImport as error:
            raise NeatGymError(str(error)) from error
        super().__init__(pettingzoo_env, opponent, seat)


def resolve_game(game: Any, kwargs: dict[str, Any] | None) -> tuple[Any, dict[str, Any] | None]:
    """Translate a game's name and `kwargs` to a Gymnasium id and its keyword arguments.

    A Gymnasium id, an env or a factory is returned unchanged.
    """
    if not isinstance(game, str) or game in gym.registry:
        return game, kwargs
    if game != "connect_four":  # That spelling is PettingZoo's game; ours is "connect-four".
        normalized_name = re.sub(r"[-_' ]", "", game.lower())
        for name, env_id in GAMES.items():
            if name.replace("-", "") == normalized_name:
                return env_id, kwargs
    return PETTINGZOO_ID, {"game": _resolve_pettingzoo_id(game)} | (kwargs or {})


def _resolve_pettingzoo_id(name: str) -> str:
    """Return the latest registry id that matches `name`.

    "connect_four" and "pettingzoo.classic.connect_four_v3" both give "classic/connect_four-v3".
    """
    with suppress(ImportError):
        import mpe2  # noqa: F401  (registers its games)
    game_ids = sorted({*pettingzoo.aec_registry, *pettingzoo.parallel_registry})
    partial_id = re.sub(r"_(v\d+)$", r"-\1", name.removeprefix("pettingzoo.").replace(".", "/"))
    for game_id in reversed(game_ids):
        if re.fullmatch(rf"(.*/)?{re.escape(partial_id)}(-v\d+)?", game_id):
            return game_id
    raise NeatGymError(
        f"There is no game {name!r}.{format_suggestion(name, [*GAMES, *game_ids])} "
        f"Pass {', '.join(GAMES)}, a PettingZoo id, or a custom game with --env MODULE:FACTORY."
    )
