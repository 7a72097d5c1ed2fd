"""An actor for games that scores the afterstate of each legal move, and plays the best.

An afterstate has several views, such as its rotations, and its score is the sum of the network's
single output over those. Of the moves within `TIE_TOLERANCE` of the best, the first is played.

The two architectures differ only in the source of the views:

- "afterstates": the observation is a square board in row-major order, with +1 for the player's
  marks, -1 for the opponent's and 0 for empty cells. An action is the index of the cell to mark.
  The views are the board's 8 rotations and reflections.
- "positions": the env computes them. The observation's `POSITIONS_KEY` has the shape
  (moves, views, inputs).
"""

import math
from functools import cache
from typing import Any

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.nn.batch import NetworkBatch, forward
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, Lanes, allocate_lanes, view_rows
from neat_gym.policy.actor import Actor
from neat_gym.policy.masks import flatten_masks
from neat_gym.policy.spaces import Box, Choices, Group, SpaceSpec, get_flat_size
from neat_gym.policy.spec import PolicySpec

TIE_TOLERANCE = 1e-3
"""Larger than rounding errors, so that every export breaks ties as the kernels do."""
MAX_BOARD_SIDE = 6
POSITIONS_KEY = "positions"


class AfterstateActor(Actor):
    """Selects the move whose afterstate has the highest score. It has no hidden state."""

    output_names = ("score",)

    def __init__(self, networks: NetworkBatch, spec: PolicySpec) -> None:
        self._networks = networks
        self._spec = spec
        self._observes_board = is_board_architecture(spec)
        self._values = allocate_lanes(networks.n_slots)
        self.hidden_state = np.zeros(0, np.float32)
        self.moments = np.zeros((2, networks.n_inputs))
        self.start_episode(0)

    @staticmethod
    def count_inputs(spec: PolicySpec) -> int:
        if is_board_architecture(spec):
            return Actor.count_inputs(spec)
        return get_positions_shape(spec.observation_space)[2]

    @staticmethod
    def count_outputs(spec: PolicySpec) -> int:
        if is_board_architecture(spec):
            _check_board_spaces(spec)
        else:
            _check_position_spaces(spec)
        return 1

    @staticmethod
    def find_normalized_inputs(spec: PolicySpec) -> np.ndarray:
        """Return no input, since afterstates are scored without the normalizer."""
        return np.zeros(AfterstateActor.count_inputs(spec), bool)

    def start_episode(self, index: int) -> None:
        self._nodes = self._networks.get_nodes(index)
        # The inputs that `get_node_values` shows. A board starts empty.
        self._displayed_view = np.zeros(self._networks.n_inputs) if self._observes_board else None

    def select_action(self, observation: Any, mask: Any = None) -> Any:
        if self._observes_board:
            board = self._validate_board(observation, mask)
            displayed_views = compute_board_afterstates(board)
            tiles = tile_board_views(displayed_views)
            is_legal = board == 0 if mask is None else (board == 0) & (np.ravel(mask) != 0)
        else:
            positions = np.asarray(observation[POSITIONS_KEY], np.float32)
            views = self._spec.normalize_observations(positions)
            displayed_views = views[:, -1]
            tiles = _tile_views(views)
            is_legal = flatten_masks(mask, self._spec.action_space)[0] != 0
        scores = self._compute_scores(tiles)[: len(displayed_views)]
        move = _select_best_move(scores, is_legal)
        self._displayed_view = displayed_views[move]
        return np.int64(move) if np.isfinite(scores[is_legal]).all() else None

    def get_node_values(self) -> np.ndarray:
        """Return the node values for one view of the last selected move, for the network video."""
        if self._displayed_view is not None:
            self._compute_scores(_tile_views(self._displayed_view[None, None]))
        return self._values[:, 0]

    def _validate_board(self, observation: Any, mask: Any) -> np.ndarray:
        """Return `observation` as int8 cells, or raise `NeatGymError` if it is not a board."""
        board = np.asarray(observation)
        cell_count = self._networks.n_inputs
        mask_size = np.size(board if mask is None else mask)
        if not np.isin(board, (-1, 0, 1)).all() or mask_size != cell_count:
            raise NeatGymError(
                f"The board must have {cell_count} cells of +1, -1 or 0, and the mask {cell_count} "
                f"booleans. Got the values {np.unique(board).tolist()} and the size {mask_size}."
            )
        return board.astype(np.int8)

    def _compute_scores(self, tiles: np.ndarray) -> np.ndarray:
        scores = allocate_lanes(len(tiles))
        _score_tiles(self._nodes, self._networks.edges, tiles, self._values, scores)
        return scores.ravel()


def is_board_architecture(spec: PolicySpec) -> bool:
    """Return whether the actor derives the afterstates from a board, rather than observing them."""
    return spec.architecture == "afterstates"


def get_positions_shape(observation_space: SpaceSpec) -> tuple[int, ...]:
    """Return (moves, views, inputs), or raise `NeatGymError` if the space has no positions."""
    subspaces = dict(observation_space.items()) if isinstance(observation_space, Group) else {}
    positions = subspaces.get(POSITIONS_KEY)
    if not (isinstance(positions, Box) and len(positions.shape) == 3 and all(positions.shape)):
        raise NeatGymError(
            f"The observation needs a Box {POSITIONS_KEY!r} of (actions, views, inputs)."
        )
    return positions.shape


@cache
def get_board_symmetries(cell_count: int) -> np.ndarray:
    """Return the cell permutations of the rotations and reflections, of shape (8, cell_count)."""
    grid = np.arange(cell_count).reshape(-1, math.isqrt(cell_count))
    return np.array(
        [np.rot90(image, rotation).ravel() for image in (grid, grid.T) for rotation in range(4)]
    )


def compute_board_keys(boards: np.ndarray) -> np.ndarray:
    """Return a unique base-3 integer for each of `boards` (..., cells)."""
    return (boards.astype(np.int64) + 1) @ 3 ** np.arange(boards.shape[-1])


def compute_board_afterstates(boards: np.ndarray) -> np.ndarray:
    """Return `boards` (..., cells) with the player's mark in each cell: (..., moves, cells)."""
    return np.where(np.eye(boards.shape[-1], dtype=bool), np.int8(1), boards[..., None, :])


def tile_board_views(boards: np.ndarray) -> np.ndarray:
    """Return the 8 views of each of `boards` (boards, cells), as (tiles, views, cells, lanes).

    The views are sorted by key. Symmetric boards then add the same outputs in the same order, so
    their float32 scores are exactly equal.
    """
    views = boards[:, get_board_symmetries(boards.shape[1])]
    order = compute_board_keys(views).argsort(axis=1)
    return _tile_views(np.take_along_axis(views, order[:, :, None], axis=1))


@helper
def score_views(
    nodes: np.ndarray,
    edges: np.ndarray,
    tiles: np.ndarray,
    input_count: int,
    values: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Fill `scores` (tiles, lanes) from `tiles` (tiles, views, input_count, lanes).

    `values` holds the network's slots. A constant `input_count` lets the compiler unroll the copy.
    """
    view_count = tiles.shape[1]
    slots = view_rows(values)
    for tile in range(len(tiles)):
        score: Lanes = 0.0
        for view in range(tile * view_count, (tile + 1) * view_count):
            for index in range(input_count):
                slots[index] = view_rows(tiles)[view * input_count + index]
            forward(nodes, 0, len(nodes), edges, slots)
            score = score + slots[input_count]
        view_rows(scores)[tile] = score


@helper
def select_best_move(scores: np.ndarray, mask: np.ndarray) -> int:
    """Return the first move that `mask` allows and whose score ties with the best, or else 0."""
    best_score = -np.inf
    best_move = 0
    for move in range(len(mask) - 1, -1, -1):
        if mask[move]:
            best_score = max(best_score, np.float64(scores[move]))
            best_move = move if scores[move] >= best_score - TIE_TOLERANCE else best_move
    return best_move


@kernel
def _score_tiles(
    nodes: np.ndarray, edges: np.ndarray, tiles: np.ndarray, values: np.ndarray, scores: np.ndarray
) -> None:
    score_views(nodes, edges, tiles, tiles.shape[2], values, scores)


@kernel
def _select_best_move(scores: np.ndarray, mask: np.ndarray) -> int:
    """Wrap `select_best_move` in a kernel, since a `@helper` is compiled only inside one."""
    return select_best_move(scores, mask)


def _tile_views(views: np.ndarray) -> np.ndarray:
    """Give each move of `views` (moves, views, inputs) a lane: (tiles, views, inputs, lanes)."""
    moves = np.arange(len(views))
    tiles = allocate_lanes(math.ceil(len(views) / LANES), *views.shape[1:])
    tiles[moves // LANES, :, :, moves % LANES] = views
    return tiles


def _check_board_spaces(spec: PolicySpec) -> None:
    cell_count = get_flat_size(spec.action_space)
    is_square = cell_count in [side**2 for side in range(1, MAX_BOARD_SIDE + 1)]
    if not is_square or getattr(spec.observation_space, "shape", ()) != (cell_count,):
        raise NeatGymError(
            f"Afterstates need a square board of up to {MAX_BOARD_SIDE} by {MAX_BOARD_SIDE}. Make "
            "the observation a vector of its cells, and the action the index of a cell."
        )


def _check_position_spaces(spec: PolicySpec) -> None:
    move_count = get_positions_shape(spec.observation_space)[0]
    space = spec.action_space
    if not (isinstance(space, Choices) and space.sizes == (move_count,) and space.starts == (0,)):
        raise NeatGymError(
            f"With {move_count} positions, the action must be Discrete({move_count}), not {space}."
        )
