"""Observation normalization by a running mean and standard deviation."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Lanes

INPUT_LIMIT = 10.0
"""Normalized inputs are clipped to this magnitude, so that an outlier cannot dominate them."""
OUTLIER_RATIO = 10
"""An input has outliers if winsorizing reduces its standard deviation by more than this factor."""
WINSOR_FRACTION = 0.2
"""The fraction of the samples that winsorizing clips in each tail."""


@helper
def normalize_offset(offset: Lanes, scale: Lanes) -> Lanes:
    """Return the network input for a value that is `offset` away from its mean."""
    return np.minimum(np.maximum(offset * scale, -INPUT_LIMIT), INPUT_LIMIT)


@dataclass(frozen=True, eq=False)
class Normalizer:
    """Running statistics of `count` observations. An input is `(value - mean) * scale`."""

    count: int
    mean: np.ndarray
    variance: np.ndarray

    @classmethod
    def from_input_count(cls, input_count: int) -> Normalizer:
        """Create a normalizer without observations, which leaves its inputs unchanged."""
        return cls(0, np.zeros(input_count), np.zeros(input_count))

    @classmethod
    def from_statistics(cls, count: int, mean: np.ndarray, scale: np.ndarray) -> Normalizer:
        """Create a normalizer with `mean` and `scale`, weighted as `count` observations."""
        with np.errstate(divide="ignore", over="ignore"):
            variance = np.where(scale == 1, 0, scale**-2)  # A scale of 1 marks a constant input.
        return cls(max(1, count), mean, variance)

    @property
    def scale(self) -> np.ndarray:
        """The inverse standard deviation, or 1 for an input that is constant up to rounding."""
        std = np.sqrt(self.variance)
        return 1 / np.where(std > _compute_rounding_std(self.mean), std, 1.0)

    def merge_moments(
        self,
        moments: np.ndarray,
        counts: np.ndarray,
        is_normalized: np.ndarray,
        sample_observations: Callable[[], np.ndarray],
    ) -> Normalizer:
        """Return a normalizer that includes further groups of observations.

        Args:
            moments: (groups, 2, inputs): the sums of the offsets from `mean`, and of their
                squares. Groups with a non-finite sum are ignored.
            counts: The number of observations in each group.
            is_normalized: Whether each input's statistics are updated.
            sample_observations: Returns further observations, of shape (rows, inputs). It is
                called only if a variance jumps, to distinguish outliers from a real change.
        """
        is_finite = np.isfinite(moments).all(axis=(1, 2))
        added_count = int(counts[is_finite].sum())
        if not added_count:
            return self
        sums = np.where(is_normalized, moments[is_finite].sum(axis=0), 0.0)
        mean_offset, mean_square = sums / added_count

        exceeds_ratio = mean_square * self.scale**2 > OUTLIER_RATIO**2
        has_jumped = is_normalized & (exceeds_ratio | (self.count == 0))
        if has_jumped.any() and len(samples := sample_observations()):
            robust_offsets = _winsorize_columns(samples) - self.mean
            robust_mean = robust_offsets.mean(axis=0)
            robust_variance = robust_offsets.var(axis=0)
            is_varying = robust_variance > _compute_rounding_std(self.mean + robust_mean) ** 2
            square_deviation = mean_square - 2 * mean_offset * robust_mean + robust_mean**2
            max_square_deviation = OUTLIER_RATIO**2 * np.maximum(robust_variance, self.variance)
            has_outliers = has_jumped & is_varying & (square_deviation > max_square_deviation)
            mean_offset = np.where(has_outliers, robust_mean, mean_offset)
            mean_square = np.where(has_outliers, robust_variance + robust_mean**2, mean_square)

        count = self.count + added_count
        weight = added_count / count
        variance = self.variance * (1 - weight) + weight * mean_square - (weight * mean_offset) ** 2
        return Normalizer(count, self.mean + weight * mean_offset, variance.clip(min=0))


def _winsorize_columns(samples: np.ndarray) -> np.ndarray:
    """Clip both tails of each column of `samples` (rows, inputs).

    In a mostly constant column, a tail has at most a third of the values that differ from the
    median, so that the column keeps some variance.
    """
    sorted_samples = np.sort(samples, axis=0)
    columns = np.arange(samples.shape[1])
    varying_fraction = (samples != sorted_samples[len(samples) // 2]).mean(axis=0)
    tail_counts = (len(samples) * np.minimum(WINSOR_FRACTION, varying_fraction / 3)).astype(int)
    low = sorted_samples[tail_counts, columns]
    high = sorted_samples[-1 - tail_counts, columns]
    return samples.clip(low, high)


def _compute_rounding_std(mean: np.ndarray) -> np.ndarray:
    """Return the standard deviation that rounding alone can cause in values around `mean`."""
    return 1e-7 * abs(mean) + 1e-12
