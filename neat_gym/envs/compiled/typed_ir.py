"""A read-only view of a function's Numba IR after type inference."""

from collections.abc import Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

from numba import types
from numba.core import ir

from neat_gym.envs.compiled.self_type import SelfType


@dataclass(frozen=True)
class Callee:
    """The target of a call expression."""

    name: str
    function: Any = None
    """The Python object that is called, or None for a method."""
    receiver: ir.Var | None = None
    """For a method, the variable that it is called on."""
    code: CodeType | None = None
    """Set if the callee is a part of the rules, and so has been analyzed."""

    @property
    def package(self) -> str:
        """The top-level package that defines `function`, or "" if that is unknown."""
        return str(getattr(self.function, "__module__", "")).partition(".")[0]

    @property
    def assigned_field(self) -> str | None:
        """The name of the field, if the call stands for `self.name = value`."""
        return getattr(self.function, "field_name", None)


class TypedFunction:
    """The statements of one function, with the Numba type of each variable."""

    def __init__(self, state: Any) -> None:
        """Copy the IR from Numba's pipeline `state`. Later passes do not affect this view."""
        self.code: CodeType = state.func_id.code
        self.blocks = {label: list(block.body) for label, block in state.func_ir.blocks.items()}
        self._typemap = state.typemap
        self._definitions: dict[str, list[Any]] = {}
        for statement in self.iter_statements(ir.Assign):
            self._definitions.setdefault(statement.target.name, []).append(statement.value)

    def iter_statements(self, cls: Any = ir.Stmt) -> Iterator[Any]:
        """Yield the statements that are instances of `cls`."""
        for body in self.blocks.values():
            yield from (statement for statement in body if isinstance(statement, cls))

    def get_type(self, variable: ir.Var) -> Any:
        """Return the Numba type of `variable`, which is never a literal type."""
        return types.unliteral(self._typemap[variable.name])

    def get_definition(self, variable: ir.Var) -> Any:
        """Return the expression or constant that defines `variable`, or None if several do."""
        values = self._definitions.get(variable.name, [])
        if len(values) != 1:
            return None
        return self.get_definition(values[0]) if isinstance(values[0], ir.Var) else values[0]

    def get_callee(self, call: ir.Expr) -> Callee:
        """Resolve the target of `call`. Its name is "" if the target is not static."""
        function_type = self.get_type(call.func)
        definition = self.get_definition(call.func)
        if isinstance(function_type, types.Dispatcher):
            function = function_type.dispatcher.py_func
            return Callee(function.__name__, function, code=function.__code__)
        if isinstance(definition, ir.Global | ir.FreeVar):
            return Callee(getattr(definition.value, "__name__", ""), definition.value)
        if not is_operation(definition, "getattr"):
            return Callee("")
        owner_type = self.get_type(definition.value)
        if isinstance(owner_type, types.Module):
            return Callee(definition.attr, getattr(owner_type.pymod, definition.attr))
        code = owner_type.get_code(definition.attr) if isinstance(owner_type, SelfType) else None
        return Callee(definition.attr, receiver=definition.value, code=code)

    def get_self_attribute(self, value: Any) -> tuple[SelfType, str] | None:
        """Return the type of `self` and the name, if `value` is the expression `self.name`."""
        if is_operation(value, "getattr"):
            owner_type = self.get_type(value.value)
            if isinstance(owner_type, SelfType):
                return owner_type, value.attr
        return None


def is_operation(value: Any, *operations: str) -> bool:
    """Return whether `value` is an expression whose `op` is one of `operations`."""
    return isinstance(value, ir.Expr) and value.op in operations


def bind_arguments(call: ir.Expr, callee: Callee) -> dict[str, ir.Var]:
    """Map the parameter names of `callee.code` to the arguments of `call`, apart from `*args`."""
    assert callee.code is not None
    names = callee.code.co_varnames[: callee.code.co_argcount]
    positional = [callee.receiver, *call.args] if callee.receiver else call.args
    return dict(zip(names, positional, strict=False)) | dict(call.kws)


def build_call(function: Any, arguments: list[Any], result: ir.Var) -> list[ir.Assign]:
    """Build the statements for `result = function(*arguments)`. An argument may be a constant."""
    location = result.loc
    statements = []

    def assign_temporary(value: Any) -> ir.Var:
        variable = result.scope.redefine("$inserted", location)
        statements.append(ir.Assign(value, variable, location))
        return variable

    callee = assign_temporary(ir.Global(function.__name__, function, location))
    variables = [
        argument
        if isinstance(argument, ir.Var)
        else assign_temporary(ir.Const(argument, location, use_literal_type=False))
        for argument in arguments
    ]
    call = ir.Expr.call(callee, variables, kws=(), loc=location)
    return [*statements, ir.Assign(call, result, location)]
