"""Transferring an env's globals and class attributes to another process.

Users tune envs by assigning to these, and a new process would import the original values.
"""

import pickle
from contextlib import suppress
from types import ModuleType
from typing import Any, NamedTuple

from neat_gym.envs.fingerprints import compute_fingerprint, find_constants
from neat_gym.envs.source.creation import is_picklable
from neat_gym.pickling import serialize


class _SavedAttribute(NamedTuple):
    owner: Any
    name: str
    fingerprint: str
    pickled_value: bytes


class GlobalsSnapshot:
    """The current values of the module and class attributes that are reachable from `root`."""

    def __init__(self, root: Any) -> None:
        values = {
            (owner, name): value
            for owner, name, value in find_constants(root)
            if _is_pickled_by_reference(owner)
        }
        self._attributes = [
            _SavedAttribute(
                owner=owner,
                name=name,
                fingerprint=compute_fingerprint(value),
                pickled_value=serialize(value),
            )
            for (owner, name), value in values.items()
            if not isinstance(value, ModuleType) and is_picklable([owner, value])
        ]

    def restore(self) -> None:
        """Assign the values in this process. An attribute that is equal keeps its identity."""
        for owner, name, fingerprint, pickled_value in self._attributes:
            if name not in vars(owner) or compute_fingerprint(vars(owner)[name]) != fingerprint:
                with suppress(AttributeError, TypeError):  # It is read-only, like an enum member.
                    setattr(owner, name, pickle.loads(pickled_value))


def _is_pickled_by_reference(owner: Any) -> bool:
    """Return whether a worker imports the class or module `owner`, instead of unpickling it."""
    if isinstance(owner, ModuleType):
        return owner.__name__ != "__main__"
    return owner.__module__ != "__main__" and "<locals>" not in owner.__qualname__
