"""Rewrites the operations that Numba would compute in another type than Python and NumPy do."""

import operator
from dataclasses import dataclass, field
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import ir
from numba.extending import intrinsic, overload

from neat_gym.envs.compiled.python_types import (
    COMPARISONS,
    PythonType,
    SharedTypes,
    TypeInference,
    get_operator,
    is_dtype,
    is_float32,
)
from neat_gym.envs.compiled.typed_ir import TypedFunction, build_call, is_operation
from neat_gym.nn.jit import helper

_LOGICAL_OPERATORS = {operator.add: operator.or_, operator.mul: operator.and_}
"""What these operators mean for NumPy's booleans."""
_COPY = "copy"
"""In place of a dtype's name, it means that the operand is copied."""
_MAX_EXACT_POWER_OF_TEN = 22


@dataclass
class Promotions:
    """The corrections for one function. Each key is the name of a statement's target."""

    casts: dict[str, dict[str, str]] = field(default_factory=dict)
    """For each operand to cast, by its name: the name of the target dtype, or `_COPY`."""
    operators: dict[str, Any] = field(default_factory=dict)
    """Replacements for an operator or a function."""
    integer_ranges: dict[str, str] = field(default_factory=dict)
    """The name of the narrow dtype that the result must fit."""
    numpy_divisions: set[str] = field(default_factory=set, compare=False)
    """The divisions that give infinity or NaN for a zero divisor. All others raise then."""
    uses_float32: bool = False
    has_narrow_arrays: bool = False
    """If set, array expressions must not be fused, since intermediate results may wrap."""

    @property
    def changes_types(self) -> bool:
        return bool(self.casts or self.operators)


def plan_promotions(function: TypedFunction, shared_types: SharedTypes) -> Promotions:
    """Find the corrections for `function`, and add what it assigns to `shared_types`."""
    inference = TypeInference(function, shared_types)
    promotions = Promotions()
    for statement in function.iter_statements(ir.Assign):
        expression = statement.value
        if not is_operation(expression, "binop", "inplace_binop", "unary", "call"):
            continue
        name = statement.target.name
        result_type = inference.get_type(statement.target)
        is_array = isinstance(function.get_type(statement.target), types.Array)
        if casts := _plan_casts(inference, expression):
            promotions.casts[name] = casts
        replacement = None if is_array else _find_replacement(inference, expression, result_type)
        if replacement:
            promotions.operators[name] = replacement
        is_binary = is_operation(expression, "binop", "inplace_binop")
        is_division = is_binary and get_operator(expression) is operator.truediv
        if is_division and is_dtype(result_type, "f"):
            promotions.numpy_divisions.add(name)
        promotions.uses_float32 |= is_float32(result_type)
        if expression.op == "call" and function.get_callee(expression).package != "builtins":
            continue
        if is_array:
            promotions.has_narrow_arrays |= _is_narrow_integer(result_type)
            is_sum = getattr(expression, "fn", None) is operator.add
            promotions.has_narrow_arrays |= is_sum and is_dtype(result_type, "b")
        elif _is_narrow_integer(result_type):
            promotions.integer_ranges[name] = str(result_type)
    return promotions


def _plan_casts(inference: TypeInference, expression: ir.Expr) -> dict[str, str]:
    """Return the entry of `Promotions.casts` for `expression`."""
    if expression.op == "call":
        dtypes = _plan_call_casts(inference, expression)
    elif expression.op == "unary":
        is_arithmetic = expression.fn is not operator.not_
        is_boolean = inference.get_type(expression.value) is bool
        dtypes = {expression.value: "int64"} if is_arithmetic and is_boolean else {}
    else:
        dtypes = _plan_binary_casts(inference, expression)
    get_type = inference.function.get_type
    casts = {
        operand.name: dtype
        for operand, dtype in dtypes.items()
        if _needs_cast(get_type(operand), dtype)
    }
    if expression.op == "inplace_binop" and _may_overlap(inference.function, expression):
        return {expression.rhs.name: _COPY} | casts
    return casts


def _may_overlap(function: TypedFunction, expression: ir.Expr) -> bool:
    """Return whether the operands view one array, as in `a[1:] += a[:-1]`, where NumPy copies."""

    def find_base(variable: ir.Var) -> Any:
        definition = function.get_definition(variable)
        if attribute := function.get_self_attribute(definition):
            return attribute[1]
        if is_operation(definition, "getitem", "static_getitem", "getattr"):
            return find_base(definition.value)
        return variable.name if definition is None else id(definition)

    operands = expression.lhs, expression.rhs
    are_arrays = all(isinstance(function.get_type(operand), types.Array) for operand in operands)
    are_distinct = expression.lhs.name != expression.rhs.name
    return are_arrays and are_distinct and find_base(expression.lhs) == find_base(expression.rhs)


def _find_replacement(inference: TypeInference, expression: ir.Expr, result_type: Any) -> Any:
    """Find the function or operator that gives Python's result for a scalar `expression`."""
    if expression.op == "call":
        is_round = inference.function.get_callee(expression).function is round
        return _round_decimal if is_round and result_type is float and not expression.kws else None
    if expression.op != "unary" and is_dtype(result_type, "b"):
        return _LOGICAL_OPERATORS.get(get_operator(expression))
    return None


def _is_narrow_integer(python_type: PythonType) -> bool:
    return is_dtype(python_type, "iu") and str(python_type) != "int64"


def _needs_cast(numba_type: Any, dtype: str) -> bool:
    scalar_type = numba_type.dtype if isinstance(numba_type, types.Array) else numba_type
    is_real = isinstance(scalar_type, types.Integer | types.Float | types.Boolean)
    return is_real and str(scalar_type) != dtype


def _plan_binary_casts(inference: TypeInference, expression: ir.Expr) -> dict[ir.Var, str]:
    """Return the dtype in which Python would read each operand, where Numba's may differ."""
    function = get_operator(expression)
    if function in (operator.is_, operator.is_not, operator.contains):
        return {}
    if inference.is_negative_power(expression):
        return {expression.lhs: "float64"}
    operands = [expression.lhs, expression.rhs]
    numba_types = [inference.function.get_type(operand) for operand in operands]
    common_type = inference.promote_operands(operands)
    if expression.op == "inplace_binop" and isinstance(numba_types[0], types.Array):
        del operands[0]  # A cast would make a copy.
    if is_float32(common_type):
        return dict.fromkeys(operands, "float32")
    # A narrow scalar is computed in 64 bits, and its range is checked.
    has_array = any(isinstance(numba_type, types.Array) for numba_type in numba_types)
    is_arithmetic = function not in (*COMPARISONS, operator.truediv)
    if has_array and is_arithmetic and _is_narrow_integer(common_type):
        return dict.fromkeys(operands, str(common_type))
    return {}


def _plan_call_casts(inference: TypeInference, call: ir.Expr) -> dict[ir.Var, str]:
    """Return the dtype in which Python would read each argument, where Numba's may differ."""
    callee = inference.function.get_callee(call)
    float32_arguments = [
        argument for argument in call.args if is_float32(inference.get_type(argument))
    ]
    if callee.package == "math" or callee.function is float:
        return dict.fromkeys(float32_arguments, "float64")
    if callee.function is int or callee.function is abs:
        is_builtin = callee.function is int or inference.promote_operands(call.args) is bool
        integral_types = types.Integer | types.Boolean
        return {
            argument: "int64"
            for argument in call.args
            if is_builtin and isinstance(inference.function.get_type(argument), integral_types)
        }
    if callee.code:
        scalars = [argument for argument in float32_arguments if _is_scalar(inference, argument)]
        return dict.fromkeys(scalars, "float32")
    is_elementwise = isinstance(callee.function, np.ufunc) or callee.name == "clip"
    if is_elementwise and inference.computes_in_float32(call, callee):
        return {argument: "float32" for argument in call.args if _is_scalar(inference, argument)}
    return {}


def _is_scalar(inference: TypeInference, variable: ir.Var) -> bool:
    return isinstance(inference.function.get_type(variable), types.Number)


def apply_promotions(promotions: Promotions, blocks: dict[int, ir.Block]) -> None:
    """Rewrite `blocks`, whose types must then be inferred again."""
    for block in blocks.values():
        statements = []
        for statement in block.body:
            statements += _rewrite_statement(promotions, statement)
        block.body = statements


def _rewrite_statement(promotions: Promotions, statement: Any) -> list[Any]:
    """Return the statements that replace `statement`, with its casts or its new operator."""
    if not isinstance(statement, ir.Assign):
        return [statement]
    target = statement.target
    expression = statement.value
    if replacement := promotions.operators.get(target.name):
        if expression.op == "call":
            return build_call(replacement, list(expression.args), target)
        value = ir.Expr.binop(replacement, expression.lhs, expression.rhs, statement.loc)
        return [ir.Assign(value, target, statement.loc)]
    casts = promotions.casts.get(target.name)
    if not casts:
        return [statement]
    statements: list[Any] = []

    def cast_operand(operand: Any) -> Any:
        if isinstance(operand, list | tuple):
            return [cast_operand(item) for item in operand]
        if not (isinstance(operand, ir.Var) and operand.name in casts):
            return operand
        result = target.scope.redefine("$inserted", statement.loc)
        statements.extend(build_call(_create_cast(casts[operand.name]), [operand], result))
        return result

    # A new expression, since a `TypedFunction` still refers to the old one.
    attributes = dict(expression._kws)
    for key in attributes.keys() & {"lhs", "rhs", "value", "args"}:
        attributes[key] = cast_operand(attributes[key])
        if f"static_{key}" in attributes and attributes[key] is not getattr(expression, key):
            attributes[f"static_{key}"] = ir.UNDEFINED
    value = ir.Expr(expression.op, expression.loc, **attributes)
    return [*statements, ir.Assign(value, target, statement.loc)]


@cache
def _create_cast(dtype: str) -> Any:
    """Create a function that casts a number or an array to `dtype`."""
    if dtype == _COPY:
        return np.copy
    scalar_type = numba.from_dtype(np.dtype(dtype))

    def cast_value(value: Any) -> Any:
        raise NotImplementedError

    @overload(cast_value, strict=False)
    def overload_cast_value(value: Any) -> Any:
        if isinstance(value, types.Array):
            return lambda value: np.asarray(value, scalar_type)
        return lambda value: scalar_type(value)

    return cast_value


@intrinsic
def _compute_fma(typing_context: Any, left: Any, right: Any, addend: Any) -> Any:
    """Compute the fused multiply-add `left * right + addend`, which is rounded only once."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, signature, arguments: builder.fma(*arguments)


@helper
def _round_decimal(value: float, digits: int) -> float:
    """Round as Python does, by the exact value: `round(2.675, 2)` is 2.67, and Numba's is 2.68."""
    scale = 10.0**digits
    product = value * scale
    if not 0 <= digits <= _MAX_EXACT_POWER_OF_TEN:
        return round(value, digits)
    if not abs(product) < 2.0**52:  # It has no fraction to round.
        return value
    error = _compute_fma(value, scale, -product)
    if error != 0 and product - np.floor(product) == 0.5:
        product += 0.5 * np.sign(error)
    return np.rint(product) / scale


@overload(float, strict=False)
def _overload_float_of_boolean(value: Any) -> Any:
    """Implement `float(True)`, which Numba does not."""
    return (lambda value: np.float64(value)) if isinstance(value, types.Boolean) else None
