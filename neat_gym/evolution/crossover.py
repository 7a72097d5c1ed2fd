"""NEAT's crossover, which aligns genes by innovation id."""

import numpy as np

from neat_gym.nn.genomes import Genomes
from neat_gym.nn.jit import kernel


def cross_genomes(
    parents: Genomes,
    fitter: np.ndarray,
    other: np.ndarray,
    stay_disabled_rate: float,
    rng: np.random.Generator,
) -> Genomes:
    """Return one child for each pair of indices in `fitter` and `other`. Equal indices give a copy.

    Matching genes come from either parent, and disjoint and excess genes from the fitter one. A
    gene that is disabled in either parent stays disabled with probability `stay_disabled_rate`.
    """
    children = parents.take(fitter)
    _mix_matching_genes(
        genes=children.genes,
        starts=children.starts,
        parent_genes=parents.genes,
        parent_starts=parents.starts,
        other_parents=np.where(fitter == other, -1, other),
        stay_disabled_rate=stay_disabled_rate,
        uniform_samples=rng.random(len(children.genes), np.float32),
    )
    return children


@kernel
def _mix_matching_genes(
    genes: np.ndarray,
    starts: np.ndarray,
    parent_genes: np.ndarray,
    parent_starts: np.ndarray,
    other_parents: np.ndarray,
    stay_disabled_rate: float,
    uniform_samples: np.ndarray,
) -> None:
    """Mix each child, so far a copy of its fitter parent, with its other parent (-1 for none)."""
    for child in range(len(other_parents)):
        if other_parents[child] < 0:
            continue
        cursor = parent_starts[other_parents[child]]
        end = parent_starts[other_parents[child] + 1]
        for position in range(starts[child], starts[child + 1]):
            gene = genes[position]
            while cursor < end - 1 and parent_genes[cursor]["innovation"] < gene["innovation"]:
                cursor += 1
            other_gene = parent_genes[cursor]
            is_match = other_gene["innovation"] == gene["innovation"]
            is_match &= other_gene["role"] == gene["role"]
            is_disabled = not gene["enabled"] or (is_match and not other_gene["enabled"])
            # One sample makes two independent choices: its half of [0, 1) selects the parent, and
            # its offset within that half decides whether the gene stays disabled.
            is_from_other = uniform_samples[position] >= 0.5
            donor = other_gene if is_match & is_from_other else gene
            gene["weight"] = donor["weight"]
            gene["activation"] = donor["activation"]
            gene["aggregation"] = donor["aggregation"]
            if is_disabled:
                offset = 2 * uniform_samples[position] - is_from_other
                gene["enabled"] = offset >= stay_disabled_rate
