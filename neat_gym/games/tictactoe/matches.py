"""Compiled tic-tac-toe: a network's move table, sampled matches, and exact evaluation.

A network is deterministic, so it is first converted to a move table, which has a bit mask of the
chosen cell for every position. Matches and the exact evaluation then need only table lookups.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np

from neat_gym.games.tictactoe.players import TablePlayer
from neat_gym.games.tictactoe.rules import (
    CELL_BITS,
    CELL_COUNT,
    MAX_PLAYER_MOVES,
    PositionTable,
    get_position_table,
)
from neat_gym.nn.batch import NetworkBatch
from neat_gym.nn.jit import kernel
from neat_gym.nn.lanes import LANES, allocate_lanes
from neat_gym.policy.afterstate_actor import (
    TIE_TOLERANCE,
    compute_board_keys,
    get_board_symmetries,
    score_views,
    tile_board_views,
)
from neat_gym.rollout.backends.base import KernelBackend
from neat_gym.rollout.players import NetworkPlayer
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.runner import EnvRunner

_MASK_HAS_CELL = (np.arange(2**CELL_COUNT)[:, None] & CELL_BITS) > 0
_MASK_SIZES = _MASK_HAS_CELL.sum(axis=1).astype(np.uint8)
"""The number of cells in each bit mask."""
_MASK_CELLS = np.argsort(~_MASK_HAS_CELL, axis=1, kind="stable").astype(np.uint8)
"""(masks, cells): the indices of the cells in each bit mask, followed by the other cells."""

_EPSILON_SAMPLE, _CELL_SAMPLE = range(2)
_PLAYER_TO_MOVE, _OPPONENT_TO_MOVE = range(2)
_LOSING_LINES, _WIN_RATE, _LOSS_RATE = range(3)


class TicTacToeBackend(KernelBackend):
    """Plays networks against `TablePlayer`s and `NetworkPlayer`s by table lookups."""

    has_independent_episodes = False  # The first seed generates the samples for all matches.

    def __init__(self, runner: EnvRunner) -> None:
        super().__init__(runner.budget)
        self._threads = runner.threads

    def run_kernel(self, request: RolloutRequest) -> RolloutResult:
        result = RolloutResult.allocate(request)
        opponents = [_to_table_player(opponent) for opponent in request.opponents]
        opponent_tables = np.array([opponent.move_table for opponent in opponents])
        epsilons = np.array([opponent.epsilon for opponent in opponents])
        match_count = len(request.seeds)
        rng = np.random.default_rng(request.seeds[0])
        uniform_samples = rng.random((match_count, MAX_PLAYER_MOVES, 2), np.float32)

        def run_chunks(chunks: Iterator[slice]) -> None:
            for chunk in chunks:
                _play_matches(
                    table=get_position_table(),
                    move_tables=compute_move_tables(request.networks, chunk),
                    opponent_tables=opponent_tables,
                    epsilons=epsilons,
                    uniform_samples=uniform_samples,
                    returns=result.cutoff_returns[chunk],
                    lengths=result.lengths[chunk],
                )

        cost_per_network = 10 * match_count + 30_000  # The constant is for the move table.
        self._threads.run_chunks(run_chunks, len(request.networks), cost_per_network)
        return result


class ExactRecord(NamedTuple):
    """A player's exact results against one opponent, over both seats."""

    losing_lines: float
    """The number of move sequences that end in a loss."""
    win_rate: float
    loss_rate: float


def compute_exact_record(move_table: np.ndarray, opponent: TablePlayer) -> ExactRecord:
    """Evaluate `move_table` (positions,) against every move sequence that `opponent` can play."""
    records = np.zeros((len(move_table), 2, len(ExactRecord._fields)))
    _fill_records(get_position_table(), move_table, opponent.move_table, records=records)
    losing_lines, win_rate_sum, loss_rate_sum = records[0].sum(axis=0).tolist()
    return ExactRecord(losing_lines, win_rate_sum / 2, loss_rate_sum / 2)


def compute_move_tables(networks: NetworkBatch, chunk: slice = slice(0, 1)) -> np.ndarray:
    """Return the move that `predict` gives in every position, for the networks in `chunk`.

    The result has shape (networks, positions). An entry is a bit mask of one cell, or 0 if the
    score of any legal move is not finite.
    """
    class_views, board_classes = _get_symmetry_classes()
    starts = networks.starts[chunk.start : chunk.stop + 1]
    move_tables = np.zeros((len(starts) - 1, len(board_classes)), np.uint16)
    _fill_move_tables(
        nodes=networks.nodes,
        starts=starts,
        edges=networks.edges,
        table=get_position_table(),
        class_views=class_views,
        board_classes=board_classes,
        values=allocate_lanes(networks.n_slots),
        class_scores=allocate_lanes(len(class_views)),
        move_tables=move_tables,
    )
    return move_tables


def _to_table_player(player: NetworkPlayer | TablePlayer) -> TablePlayer:
    if isinstance(player, TablePlayer):
        return player
    return TablePlayer(compute_move_tables(player.policy.networks)[0], player.random_moves)


@cache
def _get_symmetry_classes() -> tuple[np.ndarray, np.ndarray]:
    """Return the tiled views of the 765 boards up to symmetry, and the class of each position."""
    afterstates = -get_position_table().boards  # As the player that has just moved sees them.
    symmetries = get_board_symmetries(CELL_COUNT)
    canonical_keys = compute_board_keys(afterstates[:, symmetries]).min(axis=1)
    _, representatives, board_classes = np.unique(
        canonical_keys, return_index=True, return_inverse=True
    )
    return tile_board_views(afterstates[representatives]), board_classes.astype(np.uint16)


@kernel
def _fill_move_tables(
    nodes: np.ndarray,
    starts: np.ndarray,
    edges: np.ndarray,
    table: PositionTable,
    class_views: np.ndarray,
    board_classes: np.ndarray,
    values: np.ndarray,
    class_scores: np.ndarray,
    move_tables: np.ndarray,
) -> None:
    """Fill `move_tables` (networks, positions). `values` and `class_scores` are work buffers."""
    for network in range(len(move_tables)):
        network_nodes = nodes[starts[network] : starts[network + 1]]
        score_views(network_nodes, edges, class_views, CELL_COUNT, values, class_scores)
        for position in range(len(board_classes)):
            legal_cells = table.legal_cells[position]
            best_score = -np.inf
            best_move = 0
            nan_flag = 0.0
            # In descending order, so that the lowest cell wins a tie.
            for index in range(_MASK_SIZES[legal_cells] - 1, -1, -1):
                cell = _MASK_CELLS[legal_cells, index]
                board_class = board_classes[table.successors[position, cell]]
                score = np.float64(class_scores[board_class // LANES, board_class % LANES])
                nan_flag += 0 * score
                best_score = max(best_score, score)
                best_move = best_move if score < best_score - TIE_TOLERANCE else 1 << cell
            move_tables[network, position] = best_move if nan_flag == 0 else 0


@kernel
def _play_matches(
    table: PositionTable,
    move_tables: np.ndarray,
    opponent_tables: np.ndarray,
    epsilons: np.ndarray,
    uniform_samples: np.ndarray,
    returns: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Fill `returns` (networks, matches, 1) and `lengths` (networks, matches).

    `uniform_samples` has shape (matches, moves, 2). The matches are divided between the opponents
    in equal blocks, and the network moves first in those with an even index.
    """
    match_count = len(uniform_samples)
    for network in range(len(move_tables)):
        for match in range(match_count):
            opponent = match * len(opponent_tables) // match_count
            is_network_turn = match % 2 == 0
            position = 0
            ply = 0
            while table.legal_cells[position]:
                move = ply >> 1
                cells = move_tables[network, position]
                if not is_network_turn:
                    cells = opponent_tables[opponent, position]
                    if (
                        not cells
                        or uniform_samples[match, move, _EPSILON_SAMPLE] < epsilons[opponent]
                    ):
                        cells = table.legal_cells[position]
                if not cells:  # The network's output is not finite.
                    break
                index = int(uniform_samples[match, move, _CELL_SAMPLE] * _MASK_SIZES[cells])
                position = table.successors[position, _MASK_CELLS[cells, index]]
                is_network_turn = not is_network_turn
                ply += 1
            lengths[network, match] = (ply + 1 - match % 2) // 2
            reward = table.is_lost[position] * (1 - 2 * is_network_turn)
            returns[network, match, 0] = np.nan if table.legal_cells[position] else reward


@kernel
def _fill_records(
    table: PositionTable, move_table: np.ndarray, opponent_table: np.ndarray, records: np.ndarray
) -> None:
    """Fill `records` (positions, side to move, `ExactRecord` fields) by backward induction."""
    for position in range(len(move_table) - 1, -1, -1):
        if table.is_lost[position]:
            records[position, _PLAYER_TO_MOVE, _LOSING_LINES] = 1
            records[position, _PLAYER_TO_MOVE, _LOSS_RATE] = 1
            records[position, _OPPONENT_TO_MOVE, _WIN_RATE] = 1
        if not table.legal_cells[position]:
            continue
        move = move_table[position]
        replies = opponent_table[position]
        reply_count = _MASK_SIZES[replies]
        for field in range(3):
            successor = table.successors[position, _MASK_CELLS[move, 0]]
            value = records[successor, _OPPONENT_TO_MOVE, field] if move else np.nan
            records[position, _PLAYER_TO_MOVE, field] = value
            # Losing lines are summed over the replies, and rates are averaged.
            divisor = 1 if field == _LOSING_LINES else reply_count
            for index in range(reply_count):
                successor = table.successors[position, _MASK_CELLS[replies, index]]
                value = records[successor, _PLAYER_TO_MOVE, field]
                records[position, _OPPONENT_TO_MOVE, field] += value / divisor
