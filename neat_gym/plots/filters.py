"""The spatial attention maps of a network's convolutional filters."""

import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neat_gym.plots.style import ORANGE

_SUBPLOT_COLUMNS = 8


def plot_filters(frame: np.ndarray, attention: np.ndarray) -> Axes:
    """Draw each filter's attention map over an observation, and return the first axes.

    Args:
        frame: A greyscale image of shape (height, width).
        attention: The spatial softmax of each filter, of shape (height, width, filters).
    """
    height, width = frame.shape
    subplot_rows = math.ceil(attention.shape[2] / _SUBPLOT_COLUMNS)
    figure_height = 0.5 + subplot_rows * (0.25 + 1.15 * min(3, height / width))
    figure = Figure(figsize=(10, figure_height), dpi=110, layout="constrained")
    figure.suptitle(
        "Attention map of each filter. The cross is the position that it outputs.", fontsize=10
    )
    for filter_index, weights in enumerate(np.moveaxis(attention, 2, 0)):
        ax = figure.add_subplot(
            subplot_rows, _SUBPLOT_COLUMNS, 1 + filter_index, xticks=[], yticks=[]
        )
        ax.imshow(frame, "Greys", vmax=frame.min() + 1.5 * (np.ptp(frame) or 1))
        opacity = 0.8 * (weights / weights.max()).clip(0, 1)
        ax.imshow(np.ones_like(weights), "winter_r", vmin=0, vmax=1, alpha=opacity)
        row_indices, column_indices = np.indices(weights.shape)
        mean_x = (weights * column_indices).sum()
        mean_y = (weights * row_indices).sum()
        ax.plot(mean_x, mean_y, "+", color=ORANGE, markersize=9, markeredgewidth=2)
        ax.set_title(str(filter_index), fontsize=8, pad=2)
    return figure.axes[0]
