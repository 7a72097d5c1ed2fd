"""A species' search distribution: a Gaussian over its genes' weights, adapted by CMA-ES.

The symbols follow Hansen's "The CMA Evolution Strategy: A Tutorial". A sample is
`mean + sigma * (covariance_factor @ z)`, where z is standard normal. This variant differs in that:

- the covariance is adapted through its factor, which needs no eigendecomposition;
- `sigma` has one entry for each gene, and genes join and leave by innovation id;
- samples come in mirrored pairs, z and -z;
- one evolution path serves both the step size and the rank-one update.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from neat_gym.evolution.ranking import compute_percentile_ranks

WEIGHT_DECAY = 0.3
"""For a single gene, the decay as a fraction of the mean. It falls as genes are added."""
MAX_WEIGHT_DECAY = 0.35
"""For a single gene, the largest decay as a fraction of `sigma`. It falls as genes are added."""
MAX_COVARIANCE_SIZE = 200
"""With more genes, a covariance costs too much and adapts too slowly, so only `sigma` adapts."""
MIN_SIGMA = 1e-6
MAX_SIGMA = 1.5
"""Without this bound, weights grow until every node saturates."""


@dataclass(frozen=True, eq=False)
class SearchDistribution:
    """A Gaussian over the weights of n genes.

    Attributes:
        innovations: The genes' innovation ids in ascending order, of shape (n,).
        mean: Shape (n,).
        sigma: Each gene's standard deviation, of shape (n,).
        covariance_factor: A matrix A of shape (n, n) with rows of length 1, so that A @ A.T is the
            correlation matrix. None stands for the identity, above `MAX_COVARIANCE_SIZE` genes.
        evolution_path: Hansen's p_sigma, a decaying sum of the mean's steps in units of z.
    """

    innovations: np.ndarray
    mean: np.ndarray
    sigma: np.ndarray
    covariance_factor: np.ndarray | None
    evolution_path: np.ndarray

    @classmethod
    def from_genes(cls, genes: np.ndarray, sigma: np.ndarray) -> SearchDistribution:
        """Return an uncorrelated distribution whose mean is the weights of `genes`."""
        n = len(genes)
        return cls(
            innovations=genes["innovation"].copy(),
            mean=genes["weight"].astype(float),
            sigma=sigma,
            covariance_factor=np.eye(n) if n <= MAX_COVARIANCE_SIZE else None,
            evolution_path=np.zeros(n),
        )

    @property
    def mean_sigma(self) -> float:
        """The geometric mean of `sigma`."""
        return math.exp(np.log(self.sigma).sum() / len(self.sigma))

    def is_valid(self) -> bool:
        """Return whether there is at least one gene, and a mean for each."""
        return self.mean.size > 0 and self.mean.shape == self.innovations.shape

    def reindex_genes(self, genes: np.ndarray) -> SearchDistribution:
        """Return a distribution over exactly `genes`. Known genes keep their parameters."""
        ids = genes["innovation"]
        if ids.tobytes() == self.innovations.tobytes():
            return self
        old_indices = self.innovations[:-1].searchsorted(ids)
        is_known = self.innovations[old_indices] == ids
        factor = None
        if len(genes) <= MAX_COVARIANCE_SIZE:
            factor = np.eye(len(genes))
            if self.covariance_factor is not None:
                old_factor = self.covariance_factor[old_indices][:, old_indices]
                np.copyto(factor, old_factor, where=is_known[:, None] & is_known)
        return SearchDistribution(
            innovations=ids.copy(),
            mean=np.where(is_known, self.mean[old_indices], genes["weight"]),
            sigma=np.where(is_known, self.sigma[old_indices], self.mean_sigma),
            covariance_factor=factor,
            evolution_path=np.where(is_known, self.evolution_path[old_indices], 0.0),
        )

    def sample_weights(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return z of shape (pairs, n), and weights of shape (count, n) from z and then -z."""
        z = rng.standard_normal(((count + 1) // 2, len(self.mean)))
        offsets = self._transform_noise(z)
        return z, np.concatenate([self.mean + offsets, self.mean - offsets])[:count]

    def update_parameters(
        self,
        z: np.ndarray,
        fitness: np.ndarray,
        tuning_deltas: np.ndarray | None = None,
        use_weight_decay: bool = False,
    ) -> SearchDistribution:
        """Return the distribution after one generation of CMA-ES.

        Args:
            z: The noise that `sample_weights` returned, of shape (pairs, n).
            fitness: Each sample's fitness, of shape (samples,).
            tuning_deltas: How far gradient descent moved each sample, of shape (samples, n). It
                affects only the mean.
            use_weight_decay: Whether to shrink the mean toward zero.
        """
        pair_count, n = z.shape
        sample_count = len(fitness)
        # The logarithmic recombination weights, which are positive for the better half.
        raw_weights = np.zeros(2 * pair_count)
        raw_weights[:sample_count] = -np.log(2 - 2 * compute_percentile_ranks(fitness))
        positive_weights = np.maximum(raw_weights, 0)
        negative_weights = np.minimum(raw_weights, 0)
        if not positive_weights.any():  # All samples are tied.
            if tuning_deltas is None:
                return self
            return replace(self, mean=self.mean + tuning_deltas.mean(axis=0))
        positive_weights = positive_weights / positive_weights.sum()
        negative_weights = negative_weights / negative_weights.sum()
        mu_eff = 1 / (positive_weights @ positive_weights)
        z_w = (positive_weights[:pair_count] - positive_weights[pair_count:]) @ z
        squared_norms = (z * z).sum(axis=1)
        decay = self._compute_weight_decay() if use_weight_decay else 0.0

        # Cumulative step-size adaptation: steps in one direction widen the search, and steps that
        # cancel narrow it. The path is normalized by the expected squared norm of z_w under random
        # selection. A step that only undoes the decay must not count, or weights and sigma diverge.
        expected_squared_norm = (
            2 * (1 / mu_eff - 1 / (2 * pair_count)) / (2 * pair_count - 1) * squared_norms.sum()
        )
        c_sigma = (mu_eff + 2) / (n + mu_eff + 5)
        d_sigma = 1 + c_sigma
        normalization = math.sqrt(c_sigma * (2 - c_sigma) * n / expected_squared_norm)
        p_sigma = (1 - c_sigma) * self.evolution_path + normalization * (z_w - decay)
        excess_length = min(1, math.sqrt((p_sigma @ p_sigma + 0.5) / n) - 1)
        sigma = self.sigma * math.exp(c_sigma / d_sigma * excess_length)

        factor = self.covariance_factor
        if factor is not None:
            # As in active CMA-ES, long bad samples are damped so that variances stay positive.
            negative_by_pair = negative_weights[:pair_count] + negative_weights[pair_count:]
            negative_by_pair = negative_by_pair * n / np.maximum(squared_norms, n)
            positive_by_pair = positive_weights[:pair_count] + positive_weights[pair_count:]
            factor = _update_covariance_factor(
                factor,
                z,
                rank_mu_weights=positive_by_pair - negative_by_pair,
                evolution_path=p_sigma,
                mu_eff=mu_eff,
            )
            row_norms = np.sqrt((factor * factor).sum(axis=1))
            sigma = sigma * row_norms
            factor = factor / row_norms[:, None]

        mean = self.mean + self._transform_noise(z_w) - self.sigma * decay
        if tuning_deltas is not None:
            mean += positive_weights[:sample_count] @ tuning_deltas
        return SearchDistribution(
            innovations=self.innovations,
            mean=mean,
            sigma=np.minimum(np.maximum(sigma, MIN_SIGMA), MAX_SIGMA),
            covariance_factor=factor,
            evolution_path=p_sigma,
        )

    def _compute_weight_decay(self) -> np.ndarray:
        """Return the step toward zero in units of `sigma`. It removes weights set by noise."""
        n = len(self.mean)
        decay = WEIGHT_DECAY / n**0.25 * self.mean / self.sigma
        return decay.clip(-MAX_WEIGHT_DECAY, MAX_WEIGHT_DECAY) / math.sqrt(n)

    def _transform_noise(self, z: np.ndarray) -> np.ndarray:
        """Map standard normal `z` to offsets from the mean."""
        if self.covariance_factor is None:
            return self.sigma * z
        return self.sigma * (z @ self.covariance_factor.T)


def _update_covariance_factor(
    factor: np.ndarray,
    z: np.ndarray,
    rank_mu_weights: np.ndarray,
    evolution_path: np.ndarray,
    mu_eff: float,
) -> np.ndarray:
    """Apply the rank-one update along `evolution_path`, and the rank-mu update along `z`."""
    n = len(evolution_path)
    c_mu = min(0.5, 2 * (mu_eff - 1) / ((n + 2) ** 2 + mu_eff))
    c_1 = 2 / ((n + 1.3) ** 2 + mu_eff)
    directions = np.concatenate([z, evolution_path[None]])
    # To first order, a factor changes at half the rate of its covariance.
    rates = np.concatenate([c_mu * rank_mu_weights, [c_1]]) / 2
    return factor * (1 - rates.sum()) + (factor @ directions.T * rates) @ directions
