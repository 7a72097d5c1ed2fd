"""Atomic writes, file locks, and the names of a run's files."""

import os
import secrets
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from neat_gym.errors import NeatGymError

type PathLike = str | os.PathLike[str]

CHAMPION_FILE = "champion.json"
NETWORK_FILE = "best.json"
ARCHIVE_FILE = "archive.msgpack"

_RETRY_DELAYS = (0.02, 0.1, 0.4)
"""Seconds to wait after each failed attempt to replace a file."""


class FileLockedError(NeatGymError):
    """Permission to write a file was denied, perhaps only while another program has it open."""


def resolve_run_file(path: PathLike, file_name: str) -> PathLike:
    """Return `file_name` within `path` if that is a directory, and otherwise `path`."""
    return Path(path, file_name) if Path(path).is_dir() else path


def write_atomically(path: PathLike, content: bytes) -> None:
    """Replace the file completely or not at all, even if the power fails.

    If `path` is a symbolic link, its target is replaced. An existing file keeps its permissions.
    """
    with translate_write_errors(path):
        path = Path(os.path.realpath(path))
        temporary_path = path.parent / f".{path.name}.{secrets.token_hex(4)}.part"
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with temporary_path.open("xb") as file:
                with suppress(FileNotFoundError):
                    shutil.copymode(path, temporary_path)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            _replace_with_retries(temporary_path, path)
        finally:
            temporary_path.unlink(missing_ok=True)


def _replace_with_retries(source: Path, destination: Path) -> None:
    """Move `source`. On Windows, this fails while a virus scanner, say, reads `destination`."""
    for delay in _RETRY_DELAYS:
        with suppress(PermissionError):
            source.replace(destination)
            return
        time.sleep(delay)
    source.replace(destination)


def get_file_signature(path: PathLike) -> tuple[int, int, int] | None:
    """Return a value that changes when the file is replaced, or None if there is no such file."""
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


@contextmanager
def lock_path(lock_file: Path, guarded_path: Path) -> Iterator[None]:
    """Hold `lock_file`, to keep other processes from writing `guarded_path`.

    The operating system releases the lock if this process is killed.
    """
    lock = filelock.FileLock(lock_file, blocking=False)
    with translate_write_errors(guarded_path):
        lock_file.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise NeatGymError(
                f"{guarded_path} is in use by another run. Wait for it, or choose another "
                "directory."
            ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def translate_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an `OSError` in the block to a `NeatGymError` that names `path`."""
    try:
        yield
    except PermissionError as error:
        raise FileLockedError(
            f"Cannot write {path}: {error.strerror}. Close any program that has it open, or choose "
            "a writable location."
        ) from error
    except OSError as error:
        raise NeatGymError(
            f"Cannot write {path}: {error.strerror}. Choose a writable location with free space."
        ) from error
