"""Colours, axes, legends and image encoding that all figures share."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neat_gym.errors import NeatGymError

BLUE = "#0072b2"
ORANGE = "#d55e00"
GREEN = "#009e73"
PURPLE = "#882255"
GREY = "#7f7f7f"
MAX_POINTS = 600
"""The maximum number of generations in a curve. More are indistinguishable, and slow to draw."""


def create_axes() -> Axes:
    """Create axes on a new figure, whose constrained layout makes room for labels and colorbars."""
    return Figure(figsize=(7, 4.4), dpi=120, layout="constrained").add_subplot()


def prepare_generation_axes(ax: Axes | None, ylabel: str) -> Axes:
    """Style `ax` for a curve over generations, and return it.

    If `ax` is None, create a figure with a fixed layout, which is faster than `create_axes`.
    """
    if ax is None:
        ax = Figure(figsize=(7, 4), dpi=120).add_axes((0.125, 0.12, 0.845, 0.79))
    ax.set(xlabel="Generation", ylabel=ylabel)
    locator = MaxNLocator("auto", integer=True, min_n_ticks=1, steps=[1, 2, 5, 10])
    ax.xaxis.set_major_locator(locator)
    ax.spines[["top", "right"]].set_visible(False)
    ax.margins(x=0)
    return ax


def downsample_rows[Row](rows: Sequence[Row], max_count: int = MAX_POINTS) -> Sequence[Row]:
    """Return at most `max_count` evenly spaced `rows`, including the last."""
    stride = len(rows) // max_count + 1
    return rows[::-stride][::-1]


def add_legend(ax: Axes, handles: Sequence[Artist] | None = None, column_count: int = 6) -> None:
    """Add a legend above `ax`, for `handles` or else for all labelled artists."""
    legend = ax.legend(
        handles=handles,
        loc="lower left",
        bbox_to_anchor=(0, 1.01),
        ncols=column_count,
        frameon=False,
        borderaxespad=0,
        fontsize=8.5,
        columnspacing=1.2,
        handlelength=1.6,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # A label may be a user's text, with dollar signs.


def get_image_format(path: Path) -> str:
    """Return "png", "svg" or "pdf" from the suffix of `path`, or raise `NeatGymError`."""
    image_format = path.suffix.lower().removeprefix(".")
    if image_format not in ("png", "svg", "pdf"):
        raise NeatGymError(f"Cannot draw to {path}: the name must end in .png, .svg or .pdf.")
    return image_format


def get_root_figure(ax: Axes) -> Figure:
    """Return the figure that contains `ax`."""
    figure = ax.get_figure(root=True)
    assert figure is not None
    return figure


def render_figure(ax: Axes, image_format: str = "png") -> bytes:
    """Encode the figure that contains `ax` as an image file."""
    options: dict[str, Any] = {}
    if image_format == "png":
        options["pil_kwargs"] = {"compress_level": 1}  # Favours speed over size.
    buffer = io.BytesIO()
    get_root_figure(ax).savefig(buffer, format=image_format, **options)
    return buffer.getvalue()
