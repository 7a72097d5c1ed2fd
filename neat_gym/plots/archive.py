"""A MAP-Elites archive as a heat map."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from neat_gym.plots.style import create_axes
from neat_gym.storage.archive import ArchiveData

_COLOUR_FLOOR_PERCENTILE = 5
"""The colour scale starts here, so that a few outliers do not compress it for all other elites."""


def plot_archive(
    archive: ArchiveData, ax: Axes | None = None, *, labels: Sequence[str] = ()
) -> Axes:
    """Plot each cell's fitness over the first two dimensions of the behaviour descriptor.

    Further dimensions are reduced to the best fitness.

    Args:
        archive: An `Archive`.
        ax: The axes to draw on; by default, those of a new figure.
        labels: The names of the two dimensions.

    Returns:
        The axes.
    """
    ax = ax or create_axes()
    is_multidimensional = len(archive.shape) > 1
    x_cell_count = archive.shape[0]
    y_cell_count = archive.shape[1] if is_multidimensional else 1
    sign = archive.fitness_sign
    scores = np.fmax.reduce(sign * archive.fitness.reshape(x_cell_count, y_cell_count, -1), axis=2)
    colour_range = np.sort(sign * np.nanpercentile(scores, [_COLOUR_FLOOR_PERCENTILE, 100]))
    x_low, x_high = archive.ranges[0]
    y_low, y_high = archive.ranges[1] if is_multidimensional else (0, 1)
    image = ax.imshow(
        sign * scores.T,
        origin="lower",
        aspect="auto",
        interpolation="nearest",
        cmap="viridis" if sign > 0 else "viridis_r",
        vmin=colour_range[0],
        vmax=colour_range[1],
        extent=(x_low, x_high, y_low, y_high),
    )
    default_labels = "Behaviour 1", "Behaviour 2"
    axis_labels = [*labels, *default_labels[len(labels) :]]
    ax.set_xlabel(axis_labels[0], parse_math=False)
    ax.set_ylabel(axis_labels[1], parse_math=False)
    ax.yaxis.set_visible(is_multidimensional)
    ax.set_title(f"{len(archive):,} elites fill {archive.coverage:.1%} of the cells", fontsize=10)
    colorbar_axes = ax.inset_axes((1.03, 0, 0.035, 1))
    ax.figure.colorbar(
        image, cax=colorbar_axes, label="Fitness", extend="min" if sign > 0 else "max"
    )
    return ax
