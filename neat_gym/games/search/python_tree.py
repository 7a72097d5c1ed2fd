"""A `GameTree` of copies of a PettingZoo env."""

import copy
import random
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.utils import EzPickle

from neat_gym.envs.compiled.game import CompiledGameEnv
from neat_gym.envs.compiled.rng import unpack_rng_state
from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.envs.multiagent.aec import ReturnTracker
from neat_gym.envs.multiagent.single_agent import read_turn
from neat_gym.errors import NeatGymError
from neat_gym.games.search.tree import ROOT

type ScoreFunction = Callable[[Any, Any], float]
"""Maps an observation and its action mask to the score of the best move."""

_GENERATOR_TYPES = np.random.Generator, np.random.RandomState, random.Random


class _State(NamedTuple):
    game: Any
    tracker: ReturnTracker
    generators: list[Any]
    rewards: np.ndarray


class PythonTree:
    """Searches the current position of the AEC env `game`, which it never changes.

    The methods are those of `GameTree`. All players' actions must be `Discrete`.
    """

    def __init__(self, game: Any, score_position: ScoreFunction | None = None) -> None:
        self._agents = list(game.possible_agents)
        self._score_position = score_position
        root = _State(game, ReturnTracker(game), [], np.zeros(len(self._agents)))
        self._states = {ROOT: root}

    def copy_state(self, source: int, target: int, rng_state: np.ndarray) -> None:
        state = self._states[source]
        try:
            game, tracker, generators = _copy_game(state.game, state.tracker)
        except (TypeError, copy.Error) as error:
            raise create_copy_error(state.game, str(error)) from error
        for index, generator in enumerate(generators):
            _seed_generator(generator, rng_state, index)
        self._states[target] = _State(game, tracker, generators, state.rewards.copy())

    def make_move(self, slot: int, move: int) -> bool:
        game, tracker, generators, rewards = self._states[slot]
        previous_returns = [tracker.returns[agent] for agent in self._agents]
        previous_generators = list(map(_get_generator_state, generators))
        tracker.step(game.action_space(game.agent_selection).start + move)
        while game.agents and _has_finished(game, game.agent_selection):
            tracker.step(None)
        rewards[:] = [tracker.returns[agent] for agent in self._agents]
        rewards -= previous_returns
        return list(map(_get_generator_state, generators)) != previous_generators

    def get_player(self, slot: int) -> int:
        return self._agents.index(self._states[slot].game.agent_selection)

    def is_over(self, slot: int) -> bool:
        return not self._states[slot].game.agents

    def get_mask(self, slot: int) -> np.ndarray:
        return read_turn(self._states[slot].game)[1]

    def get_rewards(self, slot: int) -> np.ndarray:
        return self._states[slot].rewards

    def hash_state(self, slot: int) -> int:
        game, _, _, rewards = self._states[slot]
        observations = [game.observe(agent) for agent in game.agents]
        return hash(compute_fingerprint([observations, rewards, game.agent_selection]))

    def score_state(self, slot: int) -> float:
        if self._score_position is None:
            return 0.0
        return self._score_position(*read_turn(self._states[slot].game))


def create_copy_error(game: Any, reason: str) -> NeatGymError:
    return NeatGymError(
        f"A search must copy the state of {game}, and cannot: {reason}. Keep the state in "
        "attributes that copy.deepcopy supports, or use another opponent."
    )


def _has_finished(game: Any, agent: Any) -> bool:
    return game.terminations[agent] or game.truncations[agent]


def _copy_game(game: Any, tracker: ReturnTracker) -> tuple[Any, ReturnTracker, list[Any]]:
    """Return a copy of `game` that does not render, its tracker, and its random generators."""
    layers = list(_iter_layers(game))
    memo: dict[int, Any] = {}
    for layer in layers:
        memo |= {id(value): value for value in vars(layer).values() if _is_shared(value)}
        if isinstance(layer, CompiledGameEnv):
            memo[id(layer.rules)] = layer.rules.copy_current_state()
    # `deepcopy` would construct these anew, and so lose the position.
    reconstructed_layers = [layer for layer in layers if isinstance(layer, EzPickle)]
    memo |= {id(layer): object.__new__(type(layer)) for layer in reconstructed_layers}
    for layer in reconstructed_layers:
        vars(memo[id(layer)]).update(copy.deepcopy(vars(layer), memo))
    game, tracker = copy.deepcopy((game, tracker), memo)
    game.unwrapped.render_mode = None
    return game, tracker, [value for value in memo.values() if isinstance(value, _GENERATOR_TYPES)]


def _iter_layers(game: Any) -> Iterator[Any]:
    """Yield `game`, and each env that it wraps."""
    while hasattr(game, "__dict__"):
        yield game
        game = vars(game).get("env", vars(game).get("aec_env"))


def _is_shared(value: Any) -> bool:
    """Return whether `value` holds spaces or a window, which are not part of the state."""
    if isinstance(value, dict) and value:
        return all(isinstance(item, gym.Space) for item in value.values())
    return isinstance(value, gym.Space) or type(value).__module__.startswith("pygame")


def _seed_generator(generator: Any, rng_state: np.ndarray, index: int) -> None:
    """Seed the game's generator number `index`. A first PCG64 gets `rng_state` itself."""
    seed = (int(rng_state[0]) + index) % 2**32
    if not isinstance(generator, np.random.Generator):
        generator.seed(seed)
    elif index == 0 and type(generator.bit_generator) is np.random.PCG64:
        packed_state: Any = unpack_rng_state(rng_state).bit_generator.state
        generator.bit_generator.state = packed_state
    else:
        generator.bit_generator.state = type(generator.bit_generator)(seed).state


def _get_generator_state(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return compute_fingerprint(generator.bit_generator.state)
    return compute_fingerprint(generator.__getstate__())
