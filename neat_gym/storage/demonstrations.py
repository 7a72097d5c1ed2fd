"""Demonstrations: observations, the actions that a teacher took on them, and their .npz file."""

import io
import os
import zipfile
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.storage.files import PathLike
from neat_gym.storage.formats import DEMONSTRATIONS


@dataclass(frozen=True, eq=False)
class Demonstrations:
    """Recorded steps to imitate. Tuple and Dict values are flattened as Gymnasium flattens them.

    Attributes:
        observations: One row for each step.
        actions: One row for each step.
        episode_starts: True at each episode's first step. Only a recurrent network needs it.
    """

    observations: np.ndarray
    actions: np.ndarray
    episode_starts: np.ndarray | None = None

    @classmethod
    def from_source(cls, source: Any) -> Demonstrations | None:
        """Convert a path or a tuple of the arrays. `Demonstrations` and None pass through."""
        if isinstance(source, Demonstrations | None):
            return source
        if isinstance(source, tuple | list) and len(source) in (2, 3):
            return cls(*source)
        if isinstance(source, str | os.PathLike):
            return cls.load(source)
        raise NeatGymError("demonstrations must be (observations, actions), or an .npz file.")

    @classmethod
    def load(cls, path: PathLike) -> Demonstrations:
        """Read demonstrations.

        Args:
            path: An .npz file with the arrays `observations` and `actions`.

        Returns:
            The demonstrations.

        Raises:
            NeatGymError: If the file is missing or damaged, or lacks one of those arrays.
        """
        with DEMONSTRATIONS.read(path) as content:
            arrays = _decode_npz(content)
            version = np.ravel(arrays.pop("format_version", 1)).tolist()[0]
            DEMONSTRATIONS.migrate(arrays, version)
            if not {"observations", "actions"} <= arrays.keys():
                raise NeatGymError(
                    f"it holds {sorted(arrays)}. Save it with "
                    "numpy.savez(path, observations=..., actions=...)."
                )
            return cls(arrays["observations"], arrays["actions"], arrays.get("episode_starts"))

    def save(self, path: PathLike) -> None:
        """Write the arrays as an .npz file.

        Args:
            path: The file to create or replace.

        Raises:
            NeatGymError: If the file cannot be written.
        """
        buffer = io.BytesIO()
        arrays = {name: array for name, array in vars(self).items() if array is not None}
        np.savez(buffer, format_version=DEMONSTRATIONS.version, **arrays)
        DEMONSTRATIONS.write(path, buffer.getvalue())


def _decode_npz(content: bytes) -> dict[str, np.ndarray]:
    """Return the arrays of an .npz file by name, after checking its uncompressed size."""
    max_megabytes = DEMONSTRATIONS.max_megabytes
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > max_megabytes << 20:
                raise NeatGymError(f"it unpacks to more than the limit of {max_megabytes:,} MB.")
            return {
                name.removesuffix(".npy"): np.lib.format.read_array(archive.open(name))
                for name in archive.namelist()
            }
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, MemoryError) as error:
        raise NeatGymError(f"{error}. Save it with numpy.savez.") from error
