"""Serializable keys of a `Dict` space, which compare and hash equal to the original keys."""

from enum import Enum
from typing import Any

import numpy as np
from msgspec import Struct

from neat_gym.errors import NeatGymError


class EnumKey(Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """An enum member, stored by name since a file cannot refer to its class."""

    name: str

    def __eq__(self, other: object) -> bool:
        return isinstance(other, EnumKey | Enum) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)  # Equal to `Enum.__hash__`.

    def __str__(self) -> str:
        return self.name


type ScalarKey = str | int | float | bool | EnumKey | None
type Key = ScalarKey | tuple[ScalarKey, ...]


def convert_key(key: Any) -> Key:
    """Return the serializable form of `key`, or raise `NeatGymError` if it has none."""
    if isinstance(key, tuple):
        return tuple(map(_convert_scalar_key, key))
    return _convert_scalar_key(key)


def contains_enum(key: Any) -> bool:
    """Return whether `key` is an enum member, or a tuple that contains one at any depth."""
    if isinstance(key, Enum):
        return True
    return isinstance(key, tuple) and any(map(contains_enum, key))


def _convert_scalar_key(key: Any) -> ScalarKey:
    if isinstance(key, Enum):
        # The members of an IntEnum or a StrEnum equal their values.
        return _convert_scalar_key(key.value) if key == key.value else EnumKey(key.name)
    if isinstance(key, np.generic):
        key = key.item()
    if key is None or isinstance(key, str | int | float):
        return key
    raise NeatGymError(
        f"A file cannot hold the Dict key {key!r}. Use strings, numbers, enums or tuples of those."
    )
