"""Speciation: the compatibility distance, assigning genomes to species, and stagnation."""

from neat_gym.evolution.speciation.assignment import SpeciesAssignment, speciate_population
from neat_gym.evolution.speciation.distance import compute_distances
from neat_gym.evolution.speciation.species import NO_SPECIES, ScoredPopulation, Species
from neat_gym.evolution.speciation.stagnation import (
    drop_stagnant_species,
    find_leading_species,
    is_young,
    update_stagnation,
)

__all__ = [
    "NO_SPECIES",
    "ScoredPopulation",
    "Species",
    "SpeciesAssignment",
    "compute_distances",
    "drop_stagnant_species",
    "find_leading_species",
    "is_young",
    "speciate_population",
    "update_stagnation",
]
