"""Weight search: how children get their weights, as opposed to their topology."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, Protocol

import numpy as np

from neat_gym.config import MAX_WEIGHT, Config
from neat_gym.evolution.cma_es import SearchDistribution
from neat_gym.evolution.speciation import Species
from neat_gym.nn.genomes import FIXED, NODE, Genomes
from neat_gym.nn.jit import kernel

BIAS_SIGMA_FACTOR = 0.3
"""Scales the initial step size of biases, since most nodes need none if inputs are centered."""


@dataclass(frozen=True, eq=False)
class SpeciesOffspring:
    """The children of one species: `count` consecutive genomes of a generation, from `start`.

    Attributes:
        noise: If the weights came from a `SearchDistribution`, the standard normal samples behind
            them, of shape (mirrored pairs, genes).
        tuning_deltas: The whole generation, with each weight replaced by its change in tuning.
    """

    species_id: int
    start: int
    count: int
    noise: np.ndarray | None = None
    tuning_deltas: Genomes | None = None

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.count)

    def contains_any(self, indices: np.ndarray) -> bool:
        """Return whether any of the genome `indices` is one of these children."""
        return bool(((indices >= self.start) & (indices < self.start + self.count)).any())

    def get_tuning_deltas(self, innovation_ids: np.ndarray) -> np.ndarray | None:
        """Return what tuning added to the genes `innovation_ids`, of shape (children, ids)."""
        if self.tuning_deltas is None:
            return None
        children = self.tuning_deltas.take(range(self.start, self.start + self.count))
        genes = children.genes
        rows = np.arange(self.count).repeat(children.sizes())
        columns = innovation_ids[:-1].searchsorted(genes["innovation"])
        is_known = innovation_ids[columns] == genes["innovation"]
        deltas = np.zeros((self.count, len(innovation_ids)))
        deltas[rows[is_known], columns[is_known]] = genes["weight"][is_known]
        return deltas


class WeightSearch(Protocol):
    """A strategy for choosing children's weights. Its state is kept in each `Species`."""

    def initialize_species(self, species: Species) -> Species:
        """Return `species` with a new search state around its representative."""

    def vary_weights(
        self, genomes: Genomes, group: SpeciesOffspring, species: Species, rng: np.random.Generator
    ) -> SpeciesOffspring:
        """Change, in place, the weights of `group` in `genomes`. Return the updated group."""

    def update_species(
        self,
        species_list: Sequence[Species],
        parent_species: Sequence[Species],
        groups: Sequence[SpeciesOffspring],
        fitness: np.ndarray,
    ) -> list[Species]:
        """Update each species' search state from the `fitness` of `parent_species`' `groups`."""


def create_weight_search(config: Config, use_weight_decay: bool = False) -> WeightSearch:
    """Return the strategy that the setting `weight_search` names."""
    if config.weight_search == "adaptive":
        return CmaEsSearch(config, use_weight_decay)
    return MutationSearch(config)


@dataclass(frozen=True)
class MutationSearch:
    """Weight mutation as in the NEAT paper: perturb or replace the inherited weights."""

    config: Config

    def initialize_species(self, species: Species) -> Species:
        return species

    def vary_weights(
        self, genomes: Genomes, group: SpeciesOffspring, species: Species, rng: np.random.Generator
    ) -> SpeciesOffspring:
        config = self.config
        starts = genomes.starts[group.start : group.start + group.count + 1]
        genes = genomes.genes[starts[0] : starts[-1]]
        weights = genes["weight"]
        shift_size = _select_per_gene(genes, config.shift_size, config.bias_shift_size)
        shift_rate = _select_per_gene(genes, config.shift_rate, config.bias_shift_rate)
        redraw_rate = _select_per_gene(genes, config.redraw_rate, config.bias_redraw_rate)
        if config.shift == "gaussian":
            mutated = weights + shift_size * rng.standard_normal(len(weights), np.float32)
        else:
            mutated = weights + shift_size * (2 * rng.random(len(weights), np.float32) - 1)
        # One sample chooses between a redraw, a shift and no change.
        samples = rng.random(len(weights), np.float32)
        redrawn = (samples < redraw_rate).nonzero()[0]
        scale = _select_per_gene(genes[redrawn], config.weight_scale, config.bias_scale)
        mutated[redrawn] = rng.normal(0.0, scale, len(redrawn))
        is_mutated = (rng.random(group.count) < config.weight_mutation_rate).repeat(np.diff(starts))
        is_mutated &= genes["role"] != FIXED
        np.copyto(weights, mutated, where=is_mutated & (samples < redraw_rate + shift_rate))
        clip_weights(genes, config)
        return group

    def update_species(
        self,
        species_list: Sequence[Species],
        parent_species: Sequence[Species],
        groups: Sequence[SpeciesOffspring],
        fitness: np.ndarray,
    ) -> list[Species]:
        return list(species_list)


@dataclass(frozen=True)
class CmaEsSearch:
    """Each species samples its children's weights from a Gaussian that CMA-ES adapts."""

    config: Config
    use_weight_decay: bool

    def initialize_species(self, species: Species) -> Species:
        """Start step sizes at `weight_scale` / sqrt(fan-in), or half the median weight if more."""
        genes = _get_searched_genes(species)
        _, targets, fan_ins = np.unique(genes["target"], return_inverse=True, return_counts=True)
        median_weight = np.sort(abs(genes["weight"]))[len(genes) // 2]
        sigma = np.maximum(self.config.weight_scale / np.sqrt(fan_ins[targets]), median_weight / 2)
        sigma[genes["source"] == NODE] *= BIAS_SIGMA_FACTOR
        return replace(species, distribution=SearchDistribution.from_genes(genes, sigma))

    def vary_weights(
        self, genomes: Genomes, group: SpeciesOffspring, species: Species, rng: np.random.Generator
    ) -> SpeciesOffspring:
        distribution = species.distribution
        assert distribution is not None
        noise, weights = distribution.sample_weights(group.count, rng)
        starts = genomes.starts[group.start : group.start + group.count + 1]
        is_unmatched = np.zeros(starts[-1] - starts[0], bool)
        _write_weights(
            genes=genomes.genes,
            starts=starts,
            innovation_ids=distribution.innovations,
            weights=weights,
            is_unmatched=is_unmatched,
        )
        # The distribution covers only the representative's genes. Others get Gaussian mutation.
        positions = starts[0] + is_unmatched.nonzero()[0]
        genomes.genes["weight"][positions] += rng.normal(0, distribution.mean_sigma, len(positions))
        return replace(group, noise=noise)

    def update_species(
        self,
        species_list: Sequence[Species],
        parent_species: Sequence[Species],
        groups: Sequence[SpeciesOffspring],
        fitness: np.ndarray,
    ) -> list[Species]:
        group_by_id = {group.species_id: group for group in groups}
        distribution_by_id = {parent.id: parent.distribution for parent in parent_species}
        memberless_ids = {parent.id for parent in parent_species if not len(parent.members)}
        injected_ids = memberless_ids - group_by_id.keys()
        updated_species = []
        for species in species_list:
            source_id = species.id if species.id in distribution_by_id else species.parent_id
            group = group_by_id.get(source_id)
            distribution = distribution_by_id.get(source_id)
            if (
                distribution
                and group
                and group.noise is not None
                and group.contains_any(species.members)
            ):
                distribution = distribution.update_parameters(
                    group.noise,
                    fitness[group.span],
                    tuning_deltas=group.get_tuning_deltas(distribution.innovations),
                    use_weight_decay=self.use_weight_decay,
                )
            elif distribution is None or species.id not in injected_ids:
                # The species of a restart, or one that holds none of the sampled children.
                updated_species.append(self.initialize_species(species))
                continue
            distribution = distribution.reindex_genes(_get_searched_genes(species))
            updated_species.append(replace(species, distribution=distribution))
        return updated_species


def create_mean_genome(species: Species, config: Config) -> Genomes:
    """Return a copy of the representative, with its distribution's mean weights if it has one."""
    genome = species.representative.copy_genome(0)
    if species.distribution is not None:
        mean = species.distribution.mean.clip(-MAX_WEIGHT, MAX_WEIGHT)
        genome.genes["weight"][find_searched_genes(genome.genes)] = mean
    if not config.biases:
        clear_biases(genome)
    return genome


def clip_weights(genes: np.ndarray, config: Config) -> None:
    """Clip `genes` in place to `max_weight` and `max_bias`."""
    bound = _select_per_gene(genes, config.max_weight, config.max_bias)
    genes["weight"] = genes["weight"].clip(-bound, bound)


def clear_biases(genomes: Genomes) -> None:
    """Set every bias of `genomes` that is not fixed to 0, in place."""
    genes = genomes.genes
    genes["weight"][(genes["source"] == NODE) & (genes["role"] != FIXED)] = 0


def find_searched_genes(genes: np.ndarray) -> np.ndarray:
    """Return a mask of the `genes` that a `SearchDistribution` covers."""
    return genes["enabled"] & (genes["role"] != FIXED)


def _get_searched_genes(species: Species) -> np.ndarray:
    genes = species.representative.genes
    return genes.compress(find_searched_genes(genes))


def _select_per_gene(
    genes: np.ndarray, link_value: float, bias_value: float | Literal["auto"]
) -> float | np.ndarray:
    """Return a setting's value for each of `genes`, or a scalar if it is the same for all."""
    if bias_value == "auto":
        return link_value
    return np.where(genes["source"] == NODE, np.float32(bias_value), np.float32(link_value))


@kernel
def _write_weights(
    genes: np.ndarray,
    starts: np.ndarray,
    innovation_ids: np.ndarray,
    weights: np.ndarray,
    is_unmatched: np.ndarray,
) -> None:
    """Write `weights` (children, ids) to the matching genes, and mark the other enabled genes."""
    for child in range(len(weights)):
        column = 0
        for position in range(starts[child], starts[child + 1]):
            gene = genes[position]
            if gene["role"] == FIXED:
                continue
            while column < len(innovation_ids) - 1 and innovation_ids[column] < gene["innovation"]:
                column += 1
            if innovation_ids[column] == gene["innovation"]:
                gene["weight"] = min(max(weights[child, column], -MAX_WEIGHT), MAX_WEIGHT)
            else:
                is_unmatched[position - starts[0]] = gene["enabled"]
