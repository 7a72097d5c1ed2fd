"""The size of an automatic population, and its target number of species."""

import math

from neat_gym.config import Config
from neat_gym.nn.genomes import Genomes

MAX_POPULATION_SIZE = 512
MAX_SPECIES_TARGET = 8


def compute_initial_size(n_inputs: int, n_outputs: int) -> int:
    """Return the initial size of an automatic population: one elite, plus mirrored pairs.

    As in CMA-ES, it grows with the logarithm of the number of weights.
    """
    return 1 + 2 * round(3 + 1.5 * math.log((n_inputs + 1) * n_outputs))


def compute_growth_factor(size: int, genomes: Genomes) -> float:
    """Return the ratio of `size` to the initial size for such `genomes`, and at least 1."""
    return max(1.0, size / compute_initial_size(genomes.n_inputs, genomes.n_outputs))


def compute_species_target(config: Config, size: int, genomes: Genomes) -> int | None:
    """Return how many species a population of `size` should have, or None for a fixed threshold."""
    if config.species_target == "off":
        return None
    if config.species_target == "auto":
        doubling_count = math.log2(compute_growth_factor(size, genomes))
        return min(MAX_SPECIES_TARGET, 1 + int(1.6 * doubling_count))
    return min(config.species_target, size)
