"""A job's value or exception, as data that a worker returns.

Whatever Dask or loky raises is then a fault of the workers, and never an error of the job.
"""

import pickle
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

from neat_gym.errors import NeatGymError
from neat_gym.pickling import serialize


class WorkerTraceback(Exception):
    """The text of a traceback on a worker, as the cause of the error that is raised here."""


class JobResult(NamedTuple):
    """The reply of `run_job`."""

    pickled: bytes
    """The job's return value, or its exception if there is a `traceback_text`."""
    traceback_text: str | None = None

    def get_value(self) -> Any:
        """Return what the job returned, or raise what it raised."""
        value = pickle.loads(self.pickled)
        if self.traceback_text is not None:
            raise value from WorkerTraceback(f"\n{self.traceback_text}")
        return value


def run_job(pickled_job: bytes) -> JobResult:
    """Call `pickled_job` on a worker. It is bytes, so that Dask does not traverse or hash it."""
    try:
        job: Callable[[], Any] = load_on_worker(pickled_job)
        return JobResult(serialize(job()))
    except BaseException as error:
        return JobResult(_serialize_error(error), traceback.format_exc().rstrip())


def iter_until_timeout[Future](completed_futures: Iterable[Future]) -> Iterator[Future]:
    """Yield from the result of `as_completed`, and end if that times out."""
    with suppress(TimeoutError):
        yield from completed_futures


def load_on_worker(pickled: bytes) -> Any:
    """Return the object in `pickled`, or raise `NeatGymError` if it needs a missing module."""
    try:
        return pickle.loads(pickled)
    except ImportError as error:
        raise NeatGymError(f"A worker lacks a module: {error}. Install it there.") from None


def _serialize_error(error: BaseException) -> bytes:
    """Pickle `error` with the first method that preserves its message."""
    candidates = (
        error,
        _ErrorState(type(error), error.args, vars(error)),
        _ErrorState(type(error), (str(error),), {}),
    )
    for candidate in candidates:
        with suppress(Exception):
            pickled = serialize(candidate)
            if str(pickle.loads(pickled)) == str(error):
                return pickled
    return serialize(RuntimeError(f"{type(error).__name__}: {error}"))


class _ErrorState(NamedTuple):
    """Unpickles as an exception without calling `__init__`, which may not accept `args`."""

    error_type: type[BaseException]
    arguments: tuple[Any, ...]
    attributes: dict[str, Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return _create_error, (self.error_type, self.arguments), self.attributes


def _create_error(error_type: type[BaseException], arguments: tuple[Any, ...]) -> BaseException:
    error = error_type.__new__(error_type)
    error.args = arguments
    return error
