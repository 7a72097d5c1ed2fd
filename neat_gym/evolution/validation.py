"""Validating an `EvolutionState` that was read from a file. Kernels do not check its arrays."""

from collections.abc import Sequence

from neat_gym.config import Config
from neat_gym.errors import NeatGymError
from neat_gym.evolution.breeding import NO_PARENT
from neat_gym.evolution.generation import EvolutionState
from neat_gym.nn.genomes import Genomes, concatenate_genomes
from neat_gym.nn.invariants import check_genomes


def validate_evolution_state(
    state: EvolutionState, config: Config, others: Sequence[Genomes]
) -> None:
    """Raise `NeatGymError` if `state` is inconsistent.

    `others` are single genomes, such as champions, that must have the same inputs and outputs.
    """
    batches = [state.genomes]
    if state.elite_grid:
        batches.append(state.elite_grid.genomes)
    single_genomes = [*others, *(species.representative for species in state.species)]
    for genomes in batches + single_genomes:
        check_genomes(genomes, recurrent=config.recurrent)

    sizes = {(genomes.n_inputs, genomes.n_outputs) for genomes in batches + single_genomes}
    distributions = [species.distribution for species in state.species if species.distribution]
    is_consistent = (
        sizes == {(state.innovations.n_inputs, state.innovations.n_outputs)}
        and all(distribution.is_valid() for distribution in distributions)
        and all(len(genome) == 1 for genome in single_genomes)
        and state.genealogy.is_valid()
        and _has_known_parents(state)
        and (state.elite_grid is None or state.elite_grid.is_valid())
        and (state.novelty_archive is None or state.novelty_archive.ndim == 2)
        and state.innovations.is_consistent(concatenate_genomes(batches))
    )
    if not is_consistent:
        raise NeatGymError("its parts do not fit together.")


def _has_known_parents(state: EvolutionState) -> bool:
    """Return whether each parent index refers to a row of the genealogy, if that has any."""
    return state.genealogy.is_empty or all(
        ((parents >= NO_PARENT) & (parents < len(state.genealogy.living))).all()
        for parents in (state.offspring.fitter_parents, state.offspring.other_parents)
    )
