"""The kernel in which a value network plays a `CompiledGame`, and records its moves.

It keeps one match in each SIMD lane, so that the network's layers are matrix products.
"""

from typing import Any, NamedTuple

import numpy as np

from neat_gym.envs.compiled.state_buffer import (
    END_FLAGS_WORD,
    OBSERVATION_WORD,
    PLAYER_WORD,
    REWARD_WORD,
)
from neat_gym.games.compiled.matches import (
    RULES_ERROR,
    GameSpec,
    MatchBuffers,
    PlayerNetworks,
    apply_move,
    get_mask,
    observe_afterstate,
    read_view,
    reset_buffers,
    sample_legal_move,
    sample_uniform,
    select_opponent_move,
)
from neat_gym.hybrid.values.kernels import ScoreBuffers, compute_scores
from neat_gym.hybrid.values.targets import NO_OUTPUT, NO_SUCCESSOR, Moves
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, view_rows
from neat_gym.policy.kernel_tables import KernelTables, encode_observation

NO_FAILURE = -1
_NONE = -1

LANE_DTYPE = np.dtype(
    [
        ("seed", np.int64),  # Of the lane's match.
        ("row", np.int64),  # Of the match's latest move in `Moves`.
        ("is_running", np.bool_),
        ("is_deciding", np.bool_),  # Whether the network is to move.
        ("random_move", np.int64),  # The move that it makes if it explores.
        ("best_move", np.int64),
        ("candidate", np.int64),  # The move whose afterstate is in the lane.
        ("total_return", np.float64),  # Of the seat `seed % player_count`, in all its matches.
    ],
    align=True,
)


class Explorer(NamedTuple):
    """The value network as a player."""

    weights: np.ndarray
    tables: KernelTables
    epsilon: float
    takes_all_seats: bool
    """If False, it takes the seat `seed % player_count` of each match."""


class LaneBuffers(NamedTuple):
    """The working memory of one call."""

    lanes: np.ndarray
    """(LANES,) of `LANE_DTYPE`, initially zeros."""
    matches: MatchBuffers
    """Its `states`, `values` and `log` have a leading axis of lanes."""
    network: ScoreBuffers
    moments: np.ndarray
    """Unused, but required by the opponent's encoder."""


@kernel
def record_matches(
    start: Any,
    advance: Any,
    observe: Any,
    game: GameSpec,
    explorer: Explorer,
    opponent: PlayerNetworks,
    first_seed: int,
    min_move_count: int,
    max_match_moves: int,
    buffers: LaneBuffers,
    out: Moves,
) -> tuple[int, int]:
    """Start matches until `out` has `min_move_count` moves, and finish them.

    `out` needs `LANES * max_match_moves` further rows.

    Returns:
        The number of moves, and the lane in which the rules failed or `NO_FAILURE`.
    """
    lanes = buffers.lanes
    move_count = 0
    next_seed = first_seed
    while True:
        first_row = move_count
        for index in range(LANES):
            lane = lanes[index]
            match = _get_match(buffers, index)
            lane["is_deciding"] = False
            if not lane["is_running"]:
                if first_row >= min_move_count:
                    continue
                lane["seed"] = next_seed
                lane["row"] = _NONE
                lane["is_running"] = True
                next_seed += 1
                reset_buffers(game, match, lane["seed"])
                if start(np.int64(match.states.ctypes.data)):
                    return move_count, index
            if not _begin_move(game, explorer, lane, match, move_count, out):
                return move_count, index
            move_count += 1
        if move_count == first_row:
            return move_count, NO_FAILURE

        if game.view_indices.size:
            failed_lane = _score_afterstates(advance, observe, game, explorer, buffers, out)
        else:
            failed_lane = _score_actions(observe, game, explorer, buffers, out)
        if failed_lane != NO_FAILURE:
            return move_count, failed_lane

        for index in range(LANES):
            lane = lanes[index]
            if not lane["is_running"]:
                continue
            match = _get_match(buffers, index)
            if lane["is_deciding"]:
                move = _finish_decision(game, lane, out)
            else:
                move = select_opponent_move(
                    advance, observe, game, opponent, match, buffers.moments, lane["seed"]
                )
            if move == RULES_ERROR or apply_move(advance, game, match, move):
                return move_count, index
            for player in range(game.player_count):
                out.rewards[lane["row"], player] = match.float_states[0, REWARD_WORD + player]
            lane["total_return"] += out.rewards[lane["row"], lane["seed"] % game.player_count]
            is_over = match.states[0, END_FLAGS_WORD] or match.log[0] == max_match_moves
            lane["is_running"] = not is_over


@helper
def _get_match(buffers: LaneBuffers, index: int) -> MatchBuffers:
    matches = buffers.matches
    return MatchBuffers(
        matches.states[index],
        matches.float_states[index],
        matches.values[index],
        matches.afterstates,
        matches.scores,
        matches.log[index],
        matches.move_cache,
    )


@helper
def _begin_move(
    game: GameSpec, explorer: Explorer, lane: Any, match: MatchBuffers, row: int, out: Moves
) -> bool:
    """Append `row` to the match in `lane`. Return whether its player and its mask are valid."""
    seat = match.states[0, PLAYER_WORD]
    if lane["row"] != _NONE:
        out.successors[lane["row"]] = row
    out.successors[row] = NO_SUCCESSOR
    out.seats[row] = seat
    out.outputs[row] = NO_OUTPUT
    out.best_scores[row] = -np.inf
    lane["row"] = row
    lane["is_deciding"] = explorer.takes_all_seats or seat == lane["seed"] % game.player_count
    counter = 2 * match.log[0]
    legal_move = sample_legal_move(get_mask(game, match), sample_uniform(lane["seed"], counter + 1))
    explores = sample_uniform(lane["seed"], counter) < explorer.epsilon
    lane["random_move"] = legal_move if explores else _NONE
    lane["best_move"] = legal_move
    lane["candidate"] = _NONE
    return 0 <= seat < game.player_count and legal_move != RULES_ERROR


@helper
def _finish_decision(game: GameSpec, lane: Any, out: Moves) -> int:
    move = lane["best_move"] if lane["random_move"] == _NONE else lane["random_move"]
    out.outputs[lane["row"]] = 0 if game.view_indices.size else move
    out.is_greedy[lane["row"]] = move == lane["best_move"]
    return move


@helper
def _compare_move(lane: Any, move: int, score: float, out: Moves) -> None:
    if score > out.best_scores[lane["row"]]:
        out.best_scores[lane["row"]] = score
        lane["best_move"] = move


@helper
def _record_inputs(inputs: np.ndarray, lane_index: int, out: np.ndarray) -> None:
    for view in range(np.uint64(out.shape[0])):
        for index in range(np.uint64(out.shape[1])):
            out[view, index] = inputs[view, index, np.uint64(lane_index)]


@kernel
def _score_actions(
    observe: Any, game: GameSpec, explorer: Explorer, buffers: LaneBuffers, out: Moves
) -> int:
    """Find each deciding lane's best move by the network's outputs. Return any failed lane."""
    network = buffers.network
    tables = explorer.tables
    for index in range(LANES):
        if buffers.lanes[index]["is_deciding"]:
            match = _get_match(buffers, index)
            if observe(np.int64(match.states.ctypes.data)):
                return index
            observation = match.float_states[0, OBSERVATION_WORD:]
            inputs = network.inputs[0, :, index]
            encode_observation(
                observation, tables.categories, tables.statistics, inputs, None, False
            )
    compute_scores(explorer.weights, network)
    for index in range(LANES):
        lane = buffers.lanes[index]
        if lane["is_deciding"]:
            _record_inputs(network.inputs, index, out.inputs[lane["row"]])
            mask = get_mask(game, _get_match(buffers, index))
            for move in range(len(mask)):
                if mask[move]:
                    _compare_move(lane, move, network.scores[move, index], out)
    return NO_FAILURE


@kernel
def _score_afterstates(
    advance: Any, observe: Any, game: GameSpec, explorer: Explorer, buffers: LaneBuffers, out: Moves
) -> int:
    """Do as `_score_actions`, in rounds that score each lane's next legal move."""
    network = buffers.network
    while True:
        has_candidate = False
        for index in range(LANES):
            lane = buffers.lanes[index]
            if not lane["is_deciding"]:
                continue
            match = _get_match(buffers, index)
            mask = get_mask(game, match)
            lane["candidate"] += 1
            while lane["candidate"] < len(mask) and not mask[lane["candidate"]]:
                lane["candidate"] += 1
            if lane["candidate"] < len(mask):
                has_candidate = True
                if observe_afterstate(advance, observe, game, match, lane["candidate"], index):
                    return index
        if not has_candidate:
            return NO_FAILURE

        for view in range(len(network.inputs)):
            read_view(game, buffers.matches.afterstates, view, view_rows(network.inputs[view]))
        compute_scores(explorer.weights, network)
        for index in range(LANES):
            lane = buffers.lanes[index]
            move = lane["candidate"]
            if lane["is_deciding"] and move < game.action_count:
                _compare_move(lane, move, network.scores[0, index], out)
                explores = lane["random_move"] != _NONE
                if move == (lane["random_move"] if explores else lane["best_move"]):
                    _record_inputs(network.inputs, index, out.inputs[lane["row"]])
