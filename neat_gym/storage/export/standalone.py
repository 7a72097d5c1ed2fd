"""A controller evolved by neat_gym. It needs only Python's standard library.

    action, state = act(observation, state)

Begin each episode with state=None. Arrays may be nested lists, and are returned as such.

SUMMARY
"""

# begin filters
import itertools

# end filters
import math
import operator
import struct
from collections.abc import Iterator
from typing import Any

_UNMASKED = 2
_MATH_ERRORS = (ArithmeticError, ValueError)


def act(observation: Any, state: Any = None, mask: Any = None) -> tuple[Any, Any]:
    """Return the action for `observation`, and the `state` to pass at the next step.

    `mask` has a truth value for each option. It defaults to the observation's "action_mask".
    """
    if mask is None and isinstance(observation, dict):
        mask = observation.get("action_mask")
    flat_mask = _flatten_mask(POLICY["action_space"], mask)
    # begin afterstates
    return _select_move(POLICY["afterstates"], observation, flat_mask), None
    # end afterstates
    # begin filters
    state, frame = state or (None, None)
    observation, frame = _replace_image(observation, POLICY["filters"]["path"], frame)
    action, state = _compute_action(observation, state, flat_mask)
    return action, (state, frame)
    # end filters
    # begin flat
    return _compute_action(observation, state, flat_mask)
    # end flat


# begin actions
def _compute_action(observation: Any, state: Any, mask: list[int]) -> tuple[Any, Any]:
    inputs = list(_flatten_observation(POLICY["observation_space"], observation))
    node_values = _run_network(inputs, state)
    action = _build_action(POLICY["action_space"], _decode_heads(node_values, mask))
    return action, node_values if POLICY["is_recurrent"] else None


# end actions
# The network.


def _round_to_float32(x: float) -> float:
    """Round as the float32 network does, so that saturated outputs tie in the same way."""
    return struct.unpack("f", struct.pack("f", x))[0]


def _clip_value(x: float, low: float, high: float) -> float:
    return min(max(x, low), high)


def _compute_exp(x: float) -> float:
    return math.exp(_clip_value(x, -87, 87))


_OPERATIONS: Any = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "less": operator.lt,
    "equal": operator.eq,
    "where": lambda condition, if_true, if_false: if_true if condition else if_false,
    "absolute": abs,
    "exp": _compute_exp,
    "tanh": lambda x: 1 - 2 / _round_to_float32(_compute_exp(2 * x) + 1),
} | {name: getattr(math, name) for name in ("log", "sqrt", "sin", "cos", "floor")}


def _evaluate_formula(formula: Any, x: float) -> float:
    """Evaluate an activation function: a list of operations on `x` and on earlier results."""
    results: list[float] = []
    for name, operands, constant in formula:
        try:
            if operands:
                result = _OPERATIONS[name](*(results[index] for index in operands))
            else:
                result = x if name == "x" else constant
            results.append(_round_to_float32(result))
        except _MATH_ERRORS:
            results.append(math.nan)  # It may belong to a branch that is not selected.
    return results[-1]


_AGGREGATIONS: Any = {
    "sum": sum,
    "product": math.prod,
    "max": lambda terms: max(terms, default=0.0),
    "min": lambda terms: min(terms, default=0.0),
    "mean": lambda terms: sum(terms) / max(1, len(terms)),
}


def _evaluate_nodes(nodes: Any, slots: list[float]) -> None:
    for slot, activation, bias, edges, aggregation in nodes:
        terms = [weight * slots[source] for source, weight in edges]
        net_input = bias + _AGGREGATIONS[aggregation](terms)
        slots[slot] = _evaluate_formula(POLICY["formulas"][activation], net_input)


def _check_observation(is_valid: bool) -> None:
    if not is_valid:
        raise ValueError(f"This needs an observation of {POLICY['env']}, with finite values.")


def _run_network(inputs: list[float], state: Any) -> list[float]:
    """Normalize `inputs`, and return the values of all nodes, beginning with the outputs."""
    statistics = POLICY["statistics"]
    limit = POLICY["input_limit"]
    _check_observation(len(inputs) == len(statistics) and all(map(math.isfinite, inputs)))
    slots = [
        _clip_value((value - mean) * scale, -limit, limit)
        for value, (mean, scale) in zip(inputs, statistics, strict=True)
    ]
    slots += [0.0] * len(POLICY["nodes"]) if state is None else list(state)
    _evaluate_nodes(POLICY["nodes"], slots)
    return slots[len(inputs) :]


# begin afterstates
# Afterstates.


def _select_move(layout: Any, observation: Any, mask: list[int]) -> int:
    """Score each legal move's afterstate, summed over its views. Return the first best move."""
    for key in layout["path"]:
        observation = observation[key]
    values = [float(value) for value in _flatten_array(observation)]
    _check_observation(len(values) == layout["array_size"])
    scores = [-math.inf] * len(mask)
    for move, is_allowed in enumerate(mask):
        if not is_allowed or (layout["is_board"] and values[move] != 0):
            continue
        afterstate = values[move * layout["move_stride"] :]
        if layout["is_board"]:
            afterstate[move] = 1.0
        views = ([afterstate[index] for index in indices] for indices in layout["view_indices"])
        scores[move] = sum(_run_network(view, None)[0] for view in views)
    min_score = max(scores) - layout["tie_tolerance"]
    return next(move for move, score in enumerate(scores) if score >= min_score)


# end afterstates
# begin filters
# Images. A channel is a dict from (row, column) to a value.


def _replace_image(observation: Any, path: Any, previous_frame: Any) -> tuple[Any, Any]:
    """Return `observation` with features in place of the image at `path`, and its channels."""
    if path:
        items = observation.items() if isinstance(observation, dict) else enumerate(observation)
        copy = {getattr(key, "name", key): value for key, value in items}
        copy[path[0]], frame = _replace_image(copy[path[0]], path[1:], previous_frame)
        return copy, frame
    filters = POLICY["filters"]
    frame = list(_preprocess_image(filters, list(_flatten_array(observation))))
    channels = list(frame)
    if filters["uses_frame_difference"]:
        for current, previous in zip(frame, previous_frame or frame, strict=True):
            channels.append({pixel: current[pixel] - previous[pixel] for pixel in current})
    return _compute_features(filters, channels), frame


def _preprocess_image(filters: Any, image: list[float]) -> Iterator[dict[Any, float]]:
    """Yield the channels of the flat `image`."""
    if len(image) != math.prod(filters["shape"]):
        raise ValueError(f"This needs an image of the shape {filters['shape']}.")
    _, row_count, column_count = filters["output_shape"]
    for offsets in filters["offsets"]:
        channel = {
            pixel: _average_block(filters, image, offsets, pixel) - filters["low"]
            for pixel in itertools.product(range(row_count), range(column_count))
        }
        if filters["code_count"]:
            for code in range(filters["code_count"]):
                yield {
                    pixel: _encode_one_hot(filters, value, code) for pixel, value in channel.items()
                }
            continue
        if filters["compresses"]:
            channel = {pixel: math.asinh(value) for pixel, value in channel.items()}
        mean = filters["centring_fraction"] * sum(channel.values()) / len(channel)
        yield {pixel: (value - mean) * filters["gain"] for pixel, value in channel.items()}


def _average_block(filters: Any, image: list[float], offsets: Any, block: Any) -> float:
    """Return the mean of `block`. Beyond the image, its last row or column is repeated."""
    side = filters["block_side"]
    row_offsets, column_offsets = (
        [stride * min(index * side + shift, length - 1) for shift in range(side)]
        for index, stride, length in zip(block, filters["strides"], filters["sides"], strict=True)
    )
    values = [
        image[sum(terms)] for terms in itertools.product(offsets, row_offsets, column_offsets)
    ]
    return sum(values) / len(values)


def _encode_one_hot(filters: Any, value: float, code: int) -> float:
    """Return the one-hot entry of `code`. A `value` beyond the first or last code raises it."""
    if not filters["interpolates"]:
        return float(value == code)
    nearest = _clip_value(value, 0, filters["code_count"] - 1)
    height = 1 + filters["compression_gain"] * math.asinh(abs(value - nearest))
    return height * max(0, 1 - abs(nearest - code))


def _compute_features(filters: Any, channels: list[dict[Any, float]]) -> list[float]:
    """Return every filter's soft maximum, then every expected row, then every expected column."""
    pixels = list(channels[0])
    start = filters["first_response_slot"]
    pixel_responses = []
    for row, column in pixels:
        patch = list(itertools.product(range(row - 1, row + 2), range(column - 1, column + 2)))
        slots = [channel.get(pixel, 0.0) for channel in channels for pixel in patch]
        slots += [0.0] * len(filters["nodes"])
        _evaluate_nodes(filters["nodes"], slots)
        pixel_responses.append(slots[start : start + filters["filter_count"]])
    pooled = [
        _apply_spatial_softmax(filters, pixels, responses)
        for responses in zip(*pixel_responses, strict=True)
    ]
    return [features[index] for index in range(3) for features in pooled]


def _apply_spatial_softmax(filters: Any, pixels: Any, responses: Any) -> list[float]:
    """Return the soft maximum, expected row and expected column of one filter's `responses`."""
    inverse_temperature = filters["inverse_temperature"]
    max_response = max(responses)
    weights = [math.exp(inverse_temperature * (response - max_response)) for response in responses]
    weight_sum = sum(weights)
    features = [max_response + math.log(weight_sum / len(responses)) / inverse_temperature]
    for axis, length in enumerate(filters["output_shape"][1:]):
        pairs = zip(weights, pixels, strict=True)
        mean_index = sum(weight * pixel[axis] for weight, pixel in pairs) / weight_sum
        features.append(filters["coordinate_limit"] * ((2 * mean_index + 1) / length - 1))
    return features


# end filters
# Spaces and masks.


def _flatten_array(array: Any) -> Iterator[Any]:
    if hasattr(array, "tolist"):
        array = array.tolist()
    if isinstance(array, (list, tuple)):
        for element in array:
            yield from _flatten_array(element)
    else:
        yield array


# begin actions
def _reshape_array(values: list[Any], shape: tuple[int, ...]) -> Any:
    if not shape:
        return values[0]
    size = math.prod(shape[1:])
    rows = (values[row * size : (row + 1) * size] for row in range(shape[0]))
    return [_reshape_array(row, shape[1:]) for row in rows]


# end actions
def _get_item(container: Any, key: Any) -> Any:
    """Return `container[key]`. `POLICY` has only the name of a key that is an enum member."""
    if isinstance(container, dict) and key not in container:
        container = {getattr(name, "name", name): value for name, value in container.items()}
    return container[key]


# begin actions
def _flatten_observation(space: Any, observation: Any) -> Iterator[float]:
    """Yield the values of `observation`, with discrete values encoded one-hot."""
    if space["type"] == "Group":
        keys = space["keys"] or range(len(space["subspaces"]))
        for key, subspace in zip(keys, space["subspaces"], strict=True):
            yield from _flatten_observation(subspace, _get_item(observation, key))
    elif space["type"] == "Choices":
        values = _flatten_array(observation)
        for value, size, start in zip(values, space["sizes"], space["starts"], strict=True):
            if value - start not in range(size):
                raise ValueError(f"{value} is not an integer from {start} to {start + size - 1}.")
            yield from (float(value - start == option) for option in range(size))
    else:
        yield from map(float, _flatten_array(observation))


# end actions
def _flatten_mask(space: Any, mask: Any) -> list[int]:
    """Return an entry per output: 0 forbids an option, 0 or 1 fixes a binary value, 2 allows it."""
    if mask is None:
        return [_UNMASKED] * len(space["is_binary"])
    subspaces = _split_space(space)
    is_dict = isinstance(mask, dict)
    if is_dict:
        mask = [_get_item(mask, key) for key in space["keys"] or range(len(subspaces))]
    matches_subspaces = isinstance(mask, (list, tuple)) and 0 < len(mask) == len(subspaces)
    if matches_subspaces and (mask[0] is None or _is_nested(mask[0]) or is_dict):
        pairs = zip(subspaces, mask, strict=True)
        return [entry for subspace, submask in pairs for entry in _flatten_mask(subspace, submask)]
    values = list(_flatten_array(mask))
    is_bool = all(isinstance(value, bool) for value in values)
    entries = []
    for value, is_binary in zip(values, space["is_binary"], strict=True):
        if is_binary and value == 1 and not is_bool:
            entries.append(1)
        else:
            entries.append(_UNMASKED if value else 0)
    return entries


def _split_space(space: Any) -> list[Any]:
    """Return the subspaces of a Tuple or a Dict, or the rows of a MultiDiscrete."""
    if "subspaces" in space:
        return space["subspaces"]
    sizes = space["sizes"]
    if not (sizes and space["shape"]):
        return []
    shape = space["shape"][1:]
    length = math.prod(shape)
    rows = [sizes[start : start + length] for start in range(0, len(sizes), length)]
    return [{"shape": shape, "sizes": row, "is_binary": [False] * sum(row)} for row in rows]


def _is_nested(value: Any) -> bool:
    return isinstance(value, (list, tuple, dict)) or getattr(value, "ndim", 0) > 0


# begin actions
def _decode_heads(outputs: list[float], mask: list[int]) -> Iterator[float]:
    """Yield each action value: the argmax of its options, or one scaled and clipped output."""
    start = 0
    for option_count, centre, radius, low, high in POLICY["heads"]:
        if option_count:
            options = [option for option in range(option_count) if mask[start + option]]
            yield max(options, key=outputs[start:].__getitem__, default=0)
        elif mask[start] < _UNMASKED:
            yield mask[start]
        else:
            yield _clip_value(_round_to_float32(centre + radius * outputs[start]), low, high)
        start += option_count or 1


def _build_action(space: Any, head_values: Iterator[float]) -> Any:
    """Consume `head_values`, and cast and nest them as a value of `space`."""
    if "subspaces" in space:
        actions = [_build_action(subspace, head_values) for subspace in space["subspaces"]]
        if space["keys"] is None:
            return tuple(actions)
        return dict(zip(space["keys"], actions, strict=True))
    values: list[Any] = []
    for low, high, start in space["casts"]:
        value = next(head_values)
        if space["rounds"]:
            values.append(int(_clip_value(round(value), low, high)) + start)
        else:
            values.append(_clip_value(value, low, high))
    return _reshape_array(values, space["shape"])


# end actions
POLICY: Any = {}
