"""MAP-Elites (Mouret and Clune, 2015): keep the fittest genome in each cell of a behaviour grid."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from neat_gym.config import MAX_WEIGHT, Config
from neat_gym.errors import NeatGymError
from neat_gym.evolution.breeding import Offspring
from neat_gym.evolution.mutation import Mutator
from neat_gym.evolution.outliers import MAX_MAGNITUDE, find_inliers
from neat_gym.evolution.weights import clear_biases, clip_weights
from neat_gym.nn.genomes import Genomes, concatenate_genomes

DEFAULT_CELL_COUNT = 2500
MAX_CELL_COUNT = 100_000
RANGE_MARGIN = 0.1
"""A range that is too narrow is widened by this fraction beyond the values that it must hold."""
MIN_USED_FRACTION = 0.1
"""An automatic range is fitted again if the inliers span less than this fraction of it."""
MIN_BATCH_VALUE_COUNT = 8
"""Distinct values that a batch needs on an axis for its own quartiles to be used."""
MIN_KEPT_FRACTION = 0.5
MAX_VOLUME_GROWTH = 1.5
"""If new ranges would keep less than that fraction of the elites, the grid grows by this factor."""

FRONTIER_FRACTION = 0.9
"""The fraction of children whose parents are drawn from the elites nearest to an empty cell."""
FRONTIER_NEIGHBOUR_COUNT = 8
MAX_FRONTIER_OFFSPRING = 50
"""An empty cell is taken to be unreachable from an elite that has had this many children."""
LINE_SIGMA = 0.3
"""The standard deviation of a child's step along the line between its parents."""
MIN_ISO_SIGMA = 0.02
MAX_ISO_SIGMA = 0.4
"""Bounds of a child's isotropic noise, relative to the root mean square of its weights."""


@dataclass(frozen=True, eq=False)
class EliteGrid:
    """The elites, ordered by cell. A behaviour outside a range belongs to a boundary cell.

    Attributes:
        behaviours: Shape (elites, dimensions).
        fitness: Shape (elites,).
        offspring_counts: The number of children that each elite has had, of shape (elites,).
        ranges: The low and high end of each axis, of shape (dimensions, 2).
    """

    genomes: Genomes
    behaviours: np.ndarray
    fitness: np.ndarray
    offspring_counts: np.ndarray
    ranges: np.ndarray
    cells_per_axis: int

    @classmethod
    def create_empty(cls, template: Genomes, dimension_count: int, config: Config) -> EliteGrid:
        """Return a grid with no elites, for genomes with the inputs and outputs of `template`."""
        cells_per_axis = config.cells
        if cells_per_axis == "auto":
            cells_per_axis = max(2, round(DEFAULT_CELL_COUNT ** (1 / dimension_count)))
        if cells_per_axis**dimension_count > MAX_CELL_COUNT:
            raise NeatGymError(
                f"A behaviour of {dimension_count} numbers, with cells={cells_per_axis} along "
                f"each axis, exceeds the limit of {MAX_CELL_COUNT:,} cells. Use a behaviour "
                "function that returns two or three numbers, or reduce cells."
            )
        if config.behaviour_ranges == "auto":
            ranges = np.array([(np.inf, -np.inf)] * dimension_count)
        else:
            ranges = np.array(config.behaviour_ranges, float)
        if len(ranges) != dimension_count:
            raise NeatGymError(
                f"behaviour_ranges has {len(ranges)} pairs, but a behaviour has {dimension_count} "
                "numbers. Give a (low, high) pair for each."
            )
        return cls(
            genomes=template.take([]),
            behaviours=np.zeros((0, dimension_count)),
            fitness=np.zeros(0),
            offspring_counts=np.zeros(0),
            ranges=ranges,
            cells_per_axis=cells_per_axis,
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.cells_per_axis,) * len(self.ranges)

    @property
    def coverage(self) -> float:
        """The fraction of the cells that have an elite."""
        return len(self.fitness) / self.cells_per_axis ** len(self.ranges)

    @cached_property
    def coordinates(self) -> np.ndarray:
        """The behaviours in units of cells, of shape (elites, dimensions)."""
        low, high = self.ranges.T
        fractions = (self.behaviours.clip(low, high) - low) / (high - low)
        return (fractions * self.cells_per_axis).clip(0, self.cells_per_axis - 1e-6)

    @cached_property
    def cell_indices(self) -> np.ndarray:
        """Each elite's index in the flattened grid."""
        return np.ravel_multi_index(self.coordinates.T.astype(int), self.shape)

    def is_valid(self) -> bool:
        """Return whether the arrays have consistent shapes and finite values."""
        elite_count = len(self.genomes)
        dimension_count = len(self.ranges)
        max_cells_per_axis = MAX_CELL_COUNT ** (1 / max(1, dimension_count)) + 1e-6
        return (
            self.ranges.shape == (dimension_count, 2)
            and 1 <= self.cells_per_axis <= max_cells_per_axis
            and self.behaviours.shape == (elite_count, dimension_count)
            and self.fitness.shape == self.offspring_counts.shape == (elite_count,)
            and all(
                np.isfinite(values).all()
                for values in (self.coordinates, self.fitness, self.offspring_counts)
            )
        )

    def add_genomes(
        self, genomes: Genomes, behaviours: np.ndarray, fitness: np.ndarray, adapt_ranges: bool
    ) -> EliteGrid:
        """Return a copy in which `genomes` have competed for their cells. An elite wins a tie.

        With `adapt_ranges`, the ranges are refitted first, and the elites change cells to match.
        """
        indices = np.flatnonzero(np.isfinite(behaviours).all(axis=1) & np.isfinite(fitness))
        if not len(indices):
            return self
        candidates = replace(
            self,
            genomes=concatenate_genomes([self.genomes, genomes.take(indices)]),
            behaviours=np.concatenate([self.behaviours, behaviours[indices]]),
            fitness=np.concatenate([self.fitness, fitness[indices]]),
            offspring_counts=np.concatenate([self.offspring_counts, np.zeros(len(indices))]),
        )
        if adapt_ranges:
            ranges = self._fit_ranges(behaviours[indices])
            candidates = candidates._adopt_ranges(ranges, new_count=len(indices))
        order = np.argsort(-candidates.fitness, kind="stable")
        _, first_occurrences = np.unique(candidates.cell_indices[order], return_index=True)
        winners = order[first_occurrences]
        return replace(
            candidates,
            genomes=candidates.genomes.take(winners),
            behaviours=candidates.behaviours[winners],
            fitness=candidates.fitness[winners],
            offspring_counts=candidates.offspring_counts[winners],
        )

    def _adopt_ranges(self, ranges: np.ndarray, new_count: int) -> EliteGrid:
        """Return a copy with `ranges`, or with a step toward them if they merge too many cells.

        They are adopted if they separate most behaviours, or most of the last `new_count`.
        """
        refitted = replace(self, ranges=ranges)
        if not np.isfinite(self.ranges).all():
            return refitted
        occupied_count = len(np.unique(self.cell_indices))
        if (
            len(np.unique(refitted.cell_indices)) >= MIN_KEPT_FRACTION * occupied_count
            or len(np.unique(refitted.cell_indices[-new_count:])) > MIN_KEPT_FRACTION * new_count
        ):
            return refitted
        low, high = self.ranges.T
        max_shift = (high - low) * (MAX_VOLUME_GROWTH ** (1 / len(low)) - 1) / 2
        shifts = (ranges - self.ranges).clip(-max_shift[:, None], max_shift[:, None])
        return replace(self, ranges=self.ranges + shifts)

    def _fit_ranges(self, new_behaviours: np.ndarray) -> np.ndarray:
        axes = zip(self.ranges, self.behaviours.T, new_behaviours.T, strict=True)
        return np.array([_fit_range(*axis) for axis in axes])


def _fit_range(
    value_range: np.ndarray, elite_values: np.ndarray, new_values: np.ndarray
) -> tuple[float, float]:
    """Return the (low, high) of one axis, adjusted to hold every value that is not an outlier.

    Each widening merges cells, and so discards elites. An outlier goes to a boundary cell instead.
    """
    values = np.concatenate([elite_values, new_values])
    is_inlier = find_inliers(values, reference=values)
    # A whole batch that has moved is growth, however many elites remain where it was.
    if len(np.unique(new_values)) >= MIN_BATCH_VALUE_COUNT:
        is_inlier |= find_inliers(values, reference=new_values)
    inliers = values[is_inlier].clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    minimum = inliers.min()
    maximum = inliers.max()
    min_span = 1e-6 * (1 + abs(maximum))
    low, high = value_range
    if max(maximum - minimum, min_span) < MIN_USED_FRACTION * (high - low):
        # The range was set by values that have since turned out to be outliers.
        low = np.inf
        high = -np.inf
    margin = RANGE_MARGIN * max(max(high, maximum) - min(low, minimum), min_span)
    if minimum < low:
        low = minimum - margin
    if maximum > high:
        high = maximum + margin
    return low, high


def breed_elites(grid: EliteGrid, size: int, mutator: Mutator) -> tuple[Offspring, EliteGrid]:
    """Return `size` children of the elites, and `grid` with updated offspring counts.

    The weights come from the Iso+LineDD operator (Vassiliades and Mouret, 2018): a random step
    along the line between the parents, on the genes that they share, plus isotropic noise.
    """
    config = mutator.config
    rng = mutator.rng
    first_parents, second_parents = _select_parents(grid, size, rng)
    children = grid.genomes.take(first_parents)
    weights = children.genes["weight"].astype(float)
    sizes = children.sizes()
    weight_rms = np.sqrt(np.add.reduceat(weights**2, children.starts[:-1]) / sizes)
    relative_sigmas = np.exp(rng.uniform(np.log(MIN_ISO_SIGMA), np.log(MAX_ISO_SIGMA), size))
    iso_sigmas = relative_sigmas * np.maximum(weight_rms, config.weight_scale)
    directions = _compute_weight_differences(children, grid.genomes.take(second_parents))
    weights += rng.normal(0, LINE_SIGMA, size).repeat(sizes) * directions
    weights += iso_sigmas.repeat(sizes) * rng.standard_normal(len(weights))
    children = mutator.mutate(children.with_weights(weights.clip(-MAX_WEIGHT, MAX_WEIGHT)))
    clip_weights(children.genes, config)
    if not config.biases:
        clear_biases(children)
    counts = grid.offspring_counts + np.bincount(first_parents, minlength=len(grid.fitness))
    return Offspring.from_genomes(children), replace(grid, offspring_counts=counts)


def _select_parents(grid: EliteGrid, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return pairs of elite indices, of shape (2, size), mostly from near empty cells.

    Among an empty cell's neighbours, the first parent is likely to be one with few children.
    """
    from scipy.spatial import KDTree  # It is slow to import.

    elite_count = len(grid.fitness)
    parents = rng.integers(elite_count, size=(2, size))
    is_empty = np.ones(grid.shape, bool)
    is_empty.flat[grid.cell_indices] = False
    empty_cells = np.argwhere(is_empty)
    frontier_count = int(FRONTIER_FRACTION * size)
    if not len(empty_cells) or not frontier_count:
        return parents

    cell_centers = rng.choice(empty_cells, frontier_count) + 0.5
    neighbour_count = min(FRONTIER_NEIGHBOUR_COUNT, elite_count)
    _, neighbours = KDTree(grid.coordinates).query(cell_centers, range(1, neighbour_count + 1))
    # The smallest key is a sample with probability proportional to 1 / (1 + offspring count).
    keys = rng.exponential(size=neighbours.shape) * (1 + grid.offspring_counts[neighbours])
    columns = keys.argmin(axis=1), rng.integers(neighbour_count, size=frontier_count)
    frontier_parents = neighbours[np.arange(frontier_count), columns]
    is_reachable = grid.offspring_counts[frontier_parents[0]] < MAX_FRONTIER_OFFSPRING
    np.copyto(parents[:, :frontier_count], frontier_parents, where=is_reachable)
    return parents


def _compute_weight_differences(genomes: Genomes, others: Genomes) -> np.ndarray:
    """Return, for each gene of `genomes`, its match's weight in `others` minus its own, or 0."""
    keys = _compute_gene_keys(genomes)
    other_keys = _compute_gene_keys(others)
    positions = other_keys[:-1].searchsorted(keys)
    differences = others.genes["weight"][positions] - genomes.genes["weight"]
    return np.where(other_keys[positions] == keys, differences, 0)


def _compute_gene_keys(genomes: Genomes) -> np.ndarray:
    """Return ascending keys that have the genome's index in the high bits, above the id."""
    return (np.arange(len(genomes)) << 32).repeat(genomes.sizes()) + genomes.genes["innovation"]
