"""The first generation: minimal genomes, or variations of saved champions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from neat_gym.config import Config
from neat_gym.errors import NeatGymError
from neat_gym.evolution.breeding import Offspring
from neat_gym.evolution.editing import get_node_depths, limit_links, remove_genes
from neat_gym.evolution.generation import EvolutionState, create_generation_rng, limit_blas_threads
from neat_gym.evolution.innovations import InnovationTracker
from neat_gym.evolution.mutation import Mutator
from neat_gym.evolution.quantities import add_quantity
from neat_gym.evolution.sizing import MAX_POPULATION_SIZE, compute_initial_size
from neat_gym.evolution.speciation import Species, compute_distances
from neat_gym.evolution.weights import SpeciesOffspring, clear_biases, create_weight_search
from neat_gym.nn.genomes import NODE, Genomes, concatenate_genomes, create_minimal_genomes

type LinkFilter = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""Takes the ids of sources and of targets, and returns a mask of the pairs that may be linked."""

_MIN_SIZE_FOR_TWO_SPECIES = 8


def create_initial_state(
    n_inputs: int,
    n_outputs: int,
    config: Config,
    seed: int,
    can_link: LinkFilter | None = None,
    quantities: Sequence[range] = (),
) -> EvolutionState:
    """Return a generation of minimal genomes, without links that `can_link` bars.

    They form one species. If `quantities` has ranges of outputs, half of them form a second one,
    in which each range decodes one quantity.
    """
    innovations = InnovationTracker.from_sizes(n_inputs, n_outputs)
    rng = create_generation_rng(seed, 0)
    mutator = Mutator(config, innovations, rng)
    size = config.population_size
    if size == "auto":
        size = compute_initial_size(n_inputs, n_outputs)
    has_topology = config.initial_topology != "auto"
    dense_config = config.updated(initial_links=1)
    initial_config = dense_config if has_topology else config
    genomes = create_minimal_genomes(n_inputs, n_outputs, size, initial_config, rng)
    mean_genome = create_minimal_genomes(n_inputs, n_outputs, 1, dense_config, rng)
    mean_genome.genes["weight"] = 0
    if config.initial_nodes:
        layered = mutator.add_layer(
            concatenate_genomes([genomes, mean_genome]), config.initial_nodes
        )
        genomes = layered.take(range(size))
        mean_genome = layered.copy_genome(size)
    if has_topology:
        genomes = _apply_initial_topology(genomes, mutator)
        # The initial weights keep the distribution that they were drawn from.
        mutator = replace(mutator, config=config.updated(weight_mutation_rate=0))
    if config.weight_search == "mutation" and config.bias_scale != "auto":
        is_node = genomes.genes["source"] == NODE
        genomes.genes["weight"][is_node] = rng.normal(0, config.bias_scale, is_node.sum())
    if can_link:
        genomes = _filter_links(genomes, can_link)
        mean_genome = _filter_links(mean_genome, can_link)
    if quantities and size >= _MIN_SIZE_FOR_TWO_SPECIES:
        return _create_state_with_quantities(
            genomes, mean_genome, quantities, mutator=mutator, seed=seed
        )
    groups = [SpeciesOffspring(species_id=0, start=0, count=size)]
    return _create_state(genomes, mean_genome, groups, mutator=mutator, seed=seed)


def create_placeholder_state(champion: Genomes, seed: int, generation_index: int) -> EvolutionState:
    """Return a state of only `champion`, for use until `create_state_from_champions` is called."""
    return EvolutionState(
        seed=seed,
        index=generation_index,
        offspring=Offspring.from_genomes(champion),
        species=(),
        next_species_id=0,
        threshold=0.0,
        innovations=InnovationTracker.from_sizes(champion.n_inputs, champion.n_outputs),
    )


def create_state_from_champions(champions: Genomes, config: Config, seed: int) -> EvolutionState:
    """Return a generation of `champions`, which may be from different runs, and their children."""
    count = len(champions)
    size = config.population_size
    if size == "auto":
        size_per_champion = compute_initial_size(champions.n_inputs, champions.n_outputs)
        size = max(2 * count, min(MAX_POPULATION_SIZE, count * size_per_champion))
    if size < 2 * count:
        raise NeatGymError(
            f"To start from {count} champions, population_size must be {2 * count} or more."
        )
    innovations = InnovationTracker.from_sizes(champions.n_inputs, champions.n_outputs)
    ancestors = concatenate_genomes(
        [innovations.renumber_genome(champions.copy_genome(index)) for index in range(count)]
    )
    parent_indices = np.sort(np.arange(size - count) % count)
    groups = [
        SpeciesOffspring(
            species_id=index,
            start=count + int(parent_indices.searchsorted(index)),
            count=int((parent_indices == index).sum()),
        )
        for index in range(count)
    ]
    genomes = ancestors.take([*range(count), *parent_indices])
    mutator = Mutator(config, innovations, create_generation_rng(seed, 0))
    state = _create_state(genomes, ancestors, groups, mutator=mutator, seed=seed)
    if config.species_target == "off":
        return state
    # Keep the champions in separate species. In a single one, only the best would survive.
    return replace(state, threshold=min(config.threshold, _find_min_distance(ancestors, config)))


def check_initial_genome(genome: Genomes, n_inputs: int, n_outputs: int, config: Config) -> None:
    """Raise `NeatGymError` unless a run with these sizes and settings can start from `genome`."""
    if (genome.n_inputs, genome.n_outputs) != (n_inputs, n_outputs):
        raise NeatGymError(
            f"A network to start from has {genome.n_inputs} inputs and {genome.n_outputs} "
            f"outputs, and this run needs {n_inputs} and {n_outputs}. In an env, each option of a "
            "choice counts as one."
        )
    links = genome.genes[genome.genes["source"] != NODE]
    owners = np.zeros(len(links), np.int64)
    source_depths = get_node_depths(genome, owners, links["source"])
    target_depths = get_node_depths(genome, owners, links["target"])
    if not config.recurrent and (source_depths >= target_depths).any():
        raise NeatGymError("A network to start from is recurrent. Set recurrent=True.")


def _create_state_with_quantities(
    genomes: Genomes,
    mean_genome: Genomes,
    quantities: Sequence[range],
    mutator: Mutator,
    seed: int,
) -> EvolutionState:
    """Found a species on `mean_genome`, and one on its variant with `quantities`."""
    variant = mean_genome
    for outputs in quantities:
        variant = add_quantity(variant, outputs, mutator.innovations)
    variant_count = len(genomes) // 2
    plain_count = len(genomes) - variant_count
    genomes = concatenate_genomes([genomes.take(range(plain_count)), *[variant] * variant_count])
    groups = [
        SpeciesOffspring(species_id=0, start=0, count=plain_count),
        SpeciesOffspring(species_id=1, start=plain_count, count=variant_count),
    ]
    mean_genomes = concatenate_genomes([mean_genome, variant])
    state = _create_state(genomes, mean_genomes, groups, mutator=mutator, seed=seed)
    plain_species, variant_species = state.species
    variant_species = replace(variant_species, representative=genomes.take([plain_count]))
    return replace(
        state, species=(plain_species, variant_species), injected_gene_count=len(variant.genes)
    )


def _create_state(
    genomes: Genomes,
    mean_genomes: Genomes,
    groups: list[SpeciesOffspring],
    mutator: Mutator,
    seed: int,
) -> EvolutionState:
    """Found a species on each of `mean_genomes`, and vary the weights of its group in `genomes`."""
    config = mutator.config
    search = create_weight_search(config)
    species_list = []
    varied_groups = []
    with limit_blas_threads():
        for index, group in enumerate(groups):
            species = Species.from_genome(
                mean_genomes.copy_genome(index), index, birth_generation=1
            )
            species = search.initialize_species(species)
            species_list.append(species)
            varied_groups.append(search.vary_weights(genomes, group, species, mutator.rng))
    if not config.biases:
        clear_biases(genomes)
    genomes = limit_links(genomes, config.max_links)
    return EvolutionState(
        seed=seed,
        index=0,
        offspring=Offspring.from_genomes(genomes, varied_groups),
        species=tuple(
            replace(species, representative=genomes.take([species.id])) for species in species_list
        ),
        next_species_id=len(species_list),
        threshold=config.threshold,
        innovations=mutator.innovations,
    )


def _find_min_distance(genomes: Genomes, config: Config) -> float:
    """Return the smallest distance from a genome to an earlier one, ignoring duplicate genomes."""
    min_distance = math.inf
    for index in range(1, len(genomes)):
        distance = compute_distances(
            genomes, np.arange(index), genomes.copy_genome(index), config
        ).min()
        if distance > 0:
            min_distance = min(min_distance, float(distance))
    return min_distance


def _filter_links(genomes: Genomes, can_link: LinkFilter) -> Genomes:
    sources = genomes.genes["source"]
    positions = np.flatnonzero((sources != NODE) & ~can_link(sources, genomes.genes["target"]))
    return remove_genes(genomes, positions) if len(positions) else genomes


def _apply_initial_topology(genomes: Genomes, mutator: Mutator) -> Genomes:
    """Reduce fully linked `genomes`, which all have the same structure, to `initial_topology`."""
    if mutator.config.initial_topology in ("one-input", "one-input-dense"):
        is_kept = _select_single_input(genomes, mutator)
    else:
        if mutator.config.recurrent:
            genomes = mutator.add_self_links(genomes)
        is_kept = _select_random_links(genomes, mutator)
    is_link = genomes.genes["source"] != NODE
    return remove_genes(genomes, np.flatnonzero(~is_kept.ravel() & is_link))


def _select_single_input(genomes: Genomes, mutator: Mutator) -> np.ndarray:
    """Return a (genomes, genes) mask of the links from one random input of each genome."""
    genes = genomes.get_genes(0)
    is_kept = genes["source"] == mutator.rng.integers(genomes.n_inputs, size=(len(genomes), 1))
    if mutator.config.initial_topology == "one-input":
        is_kept &= genes["target"] < genomes.n_inputs + genomes.n_outputs
    return is_kept


def _select_random_links(genomes: Genomes, mutator: Mutator) -> np.ndarray:
    """Return a (genomes, genes) mask of a fraction `initial_links` of the allowed links."""
    config = mutator.config
    genes = genomes.get_genes(0)
    is_allowed = genes["source"] != NODE
    if config.initial_topology == "layered" and config.initial_nodes:
        is_to_output = genes["target"] < genomes.n_inputs + genomes.n_outputs
        is_allowed &= ~(is_to_output & (genes["source"] < genomes.n_inputs))
    allowed_count = int(is_allowed.sum())
    row = np.arange(allowed_count) < round(config.initial_links * allowed_count)
    is_kept = np.zeros((len(genomes), len(genes)), bool)
    is_kept[:, is_allowed] = mutator.rng.permuted(np.tile(row, (len(genomes), 1)), axis=1)
    return is_kept
