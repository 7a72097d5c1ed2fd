"""The running statistics by which the learner scales observations and rewards."""

import math
from dataclasses import dataclass

import numpy as np

from neat_gym.hybrid.critic.replay_buffer import (
    FROM_ACTOR,
    REWARD,
    ROW_TYPE,
    STEP,
    TERMINATED,
    TRUNCATED,
)
from neat_gym.hybrid.critic.transitions import RECENCY
from neat_gym.nn.jit import kernel
from neat_gym.policy.normalizer import Normalizer
from neat_gym.policy.spec import PolicySpec

RANGE_PER_SCALE = 4
"""An input is divided by this fraction of its range, which bounds its rare large values."""
MAX_STDS_PER_SCALE = 8
"""The bound on that divisor, in standard deviations, since one outlier can set the range."""
MAX_SCALED_RETURN = 5
MIN_AUTOCORRELATION = 0.3
_MAX_SAMPLE_SIZE = 20_000


@dataclass(frozen=True, eq=False)
class ReplayStatistics:
    """Statistics of all rows that were appended to the replay buffer."""

    normalizer: Normalizer
    bounds: np.ndarray
    """(2, inputs): the smallest and the largest value of each input."""
    return_moments: np.ndarray
    """The count, the sum and the sum of squares of the running discounted returns. The sums weight
    each step by its probability of being sampled."""
    max_abs_return: float
    """It decays in inverse proportion to the step count, so that an early outlier is forgotten."""

    @classmethod
    def create_empty(cls, input_count: int) -> ReplayStatistics:
        bounds = np.repeat([[np.inf], [-np.inf]], input_count, axis=1)
        return cls(Normalizer.from_input_count(input_count), bounds, np.zeros(3), 0.0)

    @property
    def observation_scale(self) -> np.ndarray:
        """The factor on each input's offset from its mean. It is 1 for an unnormalized input."""
        stds = 1 / self.normalizer.scale
        ranges = self.bounds[1] - self.bounds[0]
        return 1 / np.clip(ranges / RANGE_PER_SCALE, stds, MAX_STDS_PER_SCALE * stds)

    @property
    def reward_scale(self) -> float:
        """The factor that gives returns a standard deviation of 1, as in SimbaV2.

        It is smaller if a return would otherwise exceed `MAX_SCALED_RETURN`.
        """
        count, total, square_sum = self.return_moments
        variance = (square_sum - total**2 / max(1, count)) / max(1, count)
        return_magnitude = max(math.sqrt(max(0, variance)), self.max_abs_return / MAX_SCALED_RETURN)
        return 1 / (return_magnitude or 1.0)

    def is_compatible(self, input_count: int) -> bool:
        return (
            self.normalizer.mean.shape == self.normalizer.variance.shape == (input_count,)
            and self.bounds.shape == (2, input_count)
            and self.return_moments.shape == (3,)
        )

    def merge_rows(
        self, rows: np.ndarray, *, spec: PolicySpec, is_normalized: np.ndarray, gamma: float
    ) -> ReplayStatistics:
        """Return the statistics with `rows` of the replay buffer added.

        Args:
            rows: Rows with at least one step.
            spec: The run's encoding, which may have an image.
            is_normalized: For each of the actor's inputs, whether it is scaled.
            gamma: The discount.
        """
        sampled_rows = spec.strip_image_channels(rows[:: 1 + len(rows) // _MAX_SAMPLE_SIZE])
        observations = sampled_rows[:, : len(is_normalized)].astype(float) * is_normalized
        offsets = observations - self.normalizer.mean
        normalizer = self.normalizer.merge_moments(
            moments=np.array([[offsets.sum(axis=0), (offsets**2).sum(axis=0)]]),
            counts=np.array([len(observations)]),
            is_normalized=is_normalized,
            sample_observations=lambda: observations,
        )
        low = np.minimum(self.bounds[0], observations.min(axis=0))
        high = np.maximum(self.bounds[1], observations.max(axis=0))

        # Q-values are those of the actor, and the population's returns may be far lower.
        is_from_actor = rows[:, FROM_ACTOR] == 1
        if is_from_actor.any():
            rows = rows[is_from_actor]
        returns = np.zeros(len(rows))
        compute_running_returns(rows, gamma, returns)
        step_returns = returns[rows[:, ROW_TYPE] == STEP]
        moments = np.array([len(step_returns), step_returns.sum(), np.square(step_returns).sum()])
        old_fraction = self.return_moments[0] / (self.return_moments[0] + len(step_returns))
        return ReplayStatistics(
            normalizer=normalizer,
            bounds=np.array([low, high]),
            return_moments=_merge_moments(self.return_moments, moments, old_fraction**RECENCY),
            max_abs_return=float(abs(returns).max(initial=old_fraction * self.max_abs_return)),
        )


def _merge_moments(old: np.ndarray, new: np.ndarray, old_weight: float) -> np.ndarray:
    """Return moments with the total count, and with the weighted mean of both sets' means."""
    means = old_weight * old / max(1, old[0]) + (1 - old_weight) * new / new[0]
    return np.append(1, means[1:]) * (old[0] + new[0])


def has_persistent_observations(rows: np.ndarray, spec: PolicySpec) -> bool:
    """Return whether any observed value in `rows` is correlated with its next value.

    That is assumed for an image, and where no value varies.
    """
    observations = rows[:, : len(spec.mean)].astype(float)
    step_indices = np.flatnonzero(rows[:-1, ROW_TYPE] == STEP)
    # A terminal observation is a copy of the one before it.
    step_indices = step_indices[rows[step_indices + 1, ROW_TYPE] != TERMINATED]
    variances = observations.var(axis=0)
    if spec.image_spec or not len(step_indices) or not variances.any():
        return True
    changes = observations[step_indices + 1] - observations[step_indices]
    mean_squares = np.square(changes).mean(axis=0)
    return bool((mean_squares < 2 * (1 - MIN_AUTOCORRELATION) * variances).any())


@kernel
def compute_running_returns(replay_rows: np.ndarray, gamma: float, out: np.ndarray) -> None:
    """Write each step's discounted sum of the rewards so far in its episode to `out`.

    A truncated episode's value continues beyond its end, so its last row gets the return of an
    endless episode with the same mean reward.
    """
    total = 0.0
    reward_sum = 0.0
    length = 0
    for index in range(len(replay_rows)):
        if replay_rows[index, ROW_TYPE] == STEP:
            total = gamma * total + replay_rows[index, REWARD]
            reward_sum += replay_rows[index, REWARD]
            length += 1
            out[index] = total
            continue
        if replay_rows[index, ROW_TYPE] == TRUNCATED:
            out[index] = reward_sum / max(1, length) / (1 - gamma)
        total = 0.0
        reward_sum = 0.0
        length = 0
