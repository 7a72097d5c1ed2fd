"""The callback that writes an agent's checkpoint, champion and history to its directory."""

from neat_gym.storage.champion import save_champion
from neat_gym.storage.checkpoint import save_checkpoint
from neat_gym.storage.formats import RECIPE
from neat_gym.storage.recipe import encode_recipe
from neat_gym.storage.run_directory import RunDirectory
from neat_gym.training.callbacks.base import Callback, PeriodicTask
from neat_gym.training.guards import warn_if_locked
from neat_gym.training.report import create_recipe
from neat_gym.training.run import Run
from neat_gym.training.signals import defer_signals


class RunDirectoryCallback(Callback):
    """Saves the run periodically, and when training ends for any reason."""

    def __init__(self, run: Run, directory: RunDirectory) -> None:
        self._run = run
        self._directory = directory
        self._tasks = [
            PeriodicTask(self._save_state_if_unlocked, interval=5, max_time_fraction=0.01),
            PeriodicTask(self._save_history_if_unlocked, interval=1, max_time_fraction=0.01),
        ]

    def on_training_start(self) -> None:
        """Write the checkpoint first, so that the directory can always be resumed."""
        run = self._run
        directory = self._directory
        with defer_signals():
            save_checkpoint(directory.checkpoint, run.create_checkpoint())
            if run.demonstrations is not None:
                run.demonstrations.save(directory.demonstrations)
            for position, ancestor in enumerate(run.ancestors, start=1):
                save_champion(directory.get_ancestor_path(position), ancestor)
            for position, name in enumerate(run.config.players, start=1):
                if name in run.opponents:
                    save_champion(directory.get_opponent_path(position), run.opponents[name])
            RECIPE.write(directory.config, encode_recipe(create_recipe(run)))

    def on_generation_end(self) -> None:
        for task in self._tasks:
            task.run_if_due()

    def on_training_end(self) -> None:
        with defer_signals():
            _save_state(self._run, self._directory)
            self._save_history_if_unlocked()  # The checkpoint contains the history too.

    def _save_state_if_unlocked(self) -> None:
        with warn_if_locked():
            _save_state(self._run, self._directory)

    def _save_history_if_unlocked(self) -> None:
        with warn_if_locked():
            self._directory.write_history(self._run.history)


def _save_state(run: Run, directory: RunDirectory) -> None:
    save_checkpoint(directory.checkpoint, run.create_checkpoint())
    if run.usage.timesteps:
        save_champion(directory.champion, run.create_saved_champion())
    if archive := run.create_archive():
        archive.save(directory.archive)
