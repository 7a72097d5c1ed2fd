"""A scalar function as a sequence of operations, with its evaluation and differentiation."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neat_gym.errors import NeatGymError

ARITIES = {
    "x": 0,
    "constant": 0,
    "add": 2,
    "subtract": 2,
    "multiply": 2,
    "divide": 2,
    "less": 2,
    "equal": 2,
    "where": 3,
    "absolute": 1,
    "exp": 1,
    "log": 1,
    "sqrt": 1,
    "sin": 1,
    "cos": 1,
    "tanh": 1,
    "floor": 1,
}
"""The operand count of each operation. Those that have operands are named as in NumPy."""
MAX_OPERATIONS = 100
TEST_INPUTS = np.arange(-64, 65) / 8
"""The inputs on which a formula is tested. They are exact in float32."""

_MAX_CONSTANT = 3e38
"""Constants must be finite in float32."""


class Operation(NamedTuple):
    """One step of a formula."""

    name: str
    operands: tuple[int, ...] = ()
    """The indices of earlier operations."""
    constant: float = 0.0


type Formula = tuple[Operation, ...]
"""Operations in static single assignment form. The last one gives the result."""


def check_formula(formula: Formula) -> None:
    """Raise `NeatGymError` if `formula` is malformed. Its interpreter checks no bounds."""
    has_valid_length = 1 <= len(formula) <= MAX_OPERATIONS
    if not has_valid_length or not all(
        _is_valid_operation(operation, index) for index, operation in enumerate(formula)
    ):
        raise NeatGymError(f"its formula must be 1 to {MAX_OPERATIONS} well-formed operations")


def _is_valid_operation(operation: Operation, index: int) -> bool:
    name, operands, constant = operation
    return (
        ARITIES.get(name) == len(operands)
        and all(0 <= operand < index for operand in operands)
        and abs(constant) < _MAX_CONSTANT
    )


def evaluate_operations(formula: Formula, x: Any) -> list[Any]:
    """Return the result of each operation of `formula` at `x`, a scalar or an array."""
    results: list[Any] = []
    with np.errstate(all="ignore"):
        for name, operands, constant in formula:
            if operands:
                result = getattr(np, name)(*(results[operand] for operand in operands))
                results.append(1.0 * result)  # Converts a comparison's result to a float.
            else:
                results.append(x if name == "x" else constant)
    return results


def evaluate_formula(formula: Formula, x: Any) -> Any:
    """Return the value of `formula` at `x`, a scalar or an array."""
    return evaluate_operations(formula, x)[-1]


def evaluate_derivative(formula: Formula, x: Any) -> Any:
    """Return the derivative of `formula` at `x`, by forward-mode automatic differentiation."""
    results = evaluate_operations(formula, x)
    derivatives: list[Any] = []
    for (name, operands, _), result in zip(formula, results, strict=True):
        if name in _DERIVATIVE_RULES:
            arguments = []
            for operand in operands:
                arguments += [results[operand], derivatives[operand]]
            derivatives.append(_DERIVATIVE_RULES[name](result, *arguments))
        else:  # The other operations are piecewise constant.
            derivatives.append(1.0 if name == "x" else 0.0)
    return derivatives[-1]


# Each rule takes the operation's result, followed by the value and derivative of each operand.
_DERIVATIVE_RULES: dict[str, Callable[..., Any]] = {
    "add": lambda y, a, da, b, db: da + db,
    "subtract": lambda y, a, da, b, db: da - db,
    "multiply": lambda y, a, da, b, db: da * b + a * db,
    "divide": lambda y, a, da, b, db: np.divide(da - y * db, b),
    "where": lambda y, condition, _, a, da, b, db: np.where(condition, da, db),
    "absolute": lambda y, a, da: np.where(a < 0, -da, da),
    "exp": lambda y, a, da: y * da,
    "log": lambda y, a, da: np.divide(da, a),
    "sqrt": lambda y, a, da: np.where(y > 0, np.divide(da, 2 * y), 0.0),
    "sin": lambda y, a, da: np.cos(a) * da,
    "cos": lambda y, a, da: -np.sin(a) * da,
    "tanh": lambda y, a, da: (1 - y * y) * da,
}
