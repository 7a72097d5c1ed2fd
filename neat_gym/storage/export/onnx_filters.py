"""Image preprocessing, filters and the spatial softmax as ONNX operators."""

import math

import numpy as np

from neat_gym.activations.formula import Formula
from neat_gym.policy.image_spec import COMPRESSION_GAIN, PATCH_SIDE, ImageSpec
from neat_gym.policy.spatial_softmax import INVERSE_TEMPERATURE, compute_coordinate
from neat_gym.storage.export.description import FilterDescription
from neat_gym.storage.export.onnx_graph import DOUBLE, FLOAT, GraphBuilder, Tensor
from neat_gym.storage.export.onnx_network import SlotValues

_APPEND_COLUMN = [0, 0, 0, 1]
"""The `pads` of a Pad operator that appends one column to a matrix."""


def add_filters(
    graph: GraphBuilder, filters: FilterDescription, formulas: list[Formula], image: Tensor
) -> Tensor:
    """Return the pooled float64 features (batch, features) of the flat `image` (batch, values)."""
    image_spec = filters.image_spec
    patches = _extract_patches(graph, image_spec, _preprocess_image(graph, image_spec, image))
    values = SlotValues(graph, patches, range(image_spec.patch_size))
    values.evaluate_nodes(filters.nodes, formulas)
    start = filters.first_response_slot
    responses = values.gather_slots(range(start, start + image_spec.filters))
    return graph.cast_tensor(_apply_spatial_softmax(graph, image_spec, responses), DOUBLE)


def _preprocess_image(graph: GraphBuilder, image_spec: ImageSpec, image: Tensor) -> Tensor:
    """Return the flat channels (batch, values).

    With frame differences, this also adds the input "frame" and the output "next_frame".
    """
    block_indices = _compute_block_indices(image_spec)
    blocks = graph.gather_columns(graph.cast_tensor(image, FLOAT), block_indices)
    block_means = graph.add_op("ReduceMean", blocks, axes=[4], keepdims=0)
    values = graph.add_op("Sub", block_means, image_spec.low)
    if image_spec.codes:
        values = _encode_one_hot(graph, image_spec, values)
    else:
        if image_spec.compresses:
            values = graph.add_op("Asinh", values)
        values = graph.add_op("Mul", values, image_spec.gain)
    if image_spec.centres:
        means = graph.add_op("ReduceMean", values, axes=[3])
        values = graph.add_op(
            "Sub", values, graph.add_op("Mul", means, image_spec.centring_fraction)
        )
    frame = graph.add_op("Flatten", values)
    if not image_spec.remembers:
        return frame

    # The state is the previous frame, followed by a flag that is 0 at an episode's start.
    state_size = image_spec.state_size
    state = graph.add_input("frame", FLOAT, [state_size])
    next_state = graph.add_op("Pad", frame, _APPEND_COLUMN, 1.0)
    graph.add_output("next_frame", next_state, element_type=FLOAT, shape=[state_size])
    difference = graph.add_op("Sub", frame, graph.gather_columns(state, range(state_size - 1)))
    has_frame = graph.gather_columns(state, [state_size - 1])
    return graph.concatenate_columns(frame, graph.add_op("Mul", difference, has_frame))


def _compute_block_indices(image_spec: ImageSpec) -> np.ndarray:
    """Return indices into the flat image, of shape (channels, 1, blocks, values in a block)."""
    side = image_spec.shrink
    axes = zip(image_spec.output_shape[1:], image_spec.strides, image_spec.sides, strict=True)
    row_offsets, column_offsets = (
        stride * np.arange(count * side).clip(max=length - 1).reshape(count, side)
        for count, stride, length in axes
    )
    indices = np.add.outer(image_spec.offsets, np.add.outer(row_offsets, column_offsets))
    # The axes become: channel, block row, block column, colour, row and column within the block.
    indices = indices.transpose(0, 2, 4, 1, 3, 5)
    return indices.reshape(len(image_spec.offsets), 1, len(row_offsets) * len(column_offsets), -1)


def _encode_one_hot(graph: GraphBuilder, image_spec: ImageSpec, values: Tensor) -> Tensor:
    """Expand `values` (batch, channels, 1, blocks) to one-hot channels along axis 2."""
    codes = np.arange(image_spec.codes, dtype=np.float32)[:, None]
    if not image_spec.interpolates:
        return graph.cast_tensor(graph.add_op("Equal", values, codes), FLOAT)
    nearest = graph.add_op("Clip", values, 0.0, image_spec.codes - 1.0)
    excess = graph.add_op("Asinh", graph.add_op("Abs", graph.add_op("Sub", values, nearest)))
    height = graph.add_op("Add", graph.add_op("Mul", excess, COMPRESSION_GAIN), 1.0)
    distance = graph.add_op("Abs", graph.add_op("Sub", nearest, codes))
    return graph.add_op("Mul", height, graph.add_op("Relu", graph.add_op("Sub", 1.0, distance)))


def _extract_patches(graph: GraphBuilder, image_spec: ImageSpec, channels: Tensor) -> Tensor:
    """Return the zero-padded patch around each pixel, of shape (batch * pixels, patch_size)."""
    size = math.prod(image_spec.output_shape)
    indices = np.arange(size).reshape(image_spec.output_shape)
    # Positions outside the image read a 0 that is appended to the channels.
    padded_channels = graph.add_op("Pad", channels, _APPEND_COLUMN)
    padded_indices = np.pad(indices, [(0, 0), (1, 1), (1, 1)], constant_values=size)
    windows = np.lib.stride_tricks.sliding_window_view(
        padded_indices, (PATCH_SIDE, PATCH_SIDE), axis=(1, 2)
    )
    patches = graph.gather_columns(padded_channels, np.moveaxis(windows, 0, 2))
    return graph.add_op("Reshape", patches, [-1, image_spec.patch_size])


def _apply_spatial_softmax(graph: GraphBuilder, image_spec: ImageSpec, responses: Tensor) -> Tensor:
    """Pool `responses` (batch * pixels, filters) into features (batch, 3 * filters)."""
    _, row_count, column_count = image_spec.output_shape
    pixel_count = row_count * column_count
    maps = graph.add_op("Reshape", responses, [-1, pixel_count, image_spec.filters])
    logits = graph.add_op("Mul", maps, INVERSE_TEMPERATURE)
    log_sum_exp = graph.add_op("ReduceLogSumExp", logits, axes=[1])
    log_mean_exp = graph.add_op("Sub", log_sum_exp, float(np.log(pixel_count)))
    soft_maxima = graph.add_op("Div", log_mean_exp, INVERSE_TEMPERATURE)
    coordinates = [
        [compute_coordinate(row, row_count), compute_coordinate(column, column_count)]
        for row, column in np.ndindex(row_count, column_count)
    ]
    attention = graph.add_op("Softmax", logits, axis=1)
    expected_coordinates = graph.add_op("MatMul", np.array(coordinates, np.float32).T, attention)
    return graph.add_op("Flatten", graph.concatenate_columns(soft_maxima, expected_coordinates))
