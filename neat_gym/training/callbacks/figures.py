"""Callbacks that draw the figures of an agent or a population, to files or to a live window."""

from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING

from neat_gym.config import Config
from neat_gym.evolution.records import GenerationRecord
from neat_gym.storage.archive import ArchiveData
from neat_gym.storage.files import write_atomically
from neat_gym.storage.run_directory import RunDirectory
from neat_gym.training.callbacks.base import Callback, PeriodicTask
from neat_gym.training.guards import warn_on_failure

if TYPE_CHECKING:
    from neat_gym.plots.overview import Overview


class FigureFilesCallback(Callback):
    """Writes figures to the run directory: some during training, and all at its end."""

    def __init__(
        self,
        directory: RunDirectory,
        render_figures: Callable[[Collection[str] | None], dict[str, bytes]],
        periodic_names: Collection[str] | None = None,
    ) -> None:
        """Use `render_figures`, which returns the PNG files with some names, or all for None."""
        self._directory = directory
        self._render_figures = render_figures
        self._task = PeriodicTask(
            partial(self.save_figures, periodic_names), interval=10, max_time_fraction=0.025
        )

    def on_generation_end(self) -> None:
        self._task.run_if_due()

    def on_final_results(self) -> None:
        self.save_figures()

    def save_figures(self, names: Collection[str] | None = None) -> None:
        with warn_on_failure("the figures"):
            for name, content in self._render_figures(names).items():
                with warn_on_failure(f"the figure {name}"):
                    write_atomically(self._directory.get_figure_path(name), content)


class LiveFigureCallback(Callback):
    """Redraws the overview figure in a window or a notebook."""

    def __init__(
        self,
        config: Config,
        history: Sequence[GenerationRecord],
        get_archive: Callable[[], ArchiveData | None],
        title: str = "",
        target: float | None = None,
    ) -> None:
        """Draw `history`, which is the list that training appends to."""
        self._config = config
        self._history = history
        self._get_archive = get_archive
        self._title = title
        self._target = target
        self._overview: Overview | None = None
        self._task = PeriodicTask(self._redraw_overview, interval=0.5, max_time_fraction=0.15)

    def on_training_start(self) -> None:
        self._get_overview()  # A Matplotlib backend that cannot start fails before any training.

    def on_generation_end(self) -> None:
        self._task.run_if_due()

    def on_final_results(self) -> None:
        self._redraw_overview()

    def _get_overview(self) -> Overview:
        from neat_gym.plots.overview import Overview

        if self._overview is None:
            self._overview = Overview(self._title, self._target, self._config)
        return self._overview

    def _redraw_overview(self) -> None:
        overview = self._get_overview()
        with warn_on_failure("the live figures"):
            overview.draw(self._history, self._get_archive())
            overview.refresh()
