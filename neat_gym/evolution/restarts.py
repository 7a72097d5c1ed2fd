"""Partial restarts (the setting `pioneers`), which found new species when there are too few."""

import numpy as np

from neat_gym.evolution.mutation import Mutator
from neat_gym.nn.genomes import FIXED, Genomes

MAX_NEW_NODES = 3
MAX_LINKS_PER_NODE = 8
RESET_FRACTION_RANGE = 1.6
"""The reset fraction is drawn up to this value and clipped at 1, so many restarts are complete."""
WEIGHT_STD_RANGE = 4.0
"""The standard deviation of redrawn weights is within this factor of `weight_scale`."""


def restart_genomes(genomes: Genomes, mutator: Mutator) -> Genomes:
    """Reset a random fraction of each of `genomes`, and grow a few new linked nodes in it.

    A genome loses that fraction of its hidden nodes, and its weights move by that fraction toward
    random values. A small fraction extends the parents' solution, and 1 is a complete restart.
    """
    config = mutator.config
    rng = mutator.rng
    indices = np.arange(len(genomes))
    reset_fractions = np.minimum(1, rng.uniform(0, RESET_FRACTION_RANGE, len(genomes)))
    deletion_counts = rng.binomial(genomes.count_nodes() - genomes.n_outputs, reset_fractions)
    for deleted_count in range(deletion_counts.max()):
        genomes = mutator.delete_node(genomes, indices[deletion_counts > deleted_count])

    mutator = mutator.restrict_growth(genomes)
    node_count = rng.integers(1, MAX_NEW_NODES + 1) if config.add_node_rate else 0
    links_per_node = min(genomes.n_inputs, MAX_LINKS_PER_NODE) if config.add_link_rate else 0
    for _ in range(node_count):
        genomes = mutator.add_node(genomes, indices)
        for _ in range(links_per_node):
            genomes = mutator.add_link(genomes, indices)

    stds = config.weight_scale * WEIGHT_STD_RANGE ** rng.uniform(-1, 1, len(genomes))
    sizes = genomes.sizes()
    weights = genomes.genes["weight"]
    fractions = np.where(genomes.genes["role"] == FIXED, 0.0, reset_fractions.repeat(sizes))
    weights += fractions * (rng.normal(0, stds.repeat(sizes)) - weights)
    return genomes
