"""The activation functions that this process knows. A gene stores a code: an index into `NAMES`.

A user-defined activation may have another code in another process, so files and pickles include its
definition.
"""

import math
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from neat_gym.activations import neat_python
from neat_gym.activations.formula import TEST_INPUTS, Formula, check_formula, evaluate_formula
from neat_gym.activations.tracing import trace_function
from neat_gym.errors import NeatGymError, format_suggestion

INLINED = "identity", "tanh", "sigmoid", "steep_sigmoid", "relu", "sine", "gaussian", "abs"
"""The activations that are compiled into the kernels. All others run in the formula interpreter."""
BUILT_IN = (*INLINED, *neat_python.FUNCTIONS)
MAX_ACTIVATIONS = 255

NAMES = [*BUILT_IN]
_user_formulas: dict[str, Formula] = {}
_registry_lock = threading.Lock()


class ActivationDefinition(NamedTuple):
    """A user-defined activation, with the code that it has in the process that exported it."""

    code: int
    name: str
    formula: Formula


def register_activation(name: str, function: Callable[[Any], Any]) -> None:
    """Register an activation function, for use in settings and imported networks.

    The function is traced once, into a formula that kernels, saved files and exports all use.

    Args:
        name: A Python identifier that no other activation has.
        function: A function of one number. It may use arithmetic, comparisons, `if`, `min`, `max`
            and `abs`, and exp, log, sqrt, sin, cos, tan, tanh and floor from `math` or NumPy.

    Raises:
        NeatGymError: If `function` cannot be traced, or `name` is invalid or already taken.
    """
    try:
        formula = trace_function(function)
        check_formula(formula)
        _check_formula_matches(formula, function)
    except Exception as error:
        raise NeatGymError(
            f"Cannot register the activation {name!r}: {error}. Write a function of one number "
            "with arithmetic, if, min, max, abs, exp, log, sqrt, sin, cos, tan, tanh and floor."
        ) from error
    _register_formula(name, formula)


def _check_formula_matches(formula: Formula, function: Callable[[Any], Any]) -> None:
    """Raise `TypeError` if `formula` differs from a finite value of `function` on a test input."""
    for x in TEST_INPUTS.tolist():
        with suppress(ArithmeticError, ValueError), np.errstate(all="ignore"):
            expected = function(x)
            if not np.isfinite(expected):
                continue
            actual = evaluate_formula(formula, x)
            if not math.isclose(actual, expected, rel_tol=1e-6, abs_tol=1e-9):
                raise TypeError(
                    f"at {x} it differs from its traced formula, as it would if it caught an error"
                )


def get_activation_code(name: str) -> int:
    """Return the code of the activation `name`, or raise `NeatGymError` if it is unknown."""
    if name not in NAMES:
        raise NeatGymError(
            f"There is no activation {name!r}.{format_suggestion(name, NAMES)} Use one of "
            f"{', '.join(NAMES)}, or first call neat_gym.register_activation (on the command "
            "line: in a module that you --import)."
        )
    return NAMES.index(name)


@cache
def get_registered_formula(code: int) -> Formula:
    """Return the formula of the activation `code`, which must not be one of `INLINED`."""
    name = NAMES[code]
    return _user_formulas.get(name) or trace_function(neat_python.FUNCTIONS[name])


def get_activation_definitions(codes: Iterable[int] | None = None) -> list[ActivationDefinition]:
    """Return the definitions of the user-defined activations among `codes`, or of all of them."""
    user_codes = set(range(len(BUILT_IN), len(NAMES)))
    if user_codes and codes is not None:  # `codes` may be long, so avoid iterating over it.
        user_codes = user_codes.intersection(codes)
    return [
        ActivationDefinition(code, NAMES[code], get_registered_formula(code))
        for code in sorted(user_codes)
    ]


def register_definitions(definitions: Iterable[ActivationDefinition]) -> np.ndarray:
    """Register `definitions` from a file or another process.

    Returns a lookup table from the codes that they use to the codes of this process.
    """
    local_codes = np.arange(MAX_ACTIVATIONS + 1, dtype=np.uint8)
    for code, name, formula in definitions:
        check_formula(formula)
        if not len(BUILT_IN) <= code < MAX_ACTIVATIONS:
            raise NeatGymError(
                f"the activation {name!r} has the code {code}, which is outside the range for "
                "user-defined activations"
            )
        local_codes[code] = _register_formula(name, formula)
    return local_codes


def _register_formula(name: str, formula: Formula) -> int:
    """Register `formula` under `name`, unless it already is. Return its code."""
    if not (isinstance(name, str) and name.isidentifier()):
        raise NeatGymError(
            f"An activation's name must be an identifier such as 'swish', not {name!r}."
        )
    with _registry_lock:
        if name in BUILT_IN or _user_formulas.get(name, formula) != formula:
            raise NeatGymError(
                f"Another activation already has the name {name!r}, and networks may use it. "
                "Register yours under a new name."
            )
        if name not in _user_formulas:
            if len(NAMES) == MAX_ACTIVATIONS:
                raise NeatGymError(
                    f"A process holds at most {MAX_ACTIVATIONS} activations. Start a new process."
                )
            _user_formulas[name] = formula
            NAMES.append(name)
    return NAMES.index(name)
