"""Run-time checks for the operations whose machine result is not Python's.

A failed check records its source line and raises, so that the episode is run again in Python.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, ir, lowering

from neat_gym.envs.compiled.python_types import get_operator
from neat_gym.envs.compiled.typed_ir import is_operation

_OVERFLOW_REASON = "an integer overflows its type"
_OVERFLOW_INTRINSICS = {
    operator.add: "sadd_with_overflow",
    operator.sub: "ssub_with_overflow",
    operator.mul: "smul_with_overflow",
}
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod
_SHIFTS = operator.lshift, operator.rshift
_ROUNDING_FUNCTIONS = int, round, math.floor, math.ceil, math.trunc
_INT64 = llvm.IntType(64)
_REAL_TYPES = types.Integer | types.Float | types.Boolean


class CheckedLower(lowering.Lower):
    """Lowers Numba IR to LLVM IR, with checks for overflow, division by zero and domain errors.

    It reads `faults`, `function` and `promotions` from the pipeline's metadata.
    """

    _failed_site_id: Any = None
    """The phi node that receives the id of a failed check."""

    def lower_assign(self, target_type: Any, statement: ir.Assign) -> Any:
        expression = statement.value
        if not is_operation(expression, "binop", "inplace_binop", "unary", "call"):
            return super().lower_assign(target_type, statement)
        promotions = self.metadata["promotions"]
        function, operands = self._split_expression(expression)
        scalars = [
            operand for operand in operands if isinstance(self.typeof(operand.name), _REAL_TYPES)
        ]
        if hasattr(function, "field_name"):  # It is a field's setter.
            self._check_fits_int64(scalars)
        is_scalar = 0 < len(scalars) == len(operands) and isinstance(target_type, _REAL_TYPES)
        if is_scalar:
            result_type = types.unliteral(self.fndesc.calltypes[expression].return_type)
            if statement.target.name in promotions.numpy_divisions:
                values = [self._load_operand(operand, result_type) for operand in operands]
                quotient = self.builder.fdiv(*values)
                return self.context.cast(self.builder, quotient, result_type, target_type)
            self._check_operands(function, operands, result_type)
        result = super().lower_assign(target_type, statement)
        if dtype := promotions.integer_ranges.get(statement.target.name):
            self._check_range(result, target_type, dtype)
        is_math = function is operator.pow or getattr(function, "__module__", "") == "math"
        if is_scalar and is_math and isinstance(target_type, types.Float):
            self._check_domain(result, operands)
        return result

    def lower_setitem(self, target: ir.Var, index: ir.Var, value: ir.Var, signature: Any) -> Any:
        array_type = self.typeof(target.name)
        value_type = self.typeof(value.name)
        if isinstance(array_type, types.Array) and isinstance(array_type.dtype, types.Integer):
            self._check_range(self.loadvar(value.name), value_type, str(array_type.dtype))
        return super().lower_setitem(target, index, value, signature)

    def _split_expression(self, expression: ir.Expr) -> tuple[Any, list[ir.Var]]:
        """Return the function that `expression` applies, and its positional operands."""
        if expression.op == "unary":
            return expression.fn, [expression.value]
        if expression.op == "call":
            function = self.metadata["function"].get_callee(expression).function
            return (operator.pow if function is pow else function), expression.args
        return get_operator(expression), [expression.lhs, expression.rhs]

    def _check_operands(self, function: Any, operands: list[ir.Var], result_type: Any) -> None:
        """Generate the checks that precede a scalar `function` with a result of `result_type`."""
        builder = self.builder
        if function in _DIVISIONS:
            is_zero = builder.not_(self._load_operand(operands[1], types.boolean))
            self._raise_if(is_zero, "a number is divided by zero")
        if not isinstance(result_type, types.Integer):
            return
        if function in _ROUNDING_FUNCTIONS:
            self._check_range(self.loadvar(operands[0].name), self.typeof(operands[0].name))
            return
        is_arithmetic = function in (*_OVERFLOW_INTRINSICS, *_DIVISIONS, operator.pow)
        if result_type.signed and is_arithmetic:
            self._check_fits_int64(operands)
        if not (is_arithmetic or function in (*_SHIFTS, operator.neg, abs)):
            return
        values = [self._load_operand(operand, types.int64) for operand in operands]
        if function in _SHIFTS:
            is_invalid = builder.icmp_unsigned(">", values[1], _INT64(63))
            self._raise_if(is_invalid, "a shift count is outside 0 to 63")
        if not result_type.signed:  # Like NumPy's, unsigned 64-bit arithmetic wraps.
            return
        if function in _OVERFLOW_INTRINSICS:
            result_and_flag = getattr(builder, _OVERFLOW_INTRINSICS[function])(*values)
            self._raise_if(builder.extract_value(result_and_flag, 1), _OVERFLOW_REASON)
        elif function in (operator.neg, abs):
            is_minimum = builder.icmp_signed("==", values[0], _INT64(-(2**63)))
            self._raise_if(is_minimum, _OVERFLOW_REASON)
        elif function is operator.lshift:
            round_trip = builder.ashr(builder.shl(*values), values[1])
            self._raise_if(builder.icmp_signed("!=", round_trip, values[0]), _OVERFLOW_REASON)
        elif function is operator.pow:
            is_negative = builder.icmp_signed("<", values[1], _INT64(0))
            self._raise_if(is_negative, "an integer has a negative exponent")
            float_power = builder.module.declare_intrinsic("llvm.pow", [llvm.DoubleType()])
            floats = [self._load_operand(operand, types.float64) for operand in operands]
            self._check_range(builder.call(float_power, floats), types.float64)

    def _check_fits_int64(self, variables: list[ir.Var]) -> None:
        """Generate a check that those of `variables` that are uint64 fit in int64."""
        for variable in variables:
            if self.typeof(variable.name) == types.uint64:
                self._check_range(self.loadvar(variable.name), types.uint64)

    def _check_range(self, value: Any, value_type: Any, dtype: str = "int64") -> None:
        """Generate a check that `value`, if `value_type` is numeric, fits the integer `dtype`."""
        builder = self.builder
        limits = np.iinfo(dtype)
        if isinstance(value_type, types.Float):
            value = self.context.cast(builder, value, value_type, types.float64)
            is_below = builder.fcmp_unordered("<=", value, value.type(limits.min - 1.0))
            is_above = builder.fcmp_unordered(">=", value, value.type(limits.max + 1.0))
            self._raise_if(builder.or_(is_below, is_above), _OVERFLOW_REASON)
        elif isinstance(value_type, types.Integer):
            if np.can_cast(str(types.unliteral(value_type)), dtype):
                return
            # One unsigned comparison of the offset from the minimum tests both bounds.
            value = self.context.cast(builder, value, value_type, types.int64)
            minimum = limits.min if value_type.signed else 0
            offset = builder.sub(value, _INT64(minimum))
            max_offset = min(limits.max, 2**63 - 1) - minimum
            self._raise_if(builder.icmp_unsigned(">", offset, _INT64(max_offset)), _OVERFLOW_REASON)

    def _check_domain(self, result: Any, operands: list[ir.Var]) -> None:
        """Generate a check that `result` is finite, unless one of `operands` is NaN."""
        builder = self.builder
        difference = builder.fsub(result, result)
        with cgutils.if_unlikely(builder, builder.fcmp_unordered("uno", difference, difference)):
            is_invalid = cgutils.true_bit
            for operand in operands:
                value = self._load_operand(operand, types.float64)
                is_invalid = builder.and_(is_invalid, builder.fcmp_ordered("ord", value, value))
            self._raise_if(is_invalid, "a function has no finite result")

    def _load_operand(self, variable: ir.Var, numba_type: Any) -> Any:
        """Load `variable`, cast to `numba_type`."""
        value = self.loadvar(variable.name)
        return self.context.cast(self.builder, value, self.typeof(variable.name), numba_type)

    def _raise_if(self, condition: Any, reason: str) -> None:
        """Generate a branch that records `reason` and raises if `condition` holds."""
        address, site_id = self.metadata["faults"].register_check(self.loc, reason)
        builder = self.builder
        if self._failed_site_id is None:  # All checks share one block, which is faster to compile.
            with builder.goto_block(builder.append_basic_block("failed_check")):
                self._failed_site_id = builder.phi(_INT64)
                builder.store(self._failed_site_id, _INT64(address).inttoptr(_INT64.as_pointer()))
                self.call_conv.return_user_exc(builder, ArithmeticError)
        self._failed_site_id.add_incoming(_INT64(site_id), builder.block)
        next_block = builder.append_basic_block("passed_check")
        branch = builder.cbranch(condition, self._failed_site_id.parent, next_block)
        branch.set_weights([1, 100_000])
        builder.position_at_end(next_block)
