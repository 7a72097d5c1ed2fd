"""Diagrams of one network, of a population's conglomerate, and of a crossover."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from neat_gym.evolution.conglomerate import build_conglomerate, cross_uniformly
from neat_gym.nn.genomes import LEAK, NODE, Genomes, concatenate_genomes
from neat_gym.nn.inference import BaseNetwork, BaseNetworks
from neat_gym.plots.layout import LABEL_BOX, MAX_LINKS, NetworkLayout, get_enabled_links
from neat_gym.plots.paths import extract_strongest_paths
from neat_gym.plots.style import (
    BLUE,
    GREY,
    ORANGE,
    add_legend,
    get_image_format,
    get_root_figure,
    render_figure,
)
from neat_gym.storage.files import PathLike, write_atomically

_MAX_UNPRUNED_LINKS = 150
_PRUNED_LINK_COUNT = 70
"""A network with more than `_MAX_UNPRUNED_LINKS` links is drawn with about this many."""
_MAX_LABELLED_LINKS = 24
_MAX_LABELLED_NODES = 12
_FREQUENCY_COLORMAP = LinearSegmentedColormap.from_list("frequency", ["#e8eff6", "#2b8cd0"])


def create_display_layout(network: BaseNetwork) -> NetworkLayout:
    """Lay out `network` or, if it is large, only its strongest paths and their inputs."""
    genome = network.genome
    if len(get_enabled_links(genome)) > _MAX_UNPRUNED_LINKS:
        genome = extract_strongest_paths(genome, _PRUNED_LINK_COUNT)
    elif network.n_inputs <= _MAX_UNPRUNED_LINKS:
        return NetworkLayout.from_genome(genome)
    source_ids = np.unique(get_enabled_links(genome)["source"]).tolist()
    input_ids = [node_id for node_id in source_ids if 0 <= node_id < network.n_inputs]
    return NetworkLayout.from_genome(genome, input_ids)


def plot_network(
    network: BaseNetwork,
    ax: Axes | None = None,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> Axes:
    """Draw a network's enabled links, with each weight's sign as colour and magnitude as width.

    Recurrent links are dashed. A small network shows its weights, biases and activations.
    Of a large one, only the strongest paths are drawn.

    Args:
        network: The `Network` to draw.
        ax: The axes to draw on; by default, those of a new figure.
        inputs: A label for each input; by default, its index.
        outputs: A label for each output; by default, its index.

    Returns:
        The axes.
    """
    layout = create_display_layout(network)
    ax = layout.prepare_axes(ax, inputs, outputs)
    links = get_enabled_links(layout.genome)
    links = links[abs(links["weight"]).argsort()[-MAX_LINKS:]]  # The largest are drawn on top.
    max_magnitude = float(abs(links["weight"]).max(initial=0))
    relative_magnitudes = abs(links["weight"]) / (max_magnitude or 1)
    colours = to_rgba_array([BLUE, ORANGE])[np.where(links["weight"] < 0, 1, 0)]
    colours[:, 3] = 0.25 + 0.7 * relative_magnitudes
    max_width = np.clip(30 / np.sqrt(len(links) + 1), 0.8, 4)
    layout.draw_links(ax, links, colours, max_width * (0.12 + 0.88 * relative_magnitudes))
    layout.draw_nodes(ax, list(layout.positions))
    if layout.genome is network.genome and len(links) <= _MAX_LABELLED_LINKS:
        layout.label_links(ax, links[links["role"] != LEAK])
        _label_nodes(ax, layout, network)

    handles = [
        _create_legend_line("Positive", BLUE),
        _create_legend_line("Negative", ORANGE),
        _create_legend_line(f"Widest: {max_magnitude:.3g}", GREY, max_width),
    ]
    endpoints = links[["source", "target"]].tolist()
    if any(layout.is_recurrent_link(source, target) for source, target in endpoints):
        handles.append(_create_legend_line("Previous step", GREY, line_style="dashed"))
    total_link_count = len(get_enabled_links(network.genome))
    is_pruned = total_link_count > len(links)
    if is_pruned:
        label = f"Strongest paths: {len(links):,} of {total_link_count:,} links"
        handles.append(_create_legend_line(label, "none"))
    add_legend(ax, handles, column_count=2 if is_pruned else 6)
    return ax


def save_or_show_network(
    network: BaseNetwork, path: PathLike | None, *, inputs: Sequence[str], outputs: Sequence[str]
) -> Figure:
    """Write the figure of `plot_network` to `path`, or show it if `path` is None. Return it."""
    ax = plot_network(network, inputs=inputs, outputs=outputs)
    figure = get_root_figure(ax)
    if path is not None:
        write_atomically(path, render_figure(ax, get_image_format(Path(path))))
        return figure
    from neat_gym.plots.overview import FigureDisplay  # It imports pyplot, which is slow.

    # Only a figure that pyplot created can be shown, so the network is drawn again.
    display = FigureDisplay((figure.get_figwidth(), figure.get_figheight()))
    plot_network(network, display.figure.add_subplot(), inputs=inputs, outputs=outputs)
    display.show()
    return display.figure


def plot_conglomerate(
    population: BaseNetworks,
    champion: BaseNetwork,
    ax: Axes | None = None,
    *,
    inputs: Sequence[str] = (),
    outputs: Sequence[str] = (),
) -> Axes:
    """Draw every link in a population, shaded by the fraction of genomes that carry it.

    Args:
        population: The `Networks` of a generation.
        champion: A `Network` to draw on top, in black.
        ax: The axes to draw on; by default, those of a new figure.
        inputs: A label for each input; by default, its index.
        outputs: A label for each output; by default, its index.

    Returns:
        The axes.
    """
    conglomerate = build_conglomerate(concatenate_genomes([population.genomes, champion.genome]))
    layout = NetworkLayout.from_genome(conglomerate)
    ax = layout.prepare_axes(ax, inputs, outputs)
    links = get_enabled_links(conglomerate)
    innovations = np.sort(population.genomes.genes["innovation"])
    run_starts = innovations.searchsorted(links["innovation"], "left")
    run_stops = innovations.searchsorted(links["innovation"], "right")
    carrier_counts = run_stops - run_starts
    order = carrier_counts.argsort()[-MAX_LINKS:]
    colours = _FREQUENCY_COLORMAP(carrier_counts[order] / len(population))
    width = np.clip(30 / np.sqrt(len(links) + 1), 0.8, 5)

    layout.draw_links(ax, links[order], colours, width)
    layout.draw_links(ax, get_enabled_links(champion.genome)[:MAX_LINKS], "black", 0.22 * width)
    layout.draw_nodes(ax, list(layout.positions), edge_colour="#b9cfe2")
    layout.draw_nodes(ax, _get_node_ids(champion.genome), edge_colour="black")
    add_legend(ax, [_create_legend_line("Champion", "black", width=1)])
    ax.figure.colorbar(
        ScalarMappable(Normalize(0, 1), _FREQUENCY_COLORMAP),
        ax=ax,
        location="bottom",
        shrink=0.5,
        aspect=30,
        format=PercentFormatter(1),
        label="Fraction of the population that carries the link",
    )
    return ax


def plot_crossover(
    population: BaseNetworks, first: int, second: int, ax: Axes | None = None, *, seed: int = 0
) -> Axes:
    """Draw two genomes and a child of theirs over the population's conglomerate.

    Args:
        population: The `Networks` of a generation.
        first: The index of the first parent.
        second: The index of the second parent.
        ax: The axes to draw on; by default, those of a new figure.
        seed: The seed of the crossover.

    Returns:
        The axes.
    """
    indices = range(len(population))  # Resolves a negative index, and checks the bounds.
    parents = population.genomes.take([indices[first], indices[second]])
    child = cross_uniformly(parents, np.array([0]), np.array([1]), np.random.default_rng(seed))
    layout = NetworkLayout.from_genome(build_conglomerate(population.genomes))
    ax = layout.prepare_axes(ax)
    links = get_enabled_links(layout.genome)
    in_first = np.isin(links["innovation"], parents.get_genes(0)["innovation"])
    in_second = np.isin(links["innovation"], parents.get_genes(1)["innovation"])
    in_child = np.isin(links["innovation"], child.genes["innovation"])

    handles = []
    for label, mask, colour, width in (
        ("Neither parent", ~in_first & ~in_second, "#e4e4e4", 1),
        ("Both", in_first & in_second, "#a9d8c3", 5),
        ("First", in_first & ~in_second, "#7fc0ea", 5),
        ("Second", ~in_first & in_second, "#f6ae7a", 5),
        ("Child", in_child, "black", 1),
    ):
        layout.draw_links(ax, links[mask], colour, width)
        handles.append(_create_legend_line(label, colour, width))
    layout.draw_nodes(ax, list(layout.positions), edge_colour="#cccccc")
    layout.draw_nodes(ax, _get_node_ids(child), edge_colour="black")
    add_legend(ax, handles)
    return ax


def _label_nodes(ax: Axes, layout: NetworkLayout, network: BaseNetwork) -> None:
    """Write each node's activation, aggregation, bias and time constant below it."""
    if len(network.nodes) > _MAX_LABELLED_NODES:
        return
    for node in network.nodes:
        functions = [
            name for name in (node.activation, node.aggregation) if name not in ("identity", "sum")
        ]
        lines = [" of ".join(functions), f"bias {node.bias:.2g}"]
        if node.time_constant > 1:
            lines.append(f"τ {node.time_constant:.3g}")
        ax.annotate(
            "\n".join(filter(None, lines)),
            layout.positions[node.id],
            xytext=(0, -2 - layout.diameters[node.id] / 2),
            textcoords="offset points",
            ha="center",
            va="top",
            fontsize=7,
            bbox=LABEL_BOX,
        )


def _get_node_ids(genome: Genomes) -> list[int]:
    """Return the ids of the inputs, outputs and hidden nodes of `genome`."""
    genes = genome.genes
    return [*range(genome.n_inputs), *genes["innovation"][genes["source"] == NODE].tolist()]


def _create_legend_line(
    label: str, colour: str, width: float = 2, line_style: Any = "solid"
) -> Line2D:
    return Line2D([], [], color=colour, linewidth=width, linestyle=line_style, label=label)
