"""The directory that a run writes to."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from neat_gym.errors import NeatGymError
from neat_gym.evolution.records import GenerationRecord
from neat_gym.storage.files import (
    ARCHIVE_FILE,
    CHAMPION_FILE,
    NETWORK_FILE,
    PathLike,
    get_file_signature,
    lock_path,
    translate_write_errors,
    write_atomically,
)
from neat_gym.storage.history import format_csv, get_metric_columns

FIGURE_NAMES = (
    "fitness",
    "species",
    "size",
    "network",
    "judges",
    "benchmarks",
    "actions",
    "strategies",
    "shares",
    "payoffs",
    "conglomerate",
    "archive",
    "filters",
)


class RunDirectory:
    """The paths of a run's files, and the lock that keeps two runs from sharing them.

    With `is_new`, it raises `NeatGymError` if `path` already holds any of those files.
    """

    def __init__(self, path: PathLike, is_new: bool) -> None:
        self.path = Path(path).absolute()
        self.config = self.path / "config.toml"
        self.history = self.path / "history.csv"
        self.champion = self.path / CHAMPION_FILE
        self.checkpoint = self.path / "checkpoint.msgpack"
        self.best = self.path / NETWORK_FILE
        self.archive = self.path / ARCHIVE_FILE
        self.report = self.path / "report.html"
        self.demonstrations = self.path / "run-demonstrations.npz"
        self._is_new = is_new
        self._written_row_count = 0
        self._last_written_row: GenerationRecord | None = None
        self._checkpoint_signature = get_file_signature(self.checkpoint)
        if is_new:
            self._check_unused()

    def get_figure_path(self, name: str) -> Path:
        return self.path / f"{name}.png"

    def get_ancestor_path(self, number: int | str) -> Path:
        """Return the path for the copy of the `number`th champion of `start_from`, from 1."""
        return self.path / f"run-ancestor-{number}.json"

    def get_opponent_path(self, number: int | str) -> Path:
        """Return the path for the copy of the `number`th opponent, from 1."""
        return self.path / f"run-opponent-{number}.json"

    def list_ancestor_paths(self) -> list[Path]:
        """Return the existing ancestor files in numerical order."""
        paths = self.path.glob(self.get_ancestor_path("*").name)
        return sorted(paths, key=lambda path: (len(path.name), path))

    @contextmanager
    def lock(self, has_no_progress: Callable[[], bool]) -> Iterator[None]:
        """Keep other processes out. Of two runs that start together, only one succeeds.

        If a new run raises `NeatGymError` while `has_no_progress()`, its files are deleted, so that
        the directory can be used again.
        """
        with lock_path(self.path / ".lock", self.path):
            if self._is_new:
                self._check_unused()
            elif get_file_signature(self.checkpoint) not in (self._checkpoint_signature, None):
                raise NeatGymError(
                    f"Another run has saved to {self.path} since this one read it. Resume it again."
                )
            self._remove_temporary_files()
            try:
                yield
            except NeatGymError:
                if self._is_new and has_no_progress():
                    for path in self._list_run_files():
                        path.unlink(missing_ok=True)
                raise
            finally:
                self._written_row_count = 0
                self._checkpoint_signature = get_file_signature(self.checkpoint)
                if self._checkpoint_signature is not None:
                    self._is_new = False

    def write_history(self, rows: Sequence[GenerationRecord]) -> None:
        """Bring `history.csv` up to date with `rows`, by appending where possible.

        The first call under a lock rewrites the file, since a killed run may have left extra rows.
        """
        written_count = self._written_row_count
        self._written_row_count = 0  # If this write fails, the next one rewrites the file.
        can_append = (
            written_count > 0
            and rows[written_count - 1] is self._last_written_row  # It may have been amended.
            and get_metric_columns([rows[written_count - 1]]) == get_metric_columns(rows[-1:])
        )
        if can_append:
            with translate_write_errors(self.history), self.history.open("ab") as file:
                file.write(format_csv(rows[written_count:], header=False).encode())
        else:
            write_atomically(self.history, format_csv(rows, header=True).encode())
        self._last_written_row = rows[-1] if rows else None
        self._written_row_count = len(rows)

    def _list_run_files(self) -> list[Path]:
        """Return every path that a run may write."""
        return [
            self.checkpoint,
            self.config,
            self.history,
            self.champion,
            self.demonstrations,
            self.report,
            self.best,
            self.archive,
            *map(self.get_figure_path, FIGURE_NAMES),
            *self.list_ancestor_paths(),
            *self.path.glob(self.get_opponent_path("*").name),
        ]

    def _remove_temporary_files(self) -> None:
        """Delete what `write_atomically` left behind in a run that was killed."""
        for path in self._list_run_files():
            for temporary_path in self.path.glob(f".{path.name}.*.part"):
                temporary_path.unlink()

    def _check_unused(self) -> None:
        """Raise `NeatGymError` if a new run would overwrite a file."""
        with translate_write_errors(self.path):
            existing_names = [path.name for path in self._list_run_files() if path.exists()]
        if existing_names:
            raise NeatGymError(
                f"{self.path} already holds a run ({existing_names[0]}). Choose another directory, "
                "or continue that run with `neat-gym resume`, NeatAgent.resume or "
                "Population.resume."
            )
