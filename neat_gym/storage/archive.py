"""The archive file of MAP-Elites. `neat_gym.Archive` adds access to each elite's network."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.evolution.map_elites import EliteGrid
from neat_gym.nn.invariants import check_genomes
from neat_gym.policy.policy import Policy
from neat_gym.storage.champion import SavedChampion, decode_champion, encode_champion
from neat_gym.storage.checkpoint import load_checkpoint, save_checkpoint
from neat_gym.storage.files import ARCHIVE_FILE, PathLike, resolve_run_file
from neat_gym.storage.formats import ARCHIVE


class ArchiveData:
    """A grid of elites, with what is needed to save and to plot it.

    Args:
        elites: The grid.
        agent: For an agent's archive, a champion with the env, the settings and the policy spec
            that all elites share.
        seed: For an agent's archive, the seed of the first episode that every elite was scored on.
        fitness_sign: The factor from the grid's fitness, of which higher is better, to the user's.

    Attributes:
        shape: The number of cells along each axis.
        coverage: The fraction of the cells that have an elite.
        ranges: The low and the high end of each axis, of shape (dimensions, 2).
    """

    def __init__(
        self,
        elites: EliteGrid,
        agent: SavedChampion | None = None,
        seed: int | None = None,
        fitness_sign: int = 1,
    ) -> None:
        self._grid = elites
        self._agent = agent
        self.seed = seed
        self.fitness_sign = fitness_sign
        self.shape = elites.shape
        self.coverage = elites.coverage
        self.ranges = elites.ranges.copy()

    def __len__(self) -> int:
        return len(self._grid.fitness)

    @classmethod
    def from_data(cls, data: ArchiveData) -> Self:
        """Return an instance of this class with the elites of `data`."""
        return cls(data._grid, data._agent, data.seed, data.fitness_sign)

    @classmethod
    def load(cls, path: PathLike) -> Self:
        """Read an archive.

        Args:
            path: An archive file, or a run directory that has one.

        Returns:
            The archive.

        Raises:
            NeatGymError: If the file is missing, damaged or of another format.
        """
        content = load_checkpoint(resolve_run_file(path, ARCHIVE_FILE), ArchiveContent, ARCHIVE)
        agent = decode_champion(content.agent) if content.agent else None
        return cls(content.elites, agent, content.seed, content.fitness_sign)

    def save(self, path: PathLike) -> None:
        """Write all elites to one file.

        Args:
            path: The file to create or replace.

        Raises:
            NeatGymError: If the file cannot be written.
        """
        agent = encode_champion(self._agent) if self._agent else None
        content = ArchiveContent(self._grid, agent, self.seed, self.fitness_sign)
        save_checkpoint(path, content, ARCHIVE)

    @property
    def fitness(self) -> np.ndarray:
        """The fitness of each cell's elite, or NaN if it has none, in an array of `shape`."""
        fitness = np.full(self.shape, np.nan)
        fitness.flat[self._grid.cell_indices] = self.fitness_sign * self._grid.fitness
        return fitness

    @property
    def qd_score(self) -> float:
        """The sum of the elites' fitness (Pugh et al., 2016).

        To count each elite from a floor, subtract `floor * len(archive)`.
        """
        return self.fitness_sign * float(self._grid.fitness.sum())


@dataclass(frozen=True, eq=False)
class ArchiveContent:
    """The stored fields of an archive. `agent` has the bytes of a champion file."""

    elites: EliteGrid
    agent: bytes | None
    seed: int | None
    fitness_sign: int

    def check(self, blocks_directory: Path) -> None:
        """Raise `NeatGymError` if the elites are invalid, or do not match the agent's spaces."""
        genomes = self.elites.genomes
        check_genomes(genomes, recurrent=True)
        if not self.elites.is_valid() or abs(self.fitness_sign) != 1:
            raise NeatGymError("its parts do not fit together.")
        if self.agent:
            spec = decode_champion(self.agent).policy.spec
            Policy(genomes.copy_genome(0), spec).check_invariants(recurrent=True)
