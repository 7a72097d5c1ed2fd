"""Converting a Python function to a `Formula`, by calling it with a tracer object."""

import builtins
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from types import CellType, FunctionType, SimpleNamespace
from typing import Any

import numpy as np

from neat_gym.activations.formula import ARITIES, Formula, Operation

MAX_TRACE_LENGTH = 1000
"""The maximum operation count of a trace. A derivative is several times as long as its formula."""
_MAX_CALLS = MAX_TRACE_LENGTH // 4
_MAX_UNROLLED_EXPONENT = 16


def trace_function(function: Callable[[Any], Any]) -> Formula:
    """Return the formula of `function`, a function of one number.

    At each branch that depends on the argument, the function is called again for both outcomes, and
    a "where" operation merges the results.
    """
    trace = _Trace()
    traceable_function = _replace_math_with_numpy(function, {})

    def trace_path(branch_outcomes: dict[int, bool]) -> _Tracer:
        trace.branch_outcomes = branch_outcomes
        trace.call_count += 1
        try:
            return trace.as_tracer(traceable_function(trace.record_operation(Operation("x"))))
        except _UndecidedBranch as branch:
            (condition,) = branch.args
        true_result = trace_path(branch_outcomes | {condition.index: True})
        false_result = trace_path(branch_outcomes | {condition.index: False})
        return trace.apply_operation("where", condition, true_result, false_result)

    result = trace_path({})
    return _eliminate_dead_code(list(trace.operation_indices), result.index)


class _UndecidedBranch(BaseException):
    """Raised by `bool(tracer)`. It is no `Exception`, so the traced function cannot catch it."""


@dataclass
class _Trace:
    """The operations recorded so far. Equal operations are recorded once."""

    operation_indices: dict[Operation, int] = field(default_factory=dict)
    branch_outcomes: dict[int, bool] = field(default_factory=dict)
    """The assumed truth value of each condition in the current call, by operation index."""
    call_count: int = 0

    def record_operation(self, operation: Operation) -> _Tracer:
        operation_count = len(self.operation_indices)
        if operation_count >= MAX_TRACE_LENGTH or self.call_count >= _MAX_CALLS:
            raise OverflowError("it is too long, or has a loop whose end depends on x")
        return _Tracer(self, self.operation_indices.setdefault(operation, operation_count))

    def as_tracer(self, value: Any) -> _Tracer:
        if isinstance(value, _Tracer):
            return value
        return self.record_operation(Operation("constant", constant=float(value)))

    def apply_operation(self, name: str, *operands: Any) -> Any:
        """Record the NumPy function `name` on `operands`, which are tracers or numbers."""
        if name in _DECOMPOSITIONS:
            return _DECOMPOSITIONS[name](*operands)
        if ARITIES.get(name) != len(operands):
            raise TypeError(f"{name} is not among the operations")
        operand_indices = tuple(self.as_tracer(operand).index for operand in operands)
        return self.record_operation(Operation(name, operand_indices))


@dataclass(eq=False)
class _Tracer(np.lib.mixins.NDArrayOperatorsMixin):
    """The symbolic result of the operation at `index`. Operators on it extend `trace`."""

    trace: _Trace
    index: int

    def __array_ufunc__(self, ufunc: Any, method: str, *operands: Any, **kwargs: Any) -> Any:
        return self.trace.apply_operation(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self.trace.apply_operation(function.__name__, *args, *kwargs.values())

    def __bool__(self) -> bool:
        if self.index not in self.trace.branch_outcomes:
            raise _UndecidedBranch(self)
        return self.trace.branch_outcomes[self.index]

    def __float__(self) -> float:
        raise TypeError("it passes x to a function that is not among the operations")


def _decompose_power(base: Any, exponent: Any) -> Any:
    if isinstance(exponent, _Tracer) or exponent % 1 or abs(exponent) > _MAX_UNROLLED_EXPONENT:
        return np.where(base == 0, 0.0, np.exp(exponent * np.log(base)))
    factors = [base] * abs(int(exponent)) or [1.0]
    product = reduce(np.multiply, factors)
    return product if exponent >= 0 else 1 / product


# NumPy functions that are expressed by the primitive operations of `ARITIES`.
_DECOMPOSITIONS: dict[str, Callable[..., Any]] = {
    "negative": lambda a: 0 - a,
    "positive": lambda a: a,
    "greater": lambda a, b: np.less(b, a),
    "less_equal": lambda a, b: 1 - np.less(b, a),
    "greater_equal": lambda a, b: 1 - np.less(a, b),
    "not_equal": lambda a, b: 1 - np.equal(a, b),
    "maximum": lambda a, b: np.where(a < b, b, a),
    "minimum": lambda a, b: np.where(a > b, b, a),
    "clip": lambda a, low, high: np.minimum(np.maximum(a, low), high),
    "fabs": abs,
    "sign": lambda a: (a > 0) - (a < 0),
    "square": lambda a: a * a,
    "power": _decompose_power,
    "remainder": lambda a, b: a - b * np.floor(a / b),
    "expm1": lambda a: np.exp(a) - 1,
    "log1p": lambda a: np.log(1 + a),
    "tan": lambda a: np.sin(a) / np.cos(a),
}
# `math.remainder` is excluded: unlike NumPy's, it rounds to the nearest multiple.
_NUMPY_EQUIVALENTS = {
    name: getattr(np, name)
    for name in [*ARITIES, *_DECOMPOSITIONS, "pow"]
    if hasattr(math, name) and name != "remainder"
}


def _replace_math_with_numpy(value: Any, copies: dict[FunctionType, FunctionType]) -> Any:
    """Return `value` with NumPy's functions for those of `math`, which reject tracers.

    A Python function is copied, with the replacement applied recursively to its closure and to the
    globals that it uses. `copies` memoizes that, which also ends the recursion.
    """
    if value is math:
        return SimpleNamespace(vars(math) | _NUMPY_EQUIVALENTS)
    if not isinstance(value, FunctionType):
        is_math_function = getattr(value, "__self__", None) is math
        return _NUMPY_EQUIVALENTS.get(value.__name__, value) if is_math_function else value
    if value in copies:
        return copies[value]

    namespace = value.__globals__ | {"__builtins__": vars(builtins) | {"float": lambda x: x}}
    original_cells = value.__closure__ or ()
    cells = tuple(CellType() for _ in original_cells)
    copies[value] = FunctionType(
        value.__code__,
        namespace,
        argdefs=value.__defaults__,
        closure=cells,
        kwdefaults=value.__kwdefaults__,
    )
    for cell, original_cell in zip(cells, original_cells, strict=True):
        cell.cell_contents = _replace_math_with_numpy(original_cell.cell_contents, copies)
    for name in value.__globals__.keys() & set(value.__code__.co_names):
        namespace[name] = _replace_math_with_numpy(value.__globals__[name], copies)
    return copies[value]


def _eliminate_dead_code(operations: list[Operation], result_index: int) -> Formula:
    """Return the `operations` that the one at `result_index` depends on, renumbered."""
    live_indices = {result_index}
    for index in range(result_index, -1, -1):
        if index in live_indices:
            live_indices.update(operations[index].operands)
    new_indices = {index: new_index for new_index, index in enumerate(sorted(live_indices))}
    formula = []
    for index in new_indices:
        operands = tuple(new_indices[operand] for operand in operations[index].operands)
        formula.append(operations[index]._replace(operands=operands))
    return tuple(formula)
