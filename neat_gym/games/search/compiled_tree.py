"""A `GameTree` of the state buffers of a `CompiledGame`, and the kernels that search it."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, get_protocol_members
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium.spaces import Discrete
from numba import types
from numba.extending import overload_method

from neat_gym.config import Config
from neat_gym.envs.compiled.faults import PythonRequiredError
from neat_gym.envs.compiled.game import CompiledGameEnv
from neat_gym.envs.compiled.rng import RNG_WORD_COUNT
from neat_gym.envs.compiled.state_buffer import END_FLAGS_WORD, PLAYER_WORD, REWARD_WORD
from neat_gym.games.compiled.backend import pack_networks
from neat_gym.games.compiled.matches import (
    GameSpec,
    MatchBuffers,
    PlayerNetworks,
    compute_best_score,
    get_action_word,
    get_mask,
    hash_words,
)
from neat_gym.games.compiled.rules import CompiledRules, start_rules
from neat_gym.games.search.mcts import MAX_SIMULATION_MOVES, MctsSearch, run_mcts
from neat_gym.games.search.minimax import MinimaxSearch, run_minimax
from neat_gym.games.search.tree import GameTree
from neat_gym.nn.jit import helper, kernel
from neat_gym.policy.policy import Policy, create_state_for_spec
from neat_gym.policy.spaces import to_space_spec
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.backends.compiled_factories import RULES_CHECK_STEPS

_rules_by_game: WeakKeyDictionary[CompiledGameEnv, CompiledRules | None] = WeakKeyDictionary()


class CompiledTree(NamedTuple):
    """The methods are those of `GameTree`, and run only in kernels."""

    game: GameSpec
    buffers: MatchBuffers
    """Its `states` have a row for each slot, and one more in which afterstates are tried."""
    networks: PlayerNetworks
    has_network: bool
    moments: np.ndarray
    has_failed: np.ndarray
    """One flag, which is set if the rules raise an exception or allow no move."""
    advance: Any
    observe: Any

    def copy_state(self, source: int, target: int, rng_state: np.ndarray) -> None:
        states = self.buffers.states
        for word in range(np.uint64(states.shape[1])):
            states[target, word] = states[source, word]
        for word in range(RNG_WORD_COUNT):
            states[target, word] = rng_state[word]

    def make_move(self, slot: int, move: int) -> bool:
        state = self.buffers.states[slot]
        previous_rng_words = state[0], state[RNG_WORD_COUNT - 1]
        state[get_action_word(self.game)] = move
        has_raised = self.advance(np.int64(state.ctypes.data))
        has_next_move = 0 <= state[PLAYER_WORD] < self.game.player_count and np.any(
            self.get_mask(slot)
        )
        if has_raised or not (has_next_move or state[END_FLAGS_WORD]):
            self.has_failed[0] = True
        return previous_rng_words != (state[0], state[RNG_WORD_COUNT - 1])

    def get_player(self, slot: int) -> int:
        return self.buffers.states[slot, PLAYER_WORD]

    def is_over(self, slot: int) -> bool:
        return self.has_failed[0] or self.buffers.states[slot, END_FLAGS_WORD] != 0

    def get_mask(self, slot: int) -> np.ndarray:
        return get_mask(self.game, _view_slot(self.buffers, slot))

    def get_rewards(self, slot: int) -> np.ndarray:
        return self.buffers.float_states[slot, REWARD_WORD : REWARD_WORD + self.game.player_count]

    def hash_state(self, slot: int) -> int:
        words = self.buffers.states[slot, RNG_WORD_COUNT:]
        return hash_words(0, words, len(words))

    def score_state(self, slot: int) -> float:
        if not self.has_network:
            return 0.0
        buffers = _view_slot(self.buffers, slot)
        score = compute_best_score(
            self.advance, self.observe, self.game, self.networks, buffers, self.moments
        )
        if np.isnan(score):
            self.has_failed[0] = True
        return score


@helper
def _view_slot(buffers: MatchBuffers, slot: int) -> MatchBuffers:
    """Return the buffers of a match whose state is in `slot`."""
    return MatchBuffers(
        buffers.states[slot:],
        buffers.float_states[slot:],
        buffers.values,
        buffers.afterstates,
        buffers.scores,
        buffers.log,
        buffers.move_cache[:0],  # A cached move has no score.
    )


@kernel
def _run_compiled_minimax(tree: CompiledTree, search: MinimaxSearch) -> None:
    run_minimax(tree, search)


@kernel
def _run_compiled_mcts(tree: CompiledTree, search: MctsSearch, rng: np.random.Generator) -> None:
    run_mcts(tree, search, rng)


COMPILED_ALGORITHMS: dict[Callable[..., None], Callable[..., None]] = {
    run_minimax: _run_compiled_minimax,
    run_mcts: _run_compiled_mcts,
}


def create_compiled_tree(game: Any, policy: Policy | None, slot_count: int) -> CompiledTree | None:
    """Return a tree of the current position, or None unless `game` compiles faithfully.

    `game` is any AEC env, and `policy` scores the leaves.
    """
    if type(game) is not CompiledGameEnv:
        return None
    if game not in _rules_by_game:
        _rules_by_game[game] = _compile_and_verify(game)
    rules = _rules_by_game[game]
    if rules is None:
        return None
    spec = rules.create_game_spec(horizon=0)
    leaf_policy = policy or _create_placeholder_policy()
    networks = pack_networks(leaf_policy.networks, leaf_policy.spec)
    states = np.tile(rules.pack_position(game.rules), (slot_count + 1, 1))
    buffers = MatchBuffers.allocate(spec, [networks], max_moves=0)
    buffers = buffers._replace(states=states, float_states=states.view(float))
    get_mask(spec, buffers)[:] = game.infos[game.agent_selection]["action_mask"]
    _, advance, observe = rules.entry_points
    return CompiledTree(
        game=spec,
        buffers=buffers,
        networks=networks,
        has_network=policy is not None,
        moments=np.zeros_like(networks.tables.statistics),
        has_failed=np.zeros(1, bool),
        advance=advance,
        observe=observe,
    )


def _compile_and_verify(game: CompiledGameEnv) -> CompiledRules | None:
    try:
        rules = CompiledRules(game, start_rules(game))
        verifier = rules.create_verifier()
    except PythonRequiredError:
        return None
    verifier.play_random_matches(RULES_CHECK_STEPS, MAX_SIMULATION_MOVES)
    return None if verifier.difference else rules


@cache
def _create_placeholder_policy() -> Policy:
    """Return a policy that never runs, and only gives a tree's fields their types."""
    space = to_space_spec(Discrete(1), "action")
    spec = PolicySpec(space, space, unit_range=False, mean=np.zeros(1), scale=np.ones(1))
    return Policy(create_state_for_spec(spec, Config(), seed=0).genomes.copy_genome(0), spec)


def _register_method(name: str) -> None:
    """Let kernels call the method `name` of a `CompiledTree`."""

    @overload_method(
        types.BaseNamedTuple, name, inline="always", strict=False, jit_options={"_nrt": True}
    )
    def select_implementation(tree: Any, slot: Any, first: Any = None, second: Any = None) -> Any:
        return getattr(CompiledTree, name) if tree.instance_class is CompiledTree else None


for _name in get_protocol_members(GameTree):
    _register_method(_name)
