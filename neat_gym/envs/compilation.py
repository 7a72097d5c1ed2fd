"""Compiling a user's functions with Numba, with errors that name the line and suggest a fix.

Twins and compiled rules both use this module.
"""

import linecache
import re
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from neat_gym.envs.fingerprints import find_referenced_names
from neat_gym.errors import EnvFailure, NeatGymError

_MAX_SUMMARY_LENGTH = 200


def format_source_line(filename: str, line_number: int) -> str:
    """Format the start of a message about a line: its location, then its source if available."""
    location = f"{filename}, line {line_number}:\n"
    source = linecache.getline(filename, line_number).strip()
    return f"{location}    {source}\n" if source else location


def get_module_name(value: Any) -> Any:
    """Return the name of the module `value`, or of the one that defines a function or class."""
    return value.__name__ if isinstance(value, ModuleType) else value.__module__


@contextmanager
def translate_compile_errors(
    code: CodeType, hints: dict[str, str], propagated: tuple[type[Exception], ...] = ()
) -> Iterator[None]:
    """Turn a failure to compile `code` into a short `NeatGymError` that names the user's line.

    Args:
        code: The code that is compiled within the context.
        hints: Advice by a regular expression. The first that matches Numba's message is appended,
            so the last must match any message.
        propagated: The exception classes to leave unchanged, besides the package's own. All
            others are translated, since Numba also fails with built-in exceptions.
    """
    try:
        yield
    except Exception as error:
        if isinstance(error, (NeatGymError, EnvFailure, *propagated)):
            raise
        message = re.sub(r"\x1b\[\d+m|Failed in .* pipeline.*\n", "", str(error) or repr(error))
        source_line = format_source_line(code.co_filename, _find_line_number(error, message, code))
        hint = next(hint for pattern, hint in hints.items() if re.search(pattern, message))
        raise NeatGymError(
            f"{source_line}This cannot be compiled: {_summarize_message(message)}. {hint}"
        ) from None


def _find_line_number(error: Exception, message: str, code: CodeType) -> int:
    """Find the line of `code` that caused `error`, or else return its first line."""
    mention = re.search(rf"{re.escape(code.co_filename)}(?: \(|:)(\d+)", message)
    location = getattr(error, "loc", None)
    if not (location or mention):
        location = _find_compiler_location(error, code)
    if location and location.filename == code.co_filename and location.line:
        return location.line
    return int(mention[1]) if mention else code.co_firstlineno


def _find_compiler_location(error: Exception, code: CodeType) -> Any:
    """Find the location in `code` that Numba was working on when it raised a built-in `error`."""
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    locations = [getattr(owner, "__dict__", {}).get("loc") for owner in owners]
    for location in reversed(locations):
        if getattr(location, "filename", None) == code.co_filename:
            return location
    return None


def _summarize_message(message: str) -> str:
    """Reduce one of Numba's error messages to a clause."""
    if unsupported_call := re.search(r"^ *>>> (.*)", message, re.MULTILINE):
        message = f"Numba has no {unsupported_call[1]}"
    first_line = re.sub(r"Literal\[(\w+)\]\(.*?\)", r"\1", message.strip().splitlines()[0])
    return first_line.partition(". Raised from")[0][:_MAX_SUMMARY_LENGTH].rstrip(".: ")


class FunctionCopier:
    """Copies a function with all that it calls, and marks each copy for compilation.

    Numba caches compiled code by function object, with the globals frozen. Compiling fresh copies
    means that it reuses no outdated code, and that the user's functions need no decorator.
    """

    def __init__(
        self, jit_function: Callable[[FunctionType], Any], should_copy: Callable[[Any, str], bool]
    ) -> None:
        """Create a copier.

        Args:
            jit_function: The decorator to apply to each copy.
            should_copy: Takes a function, class or module, and the name of the module that uses it.
        """
        self._jit_function = jit_function
        self._should_copy = should_copy
        self._copies: dict[FunctionType, Any] = {}

    def copy_function(self, function: FunctionType) -> Any:
        """Return the decorated copy of `function`, whose globals and closure are converted too."""
        if function in self._copies:
            return self._copies[function]
        namespace = dict(function.__globals__)
        original_cells = function.__closure__ or ()
        cells = tuple(CellType() for _ in original_cells)
        copy = FunctionType(
            function.__code__, namespace, argdefs=function.__defaults__, closure=cells
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        self._copies[function] = self._jit_function(copy)  # First, in case it is recursive.
        for name in namespace.keys() & find_referenced_names(function.__code__, "LOAD_GLOBAL"):
            namespace[name] = self.convert_constant(namespace[name], function)
        for cell, original_cell in zip(cells, original_cells, strict=True):
            with suppress(ValueError):  # The cell is empty.
                cell.cell_contents = self.convert_constant(original_cell.cell_contents, function)
        return self._copies[function]

    def convert_constant(self, value: Any, reader: FunctionType) -> Any:
        """Convert `value`, which the function `reader` refers to, to a form that Numba can type.

        A list becomes a tuple, a user's function its copy, and a user's class or module a module
        with the attributes that `reader` names.
        """
        if hasattr(value, "py_func") and self._should_copy(value.py_func, reader.__module__):
            value = value.py_func  # The user has already decorated it for Numba.
        if type(value) in (list, tuple):
            return tuple(self.convert_constant(item, reader) for item in value)
        is_plain_class = type(value) is type and not issubclass(value, tuple | BaseException)
        if not (is_plain_class or isinstance(value, ModuleType | FunctionType)):
            return value
        if not self._should_copy(value, reader.__module__):
            return value
        if isinstance(value, FunctionType):
            return self.copy_function(value)
        module = ModuleType(value.__name__)
        for name in find_referenced_names(reader.__code__, "LOAD_ATTR"):
            member = getattr(value, name, value)
            if member is not value:
                setattr(module, name, self.convert_constant(member, reader))
        return module
