"""Genomes compiled to flat arrays for evaluation, and the forward pass that runs them.

A network's activations are stored in slots: first the inputs, then its nodes by id (so the outputs
come next), then a memory slot for each node that a recurrent link reads. Memory nodes are evaluated
last and copy their source into that slot, so the forward pass needs no special case for recurrence.

A leaky integrator needs none either. Its activation goes to an extra slot, before the memory slots.
A fixed linear node then blends that with the integrator's memory, into the integrator's own slot.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from neat_gym.activations.registry import (
    ActivationDefinition,
    get_activation_definitions,
    register_definitions,
)
from neat_gym.nn.activations import IDENTITY, MEMORY, activate, install_activations
from neat_gym.nn.aggregations import SUM, compute_net_input
from neat_gym.nn.genomes import FIXED, LEAK, NODE, Genomes, compute_time_constant, find_gene
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import Rows

# Indices are unsigned so that Numba omits its check for negative indices.
NODE_RECORD = np.dtype(
    [
        ("slot", np.uint32),  # Where the node's output is stored.
        ("first", np.uint32),  # The node's incoming edges are `edges[first:last]`.
        ("last", np.uint32),
        ("activation", np.uint16),
        ("aggregation", np.uint8),
        ("is_fixed", np.bool_),  # Whether gradient descent leaves its bias and edges unchanged.
        ("bias", np.float32),
    ]
)
EDGE_RECORD = np.dtype(
    [
        ("slot", np.uint32),  # Where the source's value is stored.
        ("weight", np.float32),
    ]
)


@dataclass(frozen=True, eq=False)
class NetworkBatch:
    """Executable networks. Network i evaluates `nodes[starts[i]:starts[i + 1]]`, in that order."""

    n_inputs: int
    n_outputs: int
    nodes: np.ndarray
    """(total nodes,) of dtype `NODE_RECORD`, in topological order within each network."""
    edges: np.ndarray
    """(total edges,) of dtype `EDGE_RECORD`, grouped by target node."""
    starts: np.ndarray
    """(networks + 1,) int64 offsets into `nodes`."""

    def __post_init__(self) -> None:
        install_activations(self.nodes["activation"])

    def __reduce__(self) -> tuple[Any, ...]:
        fields = self.n_inputs, self.n_outputs, self.nodes, self.edges, self.starts
        return _unpickle_batch, (*fields, get_activation_definitions(self.nodes["activation"]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def n_slots(self) -> int:
        """The slot count of the largest network."""
        return self.n_inputs + int((self.starts[1:] - self.starts[:-1]).max())

    def get_nodes(self, index: int) -> np.ndarray:
        """Return a view of the nodes of the network at `index`."""
        return self.nodes[self.starts[index] : self.starts[index + 1]]

    def slice_networks(self, start: int, stop: int) -> NetworkBatch:
        """Copy the networks `start` to `stop - 1` into a new batch."""
        starts = self.starts[start : stop + 1]
        nodes = self.nodes[starts[0] : starts[-1]].copy()
        edge_offset = nodes[0]["first"]
        edges = self.edges[edge_offset : nodes[-1]["last"]].copy()
        nodes["first"] -= edge_offset
        nodes["last"] -= edge_offset
        return NetworkBatch(self.n_inputs, self.n_outputs, nodes, edges, starts=starts - starts[0])

    def get_recurrent_mask(self) -> np.ndarray:
        """Return a (networks,) mask of the networks that have memory slots."""
        return self.nodes["activation"][self.starts[1:] - 1] == MEMORY


def _unpickle_batch(
    n_inputs: int,
    n_outputs: int,
    nodes: np.ndarray,
    edges: np.ndarray,
    starts: np.ndarray,
    definitions: list[ActivationDefinition],
) -> NetworkBatch:
    if definitions:
        nodes["activation"] = register_definitions(definitions)[nodes["activation"]]
    return NetworkBatch(n_inputs, n_outputs, nodes, edges, starts)


@helper
def count_trainable_nodes(nodes: np.ndarray) -> int:
    """Return the number of `nodes` that are not fixed. They have the first slots after the inputs.

    That does not hold for a network that decodes a quantity.
    """
    count = 0
    for node in nodes:
        count += not node["is_fixed"]
    return count


@helper
def forward(nodes: np.ndarray, start: int, stop: int, edges: np.ndarray, values: Rows) -> None:
    """Run one forward pass of the network `nodes[start:stop]`.

    `values` has a row for each slot. The caller fills the input slots, and this fills the rest.
    """
    for node_index in range(np.uint64(start), np.uint64(stop)):
        node = nodes[node_index]
        values[node["slot"]] = activate(node["activation"], compute_net_input(node, edges, values))


def build_network_batch(genomes: Genomes) -> NetworkBatch:
    """Compile `genomes`: sort each genome's nodes by depth, and attach their enabled links."""
    genes = genomes.genes
    node_gene_indices = np.flatnonzero(genes["source"] == NODE)
    node_gene_starts = np.searchsorted(node_gene_indices, genomes.starts)
    node_counts = node_gene_starts[1:] - node_gene_starts[:-1]
    genome_indices = np.repeat(np.arange(len(genomes)), node_counts)
    # Depths are positive floats, whose bit patterns sort in the same order as their values.
    depth_bits = genes["depth"][node_gene_indices].view(np.int32)
    depth_order = np.argsort((genome_indices << 32) + depth_bits, kind="stable")

    # Each node may need a blending node with two edges, and a memory node with one.
    nodes = np.empty(3 * len(node_gene_indices), NODE_RECORD)
    edges = np.empty(len(genes) + len(node_gene_indices), EDGE_RECORD)
    starts = np.zeros(len(genomes) + 1, np.int64)
    _compile_genomes(
        genes=genes,
        gene_starts=genomes.starts,
        n_inputs=genomes.n_inputs,
        node_gene_indices=node_gene_indices,
        node_gene_starts=node_gene_starts,
        depth_order=depth_order,
        nodes=nodes,
        edges=edges,
        starts=starts,
        workspace=np.empty((5, genomes.sizes().max()), np.int64),
    )
    nodes = nodes[: starts[-1]]
    edges = edges[: nodes[-1]["last"]]
    return NetworkBatch(genomes.n_inputs, genomes.n_outputs, nodes, edges, starts)


def extract_gene_weights(batch: NetworkBatch, genomes: Genomes) -> np.ndarray:
    """Return the current biases and weights of `batch`, in the order of `genomes.genes`.

    `batch` must have been built from `genomes`. Genes that cannot be trained keep their weights.
    """
    # Compiling with each gene's index as the bits of its weight shows where that gene is stored.
    gene_indices = np.arange(len(genomes.genes), dtype=np.int32)
    index_batch = build_network_batch(genomes.with_weights(gene_indices.view(np.float32)))

    node_has_gene = ~batch.nodes["is_fixed"]
    edge_has_gene = node_has_gene.repeat(batch.nodes["last"] - batch.nodes["first"])
    node_gene_indices = index_batch.nodes["bias"][node_has_gene].view(np.int32)
    link_gene_indices = index_batch.edges["weight"][edge_has_gene].view(np.int32)

    weights = genomes.genes["weight"].copy()
    weights[node_gene_indices] = batch.nodes["bias"][node_has_gene]
    weights[link_gene_indices] = batch.edges["weight"][edge_has_gene]
    return weights


@helper
def _find_node_gene(genome: np.ndarray, node_id: int, n_inputs: int) -> int:
    """Return the index of the gene of `node_id` in `genome`."""
    # Most links end at an output, whose index is known without a search.
    output_index = node_id - n_inputs
    if output_index < len(genome) and genome[output_index]["innovation"] == node_id:
        return output_index
    return find_gene(genome, node_id)


@helper
def _write_fixed_node(
    node: Any, slot: int, activation: int, first_edge: int, edge_count: int
) -> None:
    """Fill the record `node` as a sum without a bias, for which the genome has no gene."""
    node["slot"] = slot
    node["activation"] = activation
    node["aggregation"] = SUM
    node["is_fixed"] = True
    node["bias"] = 0.0
    node["first"] = first_edge
    node["last"] = first_edge + edge_count


@kernel
def _compile_genomes(
    genes: np.ndarray,
    gene_starts: np.ndarray,
    n_inputs: int,
    node_gene_indices: np.ndarray,
    node_gene_starts: np.ndarray,
    depth_order: np.ndarray,
    nodes: np.ndarray,
    edges: np.ndarray,
    starts: np.ndarray,
    workspace: np.ndarray,
) -> None:
    """Fill the `nodes`, `edges` and `starts` of a `NetworkBatch`.

    `genes[node_gene_indices[depth_order]]` are the node genes, sorted by genome and then by depth.
    `workspace` has shape (5, genes of the largest genome).
    """
    # These are indexed like the genes of the current genome.
    fan_in = workspace[0]
    node_indices = workspace[1]
    slots = workspace[2]
    memory_slots = workspace[3]
    is_leaky = workspace[4]
    node_count = 0
    edge_count = 0
    for genome_index in range(len(gene_starts) - 1):
        gene_offset = gene_starts[genome_index]
        genome = genes[gene_offset : gene_starts[genome_index + 1]]
        for gene_index in range(len(genome)):
            fan_in[gene_index] = 0
            memory_slots[gene_index] = 0
            is_leaky[gene_index] = 0
        for link in genome:
            if link["source"] != NODE and link["enabled"]:
                target_index = _find_node_gene(genome, link["target"], n_inputs)
                if link["role"] == LEAK:
                    is_leaky[target_index] = 1
                else:
                    fan_in[target_index] += 1

        # Append the nodes, and reserve a range of edges for each.
        extra_slot = n_inputs + node_gene_starts[genome_index + 1] - node_gene_starts[genome_index]
        for rank in range(node_gene_starts[genome_index], node_gene_starts[genome_index + 1]):
            gene_index = node_gene_indices[depth_order[rank]] - gene_offset
            node = nodes[node_count]
            slots[gene_index] = n_inputs + depth_order[rank] - node_gene_starts[genome_index]
            node["slot"] = slots[gene_index]
            node["activation"] = genome[gene_index]["activation"]
            node["aggregation"] = genome[gene_index]["aggregation"]
            node["is_fixed"] = genome[gene_index]["role"] == FIXED
            node["bias"] = genome[gene_index]["weight"]
            node["first"] = edge_count
            node["last"] = edge_count
            node_indices[gene_index] = node_count
            node_count += 1
            edge_count += fan_in[gene_index]
            if is_leaky[gene_index]:
                node["slot"] = extra_slot
                _write_fixed_node(nodes[node_count], slots[gene_index], IDENTITY, edge_count, 2)
                extra_slot += 1
                node_count += 1
                edge_count += 2

        # Fill the edges. A recurrent link reads its source's memory slot.
        for link in genome:
            if link["source"] == NODE or not link["enabled"]:
                continue
            target_index = _find_node_gene(genome, link["target"], n_inputs)
            source_slot = np.int64(link["source"])
            if source_slot >= n_inputs:
                source_index = _find_node_gene(genome, link["source"], n_inputs)
                source_slot = slots[source_index]
                if genome[source_index]["depth"] >= genome[target_index]["depth"]:
                    if memory_slots[source_index] == 0:
                        memory_slots[source_index] = n_inputs + node_count - starts[genome_index]
                        _write_fixed_node(
                            nodes[node_count], memory_slots[source_index], MEMORY, edge_count, 1
                        )
                        edges[edge_count]["slot"] = source_slot
                        edges[edge_count]["weight"] = 1.0
                        node_count += 1
                        edge_count += 1
                    source_slot = memory_slots[source_index]
            node = nodes[node_indices[target_index]]
            if link["role"] == LEAK:
                blend_edge = np.int64(nodes[node_indices[target_index] + 1]["first"])
                rate = 1 / compute_time_constant(link["weight"])
                edges[blend_edge]["slot"] = node["slot"]
                edges[blend_edge]["weight"] = rate
                edges[blend_edge + 1]["slot"] = source_slot
                edges[blend_edge + 1]["weight"] = 1 - rate
                continue
            edges[node["last"]]["slot"] = source_slot
            edges[node["last"]]["weight"] = link["weight"]
            node["last"] += 1
        starts[genome_index + 1] = node_count
