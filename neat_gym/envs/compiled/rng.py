"""NumPy's default random generator (PCG64) inside compiled rules, with its state in a buffer.

Numba implements most of a `Generator`'s methods, and they draw what NumPy's do. But it can only use
a generator that Python has created, and creating one takes as long as a thousand steps.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, overload_method, register_model
from numba.np.random import generator_core, random_methods

from neat_gym.nn.jit import compile_callback, helper

RNG_WORD_COUNT = 5
"""The 64-bit words of a state: the 128-bit state and increment, low word first, and the buffered
upper half of the last 64-bit draw."""
_BUFFERED_WORD = 4
_IS_BUFFERED = np.uint64(1 << 32)
"""The bit of the last word that is set if its lower 32 bits hold a buffered draw."""
_PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
_MAX_UINT32 = 0xFFFFFFFF


def pack_rng_state(generator: np.random.Generator) -> np.ndarray:
    """Return the state of the PCG64 `generator` as `RNG_WORD_COUNT` int64 words."""
    state: Any = generator.bit_generator.state
    words = [
        (state["state"][name] >> shift) % 2**64 for name in ("state", "inc") for shift in (0, 64)
    ]
    buffered_word = int(_IS_BUFFERED) | state["uinteger"] if state["has_uint32"] else 0
    return np.array([*words, buffered_word], np.uint64).view(np.int64)


def unpack_rng_state(words: np.ndarray) -> np.random.Generator:
    """Create a generator from the `words` of a packed state that has no buffered draw."""
    state_low, state_high, increment_low, increment_high = words[:4].view(np.uint64).tolist()
    state: Any = {
        "state": state_high << 64 | state_low,
        "inc": increment_high << 64 | increment_low,
    }
    bit_generator = np.random.PCG64(0)
    bit_generator.state = bit_generator.state | {"state": state}
    return np.random.Generator(bit_generator)


@lru_cache(maxsize=4096)
def get_seeded_rng_state(seed: int) -> np.ndarray:
    """Return the packed state of an env's generator after `reset(seed=seed)`. Do not modify it."""
    return pack_rng_state(np.random.default_rng(seed))


@intrinsic
def _advance_state(typing_context: Any, words_type: Any) -> Any:
    """Step the 128-bit LCG. Return the XOR of its halves and the rotation, for PCG's XSL-RR."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        int128 = ir.IntType(128)
        int64 = ir.IntType(64)
        pointer = builder.bitcast(arguments[0], int128.as_pointer())
        state = builder.load(pointer, align=8)
        increment = builder.load(builder.gep(pointer, [int64(1)]), align=8)
        state = builder.add(builder.mul(state, int128(_PCG_MULTIPLIER)), increment)
        builder.store(state, pointer, align=8)
        low, high, rotation = (
            builder.trunc(builder.lshr(state, int128(shift)), int64) for shift in (0, 64, 122)
        )
        bits = builder.xor(low, high)
        return context.make_tuple(builder, signature.return_type, [bits, rotation])

    return types.UniTuple(types.uint64, 2)(words_type), generate_code


@helper
def _draw_uint64(words: Any) -> Any:
    bits, rotation = _advance_state(words)
    return (bits >> rotation) | (bits << ((np.uint64(64) - rotation) & np.uint64(63)))


def _draw_uint32(words: Any) -> Any:
    bits = words[_BUFFERED_WORD]
    words[_BUFFERED_WORD] = 0
    if not bits:
        bits = _draw_uint64(words)
        words[_BUFFERED_WORD] = _IS_BUFFERED | (bits >> np.uint64(32))
    return np.uint32(bits)


def _draw_double(words: Any) -> Any:
    return (_draw_uint64(words) >> np.uint64(11)) * 2.0**-53


@cache
def _compile_draw_functions() -> dict[str, Any]:
    """Compile the three C functions of a NumPy bit generator, by the name of their result type."""
    functions = {"uint64": _draw_uint64, "uint32": _draw_uint32, "double": _draw_double}
    return {
        name: compile_callback(function, getattr(types, name)(types.CPointer(types.uint64)))
        for name, function in functions.items()
    }


class GeneratorType(types.NumPyRandomGeneratorType):
    """The Numba type of `rng`. It is a subtype, so that `integers` and `choice` can be replaced."""

    def __init__(self) -> None:
        super().__init__("Generator")
        self.name = "Generator"


register_model(GeneratorType)(generator_core.NumPyRandomGeneratorTypeModel)


@intrinsic
def view_generator(typing_context: Any, address_type: Any) -> Any:
    """Return a generator that reads and updates the packed state at an address."""
    draw_functions = _compile_draw_functions()

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        generator = cgutils.create_struct_proxy(GeneratorType())(context, builder)
        bit_generator_type = types.NumPyRandomBitGeneratorType("bit_generator")
        bit_generator = cgutils.create_struct_proxy(bit_generator_type)(context, builder)
        bit_generator.state = arguments[0]
        for name, function in draw_functions.items():
            function_address = context.get_constant(types.uintp, function.address)
            setattr(bit_generator, f"fnptr_next_{name}", function_address)
        generator.bit_generator = bit_generator._getvalue()
        return generator._getvalue()

    return GeneratorType()(types.intp), generate_code


@intrinsic
def _upcast_generator(typing_context: Any, rng_type: Any) -> Any:
    """Cast a generator to Numba's own type, to reach the methods that `GeneratorType` replaces."""
    signature = types.NumPyRandomGeneratorType("Generator")(rng_type)
    return signature, lambda context, builder, signature, arguments: arguments[0]


def _is_none(numba_type: Any) -> bool:
    return numba_type is None or isinstance(numba_type, types.NoneType | types.Omitted)


@helper
def _draw_integer(rng: Any, low: Any, high: Any) -> Any:
    """Draw from `low` to `high` inclusive by Lemire's method, without Numba's temporary array."""
    if high <= low:
        if high < low:
            raise ValueError("The range of integers is empty.")
        return low
    bit_generator = rng.bit_generator
    span = high - low
    if span < _MAX_UINT32:
        return low + np.int64(random_methods.buffered_bounded_lemire_uint32(bit_generator, span))
    if span == _MAX_UINT32:
        return low + np.int64(generator_core.next_uint32(bit_generator))
    return low + np.int64(random_methods.bounded_lemire_uint64(bit_generator, span))


@overload_method(GeneratorType, "integers", strict=False)
def _overload_integers(
    rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False
) -> Any:
    def draw_scalar(
        rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False
    ) -> Any:
        return _draw_integer(rng, np.int64(low), np.int64(high + endpoint - 1))

    def draw_scalar_from_zero(
        rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False
    ) -> Any:
        return _draw_integer(rng, np.int64(0), np.int64(low + endpoint - 1))

    def draw_array(
        rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False
    ) -> Any:
        return _upcast_generator(rng).integers(low, high + endpoint, size)

    def draw_array_from_zero(
        rng: Any, low: Any, high: Any = None, size: Any = None, endpoint: Any = False
    ) -> Any:
        return _upcast_generator(rng).integers(0, low + endpoint, size)

    if _is_none(size):
        return draw_scalar_from_zero if _is_none(high) else draw_scalar
    return draw_array_from_zero if _is_none(high) else draw_array


@helper
def _draw_weighted_index(rng: Any, item_count: int, probabilities: Any) -> int:
    """Draw an index below `item_count` by inverting the distribution of `probabilities`."""
    uniform_sample = rng.random()
    total = 0.0
    for probability in probabilities:
        if probability < 0:
            raise ValueError("A probability is negative.")
        total += probability
    if len(probabilities) != item_count or not abs(total - 1) < 1e-3:
        raise ValueError("p must have a probability for each item, and a sum of 1.")
    index = 0
    cumulative = probabilities[0] + 0.0
    while cumulative / total <= uniform_sample:
        index += 1
        cumulative += probabilities[index]
    return index


@overload_method(GeneratorType, "choice", strict=False)
def _overload_choice(rng: Any, a: Any, p: Any = None) -> Any:
    """Implement `Generator.choice` for a single item. The parameters have NumPy's names."""
    if not isinstance(a, types.Integer):
        return lambda rng, a, p=None: a[rng.choice(len(a), p)]
    if _is_none(p):
        return lambda rng, a, p=None: rng.integers(a)
    return lambda rng, a, p=None: _draw_weighted_index(rng, a, p)
