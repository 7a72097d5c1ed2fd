"""Assigning genomes to species, with a compatibility threshold that tracks a species target."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neat_gym.config import Config
from neat_gym.evolution.sizing import compute_species_target
from neat_gym.evolution.speciation.distance import compute_distances
from neat_gym.evolution.speciation.species import NO_SPECIES, ScoredPopulation, Species

_THRESHOLD_FACTOR = 1.03


@dataclass(frozen=True, eq=False)
class SpeciesAssignment:
    """The result of speciation.

    Attributes:
        species: The species that have members.
        parent_species_ids: The species that each genome's fitter parent was in, or `NO_SPECIES`.
        threshold: The compatibility threshold that was used.
        max_distance: The greatest distance from a genome to the representative that it matched.
    """

    species: list[Species]
    parent_species_ids: np.ndarray
    threshold: float
    max_distance: float


def speciate_population(
    population: ScoredPopulation,
    species_list: Sequence[Species],
    *,
    next_species_id: int,
    threshold: float,
    config: Config,
    extra_species: int = 0,
) -> tuple[SpeciesAssignment, float]:
    """Assign `population` to species. Also return the threshold for the next generation.

    Up to `extra_species` species beyond the target do not raise the threshold.
    """
    target = compute_species_target(config, len(population.genomes), population.genomes)
    max_species = math.inf if target is None else target + target // 3 + extra_species
    factor = _THRESHOLD_FACTOR
    while True:
        assignment = assign_species(
            population,
            species_list,
            next_species_id=next_species_id,
            threshold=threshold,
            config=config,
            max_species=max_species,
        )
        if assignment is not None:
            break
        # With many genes all distances are alike, so a threshold that is slightly too low gives
        # every genome its own species. Raise it and retry at once, not over generations.
        threshold *= factor
        factor **= 1.5

    if target is None:
        return assignment, threshold
    if len(assignment.species) > target + extra_species:
        threshold *= _THRESHOLD_FACTOR
    elif len(assignment.species) < target and assignment.max_distance > 0:
        threshold = assignment.max_distance / _THRESHOLD_FACTOR  # A higher one splits no species.
    return assignment, threshold


def assign_species(
    population: ScoredPopulation,
    species_list: Sequence[Species],
    *,
    next_species_id: int,
    threshold: float,
    config: Config,
    max_species: float = math.inf,
) -> SpeciesAssignment | None:
    """Put each genome in the first species within `threshold`, or in a new one that it founds.

    Going species by species, each taking its members from the unassigned genomes, gives the same
    result as going genome by genome, with one kernel call for each species.

    Returns:
        The assignment, or None if it needs more than `max_species` species.
    """
    parent_species_ids = _get_parent_species_ids(species_list, population.fitter_parents)
    unassigned = np.arange(len(population.genomes))
    existing_species = iter(species_list)
    memberships = []
    max_distance = 0.0
    while len(unassigned):
        species = next(existing_species, None)
        if species is None:
            founder = unassigned[0]
            species = Species(
                id=next_species_id,
                parent_id=int(parent_species_ids[founder]),
                birth_generation=population.generation_number,
                representative=population.genomes.copy_genome(founder),
                members=np.array([founder]),
                best_fitness=float(population.ranking.fitness[founder]),
            )
            next_species_id += 1
        distances = compute_distances(
            population.genomes, unassigned, species.representative, config
        )
        is_member = distances < threshold
        members = unassigned[is_member]
        if len(members):
            memberships.append((species, members))
        if len(memberships) > max_species:
            return None
        max_distance = distances.max(where=is_member, initial=max_distance)
        unassigned = unassigned[~is_member]
    return SpeciesAssignment(
        species=[_set_members(species, members, population) for species, members in memberships],
        parent_species_ids=parent_species_ids,
        threshold=threshold,
        max_distance=float(max_distance),
    )


def _get_parent_species_ids(species_list: Sequence[Species], parents: np.ndarray) -> np.ndarray:
    """Return the id of the species in `species_list` that has each of `parents` as a member."""
    max_member = max((species.members.max(initial=0) for species in species_list), default=0)
    ids = np.full(max(max_member, parents.max()) + 2, NO_SPECIES)  # Parent -1 reads the last entry.
    for species in species_list:
        ids[species.members] = species.id
    return ids[parents]


def _set_members(species: Species, members: np.ndarray, population: ScoredPopulation) -> Species:
    """Return `species` with `members` sorted best first, and the best as its representative."""
    members = members[(-population.ranking.fitness[members]).argsort(kind="stable")]
    return replace(species, members=members, representative=population.genomes.take(members[:1]))
