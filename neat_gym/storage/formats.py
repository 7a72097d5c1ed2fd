"""Every file format: its size limit, and the migrations that bring an old file up to date."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from neat_gym.errors import NeatGymError, read_file
from neat_gym.storage.files import PathLike, write_atomically
from neat_gym.storage.migrations import version_2, version_3, version_4, version_5, version_6
from neat_gym.storage.schemas.shared import Header


@dataclass(frozen=True)
class FileFormat:
    """A versioned file format.

    Attributes:
        name: What error messages call such a file.
        migrations: The first converts the raw data of version 1 to version 2 in place, and so on.
        format_id: The value of the file's key `format`, if it has one.
        loader: The public function that opens it, which is suggested if another one is tried.
    """

    name: str
    max_megabytes: int
    migrations: Sequence[Callable[[Any], None]] = ()
    format_id: str = ""
    loader: str = ""

    @property
    def version(self) -> int:
        return 1 + len(self.migrations)

    def check_header(self, header: Header) -> None:
        """Raise `NeatGymError` unless `header` has this format and a readable version."""
        if header.format != self.format_id:
            message = f"its format is {header.format!r}, not {self.format_id!r}."
            if header.format in _LOADERS:
                message += f" Open it with {_LOADERS[header.format]}."
            raise NeatGymError(message)
        self.check_version(header.format_version)

    def check_version(self, version: Any) -> None:
        """Raise `NeatGymError` unless `version` is the current one or an earlier one."""
        if version not in range(1, self.version + 1):
            raise NeatGymError(
                f"it has format version {version!r}, and this neat_gym reads up to version "
                f"{self.version}. Upgrade neat_gym to open it."
            )

    def migrate(self, content: Any, version: Any) -> Any:
        """Convert the raw `content` from `version` to the current version in place. Return it."""
        self.check_version(version)
        try:
            for migration in self.migrations[int(version) - 1 :]:
                migration(content)
        except (LookupError, TypeError, AttributeError) as error:
            raise NeatGymError(f"it does not follow format version {version} ({error}).") from error
        return content

    def read(self, path: PathLike) -> AbstractContextManager[bytes]:
        """Return a context that yields the file's bytes, and names `path` in any parsing error."""
        return read_file(path, self.name, self.max_megabytes)

    def write(self, path: PathLike, content: bytes) -> None:
        """Write `content` atomically, unless it is too large to be read back."""
        if len(content) > self.max_megabytes << 20:
            raise NeatGymError(
                f"Cannot write {path}: a {self.name} holds at most {self.max_megabytes:,} MB, "
                f"and this one needs {len(content) >> 20:,}. Use a smaller network or less data."
            )
        write_atomically(path, content)


CHAMPION = FileFormat(
    name="champion file",
    max_megabytes=4000,
    migrations=[
        version_2.migrate_champion,
        version_3.migrate_champion,
        version_6.accept_optional_fields,
    ],
    format_id="neat_gym champion",
    loader="NeatAgent.load",
)
NETWORK = FileFormat(
    name="network file",
    max_megabytes=4000,
    migrations=[version_6.accept_optional_fields],
    format_id="neat_gym network",
    loader="Network.load",
)
CHECKPOINT = FileFormat(
    name="checkpoint",
    max_megabytes=4000,
    migrations=[
        version_2.migrate_checkpoint,
        version_3.migrate_checkpoint,
        version_4.migrate_checkpoint,
        version_5.migrate_checkpoint,
        version_6.migrate_checkpoint,
    ],
    format_id="neat_gym checkpoint",
    loader="NeatAgent.resume",
)
POPULATION = FileFormat(
    name="population's checkpoint",
    max_megabytes=4000,
    migrations=[
        version_3.migrate_population,
        version_4.migrate_population,
        version_6.migrate_population,
    ],
    format_id="neat_gym population",
    loader="Population.resume",
)
ARCHIVE = FileFormat(
    name="archive",
    max_megabytes=4000,
    migrations=[version_4.migrate_archive, version_6.migrate_archive],
    format_id="neat_gym archive",
    loader="Archive.load",
)
RECIPE = FileFormat(
    name="recipe",
    max_megabytes=16,
    migrations=[
        version_2.migrate_recipe,
        version_3.migrate_recipe,
        version_6.accept_optional_fields,
    ],
)
HISTORY = FileFormat(
    name="history",
    max_megabytes=4000,
    migrations=[
        version_2.migrate_history,
        version_3.migrate_history,
        version_6.accept_optional_fields,
    ],
)
DEMONSTRATIONS = FileFormat(name="file of demonstrations", max_megabytes=2000)
RUNS = FileFormat(
    name="file of runs",
    max_megabytes=1000,
    migrations=[version_2.migrate_runs, version_6.accept_optional_fields],
)

_LOADERS = {
    file_format.format_id: file_format.loader
    for file_format in (CHAMPION, NETWORK, CHECKPOINT, POPULATION, ARCHIVE)
}
