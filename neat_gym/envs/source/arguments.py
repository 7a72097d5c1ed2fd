"""Encoding an env's arguments, so that JSON and TOML files preserve them exactly."""

import json
from collections.abc import Mapping
from typing import Any

_TUPLE_TAG = "__tuple__"


def encode_arguments(arguments: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return `arguments` as JSON data, or None if decoding would not reproduce them."""
    try:
        encoded = json.loads(json.dumps(_tag_tuples(dict(arguments)), allow_nan=False))
        return encoded if decode_arguments(encoded) == decode_arguments(dict(arguments)) else None
    except TypeError, ValueError:
        return None


def decode_arguments(value: Any) -> Any:
    """Invert `encode_arguments`. A `value` that was never encoded is returned unchanged."""
    if type(value) is dict:
        if value.keys() == {_TUPLE_TAG} and type(value[_TUPLE_TAG]) is list:
            return tuple(decode_arguments(value[_TUPLE_TAG]))
        return {key: decode_arguments(item) for key, item in value.items()}
    if type(value) is list:
        return [decode_arguments(item) for item in value]
    return value


def _tag_tuples(value: Any) -> Any:
    if type(value) is tuple:
        return {_TUPLE_TAG: _tag_tuples(list(value))}
    if type(value) is dict:
        return {key: _tag_tuples(item) for key, item in value.items()}
    if type(value) is list:
        return [_tag_tuples(item) for item in value]
    return value
