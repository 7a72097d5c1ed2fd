"""The learner's image encoder: one linear convolution and a spatial softmax, with its gradient.

`weights` has shape (patch, filters), and `feature_maps` has shape (rows, columns, filters). A tile
is `LANES` consecutive filters. With `is_backward`, a convolution reads `feature_maps` as gradients,
and accumulates the weights' gradients in `weights`.
"""

import numpy as np

from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, view_rows
from neat_gym.policy.image_spec import FEATURES_PER_FILTER, PATCH_SIDE
from neat_gym.policy.spatial_softmax import (
    INVERSE_TEMPERATURE,
    apply_spatial_softmax,
    compute_coordinate,
)


@kernel
def encode_rows(
    replay_rows: np.ndarray,
    row_indices: np.ndarray,
    image_start: int,
    weights: np.ndarray,
    feature_maps: np.ndarray,
    out: np.ndarray,
) -> None:
    """Copy the rows at `row_indices` to `out`, replacing the image at `image_start` by features."""
    trailing_count = out.shape[1] - image_start - FEATURES_PER_FILTER * feature_maps.shape[2]
    for sample in range(len(row_indices)):
        row = replay_rows[row_indices[sample]]
        encoded_row = out[sample]
        for index in range(image_start):
            encoded_row[index] = row[index]
        for index in range(1, trailing_count + 1):
            encoded_row[-index] = row[-index]
        _compute_features(row[image_start:], weights, feature_maps, encoded_row[image_start:])


@kernel
def accumulate_filter_gradients(
    replay_rows: np.ndarray,
    row_indices: np.ndarray,
    image_start: int,
    weights: np.ndarray,
    feature_gradients: np.ndarray,
    feature_maps: np.ndarray,
    features: np.ndarray,
    weight_gradients: np.ndarray,
) -> None:
    """Backpropagate `feature_gradients`, of shape (samples, features), into `weight_gradients`.

    `feature_maps` and `features` are working memory.
    """
    row_count = feature_maps.shape[0]
    column_count = feature_maps.shape[1]
    tile_count = feature_maps.shape[2] // LANES
    # The features are each filter's pooled response, then its expected y, then its expected x.
    expected_y = view_rows(features) + tile_count
    expected_x = view_rows(features) + 2 * tile_count
    for sample in range(len(row_indices)):
        if not np.any(feature_gradients[sample]):  # No batch contained this row.
            continue
        image = replay_rows[row_indices[sample], image_start:]
        response_gradients = view_rows(feature_gradients[sample])
        y_gradients = response_gradients + tile_count
        x_gradients = response_gradients + 2 * tile_count
        # This leaves the softmax probabilities in `feature_maps`.
        _compute_features(image, weights, feature_maps, features)
        for row in range(row_count):
            for column in range(column_count):
                for tile in range(tile_count):
                    y_offset = compute_coordinate(row, row_count) - expected_y[tile]
                    x_offset = compute_coordinate(column, column_count) - expected_x[tile]
                    position_gradient = y_gradients[tile] * y_offset + x_gradients[tile] * x_offset
                    gradient = response_gradients[tile] + INVERSE_TEMPERATURE * position_gradient
                    index = (row * column_count + column) * tile_count + tile
                    view_rows(feature_maps)[index] *= gradient
        _convolve_image(image, weight_gradients, feature_maps, True)


@helper
def _compute_features(
    image: np.ndarray, weights: np.ndarray, feature_maps: np.ndarray, features: np.ndarray
) -> None:
    for tile in range(feature_maps.size // LANES):
        view_rows(feature_maps)[tile] = 0.0
    _convolve_image(image, weights, feature_maps, False)
    apply_spatial_softmax(feature_maps, features)


@helper
def _convolve_image(
    image: np.ndarray, weights: np.ndarray, feature_maps: np.ndarray, is_backward: bool
) -> None:
    """Accumulate the convolution of each channel of the flat `image`, by the faster method."""
    area = feature_maps.shape[0] * feature_maps.shape[1]
    for channel_index in range(len(weights) // PATCH_SIDE**2):
        channel = image[channel_index * area : (channel_index + 1) * area]
        channel_weights = weights[channel_index * PATCH_SIDE**2 :]
        nonzero_count = 0
        for value in channel:
            nonzero_count += value != 0
        if 2 * nonzero_count > area:
            _convolve_dense_channel(channel, channel_weights, feature_maps, is_backward)
        elif nonzero_count:
            _convolve_sparse_channel(channel, channel_weights, feature_maps, is_backward)


@helper
def _convolve_sparse_channel(
    channel: np.ndarray, weights: np.ndarray, feature_maps: np.ndarray, is_backward: bool
) -> None:
    """Scatter each nonzero value of `channel` to the 3 by 3 responses around it."""
    row_count = feature_maps.shape[0]
    column_count = feature_maps.shape[1]
    tile_count = feature_maps.shape[2] // LANES
    for index, value in enumerate(channel):
        if value == 0:
            continue
        row, column = divmod(index, column_count)
        for y in range(max(0, row - 1), min(row_count, row + 2)):
            for x in range(max(0, column - 1), min(column_count, column + 2)):
                patch_index = (row + 1 - y) * PATCH_SIDE + column + 1 - x
                weight_tiles = view_rows(weights) + patch_index * tile_count
                response_tiles = view_rows(feature_maps) + (y * column_count + x) * tile_count
                source = response_tiles if is_backward else weight_tiles
                destination = weight_tiles if is_backward else response_tiles
                for tile in range(tile_count):
                    destination[tile] = destination[tile] + value * source[tile]


@helper
def _convolve_dense_channel(
    channel: np.ndarray, weights: np.ndarray, feature_maps: np.ndarray, is_backward: bool
) -> None:
    """Slide each row of three weights along the rows of `channel`, keeping it in registers."""
    row_count = feature_maps.shape[0]
    column_count = feature_maps.shape[1]
    tile_count = feature_maps.shape[2] // LANES
    for row in range(row_count):
        for y in range(max(0, row - 1), min(row_count, row + 2)):
            for tile in range(tile_count):
                weight_tiles = view_rows(weights) + ((y + 1 - row) * PATCH_SIDE * tile_count + tile)
                responses = view_rows(feature_maps) + (row * column_count * tile_count + tile)
                left_weight = weight_tiles[0]
                middle_weight = weight_tiles[tile_count]
                right_weight = weight_tiles[2 * tile_count]
                left = np.float32(0)
                middle = channel[y * column_count]
                for column in range(column_count):
                    right = channel[np.uint64(y * column_count + min(column + 1, column_count - 1))]
                    right = right if column + 1 < column_count else np.float32(0)
                    response = responses[column * tile_count]
                    if is_backward:
                        left_weight = left_weight + left * response
                        middle_weight = middle_weight + middle * response
                        right_weight = right_weight + right * response
                    else:
                        responses[column * tile_count] = (
                            response
                            + left * left_weight
                            + middle * middle_weight
                            + right * right_weight
                        )
                    left = middle
                    middle = right
                weight_tiles[0] = left_weight
                weight_tiles[tile_count] = middle_weight
                weight_tiles[2 * tile_count] = right_weight
