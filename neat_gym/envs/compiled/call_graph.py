"""Finds the code and the attributes that a class's rules can reach, from their bytecode."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from types import FunctionType, ModuleType
from typing import Any

from neat_gym.envs.compilation import get_module_name
from neat_gym.envs.fingerprints import find_referenced_names, is_user_module

_ATTRIBUTE_OPCODES = "LOAD_ATTR", "STORE_ATTR", "LOAD_SUPER_ATTR"


def unwrap_function(value: Any) -> Any:
    """Return the function in a property, static method or Numba dispatcher, or else `value`."""
    if isinstance(value, property):
        value = value.fget
    if isinstance(value, staticmethod):
        value = value.__func__
    return getattr(value, "py_func", value)


def is_part_of_rules(value: Any, caller_module: str | None) -> bool:
    """Return whether a function, class or module is user code or in `caller_module`'s package."""
    module = get_module_name(value)
    is_same_package = str(module).partition(".")[0] == str(caller_module).partition(".")[0]
    return is_user_module(module) or is_same_package


def find_reachable_functions(cls: type, method_names: Iterable[str]) -> list[FunctionType]:
    """Find the methods `method_names` of `cls`, and all the functions that they may call.

    The result is an over-approximation, since attributes are matched by name alone.
    """
    functions: list[FunctionType] = []
    stack = list(_iter_user_members(cls, method_names))
    while stack:
        function = unwrap_function(stack.pop())
        if not isinstance(function, FunctionType) or function in functions:
            continue
        functions.append(function)
        attribute_names = find_referenced_names(function.__code__, *_ATTRIBUTE_OPCODES)
        stack += _iter_user_members(cls, attribute_names)
        for value in _iter_nonlocal_values(function):
            is_traversable = isinstance(value, ModuleType | FunctionType)
            if is_traversable and is_part_of_rules(value, function.__module__):
                stack += [value, *(vars(value).get(name) for name in attribute_names)]
    return functions


def find_used_attributes(functions: Iterable[FunctionType]) -> set[str]:
    """Find the names of the attributes that `functions` read or assign, on any object."""
    return _find_names(functions, *_ATTRIBUTE_OPCODES)


def find_assigned_attributes(functions: Iterable[FunctionType]) -> set[str]:
    """Find the names of the attributes that `functions` assign, on any object."""
    return _find_names(functions, "STORE_ATTR")


def _find_names(functions: Iterable[FunctionType], *opcodes: str) -> set[str]:
    return {
        name
        for function in functions
        for name in find_referenced_names(function.__code__, *opcodes)
    }


def _iter_user_members(cls: type, names: Iterable[str]) -> Iterator[Any]:
    """Yield each definition of `names` in `cls` and in those of its bases that the user wrote."""
    for base in cls.__mro__:
        if "entry_points" in vars(base):  # It is `CompiledEnv` or `CompiledGame`.
            return
        yield from (vars(base)[name] for name in names if name in vars(base))


def _iter_nonlocal_values(function: FunctionType) -> Iterator[Any]:
    """Yield the globals and the closure variables that `function` reads."""
    for name in find_referenced_names(function.__code__, "LOAD_GLOBAL"):
        yield unwrap_function(function.__globals__.get(name))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The cell is empty.
            yield unwrap_function(cell.cell_contents)
