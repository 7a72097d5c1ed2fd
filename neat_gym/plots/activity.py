"""A video panel that shows a network's activations while it acts."""

from collections.abc import Sequence

import matplotlib as mpl
import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageDraw

from neat_gym.nn.inference import BaseNetwork
from neat_gym.plots.networks import create_display_layout, plot_network

_SIZE_INCHES = 7.2, 4.8
_DPI = 100
_POINTS_PER_INCH = 72


class ActivityPanel:
    """A diagram of `network`, with the node labels `inputs` and `outputs`.

    Matplotlib renders it once. Each frame only fills in the nodes, which is much faster.
    """

    def __init__(self, network: BaseNetwork, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        canvas = FigureCanvasAgg(Figure(figsize=_SIZE_INCHES, dpi=_DPI, layout="constrained"))
        ax = plot_network(network, canvas.figure.add_subplot(), inputs=inputs, outputs=outputs)
        canvas.draw()
        self._background = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")

        layout = create_display_layout(network)
        visible_ids = sorted(layout.positions)
        ids_by_slot = [*range(network.n_inputs), *(node.id for node in network.nodes)]
        self._slots = np.searchsorted(ids_by_slot, visible_ids)
        centres = ax.transData.transform([layout.positions[node_id] for node_id in visible_ids])
        centres[:, 1] = self._background.height - centres[:, 1]  # Pillow's y axis points down.
        diameters = np.array([[layout.diameters[node_id]] for node_id in visible_ids])
        radii = diameters * _DPI / (2 * _POINTS_PER_INCH)
        self._bounding_boxes = np.hstack([centres - radii, centres + radii]).tolist()

    def attach_to_frame(self, frame: Image.Image, values: np.ndarray) -> Image.Image:
        """Return `frame` with the panel on its right.

        `values` are the activations by slot. Positive ones are drawn blue, and negative ones red.
        """
        panel = self._background.copy()
        canvas = ImageDraw.Draw(panel)
        colours = mpl.colormaps["RdBu"](0.5 + 0.45 * np.tanh(values[self._slots]), bytes=True)
        for box, rgba in zip(self._bounding_boxes, colours.tolist(), strict=True):
            canvas.ellipse(box, fill=tuple(rgba[:3]), outline="grey")
        height = max(frame.height, panel.height)
        combined = Image.new("RGB", (frame.width + panel.width, height), "white")
        combined.paste(frame, (0, (height - frame.height) // 2))
        combined.paste(panel, (frame.width, (height - panel.height) // 2))
        return combined
