"""Pruning a network that is too large to draw to its strongest input-to-output paths."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from neat_gym.nn.genomes import NODE, Genomes
from neat_gym.plots.layout import get_enabled_links


class _Edge(NamedTuple):
    source: int
    target: int
    innovation: int
    cost: float


def extract_strongest_paths(genome: Genomes, link_count: int) -> Genomes:
    """Return `genome` with about `link_count` links, which form complete input-to-output paths.

    A path's strength is the product of its weights' magnitudes, each relative to the largest one
    into the same node. Every output therefore keeps its best path, however small its weights are.
    """
    path_costs = _compute_path_costs(genome)
    max_cost = max(sorted(path_costs.values())[:link_count], default=0.0)
    kept_innovations = [
        innovation for innovation, cost in path_costs.items() if cost <= max_cost and cost < np.inf
    ]
    genes = genome.genes
    links = genes[np.isin(genes["innovation"], kept_innovations)]
    used_ids = np.concatenate([links["innovation"], links["source"], links["target"]])
    is_output = genes["innovation"] < genome.n_inputs + genome.n_outputs
    genes = genes[np.isin(genes["innovation"], used_ids) | is_output]
    return replace(genome, genes=genes, starts=np.array([0, len(genes)]))


def _compute_path_costs(genome: Genomes) -> dict[int, float]:
    """Return the cost of the shortest input-to-output path through each link, by innovation."""
    edges = _create_sorted_edges(genome)
    input_ids = range(genome.n_inputs)
    output_ids = range(genome.n_inputs, genome.n_inputs + genome.n_outputs)
    cost_from_inputs = defaultdict(lambda: np.inf, dict.fromkeys(input_ids, 0.0))
    cost_to_outputs = defaultdict(lambda: np.inf, dict.fromkeys(output_ids, 0.0))
    for source, target, _, cost in edges:
        cost_from_inputs[target] = min(cost_from_inputs[target], cost_from_inputs[source] + cost)
    for source, target, _, cost in reversed(edges):
        cost_to_outputs[source] = min(cost_to_outputs[source], cost_to_outputs[target] + cost)
    # Rounding makes the links of one path tie exactly, so that they are kept or dropped together.
    return {
        innovation: round(cost_from_inputs[source] + cost + cost_to_outputs[target], 9)
        for source, target, innovation, cost in edges
    }


def _create_sorted_edges(genome: Genomes) -> list[_Edge]:
    """Return the nonzero forward links in topological order, costed by -log(relative magnitude)."""
    nodes = genome.genes[genome.genes["source"] == NODE]
    depths = defaultdict(float, nodes[["innovation", "depth"]].tolist())
    links = get_enabled_links(genome)[["innovation", "source", "target", "weight"]].tolist()
    forward_links = [
        (source, target, innovation, abs(weight))
        for innovation, source, target, weight in links
        if depths[source] < depths[target] and weight
    ]
    max_magnitudes: dict[int, float] = defaultdict(float)
    for _, target, _, magnitude in forward_links:
        max_magnitudes[target] = max(max_magnitudes[target], magnitude)
    edges = [
        _Edge(source, target, innovation, cost=-np.log(magnitude / max_magnitudes[target]))
        for source, target, innovation, magnitude in forward_links
    ]
    return sorted(edges, key=lambda edge: depths[edge.target])
