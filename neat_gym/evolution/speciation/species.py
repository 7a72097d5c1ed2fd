"""A species, and the scored population that its members index."""

from dataclasses import dataclass

import numpy as np

from neat_gym.evolution.cma_es import SearchDistribution
from neat_gym.evolution.ranking import Ranking
from neat_gym.nn.genomes import Genomes

NO_SPECIES = -1


@dataclass(frozen=True, eq=False)
class ScoredPopulation:
    """The input of speciation and reproduction.

    Attributes:
        generation_number: Counted from 1.
        fitter_parents: Each genome's fitter parent, by index in the previous generation, or -1.
    """

    generation_number: int
    genomes: Genomes
    fitter_parents: np.ndarray
    ranking: Ranking


@dataclass(frozen=True, eq=False)
class Species:
    """A group of similar genomes, with its stagnation counters and its weight search state.

    Attributes:
        parent_id: The species that its founder's parent was in, or `NO_SPECIES`.
        representative: A copy of its best member.
        members: Indices into the generation that was speciated last, best first.
        best_fitness: The highest fitness that any member has had.
        smoothed_median: An exponential moving average of its members' median fitness.
        best_smoothed_median: The value of `smoothed_median` at its last improvement.
        distribution: With CMA-ES, the distribution that its children's weights are drawn from.
    """

    id: int
    parent_id: int
    birth_generation: int
    representative: Genomes
    members: np.ndarray
    best_fitness: float
    generations_since_improvement: int = 0
    smoothed_median: float = -np.inf
    best_smoothed_median: float = -np.inf
    distribution: SearchDistribution | None = None

    @classmethod
    def from_genome(cls, genome: Genomes, species_id: int, birth_generation: int) -> Species:
        """Return a species with no members and no parent, which `genome` represents."""
        return cls(
            id=species_id,
            parent_id=NO_SPECIES,
            birth_generation=birth_generation,
            representative=genome,
            members=np.arange(0),
            best_fitness=-np.inf,
        )
