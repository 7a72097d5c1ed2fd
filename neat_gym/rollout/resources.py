"""The compute resources on which episodes run."""

from dataclasses import dataclass
from typing import Any

from neat_gym.nn.threads import resolve_worker_count


@dataclass(frozen=True)
class Resources:
    """The cores or the cluster to use. Results do not depend on them."""

    workers: int | None = None
    """The number of processes or threads, or None for one per core."""
    cluster: Any = None
    """A Dask client, or the address of its scheduler."""

    def __post_init__(self) -> None:
        if self.workers is not None:
            resolve_worker_count(self.workers)  # Raises for an invalid value.
