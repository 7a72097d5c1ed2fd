"""Decorators that compile kernels with Numba, and cache them on disk."""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import numba
from numba.core import event
from numba.extending import register_jitable

from neat_gym.errors import NeatGymError
from neat_gym.nn.kernel_cache import get_cache_directory

if numba.config.DISABLE_JIT:
    raise NeatGymError(
        "NUMBA_DISABLE_JIT is set, but neat_gym's kernels run only when compiled. Unset it. "
        "To step through an env in a debugger, use compiled=False and workers=1."
    )

# NumPy's error model omits the zero check before each division. Kernels never allocate, so they
# need no reference counting (`_nrt`), which would cost an atomic operation for each slice.
_JIT_OPTIONS = {"error_model": "numpy", "_nrt": False}

_unchecked_kernels: dict[Callable[..., Any], Callable[..., Any]] = {}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile `function` on its first call from Python. It releases the GIL and cannot allocate."""

    def create_dispatcher(use_cache: bool) -> Any:
        decorator = numba.njit(cache=use_cache, nogil=True, no_cfunc_wrapper=True, **_JIT_OPTIONS)
        return decorator(function)

    return cast(Function, _compile_with_cache(function, create_dispatcher))


def helper[Function: Callable[..., Any]](function: Function, **options: Any) -> Function:
    """Let kernels call and inline `function`. A call from Python runs it uncompiled.

    `options` override the default Numba options.
    """
    register_jitable(forceinline=True, no_cfunc_wrapper=True, **_JIT_OPTIONS | options)(function)
    return function


def inline_helper[Function: Callable[..., Any]](function: Function) -> Function:
    """Do as `helper`, but inline before typing, so that `function` may return an array view."""
    # Only a function with reference counting may return one. Its inlined body has no counting.
    return helper(function, inline="always", _nrt=True)


def compile_callback(function: Callable[..., Any], signature: Any) -> Any:
    """Compile `function` to a C function, which a cached kernel can take as an argument."""

    def create_cfunc(use_cache: bool) -> Any:
        return numba.cfunc(signature, cache=use_cache, **_JIT_OPTIONS)(function)

    return _compile_with_cache(function, create_cfunc)


def get_unchecked_kernel[Function: Callable[..., Any]](
    dispatcher: Function, *arguments: Any
) -> Function:
    """Return the entry point of the kernel `dispatcher` for the types of `arguments`.

    It skips type dispatch, which is most of the cost of a small call. The entry point is shared, so
    every call from any caller must pass arguments of the same types as `arguments`.
    """
    if dispatcher not in _unchecked_kernels:
        argument_types = tuple(map(numba.typeof, arguments))
        _unchecked_kernels[dispatcher] = cast(Any, dispatcher).compile(argument_types)
    return cast(Function, _unchecked_kernels[dispatcher])


def _is_package_function(function: Callable[..., Any]) -> bool:
    return (function.__module__ or "").startswith("neat_gym.")


def _find_cache_directory(function: Callable[..., Any]) -> Path | None:
    # A user's function is never cached: it may call code whose edits the cache key misses.
    return get_cache_directory(function.__module__) if _is_package_function(function) else None


def _compile_with_cache(function: Callable[..., Any], decorate: Callable[[bool], Any]) -> Any:
    """Call `decorate(use_cache)` while Numba's cache directory is that of `function`."""
    directory = _find_cache_directory(function)
    if directory is None:
        return decorate(False)
    previous_directory = numba.config.CACHE_DIR
    numba.config.CACHE_DIR = str(directory)  # Numba reads it once, when a function is decorated.
    try:
        return decorate(True)
    finally:
        numba.config.CACHE_DIR = previous_directory


class _CompileNotifier(event.Listener):
    """Prints a notice at the first cache miss of a kernel."""

    has_notified = False

    def on_start(self, compile_event: Any) -> None:
        function = compile_event.data["dispatcher"].py_func
        if self.has_notified or not _is_package_function(function):
            return
        self.has_notified = True
        if _find_cache_directory(function) is None:
            hint = "Set NUMBA_CACHE_DIR to a writable directory to keep them."
        else:
            hint = "Later runs reuse them."
        print(f"Compiling kernels (up to half a minute). {hint}", file=sys.stderr, flush=True)

    def on_end(self, compile_event: Any) -> None:
        """Do nothing. `event.Listener` requires this method."""


event.register("numba:compile", _CompileNotifier())

_compile_timer = event.TimingListener()
event.register("numba:compiler_lock", _compile_timer)


def get_compile_seconds() -> float:
    """Return the seconds that this process has spent compiling kernels or loading cached ones."""
    return _compile_timer.duration if _compile_timer.done else 0.0
