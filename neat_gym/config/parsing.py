"""Converting settings, in the forms that users write them, to their declared types."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from neat_gym.config.functions import (
    NamedFunction,
    parse_function_setting,
    replace_functions_with_names,
)
from neat_gym.config.hybrid import FineTuneOptions, HybridPolicy
from neat_gym.config.validation import check_setting_names, create_nested_setting, validate_field

FUNCTION_SETTINGS = "fitness", "behaviour"
"""The settings whose value is a user's function."""
NESTED_SETTINGS: dict[str, Any] = {"hybrid": HybridPolicy, "fine_tune_options": FineTuneOptions}
"""The settings whose value is a dataclass. Their fields can be set as `name.field`."""

OPPONENT_SETTINGS = "opponents", "benchmark_opponents"
"""The settings whose entries may be functions."""
_COMMA_SEPARATED_SETTINGS = (
    "activations",
    "aggregations",
    "critic_activations",
    *OPPONENT_SETTINGS,
    "invaders",
)
_NAMED_HYBRID_POLICIES: dict[str, dict[str, Any]] = {
    "never": {},
    "baldwin": {"fine_tune": "always"},
    "lamarck": {"fine_tune": "always", "persist_trained_weights": True},
    "conditional": {"fine_tune": "conditional", "persist_trained_weights": True},
}


def parse_settings(config_class: type, settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings` converted to the field types of `config_class`, or raise `NeatGymError`."""
    settings = _merge_nested_settings(settings)
    check_setting_names(config_class, settings)
    return {name: _parse_setting(config_class, name, value) for name, value in settings.items()}


def _merge_nested_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Convert each nested setting to a dict, and merge its `name.field` entries into that."""
    merged = {
        key: value
        for key, value in settings.items()
        if key.partition(".")[0] not in NESTED_SETTINGS
    }
    for key, value in sorted(settings.items()):  # `name` sorts before `name.field`.
        name, separator, field_name = key.partition(".")
        if name not in NESTED_SETTINGS:
            continue
        if separator:
            field_values = merged.get(name) or {}
            if isinstance(field_values, dict):
                merged[name] = field_values | {field_name: value}
        elif name == "hybrid" and isinstance(value, str):
            merged[name] = _NAMED_HYBRID_POLICIES.get(value.lower(), value)
        else:
            merged[name] = asdict(value) if isinstance(value, NESTED_SETTINGS[name]) else value
    return merged


def _parse_setting(config_class: type, name: str, value: Any) -> Any:
    if name in NESTED_SETTINGS and isinstance(value, dict):
        return create_nested_setting(NESTED_SETTINGS[name], name, value)
    if name in FUNCTION_SETTINGS and value is not None:
        return parse_function_setting(name, value)
    if name in _COMMA_SEPARATED_SETTINGS and isinstance(value, str) and value != "auto":
        value = [item.strip() for item in value.split(",") if item.strip()]
    if name == "behaviour_ranges" and not isinstance(value, str):
        with suppress(TypeError, ValueError):  # Bounds from a Gymnasium space are NumPy values.
            value = np.asarray(value, float).tolist()
    if name in OPPONENT_SETTINGS and (callable(value) or isinstance(value, list | tuple)):
        opponents = tuple(
            NamedFunction.from_callable(opponent) if callable(opponent) else opponent
            for opponent in ([value] if callable(value) else value)
        )
        # Conversion would drop the functions, so only their names are validated.
        validate_field(config_class, name, replace_functions_with_names(opponents))
        return opponents
    return validate_field(config_class, name, value)
