"""Sampling, locating, inserting and removing genes in many genomes at once.

A position is an index into `Genomes.genes`. An owner is the index of a genome.
"""

from dataclasses import replace

import numpy as np

from neat_gym.nn.genomes import (
    FIXED,
    FREE,
    GENE,
    INPUT_DEPTH,
    LEAK,
    NODE,
    OUTPUT_DEPTH,
    Gene,
    Genomes,
    compute_starts,
    find_gene,
    gather_genes,
)
from neat_gym.nn.jit import helper, kernel

# The gene types that `sample_genes` can draw. Only `LINK` includes leaks, and none includes the
# other roles.
LINK = 0
ENABLED_LINK = 1
HIDDEN_NODE = 2


def sample_genes(
    genomes: Genomes, indices: np.ndarray, gene_type: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw one gene of `gene_type` from each genome at `indices`.

    Returns:
        The indices of the genomes that have such a gene, and the positions of the drawn genes.
    """
    positions = np.full(len(indices), -1)
    _sample_positions(
        genes=genomes.genes,
        starts=genomes.starts,
        indices=indices,
        gene_type=gene_type,
        uniform_samples=rng.random(len(indices)),
        positions=positions,
    )
    is_found = positions >= 0
    return indices[is_found], positions[is_found]


def locate_genes(genomes: Genomes, owners: np.ndarray, innovation_ids: np.ndarray) -> np.ndarray:
    """Return the position of each of `innovation_ids` in its owner, or -1 if that lacks it."""
    positions = np.full(len(owners), -1)
    _find_positions(
        genes=genomes.genes,
        starts=genomes.starts,
        owners=owners,
        innovation_ids=innovation_ids.astype(np.int64),
        positions=positions,
    )
    return positions


def get_node_depths(genomes: Genomes, owners: np.ndarray, node_ids: np.ndarray) -> np.ndarray:
    """Return the depth of each of `node_ids` in its owner. An id with no gene is an input."""
    positions = locate_genes(genomes, owners, node_ids)
    return np.where(positions < 0, INPUT_DEPTH, genomes.genes["depth"][positions])


def insert_genes(genomes: Genomes, owners: np.ndarray, new_genes: np.ndarray) -> Genomes:
    """Return a copy of `genomes` with each of `new_genes` added to its owner."""
    order = np.lexsort((new_genes["innovation"], owners))
    new_starts = compute_starts(np.bincount(owners, minlength=len(genomes)))
    merged = np.empty(len(genomes.genes) + len(new_genes), GENE)
    _merge_genes(
        genes=genomes.genes,
        starts=genomes.starts,
        new_genes=new_genes.take(order),
        new_starts=new_starts,
        merged=merged,
    )
    return replace(genomes, genes=merged, starts=genomes.starts + new_starts)


def remove_genes(genomes: Genomes, positions: np.ndarray) -> Genomes:
    """Return a copy of `genomes` without the genes at `positions`, which must ascend."""
    boundaries = np.concatenate([[-1], positions, [len(genomes.genes)]])
    genes, _ = gather_genes(genomes.genes, boundaries[:-1] + 1, boundaries[1:])
    starts = genomes.starts - positions.searchsorted(genomes.starts)
    return replace(genomes, genes=genes, starts=starts)


def limit_links(genomes: Genomes, max_links: int | None) -> Genomes:
    """Remove each genome's weakest enabled links beyond `max_links`. Fixed links go last."""
    if max_links is None:
        return genomes
    genes = genomes.genes
    positions = np.flatnonzero((genes["source"] != NODE) & genes["enabled"])
    owners = genomes.starts.searchsorted(positions, "right") - 1
    strengths = np.where(genes["role"][positions] == FIXED, np.inf, abs(genes["weight"][positions]))
    order = np.lexsort((-strengths, owners))
    ranks = np.arange(len(order)) - owners.searchsorted(owners)
    return remove_genes(genomes, np.sort(positions[order[ranks >= max_links]]))


def remove_unused_nodes(genome: Genomes) -> Genomes:
    """Remove the hidden nodes of one `genome` that no output depends on, with their links."""
    genes = genome.genes
    links = genes[(genes["source"] != NODE) & genes["enabled"]]
    used_ids = np.arange(genome.n_inputs + genome.n_outputs)
    while len(
        new_ids := np.setdiff1d(links["source"][np.isin(links["target"], used_ids)], used_ids)
    ):
        used_ids = np.append(used_ids, new_ids)
    is_used = np.isin(genes["target"], used_ids) & np.isin(genes["source"], [NODE, *used_ids])
    return remove_genes(genome, np.flatnonzero(~is_used))


@helper
def _has_type(gene: Gene, gene_type: int) -> bool:
    if gene["role"] != FREE:
        return gene_type == LINK and gene["role"] == LEAK
    if gene["source"] == NODE:
        return gene_type == HIDDEN_NODE and gene["depth"] < OUTPUT_DEPTH
    return gene_type == LINK or (gene_type == ENABLED_LINK and gene["enabled"])


@kernel
def _sample_positions(
    genes: np.ndarray,
    starts: np.ndarray,
    indices: np.ndarray,
    gene_type: int,
    uniform_samples: np.ndarray,
    positions: np.ndarray,
) -> None:
    for row in range(len(indices)):
        span = range(starts[indices[row]], starts[indices[row] + 1])
        count = 0
        for position in span:
            count += _has_type(genes[position], gene_type)
        skip_count = int(uniform_samples[row] * count)
        for position in span:
            skip_count -= _has_type(genes[position], gene_type)
            if skip_count < 0:
                positions[row] = position
                break


@kernel
def _find_positions(
    genes: np.ndarray,
    starts: np.ndarray,
    owners: np.ndarray,
    innovation_ids: np.ndarray,
    positions: np.ndarray,
) -> None:
    for row in range(len(owners)):
        start = starts[owners[row]]
        offset = find_gene(genes[start : starts[owners[row] + 1]], innovation_ids[row])
        if offset >= 0:
            positions[row] = start + offset


@kernel
def _merge_genes(
    genes: np.ndarray,
    starts: np.ndarray,
    new_genes: np.ndarray,
    new_starts: np.ndarray,
    merged: np.ndarray,
) -> None:
    """Merge two batches genome by genome, keeping the order of innovation ids."""
    added = 0
    for genome_index in range(len(starts) - 1):
        end = starts[genome_index + 1]
        new_end = new_starts[genome_index + 1]
        for position in range(starts[genome_index], end):
            gene_id = genes[position]["innovation"]
            while added < new_end and new_genes[added]["innovation"] < gene_id:
                merged[position + added] = new_genes[added]
                added += 1
            merged[position + added] = genes[position]
        while added < new_end:
            merged[end + added] = new_genes[added]
            added += 1
