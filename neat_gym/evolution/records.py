"""The statistics of a generation and of its species, as the history reports them."""

import math
from dataclasses import dataclass, field

import numpy as np

from neat_gym.evolution.speciation import NO_SPECIES, ScoredPopulation, SpeciesAssignment


@dataclass(frozen=True, slots=True)
class SpeciesRecord:
    """One species in one generation.

    Attributes:
        id: The species' id.
        parent: The id of the species that it split off from, or None.
        born: The first generation that it was in.
        size: The number of members.
        best: The best finite score of a member.
        mean: The mean of the members' finite scores.
        stayed: The number of members whose fitter parent was in this species.
        joined: The number of members whose fitter parent was in another species.
        moved: The number of its members' children that are in another existing species.
        split_off: The number of its members' children that are in a new species.
    """

    id: int
    parent: int | None
    born: int
    size: int
    best: float
    mean: float
    stayed: int
    joined: int
    moved: int
    split_off: int


@dataclass(frozen=True, slots=True)
class GenerationRecord:
    """The statistics of one generation. Scores that are not finite are left out.

    Attributes:
        generation: The generation's number, counted from 1.
        population: The number of genomes.
        best: The highest score or, with `direction="minimize"`, the lowest.
        mean: The mean score.
        std: The standard deviation of the scores.
        untuned: If genomes were tuned by gradient descent, the best one's score before tuning.
        hidden_nodes: The mean number of hidden nodes in a genome.
        links: The mean number of enabled links in a genome.
        threshold: The compatibility threshold of speciation.
        species: A record for each species.
        coverage: In MAP-Elites, the fraction of the cells that have an elite.
    """

    generation: int
    population: int
    best: float
    mean: float
    std: float
    untuned: float | None
    hidden_nodes: float
    links: float
    threshold: float
    species: tuple[SpeciesRecord, ...]
    coverage: float | None = field(default=None, kw_only=True)


def record_generation(
    assignment: SpeciesAssignment,
    population: ScoredPopulation,
    scores: np.ndarray,
    untuned_score: float | None,
    sign: int = 1,
) -> GenerationRecord:
    """Summarize `population`, whose `scores` (genomes,) are reported multiplied by `sign`."""
    size = len(population.genomes)
    finite_scores = scores[np.isfinite(scores)]
    if not len(finite_scores):
        finite_scores = np.array([math.nan])
    hidden_node_count, link_count = population.genomes.complexity()
    return GenerationRecord(
        generation=population.generation_number,
        population=size,
        best=sign * float(finite_scores.max()),
        mean=sign * float(finite_scores.mean()),
        std=float(finite_scores.std()),
        untuned=None if untuned_score is None else sign * untuned_score,
        hidden_nodes=hidden_node_count / size,
        links=link_count / size,
        threshold=assignment.threshold,
        species=record_species(assignment, scores, population.generation_number, sign),
    )


def record_species(
    assignment: SpeciesAssignment, scores: np.ndarray, generation_number: int, sign: int = 1
) -> tuple[SpeciesRecord, ...]:
    """Summarize each species of `assignment`, and the migration of genomes between them."""
    parent_species_ids = assignment.parent_species_ids
    is_in_new_species = np.zeros(len(scores), bool)
    for species in assignment.species:
        is_in_new_species[species.members] = species.birth_generation == generation_number

    records = []
    for species in assignment.species:
        member_scores = scores[species.members]
        finite_scores = member_scores[np.isfinite(member_scores)]
        if not len(finite_scores):
            finite_scores = np.array([math.nan])
        is_child = parent_species_ids == species.id
        has_parent = parent_species_ids[species.members] != NO_SPECIES
        stayed_count = int(np.count_nonzero(is_child[species.members]))
        split_off_count = int(np.count_nonzero(is_child & is_in_new_species))
        records.append(
            SpeciesRecord(
                id=species.id,
                parent=None if species.parent_id == NO_SPECIES else species.parent_id,
                born=species.birth_generation,
                size=len(species.members),
                best=sign * float(finite_scores.max()),
                mean=sign * float(finite_scores.sum()) / len(finite_scores),
                stayed=stayed_count,
                joined=int(np.count_nonzero(has_parent)) - stayed_count,
                moved=int(np.count_nonzero(is_child)) - stayed_count - split_off_count,
                split_off=split_off_count,
            )
        )
    return tuple(records)
