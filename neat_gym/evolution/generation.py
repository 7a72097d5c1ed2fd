"""The state of evolution as one immutable value, and NEAT's step to the next generation."""

import secrets
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from neat_gym.config import Config
from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.evolution.breeding import Offspring, breed_offspring
from neat_gym.evolution.conglomerate import ConglomerateMutator, build_conglomerate
from neat_gym.evolution.editing import limit_links
from neat_gym.evolution.genealogy import Genealogy
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.evolution.map_elites import EliteGrid
from neat_gym.evolution.mutation import Mutator
from neat_gym.evolution.ranking import Ranking
from neat_gym.evolution.records import GenerationRecord, record_generation
from neat_gym.evolution.sizing import MAX_POPULATION_SIZE
from neat_gym.evolution.speciation import (
    ScoredPopulation,
    Species,
    drop_stagnant_species,
    find_leading_species,
    speciate_population,
    update_stagnation,
)
from neat_gym.evolution.tuning import apply_inheritance
from neat_gym.evolution.weights import SpeciesOffspring, create_weight_search
from neat_gym.nn.genomes import Genomes

DOUBLING_STAGNATION_FACTOR = 2
"""An automatic population doubles after this multiple of `stagnation` generations without gain."""

type BreedFunction = Callable[[ScoredPopulation, Sequence[Species], int, Mutator], Offspring]


@dataclass(frozen=True, eq=False)
class EvolutionState:
    """Everything that evolution needs to continue. A step returns a new state.

    Attributes:
        index: The number of generations that were scored before this one.
        offspring: The population that is to be scored next.
        species: The species that bred it, the best first.
        threshold: The compatibility threshold for the next speciation.
        baseline_fitness: The first finite median fitness, against which progress is measured.
        generations_since_improvement: Since the leading species improved or the population grew.
        injected_gene_count: The size of the largest injected genome, or 0. It raises the bloat
            allowance, and permits one species beyond the target.
        genealogy: The genealogy up to the generation that bred `offspring`.
        novelty_archive: In novelty search, behaviours of earlier generations.
        elite_grid: In MAP-Elites, the elites.
    """

    seed: int
    index: int
    offspring: Offspring
    species: tuple[Species, ...]
    next_species_id: int
    threshold: float
    innovations: InnovationTracker
    baseline_fitness: float | None = None
    generations_since_improvement: int = 0
    injected_gene_count: int = 0
    genealogy: Genealogy = field(default_factory=Genealogy.create_empty)
    novelty_archive: np.ndarray | None = None
    elite_grid: EliteGrid | None = None

    @property
    def genomes(self) -> Genomes:
        return self.offspring.genomes


@dataclass(frozen=True, eq=False)
class EvaluationResult:
    """The evaluation of a generation.

    Attributes:
        fitness: The values that selection uses, of shape (genomes,).
        scores: The values that the history reports: `fitness`, or what it was shaped from. Higher
            is better, so the history has them multiplied by `Config.fitness_sign`.
        elapsed_generations: How many generations this counts as toward stagnation. It is 0 if
            `fitness` cannot be compared with that of other generations.
        min_population_size: An automatic population grows to at least this size.
        use_weight_decay: Weight decay helps with noisy fitness, but spoils a precise fit.
        tuned_genomes: The genomes as they were scored, if gradient descent changed their weights.
        untuned_score: The best genome's score before tuning.
        behaviours: Shape (genomes, dimensions).
        standardize_behaviours: Whether the dimensions have different units, and must be scaled
            before distances are computed.
    """

    fitness: np.ndarray
    scores: np.ndarray
    elapsed_generations: int = 1
    min_population_size: int = 0
    use_weight_decay: bool = False
    tuned_genomes: Genomes | None = None
    untuned_score: float | None = None
    behaviours: np.ndarray | None = None
    standardize_behaviours: bool = False


def advance_generation(
    state: EvolutionState,
    result: EvaluationResult,
    config: Config,
    champions: Sequence[Genomes] = (),
    breed: BreedFunction = breed_offspring,
) -> tuple[EvolutionState, GenerationRecord]:
    """Speciate the evaluated generation, and breed the next.

    Args:
        state: The generation that was evaluated.
        result: Its evaluation.
        config: The settings.
        champions: Genomes outside the population whose innovation ids must stay valid.
        breed: Creates the offspring from the surviving species.

    Returns:
        The next state, and the statistics of the evaluated generation.
    """
    generation_number = state.index + 1
    ranking = Ranking.from_fitness(result.fitness)
    genomes, groups = _get_parent_genomes(state.offspring, result, config)
    population = ScoredPopulation(
        generation_number=generation_number,
        genomes=genomes,
        fitter_parents=state.offspring.fitter_parents,
        ranking=ranking,
    )
    assignment, threshold = speciate_population(
        population,
        state.species,
        next_species_id=state.next_species_id,
        threshold=state.threshold,
        config=config,
        extra_species=1 if state.injected_gene_count else 0,
    )
    max_species_id = max(species.id for species in assignment.species)

    species_list = _sort_species(assignment.species, ranking)
    baseline_fitness = state.baseline_fitness
    if result.elapsed_generations:
        if baseline_fitness is None:
            baseline_fitness = _compute_median_fitness(ranking)
        species_list = update_stagnation(
            species_list,
            ranking,
            baseline_fitness=baseline_fitness or 0.0,
            elapsed_generations=result.elapsed_generations,
        )
        species_list = drop_stagnant_species(species_list, population, config)
    stagnant_generations = min(
        find_leading_species(species_list, generation_number, config).generations_since_improvement,
        state.generations_since_improvement + result.elapsed_generations,
    )

    size = len(state.genomes)
    if config.population_size != "auto":
        size = config.population_size
    elif stagnant_generations >= DOUBLING_STAGNATION_FACTOR * config.stagnation:
        size = max(size, min(2 * size, MAX_POPULATION_SIZE))
        stagnant_generations = 0
    else:
        size = max(size, result.min_population_size)

    innovations = state.innovations.copy_and_prune([state.genomes, *champions])
    search = create_weight_search(config, result.use_weight_decay)
    rng = create_generation_rng(state.seed, generation_number)
    with limit_blas_threads():
        species_list = search.update_species(species_list, state.species, groups, ranking.fitness)
        mutator = _create_mutator(genomes, config, innovations, rng)
        mutator.gene_allowance += state.injected_gene_count
        offspring = breed(population, species_list, size, mutator)
    offspring = replace(offspring, genomes=limit_links(offspring.genomes, config.max_links))

    next_state = EvolutionState(
        seed=state.seed,
        index=generation_number,
        offspring=offspring,
        species=tuple(species_list),
        next_species_id=max(state.next_species_id, max_species_id + 1),
        threshold=threshold,
        innovations=innovations,
        baseline_fitness=baseline_fitness,
        generations_since_improvement=stagnant_generations,
        injected_gene_count=state.injected_gene_count,
        genealogy=state.genealogy.append_generation(
            state.offspring, population, config.fitness_sign * result.scores, assignment.species
        ),
    )
    record = record_generation(
        assignment, population, result.scores, result.untuned_score, config.fitness_sign
    )
    return next_state, record


def reset_stagnation(state: EvolutionState) -> EvolutionState:
    """Reset stagnation tracking, for when new fitness values cannot be compared with old ones.

    In MAP-Elites, the elites become the next generation, so that they are scored again.
    """
    if state.elite_grid:
        offspring = Offspring.from_genomes(state.elite_grid.genomes)
        state = replace(state, offspring=offspring, elite_grid=None)
    species_list = tuple(
        replace(
            species,
            best_fitness=-np.inf,
            generations_since_improvement=0,
            smoothed_median=-np.inf,
            best_smoothed_median=-np.inf,
        )
        for species in state.species
    )
    return replace(
        state, species=species_list, baseline_fitness=None, generations_since_improvement=0
    )


def resolve_seed(seed: int | None) -> int:
    """Return `seed` after validating it, or a random seed if it is None."""
    if seed is None:
        return secrets.randbits(31)
    seed = validate_integer("seed", seed, 0)
    if seed >= 2**63:
        raise NeatGymError(f"seed must be below 2**63, which files can hold, not {seed}.")
    return seed


def create_generation_rng(seed: int, generation_number: int) -> np.random.Generator:
    """Return the random stream of one generation, so that a checkpoint needs no generator state."""
    return np.random.default_rng([seed, generation_number])


def limit_blas_threads() -> AbstractContextManager[object]:
    """Return a context in which BLAS uses one thread.

    On small matrices more threads only busy-wait, and make rounding depend on the core count.
    """
    return _get_threadpool_controller().limit(limits=1, user_api="blas")


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()


def _get_parent_genomes(
    offspring: Offspring, result: EvaluationResult, config: Config
) -> tuple[Genomes, Sequence[SpeciesOffspring]]:
    """Return the genomes to breed from, and their groups. If Lamarckian, the weights are tuned."""
    untuned = offspring.genomes
    if not result.tuned_genomes:
        return untuned, offspring.groups
    genomes = apply_inheritance(config.hybrid, untuned, result.tuned_genomes, result.fitness)
    if genomes is untuned:
        return untuned, offspring.groups
    deltas = genomes.with_weights(genomes.genes["weight"] - untuned.genes["weight"])
    return genomes, [replace(group, tuning_deltas=deltas) for group in offspring.groups]


def _create_mutator(
    parents: Genomes, config: Config, innovations: InnovationTracker, rng: np.random.Generator
) -> Mutator:
    if config.structure == "conglomerate":
        conglomerate = build_conglomerate(parents)
        return ConglomerateMutator(config, innovations, rng, conglomerate=conglomerate)
    return Mutator(config, innovations, rng)


def _sort_species(species_list: list[Species], ranking: Ranking) -> list[Species]:
    """Sort by best member. Genomes join the first match, so overlaps merge into the better one."""
    return sorted(
        species_list, key=lambda species: (-ranking.fitness[species.members[0]], species.members[0])
    )


def _compute_median_fitness(ranking: Ranking) -> float | None:
    """Return the median of the finite fitness values, or None if there are none."""
    finite_count = np.count_nonzero(np.isfinite(ranking.fitness))
    return float(ranking.fitness[ranking.order[finite_count // 2]]) if finite_count else None
