"""Undoes an episode's changes to the fields in Python, and keeps the user's changes.

An episode works on copies of the mutable fields. A copy that the user may have edited is compared
with a snapshot before and after each call of the rules, which attributes each change to the user
or to the rules.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from neat_gym.envs.compiled.call_graph import (
    find_assigned_attributes,
    find_reachable_functions,
    find_used_attributes,
)
from neat_gym.envs.compiled.values import (
    are_equal,
    copy_value,
    copy_values,
    is_mutable,
    merge_edits,
)

_STATE_ATTRIBUTE = "_episode_state"
"""The attribute of the rules that holds their `EpisodeState`."""
_MAX_EAGER_SNAPSHOT_SIZE = 4096
"""An array of up to this many elements always has a snapshot. Other values get one only when they
are read from outside the rules, since comparing them on each step would be slow."""


@dataclass(frozen=True)
class FieldNames:
    """The names of the attributes that the rules use, and of those that they assign."""

    used: tuple[str, ...]
    assigned: frozenset[str]

    @classmethod
    def from_rules(cls, rules: Any) -> FieldNames:
        """Find the names in the bytecode of `rules`."""
        functions = find_reachable_functions(type(rules), rules.entry_points)
        return cls(
            used=tuple(sorted(find_used_attributes(functions))),
            assigned=frozenset(find_assigned_attributes(functions)),
        )


@dataclass
class _Snapshot:
    """A copy of a field's last known value, and who has changed it in this episode."""

    value: Any
    is_changed_by_rules: bool = False
    is_changed_by_user: bool = False

    def update_value(self, value: Any, rules: Any) -> bool:
        """Record `value`, and return whether it differs from the previous one."""
        if type(value) is type(self.value) is np.ndarray and not value.dtype.hasobject:
            if value.shape == self.value.shape and value.tobytes() == self.value.tobytes():
                return False
            self.value = value.copy()
            return True
        if are_equal(value, self.value):
            return False
        self.value = copy_value(value, rules)
        return True


class _UserEdit(NamedTuple):
    """A change from `before` to `after`, to be merged into a field's `initial` value."""

    initial: Any
    before: Any
    after: Any


class EpisodeState:
    """The bookkeeping for one episode. Each method takes the `rules` that own it."""

    def __init__(self, rules: Any, names: FieldNames) -> None:
        """Replace the mutable fields of `rules` by copies."""
        attributes = vars(rules)
        values = {name: _get_field_value(rules, name) for name in names.used}
        mutable_values = {name: value for name, value in values.items() if is_mutable(value)}
        self.names = names
        self.copies = copy_values(mutable_values, rules)
        self._restored_names = sorted({*names.assigned, *mutable_values})
        self._initial_values = {
            name: attributes[name] for name in self._restored_names if name in attributes
        }
        """Only those of the instance. The others are class attributes."""
        self._snapshots = {
            name: _Snapshot(value.copy())
            for name, value in mutable_values.items()
            if type(value) is np.ndarray and value.size <= _MAX_EAGER_SNAPSHOT_SIZE
        }
        self._is_running = False
        attributes |= self.copies
        self._record_values(attributes)
        if len(self._snapshots) < len(mutable_values):
            _install_read_hook(type(rules))

    def call_rules(self, rules: Any, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call `method` with `arguments`, and attribute all that it changes to the episode."""
        if self._is_running:
            return method(*arguments)
        attributes = vars(rules)
        for name, value in self.copies.items():
            if attributes.get(name) is not value and name not in self.names.assigned:
                self._accept_assignment(rules, name)
        for name, snapshot in self._snapshots.items():
            if snapshot.is_changed_by_rules:
                continue
            if snapshot.update_value(attributes.get(name), rules):
                snapshot.is_changed_by_user = True
        self._is_running = True
        try:
            return method(*arguments)
        finally:
            self._is_running = False
            for name, snapshot in self._snapshots.items():
                if snapshot.update_value(attributes.get(name), rules):
                    snapshot.is_changed_by_rules = True
            self._record_values(attributes)

    def record_read(self, rules: Any, name: str, value: Any) -> None:
        """Take a first snapshot of the field `name`, if it is read from outside the rules."""
        if name in self.copies and not (self._is_running or name in self._snapshots):
            is_changed = not are_equal(value, self._get_initial_value(rules, name))
            snapshot = _Snapshot(copy_value(value, rules), is_changed_by_rules=is_changed)
            self._snapshots[name] = snapshot

    def restore_fields(self, rules: Any) -> None:
        """Give the fields their values from before the episode, with the user's changes."""
        attributes = vars(rules)
        edits = {}
        for name in self._restored_names:
            value = attributes.get(name)
            if self._is_reassigned(name, value):
                continue
            if name in self._initial_values:
                attributes[name] = self._initial_values[name]
            else:
                attributes.pop(name, None)
            snapshot = self._snapshots.get(name)
            if snapshot is None:
                continue
            initial = self._get_initial_value(rules, name)
            if snapshot.is_changed_by_user and not snapshot.is_changed_by_rules:
                edits[name] = _UserEdit(initial, before=initial, after=value)
            elif not are_equal(value, snapshot.value):
                edits[name] = _UserEdit(initial, before=snapshot.value, after=value)
        if edits:  # The initial values may belong to the class, so the edits go into copies.
            targets = copy_values({name: edit.initial for name, edit in edits.items()}, rules)
            for name, edit in edits.items():
                attributes[name] = merge_edits(targets[name], edit.before, edit.after)

    def lock_discarded_arrays(self, rules: Any) -> None:
        """Make the episode's copies of constant arrays read-only, as a later edit would be lost."""
        for name, snapshot in self._snapshots.items():
            value = self.copies[name]
            is_discarded = vars(rules).get(name) is not value
            if isinstance(value, np.ndarray) and is_discarded and not snapshot.is_changed_by_rules:
                value.flags.writeable = False

    def _record_values(self, attributes: dict[str, Any]) -> None:
        self._last_values = attributes.copy()
        self._last_values.pop(_STATE_ATTRIBUTE, None)

    def _is_reassigned(self, name: str, value: Any) -> bool:
        """Return whether the user has assigned `value` since the last call of the rules."""
        last_value = self._last_values.get(name)
        # A pickled copy has equal numbers that are not the same objects.
        return value is not last_value and (is_mutable(value) or not are_equal(value, last_value))

    def _accept_assignment(self, rules: Any, name: str) -> None:
        """Make the value that the user assigned to `name` in mid-episode the initial one."""
        value = _get_field_value(rules, name)
        self._initial_values[name] = value
        self.copies[name] = copy_value(value, rules)
        vars(rules)[name] = self.copies[name]
        if name in self._snapshots:
            self._snapshots[name] = _Snapshot(copy_value(value, rules))

    def _get_initial_value(self, rules: Any, name: str) -> Any:
        return self._initial_values.get(name, getattr(type(rules), name, None))


def _get_field_value(rules: Any, name: str) -> Any:
    """Return the attribute `name` without triggering the read hook, or None if there is none."""
    attributes = vars(rules)
    return attributes[name] if name in attributes else getattr(type(rules), name, None)


def _install_read_hook(cls: Any) -> None:
    """Make `cls` report attribute reads. That slows every access, so it is done only on demand."""
    if cls.__getattribute__ is object.__getattribute__:
        cls.__getattribute__ = _read_attribute


def _read_attribute(rules: Any, name: str) -> Any:
    value = object.__getattribute__(rules, name)
    state = object.__getattribute__(rules, _STATE_ATTRIBUTE)
    if state is not None and name in state.copies:
        state.record_read(rules, name, value)
    return value
