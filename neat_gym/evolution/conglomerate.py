"""The conglomerate: one shared network in which all new structure is created.

It is the union of a generation's genes, plus those that are new. So it needs no stored state, every
genome is a subgraph of it, and a gene that no genome carries is gone a generation later.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from neat_gym.evolution.editing import insert_genes, locate_genes
from neat_gym.evolution.mutation import MutationStep, Mutator
from neat_gym.nn.genomes import GENE, LEAK, NODE, OUTPUT_DEPTH, Genomes, find_gene
from neat_gym.nn.jit import helper, kernel

_FIRST_INDEX = np.zeros(1, np.int64)
"""Selects the conglomerate, which is a batch of one genome."""
_END_SENTINEL = 2**31
"""Greater than every innovation id."""


def build_conglomerate(genomes: Genomes) -> Genomes:
    """Return one genome with every gene that any of `genomes` has, all enabled."""
    genes = np.empty(0, GENE)
    gene_count = -1
    while gene_count < 0:
        genes = np.empty(2 * max(len(genes), genomes.sizes().max()), GENE)
        gene_count = _compute_union(genomes.genes, genomes.starts, genes)
    genes["enabled"] = True
    return replace(genomes, genes=genes[:gene_count], starts=np.array([0, gene_count]))


def cross_uniformly(
    parents: Genomes, first: np.ndarray, second: np.ndarray, rng: np.random.Generator
) -> Genomes:
    """Return a uniform crossover of `parents` for each pair of indices in `first` and `second`.

    A random parent is drawn for each link, and the child has the link if that parent does. It keeps
    only the hidden nodes that its links need.
    """
    sizes = parents.sizes()
    max_sizes = sizes[first] + np.where(first != second, sizes[second], 0)
    genes = np.empty(max_sizes.sum(), GENE)
    starts = np.zeros(len(first) + 1, np.int64)
    _cross_genes(
        genes=parents.genes,
        starts=parents.starts,
        first_hidden_id=parents.n_inputs + parents.n_outputs,
        first=first,
        second=second,
        random_bits=rng.integers(2, size=len(genes), dtype=bool),
        child_genes=genes,
        child_starts=starts,
    )
    return replace(parents, genes=genes[: starts[-1]], starts=starts)


@dataclass
class ConglomerateMutator(Mutator):
    """Adds new structure to `conglomerate`, and copies it to genomes. Deletion is per genome."""

    conglomerate: Genomes = field(kw_only=True)

    def cross_parents(self, parents: Genomes, fitter: np.ndarray, other: np.ndarray) -> Genomes:
        return cross_uniformly(parents, fitter, other, self.rng)

    def restrict_growth(self, genomes: Genomes) -> Mutator:
        """Grow only from the genes of `genomes`, so that new structure connects to them."""
        return replace(self, conglomerate=build_conglomerate(genomes))

    def grow_genomes(self, genomes: Genomes) -> Genomes:
        """Add genes to the conglomerate, and copy each to a genome with `receive_rate`."""
        config = self.config
        rng = self.rng
        old_genes = self.conglomerate.genes
        rates = np.array([config.add_node_rate, config.add_link_rate])
        node_count, link_count = rng.poisson(
            config.conglomerate_growth * rates / (rates.sum() or 1)
        )
        for operator in [self.add_node] * node_count + [self.add_link] * link_count:
            is_recipient = rng.random(len(genomes)) < config.receive_rate
            genomes = operator(genomes, is_recipient.nonzero()[0])
        if config.offer_old_genes:
            links = old_genes[old_genes["source"] != NODE]
            is_copied = rng.random(len(genomes) * len(links), np.float32) < config.receive_rate
            owners, link_indices = np.divmod(is_copied.nonzero()[0], max(1, len(links)))
            weights = self._draw_link_weights(len(owners))
            genomes = self._copy_links(genomes, owners, links[link_indices], weights)
        return genomes

    def add_link(self, genomes: Genomes, indices: np.ndarray) -> Genomes:
        """Add one link to the conglomerate, and copy it to the genomes at `indices`."""
        new_genes = self._update_conglomerate(super().add_link(self.conglomerate, _FIRST_INDEX))
        links = new_genes.repeat(len(indices))
        weights = self._draw_link_weights(len(links))
        return self._copy_links(genomes, indices[: len(links)], links, weights)

    def add_node(self, genomes: Genomes, indices: np.ndarray) -> Genomes:
        """Split one link of the conglomerate, and copy the result to the genomes at `indices`."""
        new_genes = self._update_conglomerate(super().add_node(self.conglomerate, _FIRST_INDEX))
        count = len(indices)
        if not len(new_genes) or not count:
            return genomes
        leak = new_genes[new_genes["role"] == LEAK]
        new_genes = new_genes[new_genes["role"] != LEAK]
        is_node = new_genes["source"] == NODE
        node_id = new_genes[is_node]["innovation"]
        incoming = new_genes[(new_genes["target"] == node_id) & ~is_node]
        outgoing = new_genes[new_genes["source"] == node_id]
        split_link_id = self.innovations.get_link_ids(incoming["source"], outgoing["target"])
        positions = locate_genes(genomes, indices, np.repeat(split_link_id, count))
        has_split_link = positions >= 0
        # A genome that lacks the split link has no weight to inherit from it.
        weights = np.array([self._draw_weights(count), self._draw_link_weights(count)])
        weights[:, has_split_link] = self._split_weights(genomes, positions[has_split_link])
        links = np.tile(np.concatenate([incoming, outgoing], dtype=GENE), count)
        genomes = self._copy_links(genomes, indices.repeat(2), links, weights.T.ravel())
        leaks = leak.repeat(count)
        return self._copy_links(genomes, indices[: len(leaks)], leaks, leaks["weight"])

    def _get_growth_steps(self) -> list[MutationStep]:
        return [self.grow_genomes]

    def _update_conglomerate(self, grown: Genomes) -> np.ndarray:
        """Make `grown` the conglomerate, and return its new genes."""
        ids = grown.genes["innovation"]
        is_new = locate_genes(self.conglomerate, _FIRST_INDEX.repeat(len(ids)), ids) < 0
        grown.genes["enabled"] = True
        self.conglomerate = grown
        return grown.genes[is_new]

    def _copy_links(
        self, genomes: Genomes, owners: np.ndarray, links: np.ndarray, weights: np.ndarray
    ) -> Genomes:
        """Add each of `links` and its nodes to its owner, unless present. `owners` ascend."""
        links["weight"] = weights
        missing_owners = np.empty(3 * len(links), np.int64)
        missing_genes = np.empty(3 * len(links), GENE)
        count = _find_missing_genes(
            genes=genomes.genes,
            starts=genomes.starts,
            conglomerate=self.conglomerate.genes,
            owners=owners,
            links=links,
            missing_owners=missing_owners,
            missing_genes=missing_genes,
        )
        if not count:
            return genomes
        return insert_genes(genomes, missing_owners[:count], missing_genes[:count])


@kernel
def _find_missing_genes(
    genes: np.ndarray,
    starts: np.ndarray,
    conglomerate: np.ndarray,
    owners: np.ndarray,
    links: np.ndarray,
    missing_owners: np.ndarray,
    missing_genes: np.ndarray,
) -> int:
    """Fill `missing_genes` with what `owners` need for their `links`, and return the count."""
    count = 0
    owner_start = 0  # Where the current owner's entries in `missing_genes` begin.
    for row in range(len(owners)):
        genome = genes[starts[owners[row]] : starts[owners[row] + 1]]
        link = links[row]
        if row and owners[row] != owners[row - 1]:
            owner_start = count
        for gene_id in (link["innovation"], link["source"], link["target"]):
            position = find_gene(conglomerate, gene_id)  # An input has no gene.
            if position < 0 or find_gene(genome, gene_id) >= 0:
                continue
            is_listed = False
            for index in range(owner_start, count):
                is_listed |= missing_genes[index]["innovation"] == gene_id
            if not is_listed:
                missing_owners[count] = owners[row]
                missing_genes[count] = conglomerate[position]
                is_link = gene_id == link["innovation"]
                missing_genes[count]["weight"] = link["weight"] if is_link else 0
                count += 1
    return count


@kernel
def _compute_union(genes: np.ndarray, starts: np.ndarray, union: np.ndarray) -> int:
    """Fill `union` in order of innovation id. Return its length, or -1 if it is too small."""
    count = 0
    for genome_index in range(len(starts) - 1):
        cursor = 0
        for position in range(starts[genome_index], starts[genome_index + 1]):
            gene_id = genes[position]["innovation"]
            while cursor < count and union[cursor]["innovation"] < gene_id:
                cursor += 1
            if cursor == count or union[cursor]["innovation"] != gene_id:
                if count == len(union):
                    return -1
                for index in range(count, cursor, -1):
                    union[index] = union[index - 1]
                union[cursor] = genes[position]
                count += 1
    return count


@kernel
def _cross_genes(
    genes: np.ndarray,
    starts: np.ndarray,
    first_hidden_id: int,
    first: np.ndarray,
    second: np.ndarray,
    random_bits: np.ndarray,
    child_genes: np.ndarray,
    child_starts: np.ndarray,
) -> None:
    """Merge each pair of parents into `child_genes`, using one of `random_bits` for each gene."""
    size = 0
    bit_index = 0
    for child in range(len(first)):
        left = starts[first[child]]
        left_end = starts[first[child] + 1]
        right = starts[second[child]]
        right_end = starts[second[child] + 1]
        child_start = size
        has_unmatched_genes = False
        while left < left_end or right < right_end:
            left_id = genes[left]["innovation"] if left < left_end else _END_SENTINEL
            right_id = genes[right]["innovation"] if right < right_end else _END_SENTINEL
            if left_id == right_id:
                # Arithmetic avoids a branch that cannot be predicted.
                child_genes[size] = genes[left + (right - left) * random_bits[bit_index]]
                size += 1
            else:
                has_unmatched_genes = True
                child_genes[size] = genes[left if left_id < right_id else right]
                size += random_bits[bit_index] | (child_genes[size]["source"] == NODE)
            left += left_id <= right_id
            right += right_id <= left_id
            bit_index += 1
        if has_unmatched_genes:
            genome = child_genes[child_start:size]
            size = child_start + _remove_isolated_nodes(genome, first_hidden_id)
        child_starts[child + 1] = size


@helper
def _remove_isolated_nodes(genome: np.ndarray, first_hidden_id: int) -> int:
    """Remove, in place, the hidden nodes that have no link. Return the new gene count."""
    for gene in genome:  # A node's `enabled` flag temporarily marks it as needed.
        if gene["source"] == NODE:
            gene["enabled"] = gene["depth"] == OUTPUT_DEPTH
    for gene in genome:
        for node_id in (gene["source"], gene["target"]):
            if gene["source"] != NODE and node_id >= first_hidden_id:
                genome[find_gene(genome, node_id)]["enabled"] = True
    size = 0
    for position in range(len(genome)):
        if genome[position]["source"] != NODE or genome[position]["enabled"]:
            genome[size] = genome[position]
            size += 1
    return size
