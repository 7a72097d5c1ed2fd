"""The players "minimax:DEPTH" and "mcts:SIMULATIONS", and a champion that searches."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import gymnasium as gym
import numpy as np

from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.envs.multiagent.players import ActionFunction
from neat_gym.envs.multiagent.single_agent import read_turn
from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.games.search.compiled_tree import COMPILED_ALGORITHMS, create_compiled_tree
from neat_gym.games.search.mcts import MctsSearch, run_mcts
from neat_gym.games.search.minimax import MinimaxSearch, run_minimax
from neat_gym.games.search.python_tree import PythonTree, create_copy_error
from neat_gym.games.search.scores import ScoreScale, compute_best_score
from neat_gym.games.search.tree import ROOT
from neat_gym.policy.policy import Policy

MAX_DEPTH = 32
MAX_SIMULATIONS = 1_000_000
_TIE_TOLERANCE = 1e-10


@dataclass(frozen=True, kw_only=True)
class TreePlayer(ABC):
    """A player that searches the true state of the game to which it is bound."""

    game: Any = None

    def bind_to_game(self, game: Any) -> Self:
        return replace(self, game=game)

    def start_match(self, rng: np.random.Generator) -> ActionFunction:
        game = self.game
        if game is None:
            raise NeatGymError("A player that searches can play only as a game's opponent.")

        def select_action(observation: Any, mask: Any) -> Any:
            space = game.action_space(game.agent_selection)
            return space.start + self._select_move(rng)

        return select_action

    @abstractmethod
    def _select_move(self, rng: np.random.Generator) -> int:
        """Return the index of a move."""

    def _get_policy(self) -> Policy | None:
        """Return the policy that scores the leaves, if there is one."""
        return None

    def _count_actions(self) -> int:
        spaces = map(self.game.action_space, self.game.possible_agents)
        return max(int(space.n) for space in spaces)

    def _run_search[Search](
        self,
        algorithm: Callable[..., None],
        allocate_search: Callable[[], Search],
        *arguments: Any,
    ) -> Search:
        """Run `algorithm` in a kernel if possible, and otherwise or after any failure in Python."""
        game = self.game
        policy = self._get_policy()
        if tree := create_compiled_tree(game, policy, slot_count=MAX_DEPTH + 1):
            search = allocate_search()
            COMPILED_ALGORITHMS[algorithm](tree, search, *arguments)
            if not tree.has_failed[0]:
                return search
        search = allocate_search()
        fingerprint = compute_fingerprint(read_turn(game))
        algorithm(
            PythonTree(game, partial(compute_best_score, policy) if policy else None),
            search,
            *arguments,
        )
        if compute_fingerprint(read_turn(game)) != fingerprint:
            raise create_copy_error(game, "a move in a copy has changed the original")
        return search


@dataclass(frozen=True)
class MinimaxPlayer(TreePlayer):
    """Searches `depth` moves ahead for rewards, and breaks ties at random."""

    depth: int

    def _select_move(self, rng: np.random.Generator) -> int:
        allocate_search = partial(MinimaxSearch.allocate, self.depth, self._count_actions())
        return int(rng.choice(_find_best_moves(self._run_search(run_minimax, allocate_search))))


@dataclass(frozen=True)
class MctsPlayer(TreePlayer):
    """Plays the move that `simulation_count` simulations have visited most."""

    simulation_count: int

    def _select_move(self, rng: np.random.Generator) -> int:
        allocate_search = partial(
            MctsSearch.allocate,
            self.simulation_count,
            self._count_actions(),
            len(self.game.possible_agents),
        )
        search = self._run_search(run_mcts, allocate_search, rng)
        if np.isnan(search.totals).any():
            raise _create_nan_error()
        return int(np.lexsort([search.totals[ROOT], search.visits[ROOT]])[-1])


@dataclass(frozen=True)
class SearchingChampion(TreePlayer):
    """Searches `depth` moves ahead, and scores the last by `policy`, which also breaks ties."""

    policy: Policy
    depth: int
    scale: ScoreScale

    def _get_policy(self) -> Policy:
        return self.policy

    def _select_move(self, rng: np.random.Generator) -> int:
        allocate_search = partial(
            MinimaxSearch.allocate, self.depth - 1, self._count_actions(), *self.scale
        )
        best_moves = _find_best_moves(self._run_search(run_minimax, allocate_search))
        if len(best_moves) == 1:
            return int(best_moves[0])
        observation, mask = read_turn(self.game)
        mask = np.isin(np.arange(len(mask)), best_moves)
        action = self.policy.create_actor().select_action(observation, mask)
        start = self.game.action_space(self.game.agent_selection).start
        return int(best_moves[0] if action is None else action - start)


def create_tree_player(name: str, game: Any) -> TreePlayer:
    """Return the player "minimax:DEPTH" or "mcts:SIMULATIONS" for the AEC env `game`."""
    check_discrete_actions(game, name)
    algorithm, _, text = name.partition(":")
    count = int(text) if text.strip().isdecimal() else text
    if algorithm == "minimax":
        return MinimaxPlayer(validate_search_size("minimax's depth", count, MAX_DEPTH))
    return MctsPlayer(validate_search_size("mcts's simulation count", count, MAX_SIMULATIONS))


def validate_search_size(label: str, value: Any, maximum: int) -> int:
    size = validate_integer(label, value, minimum=1)
    if size > maximum:
        raise NeatGymError(f"{label} must be at most {maximum:,}, not {size:,}.")
    return size


def check_discrete_actions(game: Any, label: str) -> None:
    """Raise `NeatGymError`, naming the feature `label`, unless all actions are `Discrete`."""
    for space in map(game.action_space, game.possible_agents):
        if not isinstance(space, gym.spaces.Discrete):
            raise NeatGymError(f"{label} needs a game with Discrete actions, not {space}.")


def _create_nan_error() -> NeatGymError:
    return NeatGymError("A search has met a reward or a score of NaN. Keep the rewards finite.")


def _find_best_moves(search: MinimaxSearch) -> np.ndarray:
    if np.isnan(search.root_values).any():
        raise _create_nan_error()
    return np.flatnonzero(search.root_values >= search.root_values.max() - _TIE_TOLERANCE)
