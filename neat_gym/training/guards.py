"""Context managers that turn a failed output into a warning, so that it never ends a run."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from neat_gym.storage.files import FileLockedError


@contextmanager
def warn_on_failure(output_name: str) -> Iterator[None]:
    """Turn any error in the block into a warning that names the output."""
    try:
        yield
    except Exception as error:
        warnings.warn(f"Could not make {output_name}: {error}", stacklevel=1)


@contextmanager
def warn_if_locked() -> Iterator[None]:
    """Warn if a file is locked, as Windows does while a viewer shows it. A later save retries."""
    try:
        yield
    except FileLockedError as error:
        warnings.warn(str(error), stacklevel=1)
