"""Spatial softmax pooling of filter responses (Levine et al., 2016)."""

import numpy as np

from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import LANES, Lanes, view_rows

INVERSE_TEMPERATURE = 16.0
"""The factor on the responses in the softmax."""
COORDINATE_LIMIT = 2.0
"""The magnitude of the coordinates of an image's edges. Its centre is at 0."""
_MIN_LOGIT = -30.0
"""Keeps the weights and their products out of the subnormal range, where arithmetic is slow."""


@helper
def compute_coordinate(index: int, count: int) -> float:
    """Return the coordinate of the centre of pixel `index`, on an axis of `count` pixels."""
    return COORDINATE_LIMIT * ((2 * index + 1) / count - 1)


@helper
def apply_spatial_softmax(maps: np.ndarray, features: np.ndarray) -> None:
    """Replace the responses in `maps` (rows, columns, filters) with their softmax over the pixels.

    `features` (3 * filters,) receives each filter's soft maximum (a log-mean-exp), then each
    filter's expected row coordinate, and then its expected column coordinate. The number of
    filters is a multiple of `LANES`.
    """
    row_count = maps.shape[0]
    column_count = maps.shape[1]
    tile_count = maps.shape[2] // LANES
    pixel_count = row_count * column_count
    responses = view_rows(maps)
    feature_rows = view_rows(features)
    for tile in range(tile_count):
        max_response = responses[tile]
        nan_flag = 0.0
        for pixel in range(pixel_count):
            max_response = np.maximum(max_response, responses[pixel * tile_count + tile])
            nan_flag = nan_flag + 0 * responses[pixel * tile_count + tile]

        weight_sum: Lanes = 0.0
        row_sum: Lanes = 0.0
        column_sum: Lanes = 0.0
        for row in range(row_count):
            for column in range(column_count):
                index = (row * column_count + column) * tile_count + tile
                logit = INVERSE_TEMPERATURE * (responses[index] - max_response)
                weight = np.exp(np.maximum(logit, _MIN_LOGIT))
                responses[index] = weight
                weight_sum = weight_sum + weight
                row_sum = row_sum + weight * compute_coordinate(row, row_count)
                column_sum = column_sum + weight * compute_coordinate(column, column_count)

        inverse_sum = 1 / weight_sum
        for pixel in range(pixel_count):
            responses[pixel * tile_count + tile] *= inverse_sum
        log_mean_weight = np.log(weight_sum / pixel_count)
        feature_rows[tile] = max_response + log_mean_weight / INVERSE_TEMPERATURE + nan_flag
        feature_rows[tile_count + tile] = row_sum * inverse_sum
        feature_rows[2 * tile_count + tile] = column_sum * inverse_sum
