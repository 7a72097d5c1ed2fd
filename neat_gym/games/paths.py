"""Enumerating all paths through a procedure that makes choices, by running it once for each."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from neat_gym.errors import NeatGymError

MAX_PATH_CHOICES = 200
_MAX_BRANCH_PRODUCT = 10**7
"""A path with more branching than this shows that the tree is too large."""


class NotEnumerableError(NeatGymError):
    """The paths are too many, or they depend on something other than the choices."""


class PathEnumerator:
    """Supplies the choices of each path in turn, like the digits of an odometer.

    Attributes:
        probability: The product of the probabilities of the current path's random choices.
    """

    def __init__(self) -> None:
        self._choices: list[int] = []
        self._branch_counts: list[int] = []
        self._has_started = False
        self._position = 0
        self.probability = 1.0

    def start_next_path(self) -> bool:
        """Return False if all paths are finished."""
        while self._choices and self._choices[-1] + 1 == self._branch_counts[-1]:
            self._choices.pop()
            self._branch_counts.pop()
        if self._choices:
            self._choices[-1] += 1
        elif self._has_started:
            return False
        self._has_started = True
        self._position = 0
        self.probability = 1.0
        return True

    def choose_branch(self, branch_count: int) -> int:
        """Return the current path's index among `branch_count` alternatives."""
        if self._position == len(self._choices):
            self._choices.append(0)
            self._branch_counts.append(branch_count)
            is_too_wide = math.prod(self._branch_counts) > _MAX_BRANCH_PRODUCT
            if is_too_wide or len(self._choices) > MAX_PATH_CHOICES:
                raise NotEnumerableError
        if self._branch_counts[self._position] != branch_count:
            raise NotEnumerableError
        self._position += 1
        return self._choices[self._position - 1]

    def choose_by_weight(self, weights: Sequence[float]) -> int:
        """Do as `choose_branch`, for a random choice in proportion to `weights`."""
        index = self.choose_branch(len(weights))
        self.probability *= weights[index] / sum(weights)
        return index

    def choose_uniformly(self, branch_count: int) -> int:
        self.probability /= branch_count
        return self.choose_branch(branch_count)


class EnumeratingGenerator:
    """The discrete methods of NumPy's `Generator`, whose results are the choices of `paths`.

    Any other method, such as `random`, raises `NotEnumerableError`.
    """

    def __init__(self, paths: PathEnumerator) -> None:
        self._paths = paths

    def integers(
        self,
        low: Any,
        high: Any = None,
        size: Any = None,
        dtype: Any = np.int64,
        endpoint: bool = False,
    ) -> Any:
        if high is None:
            low, high = 0, low
        lows, highs, _ = np.broadcast_arrays(
            low, high + endpoint, np.zeros(() if size is None else size)
        )
        offsets = [self._paths.choose_uniformly(int(count)) for count in np.ravel(highs - lows)]
        return (lows + np.reshape(offsets, lows.shape)).astype(dtype)[()]

    def choice(self, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Any:
        values = np.arange(a) if np.ndim(a) == 0 else np.asarray(a)
        weights = np.ones(len(values)) if p is None else np.array(p, float)
        indices = np.zeros(() if size is None else size, int)
        for position in np.ndindex(indices.shape):
            support = np.flatnonzero(weights)
            indices[position] = support[self._paths.choose_by_weight(weights[support].tolist())]
            if not replace:
                weights[indices[position]] = 0
        return values[indices]

    def permutation(self, x: Any) -> np.ndarray:
        return self.choice(x, size=x if np.ndim(x) == 0 else len(x), replace=False)

    def shuffle(self, x: Any) -> None:
        x[:] = [np.copy(x[index])[()] for index in self.permutation(len(x))]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        raise NotEnumerableError
