"""The callback that writes a population's checkpoint, best network and history to its directory.

A loop of `ask` and `tell` has no observable end. Unsaved generations are therefore saved when the
program exits, or when it resumes the same directory.
"""

import atexit
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from neat_gym.config import Config
from neat_gym.storage.checkpoint import load_checkpoint, save_checkpoint
from neat_gym.storage.files import PathLike, write_atomically
from neat_gym.storage.formats import POPULATION, RECIPE
from neat_gym.storage.network import save_network
from neat_gym.storage.recipe import Recipe, encode_recipe
from neat_gym.storage.run_directory import RunDirectory
from neat_gym.training.callbacks.base import Callback, PeriodicTask
from neat_gym.training.guards import warn_if_locked, warn_on_failure
from neat_gym.training.population_report import create_population_report
from neat_gym.training.population_state import PopulationState
from neat_gym.training.signals import defer_signals

_unsaved_callbacks: dict[Path, PopulationDirectoryCallback] = {}
"""The callbacks whose population is ahead of its checkpoint, by the directory's resolved path."""


class PopulationDirectoryCallback(Callback):
    """Saves a population periodically, and when `learn` ends for any reason."""

    def __init__(self, directory: RunDirectory, get_state: Callable[[], PopulationState]) -> None:
        self._directory = directory
        self._get_state = get_state
        self._task = PeriodicTask(self._save_if_unlocked, interval=2, max_time_fraction=0.02)

    def on_generation_end(self) -> None:
        _unsaved_callbacks[self._directory.path.resolve()] = self
        self._task.run_if_due()

    def on_training_end(self) -> None:
        _save_population(self._directory, self._get_state())

    def save_if_present(self) -> None:
        """Save unless the checkpoint has been deleted, and turn any failure into a warning."""
        if self._directory.checkpoint.exists():
            with warn_on_failure(f"a checkpoint in {self._directory.path}"):
                _save_population(self._directory, self._get_state())
                report = create_population_report(self._get_state(), is_final=False)
                write_atomically(self._directory.report, report.render_html())

    def _save_if_unlocked(self) -> None:
        with warn_if_locked():
            _save_population(self._directory, self._get_state())


def create_population_directory(path: PathLike, state: PopulationState) -> RunDirectory:
    """Create a run directory at `path`, with the checkpoint and the settings of `state`."""
    directory = RunDirectory(path, is_new=True)
    _save_population(directory, state)
    recipe = Recipe(seed=state.generation.seed, config=Config(**state.settings))
    RECIPE.write(directory.config, encode_recipe(recipe))
    return directory


def open_population_directory(path: PathLike) -> tuple[RunDirectory, PopulationState]:
    """Return the run directory at `path` and its state, after saving any unsaved generations."""
    if callback := _unsaved_callbacks.get(Path(path).resolve()):
        callback.save_if_present()
    directory = RunDirectory(path, is_new=False)
    return directory, load_checkpoint(directory.checkpoint, PopulationState, POPULATION)


def _save_population(directory: RunDirectory, state: PopulationState) -> None:
    state = replace(state, history=state.history[: state.generation.index])
    with defer_signals(), directory.lock(lambda: False):
        save_checkpoint(directory.checkpoint, state, POPULATION)
        _unsaved_callbacks.pop(directory.path.resolve(), None)
        if state.best:
            save_network(directory.best, state.best)
        if archive := state.archive:
            archive.save(directory.archive)
        if state.history:
            with warn_on_failure("history.csv"):  # The checkpoint contains the history too.
                directory.write_history(state.history)


@atexit.register
def _save_at_exit() -> None:
    for callback in list(_unsaved_callbacks.values()):
        callback.save_if_present()
