"""Overloads of `np.exp`, `np.tanh`, `np.sin`, `np.cos` and `**` for `Lanes`.

They are branch-free Taylor polynomials after Cody-Waite range reduction, accurate to 1e-6.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Lanes, compute_exp2, lanes_type

# Each constant is split so that the product of its high part and an integer is exact in float32.
_PI_HIGH = 201 / 64
_PI_LOW = math.pi - _PI_HIGH
_LN2_HIGH = 355 / 512
_LN2_LOW = math.log(2) - _LN2_HIGH


def _overload_for_lanes(function: Any) -> Callable[[Any], Any]:
    """Return a decorator that registers an implementation of the unary `function` for `Lanes`."""

    def register_implementation(implementation: Any) -> Any:
        jit_options = {"forceinline": True, "no_cfunc_wrapper": True}

        @overload(function, jit_options=jit_options, strict=False)
        def select_implementation(x: Any) -> Any:
            return implementation if x == lanes_type else None

        return implementation

    return register_implementation


@_overload_for_lanes(np.exp)
def _compute_exp(x: Lanes) -> Lanes:
    clipped = np.clip(x, -87.0, 87.0)
    exponent = np.rint(clipped * (1 / math.log(2)))
    r = clipped - exponent * _LN2_HIGH - exponent * _LN2_LOW
    r2 = r * r
    series = (1 + r) + r2 * ((1 / 2 + r * (1 / 6)) + r2 * (1 / 24 + r * (1 / 120) + r2 * (1 / 720)))
    return series * compute_exp2(exponent)


@_overload_for_lanes(np.tanh)
def _compute_tanh(x: Lanes) -> Lanes:
    return 1 - 2 / (np.exp(2 * x) + 1)


@helper
def _reduce_angle(x: Lanes) -> tuple[Lanes, Lanes]:
    """Write `x` as k * pi + r, with integer k and |r| <= pi / 2. Return r and (-1) ** k."""
    k = np.rint(x * (1 / math.pi))
    r = np.clip(x - k * _PI_HIGH - k * _PI_LOW, -1.6, 1.6)
    return r, 1 - 4 * (k * 0.5 - np.floor(k * 0.5))


@_overload_for_lanes(np.sin)
def _compute_sin(x: Lanes) -> Lanes:
    r, sign = _reduce_angle(x)
    r2 = r * r
    high_order_terms = -1 / 5040 + r2 * (1 / 362880 - r2 * (1 / 39916800))
    return sign * r * (1 + r2 * (-1 / 6 + r2 * (1 / 120 + r2 * high_order_terms)))


@_overload_for_lanes(np.cos)
def _compute_cos(x: Lanes) -> Lanes:
    r, sign = _reduce_angle(x)
    r2 = r * r
    high_order_terms = -1 / 720 + r2 * (1 / 40320 + r2 * (-1 / 3628800 + r2 * (1 / 479001600)))
    return sign * (1 + r2 * (-1 / 2 + r2 * (1 / 24 + r2 * high_order_terms)))


def _compute_integer_power(x: Lanes, exponent: int) -> Lanes:
    product = 1.0
    for _ in range(abs(exponent)):
        product = product * x
    return product if exponent >= 0 else 1 / product


@overload(operator.pow, jit_options={"forceinline": True}, strict=False)
def _select_power_implementation(x: Any, exponent: Any) -> Any:
    if x == lanes_type and isinstance(exponent, types.Integer):
        return _compute_integer_power
    return None
