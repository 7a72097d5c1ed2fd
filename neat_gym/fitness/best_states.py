"""The observations of the run's best genomes, which bound the scale of the normalizer.

On an unstable plant most genomes diverge, and their states would set a scale hundreds of times as
wide as the range in which control happens.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from neat_gym.config import Config
from neat_gym.policy.normalizer import Normalizer
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.requests import RolloutResult
from neat_gym.storage.components import Component

MAX_STD_RATIO = 2
"""The normalizer's standard deviation is at most this multiple of that in the best episodes."""
DIVERGENCE_RATIO = 12
"""That bound starts to apply to an input once the ratio reaches this. Lower ones are normal while a
robot learns to move, and bounding them slows that down."""
MAX_EPISODE_COUNT = 8
BEST_FRACTION = 0.25
"""The best episodes are from this fraction of the generations, up to `MAX_EPISODE_COUNT`."""
_MIN_VARYING_FRACTION = 0.1
"""An input that mostly varies between episodes is not bounded, as a few say little about it."""
_ROUNDING_FRACTION = 1e-4
"""A variance below this fraction of the mean square offset may be float32's rounding error."""


@dataclass(frozen=True, eq=False)
class BestStates(Component, key="best_states"):
    """One episode of the best genome of several generations, the best first."""

    scores: np.ndarray
    """(episodes,): each genome's mean reward per step, which truncation affects little."""
    moments: np.ndarray
    """(episodes, 2, inputs): the mean and the variance of each episode's observations."""
    was_bounded: np.ndarray
    """(inputs,): whether the bound has ever set each input's scale."""
    generation_count: int = 0

    @classmethod
    def create_empty(cls, input_count: int) -> BestStates:
        return cls(np.zeros(0), np.zeros((0, 2, input_count)), np.zeros(input_count, bool))

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        expected_shapes = (
            (self.scores.size,),
            (self.scores.size, 2, len(spec.mean)),
            spec.mean.shape,
        )
        return (self.scores.shape, self.moments.shape, self.was_bounded.shape) == expected_shapes

    def handle_env_change(self) -> None:
        return None

    def add_generation(self, result: RolloutResult, normalizer_mean: np.ndarray) -> BestStates:
        """Return a copy with the best genome of `result`, unless most genomes tie with it.

        The moments in `result` are of offsets from `normalizer_mean`.
        """
        returns = result.returns.mean(axis=1)
        order = result.ranked_indices
        best_index = order[0]
        length = max(1, result.lengths[best_index, 0])
        mean_offset, mean_square = result.observation_moments[best_index] / length
        is_tied = returns[best_index] == returns[order[len(order) // 2]]
        if is_tied or not np.isfinite(returns[best_index] + mean_square.sum()):
            return self
        variance = mean_square - mean_offset**2
        variance[variance < _ROUNDING_FRACTION * mean_square] = 0
        moments = [normalizer_mean + mean_offset, variance]
        score = returns[best_index] / max(1, result.lengths[best_index].mean())
        scores = np.append(score, self.scores)
        kept_indices = np.argsort(-scores, kind="stable")[:MAX_EPISODE_COUNT]
        return replace(
            self,
            scores=scores[kept_indices],
            moments=np.concatenate([[moments], self.moments])[kept_indices],
            generation_count=self.generation_count + 1,
        )

    def bound_normalizer(self, normalizer: Normalizer) -> tuple[Normalizer, BestStates]:
        """Narrow and recentre each input of `normalizer` that is too wide, and record which."""
        mean, max_variance = self._compute_bounds()
        onset_factor = np.where(self.was_bounded, 1, DIVERGENCE_RATIO / MAX_STD_RATIO)
        is_bounded = normalizer.variance >= onset_factor**2 * max_variance
        bounded_normalizer = replace(
            normalizer,
            mean=np.where(is_bounded, mean, normalizer.mean),
            variance=np.where(is_bounded, max_variance, normalizer.variance),
        )
        return bounded_normalizer, replace(self, was_bounded=self.was_bounded | is_bounded)

    def _compute_bounds(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each input's mean in the best episodes, and its bound, which may be infinite."""
        episode_count = min(len(self.scores), math.ceil(BEST_FRACTION * self.generation_count))
        if episode_count < 1:
            input_count = self.moments.shape[2]
            return np.zeros(input_count), np.full(input_count, np.inf)
        means, variances = self.moments[:episode_count].swapaxes(0, 1)
        total_variance = variances.mean(axis=0) + means.var(axis=0)
        is_varying = variances.mean(axis=0) > _MIN_VARYING_FRACTION * total_variance
        return means.mean(axis=0), np.where(is_varying, MAX_STD_RATIO**2 * total_variance, np.inf)
