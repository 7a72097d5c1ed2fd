"""The callback that keeps the report of an agent or a population up to date in its directory."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING

from neat_gym.storage.files import write_atomically
from neat_gym.storage.run_directory import RunDirectory
from neat_gym.training.callbacks.base import Callback, PeriodicTask
from neat_gym.training.guards import warn_on_failure

if TYPE_CHECKING:
    from neat_gym.page.document import Report


class ReportCallback(Callback):
    """Writes the report after the first generation, periodically, and when training ends."""

    def __init__(self, directory: RunDirectory, create_report: Callable[[bool], Report]) -> None:
        """Use `create_report`, whose argument says whether to include the slow parts."""
        self._directory = directory
        self._create_report = create_report
        self._has_started = False
        self._task = PeriodicTask(self._write_report, interval=3, max_time_fraction=0.02)

    def on_generation_end(self) -> None:
        if self._has_started:
            self._task.run_if_due()
        else:
            self._has_started = True
            self._write_report()

    def on_training_end(self) -> None:
        """Update the page, also after Ctrl-C. A failure to write is reported by other saves."""
        if self._has_started:
            with warnings.catch_warnings(action="ignore"):
                self._write_report()

    def on_final_results(self) -> None:
        self._write_report(is_final=True)

    def _write_report(self, is_final: bool = False) -> None:
        with warn_on_failure("the report"):
            write_atomically(self._directory.report, self._create_report(is_final).render_html())
