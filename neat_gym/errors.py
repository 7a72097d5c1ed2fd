"""The package's exceptions, and the input checks that raise them."""

import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from numbers import Integral, Real
from pathlib import Path

import msgspec


class NeatGymError(ValueError):
    """An invalid argument, setting, file or env. The message gives the cause and how to fix it."""


class EnvFailure(RuntimeError):
    """The env raised, crashed or hung. The message has the episode's seed and the traceback."""


def format_suggestion(word: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" if one of `choices` is close to `word`, and otherwise ""."""
    matches = get_close_matches(word, list(choices), n=1, cutoff=0.5)
    return f" Did you mean {matches[0]!r}?" if matches else ""


def validate_fraction(name: str, value: object) -> float:
    """Return `value` as a float, or raise `NeatGymError` unless it is a number from 0 to 1."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise NeatGymError(f"{name} must be a fraction from 0 to 1, not {value!r}.")
    return float(value)


def validate_integer(name: str, value: object, minimum: int, maximum: float = math.inf) -> int:
    """Return `value`, the argument `name`, as an int from `minimum` to `maximum` inclusive.

    Integral floats such as 1e6 are accepted, and booleans are not.
    """
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not minimum <= int(value) <= maximum
    ):
        bounds = (
            f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum:,}"
        )
        raise NeatGymError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def validate_probability(name: str, value: object) -> float:
    """Return `value`, the argument `name`, as a float from 0 to 1."""
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise NeatGymError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Convert an `ImportError` in the block to an error that says how to install `extra`."""
    try:
        yield
    except ImportError as error:
        raise NeatGymError(
            f"The module {error.name} is not installed. In the clone of neat_gym, run: "
            f'pip install ".[{extra}]"'
        ) from error


@contextmanager
def read_file(
    path: str | os.PathLike[str], description: str, max_megabytes: int
) -> Iterator[bytes]:
    """Yield the content of `path`, and convert errors in reading or parsing it to `NeatGymError`.

    Parse the content inside the block. `description` names the type of file in error messages.
    """
    max_bytes = max_megabytes << 20
    try:
        with Path(path).open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            # A pipe or a device reports a size of 0, so read one byte past the limit from it.
            content = b"" if size > max_bytes else file.read(size or max_bytes + 1)
        if max(size, len(content)) > max_bytes:
            raise NeatGymError(f"it is larger than the limit of {max_megabytes:,} MB")
        yield content
    except OSError as error:
        raise NeatGymError(
            f"Cannot read {path}: {error.strerror}. Give the path of a {description}."
        ) from error
    except UnicodeDecodeError as error:
        raise NeatGymError(f"{path} is not UTF-8 text. Save the {description} as UTF-8.") from error
    except RecursionError as error:
        raise NeatGymError(f"{path} is nested too deeply to be a {description}.") from error
    except (msgspec.DecodeError, ValueError, OverflowError, MemoryError) as error:
        raise NeatGymError(f"{path} is not a usable {description}: {error}") from error
