"""Compiles rules into C functions that a cached kernel can call.

Each function takes the address of a state buffer (see `state_buffer.py`), and returns whether the
rules raised an exception.
"""

import dis
import itertools
import math
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any

import gymnasium as gym
import numba
import numpy as np
from numba import types
from numba.extending import intrinsic

from neat_gym.envs.compilation import FunctionCopier
from neat_gym.envs.compiled.call_graph import (
    find_assigned_attributes,
    find_reachable_functions,
    find_used_attributes,
    is_part_of_rules,
    unwrap_function,
)
from neat_gym.envs.compiled.entry_points import EntryPointFactory
from neat_gym.envs.compiled.faults import FaultRegistry, Location, PythonRequiredError
from neat_gym.envs.compiled.fields import (
    MAX_TUPLE_SIZE,
    Field,
    exceeds_int64,
    get_static_attribute,
    infer_fields,
    pack_fields,
)
from neat_gym.envs.compiled.pipeline import Compilation
from neat_gym.envs.compiled.python_types import (
    PythonType,
    SharedTypes,
    get_scalar_type,
    get_value_type,
    promote_types,
)
from neat_gym.envs.compiled.rules import Rules, create_missing_method_error
from neat_gym.envs.compiled.self_type import FieldTooNarrowError, SelfType
from neat_gym.envs.compiled.state_buffer import (
    IO_FIELD_NAMES,
    WORD_SIZE,
    create_buffer_dtype,
    get_byte_offset,
)
from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.errors import NeatGymError

_SPACE_ATTRIBUTES = "n", "start", "nvec", "low", "high", "shape"
"""The attributes of a space that rules may read, as in `self.action_space.n`."""


@dataclass(frozen=True, eq=False)
class CompiledFunctions:
    """The compiled entry points of one class of rules, and the layout of their state."""

    fields: dict[str, Field]
    buffer_dtype: np.dtype
    """The record dtype of a state buffer."""
    functions: dict[str, Any]
    """A Numba `cfunc` for each entry point."""
    faults: FaultRegistry
    written_fields: dict[str, Location]
    """The arrays that the rules modify in place, with a line that does so."""
    uses_float32: bool

    @property
    def observation_size(self) -> int:
        """The number of values in the flat observation."""
        return self.buffer_dtype["values"].shape[0]

    @property
    def first_field_word(self) -> int:
        """The index of the word that holds the first byte of the fields."""
        return get_byte_offset(self.buffer_dtype, "fields") // WORD_SIZE

    def create_state_buffer(self, rules: Rules) -> tuple[np.ndarray, list[np.ndarray]]:
        """Create a state buffer with the field values of `rules`.

        Returns:
            The buffer as int64 words, and the shared arrays that it points to. The caller must
            keep those alive for as long as it uses the buffer or a copy.
        """
        buffer = np.zeros(1, self.buffer_dtype)
        buffer["mask"] = 1
        shared_arrays = pack_fields(rules, self.fields, buffer["fields"][0])
        return buffer.view(np.int64), shared_arrays

    def locate_fields(self, names: Sequence[str]) -> tuple[np.ndarray, np.dtype]:
        """Locate the fields `names` in a state buffer.

        Returns:
            The indices of the words that hold them, and a record dtype that reads the fields from
            the concatenation of those words.
        """
        word_indices: list[int] = []
        formats = {}
        offsets = {}
        fields_offset = get_byte_offset(self.buffer_dtype, "fields")
        for name in names:
            field = self.fields.get(name)
            if field is None or field.storage == "shared":
                raise NeatGymError(
                    f"info_fields has {name!r}, which is not a number or an array that the rules "
                    "change. Name only such fields."
                )
            byte_offset = fields_offset + get_byte_offset(self.buffer_dtype["fields"], name)
            first_word, offset_in_word = divmod(byte_offset, WORD_SIZE)
            word_count = math.ceil((offset_in_word + field.storage_dtype.itemsize) / WORD_SIZE)
            formats[name] = field.storage_dtype
            offsets[name] = WORD_SIZE * len(word_indices) + offset_in_word
            word_indices += range(first_word, first_word + word_count)
        layout: Any = {
            "names": list(formats),
            "formats": list(formats.values()),
            "offsets": list(offsets.values()),
            "itemsize": WORD_SIZE * len(word_indices),
        }
        return np.array(word_indices, np.int64), np.dtype(layout)


_cache: dict[str, CompiledFunctions] = {}
"""By a fingerprint of the code, the constants and the field types."""


def compile_rules(
    initial_rules: Rules, started_rules: Rules, create_entry_points: EntryPointFactory
) -> CompiledFunctions:
    """Compile rules, or return this process's earlier result for the same code and types.

    Only the types of the fields are compiled in, so other values need no new compilation.

    Args:
        initial_rules: A copy of the rules from before an episode.
        started_rules: A copy from after `start`, or after a step, which shows further fields.
        create_entry_points: Creates the functions that kernels call, for an env or for a game.

    Raises:
        PythonRequiredError: If the compiled rules would differ from the Python rules.
        NeatGymError: If Numba cannot compile them.
    """
    if type(initial_rules).advance is Rules.advance:
        raise create_missing_method_error(initial_rules, "advance(self, action, rng)")
    functions = find_reachable_functions(type(initial_rules), initial_rules.entry_points)
    assigned_names = find_assigned_attributes(functions)
    used_names = find_used_attributes(functions)
    used_names |= {*initial_rules.entry_points, *getattr(initial_rules, "info_fields", ())}
    for name in sorted(used_names):
        values = [get_static_attribute(rules, name) for rules in (initial_rules, started_rules)]
        if exceeds_int64(values):
            location = _find_attribute_use(functions, name)
            raise PythonRequiredError(location, f"self.{name} needs more than 64 bits")

    fields = infer_fields(
        initial_rules, started_rules, used_names=used_names, assigned_names=assigned_names
    )
    members = {
        name: value
        for name in sorted(used_names - fields.keys() - {"np_random"})
        if (value := get_static_attribute(started_rules, name)) is not None
    }
    shared_types: SharedTypes = {
        name: _infer_python_type(initial_rules, started_rules, name) for name in fields
    }
    list_names = sorted(
        name
        for name in fields.keys() - assigned_names
        if isinstance(get_static_attribute(started_rules, name), list)
    )
    spaces = initial_rules.observation_space, initial_rules.action_space
    signature = repr([fields, shared_types, list_names, spaces])
    key = compute_fingerprint([signature, members, functions, create_entry_points])
    if key not in _cache:
        builder = _Builder(
            rules=initial_rules,
            fields=fields,
            members=members,
            shared_types=shared_types,
            list_names=list_names,
            create_entry_points=create_entry_points,
        )
        _cache[key] = builder.compile_until_stable()
    _check_initial_aliases(initial_rules, _cache[key])
    return _cache[key]


@dataclass
class _Builder:
    """Compiles rules, and revises the types of their fields by what the compiler finds."""

    rules: Rules
    fields: dict[str, Field]
    members: Mapping[str, Any]
    """The attributes that are no fields: methods, properties and constants."""
    shared_types: SharedTypes
    list_names: Sequence[str]
    """The fields that are lists in Python, and that the rules never rebind."""
    create_entry_points: EntryPointFactory

    def compile_until_stable(self) -> CompiledFunctions:
        """Compile repeatedly, until neither `fields` nor `shared_types` needs a revision."""
        while True:
            compilation = Compilation(self.shared_types)
            try:
                compiled = self._compile_functions(compilation)
            except FieldTooNarrowError as error:
                field = self.fields[error.field_name]
                self.fields[error.field_name] = field.promote_dtype(error.dtype)
                continue
            except NeatGymError:
                # The cause may be a write to a field that was assumed to be read-only.
                if not self._make_fields_writable():
                    raise
                continue
            compilation.aliases.check_fields(self.fields)
            stale_names = [
                name
                for name in compilation.aliases.stale_aliases
                if not self.fields[name].is_copied_on_read
            ]
            for name in stale_names:
                self.fields[name] = replace(self.fields[name], is_copied_on_read=True)
            if not (compilation.is_outdated() or stale_names):
                return compiled

    def _make_fields_writable(self) -> bool:
        """Store shared arrays and lists as per-episode arrays. Return whether there were any."""
        names = {name for name, field in self.fields.items() if field.storage == "shared"}
        names |= {name for name in self.list_names if self.fields[name].storage == "value"}
        for name in names:
            self.fields[name] = replace(self.fields[name], storage="array")
        return bool(names)

    def _compile_functions(self, compilation: Compilation) -> CompiledFunctions:
        copier = FunctionCopier(compilation.jit_function, is_part_of_rules)
        self_type = SelfType(
            self.fields,
            self._convert_members(copier),
            copy_function=copier.copy_function,
            jit_function=compilation.jit_function,
        )
        buffer_dtype = create_buffer_dtype(self.rules, self.fields)
        view_buffer = _create_buffer_viewer(buffer_dtype, self_type)
        entry_points = self.create_entry_points(self.rules, view_buffer, compilation.jit_function)
        functions = {name: _compile_cfunc(function) for name, function in entry_points.items()}
        return CompiledFunctions(
            fields=self.fields,
            buffer_dtype=buffer_dtype,
            functions=functions,
            faults=compilation.faults,
            written_fields=compilation.aliases.find_written_fields(),
            uses_float32=compilation.uses_float32,
        )

    def _convert_members(self, copier: FunctionCopier) -> dict[str, Any]:
        """Return `members` with each constant in a `staticmethod`, as `SelfType` takes them."""
        cls = type(self.rules)
        advance = find_reachable_functions(cls, ["advance"])[0]
        members = {}
        for name, member in self.members.items():
            if isinstance(get_static_attribute(cls, name), FunctionType | property):
                members[name] = member
                continue
            with suppress(ValueError):  # Numba has no type for it, so the rules cannot read it.
                constant = copier.convert_constant(_convert_space(unwrap_function(member)), advance)
                numba.typeof(constant)
                members[name] = staticmethod(constant)
        return members


def _create_buffer_viewer(buffer_dtype: np.dtype, self_type: SelfType) -> Callable[..., Any]:
    """Create an intrinsic that views the state buffer at an address as `(record, self)`."""
    result_type = types.Tuple([numba.from_dtype(buffer_dtype[[*IO_FIELD_NAMES]]), self_type])
    fields_offset = get_byte_offset(buffer_dtype, "fields")

    @intrinsic
    def view_buffer(typing_context: Any, address_type: Any) -> Any:
        def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            (address,) = arguments
            addresses = address, builder.add(address, address.type(fields_offset))
            pointer_types = map(context.get_value_type, result_type)
            pointers = map(builder.inttoptr, addresses, pointer_types, strict=True)
            return context.make_tuple(builder, result_type, list(pointers))

        return result_type(types.int64), generate_code

    return view_buffer


def _compile_cfunc(entry_point: Any) -> Any:
    """Compile `entry_point` into a C function that returns whether it raised."""
    entry_point.compile((types.int64,))

    @numba.cfunc(types.boolean(types.int64))
    def call_entry_point(address: int) -> bool:
        try:
            entry_point(address)
        except Exception:
            return True
        return False

    return call_entry_point


def _convert_space(value: Any) -> Any:
    """Convert a space to a named tuple of its numeric attributes. Other values are unchanged."""
    if not isinstance(value, gym.Space):
        return value
    names = [name for name in _SPACE_ATTRIBUTES if hasattr(value, name)]
    return namedtuple("Space", names)(*(getattr(value, name) for name in names))


def _infer_python_type(initial_rules: Rules, started_rules: Rules, name: str) -> PythonType:
    """Infer the type that the field `name` has in Python."""
    initial_value = get_static_attribute(initial_rules, name)
    started_value = get_static_attribute(started_rules, name)
    python_type = promote_types(get_value_type(initial_value), get_value_type(started_value))
    is_long_tuple = isinstance(python_type, tuple) and np.size(started_value) > MAX_TUPLE_SIZE
    return get_scalar_type(python_type) if is_long_tuple else python_type


def _find_attribute_use(functions: Sequence[FunctionType], name: str) -> Location:
    """Find a line of `functions` that uses the attribute `name`, or else their first line."""
    for function in functions:
        for instruction in dis.get_instructions(function):
            if instruction.argval == name:
                return Location(function.__code__.co_filename, instruction.line_number or 0)
    code = functions[0].__code__
    return Location(code.co_filename, code.co_firstlineno)


def _check_initial_aliases(rules: Rules, compiled: CompiledFunctions) -> None:
    """Raise `PythonRequiredError` if a field that is modified in place begins as an alias."""
    for name, other_name in itertools.product(compiled.written_fields, compiled.fields):
        value = get_static_attribute(rules, name)
        other_value = get_static_attribute(rules, other_name)
        are_arrays = isinstance(value, np.ndarray) and isinstance(other_value, np.ndarray)
        is_shared = np.shares_memory(value, other_value) if are_arrays else value is other_value
        if name != other_name and value is not None and is_shared:
            reason = f"self.{name} is modified in place, and shares memory with self.{other_name}"
            raise PythonRequiredError(compiled.written_fields[name], reason)
