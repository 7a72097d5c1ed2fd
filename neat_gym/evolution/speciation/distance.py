"""The compatibility distance between two genomes."""

import numpy as np

from neat_gym.config import Config
from neat_gym.nn.genomes import NODE, Genomes
from neat_gym.nn.jit import kernel


def compute_distances(
    genomes: Genomes, indices: np.ndarray, representative: Genomes, config: Config
) -> np.ndarray:
    """Return the distance from `representative` to each of the genomes at `indices`.

    By default, the count of unmatched links is not divided by the genome's size, so that a new link
    means as much in a large network as in a small one.
    """
    if config.distance == "normalized":
        return _compute_normalized_distances(genomes.take(indices), representative, config)
    distances = np.empty(len(indices))
    _compute_unnormalized_distances(
        genes=genomes.genes,
        starts=genomes.starts,
        indices=indices,
        representative=representative.genes,
        excess_coefficient=config.excess_coefficient,
        disjoint_coefficient=config.disjoint_coefficient,
        weight_coefficient=config.weight_coefficient,
        distances=distances,
    )
    return distances


def _compute_normalized_distances(
    genomes: Genomes, representative: Genomes, config: Config
) -> np.ndarray:
    """Return neat-python's distance: the mean difference of nodes, plus that of links."""
    genes = genomes.genes
    positions = representative.genes["innovation"][:-1].searchsorted(genes["innovation"])
    counterparts = representative.genes[positions]
    is_matched = counterparts["innovation"] == genes["innovation"]
    is_node = genes["source"] == NODE
    differences = abs(genes["weight"] - counterparts["weight"]).astype(float)
    for attribute in ("activation", "aggregation", "enabled"):
        differences += genes[attribute] != counterparts[attribute]

    def sum_by_genome(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, genomes.starts[:-1], dtype=float)

    def average_difference(is_included: np.ndarray, representative_count: int) -> np.ndarray:
        counts = sum_by_genome(is_included)
        unmatched = counts + representative_count - 2 * sum_by_genome(is_included & is_matched)
        difference = sum_by_genome(np.where(is_included & is_matched, differences, 0))
        total = config.disjoint_coefficient * unmatched + config.weight_coefficient * difference
        return total / np.maximum(counts, max(1, representative_count))

    node_count = int(representative.count_nodes()[0])
    link_count = len(representative.genes) - node_count
    return average_difference(is_node, node_count) + average_difference(~is_node, link_count)


@kernel
def _compute_unnormalized_distances(
    genes: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    representative: np.ndarray,
    excess_coefficient: float,
    disjoint_coefficient: float,
    weight_coefficient: float,
    distances: np.ndarray,
) -> None:
    """Fill `distances` with NEAT's c1 * excess + c2 * disjoint + c3 * mean weight difference."""
    for row in range(len(indices)):
        genome = genes[starts[indices[row]] : starts[indices[row] + 1]]
        left = 0
        right = 0
        matching_count = 0
        disjoint_count = 0
        excess_count = 0
        weight_difference = 0.0
        while left < len(genome) and right < len(representative):
            left_gene = genome[left]
            right_gene = representative[right]
            if left_gene["innovation"] == right_gene["innovation"]:
                weight_difference += abs(left_gene["weight"] - right_gene["weight"])
                matching_count += 1
                left += 1
                right += 1
            elif left_gene["innovation"] < right_gene["innovation"]:
                disjoint_count += left_gene["source"] != NODE
                left += 1
            else:
                disjoint_count += right_gene["source"] != NODE
                right += 1
        for position in range(left, len(genome)):
            excess_count += genome[position]["source"] != NODE
        for position in range(right, len(representative)):
            excess_count += representative[position]["source"] != NODE
        # Output nodes always match, so `matching_count` is never zero.
        distances[row] = (
            excess_coefficient * excess_count
            + disjoint_coefficient * disjoint_count
            + weight_coefficient * weight_difference / matching_count
        )
