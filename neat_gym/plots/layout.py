"""A layered graph layout for a network, and the drawing of its nodes and links."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from neat_gym.nn.genomes import INPUT_DEPTH, NODE, Genomes
from neat_gym.plots.style import GREY

MAX_LABELS = 48
MAX_LINKS = 4000
LABEL_BOX = {"facecolor": "white", "edgecolor": "none", "alpha": 0.8, "pad": 0.6}
_MIN_NODE_CLEARANCE = 0.025
"""A link bends if it would pass closer than this to a hidden node, in axes units."""
_CURVE_PARAMETERS = np.linspace(0, 1, 21)[:, None]

type Position = tuple[float, float]


@dataclass(frozen=True, eq=False)
class NetworkLayout:
    """Node positions in the unit square, with the inputs at x = 0 and the outputs at x = 1."""

    genome: Genomes
    positions: dict[int, Position]
    depths: dict[int, float]
    """Both are keyed by node id."""

    @classmethod
    def from_genome(cls, genome: Genomes, input_ids: Sequence[int] | None = None) -> NetworkLayout:
        """Lay out `genome`, with only the inputs `input_ids` unless that is None.

        Hidden nodes are layered by longest path, and ordered by the barycenter of their sources.
        """
        nodes = genome.genes[genome.genes["source"] == NODE]
        depths = dict.fromkeys(range(genome.n_inputs), INPUT_DEPTH)
        depths |= dict(nodes[["innovation", "depth"]].tolist())
        sources_by_target = defaultdict(list)
        for source, target in get_enabled_links(genome)[["source", "target"]].tolist():
            if depths[source] < depths[target]:
                sources_by_target[target].append(source)

        if input_ids is None:
            input_ids = range(genome.n_inputs)
        output_ids = range(genome.n_inputs, genome.n_inputs + genome.n_outputs)
        positions = _arrange_column(input_ids, x=0) | _arrange_column(output_ids, x=1)

        def compute_barycenter(node_id: int) -> float:
            return np.mean([positions[source][1] for source in sources_by_target[node_id]] or 0.5)

        layers = _assign_layers(genome, depths, sources_by_target)
        for layer, node_ids in sorted(layers.items()):
            node_ids.sort(key=compute_barycenter, reverse=True)
            # Layers are staggered, so that a link that skips one does not cross its nodes.
            row_offset = 0.3 if layer % 2 else -0.2
            positions |= _arrange_column(node_ids, layer / (len(layers) + 1), row_offset)
        return cls(genome, positions, depths)

    @cached_property
    def diameters(self) -> dict[int, float]:
        """Each node's diameter in points, which shrinks with the node and layer counts."""
        column_sizes = Counter(x for x, _ in self.positions.values())
        return {
            node_id: max(2, min(16, 200 / max(column_sizes[x], len(column_sizes))))
            for node_id, (x, _) in self.positions.items()
        }

    def prepare_axes(
        self, ax: Axes | None, input_labels: Sequence[str] = (), output_labels: Sequence[str] = ()
    ) -> Axes:
        """Style `ax`, or the axes of a new figure, and label the inputs and outputs."""
        n_inputs = self.genome.n_inputs
        n_outputs = self.genome.n_outputs
        if ax is None:
            visible_input_count = sum(node_id < n_inputs for node_id in self.positions)
            label_count = min(MAX_LABELS, max(visible_input_count, n_outputs))
            height = np.clip(0.17 * label_count, 4, 8)
            ax = Figure(figsize=(8, height), dpi=120, layout="constrained").add_subplot()
        ax.set(xlim=(-0.04, 1.04), ylim=(0, 1), xticks=[], yticks=[])
        ax.spines[:].set_visible(False)
        self._label_column(ax, "left", range(n_inputs), input_labels)
        self._label_column(ax, "right", range(n_inputs, n_inputs + n_outputs), output_labels)
        return ax

    def _label_column(
        self, ax: Axes, side: Literal["left", "right"], node_ids: range, labels: Sequence[str]
    ) -> None:
        """Label at most `MAX_LABELS` of `node_ids`, by index unless `labels` names them all."""
        if len(labels) != len(node_ids):
            labels = [str(index) for index in range(len(node_ids))]
        ticks = [
            (self.positions[node_id][1], label)
            for node_id, label in zip(node_ids, labels, strict=True)
            if node_id in self.positions
        ]
        ticks = ticks[:: math.ceil(len(ticks) / MAX_LABELS) or 1]
        axis = ax.secondary_yaxis(side)
        axis.set_yticks([y for y, _ in ticks], [label for _, label in ticks], parse_math=False)
        axis.tick_params(length=0, labelsize=9 if len(ticks) < 20 else 7)
        axis.spines[:].set_visible(False)

    def is_recurrent_link(self, source: int, target: int) -> bool:
        """Return whether a link between these node ids carries the previous step's value."""
        return self.depths[source] >= self.depths[target]

    def draw_links(self, ax: Axes, links: np.ndarray, colours: object, widths: object) -> None:
        """Draw the link genes `links`. A recurrent link is a dashed arc."""
        endpoints = links[["source", "target"]].tolist()
        paths = [self.compute_path(source, target) for source, target in endpoints]
        line_styles = [
            "dashed" if self.is_recurrent_link(source, target) else "solid"
            for source, target in endpoints
        ]
        lines = LineCollection(
            paths,
            colors=colours,
            linewidths=widths,
            linestyles=line_styles or "solid",
            clip_on=False,
        )
        ax.add_collection(lines, autolim=False)

    def label_links(self, ax: Axes, links: np.ndarray) -> None:
        """Write each weight of `links` on its path, away from other labels and nodes."""
        occupied = list(map(np.array, self.positions.values()))
        for source, target, weight in links[["source", "target", "weight"]].tolist():
            path = self.compute_path(source, target)
            steps = np.linspace(0.2, 0.8, 13) * (len(path) - 1)
            points = np.column_stack(
                [np.interp(steps, np.arange(len(path)), axis) for axis in path.T]
            )
            clearances = np.linalg.norm(points[:, None] - occupied, axis=2).min(axis=1)
            x, y = points[clearances.argmax()]
            occupied.append(np.array([x, y]))
            ax.text(x, y, f"{weight:.2g}", ha="center", va="center", fontsize=7, bbox=LABEL_BOX)

    def draw_nodes(self, ax: Axes, node_ids: Sequence[int], edge_colour: str = GREY) -> None:
        """Draw the nodes `node_ids` as white circles."""
        x, y = np.reshape([self.positions[node_id] for node_id in node_ids], (-1, 2)).T
        diameters = np.array([self.diameters[node_id] for node_id in node_ids])
        ax.scatter(
            x,
            y,
            s=diameters**2,
            c="white",
            edgecolors=edge_colour,
            linewidths=np.minimum(1.2, diameters / 8),
            zorder=3,
            clip_on=False,
        )

    def compute_path(self, source: int, target: int) -> np.ndarray:
        """Return a link's (points, 2) polyline: a loop, a line or a quadratic Bezier curve."""
        start = np.array(self.positions[source])
        end = np.array(self.positions[target])
        t = _CURVE_PARAMETERS
        if source == target:
            angles = 2 * np.pi * t
            radius = self.diameters[source] / 450
            return start + radius * np.hstack([0.6 * np.sin(angles), 1.5 * (1 - np.cos(angles))])
        is_recurrent = self.is_recurrent_link(source, target)
        if not (is_recurrent or self._intersects_node(start, end)):
            return np.array([start, end])
        curvature = 0.3 if is_recurrent else 0.12
        control_point = (start + end) / 2 + curvature * (end - start)[::-1] * (0.5, -1)
        return (1 - t) ** 2 * start + 2 * t * (1 - t) * control_point + t**2 * end

    def _intersects_node(self, start: np.ndarray, end: np.ndarray) -> bool:
        """Return whether the line from `start` to `end` would cross a hidden node."""
        x, y = self._hidden_positions.T
        is_between = (x > start[0]) & (x < end[0])
        line_y = np.interp(x[is_between], [start[0], end[0]], [start[1], end[1]])
        return bool((abs(line_y - y[is_between]) < _MIN_NODE_CLEARANCE).any())

    @cached_property
    def _hidden_positions(self) -> np.ndarray:
        return np.reshape([(x, y) for x, y in self.positions.values() if 0 < x < 1], (-1, 2))


def get_enabled_links(genome: Genomes) -> np.ndarray:
    """Return the genes of the enabled links of `genome`."""
    return genome.genes[(genome.genes["source"] != NODE) & genome.genes["enabled"]]


def _assign_layers(
    genome: Genomes, depths: dict[int, float], sources_by_target: dict[int, list[int]]
) -> dict[int, list[int]]:
    """Return the hidden node ids of each layer. A node is one layer after its deepest source."""
    hidden_ids = [node_id for node_id in depths if node_id >= genome.n_inputs + genome.n_outputs]
    layer_by_node = dict.fromkeys(range(genome.n_inputs), 0)
    layers = defaultdict(list)
    for node_id in sorted(hidden_ids, key=depths.__getitem__):
        source_layers = [layer_by_node[source] for source in sources_by_target[node_id]]
        layer_by_node[node_id] = 1 + max(source_layers, default=0)
        layers[layer_by_node[node_id]].append(node_id)
    return layers


def _arrange_column(
    node_ids: Sequence[int], x: float, row_offset: float = 0.0
) -> dict[int, Position]:
    """Space `node_ids` evenly from top to bottom, shifted up by `row_offset` rows."""
    return {
        node_id: (x, 1 - (row + 0.5 - row_offset) / len(node_ids))
        for row, node_id in enumerate(node_ids)
    }
