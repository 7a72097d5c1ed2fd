"""What a hybrid policy decides: which genomes are tuned by gradient, and what they pass on.

An agent, a `Population` and `evaluate_candidate` differ only in how they get their scores.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from neat_gym.config import HybridPolicy
from neat_gym.nn.genomes import Genomes

type Tuner = Callable[[Genomes], Genomes]
"""Returns a copy of a batch with tuned weights."""


@dataclass(frozen=True, eq=False)
class TuningResult:
    """A generation's `untuned_genomes`, and tuned copies of those at `tuned_indices`."""

    untuned_genomes: Genomes
    tuned_indices: np.ndarray
    tuned_genomes: Genomes

    @classmethod
    def from_tuner(
        cls, genomes: Genomes, policy: HybridPolicy, tuner: Tuner, order: np.ndarray | None
    ) -> TuningResult:
        """Tune those of `genomes` that `policy` selects.

        `order` has the genomes' indices by untuned score, best first. Only a conditional policy
        needs it.
        """
        if order is not None and policy.fine_tune == "conditional":
            indices = order[: policy.n_tuned(len(genomes))]
        else:
            indices = np.arange(len(genomes))
        return cls(genomes, indices, tuner(genomes.take(indices)))

    @property
    def scored_genomes(self) -> Genomes:
        """The whole generation, with each tuned copy in place of its original."""
        return self.untuned_genomes.replace_genomes(self.tuned_indices, self.tuned_genomes)

    def merge_results(self, untuned: np.ndarray, tuned: np.ndarray) -> np.ndarray:
        """Return a row for each of `scored_genomes`, from the `untuned` and the `tuned` rows."""
        merged = untuned.copy()
        merged[self.tuned_indices] = tuned
        return merged


def apply_inheritance(
    policy: HybridPolicy, untuned_genomes: Genomes, scored_genomes: Genomes, fitness: np.ndarray
) -> Genomes:
    """Return the genomes to breed from.

    A Baldwinian `policy` gives `untuned_genomes`. A Lamarckian one gives the tuned weights of
    `scored_genomes`, except where `fitness` is not finite.
    """
    if not policy.persist_trained_weights:
        return untuned_genomes
    return scored_genomes.with_weights_from(~np.isfinite(fitness), untuned_genomes)
