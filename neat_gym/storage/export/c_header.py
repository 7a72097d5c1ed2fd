"""Export as a C99 header: the template `standalone.h`, with the policy's tables filled in.

It embeds `flat_actor.h` or `afterstate_actor.h`, and `filters.h` if the policy reads an image.
"""

import math
import re
from collections.abc import Iterable
from importlib.resources import files
from string import Template
from textwrap import fill

import numpy as np

from neat_gym.activations.formula import Formula
from neat_gym.config.fields import AGGREGATIONS
from neat_gym.policy.afterstate_actor import TIE_TOLERANCE
from neat_gym.policy.image_spec import COMPRESSION_GAIN
from neat_gym.policy.kernel_tables import KernelTables
from neat_gym.policy.masks import find_binary_outputs
from neat_gym.policy.spaces import (
    Box,
    KeyPath,
    Leaf,
    SpaceSpec,
    count_values,
    get_flat_size,
    get_leaves,
)
from neat_gym.policy.spatial_softmax import COORDINATE_LIMIT, INVERSE_TEMPERATURE
from neat_gym.policy.spec import PolicySpec
from neat_gym.storage.export.description import (
    AfterstateLayout,
    FilterDescription,
    PolicyDescription,
)
from neat_gym.storage.export.masks import find_mask_entries
from neat_gym.storage.export.sections import select_sections
from neat_gym.storage.export.straight_line import find_straight_line_equations, generate_c_code
from neat_gym.storage.export.summary import escape_comment, summarize_policy

FORMAT_VERSION = 1
_MAX_FLOAT_INTEGER = 2**23
"""Half of the range in which a float holds every integer."""
_EXPRESSIONS = {
    "x": "x",
    "constant": "{constant!r}f",
    "add": "v{} + v{}",
    "subtract": "v{} - v{}",
    "multiply": "v{} * v{}",
    "divide": "v{} / v{}",
    "less": "v{} < v{}",
    "equal": "v{} == v{}",
    "where": "v{} != 0 ? v{} : v{}",
    "absolute": "fabsf(v{})",
    "exp": "{name}_exp(v{})",
    "tanh": "1 - 2 / ({name}_exp(2 * v{}) + 1)",
} | {function: function + "f(v{})" for function in ("log", "sqrt", "sin", "cos", "floor")}
"""The C expression of each operation of a formula. `vN` is the result of operation N."""

type Substitutions = dict[str, object]


def generate_c_header(policy: PolicyDescription, name: str) -> bytes:
    """Return the source of a header whose identifiers begin with `name`, sanitized for C."""
    prefix = re.sub(r"^(?![A-Za-z])", "policy_", re.sub(r"\W", "_", name, flags=re.ASCII))
    if equations := find_straight_line_equations(policy):
        return generate_c_code(policy, equations, prefix, FORMAT_VERSION).encode()
    spec = policy.spec
    summary = summarize_policy(policy, policy.input_count + len(policy.nodes), policy.link_count)
    observation_space = policy.env_observation_space
    leaves = get_leaves(observation_space) + get_leaves(spec.action_space)
    uses_double = any(_needs_double(leaf) for _, leaf in leaves)
    offsets = _compute_leaf_offsets(spec.observation_space)
    mask_entries = [
        (offsets[entry.path] + entry.flat_index, int(entry.is_bool))
        for entry in find_mask_entries(spec)
    ]
    values: Substitutions = {
        "name": prefix,
        "NAME": prefix.upper(),
        "env": escape_comment(policy.label),
        "format_version": FORMAT_VERSION,
        "number_type": "double" if uses_double else "float",
        "observation_layout": _describe_layout(observation_space),
        "action_layout": _describe_layout(spec.action_space),
        "observation_size": count_values(observation_space),
        "controller_observation_size": count_values(spec.observation_space),
        "action_size": count_values(spec.action_space),
        "mask_size": get_flat_size(spec.action_space),
        "summary": "\n".join(f" * {line}" for line in summary),
        "mask_entries": _format_rows(mask_entries),
        **_format_network(policy, prefix),
    }
    if policy.afterstates:
        values["actor_code"] = _generate_afterstate_actor(policy.afterstates, offsets, values)
    else:
        values["actor_code"] = _generate_flat_actor(spec, uses_double, values)
    if policy.filters:
        values |= _format_filters(policy.filters, values)
    else:
        values |= {"filter_code": "", "filter_state": "", "controller_observation": "observation"}
    features = {
        "observed_mask": bool(mask_entries),
        "no_observed_mask": not mask_entries,
        "exponential": any(
            operation.name in ("exp", "tanh")
            for formula in policy.formulas
            for operation in formula
        ),
    }
    return select_sections(_fill_template("standalone.h", values), features).encode()


def _format_network(policy: PolicyDescription, prefix: str) -> Substitutions:
    """Return the tables of the controller's nodes, followed by those of any filters."""
    nodes = policy.nodes + (policy.filters.nodes if policy.filters else [])
    edge_stops = np.cumsum([len(node.edges) for node in nodes]).tolist()
    edges = [edge for node in nodes for edge in node.edges] or [(0, 0.0)]  # C has no empty arrays.
    statistics = np.array([policy.spec.mean, policy.spec.scale], float)
    has_only_sums = all(node.aggregation == "sum" for node in nodes)
    aggregation_code = "" if has_only_sums else _fill_template("aggregations.h", {"name": prefix})
    return {
        "aggregation_code": aggregation_code,
        "input_count": policy.input_count,
        "node_count": len(policy.nodes),
        "input_limit": policy.input_limit,
        "index_type": _select_index_type(max(len(edges), 1 + max(node.slot for node in nodes))),
        "statistics": _format_rows(statistics.T.tolist()),
        "formulas": "\n".join(
            _format_activation_case(index, formula, prefix)
            for index, formula in enumerate(policy.formulas)
        ),
        "nodes": _format_rows(
            (node.slot, edge_stop, node.activation, AGGREGATIONS.index(node.aggregation), node.bias)
            for node, edge_stop in zip(nodes, edge_stops, strict=True)
        ),
        "sources": _format_list(source for source, _ in edges),
        "weights": _format_list(weight for _, weight in edges),
    }


def _generate_flat_actor(spec: PolicySpec, uses_double: bool, values: Substitutions) -> str:
    tables = KernelTables.from_spec(spec)
    max_number = np.finfo(float if uses_double else np.float32).max
    casts = tables.casts.clip(-max_number, max_number).tolist()
    heads = []
    for head, cast in zip(tables.heads.tolist(), casts, strict=True):
        option_count, centre, radius, _, _ = head
        rounds, low, high, start = cast
        heads.append((option_count, int(rounds), centre, radius, low, high, start))
    actor_values = {
        "categories": _format_rows(tables.categories.tolist()),
        "heads": _format_rows(heads),
        "is_binary": _format_list(find_binary_outputs(spec.action_space).astype(int).tolist()),
    }
    return _fill_template("flat_actor.h", values | actor_values)


def _generate_afterstate_actor(
    layout: AfterstateLayout, offsets: dict[KeyPath, int], values: Substitutions
) -> str:
    actor_values = {
        "tie_tolerance": TIE_TOLERANCE,
        "is_board": int(layout.is_board),
        "array_offset": offsets[layout.path],
        "move_stride": layout.move_stride,
        "view_count": len(layout.view_indices),
        "view_index_type": _select_index_type(int(layout.view_indices.max())),
        "view_indices": _format_list(layout.view_indices.ravel().tolist()),
    }
    return _fill_template("afterstate_actor.h", values | actor_values)


def _format_filters(filters: FilterDescription, values: Substitutions) -> Substitutions:
    image_spec = filters.image_spec
    prefix = values["name"]
    filter_values = {
        "image_offset": _compute_leaf_offsets(filters.observation_space)[image_spec.path],
        "source_channel_count": image_spec.offsets.shape[0],
        "colour_count": image_spec.offsets.shape[1],
        "offsets": _format_rows(image_spec.offsets.tolist()),
        "row_stride": image_spec.strides[0],
        "column_stride": image_spec.strides[1],
        "last_row": image_spec.sides[0] - 1,
        "last_column": image_spec.sides[1] - 1,
        "block_side": image_spec.shrink,
        "row_count": image_spec.output_shape[1],
        "column_count": image_spec.output_shape[2],
        "low": image_spec.low,
        "gain": image_spec.gain,
        "code_count": image_spec.codes,
        "interpolates": int(image_spec.interpolates),
        "compresses": int(image_spec.compresses),
        "compression_gain": COMPRESSION_GAIN,
        "centring_fraction": image_spec.centring_fraction,
        "uses_frame_difference": int(image_spec.remembers),
        "patch_size": image_spec.patch_size,
        "filter_count": image_spec.filters,
        "filter_node_count": len(filters.nodes),
        "first_response_slot": filters.first_response_slot,
        "inverse_temperature": INVERSE_TEMPERATURE,
        "coordinate_limit": COORDINATE_LIMIT,
    }
    state_fields = (
        f" float channels[{math.prod(image_spec.output_shape)}];"
        f" float filter_slots[{image_spec.patch_size + len(filters.nodes)}];"
        " float has_frame;"
        f" {prefix}_number observation[{values['controller_observation_size']}];"
    )
    return {
        "filter_code": _fill_template("filters.h", values | filter_values),
        "filter_state": state_fields,
        "controller_observation": f"{prefix}_replace_image(state, observation)",
    }


def _format_activation_case(index: int, formula: Formula, prefix: str) -> str:
    """Return the `case` of the activation at `index`, which evaluates `formula`."""
    statements = []
    for position, (operation, operands, constant) in enumerate(formula):
        expression = _EXPRESSIONS[operation].format(*operands, constant=constant, name=prefix)
        statements.append(f"const float v{position} = {expression};")
    statements.append(f"return v{len(formula) - 1};")
    body = "".join(f"        {statement}\n" for statement in statements)
    return f"    case {index}: {{\n{body}    }}"


def _needs_double(leaf: Leaf) -> bool:
    """Return whether a C float cannot hold every value of `leaf`."""
    if np.dtype(leaf.dtype).kind == "f":
        return leaf.dtype == "float64"
    bounds = leaf.get_bounds() if isinstance(leaf, Box) else leaf.starts
    return bool(np.abs(bounds).max(initial=0) > _MAX_FLOAT_INTEGER)


def _select_index_type(max_index: int) -> str:
    return "uint16_t" if max_index < 2**16 else "uint32_t"


def _compute_leaf_offsets(space: SpaceSpec) -> dict[KeyPath, int]:
    """Return the index at which each leaf's values begin in the C array, by the leaf's path."""
    offsets = {}
    offset = 0
    for path, leaf in get_leaves(space):
        offsets[path] = offset
        offset += count_values(leaf)
    return offsets


def _describe_layout(space: SpaceSpec) -> str:
    entries = (
        f"{'.'.join(map(str, path)) or 'all'} from {offset}"
        for path, offset in _compute_leaf_offsets(space).items()
    )
    return escape_comment(", ".join(entries))


def _fill_template(file_name: str, values: Substitutions) -> str:
    return Template(files(__package__).joinpath(file_name).read_text("utf-8")).substitute(values)


def _format_list(values: Iterable[object]) -> str:
    return fill(
        ", ".join(map(str, values)),
        width=100,
        initial_indent="    ",
        subsequent_indent="    ",
        break_on_hyphens=False,
        break_long_words=False,
    )


def _format_rows(rows: Iterable[Iterable[object]]) -> str:
    return _format_list(f"{{{','.join(map(str, row))}}}" for row in rows)
