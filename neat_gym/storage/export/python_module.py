"""Export as a Python module: the template `standalone.py`, with its `POLICY` filled in."""

from importlib.resources import files
from pprint import pformat
from typing import Any

import msgspec

from neat_gym.policy.actions import create_action_cast
from neat_gym.policy.afterstate_actor import TIE_TOLERANCE
from neat_gym.policy.image_spec import COMPRESSION_GAIN
from neat_gym.policy.masks import find_binary_outputs
from neat_gym.policy.spaces import Choices, Group, SpaceSpec
from neat_gym.policy.spatial_softmax import COORDINATE_LIMIT, INVERSE_TEMPERATURE
from neat_gym.storage.export.description import (
    AfterstateLayout,
    FilterDescription,
    PolicyDescription,
)
from neat_gym.storage.export.sections import select_sections
from neat_gym.storage.export.straight_line import find_straight_line_equations, generate_python_code
from neat_gym.storage.export.summary import summarize_policy

FORMAT_VERSION = 1


def generate_python_module(policy: PolicyDescription, name: str) -> bytes:
    """Return the source of a module that defines `act`. It does not depend on the file's `name`."""
    if equations := find_straight_line_equations(policy):
        return generate_python_code(policy, equations, FORMAT_VERSION).encode()
    spec = policy.spec
    tables = {
        "format_version": FORMAT_VERSION,
        "env": policy.label,
        "observation_space": _serialize_observation_space(spec.observation_space),
        "action_space": _serialize_action_space(spec.action_space),
        "statistics": list(zip(spec.mean.tolist(), spec.scale.tolist(), strict=True)),
        "input_limit": policy.input_limit,
        "formulas": [list(map(tuple, formula)) for formula in policy.formulas],
        "is_recurrent": policy.memory_count > 0,
        "nodes": list(map(tuple, policy.nodes)),
        "heads": spec.heads.tolist(),
        "afterstates": policy.afterstates and _serialize_afterstates(policy.afterstates),
        "filters": policy.filters and _serialize_filters(policy.filters),
    }
    template = files(__package__).joinpath("standalone.py").read_text("utf-8")
    features = {
        "afterstates": bool(policy.afterstates),
        "actions": not policy.afterstates,
        "filters": bool(policy.filters),
        "flat": not (policy.afterstates or policy.filters),
    }
    summary = summarize_policy(
        policy, len(policy.nodes) if policy.memory_count else 0, policy.link_count
    )
    template = select_sections(template, features).replace("SUMMARY", "\n".join(summary))
    literal = pformat(tables, width=100, compact=True, sort_dicts=False)
    return (template.removesuffix("{}\n") + f"{literal}\n").encode()


def _serialize_afterstates(layout: AfterstateLayout) -> dict[str, Any]:
    return {
        "path": layout.path,
        "array_size": layout.array_size,
        "move_stride": layout.move_stride,
        "view_indices": layout.view_indices.tolist(),
        "is_board": layout.is_board,
        "tie_tolerance": TIE_TOLERANCE,
    }


def _serialize_filters(filters: FilterDescription) -> dict[str, Any]:
    image_spec = filters.image_spec
    return {
        "path": _serialize_key(image_spec.path),
        "shape": image_spec.shape,
        "sides": image_spec.sides,
        "strides": image_spec.strides,
        "offsets": image_spec.offsets.tolist(),
        "block_side": image_spec.shrink,
        "output_shape": image_spec.output_shape,
        "low": image_spec.low,
        "gain": image_spec.gain,
        "code_count": image_spec.codes,
        "interpolates": image_spec.interpolates,
        "compresses": image_spec.compresses,
        "compression_gain": COMPRESSION_GAIN,
        "centring_fraction": image_spec.centring_fraction,
        "uses_frame_difference": image_spec.remembers,
        "filter_count": image_spec.filters,
        "nodes": list(map(tuple, filters.nodes)),
        "first_response_slot": filters.first_response_slot,
        "inverse_temperature": INVERSE_TEMPERATURE,
        "coordinate_limit": COORDINATE_LIMIT,
    }


def _serialize_observation_space(space: SpaceSpec) -> dict[str, Any]:
    if not isinstance(space, Group):
        return msgspec.to_builtins(space)
    return {
        "type": "Group",
        "keys": _serialize_key(space.keys),
        "subspaces": list(map(_serialize_observation_space, space.parts)),
    }


def _serialize_action_space(space: SpaceSpec) -> dict[str, Any]:
    is_binary = find_binary_outputs(space).tolist()
    if isinstance(space, Group):
        return {
            "keys": _serialize_key(space.keys),
            "subspaces": list(map(_serialize_action_space, space.parts)),
            "is_binary": is_binary,
        }
    cast = create_action_cast(space)
    return {
        "shape": space.shape,
        "sizes": space.sizes if isinstance(space, Choices) else (),
        "rounds": cast.rounds,
        "casts": list(zip(cast.low.tolist(), cast.high.tolist(), cast.start.tolist(), strict=True)),
        "is_binary": is_binary,
    }


def _serialize_key(key: Any) -> Any:
    """Return `key`, or a tuple of keys, with each enum member replaced by its name."""
    if isinstance(key, tuple):
        return tuple(map(_serialize_key, key))
    return getattr(key, "name", key)
