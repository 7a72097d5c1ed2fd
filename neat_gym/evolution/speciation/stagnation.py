"""Tracking which species still improve, and dropping those that do not."""

import math
from collections.abc import Sequence
from dataclasses import replace

from neat_gym.config import Config
from neat_gym.evolution.ranking import Ranking
from neat_gym.evolution.speciation.species import ScoredPopulation, Species

MEDIAN_SMOOTHING = 0.2
"""The weight of the latest generation in `Species.smoothed_median`."""
# An increase is an improvement if it exceeds a fraction of the species' gain since the run began,
# plus a fraction of its gap to the best genome. So a species far behind must improve faster.
GAIN_FRACTION = 0.01
GAP_FRACTION = 0.2


def update_stagnation(
    species_list: Sequence[Species],
    ranking: Ranking,
    baseline_fitness: float,
    elapsed_generations: int,
) -> list[Species]:
    """Return the species with their stagnation counters advanced by `elapsed_generations`.

    A counter is reset if the species' best fitness or its smoothed median has improved.
    """
    top_fitness = float(ranking.fitness[ranking.order[0]])
    updated_species = []
    for species in species_list:
        best = float(ranking.fitness[species.members[0]])
        median = float(ranking.fitness[species.members[len(species.members) // 2]])
        smoothed_median = species.smoothed_median
        if -math.inf in (smoothed_median, median):
            smoothed_median = max(smoothed_median, median)
        else:
            smoothed_median += MEDIAN_SMOOTHING * (median - smoothed_median)
        margin = GAIN_FRACTION * abs(best - baseline_fitness) + GAP_FRACTION * (top_fitness - best)

        stagnant_generations = species.generations_since_improvement + elapsed_generations
        best_smoothed_median = species.best_smoothed_median
        if smoothed_median - best_smoothed_median > margin:
            best_smoothed_median = smoothed_median
            stagnant_generations = 0
        elif best - species.best_fitness > margin:
            stagnant_generations = 0
        updated_species.append(
            replace(
                species,
                best_fitness=max(best, species.best_fitness),
                generations_since_improvement=stagnant_generations,
                smoothed_median=smoothed_median,
                best_smoothed_median=best_smoothed_median,
            )
        )
    return updated_species


def is_young(species: Species, generation_number: int, config: Config) -> bool:
    """Return whether `species` is fewer than `youth` generations old."""
    return generation_number - species.birth_generation < config.youth


def find_leading_species(
    species_list: Sequence[Species], generation_number: int, config: Config
) -> Species:
    """Return the species with the best smoothed median, preferring those that are not young.

    With noisy fitness, this is often not the species that has the best genome.
    """

    def get_priority(species: Species) -> tuple[bool, float]:
        return not is_young(species, generation_number, config), species.smoothed_median

    return max(species_list, key=get_priority)


def drop_stagnant_species(
    species_list: Sequence[Species], population: ScoredPopulation, config: Config
) -> list[Species]:
    """Return those of `species_list`, which is ordered best first, that may breed.

    Young species, the leading one, the one with the best genome and the first `protected_species`
    always may.
    """
    leading_species = find_leading_species(species_list, population.generation_number, config)
    return [
        species
        for rank, species in enumerate(species_list)
        if species.generations_since_improvement < config.stagnation
        or is_young(species, population.generation_number, config)
        or species is leading_species
        or species.members[0] == population.ranking.order[0]
        or rank < config.protected_species
    ]
