"""The step to the next generation, for each value of the setting `selection`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neat_gym.config import Config
from neat_gym.errors import NeatGymError
from neat_gym.evolution.breeding import Offspring
from neat_gym.evolution.generation import EvaluationResult, EvolutionState, advance_generation
from neat_gym.evolution.map_elites import EliteGrid, breed_elites
from neat_gym.evolution.mutation import Mutator
from neat_gym.evolution.novelty import compute_novelty, update_novelty_archive
from neat_gym.evolution.ranking import Ranking
from neat_gym.evolution.records import GenerationRecord
from neat_gym.evolution.speciation import ScoredPopulation, Species
from neat_gym.nn.genomes import Genomes

DIVERSITY_POPULATION_SIZE = 64
"""The size that an automatic population grows to in novelty search and MAP-Elites."""

_NOVELTY_ARCHIVE_STREAM = 5


def evolve_population(
    state: EvolutionState, result: EvaluationResult, config: Config, champions: Sequence[Genomes]
) -> tuple[EvolutionState, GenerationRecord]:
    """Return the state that follows `state`, and the statistics of the evaluated generation.

    `champions` are genomes outside the population whose innovation ids must stay valid.
    """
    return _STEP_FUNCTIONS[config.selection](state, result, config, champions)


def _advance_novelty_search(
    state: EvolutionState, result: EvaluationResult, config: Config, champions: Sequence[Genomes]
) -> tuple[EvolutionState, GenerationRecord]:
    """Run NEAT's step on a blend of the novelty ranks and the fitness ranks."""
    archive = state.novelty_archive
    behaviours = _get_behaviours(result, archive)
    if not behaviours.size:
        return advance_generation(state, result, config, champions)
    if archive is None:
        archive = behaviours[:0]
    novelty = compute_novelty(behaviours, archive, result.standardize_behaviours)
    novelty_ranks = Ranking.from_fitness(novelty).percentile_ranks
    fitness_ranks = Ranking.from_fitness(result.fitness).percentile_ranks
    ranks = config.novelty_weight * novelty_ranks + (1 - config.novelty_weight) * fitness_ranks
    ranks[~np.isfinite(novelty + result.fitness)] = np.nan
    result = replace(
        result,
        fitness=ranks,
        elapsed_generations=0,  # Ranks cannot be compared between generations.
        min_population_size=DIVERSITY_POPULATION_SIZE,
        use_weight_decay=False,
    )
    next_state, record = advance_generation(state, result, config, champions)
    rng = np.random.default_rng([state.seed, next_state.index, _NOVELTY_ARCHIVE_STREAM])
    archive = update_novelty_archive(archive, behaviours, rng)
    return replace(next_state, novelty_archive=archive), record


def _advance_map_elites(
    state: EvolutionState, result: EvaluationResult, config: Config, champions: Sequence[Genomes]
) -> tuple[EvolutionState, GenerationRecord]:
    """Add the generation to the grid, and breed from the elites. Species are only recorded."""
    old_grid = state.elite_grid
    behaviours = _get_behaviours(result, old_grid.behaviours if old_grid else None)
    result = replace(result, elapsed_generations=0, min_population_size=DIVERSITY_POPULATION_SIZE)
    if old_grid is None:
        is_finite = np.isfinite(behaviours).all(axis=1) & np.isfinite(result.scores)
        if not behaviours.size or not is_finite.any():
            return advance_generation(state, result, config, champions)
        old_grid = EliteGrid.create_empty(state.genomes, behaviours.shape[1], config)
    grid = old_grid.add_genomes(
        state.genomes, behaviours, result.scores, adapt_ranges=config.behaviour_ranges == "auto"
    )

    def breed_from_grid(
        _population: ScoredPopulation, _species: Sequence[Species], size: int, mutator: Mutator
    ) -> Offspring:
        nonlocal grid
        if config.population_size == "auto":
            size = DIVERSITY_POPULATION_SIZE
        offspring, grid = breed_elites(grid, size, mutator)
        return offspring

    next_state, record = advance_generation(
        state, result, config, champions=[*champions, grid.genomes], breed=breed_from_grid
    )
    is_stagnant = grid.coverage == old_grid.coverage
    next_state = replace(
        next_state,
        elite_grid=grid,
        generations_since_improvement=state.generations_since_improvement + 1 if is_stagnant else 0,
    )
    return next_state, replace(record, coverage=grid.coverage)


def _get_behaviours(result: EvaluationResult, earlier_behaviours: np.ndarray | None) -> np.ndarray:
    """Return the behaviours of `result`, of shape (genomes, dimensions).

    If every episode failed they are NaN, and have no dimensions unless `earlier_behaviours` do.
    """
    behaviours = result.behaviours
    expected_count = 0 if earlier_behaviours is None else earlier_behaviours.shape[1]
    if behaviours is None or not behaviours.size:
        return np.full((len(result.scores), expected_count), np.nan)
    if earlier_behaviours is not None and behaviours.shape[1] != expected_count:
        raise NeatGymError(
            f"A behaviour has {behaviours.shape[1]} numbers, where earlier ones had "
            f"{expected_count}. Give the same number each time."
        )
    return behaviours


_STEP_FUNCTIONS = {
    "fitness": advance_generation,
    "novelty": _advance_novelty_search,
    "map-elites": _advance_map_elites,
}
