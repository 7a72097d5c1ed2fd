"""Changing genomes' weights along with their inputs' normalization, so that outputs stay equal."""

from dataclasses import dataclass, replace

import numpy as np

from neat_gym.config import MAX_WEIGHT, Config
from neat_gym.evolution.cma_es import MAX_SIGMA, MIN_SIGMA
from neat_gym.evolution.generation import EvolutionState
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.evolution.speciation import Species
from neat_gym.evolution.weights import find_searched_genes
from neat_gym.nn.aggregations import MEAN, SUM
from neat_gym.nn.genomes import GENE, LEAK, NODE, GeneValues, Genomes, find_gene
from neat_gym.nn.jit import helper, kernel


@dataclass(frozen=True, eq=False)
class InputChange:
    """An affine change of a network's inputs: the old input i is `factors[i] * new + shifts[i]`."""

    factors: np.ndarray
    shifts: np.ndarray

    def select_inputs(self, is_selected: np.ndarray) -> InputChange:
        """Return the change of only those inputs for which `is_selected` is true."""
        return InputChange(
            np.where(is_selected, self.factors, 1), np.where(is_selected, self.shifts, 0)
        )

    def get_gene_factors(self, genes: np.ndarray) -> np.ndarray:
        """Return the factor of the input that each of `genes` reads, or 1 if it reads none."""
        factors = np.append(self.factors, 1)
        return factors[genes["source"].clip(NODE, len(self.factors))]

    def compensate_genomes(self, genomes: Genomes) -> Genomes:
        """Return `genomes` with weights and biases that undo the change.

        No bias can undo the shift of an input to a product, a maximum or a minimum.
        """
        weights = genomes.genes["weight"].astype(float)
        self.compensate_weights(genomes, weights)
        return genomes.with_weights(weights)

    def compensate_weights(self, genomes: Genomes, weights: np.ndarray) -> None:
        """Do the same to `weights`, which has a float64 for each gene of `genomes`, in place."""
        _compensate_weights(genomes.genes, genomes.starts, self.factors, self.shifts, weights)


def buffer_nonlinear_inputs(genome: Genomes) -> Genomes:
    """Insert an identity node between each input and the products, maxima and minima that read it.

    The outputs stay equal, and the new nodes' biases can undo a shift of those inputs.
    """
    genes = genome.genes.copy()
    target_nodes = genes[genes["innovation"].searchsorted(genes["target"])]
    reads_input = (genes["source"] != NODE) & (genes["source"] < genome.n_inputs)
    is_buffered = reads_input & ~np.isin(target_nodes["aggregation"], (SUM, MEAN))
    if not is_buffered.any():
        return genome
    input_ids, indices = np.unique(genes["source"][is_buffered], return_inverse=True)
    node_ids = genes["innovation"][-1] + 1 + np.arange(len(input_ids))
    genes["source"][is_buffered] = node_ids[indices]
    depth = target_nodes["depth"][is_buffered].min() / 2
    nodes = [GeneValues(node_id, NODE, node_id, 0.0, depth) for node_id in node_ids]
    links = [
        GeneValues(node_id + len(node_ids), input_id, node_id, 1.0)
        for input_id, node_id in zip(input_ids, node_ids, strict=True)
    ]
    genes = np.concatenate([genes, np.array(nodes + links, GENE)], dtype=GENE)
    tracker = InnovationTracker.from_sizes(genome.n_inputs, genome.n_outputs)
    return tracker.renumber_genome(replace(genome, genes=genes, starts=np.array([0, len(genes)])))


def rescale_population(
    state: EvolutionState, change: InputChange, config: Config
) -> EvolutionState:
    """Return `state` with genomes and search distributions that undo `change`."""
    if not config.biases:
        change = replace(change, shifts=np.zeros_like(change.shifts))

    def rescale_genomes(genomes: Genomes) -> Genomes:
        genomes = change.compensate_genomes(genomes)
        genomes.genes["weight"] = genomes.genes["weight"].clip(-MAX_WEIGHT, MAX_WEIGHT)
        return genomes

    def rescale_species(species: Species) -> Species:
        genome = species.representative
        distribution = species.distribution
        if distribution is not None:
            is_searched = find_searched_genes(genome.genes)
            weights = np.zeros(len(genome.genes))
            weights[is_searched] = distribution.mean
            change.compensate_weights(genome, weights)
            mean = weights[is_searched].clip(-MAX_WEIGHT, MAX_WEIGHT)
            sigma = distribution.sigma * change.get_gene_factors(genome.genes[is_searched])
            distribution = replace(distribution, mean=mean, sigma=sigma.clip(MIN_SIGMA, MAX_SIGMA))
        return replace(species, representative=rescale_genomes(genome), distribution=distribution)

    return replace(
        state,
        offspring=replace(state.offspring, genomes=rescale_genomes(state.genomes)),
        species=tuple(map(rescale_species, state.species)),
    )


@kernel
def _compensate_weights(
    genes: np.ndarray,
    starts: np.ndarray,
    factors: np.ndarray,
    shifts: np.ndarray,
    weights: np.ndarray,
) -> None:
    for genome_index in range(len(starts) - 1):
        start = starts[genome_index]
        genome = genes[start : starts[genome_index + 1]]
        for position in range(len(genome)):
            link = genome[position]
            if link["source"] == NODE or link["source"] >= len(factors):
                continue
            node_position = find_gene(genome, link["target"])
            aggregation = genome[node_position]["aggregation"]
            shift = weights[start + position] * shifts[link["source"]]
            if link["enabled"] and aggregation == SUM:
                weights[start + node_position] += shift
            elif link["enabled"] and aggregation == MEAN:
                weights[start + node_position] += shift / _count_terms(genome, link["target"])
            weights[start + position] *= factors[link["source"]]


@helper
def _count_terms(genome: np.ndarray, node_id: int) -> int:
    count = 0
    for gene in genome:
        is_term = gene["source"] != NODE and gene["enabled"] and gene["role"] != LEAK
        count += is_term and gene["target"] == node_id
    return count
