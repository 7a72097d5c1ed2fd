"""Genomes that treat the options of a discrete action as the levels of one quantity.

A hidden node computes the quantity q, from -1 to 1. Option k has the level x[k] in that range, and
the fixed output `x[k] * q - x[k] ** 2 / 2`, which is highest for the level nearest to q. So the
usual argmax decodes it, a mask selects the nearest allowed level, and the search has one weight for
each input instead of one for each pair of an input and an option.
"""

from collections.abc import Sequence

import numpy as np

from neat_gym.config import Config
from neat_gym.evolution.editing import insert_genes, remove_genes
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.nn.genomes import FIXED, GENE, NODE, QUANTITY, GeneValues, Genomes

MIN_LEVEL_COUNT = 5
"""With fewer options, separate outputs are found about as quickly."""
MAX_LEVEL_COUNT = 1000
"""With more options, float32 could not tell the outputs of neighbouring levels apart."""
_QUANTITY_DEPTH = 0.875


def find_quantity_outputs(option_counts: Sequence[int], config: Config) -> list[range]:
    """Return the output indices of each action value that a first generation tries as a quantity.

    `option_counts` has the number of outputs of each action value. Settings that specify the
    initial genomes, or that do not compare species by their fitness, give none.
    """
    has_default_genomes = all(
        getattr(config, name) == getattr(Config, name)
        for name in (
            "initial_links",
            "initial_nodes",
            "initial_topology",
            "initial_aggregation",
            "output_activation",
            "structure",
            "weight_search",
        )
    )
    if not has_default_genomes or config.selfplay or config.tuning:
        return []
    if config.max_links and config.max_links <= sum(option_counts):  # The fixed links count too.
        return []
    stops = np.cumsum(option_counts).tolist()
    return [
        range(stop - count, stop)
        for count, stop in zip(option_counts, stops, strict=True)
        if MIN_LEVEL_COUNT <= count <= MAX_LEVEL_COUNT
    ]


def add_quantity(genome: Genomes, outputs: range, innovations: InnovationTracker) -> Genomes:
    """Return a copy of the minimal `genome`, in which `outputs` decode a new quantity node."""
    output_ids = genome.n_inputs + np.array(outputs)
    genes = genome.genes
    is_replaced = (genes["source"] != NODE) & np.isin(genes["target"], output_ids)
    genome = remove_genes(genome, np.flatnonzero(is_replaced))
    levels = np.linspace(-1, 1, len(outputs))
    genome.genes["weight"][outputs] = -(levels**2) / 2
    genome.genes["role"][outputs] = FIXED

    (node_id,) = innovations.reserve_ids(1).tolist()
    new_genes = [GeneValues(node_id, NODE, node_id, 0.0, _QUANTITY_DEPTH, role=QUANTITY)]
    input_ids = np.arange(genome.n_inputs)
    link_ids = innovations.get_link_ids(input_ids, np.full_like(input_ids, node_id))
    new_genes += [
        GeneValues(link_id, source, node_id, 0.0) for source, link_id in enumerate(link_ids)
    ]
    link_ids = innovations.get_link_ids(np.full_like(output_ids, node_id), output_ids)
    new_genes += [
        GeneValues(link_id, node_id, target, level, role=FIXED)
        for link_id, target, level in zip(link_ids, output_ids, levels, strict=True)
    ]
    return insert_genes(genome, np.zeros(len(new_genes), np.int64), np.array(new_genes, GENE))
