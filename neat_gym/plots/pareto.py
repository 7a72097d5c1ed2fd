"""The scores of pruned networks against their sizes."""

import textwrap
from collections.abc import Sequence
from typing import Protocol

from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from neat_gym.plots.style import BLUE, GREY, ORANGE, PURPLE, add_legend, create_axes

_STYLES = {
    "original": (PURPLE, "s", "Original"),
    "distillation": (BLUE, "o", "Retrained"),
    "evolution": (ORANGE, "^", "Retrained, then evolved"),
}


class Point(Protocol):
    @property
    def links(self) -> int: ...
    @property
    def score(self) -> float: ...
    @property
    def standard_error(self) -> float | None: ...
    @property
    def method(self) -> str: ...


def plot_pareto_front(
    candidates: Sequence[Point],
    front: Sequence[Point],
    selected: Point,
    score_name: str,
    ax: Axes | None,
) -> Axes:
    """Draw all `candidates` with their standard errors, a line through `front`, and `selected`."""
    ax = ax or create_axes()
    ax.step(
        [point.links for point in front],
        [point.score for point in front],
        where="post",
        color=GREY,
        label="Pareto front",
    )
    for method, (colour, marker, label) in _STYLES.items():
        if points := [point for point in candidates if point.method == method]:
            links = [point.links for point in points]
            scores = [point.score for point in points]
            errors = [point.standard_error or 0 for point in points]
            ax.errorbar(links, scores, errors, fmt="none", color=colour, linewidth=1)
            ax.plot(links, scores, marker, color=colour, markersize=5, label=label)
    ax.plot(
        selected.links,
        selected.score,
        "o",
        color="black",
        fillstyle="none",
        markersize=13,
        label="Selected",
    )
    ax.set_xscale("log")
    ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.set_xlabel("Links")
    ax.set_ylabel(textwrap.fill(score_name, 40), parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    add_legend(ax)
    return ax
