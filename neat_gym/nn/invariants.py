"""The invariants of a genome. Kernels check no bounds, so their memory safety depends on these."""

import numpy as np

from neat_gym.activations.registry import NAMES
from neat_gym.config.fields import AGGREGATIONS
from neat_gym.errors import NeatGymError
from neat_gym.nn.genomes import GENE, INPUT_DEPTH, LEAK, NODE, OUTPUT_DEPTH, ROLES, Genomes


def check_genomes(genomes: Genomes, *, recurrent: bool) -> None:
    """Raise `NeatGymError` for the first invariant that any of `genomes` violates.

    Unless `recurrent` is true, every link must lead to a greater depth.
    """
    _check_arrays(genomes)
    genes = genomes.genes
    # A gene's key has its genome's index in the high bits, so one search serves all genomes.
    key_offsets = np.repeat(np.arange(len(genomes)) << 32, genomes.sizes())
    keys = key_offsets + genes["innovation"]
    _check_all(genes["innovation"] >= genomes.n_inputs, "a gene has an input's number")
    _check_all(np.diff(keys) > 0, "innovation numbers are duplicated or out of order")
    _check_all(np.isfinite(genes["weight"]), "a weight or bias is not a finite number")
    _check_all(genes["role"] < len(ROLES), "a gene has an unknown role")
    _check_all(
        (genes["role"] != LEAK) | (genes["source"] == genes["target"]),
        "a leak is not a link from a node to itself",
    )
    _check_nodes(genomes)
    _check_links(genomes, key_offsets, recurrent=recurrent)


def _check_arrays(genomes: Genomes) -> None:
    genes = genomes.genes
    starts = genomes.starts
    _check_all(genomes.n_inputs > 0 and genomes.n_outputs > 0, "it needs inputs and outputs")
    _check_all(genes.dtype == GENE and genes.ndim == 1, "its genes are of the wrong type")
    _check_all(
        starts.dtype == np.int64 and starts.ndim == 1 and len(starts) > 1, "it has no gene offsets"
    )
    _check_all(
        starts[0] == 0 and starts[-1] == len(genes), "its gene offsets do not span its genes"
    )
    _check_all(genomes.sizes() >= genomes.n_outputs, "an output node is missing")


def _check_nodes(genomes: Genomes) -> None:
    output_indices = np.arange(genomes.n_outputs)
    outputs = genomes.genes[genomes.starts[:-1, None] + output_indices]
    has_output_id = outputs["innovation"] == genomes.n_inputs + output_indices
    _check_all(has_output_id & (outputs["source"] == NODE), "an output node is missing")

    nodes = genomes.genes[genomes.genes["source"] == NODE]
    _check_all(nodes["enabled"] & (nodes["target"] == nodes["innovation"]), "a node is malformed")
    _check_all(nodes["activation"] < len(NAMES), "a node has an unknown activation")
    _check_all(nodes["aggregation"] < len(AGGREGATIONS), "a node has an unknown aggregation")
    is_hidden = nodes["innovation"] >= genomes.n_inputs + genomes.n_outputs
    has_hidden_depth = (nodes["depth"] > INPUT_DEPTH) & (nodes["depth"] < OUTPUT_DEPTH)
    _check_all(
        np.where(is_hidden, has_hidden_depth, nodes["depth"] == OUTPUT_DEPTH),
        "outputs must have depth 1, and hidden nodes a depth between 0 and 1",
    )


def _check_links(genomes: Genomes, key_offsets: np.ndarray, *, recurrent: bool) -> None:
    is_node = genomes.genes["source"] == NODE
    nodes = genomes.genes[is_node]
    links = genomes.genes[~is_node]
    _check_all(
        (links["source"] >= 0) & (links["target"] >= genomes.n_inputs), "a link ends at an input"
    )

    starts_at_node = links["source"] >= genomes.n_inputs
    node_keys = key_offsets[is_node] + nodes["innovation"]
    source_keys = (key_offsets[~is_node] + links["source"])[starts_at_node]
    target_keys = key_offsets[~is_node] + links["target"]
    _check_all(
        np.isin(np.concatenate([source_keys, target_keys]), node_keys),
        "a link names a node that does not exist",
    )

    target_indices = np.searchsorted(node_keys, target_keys)
    endpoint_keys = np.sort((target_indices << 32) + links["source"])
    _check_all(np.diff(endpoint_keys) > 0, "two links join the same nodes")
    if not recurrent:
        source_depths = nodes["depth"][np.searchsorted(node_keys, source_keys)]
        target_depths = nodes["depth"][target_indices[starts_at_node]]
        _check_all(
            source_depths < target_depths,
            "a link runs backward or within a layer, which could make a cycle, "
            "but the network is not recurrent",
        )


def _check_all(condition: bool | np.ndarray, violation: str) -> None:
    if not np.all(condition):
        raise NeatGymError(f"The network is not valid: {violation}.")
