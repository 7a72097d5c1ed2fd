"""Twins: SIMD versions of an env's `step`, which run inside the compiled rollout loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType
from typing import Any

from numba import types
from numba.core import compiler

import neat_gym.nn.lane_math  # noqa: F401  (registers np.sin and the like for `Lanes`)
from neat_gym.envs.compilation import FunctionCopier, get_module_name, translate_compile_errors
from neat_gym.envs.fingerprints import compute_fingerprint, is_user_module
from neat_gym.nn.jit import compile_callback, helper
from neat_gym.nn.lanes import Lanes, Rows, lanes_type, rows_type

__all__ = ["Lanes", "Rows", "Twin", "helper"]

StepFunction = Callable[[Rows, Rows, Rows], tuple[Lanes, Lanes]]
_STEP_SIGNATURE = types.UniTuple(lanes_type, 2)(rows_type, rows_type, rows_type)

_ERROR_HINTS = {
    r"bool\(Lanes|Lanes to bool": (
        "A value holds many episodes. Write np.where(test, a, b) instead of `if`, and &, | and ~ "
        "instead of `and`, `or` and `not`. Or write a CompiledEnv."
    ),
    "": (
        "A twin can use arithmetic, comparisons, state[i] with a fixed i, and a few NumPy "
        "functions, which docs/twins.md lists. A CompiledEnv can use much more."
    ),
}


@dataclass(frozen=True)
class Twin:
    """An env's `step`, written to advance many episodes at once.

    An env provides one from a method `compiled_twin()`. It must keep all that changes during an
    episode in a sequence of numbers, `env.state`. Episodes start from the env's own `reset`.

    Args:
        step: `step(state, action, observation)` updates `state`, fills `observation` and returns
            `(reward, terminated)`. Each `state[i]` holds one value for each episode, so it is
            written as NumPy code, with `np.where` instead of `if`. Functions that it calls need
            `@helper`.
        low: The lower bound of each value of `state`. Before a run, the twin is compared with the
            env on states between `low` and `high`; during the run, on the champion's episodes.
        high: The upper bound of each value of `state`.
        constants: The values that `step` assumes for attributes of the env, by name. If one
            differs, the twin is not used.
    """

    step: StepFunction
    low: Sequence[float]
    high: Sequence[float]
    constants: Mapping[str, Any] = field(default_factory=dict)


class _TwinCompiler(compiler.Compiler):
    """Numba's default pipeline, with errors that name the line in the innermost function."""

    def compile_extra(self, function: FunctionType) -> Any:
        with translate_compile_errors(function.__code__, _ERROR_HINTS):
            return super().compile_extra(function)


_cache: dict[str, Any] = {}
"""The compiled steps, by a fingerprint of their code and of the globals that they read."""


def compile_step(step: StepFunction) -> Any:
    """Compile a twin's `step` for kernels. Numba freezes globals, so a change to one recompiles."""
    key = compute_fingerprint(step)
    if key not in _cache:
        function: Any = getattr(step, "py_func", step)
        if is_user_module(function.__module__):
            copier = FunctionCopier(partial(helper, pipeline_class=_TwinCompiler), _is_user_code)
            function = copier.copy_function(function)
        with translate_compile_errors(function.__code__, _ERROR_HINTS):
            _cache[key] = compile_callback(function, _STEP_SIGNATURE)
    return _cache[key]


def _is_user_code(value: Any, caller_module: str) -> bool:
    return is_user_module(get_module_name(value))
