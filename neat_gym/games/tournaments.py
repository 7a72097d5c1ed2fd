"""Round-robin tournaments between champions, named strategies and functions."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import gymnasium as gym
import numpy as np

from neat_gym.config.registration import GAMES
from neat_gym.envs.multiagent.players import Player
from neat_gym.envs.multiagent.single_agent import PlayerGroups
from neat_gym.envs.source.signatures import accepts_arguments
from neat_gym.envs.source.source import EnvSource
from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.games.env import GameEnv, resolve_game
from neat_gym.storage.champion import is_champion_source, resolve_champion

MATCH_BATCH_SIZE = 1024
"""The number of matches for each pair whose scores are held in memory at once."""


@dataclass(frozen=True, eq=False)
class Standings:
    """A payoff matrix and the mean score of each player. `str()` formats it as a table.

    Attributes:
        names: The players' names. A tournament sorts them by score, highest first.
        payoffs: The mean score of each row's player against each column's, itself included.
        unit: The heading of the score column.
        match_count: The number of matches for each pair, if known.
        payoff_errors: The standard errors of `payoffs`, if known.
        score_errors: The standard errors of `scores`, if known.
    """

    names: list[str]
    payoffs: np.ndarray
    unit: str
    match_count: int | None = None
    payoff_errors: np.ndarray | None = None
    score_errors: np.ndarray | None = None

    @property
    def scores(self) -> np.ndarray:
        """The mean payoff of each player over all opponents, in the order of `names`."""
        return self.payoffs.mean(axis=1)

    def __str__(self) -> str:
        name_width = max(map(len, ["Player", *self.names]))
        lines = [f"Rank  {'Player':<{name_width}}  {self.unit}"]
        for index, (name, score) in enumerate(zip(self.names, self.scores, strict=True)):
            line = f"{index + 1:>4}  {name:<{name_width}}  {score:.3f}"
            if self.score_errors is not None:
                line += f"  (standard error {self.score_errors[index]:.3f})"
            lines.append(line)
        if self.match_count is not None:
            matches = "1 match" if self.match_count == 1 else f"{self.match_count:,} matches"
            lines.append(
                f"Each score is the mean of {matches} against each of these {len(self.names)} "
                "players, itself included."
            )
        return "\n".join(lines)


class _RunningMean:
    """The mean of samples that arrive in batches along the last axis, and its standard error."""

    def __init__(self) -> None:
        self._counts: list[int] = []
        self._means: list[np.ndarray] = []
        self._variances: list[np.ndarray] = []

    def add_batch(self, samples: np.ndarray) -> None:
        self._counts.append(samples.shape[-1])
        self._means.append(samples.mean(axis=-1))
        self._variances.append(samples.var(axis=-1))

    def compute_mean(self) -> np.ndarray:
        return np.average(self._means, axis=0, weights=self._counts)

    def compute_standard_error(self) -> np.ndarray:
        squared_offsets = np.square(self._means - self.compute_mean())
        variance = np.average(self._variances + squared_offsets, axis=0, weights=self._counts)
        return np.sqrt(variance / max(1, sum(self._counts) - 1))


def tournament(
    players: Sequence[Any] | Mapping[str, Any],
    game: Any = None,
    *,
    matches: int | None = None,
    seed: int = 0,
    env_kwargs: dict[str, Any] | None = None,
) -> Standings:
    """Run a round robin in which every player meets every other player and itself.

    Seats rotate from match to match. In a game with teams, a player controls a whole team.

    Args:
        players: Any values that the game accepts as `opponent`: names, agents, champion files or
            functions. A mapping gives their display names.
        game: A game's name, an env or a factory. The default is the game of the first champion, or
            else the built-in game that has the named players.
        matches: The number of matches for each pair. The default is 100, and 10 in the dilemma.
        seed: The seed of each pair's first match.
        env_kwargs: Keyword arguments for the game.

    Returns:
        The payoff matrix, with the players sorted by mean score.

    Raises:
        NeatGymError: If there are fewer than two players, or a player cannot play the game.
    """
    sources = list(players.values() if isinstance(players, Mapping) else players)
    if len(sources) < 2:
        raise NeatGymError("A tournament needs at least two players.")
    env = create_game_env(game, sources, env_kwargs)
    resolved_players = [env.resolve_player(source) for source in sources]
    if matches is None:
        matches = env.default_match_count
    match_count = validate_integer("matches", matches, minimum=1)
    seed = validate_integer("seed", seed, minimum=0)

    teams = env.find_teams(sources)
    pair_scores = _RunningMean()
    player_scores = _RunningMean()
    seeds = range(seed, seed + match_count)
    for start in range(0, match_count, MATCH_BATCH_SIZE):
        batch_seeds = seeds[start : start + MATCH_BATCH_SIZE]
        scores = _play_round_robin(env, resolved_players, seeds=batch_seeds, teams=teams)
        pair_scores.add_batch(scores)
        player_scores.add_batch(scores.mean(axis=1))

    payoffs = pair_scores.compute_mean()
    names = [_get_display_name(key, index) for index, key in enumerate(players)]
    order = (-payoffs.mean(axis=1)).argsort(kind="stable")
    matrix_order = np.ix_(order, order)
    has_errors = match_count > 1
    return Standings(
        names=[names[index] for index in order],
        payoffs=payoffs[matrix_order],
        unit=env.score_unit,
        match_count=match_count,
        payoff_errors=pair_scores.compute_standard_error()[matrix_order] if has_errors else None,
        score_errors=player_scores.compute_standard_error()[order] if has_errors else None,
    )


def create_game_env(game: Any, players: Sequence[Any], kwargs: dict[str, Any] | None) -> GameEnv:
    """Create the env of `game` or, if `game` is None, of the game that `players` play.

    The env arguments that are stored with the first champion are the defaults for `kwargs`.
    """
    champions = [player for player in players if is_champion_source(player)]
    if game is None and champions:
        saved_env = resolve_champion(champions[0]).env
        game = saved_env.id or saved_env.label.split()[0]
        kwargs = saved_env.kwargs | (kwargs or {})
        kwargs.pop("opponent", None)
        if game not in gym.registry:
            raise NeatGymError(
                f"This champion plays {saved_env.label}. If that is a custom game, "
                "pass it with --env MODULE:FACTORY."
            )
    elif champions and callable(game):
        merged_kwargs = resolve_champion(champions[0]).env.kwargs | (kwargs or {})
        if accepts_arguments(game, **merged_kwargs):
            kwargs = merged_kwargs
    elif game is None:
        game = max(GAMES, key=lambda name: _count_accepted_players(name, players))
    return GameEnv.from_env(EnvSource.from_env(*resolve_game(game, kwargs)).env.unwrapped)


def _count_accepted_players(game: str, players: Sequence[Any]) -> int:
    """Return how many of `players` the built-in `game` accepts as opponents."""
    env = create_game_env(game, (), None)
    accepted_count = 0
    for player in players:
        try:
            env.resolve_player(player)
        except NeatGymError:
            continue
        accepted_count += 1
    return accepted_count


def _get_display_name(player: Any, index: int) -> str:
    if isinstance(player, str | os.PathLike):
        return str(player)
    return getattr(player, "__name__", f"player {index + 1}")


def _play_round_robin(
    env: GameEnv, players: Sequence[Player], *, seeds: range, teams: PlayerGroups
) -> np.ndarray:
    """Return the score of every match, with shape (players, opponents, seeds)."""
    scores = np.zeros((len(players), len(players), len(seeds)))
    for row, column in combinations_with_replacement(range(len(players)), 2):
        pair_scores = env.play_matches(players[row], players[column], seeds=seeds, teams=teams)
        if row == column:
            scores[row, row] = pair_scores.mean(axis=1)
        else:
            scores[row, column] = pair_scores[:, 0]
            scores[column, row] = pair_scores[:, 1]
    return scores
