"""Reading one slot's values from the infos of a vector env."""

from collections.abc import Sequence
from typing import Any

import numpy as np

type VectorInfos = dict[Any, Any] | Sequence[dict[Any, Any]]
"""A dict of batched values or, as `DictInfoToList` returns them, one dict for each slot.

In the former, the presence flags under "_key" mark the slots that have a value under "key".
"""


def get_slot_info(infos: VectorInfos, index: int) -> dict[Any, Any]:
    """Return the info that the slot with this `index` would give as a single env."""
    if not isinstance(infos, dict):
        return infos[index]
    flag_keys = {f"_{key}" for key in infos}
    return {
        key: get_slot_info(value, index) if isinstance(value, dict) else value[index]
        for key, value in infos.items()
        if key not in flag_keys
        and (f"_{key}" not in infos or infos[f"_{key}"][index])
        and (isinstance(value, dict | list | tuple) or np.ndim(value))
    }


def get_batched_value(infos: VectorInfos, key: str, slot_count: int) -> Any:
    """Return the values under `key`, or None if no slot has one.

    They are one numeric array if every slot has a row in it. Otherwise they are a list, with None
    for each slot that has no value.
    """
    if isinstance(infos, dict):
        values = infos.get(key)
        if values is None:
            return None
        is_numeric = isinstance(values, np.ndarray) and not values.dtype.hasobject
        if is_numeric and np.all(infos.get(f"_{key}", True)):
            return values
        infos = {name: infos[name] for name in (key, f"_{key}") if name in infos}
    values = [get_slot_info(infos, index).get(key) for index in range(slot_count)]
    return None if all(value is None for value in values) else values
