"""Export as an ONNX model, which maps a batch of observations to a batch of actions."""

import itertools

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.policy.actions import count_head_outputs, create_action_cast
from neat_gym.policy.afterstate_actor import TIE_TOLERANCE
from neat_gym.policy.masks import MASK_KEY, UNMASKED, find_binary_outputs
from neat_gym.policy.spaces import (
    Choices,
    KeyPath,
    Leaf,
    SpaceSpec,
    count_values,
    get_flat_size,
    get_leaves,
)
from neat_gym.policy.spec import PolicySpec
from neat_gym.storage.export.description import AfterstateLayout, PolicyDescription
from neat_gym.storage.export.masks import find_mask_entries
from neat_gym.storage.export.onnx_filters import add_filters
from neat_gym.storage.export.onnx_graph import (
    DOUBLE,
    FLOAT,
    INT64,
    GraphBuilder,
    Tensor,
    get_element_type,
)
from neat_gym.storage.export.onnx_network import add_network

FORMAT_VERSION = 2
_INPUT_TYPES = {"float64": DOUBLE, "float32": FLOAT, "float16": FLOAT}
"""The element type of an observation input, by the space's dtype. All others are int64."""


def generate_onnx_model(policy: PolicyDescription) -> bytes:
    """Return the contents of a model file, with the inputs and outputs of docs/export.md."""
    graph = GraphBuilder()
    observed = {}
    encoded = {}
    for name, path, leaf in _name_leaves(policy.env_observation_space, "observation"):
        tensor = graph.add_input(name, _INPUT_TYPES.get(leaf.dtype, INT64), leaf.shape)
        observed[path] = graph.add_op("Reshape", tensor, [-1, count_values(leaf)])
    for path, leaf in get_leaves(policy.env_observation_space):
        if policy.filters and path == policy.filters.image_spec.path:
            encoded[path] = add_filters(graph, policy.filters, policy.formulas, observed[path])
        elif path in observed:
            encoded[path] = _encode_leaf(graph, observed[path], leaf)

    layout = policy.afterstates
    values = encoded[layout.path] if layout else graph.concatenate_columns(*encoded.values())
    inputs = _normalize_inputs(graph, policy, values)
    mask = _add_mask(graph, policy.spec, observed)
    if layout:
        _add_afterstate_actor(graph, policy, layout=layout, inputs=inputs, mask=mask)
    else:
        _add_flat_actor(graph, policy, inputs=inputs, mask=mask)
    return graph.serialize_model(FORMAT_VERSION)


def _name_leaves(space: SpaceSpec, root: str) -> list[tuple[str, KeyPath, Leaf]]:
    """Return (name, path, leaf) for each non-empty leaf. The name is `root` and the dotted path."""
    leaves = [
        (".".join(map(str, (root, *path))), path, leaf)
        for path, leaf in get_leaves(space)
        if get_flat_size(leaf)
    ]
    if len({name for name, _, _ in leaves}) < len(leaves):
        raise NeatGymError(
            f"In ONNX, two parts of {root} would have the same name. Export to .py instead."
        )
    return leaves


def _encode_leaf(graph: GraphBuilder, values: Tensor, space: Leaf) -> Tensor:
    """Return `values` (batch, values) as float64, with discrete values encoded one-hot."""
    if isinstance(space, Choices):
        options = [
            start + np.arange(size) for start, size in zip(space.starts, space.sizes, strict=True)
        ]
        repeated = graph.gather_columns(values, np.arange(len(options)).repeat(space.sizes))
        values = graph.add_op("Equal", repeated, np.concatenate(options))
    return graph.cast_tensor(values, DOUBLE)


def _normalize_inputs(graph: GraphBuilder, policy: PolicyDescription, values: Tensor) -> Tensor:
    """Return the float32 network inputs (rows, inputs) for the float64 `values`."""
    rows = graph.add_op("Reshape", values, [-1, policy.input_count])
    # In float64, as in `predict`, since a large mean would absorb a small offset.
    scaled = graph.add_op("Mul", graph.add_op("Sub", rows, policy.spec.mean), policy.spec.scale)
    limit = policy.input_limit
    return graph.add_op("Clip", graph.cast_tensor(scaled, FLOAT), -limit, limit)


def _add_mask(graph: GraphBuilder, spec: PolicySpec, observed: dict[KeyPath, Tensor]) -> Tensor:
    """Return the flat mask (batch, outputs), or "" if nothing can be masked.

    `observed` has the values (batch, values) of each observation leaf, by path. If the observation
    contains no mask, this adds an optional input for it.
    """
    has_options = bool(spec.heads["options"].any())
    is_binary = find_binary_outputs(spec.action_space)
    entries = find_mask_entries(spec)
    if entries:
        leaf_masks = [
            graph.gather_columns(
                graph.cast_tensor(observed[path], DOUBLE), [entry.flat_index for entry in group]
            )
            for path, group in itertools.groupby(entries, key=lambda entry: entry.path)
        ]
        values = graph.concatenate_columns(*leaf_masks)
        is_bool = np.array([entry.is_bool for entry in entries])
    elif has_options or is_binary.any():
        default = np.full((1, len(is_binary)), UNMASKED, bool if has_options else np.int8)
        values = graph.cast_tensor(graph.add_optional_input(MASK_KEY, default), DOUBLE)
        is_bool = np.full(len(is_binary), has_options)
    else:
        return ""
    entries_for_1 = np.where(is_bool, UNMASKED, 1).astype(np.float32)
    equals_1 = graph.add_op("Equal", values, np.ones(1))
    nonzero_entries = graph.add_op("Where", equals_1, entries_for_1, float(UNMASKED))
    return graph.add_op("Where", graph.add_op("Equal", values, np.zeros(1)), 0.0, nonzero_entries)


def _add_flat_actor(
    graph: GraphBuilder, policy: PolicyDescription, *, inputs: Tensor, mask: Tensor
) -> None:
    """Run the network on `inputs`, and add an output for each leaf of the action."""
    outputs = add_network(graph, policy, inputs)
    masked_outputs = outputs
    if mask:
        is_allowed = graph.add_op("Greater", mask, 0.0)
        masked_outputs = graph.add_op("Where", is_allowed, outputs, -np.inf)
    output_heads = policy.spec.heads.repeat(count_head_outputs(policy.spec.heads))
    start = 0
    for name, _, leaf in _name_leaves(policy.spec.action_space, "action"):
        columns = np.arange(start, start + get_flat_size(leaf))
        start += len(columns)
        cast = create_action_cast(leaf)
        if isinstance(leaf, Choices):
            best_options = [
                graph.add_op("ArgMax", graph.gather_columns(masked_outputs, head_columns), axis=1)
                for head_columns in np.split(columns, np.cumsum(leaf.sizes)[:-1])
            ]
            action = graph.add_op("Add", graph.concatenate_columns(*best_options), cast.start)
        else:
            heads = output_heads[columns]
            action = graph.add_op("Mul", graph.gather_columns(outputs, columns), heads["radius"])
            action = graph.add_op("Add", action, heads["centre"])
            if find_binary_outputs(leaf).all():
                leaf_mask = graph.gather_columns(mask, columns)
                is_fixed = graph.add_op("Less", leaf_mask, float(UNMASKED))
                action = graph.add_op("Where", is_fixed, leaf_mask, action)
            if cast.rounds:
                action = graph.add_op("Round", action)
            action = graph.add_op("Max", graph.cast_tensor(action, DOUBLE), cast.low)
            action = graph.add_op("Min", action, cast.high)
        graph.add_output(name, action, element_type=get_element_type(leaf.dtype), shape=leaf.shape)


def _add_afterstate_actor(
    graph: GraphBuilder,
    policy: PolicyDescription,
    *,
    layout: AfterstateLayout,
    inputs: Tensor,
    mask: Tensor,
) -> None:
    """Score each legal move's afterstate, and add the first of the best moves as the output."""
    values = graph.add_op("Reshape", inputs, [-1, layout.array_size])
    moves = np.arange(layout.move_count)[:, None, None]
    indices = moves * layout.move_stride + layout.view_indices
    views = graph.gather_columns(values, indices)  # (batch, moves, views, inputs)
    is_legal = graph.add_op("Greater", mask, 0.0)
    if layout.is_board:
        views = graph.add_op("Where", indices == moves, 1.0, views)
        is_legal = graph.add_op("And", is_legal, graph.add_op("Equal", values, 0.0))

    outputs = add_network(graph, policy, graph.add_op("Reshape", views, [-1, policy.input_count]))
    view_scores = graph.add_op("Reshape", outputs, [-1, *indices.shape[:2]])
    scores = graph.add_op("ReduceSum", view_scores, [2], keepdims=0)
    scores = graph.add_op("Where", is_legal, scores, -np.inf)
    min_score = graph.add_op("Sub", graph.add_op("ReduceMax", scores, axes=[1]), TIE_TOLERANCE)
    is_best = graph.cast_tensor(graph.add_op("GreaterOrEqual", scores, min_score), FLOAT)
    best_move = graph.add_op("ArgMax", is_best, axis=1)
    graph.add_output("action", best_move, element_type=INT64, shape=())
