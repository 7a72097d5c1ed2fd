"""A Numba SIMD type of 16 float32 values, with one lane for each episode or sample.

Inside a kernel, `Lanes` behaves like a NumPy array of shape (16,) that is held in registers. It
supports the arithmetic and comparison operators, and represents booleans as 0.0 and 1.0. Explicit
LLVM vectors make the speed independent of what the auto-vectorizer can prove.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typeconv import Conversion
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

LANES = 16

type Lanes = Any
"""In a kernel, a vector of 16 floats. In uncompiled Python, a NumPy array or a scalar."""
type Rows = Any
"""A pointer to consecutive `Lanes` values, which supports indexing and pointer arithmetic."""
type _Emitter = Callable[..., Any]
"""Called as `emit_ir(builder, *arguments)`. It emits LLVM instructions and returns the result."""

_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT_VECTOR = ir.VectorType(ir.IntType(32), LANES)
_SCALAR_TYPES = (types.Float, types.Integer, types.Boolean)


class LanesType(types.Type):
    """The Numba type of `Lanes`. Scalars convert to it by broadcasting."""

    def can_convert_from(self, typing_context: Any, other: Any) -> Any:
        return Conversion.safe if isinstance(other, _SCALAR_TYPES) else None

    def unify(self, typing_context: Any, other: Any) -> Any:
        return self if isinstance(other, _SCALAR_TYPES) else None


class RowsType(types.Type):
    """The Numba type of `Rows`: a raw pointer that neither checks bounds nor owns its array."""


lanes_type = LanesType("Lanes")
rows_type = RowsType("Rows")


@register_model(LanesType)
def _create_lanes_model(manager: Any, numba_type: Any) -> Any:
    return models.PrimitiveModel(manager, numba_type, _FLOAT_VECTOR)


@register_model(RowsType)
def _create_rows_model(manager: Any, numba_type: Any) -> Any:
    return models.PrimitiveModel(manager, numba_type, _FLOAT_VECTOR.as_pointer())


def allocate_lanes(*shape: int) -> np.ndarray:
    """Return float32 zeros of shape (*shape, LANES), aligned to a 64-byte cache line."""
    size = math.prod(shape) * LANES
    buffer = np.zeros(size + LANES, np.float32)
    start = -(buffer.ctypes.data // buffer.itemsize) % LANES
    return buffer[start : start + size].reshape(*shape, LANES)


def view_rows(array: np.ndarray) -> Rows:
    """View a contiguous `array` of shape (..., LANES) as `Rows`. Adding n skips n rows."""
    return array.reshape(-1, LANES)


def load_scalar(rows: Rows, index: int) -> float:
    """Return the float at the flat `index` from the start of `rows`."""
    return rows.flat[index]


def store_scalar(rows: Rows, index: int, value: float) -> None:
    """Write the float at the flat `index` from the start of `rows`."""
    rows.flat[index] = value


def compute_exp2(exponent: Lanes) -> Lanes:
    """Return 2 ** `exponent`, for integer values from -126 to 127."""
    return np.exp2(exponent)


def _register_builtin(function: Any, signature: Any, emit_ir: _Emitter) -> None:
    """Register the typing and lowering of `function` for the Numba `signature`."""

    def resolve_signature(*argument_types: Any) -> Any:
        has_simd_argument = any(
            isinstance(argument_type, LanesType | RowsType) for argument_type in argument_types
        )
        is_compatible = all(
            actual == expected or (isinstance(actual, _SCALAR_TYPES) and expected != rows_type)
            for actual, expected in zip(argument_types, signature.args, strict=True)
        )
        return signature if has_simd_argument and is_compatible else None

    def lower_call(context: Any, builder: Any, call_signature: Any, arguments: Any) -> Any:
        return emit_ir(builder, *arguments)

    # Numba reads the arity from the Python signature of the typing function.
    typer = {
        1: lambda a: resolve_signature(a),
        2: lambda a, b: resolve_signature(a, b),
        3: lambda a, b, c: resolve_signature(a, b, c),
    }[len(signature.args)]
    type_callable(function)(lambda context: typer)
    lower_builtin(function, *signature.args)(lower_call)


def _register_elementwise(functions: list[Any], arity: int, emit_ir: _Emitter) -> None:
    for function in functions:
        _register_builtin(function, lanes_type(*[lanes_type] * arity), emit_ir)


def _create_constant(value: float, vector_type: Any = _FLOAT_VECTOR) -> Any:
    return ir.Constant(vector_type, [value] * LANES)


def _convert_to_mask(builder: Any, x: Any) -> Any:
    return builder.fcmp_unordered("!=", x, _create_constant(0.0))


def _convert_to_floats(builder: Any, mask: Any) -> Any:
    return builder.select(mask, _create_constant(1.0), _create_constant(0.0))


def _create_arithmetic_emitter(instruction: str) -> _Emitter:
    def emit_ir(builder: Any, x: Any, y: Any) -> Any:
        # "contract" allows fused multiply-adds but no other fast math, so NaN still propagates.
        return getattr(builder, instruction)(x, y, flags=["contract"])

    return emit_ir


def _create_comparison_emitter(symbol: str) -> _Emitter:
    def emit_ir(builder: Any, x: Any, y: Any) -> Any:
        return _convert_to_floats(builder, builder.fcmp_ordered(symbol, x, y))

    return emit_ir


def _create_logic_emitter(instruction: str) -> _Emitter:
    def emit_ir(builder: Any, x: Any, y: Any) -> Any:
        x_mask = _convert_to_mask(builder, x)
        y_mask = _convert_to_mask(builder, y)
        return _convert_to_floats(builder, getattr(builder, instruction)(x_mask, y_mask))

    return emit_ir


def _create_intrinsic_emitter(name: str) -> _Emitter:
    def emit_ir(builder: Any, x: Any) -> Any:
        function_type = ir.FunctionType(_FLOAT_VECTOR, [_FLOAT_VECTOR])
        symbol = f"llvm.{name}.v{LANES}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        return builder.call(function, [x])

    return emit_ir


def _emit_negation(builder: Any, x: Any) -> Any:
    return builder.fneg(x)


def _emit_not_equal(builder: Any, x: Any, y: Any) -> Any:
    # Unlike the other comparisons, this one is true for NaN.
    return _convert_to_floats(builder, builder.fcmp_unordered("!=", x, y))


def _emit_logical_not(builder: Any, x: Any) -> Any:
    return _convert_to_floats(builder, builder.not_(_convert_to_mask(builder, x)))


def _emit_maximum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", x, y), y, x)


def _emit_minimum(builder: Any, x: Any, y: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", x, y), y, x)


def _emit_clip(builder: Any, x: Any, low: Any, high: Any) -> Any:
    return _emit_minimum(builder, _emit_maximum(builder, x, low), high)


def _emit_where(builder: Any, condition: Any, x: Any, y: Any) -> Any:
    return builder.select(_convert_to_mask(builder, condition), x, y)


def _emit_exp2(builder: Any, exponent: Any) -> Any:
    # Adding 2**23 leaves the biased exponent in the lowest bits of the mantissa.
    biased = builder.bitcast(builder.fadd(exponent, _create_constant(2.0**23 + 127)), _INT_VECTOR)
    return builder.bitcast(builder.shl(biased, _create_constant(23, _INT_VECTOR)), _FLOAT_VECTOR)


def _emit_any(builder: Any, x: Any) -> Any:
    bits = builder.bitcast(_convert_to_mask(builder, x), ir.IntType(LANES))
    return builder.icmp_unsigned("!=", bits, bits.type(0))


def _emit_sum(builder: Any, x: Any) -> Any:
    """Emit a butterfly reduction, whose fixed order rounds identically on every processor."""
    for stride in (8, 4, 2, 1):
        permutation = ir.Constant(_INT_VECTOR, [lane ^ stride for lane in range(LANES)])
        x = builder.fadd(x, builder.shuffle_vector(x, x, permutation))
    return builder.extract_element(x, ir.IntType(32)(0))


def _emit_offset(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.gep(pointer, [index])


def _emit_load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load(builder.gep(pointer, [index]), align=4)


def _emit_store(builder: Any, pointer: Any, index: Any, x: Any) -> Any:
    builder.store(x, builder.gep(pointer, [index]), align=4)
    return cgutils.voidptr_t(None)


def _get_scalar_pointer(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(pointer, ir.FloatType().as_pointer()), [index])


def _emit_scalar_load(builder: Any, pointer: Any, index: Any) -> Any:
    return builder.load(_get_scalar_pointer(builder, pointer, index))


def _emit_scalar_store(builder: Any, pointer: Any, index: Any, value: Any) -> Any:
    builder.store(value, _get_scalar_pointer(builder, pointer, index))
    return cgutils.voidptr_t(None)


def _lower_broadcast(context: Any, builder: Any, from_type: Any, to_type: Any, value: Any) -> Any:
    scalar = context.cast(builder, value, from_type, types.float32)
    vector = builder.insert_element(_create_constant(0.0), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, _create_constant(0, _INT_VECTOR))


@type_callable(view_rows)
def _create_view_rows_typer(context: Any) -> Any:
    return lambda array: rows_type


@lower_builtin(view_rows, types.Array)
def _lower_view_rows(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.bitcast(array.data, _FLOAT_VECTOR.as_pointer())


for _scalar_type in _SCALAR_TYPES:
    lower_cast(_scalar_type, LanesType)(_lower_broadcast)

_register_elementwise([operator.add, operator.iadd], 2, _create_arithmetic_emitter("fadd"))
_register_elementwise([operator.sub, operator.isub], 2, _create_arithmetic_emitter("fsub"))
_register_elementwise([operator.mul, operator.imul], 2, _create_arithmetic_emitter("fmul"))
_register_elementwise([operator.truediv, operator.itruediv], 2, _create_arithmetic_emitter("fdiv"))
_register_elementwise([operator.neg], 1, _emit_negation)
_register_elementwise([operator.lt], 2, _create_comparison_emitter("<"))
_register_elementwise([operator.le], 2, _create_comparison_emitter("<="))
_register_elementwise([operator.gt], 2, _create_comparison_emitter(">"))
_register_elementwise([operator.ge], 2, _create_comparison_emitter(">="))
_register_elementwise([operator.eq], 2, _create_comparison_emitter("=="))
_register_elementwise([operator.ne], 2, _emit_not_equal)
_register_elementwise([operator.and_, operator.iand], 2, _create_logic_emitter("and_"))
_register_elementwise([operator.or_, operator.ior], 2, _create_logic_emitter("or_"))
_register_elementwise([operator.invert], 1, _emit_logical_not)
_register_elementwise([abs, np.abs], 1, _create_intrinsic_emitter("fabs"))
_register_elementwise([np.sqrt], 1, _create_intrinsic_emitter("sqrt"))
_register_elementwise([np.log], 1, _create_intrinsic_emitter("log"))  # Slow: LLVM scalarizes it.
_register_elementwise([np.rint], 1, _create_intrinsic_emitter("rint"))
_register_elementwise([np.floor], 1, _create_intrinsic_emitter("floor"))
_register_elementwise([np.maximum], 2, _emit_maximum)
_register_elementwise([np.minimum], 2, _emit_minimum)
_register_elementwise([np.clip], 3, _emit_clip)
_register_elementwise([np.where], 3, _emit_where)
_register_elementwise([compute_exp2], 1, _emit_exp2)
_register_builtin(np.any, types.boolean(lanes_type), _emit_any)
_register_builtin(np.sum, types.float32(lanes_type), _emit_sum)
_register_builtin(operator.add, rows_type(rows_type, types.intp), _emit_offset)
_register_builtin(operator.getitem, lanes_type(rows_type, types.intp), _emit_load)
_register_builtin(operator.setitem, types.none(rows_type, types.intp, lanes_type), _emit_store)
_register_builtin(load_scalar, types.float32(rows_type, types.intp), _emit_scalar_load)
_register_builtin(
    store_scalar, types.none(rows_type, types.intp, types.float32), _emit_scalar_store
)
