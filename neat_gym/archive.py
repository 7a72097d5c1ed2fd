"""`Archive`: the result of MAP-Elites, as a mapping from grid cells to elites."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neat_gym.errors import NeatGymError
from neat_gym.network import Network
from neat_gym.policy.policy import Policy
from neat_gym.storage.archive import ArchiveData
from neat_gym.storage.champion import SavedChampion

type Cell = tuple[int, ...]


class EmptyCellError(NeatGymError, KeyError):
    """An archive has no elite in the requested cell."""

    __str__ = NeatGymError.__str__  # KeyError's would put the message in quotes.


@dataclass(frozen=True, eq=False)
class Elite:
    """The fittest genome of one cell.

    An agent's elite is accepted wherever a champion is, as in `NeatAgent.load(elite)`.

    Attributes:
        cell: Its index along each axis of the grid.
        behaviour: Its behaviour descriptor.
        fitness: Its fitness.
        network: Its network.
        agent: The env and the settings of an agent's elite, or None for a `Population`'s.
    """

    cell: Cell
    behaviour: tuple[float, ...]
    fitness: float
    network: Network
    agent: SavedChampion | None = field(repr=False)

    def saved_champion(self) -> SavedChampion:
        """Return this elite as a champion of its agent's env.

        Raises:
            NeatGymError: If the elite is from a `Population`, which has no env.
        """
        if self.agent is None:
            raise NeatGymError("This elite is of a Population, and has no env. Use its network.")
        return replace(self.agent, policy=Policy(self.network.genome, self.agent.policy.spec))


class Archive(ArchiveData, Mapping[Cell, Elite]):
    """The elites of MAP-Elites, by grid cell: `archive[12, 30]` is an `Elite`.

    Get one from `agent.archive`, `population.archive` or `Archive.load`. Indexing an empty cell
    raises a `KeyError` that names the nearest occupied one.

    Attributes:
        shape: The number of cells along each axis.
        coverage: The fraction of the cells that have an elite.
        ranges: The low and the high end of each axis, of shape (dimensions, 2).
        seed: For an agent's archive, the seed of the first episode that every elite was scored on.
    """

    def nearest(self, behaviour: ArrayLike) -> Elite:
        """Find the elite with the most similar behaviour.

        Args:
            behaviour: One value for each axis. Distances are relative to the axes' `ranges`.

        Returns:
            The elite at the smallest Euclidean distance.

        Raises:
            NeatGymError: If `behaviour` has the wrong number of values.
        """
        if np.size(behaviour) != len(self.shape):
            raise NeatGymError(f"Give a behaviour of {len(self.shape)} numbers, not {behaviour!r}.")
        with np.errstate(over="ignore"):  # An outlier may be infinitely far away.
            offsets = (self._grid.behaviours - np.ravel(behaviour)) / np.ptp(self.ranges, axis=1)
            squared_distances = (offsets**2).sum(axis=1)
        return self[list(self)[squared_distances.argmin()]]

    def __iter__(self) -> Iterator[Cell]:
        return iter(self._index_by_cell)

    def __getitem__(self, key: Any) -> Elite:
        cell = tuple(np.ravel(key).tolist())
        index = self._index_by_cell.get(cell)
        if index is None:
            raise EmptyCellError(self._describe_empty_cell(cell))
        return Elite(
            cell=cell,
            behaviour=tuple(self._grid.behaviours[index].tolist()),
            fitness=self.fitness_sign * self._grid.fitness.item(index),
            network=Network.from_genome(self._grid.genomes.copy_genome(index)),
            agent=self._agent,
        )

    def __repr__(self) -> str:
        return f"<Archive: {len(self):,} elites in {' by '.join(map(str, self.shape))} cells>"

    @cached_property
    def _index_by_cell(self) -> dict[Cell, int]:
        cells = self._grid.coordinates.astype(int).tolist()
        return {tuple(cell): index for index, cell in enumerate(cells)}

    def _describe_empty_cell(self, cell: tuple[Any, ...]) -> str:
        if len(cell) != len(self.shape) or not all(isinstance(index, int) for index in cell):
            return f"A cell is a tuple of integers, such as {next(iter(self))}, not {cell!r}."
        nearest = min(self, key=lambda other: np.square(np.subtract(other, cell)).sum())
        return f"The cell {cell} has no elite. The nearest that has one is {nearest}."
