"""Compares the values of an env with those of its compiled form, by a relative tolerance."""

from typing import Any, NamedTuple

import numpy as np


class Tolerance(NamedTuple):
    """The allowed error of an element is the sum of two terms."""

    relative: float
    """A fraction of the expected value."""
    cancellation: float
    """A fraction of the largest magnitude that the element has had. It allows for a result near 0,
    which keeps the rounding error of its operands."""


FLOAT32_TOLERANCE = Tolerance(relative=1e-5, cancellation=1e-6)
FLOAT64_TOLERANCE = Tolerance(relative=1e-9, cancellation=1e-13)


class _Deviation(NamedTuple):
    excess_error: float
    """The error of one element, less the relative tolerance."""
    expected: Any
    """The whole value that it is an element of."""
    actual: Any


class Comparison:
    """Compares one quantity over many steps. Integers and non-finite values must match exactly."""

    def __init__(self, tolerance: Tolerance) -> None:
        self._tolerance = tolerance
        self._max_magnitudes: Any = 0.0
        self._worst_deviations: dict[int, _Deviation] = {}
        """By the element's flat index. They are checked later, as `_max_magnitudes` may grow."""

    def add_values(self, expected: Any, actual: Any) -> None:
        """Record the `expected` and the `actual` value of one step, each a number or an array."""
        expected = np.array(expected)
        actual = np.array(actual)
        if expected.size != actual.size:
            self._worst_deviations[0] = _Deviation(np.inf, expected, actual)
            return
        flat_expected = expected.ravel()
        flat_actual = actual.ravel()
        magnitudes = np.abs(flat_expected, dtype=float)
        magnitudes[~np.isfinite(magnitudes)] = 0
        self._max_magnitudes = np.maximum(self._max_magnitudes, magnitudes)
        is_either_number = (flat_expected == flat_expected) | (flat_actual == flat_actual)
        is_different = (flat_expected != flat_actual) & is_either_number  # NaN matches NaN.
        must_be_exact = "f" not in (expected.dtype.kind, actual.dtype.kind)
        for index in np.flatnonzero(is_different).tolist():
            error = abs(float(flat_expected[index]) - float(flat_actual[index]))
            excess_error = error - self._tolerance.relative * magnitudes[index]
            if must_be_exact or np.isnan(excess_error):
                excess_error = np.inf
            worst = self._worst_deviations.get(index)
            if excess_error > (worst.excess_error if worst else 0):
                self._worst_deviations[index] = _Deviation(excess_error, expected, actual)

    def find_mismatch(self) -> tuple[Any, Any] | None:
        """Return an expected and an actual value that differ by more than the tolerance, if any."""
        for index, (excess_error, expected, actual) in self._worst_deviations.items():
            if (
                excess_error == np.inf
                or excess_error > self._tolerance.cancellation * self._max_magnitudes[index]
            ):
                return expected, actual
        return None
