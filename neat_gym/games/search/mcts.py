"""Monte Carlo tree search: UCT (Kocsis and Szepesvari, 2006), with one random playout per node."""

from typing import NamedTuple

import numpy as np

from neat_gym.envs.compiled.rng import RNG_WORD_COUNT
from neat_gym.games.compiled.matches import sample_legal_move
from neat_gym.games.search.tree import ROOT, GameTree
from neat_gym.nn.jit import helper

EXPLORATION = 1.4
"""UCT's constant, in units of the largest return that the search has seen."""
MAX_SIMULATION_MOVES = 1000
_SLOT = 1
_NO_NODE = 0
"""The root is nobody's child or sibling, so its index can mark an absence."""


class MctsSearch(NamedTuple):
    """The nodes of a search, in which node 0 is the root, and its working memory."""

    visits: np.ndarray
    """(nodes, actions). The result is in row 0."""
    totals: np.ndarray
    """(nodes, actions): the sum of the mover's returns from that move on."""
    children: np.ndarray
    """(nodes, actions): the node of one outcome of the move."""
    siblings: np.ndarray
    """(nodes,): the node of another outcome of the same move."""
    hashes: np.ndarray
    """(nodes,): the hash of the node's outcome, or 0 after a move with no random event."""
    path: np.ndarray
    """(moves, 3): the node, the move and the mover of each step through the tree."""
    baselines: np.ndarray
    """(moves,): the mover's return before that step."""
    returns: np.ndarray
    """(players,), in the current simulation."""
    rng_state: np.ndarray

    @classmethod
    def allocate(cls, simulation_count: int, action_count: int, player_count: int) -> MctsSearch:
        shape = simulation_count + 1, action_count
        return cls(
            visits=np.zeros(shape, np.int32),
            totals=np.zeros(shape),
            children=np.zeros(shape, np.int32),
            siblings=np.zeros(simulation_count + 1, np.int32),
            hashes=np.zeros(simulation_count + 1, np.int64),
            path=np.zeros((MAX_SIMULATION_MOVES, 3), np.int64),
            baselines=np.zeros(MAX_SIMULATION_MOVES),
            returns=np.zeros(player_count),
            rng_state=np.zeros(RNG_WORD_COUNT, np.int64),
        )


@helper
def run_mcts(tree: GameTree, search: MctsSearch, rng: np.random.Generator) -> None:
    """Run one simulation for each node of `search` but the root."""
    max_abs_return = 0.0
    for new_node in range(1, len(search.visits)):
        for word in range(RNG_WORD_COUNT - 1):
            search.rng_state[word] = int(rng.random() * 2.0**53) | 1
        tree.copy_state(ROOT, _SLOT, search.rng_state)
        for player in range(len(search.returns)):
            search.returns[player] = 0.0

        path_length = _descend_tree(tree, search, new_node, EXPLORATION * max_abs_return, rng)
        for _ in range(path_length, MAX_SIMULATION_MOVES):
            if tree.is_over(_SLOT):
                break
            _play_move(tree, search, sample_legal_move(tree.get_mask(_SLOT), rng.random()))

        for step in range(path_length):
            node = search.path[step, 0]
            move = search.path[step, 1]
            later_return = search.returns[search.path[step, 2]] - search.baselines[step]
            search.visits[node, move] += 1
            search.totals[node, move] += later_return
            max_abs_return = max(max_abs_return, abs(later_return))


@helper
def _descend_tree(
    tree: GameTree, search: MctsSearch, new_node: int, exploration: float, rng: np.random.Generator
) -> int:
    """Play from the root until the match ends or `new_node` is added. Return the move count."""
    node = 0
    for step in range(MAX_SIMULATION_MOVES):
        if node == new_node or tree.is_over(_SLOT):
            return step
        move = _select_move(search, node, tree.get_mask(_SLOT), exploration, rng)
        mover = tree.get_player(_SLOT)
        search.path[step, 0] = node
        search.path[step, 1] = move
        search.path[step, 2] = mover
        search.baselines[step] = search.returns[mover]
        outcome_hash = tree.hash_state(_SLOT) if _play_move(tree, search, move) else 0

        child = search.children[node, move]
        while child != _NO_NODE and search.hashes[child] != outcome_hash:
            child = search.siblings[child]
        if child == _NO_NODE:
            child = new_node
            search.hashes[child] = outcome_hash
            search.siblings[child] = search.children[node, move]
            search.children[node, move] = child
        node = child
    return MAX_SIMULATION_MOVES


@helper
def _select_move(
    search: MctsSearch, node: int, mask: np.ndarray, exploration: float, rng: np.random.Generator
) -> int:
    """Return a random legal move among those with the highest bound and the fewest visits."""
    log_visits = np.log(max(1, np.sum(search.visits[node])))
    best_key = (-np.inf, 0.0)
    best_move = -1
    for move in range(len(mask)):
        if not mask[move]:
            continue
        visits = search.visits[node, move]
        bound = np.inf
        if visits:
            bound = search.totals[node, move] / visits + exploration * np.sqrt(log_visits / visits)
        key = (bound, rng.random() - visits)
        if best_move < 0 or key > best_key:
            best_key = key
            best_move = move
    return best_move


@helper
def _play_move(tree: GameTree, search: MctsSearch, move: int) -> bool:
    has_drawn = tree.make_move(_SLOT, move)
    rewards = tree.get_rewards(_SLOT)
    for player in range(len(rewards)):
        search.returns[player] += rewards[player]
    return has_drawn
