"""The on-disk cache of compiled kernels.

Numba invalidates a cached function only when its own file changes, although the machine code also
contains helpers and constants from other files. Each module's kernels are therefore cached in a
directory whose name is a hash of that module and of every project file that it imports, directly or
transitively.
"""

import hashlib
import os
import pickle
import re
import shutil
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numba
import platformdirs

MAX_UNUSED_DAYS = 30
"""A cache directory is deleted when no process has used it for this long."""

_SECONDS_PER_DAY = 86_400
_DIGEST_LENGTH = 16
_SOURCE_ROOT = Path(__file__).parents[2]

_IMPLICIT_DEPENDENCIES = ("neat_gym.nn.jit", "neat_gym.nn.lane_math")
"""Modules that affect a kernel's code even if its module does not import them."""

# Parsing the files with `ast` would slow down every start. The pattern begins with a literal, which
# `re` searches for much faster than for a keyword at the start of a line.
_IMPORT_PATTERN = re.compile(
    r"neat_gym(?:(?<=from neat_gym)|(?<=import neat_gym))"
    r"(?P<submodule>(?:\.\w+)*)(?=[\s,;]|$)"
    r"(?: import (?P<names>\([^)]*\)|.*))?"
)


class _SourceFile(NamedTuple):
    digest: bytes
    imported_modules: frozenset[str]


@cache
def get_cache_directory(module_name: str) -> Path | None:
    """Return the cache directory for the kernels of `module_name`, or None if it is unwritable."""
    cache_root = Path(numba.config.CACHE_DIR or platformdirs.user_cache_dir(), "neat_gym")
    directory = cache_root / compute_source_digest(module_name)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError:
        return None
    clean_cache(directory)
    return directory


def compute_source_digest(module_name: str, source_root: Path = _SOURCE_ROOT) -> str:
    """Return a hexadecimal hash of the source files that `find_dependencies` lists."""
    dependencies = _read_dependencies(module_name, source_root)
    digests = b"".join(dependencies[name].digest for name in sorted(dependencies))
    return hashlib.sha256(digests).hexdigest()[:_DIGEST_LENGTH]


def find_dependencies(module_name: str, source_root: Path = _SOURCE_ROOT) -> set[str]:
    """Return `module_name` and the project modules that it imports, transitively.

    Imports inside functions and under `TYPE_CHECKING` count. A package's `__init__.py` counts if
    the package itself is imported. `source_root` is the directory that contains `neat_gym/`.
    """
    return set(_read_dependencies(module_name, source_root))


def _read_dependencies(module_name: str, source_root: Path) -> dict[str, _SourceFile]:
    root = str(source_root)
    dependencies = {}
    pending = {module_name, *_IMPLICIT_DEPENDENCIES}
    while pending:
        name = pending.pop()
        source_file = _read_source_file(name, root)
        if source_file is not None:
            dependencies[name] = source_file
            pending |= source_file.imported_modules.difference(dependencies)
    return dependencies


@cache
def _read_source_file(module_name: str, source_root: str) -> _SourceFile | None:
    """Hash the source of `module_name` and list its imports. Return None if it has no file."""
    path = _find_source_path(module_name, source_root)
    if path is None:
        return None
    source = path.read_bytes()
    imported_modules = set()
    for submodule, names in _IMPORT_PATTERN.findall(source.decode()):
        imported_module = f"neat_gym{submodule}"
        imported_modules.add(imported_module)
        imported_path = _find_source_path(imported_module, source_root)
        if imported_path is not None and imported_path.name == "__init__.py":
            # A name that is imported from a package may be a submodule.
            imported_modules.update(
                f"{imported_module}.{name}" for name in re.findall(r"\w+", names)
            )
    return _SourceFile(hashlib.sha256(source).digest(), frozenset(imported_modules))


@cache
def _find_source_path(module_name: str, source_root: str) -> Path | None:
    stem = f"{source_root}/{module_name.replace('.', '/')}"
    for path in (Path(f"{stem}.py"), Path(f"{stem}/__init__.py")):
        if path.is_file():
            return path
    return None


def clean_cache(directory: Path) -> None:
    """Mark `directory` as used, and delete its truncated files and its unused siblings."""
    with suppress(OSError):
        os.utime(directory)
    _delete_unused_directories(directory.parent)
    for path in directory.glob("*/*.nb[ci]"):
        with suppress(OSError):  # Another process may have deleted it.
            if _is_truncated(path):
                path.unlink()


@cache  # Once for each process.
def _delete_unused_directories(cache_root: Path) -> None:
    oldest_allowed_time = time.time() - MAX_UNUSED_DAYS * _SECONDS_PER_DAY
    with suppress(OSError):  # Another process may be deleting them too.
        for directory in cache_root.glob("[0-9a-f]" * _DIGEST_LENGTH):
            if directory.stat().st_mtime < oldest_allowed_time:
                shutil.rmtree(directory, ignore_errors=True)


def _is_truncated(path: Path) -> bool:
    """Return whether a crash interrupted the writing of `path`. Numba's files end with a pickle."""
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(0, size - 1))
        return file.read() != pickle.STOP
