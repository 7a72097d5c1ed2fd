"""Showing figures in a window or a notebook, and the live overview of a run."""

import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
from matplotlib.backends import BackendFilter, backend_registry
from matplotlib.figure import Figure

from neat_gym.config import Config
from neat_gym.evolution.records import GenerationRecord
from neat_gym.plots.archive import plot_archive
from neat_gym.plots.curves import plot_fitness
from neat_gym.plots.species import plot_species
from neat_gym.storage.archive import ArchiveData


class FigureDisplay:
    """A figure of `size` inches, shown in a window or a notebook if either is available."""

    def __init__(self, size: tuple[float, float]) -> None:
        self.figure: Figure = plt.figure(figsize=size, layout="constrained")
        self._notebook_handle: Any = None
        backend = plt.get_backend().lower()
        headless_backends = backend_registry.list_builtin(BackendFilter.NON_INTERACTIVE)
        self._is_inline = "inline" in backend
        self._has_window = not self._is_inline and backend not in headless_backends
        if not self._has_window:
            plt.close(self.figure)  # Otherwise pyplot keeps it, and a notebook shows it twice.

    def show(self) -> None:
        """Show the figure in the notebook, or open a window and block until it is closed."""
        if self._has_window:
            plt.show()
        elif self._is_inline:
            self.refresh()
            _suppress_cell_output(self.figure)

    def refresh(self) -> None:
        """Redraw the window or the notebook cell, without blocking."""
        if self._has_window:
            if plt.fignum_exists(self.figure.number):
                self.figure.show()
                self.figure.canvas.draw()
                self.figure.canvas.flush_events()
        elif self._is_inline:
            from IPython.display import display

            if self._notebook_handle is None:
                self._notebook_handle = display(self.figure, display_id=True)
            else:
                self._notebook_handle.update(self.figure)
        else:
            warnings.warn(
                "There is no display or notebook to show live figures in. Open report.html in the "
                "run directory, or follow the run with `neat-gym watch DIRECTORY`.",
                stacklevel=1,
            )


class Overview(FigureDisplay):
    """A run's fitness, species and any archive, side by side. `target` is drawn as a line."""

    def __init__(self, title: str, target: float | None, config: Config) -> None:
        panel_count = 3 if config.selection == "map-elites" else 2
        super().__init__((4 + 4 * panel_count, 4.2))
        self.figure.suptitle(title, parse_math=False)
        self._axes = self.figure.subplots(1, panel_count)
        self._target = target
        self._is_return = not config.fitness

    def draw(self, history: Sequence[GenerationRecord], archive: ArchiveData | None = None) -> None:
        """Replace the contents of the panels. Call `refresh` or `show` to display them."""
        for ax in self._axes:
            ax.clear()
        plot_fitness(history, self._axes[0], target=self._target, is_return=self._is_return)
        plot_species(history, self._axes[1])
        if archive:
            plot_archive(archive, self._axes[2])


def _suppress_cell_output(figure: Figure) -> None:
    """Keep a notebook from showing `figure` again if it is the value of the current cell."""
    from IPython import get_ipython

    shell = get_ipython()
    if not shell:
        return

    def restore_output() -> None:
        del vars(figure)["_ipython_display_"]
        shell.events.unregister("post_execute", restore_output)

    vars(figure)["_ipython_display_"] = lambda: None
    shell.events.register("post_execute", restore_output)
