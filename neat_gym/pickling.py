"""Pickling a user's code for other processes.

cloudpickle evaluates the deferred annotations of the code that it pickles by value. That fails
for a name that is imported only under `TYPE_CHECKING`, so such annotations are left out.
"""

import functools
import io
import sys
from annotationlib import Format, ForwardRef, call_evaluate_function
from types import FunctionType
from typing import Any, TypeAliasType, TypeVar

import cloudpickle

_CACHED_FUNCTION_TYPE = type(functools.cache(len))


def serialize(value: object) -> bytes:
    """Pickle `value`, with any lambdas and local classes in it, for `pickle.loads`."""
    buffer = io.BytesIO()
    _Pickler(buffer).dump(value)
    return buffer.getvalue()


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        value_type = type(value)
        if value_type is FunctionType:
            try:
                return super().reducer_override(value)
            except Exception:  # An annotation is an expression, and can raise any error.
                return super().reducer_override(_copy_without_annotations(value))
        if value_type is ForwardRef:  # It holds all the globals of its module.
            return ForwardRef, (value.__forward_arg__,)
        if value_type is TypeVar and not _is_importable(value):
            return TypeVar, (value.__name__,)
        if value_type is TypeAliasType and not _is_importable(value):
            definition = call_evaluate_function(value.evaluate_value, Format.STRING)
            return TypeAliasType, (value.__name__, definition)
        if value_type is _CACHED_FUNCTION_TYPE and not _is_importable(value):
            return _create_cached_function, (value.__wrapped__, value.cache_parameters())
        return super().reducer_override(value)


def _copy_without_annotations(function: FunctionType) -> FunctionType:
    duplicate = FunctionType(
        function.__code__,
        function.__globals__,
        argdefs=function.__defaults__,
        closure=function.__closure__,
        kwdefaults=function.__kwdefaults__,
    )
    for name in ("__module__", "__name__", "__qualname__", "__doc__", "__dict__"):
        setattr(duplicate, name, getattr(function, name))
    return duplicate


def _create_cached_function(function: FunctionType, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _is_importable(value: Any) -> bool:
    """Return whether another process finds `value` by its module and name."""
    path = getattr(value, "__qualname__", getattr(value, "__name__", ""))
    target = sys.modules.get(value.__module__)
    for name in path.split("."):
        target = getattr(target, name, None)
    return value.__module__ != "__main__" and target is value
