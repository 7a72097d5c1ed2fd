"""The state of a `Population`, which its checkpoint stores."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from neat_gym.config import Config
from neat_gym.evolution.generation import EvolutionState
from neat_gym.evolution.records import GenerationRecord
from neat_gym.evolution.validation import validate_evolution_state
from neat_gym.nn.genomes import Genomes
from neat_gym.storage.archive import ArchiveData


@dataclass(frozen=True)
class PartialResults:
    """The results for some of a round's networks, from a `learn` that reached its time limit."""

    key: tuple[int, int, str]
    """The generation index, the round index, and the fitness function's fingerprint."""
    indices: list[int]
    scores: list[float]
    behaviours: list[list[float]] | None


@dataclass(frozen=True, eq=False)
class PopulationState:
    """All that a population needs to continue. The field names are the keys of the file."""

    settings: dict[str, Any]
    generation: EvolutionState
    history: list[GenerationRecord]
    best: Genomes | None
    best_fitness: float
    """Multiplied by `fitness_sign`, so that higher is better."""
    partial_results: PartialResults | None = None

    @property
    def fitness_sign(self) -> int:
        return Config(direction=self.settings.get("direction", "maximize")).fitness_sign

    @property
    def archive(self) -> ArchiveData | None:
        elite_grid = self.generation.elite_grid
        return ArchiveData(elite_grid, fitness_sign=self.fitness_sign) if elite_grid else None

    def check(self, blocks_directory: Path) -> None:
        """Validate each loaded array that a kernel does not check."""
        best_genomes = [self.best] if self.best else []
        validate_evolution_state(self.generation, Config(**self.settings), best_genomes)
