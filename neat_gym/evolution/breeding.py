"""Reproduction: the elites, the restarts and each species' children."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neat_gym.config import Config
from neat_gym.evolution.mutation import Mutator
from neat_gym.evolution.restarts import restart_genomes
from neat_gym.evolution.sizing import compute_species_target
from neat_gym.evolution.speciation import ScoredPopulation, Species, is_young
from neat_gym.evolution.weights import SpeciesOffspring, clear_biases, create_weight_search
from neat_gym.nn.genomes import Genomes, concatenate_genomes

NO_PARENT = -1

_ELITE_SPECIES_SIZE = 5
"""With `species_elites`, a species with more members than this keeps its best one."""
_MEDIAN_RANK = 0.5


@dataclass(frozen=True, eq=False)
class Offspring:
    """A population that is not yet scored: the elites, the restarts, then each species' children.

    Attributes:
        fitter_parents: Each genome's fitter parent, as an index into the previous generation, or
            `NO_PARENT`.
        groups: The slice of `genomes` that each species produced.
        other_parents: Each genome's other parent, in the same form as `fitter_parents`.
        elite_count: The number of unchanged copies at the start of `genomes`.
        invader_ids: In the generation of an invasion, the invader that each genome is a copy of,
            counted from 1, or 0.
    """

    genomes: Genomes
    fitter_parents: np.ndarray
    groups: tuple[SpeciesOffspring, ...]
    other_parents: np.ndarray
    elite_count: int = 0
    invader_ids: np.ndarray | None = None

    @classmethod
    def from_genomes(cls, genomes: Genomes, groups: Sequence[SpeciesOffspring] = ()) -> Offspring:
        """Wrap `genomes` that have no parents in the previous generation."""
        no_parents = np.full(len(genomes), NO_PARENT)
        return cls(
            genomes=genomes,
            fitter_parents=no_parents,
            groups=tuple(groups),
            other_parents=no_parents,
        )


def breed_offspring(
    population: ScoredPopulation, species_list: Sequence[Species], size: int, mutator: Mutator
) -> Offspring:
    """Breed exactly `size` genomes from `species_list`, which is ordered best first."""
    config = mutator.config
    rng = mutator.rng
    elite_indices = _select_elites(species_list, size, config)
    batches = [population.genomes.take(elite_indices)]
    fitter_parents = [elite_indices]
    other_parents = [elite_indices]

    def cross_pairs(first: np.ndarray, second: np.ndarray) -> Genomes:
        """Return a crossover of each pair, or else a copy of its `first` parent."""
        second = np.where(rng.random(len(first)) < config.crossover_rate, second, first)
        fitness = population.ranking.fitness
        is_second_fitter = fitness[second] > fitness[first]
        fitter_parents.append(np.where(is_second_fitter, second, first))
        other_parents.append(np.where(is_second_fitter, first, second))
        return mutator.cross_parents(population.genomes, fitter_parents[-1], other_parents[-1])

    restart_count = 0
    if config.pioneers:
        species_target = compute_species_target(config, size, population.genomes) or 0
        max_restart_count = (size - len(elite_indices)) // 2
        restart_count = max(0, min(species_target - len(species_list), max_restart_count))
    if restart_count:
        representatives = np.array([species.members[0] for species in species_list])
        restart_parents = rng.choice(representatives, (2, restart_count))
        batches.append(restart_genomes(cross_pairs(*restart_parents), mutator))

    start = len(elite_indices) + restart_count
    child_counts = allocate_offspring(species_list, population, size - start, config)
    parents = _select_parents(species_list, child_counts, mutator)
    # No variable holds the children, so each intermediate copy of them is freed at once.
    genomes = concatenate_genomes([*batches, mutator.mutate(cross_pairs(*parents))])

    search = create_weight_search(config)
    groups = []
    for species, child_count in zip(species_list, child_counts.tolist(), strict=True):
        if child_count:
            group = SpeciesOffspring(species.id, start, child_count)
            groups.append(search.vary_weights(genomes, group, species, rng))
            start += child_count
    if not config.biases:
        clear_biases(genomes)
    return Offspring(
        genomes=genomes,
        fitter_parents=np.concatenate(fitter_parents),
        groups=tuple(groups),
        other_parents=np.concatenate(other_parents),
        elite_count=len(elite_indices),
    )


def allocate_offspring(
    species_list: Sequence[Species], population: ScoredPopulation, total: int, config: Config
) -> np.ndarray:
    """Divide exactly `total` children in proportion to each species' mean percentile rank.

    This is NEAT's fitness sharing: with the mean, a species gains nothing by being large. A young
    species counts as at least average.
    """
    mean_ranks = np.empty(len(species_list))
    for index, species in enumerate(species_list):
        member_ranks = population.ranking.percentile_ranks[species.members]
        mean_rank = member_ranks.sum() / len(member_ranks)
        if is_young(species, population.generation_number, config):
            mean_rank = max(mean_rank, _MEDIAN_RANK)
        mean_ranks[index] = mean_rank
    # Rounding the running total keeps the sum exact.
    counts = np.rint(mean_ranks.cumsum() / mean_ranks.sum() * total).astype(np.int64)
    counts[1:] -= counts[:-1].copy()
    return counts


def _select_elites(species_list: Sequence[Species], size: int, config: Config) -> np.ndarray:
    """Return the indices of the genomes to copy unchanged, beginning with the best of all."""
    if config.elites_per_species == "auto":
        selected = [species_list[0]]
        if config.species_elites:
            selected += [
                species
                for species in species_list[1:]
                if len(species.members) > _ELITE_SPECIES_SIZE
            ]
        return np.array([species.members[0] for species in selected])
    members = [species.members[: config.elites_per_species] for species in species_list]
    ranks = np.concatenate([np.arange(len(indices)) for indices in members])
    # With many small species, the limit leaves half of the population for children.
    return np.concatenate(members)[ranks.argsort(kind="stable")][: size // 2]


def _select_parents(
    species_list: Sequence[Species], child_counts: np.ndarray, mutator: Mutator
) -> tuple[np.ndarray, np.ndarray]:
    """Draw two parents for each child by truncation selection within its species.

    With probability `interspecies_rate`, the second parent is a survivor of any species.
    """
    config = mutator.config
    survivors_by_species = [
        species.members[: max(1, math.ceil(config.survival_share * len(species.members)))]
        for species in species_list
    ]
    survivors = np.concatenate(survivors_by_species)
    survivor_counts = np.array([len(members) for members in survivors_by_species])
    offsets = (survivor_counts.cumsum() - survivor_counts).repeat(child_counts)
    samples = mutator.rng.random((3, child_counts.sum()))
    first, second = offsets + samples[:2] * survivor_counts.repeat(child_counts)
    second = np.where(samples[2] < config.interspecies_rate, samples[1] * len(survivors), second)
    return survivors[first.astype(np.int64)], survivors[second.astype(np.int64)]
