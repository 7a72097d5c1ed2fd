"""Fitness as ranks, so that its sign and scale never matter."""

import math
from dataclasses import dataclass

import numpy as np

from neat_gym.errors import NeatGymError


@dataclass(frozen=True, eq=False)
class Ranking:
    """A generation's fitness, and the order that follows from it.

    Attributes:
        fitness: The fitness, with minus infinity for every value that is not finite.
        order: Genome indices, best first. Ties go to the lower index, so an elite stays first.
        percentile_ranks: Each genome's rank, from 0 for the worst to 1 for the best.
    """

    fitness: np.ndarray
    order: np.ndarray
    percentile_ranks: np.ndarray

    @classmethod
    def from_fitness(cls, fitness: np.ndarray) -> Ranking:
        """Rank `fitness`, of shape (genomes,). Values that are not finite come last."""
        fitness = np.where(np.isfinite(fitness), fitness, -np.inf)
        return cls(fitness, (-fitness).argsort(kind="stable"), compute_percentile_ranks(fitness))


def create_infinite_fitness_error(subject: str) -> NeatGymError:
    """Return the error for a fitness of +inf, which has no standard error and may be a failure."""
    return NeatGymError(
        f"The fitness of {subject} is +inf, or -inf where lower is better. Give a finite number "
        "for a perfect result, as in 1 / (error + 1e-9) or min(fitness, 1e9), and NaN for a "
        "failure. Training can then continue from the same generation."
    )


def compute_percentile_ranks(values: np.ndarray) -> np.ndarray:
    """Return the fraction of `values` that each one exceeds, counting ties as half."""
    order = values.argsort()
    ascending = values[order]
    rank_sums = np.empty(len(values))
    rank_sums[order] = ascending.searchsorted(ascending) + ascending.searchsorted(
        ascending, "right"
    )
    return rank_sums / (2 * len(values))


def compute_spearman(first: np.ndarray, second: np.ndarray) -> float:
    """Return Spearman's rank correlation, or 0 if `first` or `second` is constant."""
    first_ranks = Ranking.from_fitness(first).percentile_ranks - 0.5
    second_ranks = Ranking.from_fitness(second).percentile_ranks - 0.5
    norm = math.sqrt((first_ranks * first_ranks).sum() * (second_ranks * second_ranks).sum())
    return float((first_ranks * second_ranks).sum() / norm) if norm else 0.0
