"""Detecting that different seeds give the same episode, so that a score has only one sample."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from neat_gym.rollout.requests import RolloutResult

MAX_REPEATED_STEPS = 200_000
"""The number of identical steps after which a user's `deterministic = True` is trusted."""


def are_identical(first: ArrayLike, second: ArrayLike) -> bool:
    """Return whether two arrays have the same shape and values. NaN equals NaN."""
    return np.array_equal(first, second, equal_nan=True)


def collect_while_identical[Result](
    results: Iterable[Result],
    get_arrays: Callable[[Result], Iterable[np.ndarray]],
    is_sufficient: Callable[[Sequence[Result]], bool],
) -> tuple[list[Result], bool]:
    """Consume `results` until one differs from the first.

    Args:
        results: A lazy iterable that runs one episode per item.
        get_arrays: Returns the arrays of a result that are compared.
        is_sufficient: Given the identical results so far, returns whether to stop early.

    Returns:
        The consumed results, and whether they are all identical.
    """
    collected: list[Result] = []
    for result in results:
        collected.append(result)
        if not all(map(are_identical, get_arrays(collected[0]), get_arrays(result), strict=True)):
            return collected, False
        if is_sufficient(collected):
            break
    return collected, True


def is_repetition(result: RolloutResult, earlier: RolloutResult) -> bool:
    """Return whether all episodes of `result` and `earlier`, for one policy, are the same.

    The two may come from different backends, so they are compared up to rounding errors.
    """
    return bool(
        np.ptp(result.returns) == 0
        and np.allclose(earlier.returns, result.returns[0, 0], rtol=1e-5, atol=0)
        and np.allclose(earlier.observation_moments, result.observation_moments, rtol=1e-4, atol=0)
    )
