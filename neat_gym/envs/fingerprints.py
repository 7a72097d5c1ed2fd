"""Fingerprints: hashes of a value and of all user code and data that is reachable from it.

A fingerprint shows whether an env or a twin has changed. A pickle cannot, because it names an
imported function without its code or its globals, and its bytes differ between processes.
"""

import dis
import hashlib
import io
import logging
import pickle
import random
import re
import sys
import zlib
from annotationlib import ForwardRef
from collections import deque
from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

type Constant = tuple[object, str, object]
"""A class or module, the name of one of its attributes, and the value."""

_SCALAR_TYPES = (bool, int, float, complex, str, bytes, np.generic, type(None))
_IGNORED_TYPES = (
    np.random.Generator,
    np.random.RandomState,
    random.Random,
    logging.Logger,
    ForwardRef,
)
"""Types whose state changes without a change to the env's dynamics."""
_MAX_TRAVERSED_ITEMS = 500
"""A larger collection is hashed by its pickle, which is far faster than item by item."""


class EnvFingerprints(NamedTuple):
    """The fingerprints of an env, separated by the scope of a change."""

    shared: str
    """Of the classes, factory and globals, which other instances share."""
    instance: str
    """Of what is reachable only from this instance."""


def compute_fingerprint(value: Any) -> str:
    """Return a hash of `value` that is equal in all processes."""
    return _ObjectGraph(value).digest


def compute_env_fingerprints(shared_objects: Any, env: gym.Env) -> EnvFingerprints:
    """Return the fingerprints of `shared_objects`, and of the rest of `env`.

    If `env` itself is reachable from `shared_objects`, the second covers everything.
    """
    shared_graph = _ObjectGraph(shared_objects)
    if id(env) in shared_graph.visited or id(env.unwrapped) in shared_graph.visited:
        instance_digest = shared_graph.digest + compute_fingerprint(env)
    else:
        instance_digest = _ObjectGraph(env, skipped_ids=shared_graph.visited).digest
    return EnvFingerprints(shared_graph.digest, instance_digest)


def find_constants(value: Any) -> list[Constant]:
    """Return the attributes of classes and modules that are reachable from `value`."""
    return _ObjectGraph(value).constants


@lru_cache(maxsize=4096)
def find_referenced_names(code: CodeType, *opnames: str) -> list[str]:
    """Return the sorted operands of the instructions `opnames`, in `code` and nested functions."""
    names = {
        instruction.argval
        for instruction in dis.get_instructions(code)
        if instruction.opname in opnames
    }
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names.update(find_referenced_names(constant, *opnames))
    return sorted(names)


@cache
def is_user_module(module_name: str | None) -> bool:
    """Return whether a module is the user's, and not part of Python or of an installed library."""
    # On a worker, `__main__` is a library's module, but the code that names it is the user's.
    if module_name == "__main__":
        return True
    path = getattr(sys.modules.get(module_name or ""), "__file__", None)
    if path is None and module_name in sys.modules:
        return False  # Native code has created it, as SWIG does for Box2D.
    package = (module_name or "").partition(".")[0]
    return not (
        _is_installed(path) or package in {*sys.stdlib_module_names, "gymnasium", "neat_gym"}
    )


class _ObjectGraph:
    """The result of a depth-first traversal from `root`, which does not enter `skipped_ids`."""

    def __init__(self, root: Any, skipped_ids: Container[int] = ()) -> None:
        self.constants: list[Constant] = []
        self.visited: dict[int, tuple[int, Any]] = {}
        """By id, the visit index and the object. The reference prevents the id's reuse."""
        tokens = []
        stack = [root]
        while stack:
            value = stack.pop()
            if isinstance(value, _SCALAR_TYPES):
                tokens.append(hex(value) if type(value) is int else repr(value))
            elif id(value) in skipped_ids:
                tokens.append("skipped")
            elif id(value) in self.visited:
                tokens.append(f"again {self.visited[id(value)][0]}")
            else:
                if not isinstance(value, tuple):  # Python may or may not share equal tuples.
                    self.visited[id(value)] = len(self.visited), value
                children = list(self._iter_children(value))
                tokens.append(f"{type(value).__name__} {len(children)}")
                stack += children
        self.digest = hashlib.sha256(repr(tokens).encode()).hexdigest()

    def _iter_children(self, value: Any) -> Iterator[Any]:
        match value:
            case np.ndarray():
                yield value.dtype.str, value.shape
                if value.dtype.hasobject:
                    yield value.tolist()
                else:
                    yield zlib.crc32(value.ravel().view(np.uint8).data)
            case list() | tuple() | deque() | dict():
                items = list(value.items() if isinstance(value, dict) else value)
                checksum = _hash_pickle(items) if len(items) > _MAX_TRAVERSED_ITEMS else None
                yield from items if checksum is None else (checksum, items[0])
            case set() | frozenset():
                yield from sorted(re.sub(r" at 0x\w+", "", repr(item)) for item in value)
            case CodeType():
                yield value.co_code, value.co_names, value.co_consts
            case CellType():
                with suppress(ValueError):  # Its variable may be unassigned.
                    yield value.cell_contents
            case MethodType():
                yield value.__func__, value.__self__
            case staticmethod() | classmethod():
                yield value.__func__
            case property():
                yield value.fget
            case ModuleType():
                yield value.__name__
                if is_user_module(value.__name__) and value.__name__ != "__main__":
                    yield from self._iter_globals(value, vars(value), list(vars(value)))
            case FunctionType():
                yield value.__module__, value.__qualname__, value.__closure__
                if is_user_module(value.__module__):
                    yield from self._iter_function_children(value)
            case type():
                yield value.__module__, value.__qualname__
                yield from self._iter_class_children(value)
            case _ if not isinstance(value, _IGNORED_TYPES):
                yield type(value), _get_object_state(value)

    def _iter_function_children(self, function: FunctionType) -> Iterator[Any]:
        code = function.__code__
        namespace = function.__globals__
        yield code, function.__defaults__, function.__kwdefaults__
        module = sys.modules.get(namespace.get("__name__", ""))
        yield from self._iter_globals(module, namespace, find_referenced_names(code, "LOAD_GLOBAL"))
        for name in filter(None, find_referenced_names(code, "IMPORT_NAME")):
            # The function may not have executed its import yet.
            yield sys.modules.get(name) or _hash_unimported_package(name.partition(".")[0])

    def _iter_globals(
        self, module: object, namespace: Mapping[str, Any], names: list[str]
    ) -> Iterator[Any]:
        for name in names:
            if name in namespace and not name.startswith("__"):
                yield name, namespace[name]
                if module is not None:
                    self.constants.append((module, name, namespace[name]))

    def _iter_class_children(self, cls: type) -> Iterator[Any]:
        """Yield all of a user's class. Of a library's env class, yield what users tend to patch."""
        is_user_class = is_user_module(cls.__module__)
        if not (is_user_class or issubclass(cls, gym.Env)):
            return
        yield cls.__bases__
        for name, value in vars(cls).items():
            if isinstance(value, FunctionType):
                is_included = is_user_module(value.__module__) and not name.startswith("__annotate")
            elif name.startswith("__"):
                is_included = False
            else:
                is_included = is_user_class or isinstance(value, _SCALAR_TYPES)
            if is_included:
                yield name, value
                self.constants.append((cls, name, value))
        module = None if is_user_class else sys.modules.get(cls.__module__)
        if module:
            yield _hash_source_file(module.__file__)
            numeric_names = [
                name for name, value in vars(module).items() if isinstance(value, int | float)
            ]
            yield from self._iter_globals(module, vars(module), numeric_names)


def _get_object_state(value: Any) -> Any:
    cls = type(value)
    if isinstance(value, gym.Env | gym.Space) or hasattr(cls, "possible_agents"):
        # The pickle of a simulator's env has only its constructor arguments.
        return {name: item for name, item in vars(value).items() if "_np_random" not in name}
    if hasattr(cls, "py_func") or "py_func" in getattr(value, "__dict__", ()):
        return value.py_func  # A Numba dispatcher.
    try:
        if hasattr(cls, "detach") and hasattr(cls, "numpy"):  # A tensor's pickle has its address.
            return value.detach().cpu().numpy()
        reduced = value.__reduce_ex__(4)
    except Exception:  # For example a Box2D world, of which users rarely set more than gravity.
        return str(getattr(value, "gravity", None))
    if isinstance(reduced, str):  # A decorated function, such as one with a cache.
        return reduced, getattr(value, "__wrapped__", None)
    return tuple(list(item) if isinstance(item, Iterator) else item for item in reduced[1:])


def _hash_pickle(items: list[Any]) -> int | None:
    """Return a checksum of the pickle of `items`, or None if they cannot be pickled."""
    buffer = io.BytesIO()
    pickler = pickle.Pickler(buffer)
    pickler.fast = True  # Otherwise the bytes depend on which equal strings are the same object.
    with suppress(Exception):
        pickler.dump(items)
        return zlib.crc32(buffer.getbuffer())
    return None


def _is_installed(path: str | None) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(Path(path or "").parts)


def _hash_unimported_package(package: str) -> bytes | None:
    """Return a hash of the source of `package` if it is the user's and is not yet imported."""
    spec = None if package in sys.modules else find_spec(package)
    return _hash_source_file(spec.origin) if spec and not _is_installed(spec.origin) else None


@cache
def _hash_source_file(path: str | None) -> bytes:
    content = Path(path).read_bytes() if path is not None and Path(path).is_file() else b""
    return hashlib.sha256(content).digest()
