"""The figure of an `Explanation`: importances, and responses or a map of the policy."""

import math
import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgba
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from neat_gym.plots.style import BLUE

MAX_BARS = 24
MAX_RESPONSES = 6
MAX_ACTIONS = 10
"""With more outputs than this, those that respond most are drawn."""
MAX_LABELLED_CELLS = 100
_COLUMN_COUNT = 3


def plot_explanation(explanation: Any) -> Figure:
    """Return a new figure of `explanation`."""
    bar_height = 1.1 + 0.22 * min(MAX_BARS, len(explanation.importances))
    row_count = math.ceil(min(MAX_RESPONSES, len(explanation.importances)) / _COLUMN_COUNT)
    detail_height = 4.5 if explanation.table else 0.7 + 2.1 * row_count
    figure = Figure(figsize=(8, bar_height + detail_height), dpi=120, layout="constrained")
    grid = figure.add_gridspec(2, height_ratios=[bar_height, detail_height])
    top, bottom = map(figure.add_subfigure, (grid[0], grid[1]))
    _draw_importances(top.add_subplot(), explanation)
    if explanation.table:
        _draw_policy_map(bottom, explanation)
    else:
        _draw_responses(bottom, explanation)
    return figure


def _draw_importances(ax: Axes, explanation: Any) -> None:
    names = list(explanation.importances)[:MAX_BARS]
    losses = [explanation.importances[name] for name in names]
    errors = [explanation.standard_errors[name] or 0 for name in names]
    ax.barh(range(len(names)), losses, xerr=errors, color=BLUE, error_kw={"linewidth": 1})
    ax.set_yticks(range(len(names)), names, parse_math=False, fontsize=9)
    ax.invert_yaxis()
    ax.axvline(0, color="black", linewidth=0.8)
    score_name = explanation.score_name.capitalize()
    label = f"{score_name} lost while held at its mean, over {explanation.measured_on}"
    ax.set_xlabel(textwrap.fill(label, 70), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)


def _draw_responses(figure: SubFigure, explanation: Any) -> None:
    names = list(explanation.importances)[:MAX_RESPONSES]
    responses = [explanation.responses[name] for name in names]
    spreads = np.max([np.ptp(response.actions, axis=0) for response in responses], axis=0)
    columns = np.sort(np.argsort(-spreads, kind="stable")[:MAX_ACTIONS])
    column_count = min(_COLUMN_COUNT, len(names))
    axes = figure.subplots(
        math.ceil(len(names) / column_count), column_count, sharey=True, squeeze=False
    )
    for ax, name, response in zip(axes.flat, names, responses, strict=False):
        lines = ax.plot(response.values, response.actions[:, columns])
        ax.set_xlabel(textwrap.fill(name, 28), parse_math=False)
        ax.spines[["top", "right"]].set_visible(False)
    for ax in axes.flat[len(names) :]:
        ax.set_visible(False)
    figure.supylabel("Mean action, or an option's frequency", fontsize=9)
    _add_legend(figure, lines, [explanation.action_names[column] for column in columns])


def _draw_policy_map(figure: SubFigure, explanation: Any) -> None:
    """Draw the states as a grid: the env's own, or with the first observed value as the column."""
    states = np.array(list(explanation.table))
    names = list(explanation.responses)
    if states.shape[1] == 1:
        state_count = math.prod(explanation.grid_shape or (states.max() + 1,))
        column_count = (
            explanation.grid_shape[1]
            if explanation.grid_shape
            else math.ceil(math.sqrt(max(1, state_count)))
        )
        rows, columns = np.divmod(states[:, 0] - min(0, states.min()), column_count)
        row_labels = None
        axis_labels = f"{names[0]} modulo {column_count}", f"{names[0]} // {column_count}"
    else:
        columns = states[:, 0] - min(0, states[:, 0].min())
        other_values, rows = np.unique(states[:, 1:], axis=0, return_inverse=True)
        row_labels = [", ".join(map(str, values)) for values in other_values]
        axis_labels = names[0], ", ".join(names[1:])
    actions = [
        name
        for name in dict.fromkeys(explanation.action_names)
        if name in explanation.table.values()
    ]
    grid = np.full(explanation.grid_shape or (rows.max() + 1, columns.max() + 1), np.nan)
    grid[rows, columns] = [actions.index(action) for action in explanation.table.values()]
    colours = [to_rgba(f"C{index}", alpha=0.5) for index in range(len(actions))]

    ax = figure.add_subplot()
    ax.imshow(grid, cmap=ListedColormap(colours), vmin=-0.5, vmax=len(actions) - 0.5, aspect="auto")
    ax.set_xlabel(axis_labels[0], parse_math=False)
    ax.set_ylabel(axis_labels[1], parse_math=False)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    if row_labels and len(row_labels) <= MAX_BARS:
        ax.set_yticks(range(len(row_labels)), row_labels, fontsize=7)
    if grid.size <= MAX_LABELLED_CELLS:
        for row, column, action in zip(rows, columns, explanation.table.values(), strict=True):
            text = textwrap.fill(action, 9, max_lines=2)
            ax.text(column, row, text, ha="center", va="center", fontsize=7, parse_math=False)
    _add_legend(figure, [Patch(color=colour) for colour in colours], actions)


def _add_legend(figure: SubFigure, handles: list[Any], labels: list[str]) -> None:
    column_count = max(1, min(5, 80 // (6 + max(map(len, labels)))))
    legend = figure.legend(
        handles, labels, loc="outside lower center", ncols=column_count, frameon=False, fontsize=8
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
