"""The fields of compiled rules: their types, and how a state buffer stores them."""

import inspect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np

MAX_TUPLE_SIZE = 64
"""A tuple of more numbers is stored as an array, since Numba is slow to compile long tuples."""
_MAX_COPIED_ARRAY_SIZE = 4096
"""A larger array that the rules only read is shared by all episodes."""
_WIDE_DTYPES = {"b": bool, "i": np.int64, "u": np.int64, "f": float}
"""By `dtype.kind`, the dtype in which numbers and tuples are stored."""


@dataclass(frozen=True)
class Field:
    """The compiled type of one attribute of the rules."""

    storage: Literal["value", "array", "shared"]
    """"value" is a number or a tuple, and "array" an array of which each episode has a copy.
    "shared" is a large read-only array, of which a state buffer holds only the address."""
    dtype: np.dtype
    shape: tuple[int, ...] = ()
    is_sequence: bool = False
    """Whether it is a list or a tuple in Python."""
    is_copied_on_read: bool = False
    """Set for an array whose old value is still used after the rules assign a new one."""

    @classmethod
    def from_value(cls, value: Any) -> Field | None:
        """Return the field that holds `value`, or None if no field can."""
        if isinstance(value, np.ndarray) and value.ndim:
            return cls("array", value.dtype, value.shape) if value.dtype.kind in "biuf" else None
        is_named_tuple = hasattr(value, "_fields")
        if not isinstance(value, Real | np.bool_ | tuple | list) or is_named_tuple:
            return None
        try:
            array = np.array(value)
        except ValueError:  # It is ragged.
            return None
        dtype = _WIDE_DTYPES.get(array.dtype.kind)
        if dtype is None or array.size == 0:
            return None
        return cls(
            storage="value" if array.size <= MAX_TUPLE_SIZE else "array",
            dtype=np.dtype(dtype),
            shape=array.shape,
            is_sequence=array.ndim > 0,
        )

    @property
    def storage_dtype(self) -> np.dtype:
        """The dtype of this field's entry in a state buffer."""
        if self.storage == "shared":
            return np.dtype(np.int64)
        return np.dtype((self.dtype, self.shape))

    def promote_dtype(self, dtype: np.dtype) -> Field:
        """Return a copy of this field that can also hold values of `dtype`."""
        return replace(self, dtype=np.promote_types(self.dtype, dtype))


def exceeds_int64(value: Any) -> bool:
    """Return whether `value`, or an item of a nested tuple or list, is an integer beyond int64."""
    if isinstance(value, tuple | list):
        return any(map(exceeds_int64, value))
    return isinstance(value, int | np.uint64) and not -(2**63) <= value < 2**63


def get_static_attribute(owner: object, name: str) -> Any:
    """Return the attribute `name` of `owner` without running a property, or None if it has none."""
    return inspect.getattr_static(owner, name, None)


def infer_fields(
    initial_rules: object,
    started_rules: object,
    *,
    used_names: Iterable[str],
    assigned_names: set[str],
) -> dict[str, Field]:
    """Infer which of `used_names` are fields, and their types.

    Args:
        initial_rules: A copy of the rules from before an episode.
        started_rules: A copy from after `start`, or after a step.
        used_names: The attributes that the rules read or assign.
        assigned_names: The attributes that they assign.
    """
    fields = {}
    for name in sorted(used_names):
        class_value = get_static_attribute(type(initial_rules), name)
        initial_value = get_static_attribute(initial_rules, name)
        started_value = get_static_attribute(started_rules, name)
        field = Field.from_value(started_value)
        if name in assigned_names and not hasattr(started_rules, name):
            field = Field.from_value(0)  # The compiler widens it if an assignment needs that.
        if field is None:
            continue
        if field.storage == "value":
            for earlier_field in map(Field.from_value, (class_value, initial_value)):
                if earlier_field and earlier_field.shape == field.shape:
                    field = field.promote_dtype(earlier_field.dtype)
        elif (
            np.prod(field.shape) > _MAX_COPIED_ARRAY_SIZE
            and name not in assigned_names
            and np.array_equal(initial_value, started_value, equal_nan=True)
        ):
            field = replace(field, storage="shared")
        fields[name] = field
    return fields


def create_fields_dtype(fields: Mapping[str, Field]) -> np.dtype:
    """Create the aligned record dtype that stores `fields`."""
    return np.dtype([(name, field.storage_dtype) for name, field in fields.items()], align=True)


def pack_fields(rules: object, fields: Mapping[str, Field], record: Any) -> list[np.ndarray]:
    """Write the values that `rules` has for `fields` into `record`, or zeros where none fits.

    Returns:
        The shared arrays whose addresses `record` now holds. The caller must keep them alive.
    """
    shared_arrays = []
    for name, field in fields.items():
        value = get_static_attribute(rules, name)
        value_field = Field.from_value(value)
        if value_field is None:
            record[name] = 0
        elif field.storage == "shared":
            shared_arrays.append(np.ascontiguousarray(value, field.dtype))
            record[name] = shared_arrays[-1].ctypes.data
        else:
            record[name] = value if value_field.shape == field.shape else 0
    return shared_arrays
