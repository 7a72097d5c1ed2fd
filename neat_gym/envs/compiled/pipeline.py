"""Numba's compiler pipeline, extended so that compiled rules have Python's semantics.

| Pass | Job |
| --- | --- |
| `_InstrumentCode` | Rejects global generators and oversized constants; limits `while` loops |
| `_PromoteTypes` | Casts operands as NumPy 2 would (`promotion.py`) |
| `_FuseArrayExpressions` | Skips Numba's fusion where it would change a result |
| `_AnalyzeAliases` | Finds arrays that are shared between fields (`aliasing.py`) |
| `_LowerWithChecks` | Adds run-time checks for overflow and domain errors (`lowering.py`) |
"""

import dis
import operator
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import analysis, compiler, ir, ir_utils, typed_passes, untyped_passes
from numba.core.compiler_machinery import FunctionPass, register_pass
from numba.core.errors import TypingError
from numba.extending import intrinsic
from numba.np import arrayobj

from neat_gym.envs.compilation import format_source_line, translate_compile_errors
from neat_gym.envs.compiled.aliasing import AliasAnalysis
from neat_gym.envs.compiled.faults import FaultRegistry, PythonRequiredError
from neat_gym.envs.compiled.fields import exceeds_int64
from neat_gym.envs.compiled.lowering import CheckedLower
from neat_gym.envs.compiled.promotion import Promotions, apply_promotions, plan_promotions
from neat_gym.envs.compiled.python_types import SharedTypes, get_operator
from neat_gym.envs.compiled.self_type import FieldTooNarrowError, create_field_setter
from neat_gym.envs.compiled.typed_ir import TypedFunction, build_call, is_operation
from neat_gym.errors import EnvFailure
from neat_gym.nn.jit import helper

MAX_LOOP_ITERATIONS = 10_000_000
"""A call whose `while` loops make this many iterations in total is aborted as endless."""

_ERROR_HINTS = {
    "global generator": "Draw from the `rng` argument, so that a seed fixes the episode.",
    "no field np_random": "Draw from the `rng` argument.",
    r"no field|cannot become|attribute .* of type (Uni)?Tuple|setitem\((Uni)?Tuple": (
        "A field is a number, a tuple of numbers or a NumPy array of a fixed shape. Give it such a "
        "value in the class. Instead of a list that grows, keep an array and a length."
    ),
    "no attribute '__call__'": (
        "An instance of a class cannot be created in compiled rules. Use a tuple or a NamedTuple, "
        "or set compiled=False."
    ),
    "SUPER|'super'": "Instead of super().method(...), write Parent.method(self, ...).",
    r"[gs]etitem\(.*float": "If an index is a float, convert it with int().",
    "unify": "Give a variable, and a function's result, the same type on every path.",
    "": (
        "Use only numbers, tuples, arrays, `math` and the NumPy functions that Numba supports, or "
        "set compiled=False."
    ),
}

_GENERATOR_CLASSES = random.Random, np.random.RandomState, np.random.Generator


class Compilation:
    """The state that all functions share during one attempt to compile a class of rules."""

    def __init__(self, shared_types: SharedTypes) -> None:
        """`shared_types` has the Python types of the fields, and is updated in place."""
        self.shared_types = shared_types
        self.faults = FaultRegistry()
        self.aliases = AliasAnalysis()
        self.promotions: dict[TypedFunction, Promotions] = {}
        self.jit_function = _create_jit_decorator(self)
        """A decorator like `numba.njit`, which uses this pipeline."""

    @property
    def uses_float32(self) -> bool:
        return any(promotions.uses_float32 for promotions in self.promotions.values())

    def is_outdated(self) -> bool:
        """Return whether types that were inferred after compiling a function change its code."""
        while True:
            previous_types = repr(self.shared_types)
            promotions = {
                function: plan_promotions(function, self.shared_types)
                for function in self.promotions
            }
            if repr(self.shared_types) == previous_types:
                return promotions != self.promotions


def create_endless_loop_error(location: str, context: str) -> EnvFailure:
    """Create the error for an aborted loop.

    Args:
        location: The result of `FaultRegistry.pop_endless_loop`.
        context: Where the loop ran, such as "the episode with seed 3".
    """
    return EnvFailure(
        f"{location}This loop had not ended after {MAX_LOOP_ITERATIONS:,} iterations, in "
        f"{context}. Give it a way to end."
    )


@register_pass(mutates_CFG=False, analysis_only=False)
class _InstrumentCode(FunctionPass):
    """The checks and rewrites that need no types."""

    _name = "neat_gym_instrument_code"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        function_ir = state.func_ir
        _check_integer_constants(function_ir)
        for block in function_ir.blocks.values():
            statements = []
            for statement in block.body:
                _reject_global_generator(statement, function_ir)
                statements += _rewrite_attribute_store(statement, block.scope)
            block.body = statements
        _limit_loop_iterations(function_ir.blocks, state.pipeline.compilation.faults)
        function_ir._definitions = ir_utils.build_definitions(function_ir.blocks)
        state.typingctx.refresh()  # There may be new setters.
        return True


def _check_integer_constants(function_ir: Any) -> None:
    """Reject an integer constant beyond int64, unless it is only converted or divided."""
    statements = [statement for block in function_ir.blocks.values() for statement in block.body]
    for statement in statements:
        constant = statement.value if isinstance(statement, ir.Assign) else None
        if not isinstance(constant, ir.Const | ir.Global | ir.FreeVar):
            continue
        if isinstance(constant.value, np.generic) or not exceeds_int64(constant.value):
            continue
        uses = [use for use in statements if statement.target in use.list_vars()]
        uses.remove(statement)
        is_only_converted = uses and all(_is_conversion(function_ir, use) for use in uses)
        if not (isinstance(constant.value, int) and is_only_converted):
            raise PythonRequiredError(statement.loc, "an integer constant needs more than 64 bits")
        if not 0 <= constant.value < 2**64:
            statement.value = ir.Const(float(constant.value), constant.loc)


def _is_conversion(function_ir: Any, statement: Any) -> bool:
    """Return whether `statement` is a call of `np.uint64` or a true division."""
    expression: Any = statement.value if isinstance(statement, ir.Assign) else None
    if is_operation(expression, "call"):
        callee = ir_utils.guard(ir_utils.get_definition, function_ir, expression.func)
        return is_operation(callee, "getattr") and callee.attr == "uint64"
    is_binary = is_operation(expression, "binop", "inplace_binop")
    return is_binary and get_operator(expression) is operator.truediv


def _reject_global_generator(statement: Any, function_ir: Any) -> None:
    """Raise `TypingError` if `statement` loads `random`, `np.random` or a global generator."""
    value: Any = statement.value if isinstance(statement, ir.Assign) else None
    if is_operation(value, "getattr"):
        owner = ir_utils.guard(ir_utils.get_definition, function_ir, value.value)
        is_numpy = isinstance(owner, ir.Global | ir.FreeVar) and owner.value is np
        is_generator = is_numpy and value.attr == "random"
    elif isinstance(value, ir.Global | ir.FreeVar):
        receiver = getattr(value.value, "__self__", value.value)
        is_module = value.value is random or value.value is np.random
        is_generator = is_module or isinstance(receiver, _GENERATOR_CLASSES)
    else:
        return
    if is_generator:
        raise TypingError("it draws from a global generator", statement.loc)


def _rewrite_attribute_store(statement: Any, scope: ir.Scope) -> list[Any]:
    """Replace `owner.name = value` by a call of a setter. Keep any other `statement`."""
    if not isinstance(statement, ir.SetAttr):
        return [statement]
    result = scope.redefine("$inserted", statement.loc)
    setter = create_field_setter(statement.attr)
    return build_call(setter, [statement.target, statement.value], result)


def _limit_loop_iterations(blocks: dict[int, ir.Block], faults: FaultRegistry) -> None:
    """Insert a call of `_count_iteration` at the head of each `while` loop in `blocks`."""
    entry_block = blocks[min(blocks)]
    counter = entry_block.scope.redefine("loop.iterations", entry_block.loc)
    for loop in analysis.compute_cfg_from_blocks(blocks).loops().values():
        header = blocks[loop.header]
        if any(header.find_exprs("iternext")):  # A `for` loop always ends.
            continue
        location = header.body[-1].loc
        if not loop.exits:
            source_line = format_source_line(location.filename, location.line)
            raise EnvFailure(f"{source_line}This loop has no way to end.")
        arguments = [counter, *faults.register_loop(location)]
        header.body[:0] = build_call(_count_iteration, arguments, counter)
    zero = ir.Const(0, entry_block.loc, use_literal_type=False)
    entry_block.body.insert(0, ir.Assign(zero, counter, entry_block.loc))


@helper
def _count_iteration(iteration_count: int, fault_address: int, site_id: int) -> int:
    """Increment `iteration_count`. At the limit, store `site_id` at `fault_address` and raise."""
    if iteration_count >= MAX_LOOP_ITERATIONS:
        _store_word(fault_address, site_id)
        raise RuntimeError("The loop does not end.")
    return iteration_count + 1


@intrinsic
def _store_word(typing_context: Any, address_type: Any, value_type: Any) -> Any:
    """Store an int64 value at an integer address."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address, value = arguments
        builder.store(value, builder.inttoptr(address, value.type.as_pointer()))
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), generate_code


@register_pass(mutates_CFG=True, analysis_only=False)
class _PromoteTypes(typed_passes.NopythonTypeInference):
    """Type inference, which is repeated if operands have to be cast."""

    _name = "neat_gym_promote_types"

    def run_pass(self, state: Any) -> bool:
        compilation = state.pipeline.compilation
        super().run_pass(state)
        function = TypedFunction(state)
        promotions = plan_promotions(function, compilation.shared_types)
        compilation.promotions[function] = promotions
        state.metadata["promotions"] = promotions
        if promotions.changes_types:
            apply_promotions(promotions, state.func_ir.blocks)
            state.func_ir._definitions = ir_utils.build_definitions(state.func_ir.blocks)
            state.typingctx.refresh()  # There may be new casts.
            state.return_type = None
            try:
                super().run_pass(state)
            except TypingError as error:
                location = getattr(error, "loc", None) or state.func_ir.loc
                reason = "Numba cannot use Python's types here"
                raise PythonRequiredError(location, reason) from error
        return True


@register_pass(mutates_CFG=False, analysis_only=True)
class _AnalyzeAliases(FunctionPass):
    _name = "neat_gym_analyze_aliases"

    def __init__(self) -> None:
        super().__init__()

    def run_pass(self, state: Any) -> bool:
        state.pipeline.compilation.aliases.add_function(TypedFunction(state), state.func_ir.blocks)
        return False


@register_pass(mutates_CFG=True, analysis_only=False)
class _FuseArrayExpressions(typed_passes.NopythonRewrites):
    _name = "neat_gym_fuse_array_expressions"

    def run_pass(self, state: Any) -> bool:
        return not state.metadata["promotions"].has_narrow_arrays and super().run_pass(state)


@register_pass(mutates_CFG=True, analysis_only=False)
class _LowerWithChecks(typed_passes.NativeLowering):
    _name = "neat_gym_lower_with_checks"
    lowering_class = CheckedLower

    def run_pass(self, state: Any) -> bool:
        state.metadata["faults"] = state.pipeline.compilation.faults
        state.metadata["function"] = TypedFunction(state)
        return super().run_pass(state)


_REPLACED_PASSES = {
    typed_passes.NopythonTypeInference: _PromoteTypes,
    typed_passes.NopythonRewrites: _FuseArrayExpressions,
    typed_passes.NativeLowering: _LowerWithChecks,
}


def _create_jit_decorator(compilation: Compilation) -> Callable[[Any], Any]:
    """Create a `numba.njit` decorator whose passes report to `compilation`."""

    class RulesCompiler(compiler.CompilerBase):
        def define_pipelines(self) -> list[Any]:
            self.compilation = compilation
            manager = compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
            manager.passes = [
                (_REPLACED_PASSES.get(cls, cls), description) for cls, description in manager.passes
            ]
            manager.add_pass_after(_InstrumentCode, untyped_passes.InlineClosureLikes)
            manager.add_pass_after(_AnalyzeAliases, typed_passes.PreLowerStripPhis)
            manager.finalize()
            return [manager]

        def compile_extra(self, function: FunctionType) -> Any:
            code = function.__code__
            _reject_exception_handlers(code)
            propagated = FieldTooNarrowError, PythonRequiredError
            with (
                translate_compile_errors(code, _ERROR_HINTS, propagated),
                _use_static_shape_errors(),
            ):
                return super().compile_extra(function)

    return numba.njit(
        pipeline_class=RulesCompiler,
        boundscheck=True,
        forceinline=True,
        no_cpython_wrapper=True,
        no_cfunc_wrapper=True,
    )


def _reject_exception_handlers(code: CodeType) -> None:
    """Raise `PythonRequiredError` if `code` could catch the failure of a run-time check."""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "PUSH_EXC_INFO":
            lines = (line for start, _, line in code.co_lines() if start >= instruction.offset)
            location = ir.Loc(code.co_filename, next(filter(None, lines), code.co_firstlineno))
            raise PythonRequiredError(location, "exceptions are handled only in Python")


@helper
def _raise_shape_error(source_shape: Any, target_shape: Any) -> None:
    raise ValueError("cannot assign slice from input of different size")


@contextmanager
def _use_static_shape_errors() -> Iterator[None]:
    """Give slice assignments a constant error message, for the duration of a compilation.

    Numba's message formats both shapes, so `observation[:] = x, y` would compile its string
    library, which takes longer than most rules. Only the interpreter's error is ever shown. The
    caller holds Numba's global compiler lock, so no other thread sees the replacement.
    """
    original = arrayobj.raise_with_shape_context
    arrayobj.raise_with_shape_context = _raise_shape_error
    try:
        yield
    finally:
        arrayobj.raise_with_shape_context = original
