"""The genealogy: the last scored generation, and its lines of descent."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from neat_gym.evolution.breeding import Offspring
from neat_gym.evolution.speciation import NO_SPECIES, ScoredPopulation, Species
from neat_gym.nn.genomes import Genomes

# The columns of a genealogy's tables.
ID = 0
FITTER_PARENT = 1
OTHER_PARENT = 2
BIRTH_GENERATION = 3
SPECIES = 4
HIDDEN_NODES = 5
LINKS = 6
SCORE = 7
INVADER = 8
COLUMN_COUNT = 9

NO_ID = -1
MIN_PRUNE_THRESHOLD = 500

_UNKNOWN_ROW = np.array([[NO_ID] * INVADER + [0]], float)
"""Stands for a parent that is not in the genealogy."""


@dataclass(frozen=True)
class Individual:
    """One genome's entry in a census or an ancestry.

    Attributes:
        id: A number that is unique in the run. An elite keeps its id between generations.
        parents: The parents' ids, the fitter one first. An initial genome has none.
        born: The first generation that it was in.
        species: Its species' id, or None for a champion that was never in the population.
        hidden_nodes: The number of hidden nodes.
        links: The number of enabled links.
        fitness: Its latest score, or NaN for a champion that was never in the population.
        stock: The invader that it descends from, counted from 1, or 0.
    """

    id: int
    parents: tuple[int, ...]
    born: int
    species: int | None
    hidden_nodes: int
    links: int
    fitness: float
    stock: int

    @classmethod
    def from_row(cls, row: np.ndarray) -> Individual:
        """Convert a row of a genealogy's table."""
        parent_ids = dict.fromkeys([int(row[FITTER_PARENT]), int(row[OTHER_PARENT])])
        return cls(
            id=int(row[ID]),
            parents=tuple(parent_id for parent_id in parent_ids if parent_id >= 0),
            born=int(row[BIRTH_GENERATION]),
            species=int(row[SPECIES]) if row[SPECIES] >= 0 else None,
            hidden_nodes=int(row[HIDDEN_NODES]),
            links=int(row[LINKS]),
            fitness=float(row[SCORE]),
            stock=int(row[INVADER]),
        )


@dataclass(frozen=True, eq=False)
class Genealogy:
    """Tables of individuals. It traces only fitter parents, and prunes extinct lineages.

    Attributes:
        living: The last scored generation, of shape (genomes, `COLUMN_COUNT`).
        ancestors: Earlier parents and champions, with the same columns.
        prune_threshold: The number of `ancestors` above which they are pruned.
    """

    living: np.ndarray
    ancestors: np.ndarray
    next_id: int = 0
    champion_id: int = NO_ID
    prune_threshold: int = MIN_PRUNE_THRESHOLD

    @classmethod
    def create_empty(cls) -> Genealogy:
        """Return a genealogy in which no generation has been recorded."""
        return cls(np.zeros((0, COLUMN_COUNT)), np.zeros((0, COLUMN_COUNT)))

    @property
    def is_empty(self) -> bool:
        return not len(self.living)

    def is_valid(self) -> bool:
        """Return whether both tables have the expected columns."""
        return self.living.shape[1:] == self.ancestors.shape[1:] == (COLUMN_COUNT,)

    def get_invader_ids(self, offspring: Offspring) -> np.ndarray:
        """Return the invader that each of `offspring` descends from, counted from 1, or 0."""
        inherited_ids = self._get_parent_rows(offspring.fitter_parents)[:, INVADER].astype(int)
        if offspring.invader_ids is None:
            return inherited_ids
        return np.maximum(inherited_ids, offspring.invader_ids)

    def append_generation(
        self,
        offspring: Offspring,
        population: ScoredPopulation,
        scores: np.ndarray,
        species_list: Sequence[Species],
    ) -> Genealogy:
        """Return a copy in which `offspring`, now scored and speciated, are the living."""
        genomes = population.genomes
        parent_rows = self._get_parent_rows(offspring.fitter_parents)
        rows = np.empty_like(parent_rows)
        rows[:, ID] = self.next_id + np.arange(len(rows))
        rows[:, BIRTH_GENERATION] = population.generation_number
        rows[:, FITTER_PARENT] = parent_rows[:, ID]
        rows[:, OTHER_PARENT] = self._get_parent_rows(offspring.other_parents)[:, ID]
        elite_indices = np.flatnonzero(parent_rows[: offspring.elite_count, ID] >= 0)
        rows[elite_indices] = parent_rows[elite_indices]
        for species in species_list:
            rows[species.members, SPECIES] = species.id
        node_counts = genomes.count_nodes()
        enabled_counts = np.add.reduceat(genomes.genes["enabled"], genomes.starts[:-1])
        rows[:, HIDDEN_NODES] = node_counts - genomes.n_outputs
        rows[:, LINKS] = enabled_counts - node_counts
        rows[:, SCORE] = scores
        rows[:, INVADER] = self.get_invader_ids(offspring)

        is_ancestor = self.living[:, ID] == self.champion_id
        is_ancestor[offspring.fitter_parents[parent_rows[:, ID] >= 0]] = True
        ancestors = np.concatenate([self.ancestors, self.living[is_ancestor]])
        updated = replace(self, living=rows, ancestors=ancestors, next_id=self.next_id + len(rows))
        return updated.prune_ancestors() if len(ancestors) > self.prune_threshold else updated

    def record_champion(
        self, champion: Genomes, scored: Genomes, parent_index: int | None, birth_generation: int
    ) -> Genealogy:
        """Return a copy with a new champion, or this genealogy if it is still empty.

        Args:
            champion: The champion's genome. If it is one of `scored`, it takes that one's id.
            scored: The genomes of the living, as they were scored.
            parent_index: The index among the living of the champion's parent, if it is none of
                `scored`. With None, it is a child of the previous champion.
            birth_generation: The generation in which the champion was created.
        """
        if self.is_empty:
            return self
        if parent_index is None:
            parent_id = self.champion_id
            invader_id = 0
        else:
            index = _find_genome(scored, champion)
            if index is not None:
                return replace(self, champion_id=int(self.living[index, ID]))
            parent_id, invader_id = self.living[parent_index, [ID, INVADER]]
        row = np.empty((1, COLUMN_COUNT))
        row[0, ID] = self.next_id
        row[0, FITTER_PARENT] = parent_id
        row[0, OTHER_PARENT] = NO_ID
        row[0, BIRTH_GENERATION] = birth_generation
        row[0, SPECIES] = NO_SPECIES
        row[0, [HIDDEN_NODES, LINKS]] = champion.complexity()
        row[0, SCORE] = np.nan
        row[0, INVADER] = invader_id
        ancestors = np.concatenate([self.ancestors, row])
        return replace(
            self, ancestors=ancestors, next_id=self.next_id + 1, champion_id=self.next_id
        )

    def prune_ancestors(self) -> Genealogy:
        """Return a copy with only the ancestors of `living` and of the champion."""
        parent_ids = np.unique(self.living[:, FITTER_PARENT]).tolist()
        indices = _trace_lineages(self.ancestors, [self.champion_id, *parent_ids])
        return replace(
            self,
            ancestors=self.ancestors[sorted(indices)],
            prune_threshold=max(MIN_PRUNE_THRESHOLD, 2 * len(indices)),
        )

    def get_census(self) -> list[Individual]:
        """Return the individuals of the last scored generation."""
        return [Individual.from_row(row) for row in self.living]

    def get_ancestry(self) -> list[Individual]:
        """Return the champion's lineage, from an initial genome to the champion."""
        table = np.concatenate([self.ancestors, self.living])
        indices = _trace_lineages(table, [self.champion_id])
        return [Individual.from_row(table[index]) for index in reversed(indices)]

    def _get_parent_rows(self, indices: np.ndarray) -> np.ndarray:
        """Return the rows of the living at `indices`, where `NO_PARENT` reads `_UNKNOWN_ROW`."""
        if self.is_empty:
            return _UNKNOWN_ROW.repeat(len(indices), axis=0)
        return np.concatenate([self.living, _UNKNOWN_ROW])[indices]


def _find_genome(genomes: Genomes, genome: Genomes) -> int | None:
    """Return the index of the first of `genomes` that has the weights of `genome`, or None."""
    weights = genome.genes["weight"]
    last_weights = genomes.genes["weight"][genomes.starts[1:] - 1]
    for index in np.flatnonzero(last_weights == weights[-1]).tolist():
        if np.array_equal(genomes.get_genes(index)["weight"], weights):
            return index
    return None


def _trace_lineages(table: np.ndarray, ids: Sequence[float]) -> list[int]:
    """Return the row indices of `ids` and of their chains of fitter parents, children first.

    An elite has a row for each of its generations, of which the last is used.
    """
    index_by_id = {row_id: index for index, row_id in enumerate(table[:, ID].tolist())}
    indices = []
    for individual_id in ids:
        while individual_id in index_by_id:
            indices.append(index_by_id.pop(individual_id))
            individual_id = table.item(indices[-1], FITTER_PARENT)
    return indices
