"""Logging a run for TensorBoard."""

import os
from typing import Any

from neat_gym.errors import require_extra
from neat_gym.storage.files import PathLike, translate_write_errors

_LOGGED_FIELDS = (
    "validated",
    "validated_error",
    "best",
    "mean",
    "untuned",
    "population",
    "hidden_nodes",
    "links",
    "learner",
    "coverage",
)


class TensorBoardCallback:
    """Logs each generation's history row against the env steps. Pass it to `learn(callback=...)`.

    Args:
        folder: The directory for TensorBoard's event files.

    Raises:
        NeatGymError: If the `tensorboard` extra is missing, or `folder` cannot be written.
    """

    def __init__(self, folder: PathLike) -> None:
        with require_extra("tensorboard"):
            from tensorboard.summary import Writer
        with translate_write_errors(folder):
            self._writer = Writer(os.fspath(folder))

    def __call__(self, agent: Any) -> None:
        row = agent.history[-1]
        scalars = {name: getattr(row, name) for name in _LOGGED_FIELDS}
        scalars["species"] = len(row.species)
        scalars |= {f"judges/{name}": value for name, value in row.judged.items()}
        for name, value in scalars.items():
            if value is not None:
                self._writer.add_scalar(name, value, row.timesteps)
        self._writer.flush()
