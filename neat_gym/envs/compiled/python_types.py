"""Infers the types that values have when the rules run in Python.

Numba does not tell `float` from `np.float64`, and widens narrow integers. NumPy 2 promotes by
those differences (NEP 50): `np.float32(1) + 0.1` is a float32, and `np.True_ + np.True_` is True.
"""

import operator
from collections.abc import Hashable, Iterable
from functools import reduce
from typing import Any

import numpy as np
from numba import types
from numba.core import ir
from numba.np.numpy_support import as_dtype

from neat_gym.envs.compiled.typed_ir import Callee, TypedFunction, bind_arguments, is_operation

type PythonType = type | np.dtype | tuple[PythonType, ...] | None
"""A built-in number class, a NumPy dtype, a tuple of types, or None if the value is no number.
An array, a list or an iterator has the type of its elements."""
type SharedTypes = dict[Hashable, PythonType]
"""The types of fields (by name), parameters and results, which pass between functions."""

FLOAT32 = np.dtype(np.float32)
COMPARISONS = operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne
_NUMERIC_TYPES = types.Number | types.Boolean | types.Array
_BUILTIN_NUMBERS = bool, int, float, complex
_BUILTIN_BY_NUMBA_TYPE = {
    types.boolean: bool,
    types.int64: int,
    types.float64: float,
    types.complex128: complex,
}


def get_value_type(value: Any) -> PythonType:
    """Return the type of `value`, a number, an array or a nested sequence."""
    if isinstance(value, np.generic | np.ndarray):
        return value.dtype if value.dtype.kind in "biufc" else None
    if isinstance(value, tuple | list):
        return tuple(map(get_value_type, value))
    return next((cls for cls in _BUILTIN_NUMBERS if isinstance(value, cls)), None)


def promote_types(first: PythonType, second: PythonType) -> PythonType:
    """Return NumPy's common type, in which a built-in number adapts to a dtype."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(map(promote_types, first, second, strict=True))
    if isinstance(first, tuple) or isinstance(second, tuple):
        return get_scalar_type((first, second))
    if isinstance(first, type) and isinstance(second, type):
        return max(first, second, key=_BUILTIN_NUMBERS.index)
    # Under NEP 50 an instance of a built-in number is weakly typed, and its class is not.
    operands = [operand() if isinstance(operand, type) else operand for operand in (first, second)]
    return np.result_type(*operands)


def get_scalar_type(python_type: PythonType) -> PythonType:
    """Return the common type of all the numbers in a nested tuple."""
    if isinstance(python_type, tuple):
        return reduce(promote_types, map(get_scalar_type, python_type), None)
    return python_type


def is_dtype(python_type: PythonType, kinds: str = "biufc") -> bool:
    """Return whether `python_type` is a NumPy dtype whose `kind` code is in `kinds`."""
    return isinstance(python_type, np.dtype) and python_type.kind in kinds


def is_float32(python_type: PythonType) -> bool:
    return is_dtype(python_type) and python_type == FLOAT32


def _convert_type(numba_type: Any, is_numpy: bool = False) -> PythonType:
    """Convert `numba_type`. A 64-bit scalar is a built-in number unless `is_numpy`."""
    if isinstance(numba_type, types.Array):
        return _convert_type(numba_type.dtype, is_numpy=True)
    if isinstance(numba_type, types.BaseTuple):
        return tuple(_convert_type(item_type, is_numpy) for item_type in numba_type)
    if isinstance(numba_type, types.Number | types.Boolean):
        numba_type = types.unliteral(numba_type)
        builtin = None if is_numpy else _BUILTIN_BY_NUMBA_TYPE.get(numba_type)
        return builtin or as_dtype(numba_type)
    if isinstance(numba_type, types.IterableType) and numba_type != types.unicode_type:
        return _convert_type(numba_type.iterator_type.yield_type, is_numpy)
    return None


def get_operator(expression: ir.Expr) -> Any:
    """Return the operator of a binary `expression`. For `+=`, that is `operator.add`."""
    return expression.immutable_fn if expression.op == "inplace_binop" else expression.fn


class TypeInference:
    """The Python types of one function's variables, by a flow-insensitive fixed-point iteration.

    A variable that takes values of several types has their common type.
    """

    def __init__(self, function: TypedFunction, shared_types: SharedTypes) -> None:
        """Infer the types in `function`, and add those that leave it to `shared_types`."""
        self.function = function
        self._shared_types = shared_types
        self._types: dict[str, PythonType] = {}
        while True:
            # A repr, since a dtype compares equal to the class that it is made from.
            previous_types = repr(self._types)
            for statement in function.iter_statements(ir.Assign):
                inferred = self._infer_value(statement.value, function.get_type(statement.target))
                name = statement.target.name
                self._types[name] = promote_types(self._types.get(name), inferred)
            if repr(self._types) == previous_types:
                break
        for statement in function.iter_statements(ir.Return):
            self._share_type((function.code, function.get_type(statement.value)), statement.value)

    def get_type(self, variable: ir.Var) -> PythonType:
        """Return the type that `variable` has in Python."""
        return self._types.get(variable.name)

    def promote_operands(self, variables: Iterable[ir.Var]) -> PythonType:
        """Return the common type of those of `variables` that are numbers or arrays."""
        operands = [
            variable
            for variable in variables
            if isinstance(self.function.get_type(variable), _NUMERIC_TYPES)
        ]
        return get_scalar_type(tuple(map(self.get_type, operands)))

    def is_negative_power(self, expression: ir.Expr) -> bool:
        """Return whether a binary `expression` is `integer ** -integer`, which gives a float."""
        if get_operator(expression) is not operator.pow:
            return False
        exponent = self.function.get_definition(expression.rhs)
        is_negated = is_operation(exponent, "unary") and exponent.fn is operator.neg
        is_constant = isinstance(exponent, ir.Const | ir.Global | ir.FreeVar)
        is_integral = self.promote_operands([expression.lhs, expression.rhs]) is int
        return is_integral and (is_negated or (is_constant and exponent.value < 0))

    def _share_type(self, key: Hashable, variable: ir.Var) -> None:
        """Promote the shared type `key` with the type of `variable`."""
        self._shared_types[key] = promote_types(
            self._shared_types.get(key), self.get_type(variable)
        )

    def _get_shared_type(self, key: Hashable, numba_type: Any) -> PythonType:
        """Return the shared type `key`, or convert `numba_type` if that is not known yet."""
        shared_type = self._shared_types.get(key)
        return _convert_type(numba_type) if shared_type is None else shared_type

    def _infer_value(self, value: Any, numba_type: Any) -> PythonType:
        """Infer the type of an assignment's right side, `value`, which has `numba_type`."""
        if isinstance(value, ir.Var):
            return self.get_type(value)
        if isinstance(value, ir.Arg):
            return self._get_shared_type((self.function.code, value.name, numba_type), numba_type)
        if isinstance(value, ir.Const | ir.Global | ir.FreeVar):
            return get_value_type(value.value)
        match getattr(value, "op", None):
            case "phi":
                incoming = [item for item in value.incoming_values if isinstance(item, ir.Var)]
                return reduce(promote_types, map(self.get_type, incoming), None)
            case "cast" | "iternext" | "pair_first":
                return self.get_type(value.value)
            case "build_tuple":
                return tuple(map(self.get_type, value.items))
            case "build_list":
                return reduce(promote_types, map(self.get_type, value.items), None)
            case "exhaust_iter":
                return tuple(self._infer_item(value.value, index) for index in range(value.count))
            case "getiter" | "getitem" | "static_getitem":
                if isinstance(self.function.get_type(value.value), types.Record):
                    return _convert_type(numba_type)
                index = value.index if value.op == "static_getitem" else None
                return self._infer_item(value.value, index)
            case "binop" | "inplace_binop":
                return self._infer_binary(value, numba_type)
            case "unary":
                operand_type = self.get_type(value.value)
                if value.fn is operator.not_:
                    return bool
                return int if operand_type is bool else operand_type
            case "call":
                return self._infer_call(value, numba_type)
        if attribute := self.function.get_self_attribute(value):
            self_type, name = attribute
            field = self_type.fields.get(name)
            if field is None:
                return self._get_shared_type((self_type.get_code(name), numba_type), numba_type)
            if field.storage == "value" or field.is_sequence:
                return self._get_shared_type(name, numba_type)
        return _convert_type(numba_type)

    def _infer_item(self, container: ir.Var, index: Any) -> PythonType:
        """Infer the type of `container[index]`. `index` is None unless it is a constant."""
        container_type = self.get_type(container)
        numba_type = self.function.get_type(container)
        if isinstance(numba_type, types.Array):
            return get_scalar_type(container_type)
        if not (isinstance(numba_type, types.BaseTuple) and isinstance(container_type, tuple)):
            return container_type
        if isinstance(index, slice) or index in range(-len(container_type), len(container_type)):
            return container_type[index]
        return reduce(promote_types, container_type, None)

    def _infer_binary(self, expression: ir.Expr, numba_type: Any) -> PythonType:
        function = get_operator(expression)
        operands = expression.lhs, expression.rhs
        common_type = self.promote_operands(operands)
        if function in COMPARISONS:
            return np.dtype(bool) if is_dtype(common_type) else bool
        if not isinstance(numba_type, _NUMERIC_TYPES):
            return _convert_type(numba_type)
        if function in (operator.is_, operator.is_not, operator.contains):
            return bool
        is_left_array = isinstance(self.function.get_type(expression.lhs), types.Array)
        if expression.op == "inplace_binop" and is_left_array:
            return self.get_type(expression.lhs)
        if function is operator.truediv or self.is_negative_power(expression):
            return promote_types(common_type, float)
        is_logical = function in (operator.and_, operator.or_, operator.xor)
        return int if common_type is bool and not is_logical else common_type

    def _infer_call(self, call: ir.Expr, numba_type: Any) -> PythonType:
        callee = self.function.get_callee(call)
        if callee.assigned_field:
            self._share_type(callee.assigned_field, call.args[1])
            return None
        if callee.code:
            for name, argument in bind_arguments(call, callee).items():
                if not is_float32(self.get_type(argument)):  # It is cast, so Numba's type tells.
                    parameter_key = callee.code, name, self.function.get_type(argument)
                    self._share_type(parameter_key, argument)
            return self._get_shared_type((callee.code, numba_type), numba_type)
        if callee.package == "builtins":
            return self._infer_builtin(call, callee, numba_type)
        if not self._is_numpy_call(callee):
            if callee.name in ("integers", "choice"):  # These methods of `rng` give NumPy scalars.
                return _convert_type(numba_type, is_numpy=True)
            return _widen_type(numba_type)
        result_type = _convert_type(numba_type, is_numpy=True)
        if is_dtype(result_type, "f") and self.computes_in_float32(call, callee):
            return FLOAT32
        return result_type

    def _is_numpy_call(self, callee: Callee) -> bool:
        """Return whether `callee` is a NumPy function or array method with a NumPy result."""
        if callee.receiver is None:
            return callee.package == "numpy" or isinstance(callee.function, np.ufunc)
        is_array = isinstance(self.function.get_type(callee.receiver), types.Array)
        return is_array and callee.name != "item"

    def computes_in_float32(self, call: ir.Expr, callee: Callee) -> bool:
        """Return whether a NumPy `call` takes the type of its result from float32 operands."""
        arguments = [call.func, *call.args, *dict(call.kws).values()]
        has_explicit_dtype = any(
            isinstance(self.function.get_type(argument), types.DTypeSpec) for argument in arguments
        )
        if has_explicit_dtype or isinstance(callee.function, type):
            return False
        return is_float32(self.promote_operands(filter(None, [callee.receiver, *call.args])))

    def _infer_builtin(self, call: ir.Expr, callee: Callee, numba_type: Any) -> PythonType:
        argument_types = tuple(map(self.get_type, call.args))
        match callee.name:
            case "min" | "max":
                return get_scalar_type(argument_types)
            case "abs" | "sum" | "pow":
                return promote_types(get_scalar_type(argument_types), int)
            case "round" if len(argument_types) == 2:
                return argument_types[0]
            case "enumerate" if call.args:
                return int, self._infer_item(call.args[0], None)
            case "zip":
                return tuple(self._infer_item(argument, None) for argument in call.args)
        return _widen_type(numba_type)


def _widen_type(numba_type: Any) -> PythonType:
    """Convert the `numba_type` of a result that, if it is a scalar, is a built-in number."""
    if isinstance(numba_type, types.Integer):
        return int
    return float if isinstance(numba_type, types.Float) else _convert_type(numba_type)
