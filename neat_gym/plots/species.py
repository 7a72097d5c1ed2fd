"""The speciation plot: species' sizes, births and extinctions over the generations."""

import colorsys
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection

from neat_gym.evolution.records import GenerationRecord
from neat_gym.plots.style import add_legend, downsample_rows, prepare_generation_axes

_GOLDEN_RATIO_CONJUGATE = 0.618033988749895
_MIN_LABELLED_AREA_FRACTION = 0.015
_MIN_LABEL_DISTANCE = 0.05
"""As a fraction of the axes' width or height."""


class _Rectangle(NamedTuple):
    """The area of one species in one row of the history, in data coordinates."""

    left: float
    right: float
    bottom: int
    top: int

    @property
    def height(self) -> int:
        return self.top - self.bottom

    @property
    def centre_y(self) -> float:
        return (self.bottom + self.top) / 2


type _Bands = dict[int, list[_Rectangle]]
"""Each species' rectangles from left to right, by species id."""


def get_species_colour(species_id: int) -> tuple[float, float, float]:
    """Return an RGB colour that depends only on `species_id`, and contrasts with nearby ids."""
    hue = (0.57 + species_id * _GOLDEN_RATIO_CONJUGATE) % 1
    lightness = 0.55 + 0.08 * (species_id % 3)
    return colorsys.hls_to_rgb(hue, lightness, 0.55)


def plot_species(history: Sequence[GenerationRecord], ax: Axes | None = None) -> Axes:
    """Plot the size of each species as a stacked band, with the oldest at the bottom.

    Large species are labelled with their ids. Markers show births and extinctions.

    Args:
        history: The `history` of an agent or a population.
        ax: The axes to draw on; by default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_generation_axes(ax, "Genomes, by species")
    rows = downsample_rows(history)
    x_min = history[0].generation - 0.5 if history else 0.5
    x_max = history[-1].generation + 0.5 if history else x_min
    bands = _stack_species(rows, x_min)
    polygons = PolyCollection(
        [_compute_outline(band) for band in bands.values()],
        facecolors=[get_species_colour(species_id) for species_id in bands],
        edgecolors="face",
        linewidths=0.3,
    )
    ax.add_collection(polygons)
    max_population = max((row.population for row in rows), default=1)
    ax.set(xlim=(x_min, max(x_max, x_min + 1)), ylim=(0, max_population))
    _mark_events(ax, rows, bands)
    _label_species(ax, bands, total_area=max_population * len(rows))
    return ax


def _stack_species(rows: Sequence[GenerationRecord], x_min: float) -> _Bands:
    bands = defaultdict(list)
    left = x_min
    for row in rows:
        right = row.generation + 0.5
        bottom = 0
        for species in sorted(row.species, key=lambda species: species.id):
            bands[species.id].append(_Rectangle(left, right, bottom, bottom + species.size))
            bottom += species.size
        left = right
    return bands


def _compute_outline(band: list[_Rectangle]) -> list[tuple[float, int]]:
    """Return the vertices of the polygon around `band`, counterclockwise."""
    lower_edge = [(x, area.bottom) for area in band for x in (area.left, area.right)]
    upper_edge = [(x, area.top) for area in band for x in (area.left, area.right)]
    return lower_edge + upper_edge[::-1]


def _label_species(ax: Axes, bands: _Bands, total_area: int) -> None:
    """Label each large species, largest first, where it is thickest and no other label is near."""
    areas = {species_id: sum(area.height for area in band) for species_id, band in bands.items()}
    min_distances = _MIN_LABEL_DISTANCE * np.ptp([ax.get_xlim(), ax.get_ylim()], axis=1)
    label_positions: list[np.ndarray] = []
    for species_id in sorted(bands, key=areas.__getitem__, reverse=True):
        if areas[species_id] <= _MIN_LABELLED_AREA_FRACTION * total_area:
            return
        for rectangle in _rank_label_candidates(bands[species_id]):
            position = np.array([(rectangle.left + rectangle.right) / 2, rectangle.centre_y])
            if all((abs(position - other) > min_distances).any() for other in label_positions):
                label_positions.append(position)
                ax.text(position[0], position[1], str(species_id), ha="center", va="center", size=8)
                break


def _rank_label_candidates(band: list[_Rectangle]) -> list[_Rectangle]:
    """Return the central half of `band`, sorted by descending height."""
    middle_index = len(band) // 2
    indices = sorted(range(len(band)), key=lambda index: abs(index - middle_index))
    central_half = [band[index] for index in indices[: middle_index + 1]]
    return sorted(central_half, key=lambda rectangle: -rectangle.height)


def _mark_events(ax: Axes, rows: Sequence[GenerationRecord], bands: _Bands) -> None:
    """Mark births, with a line from the parent species, and extinctions."""
    parent_ids = {species.id: species.parent for row in rows for species in row.species}
    centres: dict[tuple[int | None, float], float] = {
        (species_id, rectangle.left): rectangle.centre_y
        for species_id, band in bands.items()
        for rectangle in band
    }
    births = []
    parent_lines = []
    extinctions = []
    for species_id, band in bands.items():
        first = band[0]
        last = band[-1]
        if first.left > ax.get_xlim()[0]:
            births.append((first.left, first.centre_y))
            parent_y = centres.get((parent_ids[species_id], first.left))
            if parent_y is not None:
                parent_lines.append([(first.left, parent_y), births[-1]])
        if last.right < rows[-1].generation:
            extinctions.append((last.right, last.centre_y))

    marker_size = min(5.0, 22 / (1 + len(births)) ** 0.5)  # So that many do not hide the bands.
    ax.add_collection(
        LineCollection(parent_lines, colors="black", linewidths=marker_size / 8, alpha=0.6)
    )
    for points, style in ((births, "ko"), (extinctions, "kx")):
        x, y = np.reshape(points, (-1, 2)).T
        ax.plot(x, y, style, markersize=marker_size, markeredgewidth=marker_size / 5)
    handles = []
    for label, style in (("Born", "ko"), ("Split from", "k-"), ("Extinct", "kx")):
        handles += ax.plot([], [], style, label=label, markersize=5, linewidth=0.7)
    add_legend(ax, handles)
