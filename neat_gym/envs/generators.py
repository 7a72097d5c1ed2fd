"""Finding and seeding the random generators that a user's code owns.

A worker receives a copy of that code, so it would repeat the draws of every other copy. With a
seed for each call, the draws are distinct and do not depend on which process makes the call.
"""

import gc
import hashlib
import random
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from neat_gym.envs.fingerprints import find_referenced_names, is_user_module

type RandomGenerator = random.Random | np.random.RandomState | np.random.BitGenerator
type NamedGenerators = dict[str, RandomGenerator]
type SeededCall = Callable[[Any, tuple[int, ...]], Any]
"""Takes the function's argument, and a key that identifies the call."""

_GENERATOR_TYPES = (
    random.Random,
    np.random.RandomState,
    np.random.Generator,
    np.random.BitGenerator,
)
_ATOMIC_TYPES = frozenset({bool, int, float, complex, str, bytes, type(None)})
GLOBAL_GENERATORS = random.random.__self__, np.random.random.__self__  # type: ignore[attr-defined]


@contextmanager
def seed_per_call(function: Callable[[Any], Any]) -> Iterator[SeededCall]:
    """Yield `call(argument, key)`, which seeds the generators of `function` and then calls it.

    The global generators of `random` and `np.random` are seeded from `key`. Any other is seeded
    from `key` and its state on entry, so the user's seed still matters. All states are restored
    on exit. Entering takes about 0.1 ms, so do it once for a batch of calls.
    """
    with ExitStack() as stack:
        generators = [*GLOBAL_GENERATORS, *find_generators(function)]
        salts = [stack.enter_context(_borrow_generator(generator)) for generator in generators]

        def call_function(argument: Any, key: tuple[int, ...]) -> Any:
            key_bytes = repr([int(element) for element in key]).encode()
            for generator, salt in zip(generators, salts, strict=True):
                digest = hashlib.blake2b(key_bytes, digest_size=16, salt=salt).digest()
                _seed_generator(generator, int.from_bytes(digest))
            return function(argument)

        yield call_function


@contextmanager
def borrow_generators(generators: NamedGenerators) -> Iterator[Callable[..., None]]:
    """Yield `seed(*key)`, which seeds `generators` from integers. Restore their states on exit.

    The seeds do not depend on the states on entry, which differ between a run and its workers.
    """

    def seed_generators(*key: int) -> None:
        for name, generator in generators.items():
            key_bytes = repr([name, *map(int, key)]).encode()
            digest = hashlib.blake2b(key_bytes, digest_size=16).digest()
            _seed_generator(generator, int.from_bytes(digest))

    with ExitStack() as stack:
        for generator in generators.values():
            stack.enter_context(_borrow_generator(generator))
        yield seed_generators


def find_generators(root: object) -> list[RandomGenerator]:
    """Return the generators that are reachable from `root`, other than the global ones."""
    return list(find_named_generators({"root": root}).values())


def find_named_generators(
    roots: Mapping[str, object], excluded: Iterable[object] = ()
) -> NamedGenerators:
    """Return the generators that are reachable from `roots`, other than the global ones.

    The search does not enter the objects in `excluded`. Each generator is named after its root, so
    a generator under another root does not change its seed.
    """
    # The values keep each object alive, so that no id is reused.
    visited = {id(value): value for value in (*GLOBAL_GENERATORS, *excluded)}
    return {
        f"{name} {index}": generator
        for name, root in roots.items()
        for index, generator in enumerate(_search_generators(root, visited))
    }


def _search_generators(root: object, visited: dict[int, object]) -> list[RandomGenerator]:
    generators: list[RandomGenerator] = []
    pending = [root]
    while pending:
        value = pending.pop()
        if id(value) in visited:
            continue
        visited[id(value)] = value
        # `isinstance` would run the `__class__` property of a proxy or a mock.
        if issubclass(type(value), random.Random | np.random.RandomState | np.random.BitGenerator):
            generators.append(value)  # type: ignore[arg-type]
        else:
            references = _get_references(value)
            pending += [item for item in references if type(item) not in _ATOMIC_TYPES]
    return [generator for generator in generators if not isinstance(generator, random.SystemRandom)]


def _get_references(value: Any) -> Iterable[Any]:
    """Return the objects that `value` refers to, without searching all of an installed library."""
    cls = type(value)
    if cls is FunctionType:
        return _get_function_references(value)
    if issubclass(cls, ModuleType):
        return _filter_namespace(vars(value).get("__name__"), [*vars(value).values()])
    if issubclass(cls, type):
        return _filter_namespace(value.__module__, [*vars(value).values(), *value.__bases__])
    if issubclass(cls, np.ndarray) and value.dtype == object:
        return value.flat
    return gc.get_referents(value)


def _get_function_references(function: FunctionType) -> list[Any]:
    references = [
        function.__closure__,
        function.__defaults__,
        function.__kwdefaults__,
        vars(function),
    ]
    if not _is_user_namespace(function.__module__):
        return [*references, sys.modules.get(function.__module__)]
    code = function.__code__
    references += [
        function.__globals__.get(name) for name in find_referenced_names(code, "LOAD_GLOBAL")
    ]
    return references + [
        sys.modules.get(name) for name in find_referenced_names(code, "IMPORT_NAME")
    ]


def _filter_namespace(module_name: Any, values: list[Any]) -> list[Any]:
    """Return all `values` in the user's code. In a library's, return only the generators."""
    if _is_user_namespace(module_name):
        return values
    return [value for value in values if issubclass(type(value), _GENERATOR_TYPES)]


def _is_user_namespace(name: Any) -> bool:
    """Return whether `name`, which need not be a string, is that of a user's module."""
    return not isinstance(name, str) or is_user_module(name)


@dataclass
class _SavedState:
    state: Any
    salt: bytes
    borrower_count: int = 0


_saved_states: dict[int, _SavedState] = {}
_saved_states_lock = threading.Lock()


@contextmanager
def _borrow_generator(generator: RandomGenerator) -> Iterator[bytes]:
    """Yield a salt for the seeds of `generator`, and restore its state afterwards.

    The threads of a Dask worker can share a generator. Only the last to exit restores it, because
    the others would repeat the draws of the restored state.
    """
    with _saved_states_lock:
        if id(generator) not in _saved_states:
            state = _get_state(generator)
            _saved_states[id(generator)] = _SavedState(state, _draw_salt(generator))
        saved = _saved_states[id(generator)]
        saved.borrower_count += 1
    try:
        yield saved.salt
    finally:
        with _saved_states_lock:
            saved.borrower_count -= 1
            if not saved.borrower_count:
                del _saved_states[id(generator)]
                _set_state(generator, saved.state)


def _draw_salt(generator: RandomGenerator) -> bytes:
    if generator in GLOBAL_GENERATORS:
        return bytes([GLOBAL_GENERATORS.index(generator)])
    if isinstance(generator, np.random.BitGenerator):
        return np.random.Generator(generator).bytes(8)
    return np.float64(generator.random()).tobytes()


def _get_state(generator: RandomGenerator) -> Any:
    if isinstance(generator, random.Random):
        return generator.getstate()
    # Unlike `BitGenerator.state`, this includes the `SeedSequence` that `spawn` uses.
    return generator.__getstate__()


def _set_state(generator: RandomGenerator, state: Any) -> None:
    if isinstance(generator, random.Random):
        generator.setstate(state)
    else:
        generator.__setstate__(state)  # type: ignore[union-attr]


def _seed_generator(generator: RandomGenerator, seed: int) -> None:
    if isinstance(generator, random.Random):
        generator.seed(seed)
    elif isinstance(generator, np.random.BitGenerator):
        _set_state(generator, _get_state(type(generator)(seed)))
    else:
        try:
            generator.seed(seed % 2**32)
        except TypeError:  # `RandomState.seed` supports only MT19937.
            bit_generator = type(generator._bit_generator)(seed)
            _set_state(generator, _get_state(np.random.RandomState(bit_generator)))
