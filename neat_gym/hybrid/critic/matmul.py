"""The three matrix products of a dense layer, on float32 SIMD tiles.

Many updates run in one kernel call that never takes the GIL, which rules out NumPy's product.

A batch is split into groups of `LANES` samples. One group's values have the shape (units, LANES),
so they stay in the L1 cache, and everything that is computed per sample is elementwise. A layer's
weights have the shape (tiles * inputs, LANES): row `tile * inputs + input` holds the weights from
that input to the `LANES` units of that tile.
"""

import math

import numpy as np
from llvmlite.binding import get_host_cpu_features

from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, Lanes, Rows, load_scalar, store_scalar, view_rows

INPUT_ALIGNMENT = 8
"""A layer's input count is a multiple of this, and its unit count is a multiple of `LANES`."""
_HAS_AVX512 = bool(get_host_cpu_features().get("avx512f"))
_BLOCK_ROWS = 8 if _HAS_AVX512 else 4
"""The output rows that are accumulated in 8 registers at once. Results do not depend on it."""

type _Quad = tuple[Lanes, Lanes, Lanes, Lanes]
type _Block = tuple[_Quad, _Quad]
"""The sums of 8 output rows. Without AVX-512, the compiler eliminates the second half."""


def round_up_to_multiple(count: int, multiple: int) -> int:
    return multiple * math.ceil(count / multiple)


@helper
def count_weight_rows(input_count: int, unit_count: int) -> int:
    """Return the length of a layer's weights."""
    return unit_count // LANES * input_count


def to_tiles(matrix: np.ndarray) -> np.ndarray:
    """Convert a `matrix` of shape (inputs, units) to the layout of a layer's weights."""
    input_count, unit_count = matrix.shape
    tiles = matrix.reshape(input_count, unit_count // LANES, LANES)
    return tiles.swapaxes(0, 1).reshape(-1, LANES)


def from_tiles(weights: np.ndarray, input_count: int, unit_count: int) -> np.ndarray:
    """Return the layer at the start of `weights`, as a matrix of shape (inputs, units)."""
    layer = weights[: count_weight_rows(input_count, unit_count)]
    tiles = layer.reshape(unit_count // LANES, input_count, LANES)
    return tiles.swapaxes(0, 1).reshape(input_count, unit_count)


@kernel
def multiply_forward(weights: np.ndarray, inputs: np.ndarray, out: np.ndarray) -> None:
    """Write the net inputs of a layer's units to `out`, for one group."""
    input_count = len(inputs)
    for unit in range(0, len(out), _BLOCK_ROWS):
        tile_weights = view_rows(weights) + unit // LANES * input_count
        block = _create_zero_block(view_rows(inputs))
        for index in range(input_count):
            offset = index * LANES + unit % LANES
            block = _add_products(block, tile_weights, offset, 1, view_rows(inputs)[index])
        _store_block(block, view_rows(out) + unit)


@kernel
def multiply_backward(
    weights: np.ndarray, input_count: int, gradients: np.ndarray, out: np.ndarray
) -> None:
    """Write the gradients of a layer's first `len(out)` inputs to `out`, for one group.

    `gradients` are those of its units' net inputs.
    """
    _multiply_tiles(
        view_rows(weights), input_count, view_rows(gradients), len(gradients) // LANES, out
    )


@kernel
def compute_weight_gradients(
    values: np.ndarray, first_input: int, input_count: int, gradients: np.ndarray, out: np.ndarray
) -> None:
    """Write the gradients of a layer's weights to the start of `out`, summed over the batch.

    Args:
        values: (groups, rows, LANES). The layer's inputs are `input_count` of the rows.
        first_input: The first of those rows.
        input_count: The layer's input count.
        gradients: (tiles, samples, LANES): those of its units, from `store_transposed`.
        out: Has the layout of the weights.
    """
    for tile in range(len(gradients)):
        _multiply_tiles(
            view_rows(values) + first_input,
            values.shape[1],
            view_rows(gradients[tile]),
            len(values),
            out[tile * input_count : (tile + 1) * input_count],
        )


@kernel
def store_transposed(gradients: np.ndarray, group: int, out: np.ndarray) -> None:
    """Copy the `gradients` of `group`, (units, LANES), into `out`, (tiles, samples, LANES)."""
    for tile in range(len(out)):
        source = view_rows(gradients) + tile * LANES
        destination = view_rows(out[tile]) + group * LANES
        for row in range(LANES):
            for column in range(LANES):
                value = load_scalar(source, column * LANES + row)
                store_scalar(destination, row * LANES + column, value)


@helper
def _multiply_tiles(
    scalars: Rows, tile_stride: int, vectors: Rows, tile_count: int, out: np.ndarray
) -> None:
    """Set `out[row]` to the sum of `scalars[tile * tile_stride + row][k] * vectors[tile, k]`."""
    for row in range(0, len(out), _BLOCK_ROWS):
        block = _create_zero_block(vectors)
        for tile in range(tile_count):
            tile_scalars = scalars + (tile * tile_stride + row)
            for lane in range(LANES):
                vector = vectors[tile * LANES + lane]
                block = _add_products(block, tile_scalars, lane, LANES, vector)
        _store_block(block, view_rows(out) + row)


@helper
def _create_zero_block(rows: Rows) -> _Block:
    zero = np.where(rows[0], 0.0, 0.0)  # A literal would have a scalar type.
    return (zero, zero, zero, zero), (zero, zero, zero, zero)


@helper
def _add_products(block: _Block, scalars: Rows, offset: int, stride: int, vector: Lanes) -> _Block:
    """Add `vector` times the scalar at `offset + row * stride` to each row of `block`."""
    return (
        _add_quad_products(block[0], scalars, offset, stride, vector),
        _add_quad_products(block[1], scalars, offset + (_BLOCK_ROWS - 4) * stride, stride, vector),
    )


@helper
def _add_quad_products(
    sums: _Quad, scalars: Rows, offset: int, stride: int, vector: Lanes
) -> _Quad:
    return (
        sums[0] + load_scalar(scalars, offset) * vector,
        sums[1] + load_scalar(scalars, offset + stride) * vector,
        sums[2] + load_scalar(scalars, offset + 2 * stride) * vector,
        sums[3] + load_scalar(scalars, offset + 3 * stride) * vector,
    )


@helper
def _store_block(block: _Block, out: Rows) -> None:
    out[0], out[1], out[2], out[3] = block[0]
    if _HAS_AVX512:
        out[4], out[5], out[6], out[7] = block[1]
