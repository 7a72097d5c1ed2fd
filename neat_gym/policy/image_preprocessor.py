"""Image preprocessing: downsampling, scaling or one-hot encoding, centring, frame differences."""

import math
from typing import Any

import numpy as np

from neat_gym.nn.jit import helper, kernel
from neat_gym.policy.image_spec import COMPRESSION_GAIN, ImageSpec
from neat_gym.policy.spaces import KeyPath

_PARAMETERS_DTYPE = np.dtype(
    [
        ("sides", np.int64, 2),
        ("strides", np.int64, 2),
        ("block_side", np.int64),
        ("low", float),
        ("gain", float),
        ("code_count", np.int64),
        ("centring_fraction", float),
        ("interpolates", bool),
        ("compresses", bool),
    ],
    align=True,
)
"""The values of an `ImageSpec` that `_encode_image` reads."""


class ImagePreprocessor:
    """Converts the successive frames of an episode to the filters' input channels."""

    channels: np.ndarray
    """The last result, of `ImageSpec.output_shape`. The next frame overwrites it."""
    frame_state: np.ndarray
    """The previous frame, of `ImageSpec.state_size`. Fill it with 0 to start an episode."""

    def __init__(self, image_spec: ImageSpec, frame_state: np.ndarray | None = None) -> None:
        self._image_spec = image_spec
        self.channels = np.zeros(image_spec.output_shape, np.float32)
        if frame_state is None:
            frame_state = np.zeros(image_spec.state_size, np.float32)
        self.frame_state = frame_state
        parameters = (
            image_spec.sides,
            image_spec.strides,
            image_spec.shrink,
            image_spec.low,
            image_spec.gain,
            image_spec.codes,
            image_spec.centring_fraction,
            image_spec.interpolates,
            image_spec.compresses,
        )
        self._parameters = np.array([parameters], _PARAMETERS_DTYPE)

    def preprocess_image(self, observation: Any) -> np.ndarray:
        """Update and return `channels` for the image in `observation`."""
        image_spec = self._image_spec
        image = observation
        for key in image_spec.path:
            image = image[key]
        pixels = np.ravel(image)
        if pixels.size != math.prod(image_spec.shape):
            raise ValueError(
                f"an image has {pixels.size} values, but its space has the shape {image_spec.shape}"
            )
        if pixels.dtype != np.uint8:
            pixels = pixels.astype(np.float32)
        _encode_image(pixels, image_spec.offsets, self._parameters, self.frame_state, self.channels)
        return self.channels

    def replace_image(self, observation: Any, value: Any) -> Any:
        """Return a shallow copy of `observation` with `value` in place of its image."""
        return _replace_item(observation, self._image_spec.path, value)


def _replace_item(container: Any, path: KeyPath, value: Any) -> Any:
    """Return `container` with `value` at `path`. Tuples on the path become dicts by index."""
    if not path:
        return value
    items = dict(container) if hasattr(container, "keys") else dict(enumerate(container))
    return items | {path[0]: _replace_item(container[path[0]], path[1:], value)}


@helper
def _sum_blocks(image: np.ndarray, offsets: np.ndarray, parameters: Any, sums: np.ndarray) -> None:
    """Fill `sums` (rows, columns) with the block sums of the colours that start at `offsets`."""
    row_count, column_count = sums.shape
    side = parameters["block_side"]
    last_row = parameters["sides"][0] - 1
    last_column = parameters["sides"][1] - 1
    row_stride = parameters["strides"][0]
    column_stride = parameters["strides"][1]
    sums.fill(0)
    for row in range(row_count * side):
        row_sums = sums[row // side]
        for offset in offsets:
            row_start = offset + min(row, last_row) * row_stride
            for shift in range(side):
                start = row_start + shift * column_stride
                for column in range(column_count - 1):
                    row_sums[column] += image[np.uint64(start + column * side * column_stride)]
                edge_column = min((column_count - 1) * side + shift, last_column)
                row_sums[column_count - 1] += image[row_start + edge_column * column_stride]


@helper
def _encode_one_hot(value: float, interpolates: bool, encoding: np.ndarray) -> None:
    """Write the one-hot encoding of `value` to `encoding`, which has an entry per code.

    If `interpolates`, a fractional value is divided between the two nearest entries. A value out of
    range sets the first or last entry to `1 + COMPRESSION_GAIN * asinh(distance)`.
    """
    nearest = min(max(value, 0.0), len(encoding) - 1.0)
    peak = 1.0
    if value != nearest:
        peak += COMPRESSION_GAIN * math.asinh(abs(value - nearest))
    for code in range(len(encoding)):
        if interpolates:
            encoding[code] = peak * max(0.0, 1 - abs(nearest - code))
        else:
            encoding[code] = value == code


@kernel
def _encode_image(
    image: np.ndarray,
    offsets: np.ndarray,
    parameter_array: np.ndarray,
    frame_state: np.ndarray,
    channels: np.ndarray,
) -> None:
    """Fill `channels` from the flat `image`, and update `frame_state`.

    `offsets` is `ImageSpec.offsets`, and `parameter_array` has one record of `_PARAMETERS_DTYPE`.
    """
    parameters = parameter_array[0]
    pixel_count = channels.shape[1] * channels.shape[2]
    block_size = parameters["block_side"] ** 2 * offsets.shape[1]
    code_count = parameters["code_count"]
    channels_per_source = max(1, code_count)
    output = channels.reshape(channels.size)
    for source_channel in range(len(offsets)):
        channel = source_channel * channels_per_source
        _sum_blocks(image, offsets[source_channel], parameters, channels[channel])
        values = output[channel * pixel_count : (channel + channels_per_source) * pixel_count]
        mean = 0.0
        for pixel in range(pixel_count):
            value = values[pixel] / block_size - parameters["low"]
            if code_count:
                _encode_one_hot(value, parameters["interpolates"], values[pixel::pixel_count])
                continue
            if parameters["compresses"]:
                value = math.asinh(value)
            values[pixel] = value * parameters["gain"]
            mean += value * parameters["gain"] / pixel_count
        if parameters["centring_fraction"]:
            for pixel in range(pixel_count):
                values[pixel] -= parameters["centring_fraction"] * mean

    # The state's last entry is 0 at an episode's first frame, whose differences are then 0.
    frame_size = len(frame_state) - 1
    for index in range(frame_size):
        output[frame_size + index] = (output[index] - frame_state[index]) * frame_state[-1]
        frame_state[index] = output[index]
    if len(frame_state):
        frame_state[-1] = 1
