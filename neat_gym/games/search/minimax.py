"""Depth-limited minimax with alpha-beta pruning, and an expectation over random events.

The player at the root maximizes its lead over the mean return of all players, and all others
minimize that. The recursion is unrolled into frames, since Numba cannot cache a recursive kernel.
"""

from typing import Any, NamedTuple

import numpy as np

from neat_gym.games.search.tree import OUTCOME_COUNT, ROOT, GameTree, get_outcome_rng_states
from neat_gym.nn.jit import helper

DISCOUNT = 0.999
"""Per move. With it, an earlier win and a later loss are better."""
_ROOT_MARGIN = 1e-9
"""Moves at the root that are within this of the best get exact values, so that ties are seen."""

_FRAME_DTYPE = np.dtype(
    [
        ("sign", np.float64),  # 1 if the root's player is to move, and -1 otherwise.
        ("lead", np.float64),  # The discounted rewards from the root to this state.
        ("alpha", np.float64),
        ("beta", np.float64),
        ("best_value", np.float64),  # Of the moves that are finished.
        ("move", np.int64),
        ("move_value", np.float64),  # The weighted sum over its finished outcomes.
        ("outcome", np.int64),
    ],
    align=True,
)


class MinimaxSearch(NamedTuple):
    """The parameters and the working memory of a search. The state at ply i is in slot i."""

    depth: int
    value_range: float
    score_slope: float
    """A leaf's value for the player to move is `value_range * tanh(score_slope * score)`."""
    rng_states: np.ndarray
    frames: np.ndarray
    probabilities: np.ndarray
    """(plies, outcomes), for the current move of each ply. A duplicate outcome has 0."""
    hashes: np.ndarray
    root_values: np.ndarray
    """The result: each legal move's value, or an upper bound if the move is not the best."""

    @classmethod
    def allocate(
        cls, depth: int, action_count: int, value_range: float = 0.0, score_slope: float = 0.0
    ) -> MinimaxSearch:
        return cls(
            depth=depth,
            value_range=value_range,
            score_slope=score_slope,
            rng_states=get_outcome_rng_states(),
            frames=np.zeros(depth, _FRAME_DTYPE),
            probabilities=np.zeros((depth, OUTCOME_COUNT)),
            hashes=np.zeros(OUTCOME_COUNT, np.int64),
            root_values=np.full(action_count, -np.inf),
        )


@helper
def run_minimax(tree: GameTree, search: MinimaxSearch) -> None:
    """Fill `search.root_values`."""
    root_player = tree.get_player(ROOT)
    ply = ROOT
    _open_frame(search.frames[ROOT], 1.0, 0.0, -np.inf, np.inf)
    while True:
        frame = search.frames[ply]
        if not _enter_next_child(tree, search, ply):
            if ply == ROOT:
                return
            ply -= 1
            _add_outcome_value(search, ply, frame["best_value"])
            continue

        child = ply + 1
        rewards = tree.get_rewards(child)
        lead = frame["lead"] + DISCOUNT**ply * (rewards[root_player] - np.mean(rewards))
        if tree.is_over(child):
            _add_outcome_value(search, ply, lead)
            continue
        sign = 1.0 if tree.get_player(child) == root_player else -1.0
        if child == search.depth:
            value = search.value_range * np.tanh(search.score_slope * tree.score_state(child))
            share = 1.0 if sign > 0 else -1 / (len(rewards) - 1)
            _add_outcome_value(search, ply, lead + DISCOUNT**child * share * value)
        elif search.probabilities[ply, frame["outcome"]] < 1:  # An expectation needs exact values.
            _open_frame(search.frames[child], sign, lead, -np.inf, np.inf)
            ply = child
        else:
            _open_frame(search.frames[child], sign, lead, frame["alpha"], frame["beta"])
            ply = child


@helper
def _open_frame(frame: Any, sign: float, lead: float, alpha: float, beta: float) -> None:
    frame["sign"] = sign
    frame["lead"] = lead
    frame["alpha"] = alpha
    frame["beta"] = beta
    frame["best_value"] = -sign * np.inf
    frame["move"] = -1
    frame["outcome"] = OUTCOME_COUNT


@helper
def _add_outcome_value(search: MinimaxSearch, ply: int, value: float) -> None:
    frame = search.frames[ply]
    frame["move_value"] += search.probabilities[ply, frame["outcome"]] * value


@helper
def _enter_next_child(tree: GameTree, search: MinimaxSearch, ply: int) -> bool:
    """Put the next outcome of this or a later move in the next slot. Return if there is one."""
    frame = search.frames[ply]
    for outcome in range(frame["outcome"] + 1, OUTCOME_COUNT):
        if search.probabilities[ply, outcome]:
            frame["outcome"] = outcome
            _play_outcome(tree, search, ply, outcome)
            return True
    if frame["move"] >= 0:
        _finish_move(search, ply)
    if frame["alpha"] >= frame["beta"]:
        return False
    mask = tree.get_mask(ply)
    for move in range(frame["move"] + 1, len(mask)):
        if mask[move]:
            frame["move"] = move
            frame["move_value"] = 0.0
            frame["outcome"] = 0
            _list_outcomes(tree, search, ply)
            return True
    return False


@helper
def _finish_move(search: MinimaxSearch, ply: int) -> None:
    frame = search.frames[ply]
    value = frame["move_value"]
    if ply == ROOT:
        search.root_values[frame["move"]] = value
        value -= _ROOT_MARGIN
    if frame["sign"] > 0:
        frame["best_value"] = max(frame["best_value"], value)
        frame["alpha"] = max(frame["alpha"], value)
    else:
        frame["best_value"] = min(frame["best_value"], value)
        frame["beta"] = min(frame["beta"], value)


@helper
def _play_outcome(tree: GameTree, search: MinimaxSearch, ply: int, outcome: int) -> bool:
    tree.copy_state(ply, ply + 1, search.rng_states[outcome])
    return tree.make_move(ply + 1, search.frames[ply]["move"])


@helper
def _list_outcomes(tree: GameTree, search: MinimaxSearch, ply: int) -> None:
    """Set the probabilities of the current move's outcomes, and play the first of them."""
    probabilities = search.probabilities[ply]
    for outcome in range(OUTCOME_COUNT):
        probabilities[outcome] = 0.0
    if not _play_outcome(tree, search, ply, 0):
        probabilities[0] = 1.0
        return
    for outcome in range(OUTCOME_COUNT):
        _play_outcome(tree, search, ply, outcome)
        search.hashes[outcome] = tree.hash_state(ply + 1)
        first_equal = 0
        while search.hashes[first_equal] != search.hashes[outcome]:
            first_equal += 1
        probabilities[first_equal] += 1
    for outcome in range(OUTCOME_COUNT):
        probabilities[outcome] /= OUTCOME_COUNT
    _play_outcome(tree, search, ply, 0)
