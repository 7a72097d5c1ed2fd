"""Heat maps of the results of round-robin matches."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neat_gym.plots.style import create_axes

_MAX_ANNOTATED_PLAYERS = 24
_MAX_HORIZONTAL_TICK_LABELS = 8


def plot_progress(
    generations: Sequence[int],
    leads: np.ndarray,
    ax: Axes | None = None,
    *,
    match_count: int | None = None,
    standard_errors: np.ndarray | None = None,
) -> Axes:
    """Plot the margin by which each generation's best genome beats every other generation's.

    Steady progress makes the lower triangle blue. Red cells there show cyclic strategies.

    Args:
        generations: The generation of each row and column.
        leads: The row player's score minus the column player's, as a square matrix.
        ax: The axes to draw on; by default, those of a new figure.
        match_count: The number of matches for each pair, for the title.
        standard_errors: The standard errors of `leads`. The title gives the largest.

    Returns:
        The axes.
    """
    ax = ax or create_axes()
    max_lead = float(abs(leads).max()) or 1.0
    image = ax.imshow(leads, cmap="RdBu", vmin=-max_lead, vmax=max_lead)
    labels = [str(generation) for generation in generations]
    rotation = 90 if len(leads) > _MAX_HORIZONTAL_TICK_LABELS else 0
    ax.set_xticks(range(len(labels)), labels, rotation=rotation)
    ax.set_yticks(range(len(labels)), labels)
    ax.set(xlabel="Against the best of generation", ylabel="The best of generation")
    _set_sample_title(ax, match_count, standard_errors)
    ax.figure.colorbar(image, ax=ax, label="Lead in score")
    return ax


def plot_payoffs(
    names: Sequence[str],
    payoffs: np.ndarray,
    ax: Axes | None = None,
    *,
    unit: str = "Score",
    match_count: int | None = None,
    standard_errors: np.ndarray | None = None,
) -> Axes:
    """Plot a tournament's payoff matrix.

    Args:
        names: The players' names.
        payoffs: The row player's score against the column player, as a square matrix.
        ax: The axes to draw on; by default, those of a new figure.
        unit: The label of the colorbar.
        match_count: The number of matches for each pair, for the title.
        standard_errors: The standard errors of `payoffs`. The title gives the largest.

    Returns:
        The axes.
    """
    if ax is None:
        side = min(14, 3.5 + 0.45 * len(names))
        ax = Figure(figsize=(side + 1, side), dpi=120, layout="constrained").add_subplot()
    image = ax.imshow(payoffs, cmap="viridis")
    ax.set_xticks(range(len(names)), names, rotation=40, ha="right", parse_math=False)
    ax.set_yticks(range(len(names)), names, parse_math=False)
    ax.set(xlabel="Against")
    _set_sample_title(ax, match_count, standard_errors)
    if len(names) <= _MAX_ANNOTATED_PLAYERS:
        light_cell_threshold = payoffs.min() + 0.6 * np.ptp(payoffs)
        for (row, column), payoff in np.ndenumerate(payoffs):
            colour = "black" if payoff > light_cell_threshold else "white"
            ax.text(column, row, f"{payoff:.2f}", ha="center", va="center", color=colour, size=8)
    ax.figure.colorbar(image, ax=ax, label=unit, shrink=0.8)
    return ax


def _set_sample_title(
    ax: Axes, match_count: int | None, standard_errors: np.ndarray | None
) -> None:
    parts = []
    if match_count is not None:
        parts.append(f"Matches for each pair: {match_count:,}")
    if standard_errors is not None and np.isfinite(standard_errors).any():
        parts.append(f"Standard error: at most {np.nanmax(standard_errors):.2g}")
    ax.set_title(". ".join(parts), loc="left", size=10, parse_math=False)
