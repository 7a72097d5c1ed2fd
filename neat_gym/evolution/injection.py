"""Injecting genomes into a population from outside: the learner's networks, and invaders."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from neat_gym.config import Config
from neat_gym.evolution.breeding import NO_PARENT
from neat_gym.evolution.generation import EvolutionState
from neat_gym.evolution.speciation import Species
from neat_gym.evolution.weights import create_weight_search
from neat_gym.nn.genomes import Genomes, concatenate_genomes

INJECTED_SIGMA_FACTOR = 0.05
"""Scales the initial step sizes of an injected genome's species, since its weights are trained."""

_INVASION_STREAM = 4


def inject_genome(state: EvolutionState, genome: Genomes, config: Config) -> EvolutionState:
    """Return `state` with `genome` in place of the first elite, and in a new species."""
    innovations = state.innovations.copy_and_prune([state.genomes])
    genome = innovations.renumber_genome(genome)
    species = Species.from_genome(genome, state.next_species_id, birth_generation=state.index + 1)
    species = create_weight_search(config).initialize_species(species)
    if species.distribution:
        sigma = INJECTED_SIGMA_FACTOR * species.distribution.sigma
        species = replace(species, distribution=replace(species.distribution, sigma=sigma))
    offspring = replace(
        state.offspring,
        genomes=state.genomes.replace_genomes(np.zeros(1, int), genome),
        fitter_parents=np.append(NO_PARENT, state.offspring.fitter_parents[1:]),
        other_parents=np.append(NO_PARENT, state.offspring.other_parents[1:]),
    )
    return replace(
        state,
        offspring=offspring,
        species=(species, *state.species),
        next_species_id=species.id + 1,
        innovations=innovations,
        injected_gene_count=max(state.injected_gene_count, len(genome.genes)),
    )


def inject_invaders(
    state: EvolutionState, invaders: Sequence[Genomes], fraction: float
) -> EvolutionState:
    """Return `state` with a random `fraction` of its genomes replaced by copies of `invaders`.

    A positive `fraction` gives each invader at least one copy. Elites are replaced last.
    """
    innovations = state.innovations.copy_and_prune([state.genomes])
    size = len(state.genomes)
    elite_count = state.offspring.elite_count
    min_count = len(invaders) if fraction > 0 else 0
    count = min(size, max(round(fraction * size), min_count))
    rng = np.random.default_rng([state.seed, state.index, _INVASION_STREAM])
    child_indices = elite_count + rng.permutation(size - elite_count)
    indices = np.concatenate([child_indices, np.arange(elite_count)])[:count]

    invader_ids = np.zeros(size, int)
    invader_ids[indices] = 1 + np.arange(count) % len(invaders)
    renumbered = concatenate_genomes([innovations.renumber_genome(invader) for invader in invaders])
    offspring = replace(
        state.offspring,
        genomes=state.genomes.replace_genomes(indices, renumbered.take(invader_ids[indices] - 1)),
        fitter_parents=np.where(invader_ids, NO_PARENT, state.offspring.fitter_parents),
        other_parents=np.where(invader_ids, NO_PARENT, state.offspring.other_parents),
        invader_ids=invader_ids,
    )
    return replace(state, offspring=offspring, innovations=innovations)
