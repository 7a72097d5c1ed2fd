"""Reports the source line at which compiled rules cannot do what Python does."""

from typing import Any, NamedTuple

import numpy as np

from neat_gym.envs.compilation import format_source_line

_LOOP_SLOT = 0
_CHECK_SLOT = 1


class Location(NamedTuple):
    """A line of source code. Numba's `ir.Loc` has the same two attributes."""

    filename: str
    line: int


class PythonRequiredError(Exception):
    """The rules would behave differently when compiled, and so must run in Python.

    The message is a clause that completes "The env runs in Python, as ...".
    """

    def __init__(self, location: Any, reason: str) -> None:
        """`location` is a `Location` or an `ir.Loc`."""
        super().__init__(_format_reason(location, reason))


class FaultRegistry:
    """The sites in compiled code that can fail, and the last ones that did.

    A C function cannot pass on an exception, so before a site raises it stores its id at the
    address that it was registered with.
    """

    def __init__(self) -> None:
        self._failed_site_ids = np.zeros(2, np.int64)
        self._descriptions = [""]  # By site id. The id 0 means that nothing has failed.

    def register_loop(self, location: Any) -> tuple[int, int]:
        """Return the address and the site id for a `while` loop at `location`."""
        return self._register_site(_LOOP_SLOT, format_source_line(location.filename, location.line))

    def register_check(self, location: Any, reason: str) -> tuple[int, int]:
        """Return the address and the site id for a run-time check that fails with `reason`."""
        return self._register_site(_CHECK_SLOT, _format_reason(location, reason))

    def pop_endless_loop(self) -> str:
        """Return and clear the source line of the last loop that was aborted, or ""."""
        return self._pop_site(_LOOP_SLOT)

    def pop_failed_check(self) -> str:
        """Return and clear the reason and the location of the last check that failed, or ""."""
        return self._pop_site(_CHECK_SLOT)

    def _register_site(self, slot: int, description: str) -> tuple[int, int]:
        self._descriptions.append(description)
        return self._failed_site_ids[slot:].ctypes.data, len(self._descriptions) - 1

    def _pop_site(self, slot: int) -> str:
        description = self._descriptions[self._failed_site_ids[slot]]
        self._failed_site_ids[slot] = 0
        return description


def _format_reason(location: Any, reason: str) -> str:
    return f"{reason} ({location.filename}, line {location.line})"
