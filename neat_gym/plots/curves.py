"""Learning curves: fitness and network size over generations, and comparisons of runs."""

import textwrap
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter

from neat_gym.evolution.records import GenerationRecord
from neat_gym.plots.fitness_curves import FitnessCurves
from neat_gym.plots.style import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    add_legend,
    create_axes,
    downsample_rows,
    prepare_generation_axes,
)
from neat_gym.storage.history import HistoryRow

_CAPTION_WIDTH = 90
_LEGEND_WIDTH = 70
"""Both widths are in characters."""
_MIN_POINTS_WITHOUT_MARKERS = 10
_COLOUR_CYCLE_LENGTH = 10
_LINE_STYLES = "-", "--", ":"


def plot_fitness(
    history: Sequence[GenerationRecord],
    ax: Axes | None = None,
    *,
    target: float | None = None,
    is_return: bool = True,
) -> Axes:
    """Plot the best and mean fitness of each generation and, for an agent, the champion's score.

    Args:
        history: The `history` of an agent or a population.
        ax: The axes to draw on; by default, those of a new figure.
        target: A score to mark with a horizontal line.
        is_return: Whether an agent's fitness is the episode return. It selects the axis label.

    Returns:
        The axes.
    """
    agent_rows = [row for row in history if isinstance(row, HistoryRow)]
    curves = FitnessCurves.from_history(history, is_return)
    if ax is None and curves.has_other_opponents:
        ax = create_axes()
    ax = prepare_generation_axes(ax, curves.unit)
    points = curves.points
    marker = _choose_marker(len(points.get("best", ())))
    if "best" in points:
        _draw_population_fitness(ax, points, marker)
    if "learner" in points:
        ax.plot(*points["learner"].T, color=PURPLE, linewidth=1, label="Learner")
    if "training_score" in points:
        x, y = points["training_score"].T
        ax.step(x, y, where="post", color=ORANGE, linestyle="--", label="Champion, training env")
    champion_ax = ax
    if curves.has_other_opponents:
        champion_ax = _add_right_axis(ax, "Champion's score, against other opponents")
    if "validated" in points:
        _draw_champion_score(champion_ax, agent_rows, _choose_marker(len(agent_rows)))
        _mark_learner_champions(champion_ax, agent_rows)
    if limits := curves.compute_limits(target):
        ax.set_ylim(limits)
    if target is not None:
        ax.axhline(target, color="black", linestyle=":", linewidth=1, label="Target")
    if marker:
        ax.margins(x=0.03)
    handles, _ = ax.get_legend_handles_labels()
    if champion_ax is not ax:
        handles += champion_ax.get_legend_handles_labels()[0]
    has_long_labels = bool(agent_rows) and agent_rows[-1].training_score is not None
    add_legend(ax, handles, column_count=4 if has_long_labels else 7)
    return ax


def _add_right_axis(ax: Axes, label: str) -> Axes:
    """Return axes with their own y scale on top of `ax`. Unlike a twin, `ax.clear` removes them."""
    right_ax = ax.inset_axes((0, 0, 1, 1), sharex=ax, facecolor="none")
    right_ax.xaxis.set_visible(False)
    right_ax.spines["top"].set_visible(False)
    right_ax.yaxis.tick_right()
    right_ax.yaxis.set_label_position("right")
    right_ax.set_ylabel(label, color=ORANGE)
    return right_ax


def _choose_marker(point_count: int) -> str:
    return "o" if point_count < _MIN_POINTS_WITHOUT_MARKERS else ""


def _draw_population_fitness(ax: Axes, points: Mapping[str, np.ndarray], marker: str) -> None:
    """Draw the best and mean fitness, and any fitness before tuning."""
    generations, best = points["best"].T
    mean = points["mean"][:, 1]
    std = points["std"][:, 1]
    ax.plot(generations, best, color=BLUE, linewidth=1, marker=marker, label="Best")
    ax.plot(generations, mean, color=GREY, linewidth=1, marker=marker, label="Mean")
    # The band ends at the best fitness, which is below the mean if fitness is minimized.
    lower = np.where(best < mean, np.maximum(mean - std, best), mean - std)
    upper = np.where(best < mean, mean + std, np.minimum(mean + std, best))
    ax.fill_between(generations, lower, upper, color=GREY, alpha=0.2, linewidth=0, label="± 1 sd")
    if "untuned" in points:
        x, y = points["untuned"].T
        ax.plot(x, y, color=GREEN, linewidth=1, marker=marker, label="Best, untuned")


def _draw_champion_score(ax: Axes, history: Sequence[HistoryRow], marker: str) -> None:
    """Draw the validated score with a band of one standard error, and caption its last value."""
    rows = downsample_rows(history)
    generations = [row.generation for row in rows]
    scores = np.array([row.validated for row in rows])
    errors = np.array([row.validated_error or 0 for row in rows])
    ax.step(
        generations,
        scores,
        where="post",
        color=ORANGE,
        linewidth=2,
        marker=marker,
        label="Champion" if history[-1].training_score is None else "Champion, held out",
    )
    lower = scores - errors
    upper = scores + errors
    ax.fill_between(generations, lower, upper, step="post", color=ORANGE, alpha=0.2, linewidth=0)
    ax.annotate(
        textwrap.fill(f"Champion: {history[-1].format_validated()}", _CAPTION_WIDTH),
        xy=(0.99, 0.02),
        xycoords="axes fraction",
        horizontalalignment="right",
        fontsize=8,
        parse_math=False,
        bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 1},
    )


def _mark_learner_champions(ax: Axes, history: Sequence[HistoryRow]) -> None:
    champion_points = [
        (row.generation, row.validated)
        for previous, row in pairwise(history)
        if row.origin == "gradient"
        and (previous.origin, previous.validated) != (row.origin, row.validated)
    ]
    if champion_points:
        x, y = np.transpose(champion_points)
        ax.plot(x, y, "D", color=PURPLE, markersize=5, label="By gradient")


def plot_size(history: Sequence[GenerationRecord], ax: Axes | None = None) -> Axes:
    """Plot the mean numbers of enabled links and hidden nodes in each generation.

    Args:
        history: The `history` of an agent or a population.
        ax: The axes to draw on; by default, those of a new figure.

    Returns:
        The axes.
    """
    ax = prepare_generation_axes(ax, "Mean per genome")
    rows = downsample_rows(history)
    generations = [row.generation for row in rows]
    link_counts = [row.links for row in rows]
    node_counts = [row.hidden_nodes for row in rows]
    marker = _choose_marker(len(rows))
    ax.plot(generations, link_counts, color=BLUE, marker=marker, label="Links")
    ax.plot(
        generations, node_counts, color=ORANGE, marker=marker, label="Hidden nodes", clip_on=False
    )
    ax.set_ylim(bottom=0)
    add_legend(ax)
    return ax


def plot_curves(
    curves: Mapping[str, np.ndarray],
    ax: Axes | None = None,
    *,
    xlabel: str = "Env steps",
    ylabel: str = "Champion's score",
) -> Axes:
    """Plot several runs or variants in one figure.

    Args:
        curves: An array for each label, with rows of (x, y), or of (x, y, lower, upper) to shade
            an interval around y.
        ax: The axes to draw on; by default, those of a new figure.
        xlabel: The label of the x axis.
        ylabel: The label of the y axis.

    Returns:
        The axes.
    """
    ax = ax or create_axes()
    lines = []
    for index, (label, rows) in enumerate(curves.items()):
        x, y, *interval = rows.T
        line_style = _LINE_STYLES[index // _COLOUR_CYCLE_LENGTH % len(_LINE_STYLES)]
        lines += ax.plot(x, y, color=f"C{index}", linestyle=line_style, label=label)
        if interval:
            ax.fill_between(x, *interval, color=f"C{index}", alpha=0.15, linewidth=0)
    ax.set(xlabel=xlabel, ylabel=ylabel)
    ax.xaxis.set_major_formatter(EngFormatter())
    ax.spines[["top", "right"]].set_visible(False)
    entry_width = 6 + max(map(len, curves), default=0)
    add_legend(ax, lines, column_count=max(1, min(4, _LEGEND_WIDTH // entry_width)))
    return ax
