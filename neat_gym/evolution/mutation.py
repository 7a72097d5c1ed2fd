"""Structural mutation: the operators that add, delete and toggle genes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from neat_gym.activations.registry import get_activation_code
from neat_gym.config import Config
from neat_gym.config.fields import AGGREGATIONS
from neat_gym.evolution.crossover import cross_genomes
from neat_gym.evolution.editing import (
    ENABLED_LINK,
    HIDDEN_NODE,
    LINK,
    get_node_depths,
    insert_genes,
    locate_genes,
    remove_genes,
    sample_genes,
)
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.nn.aggregations import PRODUCT
from neat_gym.nn.genomes import (
    FIXED,
    FREE,
    GENE,
    INPUT_DEPTH,
    LEAK,
    NODE,
    OUTPUT_DEPTH,
    QUANTITY,
    Gene,
    Genomes,
    count_initial_genes,
    find_gene,
)
from neat_gym.nn.jit import helper, kernel

type MutationOperator = Callable[[Genomes, np.ndarray], Genomes]
type MutationStep = Callable[[Genomes], Genomes]

GENE_ALLOWANCE = 200
"""A genome that has gained more genes than this loses nodes at a rising rate. This limits bloat
from neutral mutations, which selection does not remove."""
LEAK_PROBABILITY = 0.5
"""With time constants, the probability that a new node is leaky, or a new self link a leak."""
MAX_INITIAL_TIME_CONSTANT = 200
"""A new leaky node's time constant is log-uniform from 1 step to this."""


@dataclass
class Mutator:
    """Crossover and the structural mutation operators, on batches of genomes.

    An operator takes `genomes` and ascending `indices`, and makes one change to each indexed genome
    where that is possible. It returns the resulting batch, and may edit `genomes` in place.
    """

    config: Config
    innovations: InnovationTracker
    rng: np.random.Generator
    gene_allowance: int = field(default=GENE_ALLOWANCE, kw_only=True)

    def cross_parents(self, parents: Genomes, fitter: np.ndarray, other: np.ndarray) -> Genomes:
        """Return one child for each pair of indices. Equal indices give a copy."""
        return cross_genomes(
            parents, fitter, other, stay_disabled_rate=self.config.stay_disabled_rate, rng=self.rng
        )

    def restrict_growth(self, genomes: Genomes) -> Mutator:
        """Return the mutator for `genomes` that grow apart from the population, as restarts do."""
        return self

    def mutate(self, genomes: Genomes) -> Genomes:
        """Apply each operator to a random subset of `genomes`, at its configured rate."""
        delete_node_rates = self.config.delete_node_rate * self._compute_bloat_factors(genomes)
        steps = [
            self._create_step(self.delete_node, delete_node_rates),
            self._create_step(self.delete_link, self.config.delete_link_rate),
            *self._get_attribute_steps(),
            *self._get_growth_steps(),
        ]
        # In one flat loop, each step's copy of a large population is freed by the next.
        for step in steps:
            genomes = step(genomes)
        return genomes

    def add_link(self, genomes: Genomes, indices: np.ndarray) -> Genomes:
        """Link two nodes that have no link yet."""
        pairs = np.full((len(indices), 2), -1)
        _sample_unlinked_pairs(
            genes=genomes.genes,
            starts=genomes.starts,
            n_inputs=genomes.n_inputs,
            indices=indices,
            recurrent=self.config.recurrent,
            uniform_samples=self.rng.random((len(indices), 2)),
            is_candidate=np.empty(genomes.n_inputs + genomes.sizes().max(), bool),
            pairs=pairs,
        )
        is_found = pairs[:, 0] >= 0
        sources, targets = pairs[is_found].T
        weights = self._draw_link_weights(len(sources))
        # A factor of 0 would erase a product, instead of leaving it unchanged.
        target_nodes = genomes.genes[locate_genes(genomes, indices[is_found], targets)]
        is_factor = target_nodes["aggregation"] == PRODUCT
        weights[is_factor] = self._draw_weights(int(is_factor.sum()))
        links = self._create_links(sources, targets, weights)
        links["role"][(sources == targets) & self._draw_leak_mask(len(links))] = LEAK
        return insert_genes(genomes, indices[is_found], links)

    def add_node(self, genomes: Genomes, indices: np.ndarray) -> Genomes:
        """Split an enabled link with a new node."""
        owners, positions = sample_genes(genomes, indices, ENABLED_LINK, self.rng)
        links = genomes.genes[positions]
        source_depths = get_node_depths(genomes, owners, links["source"])
        target_depths = get_node_depths(genomes, owners, links["target"])
        # The node that splits a recurrent link goes at a lower depth than both ends, so that only
        # the link into it is recurrent.
        source_depths[source_depths >= target_depths] = INPUT_DEPTH
        depths = (source_depths + target_depths) / 2
        # This is false once float32 has no value between the two depths.
        can_split = (source_depths < depths) & (depths < target_depths)
        owners = owners[can_split]
        positions = positions[can_split]
        links = links[can_split]

        nodes = self._create_nodes(self._get_split_ids(genomes, owners, links), depths[can_split])
        incoming_weights, outgoing_weights = self._split_weights(genomes, positions)
        incoming = self._create_links(links["source"], nodes["innovation"], incoming_weights)
        outgoing = self._create_links(nodes["innovation"], links["target"], outgoing_weights)
        is_leaky = self._draw_leak_mask(len(nodes))
        leaks = self._create_leaks(nodes["innovation"][is_leaky])
        new_genes = np.concatenate([nodes, incoming, outgoing, leaks], dtype=GENE)
        return insert_genes(genomes, np.concatenate([*[owners] * 3, owners[is_leaky]]), new_genes)

    def add_layer(self, genomes: Genomes, count: int) -> Genomes:
        """Add the same `count` nodes to every genome, each linked to all inputs and outputs."""
        nodes = self._create_nodes(self.innovations.reserve_ids(count), OUTPUT_DEPTH / 2)
        input_ids = np.arange(genomes.n_inputs)
        output_ids = genomes.n_inputs + np.arange(genomes.n_outputs)
        links = [
            self._create_links(sources.repeat(len(targets)), np.tile(targets, len(sources)), 0.0)
            for sources, targets in ((input_ids, nodes["target"]), (nodes["target"], output_ids))
        ]
        layer = np.concatenate([nodes, *links], dtype=GENE)
        new_genes = np.tile(layer, len(genomes))
        new_genes["weight"] = self._draw_weights(len(new_genes))
        return insert_genes(genomes, np.arange(len(genomes)).repeat(len(layer)), new_genes)

    def add_self_links(self, genomes: Genomes) -> Genomes:
        """Link every node of every genome to itself. No genome may have such a link yet."""
        node_ids = genomes.genes["innovation"][genomes.genes["source"] == NODE]
        owners = np.arange(len(genomes)).repeat(genomes.count_nodes())
        links = self._create_links(node_ids, node_ids, self._draw_weights(len(node_ids)))
        return insert_genes(genomes, owners, links)

    def delete_link(self, genomes: Genomes, indices: np.ndarray) -> Genomes:
        """Remove a link."""
        _, positions = sample_genes(genomes, indices, LINK, self.rng)
        return remove_genes(genomes, positions)

    def delete_node(self, genomes: Genomes, indices: np.ndarray) -> Genomes:
        """Remove a hidden node and its links."""
        owners, positions = sample_genes(genomes, indices, HIDDEN_NODE, self.rng)
        genes = genomes.genes
        deleted_ids = np.full(len(genomes), NODE - 1, np.int32)  # This value matches no gene.
        deleted_ids[owners] = genes["innovation"][positions]
        deleted_ids = deleted_ids.repeat(genomes.sizes())
        is_deleted = (genes["source"] == deleted_ids) | (genes["target"] == deleted_ids)
        return remove_genes(genomes, is_deleted.nonzero()[0])

    def toggle_link(self, genomes: Genomes, indices: np.ndarray) -> Genomes:
        """Enable a disabled link, or disable an enabled one."""
        _, positions = sample_genes(genomes, indices, LINK, self.rng)
        genomes.genes["enabled"][positions] ^= True
        return genomes

    def redraw_activation(self, genomes: Genomes, indices: np.ndarray) -> Genomes:
        """Give a hidden node a random one of the allowed activations."""
        _, positions = sample_genes(genomes, indices, HIDDEN_NODE, self.rng)
        genomes.genes["activation"][positions] = self._draw_activations(len(positions))
        return genomes

    def redraw_aggregation(self, genomes: Genomes, indices: np.ndarray) -> Genomes:
        """Give a hidden node a random one of the allowed aggregations."""
        _, positions = sample_genes(genomes, indices, HIDDEN_NODE, self.rng)
        genomes.genes["aggregation"][positions] = self._draw_aggregations(len(positions))
        return genomes

    def _get_attribute_steps(self) -> list[MutationStep]:
        """Return the mutations of enabled flags, activations and aggregations."""
        config = self.config
        if config.mutation_unit == "gene":
            return [self._mutate_gene_attributes]
        activation_rate = config.activation_rate if len(config.activations) > 1 else 0
        steps = [
            self._create_step(self.toggle_link, config.toggle_rate),
            self._create_step(self.redraw_activation, activation_rate),
        ]
        if self._has_aggregation_choice:
            steps.append(self._create_step(self.redraw_aggregation, config.aggregation_rate))
        return steps

    @property
    def _has_aggregation_choice(self) -> bool:
        """Whether redrawing a node's aggregation can change it."""
        return len({*self.config.aggregations, self.config.initial_aggregation} - {"auto"}) > 1

    def _get_growth_steps(self) -> list[MutationStep]:
        """Return the mutations that add genes."""
        return [
            self._create_step(self.add_node, self.config.add_node_rate),
            self._create_step(self.add_link, self.config.add_link_rate),
        ]

    def _create_step(self, operator: MutationOperator, rate: float | np.ndarray) -> MutationStep:
        """Return a step that applies `operator` to each genome with probability `rate`."""
        return partial(self._apply_operator, operator, rate)

    def _apply_operator(
        self, operator: MutationOperator, rate: float | np.ndarray, genomes: Genomes
    ) -> Genomes:
        indices = (self.rng.random(len(genomes)) < rate).nonzero()[0]
        return operator(genomes, indices) if len(indices) else genomes

    def _mutate_gene_attributes(self, genomes: Genomes) -> Genomes:
        """Apply `toggle_rate` to every link, and the rates of node attributes to every node."""
        genes = genomes.genes
        is_node = genes["source"] == NODE
        samples = self.rng.random(len(genes))
        samples[np.isin(genes["role"], (FIXED, QUANTITY))] = 1
        genes["enabled"] ^= ~is_node & (samples < self.config.toggle_rate)
        redrawn = np.flatnonzero(is_node & (samples < self.config.activation_rate))
        genes["activation"][redrawn] = self._draw_activations(len(redrawn))
        if self._has_aggregation_choice:
            is_redrawn = self.rng.random(len(genes)) < self.config.aggregation_rate
            redrawn = np.flatnonzero(is_node & is_redrawn & (genes["role"] == FREE))
            genes["aggregation"][redrawn] = self._draw_aggregations(len(redrawn))
        return genomes

    def _compute_bloat_factors(self, genomes: Genomes) -> np.ndarray:
        """Return each genome's multiplier of `delete_node_rate`. See `GENE_ALLOWANCE`."""
        initial_size = count_initial_genes(genomes.n_inputs, genomes.n_outputs, self.config)
        excess = np.maximum(1, (genomes.sizes() - initial_size) / self.gene_allowance)
        return excess * excess * excess

    def _split_weights(
        self, genomes: Genomes, positions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights into and out of the nodes that split the links at `positions`.

        Without `neutral_growth`, this disables those links in `genomes`.
        """
        if self.config.neutral_growth:  # The new path has no effect yet.
            return self._draw_weights(len(positions)), np.zeros(len(positions))
        genomes.genes["enabled"][positions] = False
        return np.ones(len(positions)), genomes.genes["weight"][positions]

    def _get_split_ids(self, genomes: Genomes, owners: np.ndarray, links: np.ndarray) -> np.ndarray:
        """Return, for each link, the id of the first node that splits it and its owner lacks."""
        node_ids = np.empty(len(owners), np.int64)
        pending = np.arange(len(owners))
        split_index = 0
        while len(pending):
            node_ids[pending] = self.innovations.get_split_ids(links[pending], split_index)
            pending = pending[locate_genes(genomes, owners[pending], node_ids[pending]) >= 0]
            split_index += 1
        return node_ids

    def _create_nodes(self, node_ids: np.ndarray, depths: np.ndarray | float) -> np.ndarray:
        nodes = np.zeros(len(node_ids), GENE)
        nodes["innovation"] = node_ids
        nodes["source"] = NODE
        nodes["target"] = node_ids
        nodes["depth"] = depths
        nodes["enabled"] = True
        if self.config.initial_activation == "auto":
            nodes["activation"] = self._draw_activations(len(nodes))
        else:
            nodes["activation"] = get_activation_code(self.config.initial_activation)
        if self.config.initial_aggregation == "auto":
            nodes["aggregation"] = self._draw_aggregations(len(nodes))
        else:
            nodes["aggregation"] = AGGREGATIONS.index(self.config.initial_aggregation)
        return nodes

    def _create_leaks(self, node_ids: np.ndarray) -> np.ndarray:
        weights = self.rng.uniform(0, np.log(MAX_INITIAL_TIME_CONSTANT), len(node_ids))
        leaks = self._create_links(node_ids, node_ids, weights)
        leaks["role"] = LEAK
        return leaks

    def _create_links(
        self, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | float
    ) -> np.ndarray:
        links = np.zeros(len(sources), GENE)
        links["innovation"] = self.innovations.get_link_ids(sources, targets)
        links["source"] = sources
        links["target"] = targets
        links["weight"] = weights
        links["enabled"] = True
        return links

    def _draw_weights(self, count: int) -> np.ndarray:
        return self.rng.normal(0.0, self.config.weight_scale, count)

    def _draw_link_weights(self, count: int) -> np.ndarray:
        """Return the weights of `count` new links, which are 0 with `neutral_growth`."""
        return np.zeros(count) if self.config.neutral_growth else self._draw_weights(count)

    def _draw_activations(self, count: int) -> np.ndarray:
        allowed_codes = np.array([get_activation_code(name) for name in self.config.activations])
        return allowed_codes[self.rng.integers(len(allowed_codes), size=count)]

    def _draw_aggregations(self, count: int) -> np.ndarray:
        allowed_codes = np.array([AGGREGATIONS.index(name) for name in self.config.aggregations])
        return allowed_codes[self.rng.integers(len(allowed_codes), size=count)]

    def _draw_leak_mask(self, count: int) -> np.ndarray:
        if not self.config.uses_time_constants:
            return np.zeros(count, bool)
        return self.rng.random(count) < LEAK_PROBABILITY


@helper
def _can_gain_links(gene: Gene) -> bool:
    return gene["source"] == NODE and gene["role"] != FIXED


@helper
def _mark_candidate_sources(
    genome: np.ndarray, target: Gene, n_inputs: int, recurrent: bool, is_candidate: np.ndarray
) -> int:
    """Mark the possible sources of a new link to `target`, and return their count.

    `is_candidate` has an entry for each input, followed by one for each gene of `genome`.
    """
    count = n_inputs
    for source in range(n_inputs):
        is_candidate[source] = True
    for position in range(len(genome)):
        gene = genome[position]
        is_allowed = _can_gain_links(gene) and (recurrent or gene["depth"] < target["depth"])
        is_candidate[n_inputs + position] = is_allowed
        count += is_allowed
    for link in genome:
        if link["source"] != NODE and link["target"] == target["innovation"]:
            source = link["source"]
            index = source if source < n_inputs else n_inputs + find_gene(genome, source)
            count -= is_candidate[index]
            is_candidate[index] = False
    return count


@kernel
def _sample_unlinked_pairs(
    genes: np.ndarray,
    starts: np.ndarray,
    n_inputs: int,
    indices: np.ndarray,
    recurrent: bool,
    uniform_samples: np.ndarray,
    is_candidate: np.ndarray,
    pairs: np.ndarray,
) -> None:
    """Write to `pairs` a random (source, target) that each indexed genome could link, if any."""
    for row in range(len(indices)):
        genome = genes[starts[indices[row]] : starts[indices[row] + 1]]
        node_count = 0
        for gene in genome:
            node_count += _can_gain_links(gene)
        # Start at a random node, and move on cyclically while it has every possible link.
        nodes_to_skip = int(uniform_samples[row, 0] * node_count)
        for offset in range(2 * len(genome)):
            target = genome[offset % len(genome)]
            nodes_to_skip -= _can_gain_links(target)
            if not _can_gain_links(target) or nodes_to_skip >= 0:
                continue
            count = _mark_candidate_sources(genome, target, n_inputs, recurrent, is_candidate)
            if count == 0:
                continue
            index = -1
            sources_to_skip = int(uniform_samples[row, 1] * count)
            while sources_to_skip >= 0:
                index += 1
                sources_to_skip -= is_candidate[index]
            pairs[row, 0] = index if index < n_inputs else genome[index - n_inputs]["innovation"]
            pairs[row, 1] = target["innovation"]
            break
