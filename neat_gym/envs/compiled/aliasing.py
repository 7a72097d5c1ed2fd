"""Alias analysis for array fields.

In Python, `self.a = value` rebinds a name. Compiled, it copies `value` into the field's storage.
The two differ if the old array is still in use, or if the new one stays shared and is written to.

The analysis is interprocedural: each function gets a summary of its effects on arrays and of the
origins of its result, which its callers translate at each call site.
"""

import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, Literal, NamedTuple

import numpy as np
from numba import types
from numba.core import analysis, ir
from numba.np.numpy_support import as_dtype

from neat_gym.envs.compiled.faults import Location, PythonRequiredError
from neat_gym.envs.compiled.fields import Field
from neat_gym.envs.compiled.self_type import FieldTooNarrowError, SelfType
from neat_gym.envs.compiled.typed_ir import Callee, TypedFunction, bind_arguments, is_operation

_VIEW_FUNCTIONS = {
    *("asarray", "ascontiguousarray", "asfortranarray", "atleast_1d", "atleast_2d", "atleast_3d"),
    *("reshape", "ravel", "view", "expand_dims", "squeeze", "broadcast_to", "diagonal", "diag"),
    *("transpose", "swapaxes", "moveaxis", "flip", "fliplr", "flipud", "rot90", "real", "imag"),
    *("as_strided", "sliding_window_view", "next", "pop", "get", "choice"),
}
"""The functions and methods whose result may share memory with an argument."""
_IN_PLACE_METHODS = {"fill", "sort", "put", "itemset", "partition"}
_IN_PLACE_FUNCTIONS = {"shuffle", "fill_diagonal", "copyto", "put", "putmask", "put_along_axis"}
_SEQUENCE_FUNCTIONS = len, sum, min, max, enumerate, zip
"""The functions that treat a list and an array alike."""
_COPY_HINT = "call .copy() on the array"

type EffectType = Literal["write", "write_float", "compute", "store"]
""""write" modifies elements, and "write_float" does so with a float. "compute" uses the array in a
way that differs for a list. "store" assigns it to a field."""


class Origin(NamedTuple):
    """A possible owner of an array's memory."""

    source: Literal["field", "parameter", "global", "allocation"]
    name: str
    tuple_index: int | None = None
    """If the variable is a tuple, the index of the item that holds the array."""


_GLOBAL_ORIGIN = Origin("global", "")


class Effect(NamedTuple):
    """An operation of a statement on the array from `origin`."""

    effect_type: EffectType
    origin: Origin
    location: Location
    field_name: str = ""
    """For "store", the field that is rebound."""

    @property
    def is_write(self) -> bool:
        return self.effect_type in ("write", "write_float")


@dataclass
class _FunctionSummary:
    effects: set[Effect] = field(default_factory=set)
    result_origins: set[Origin] = field(default_factory=set)


class _CallSite(NamedTuple):
    summary: _FunctionSummary
    arguments: dict[str, ir.Var | None]
    """The caller's variable for each of the callee's parameters."""


class AliasAnalysis:
    """The aliasing hazards in all the functions of one compilation."""

    def __init__(self) -> None:
        self.summaries: dict[CodeType | None, _FunctionSummary] = {}
        self.stale_aliases: dict[str, Location] = {}
        """The fields that are rebound while their old array is in use."""
        self.shared_arrays: list[tuple[set[str], Location]] = []
        """Groups of fields that hold the same array, or overlapping views."""

    def add_function(self, function: TypedFunction, blocks: dict[int, ir.Block]) -> None:
        """Analyze `function`, whose IR is `blocks`. Its callees must have been added before."""
        _FunctionAnalysis(self, function, blocks).record_hazards()

    def find_written_fields(self) -> dict[str, Location]:
        """Find the fields that are modified in place, with the first line that modifies each."""
        return self._find_fields("write", "write_float")

    def check_fields(self, fields: dict[str, Field]) -> None:
        """Raise `PythonRequiredError` for a hazard that copying on each read cannot remove."""
        written_fields = self.find_written_fields()
        for name, location in self.stale_aliases.items():
            if name in written_fields:
                reason = f"the old array of self.{name} is used after this assignment"
                raise PythonRequiredError(location, f"{reason}; {_COPY_HINT}")
        for names, location in self.shared_arrays:
            if written_names := sorted(names & written_fields.keys()):
                reason = f"self.{written_names[0]} is modified in place, and shares its array"
                raise PythonRequiredError(location, f"{reason}; {_COPY_HINT}")
        truncating_writes = {
            name: location
            for name, location in self._find_fields("write_float").items()
            if fields[name].dtype.kind != "f"
        }
        for name, location in (truncating_writes | self._find_fields("compute")).items():
            if fields[name].is_sequence:
                reason = f"self.{name} is a list or a long tuple; make it a NumPy array"
                raise PythonRequiredError(location, reason)

    def _find_fields(self, *effect_types: EffectType) -> dict[str, Location]:
        """Find the fields with an effect of `effect_types`, and the first such line of each."""
        effects = [effect for summary in self.summaries.values() for effect in summary.effects]
        return {
            effect.origin.name: effect.location
            for effect in sorted(effects, key=lambda effect: -effect.location.line)
            if effect.effect_type in effect_types and effect.origin.source == "field"
        }


class _FunctionAnalysis:
    """A flow-insensitive points-to analysis of one function, with liveness at each field store.

    A statement is identified by the `label` of its block and its `index` in that block.
    """

    def __init__(
        self, program: AliasAnalysis, function: TypedFunction, blocks: dict[int, ir.Block]
    ) -> None:
        self._program = program
        self._function = function
        self._blocks = blocks
        self._origins: dict[str, set[Origin]] = {}
        self._propagate_origins()
        self._effects = {
            label: [list(self._iter_effects(statement)) for statement in body]
            for label, body in function.blocks.items()
        }

    def record_hazards(self) -> None:
        """Add this function's summary and hazards to the program's."""
        summary = self._program.summaries.setdefault(self._function.code, _FunctionSummary())
        for statement in self._function.iter_statements(ir.Return):
            summary.result_origins |= self._origins.get(statement.value.name, set())
        fields_by_origin: dict[Origin, set[str]] = {}
        for label, block_effects in self._effects.items():
            for index, effects in enumerate(block_effects):
                summary.effects.update(effects)
                for store in (effect for effect in effects if effect.effect_type == "store"):
                    self._check_store(store, label, index)
                    if store.origin.source in ("allocation", "parameter"):
                        field_names = fields_by_origin.setdefault(store.origin, set())
                        field_names.add(store.field_name)
                        if len(field_names) > 1:
                            self._program.shared_arrays.append((field_names, store.location))

    def _propagate_origins(self) -> None:
        """Infer the origins of all variables, iterating to a fixed point."""
        origin_count = 0
        while True:
            for statement in self._function.iter_statements(ir.Assign):
                if _may_hold_array(self._function.get_type(statement.target)):
                    origins = self._infer_origins(statement)
                    self._origins.setdefault(statement.target.name, set()).update(origins)
            previous_count = origin_count
            origin_count = sum(map(len, self._origins.values()))
            if origin_count == previous_count:
                return

    def _check_store(self, store: Effect, label: int, index: int) -> None:
        """Record or raise the hazards of `store`, an effect of the statement at `index`."""
        statement = self._function.blocks[label][index]
        location = _get_location(statement)
        source = store.origin
        target = Origin("field", store.field_name)
        live_origins = self._get_origins(self._find_live_names(label, index))
        argument_origins = self._get_argument_origins(statement)
        shared_arrays = self._program.shared_arrays
        if target in live_origins or target in argument_origins:
            self._program.stale_aliases[store.field_name] = location
        if source.source == "global":
            shared_arrays.append(({target.name}, store.location))
        elif source.source == "field":
            if source == target:
                return
            if self._find_call_site(statement.value) is not None:
                # The callee has checked its own stores, but not those of its arguments.
                if source in argument_origins:
                    shared_arrays.append(({source.name, target.name}, location))
            elif not self._is_moved(source, label, index):
                shared_arrays.append(({source.name, target.name}, store.location))
        elif source in live_origins and any(
            effect.is_write and effect.origin in (source, target)
            for effect in self._iter_later_effects(label, index)
        ):
            reason = f"the array that is assigned to self.{target.name} is modified later"
            raise PythonRequiredError(location, f"{reason}, under one of two names; {_COPY_HINT}")

    def _is_moved(self, origin: Origin, label: int, index: int) -> bool:
        """Return whether the field `origin` gets a new array after `index`, before any write."""
        for effects in self._effects[label][index + 1 :]:
            if any(effect.is_write for effect in effects):
                return False
            stores = [effect for effect in effects if effect.field_name == origin.name]
            if stores:
                return all(store.origin.source == "allocation" for store in stores)
        return False

    def _get_argument_origins(self, statement: ir.Assign) -> set[Origin]:
        """Return the origins of the arguments, if `statement` calls a function of the rules."""
        call = statement.value
        if is_operation(call, "call") and self._function.get_callee(call).code:
            return self._get_origins(variable.name for variable in call.list_vars())
        return set()

    def _find_live_names(self, label: int, index: int) -> set[str]:
        """Find the variables that are live after the statement, apart from its target."""
        graph = analysis.compute_cfg_from_blocks(self._blocks)
        usage = analysis.compute_use_defs(self._blocks)
        live_map = analysis.compute_live_map(graph, self._blocks, usage.usemap, usage.defmap)
        names = {name for successor, _ in graph.successors(label) for name in live_map[successor]}
        body = self._function.blocks[label]
        for statement in reversed(body[index + 1 :]):
            if not isinstance(statement, ir.Assign):
                names.update(variable.name for variable in statement.list_vars())
                continue
            names.discard(statement.target.name)
            if isinstance(statement.value, ir.Var):
                names.add(statement.value.name)
            elif isinstance(statement.value, ir.Inst):
                names.update(variable.name for variable in statement.value.list_vars())
        return names - {body[index].target.name}

    def _iter_later_effects(self, label: int, index: int) -> Iterator[Effect]:
        """Yield the effects of all the statements that may run after this one."""
        graph = analysis.compute_cfg_from_blocks(self._blocks)
        loop_labels = {body_label for loop in graph.in_loops(label) for body_label in loop.body}
        later_effects = self._effects[label][index + 1 :]
        for later_label in {*graph.descendents(label), *loop_labels}:
            later_effects += self._effects[later_label]
        return (effect for effects in later_effects for effect in effects)

    def _get_origins(self, variable_names: Iterable[str]) -> set[Origin]:
        """Return the union of the variables' origins, without tuple indices."""
        origins = (origin for name in variable_names for origin in self._origins.get(name, ()))
        return {origin._replace(tuple_index=None) for origin in origins}

    def _infer_origins(self, statement: ir.Assign) -> set[Origin]:
        """Infer the origins of the value that `statement` assigns."""
        value = statement.value
        if isinstance(value, ir.Arg):
            return {Origin("parameter", value.name)}
        if isinstance(value, ir.Global | ir.FreeVar | ir.Const):
            return {_GLOBAL_ORIGIN}
        if isinstance(value, ir.Var):
            return set(self._origins.get(value.name, ()))
        if not isinstance(value, ir.Expr):
            return set()
        if attribute := self._function.get_self_attribute(value):
            self_type, name = attribute
            if name in self_type.fields:
                is_array = self_type.fields[name].storage != "value"
                return {Origin("field", name)} if is_array else set()
        if call_site := self._find_call_site(value):
            return {
                caller_origin._replace(tuple_index=origin.tuple_index)
                for origin in call_site.summary.result_origins
                for caller_origin in self._translate_origin(origin, call_site, statement)
            }
        return self._infer_expression_origins(value, statement.target)

    def _infer_expression_origins(self, expression: ir.Expr, target: ir.Var) -> set[Origin]:
        """Infer the origins of an operator's or a library function's result, `target`."""
        get_type = self._function.get_type
        allocation = {Origin("allocation", target.name)}
        is_array = isinstance(get_type(target), types.Array)
        match expression.op:
            case "cast" | "exhaust_iter":
                return set(self._origins.get(expression.value.name, ()))
            case "build_tuple":
                return {
                    origin._replace(tuple_index=index)
                    for index, item in enumerate(expression.items)
                    for origin in self._get_origins([item.name])
                }
            case "static_getitem" if isinstance(expression.index, int) and expression.index >= 0:
                return {
                    origin._replace(tuple_index=None)
                    for origin in self._origins.get(expression.value.name, ())
                    if origin.tuple_index in (None, expression.index)
                }
            case "getitem" if isinstance(get_type(expression.index), types.Array):
                return allocation
            case "getattr" if isinstance(get_type(expression.value), types.Module):
                return {_GLOBAL_ORIGIN}
            case "getattr" if expression.attr in ("shape", "strides"):
                return set()
            case "inplace_binop" if isinstance(get_type(expression.lhs), types.Array):
                return self._get_origins([expression.lhs.name])
            case "binop" | "inplace_binop" | "unary" if is_array:
                return allocation
            case "call" if is_array:
                callee = self._function.get_callee(expression)
                if callee.name not in _VIEW_FUNCTIONS:
                    outputs = _find_output_arguments(expression, callee)
                    return self._get_origins(output.name for output in outputs) or allocation
        return self._get_origins(variable.name for variable in expression.list_vars()) or allocation

    def _find_call_site(self, value: Any) -> _CallSite | None:
        """Return the call site, if `value` calls an analyzed function or reads a property."""
        summaries = self._program.summaries
        if attribute := self._function.get_self_attribute(value):
            self_type, name = attribute
            is_property = name not in self_type.fields and not self_type.is_method(name)
            return _CallSite(summaries[self_type.get_code(name)], {}) if is_property else None
        if not is_operation(value, "call"):
            return None
        callee = self._function.get_callee(value)
        if callee.code is None or callee.code not in summaries:
            return None
        # A parameter that no argument names may come from `*args`.
        arguments = dict.fromkeys(callee.code.co_varnames, value.vararg)
        return _CallSite(summaries[callee.code], arguments | bind_arguments(value, callee))

    def _translate_origin(
        self, origin: Origin, call_site: _CallSite, statement: ir.Assign
    ) -> set[Origin]:
        """Translate a callee's `origin` into the caller's, for the call in `statement`."""
        if origin.source == "allocation":
            return {Origin("allocation", f"{statement.target.name}/{origin.name}")}
        if origin.source != "parameter":
            return {origin}
        argument = call_site.arguments.get(origin.name)
        return self._get_origins([argument.name]) if argument else {_GLOBAL_ORIGIN}

    def _iter_effects(self, statement: Any) -> Iterator[Effect]:
        """Yield the effects of `statement`, including those of a function that it calls."""

        def create_effects(effect_type: EffectType, variables: Iterable[ir.Var]) -> list[Effect]:
            origins = self._get_origins(variable.name for variable in variables)
            return [Effect(effect_type, origin, _get_location(statement)) for origin in origins]

        get_type = self._function.get_type
        if isinstance(statement, ir.SetItem | ir.StaticSetItem):
            is_float = isinstance(get_type(statement.value), types.Float)
            yield from create_effects("write_float" if is_float else "write", [statement.target])
            if not isinstance(get_type(statement.value), types.Number | types.Boolean):
                yield from create_effects("compute", [statement.target])
        if not isinstance(statement, ir.Assign):
            return
        value = statement.value
        if call_site := self._find_call_site(value):
            for effect in list(call_site.summary.effects):
                for origin in self._translate_origin(effect.origin, call_site, statement):
                    yield effect._replace(origin=origin)
        elif is_operation(value, "call"):
            callee = self._function.get_callee(value)
            if callee.assigned_field:
                yield from self._iter_store_effects(statement, callee.assigned_field)
                return
            yield from create_effects("write", _find_output_arguments(value, callee))
            if not _treats_list_as_array(callee):
                yield from create_effects("compute", value.list_vars())
        elif is_operation(value, "binop", "inplace_binop") and value.fn is not operator.contains:
            yield from create_effects("compute", value.list_vars())
            if value.op == "inplace_binop" and isinstance(get_type(value.lhs), types.Array):
                yield from create_effects("write", [value.lhs])
        elif is_operation(value, "getitem", "static_getitem"):
            index = value.index if value.op == "getitem" else value.index_var
            if index is None or isinstance(get_type(index), types.SliceType):
                yield from create_effects("compute", [value.value])

    def _iter_store_effects(self, statement: ir.Assign, field_name: str) -> Iterator[Effect]:
        """Yield the effects of `statement`, a call of the setter of `field_name`."""
        owner, value = statement.value.args
        self_type: SelfType = self._function.get_type(owner)
        value_type = self._function.get_type(value)
        if not isinstance(value_type, types.Array) or self._is_field(value, field_name):
            return
        dtype = as_dtype(value_type.dtype)
        if not np.can_cast(dtype, self_type.fields[field_name].dtype):
            raise FieldTooNarrowError(field_name, dtype)
        location = _get_location(statement)
        yield Effect("compute", Origin("field", field_name), location)
        for origin in self._get_origins([value.name]) or [Origin("allocation", value.name)]:
            yield Effect("store", origin, location, field_name=field_name)

    def _is_field(self, variable: ir.Var, field_name: str) -> bool:
        """Return whether `variable` is the field itself, as in `self.field_name += 1`."""
        definition = self._function.get_definition(variable)
        if is_operation(definition, "inplace_binop"):
            return self._is_field(definition.lhs, field_name)
        attribute = self._function.get_self_attribute(definition)
        return attribute is not None and attribute[1] == field_name


def _get_location(statement: ir.Stmt) -> Location:
    return Location(statement.loc.filename, statement.loc.line)


def _may_hold_array(numba_type: Any) -> bool:
    """Return whether a value of `numba_type` may be an array, or refer to one."""
    if isinstance(numba_type, types.BaseTuple):
        return any(map(_may_hold_array, numba_type))
    if isinstance(numba_type, types.BoundFunction):
        return _may_hold_array(numba_type.this)
    if isinstance(numba_type, types.Pair):
        return _may_hold_array(numba_type.first_type)
    return isinstance(numba_type, types.IterableType | types.Optional | types.Record)


def _treats_list_as_array(callee: Callee) -> bool:
    """Return whether a library function does the same for a list as for an array."""
    return (
        callee.function in _SEQUENCE_FUNCTIONS
        or callee.package in ("numpy", "neat_gym")
        or callee.name in ("choice", "shuffle")
    )


def _find_output_arguments(call: ir.Expr, callee: Callee) -> list[ir.Var]:
    """Find the arguments of a library `call` that it writes to."""
    outputs = [argument for name, argument in dict(call.kws).items() if name == "out"]
    if callee.receiver and callee.name in _IN_PLACE_METHODS:
        return [callee.receiver]
    if callee.name in _IN_PLACE_FUNCTIONS:
        return call.args[:1]
    if isinstance(callee.function, np.ufunc):
        return [*outputs, *call.args[callee.function.nin :]]
    input_count = {"clip": 2 if callee.receiver else 3, "dot": 2, "round": 2}.get(callee.name)
    return [*outputs, *call.args[input_count:]] if input_count else outputs
