"""Exporting a small policy as straight-line C or Python, with the env's own names.

Both have the interface of the table-driven exports, and only the code that the network needs.
"""

import re
from collections.abc import Callable
from functools import partial
from textwrap import fill

import numpy as np

from neat_gym.nn.activations import MEMORY_LIMIT
from neat_gym.policy.spaces import Box, Choices, get_flat_size
from neat_gym.storage.export.description import PolicyDescription
from neat_gym.storage.export.equations import Equation, Equations, Term, Variable
from neat_gym.storage.export.notation import Notation
from neat_gym.storage.export.summary import escape_comment, summarize_policy

_UNBOUNDED = 1e30
_PYTHON_FUNCTIONS = {
    "tanh": "math.tanh({0})",
    "sigmoid": "0.5 + 0.5 * math.tanh(0.5 * ({0}))",
    "steep_sigmoid": "0.5 + 0.5 * math.tanh(2.45 * ({0}))",
    "relu": "max(0.0, {0})",
    "sine": "math.sin({0})",
    "gaussian": "math.exp(-({0}) ** 2)",
    "abs": "abs({0})",
    "max": "max({0}, {1})",
    "min": "min({0}, {1})",
    "clip": "min(max({0}, {1}), {2})",
}
_C_FUNCTIONS = {
    "tanh": "tanhf({0})",
    "sigmoid": "0.5f + 0.5f * tanhf(0.5f * ({0}))",
    "steep_sigmoid": "0.5f + 0.5f * tanhf(2.45f * ({0}))",
    "relu": "fmaxf(0.0f, {0})",
    "sine": "sinf({0})",
    "gaussian": "expf(-powf({0}, 2))",
    "abs": "fabsf({0})",
    "max": "fmaxf({0}, {1})",
    "min": "fminf({0}, {1})",
    "clip": "fminf(fmaxf({0}, {1}), {2})",
}


def find_straight_line_equations(policy: PolicyDescription) -> Equations | None:
    """Return the equations if `policy` is small, and maps a vector to a vector or an option."""
    spec = policy.spec
    equations = Equations.from_description(policy)
    if equations is None or not _is_float_vector(spec.observation_space, "float32", "float64"):
        return None
    if not {equation.activation for equation in equations.equations} <= {
        "identity",
        *_C_FUNCTIONS,
    } - {"max", "min", "clip"}:
        return None
    if _is_float_vector(spec.action_space, "float32"):
        return equations
    # Saturated outputs tie, and only the tables round them as training did.
    is_linear = all(
        equation.activation == "identity"
        for equation in equations.equations
        if equation.target.category == "output"
    )
    is_discrete = isinstance(spec.action_space, Choices) and not spec.action_space.shape
    return (
        equations if is_discrete and is_linear and abs(_get_first_option(policy)) < 2**23 else None
    )


def generate_python_code(
    policy: PolicyDescription, equations: Equations, format_version: int
) -> str:
    """Return a module that defines `act`."""
    notation = Notation(
        partial(_format_float, suffix=""),
        _create_namer(policy, "state[{}]"),
        " * ",
        _PYTHON_FUNCTIONS,
    )
    statements = [
        f"if len(observation) != {policy.input_count} or not all(map(math.isfinite, observation)):",
        f'    raise ValueError("This needs an observation of {policy.input_count} finite values.")',
    ]
    if equations.memory_sources:
        statements.append(
            f"state = [0.0] * {len(equations.memory_sources)} if state is None else state"
        )
    statements += [
        f"{name} = {value}"
        for name, value in _list_assignments(equations, notation, "float(observation[{}])")
    ]
    next_state = "None"
    if equations.memory_sources:
        next_state = f"[{', '.join(_list_memory_values(equations, notation))}]"
    if isinstance(policy.spec.action_space, Choices):
        first_option = _get_first_option(policy)
        statements += [
            f"scores = [{', '.join(_list_output_names(policy, notation))}]",
            "options = [option for option in range(len(scores)) if mask is None or mask[option]]",
            "action = max(options, key=scores.__getitem__, default=0)",
        ]
        if first_option:
            statements.append(f"action += {first_option}")
    else:
        statements.append(f"action = [{', '.join(_list_actions(policy, notation))}]")
    statements.append(f"return action, {next_state}")
    lines = [
        f'"""{_format_title(policy, format_version)}',
        "",
        *_summarize_equations(policy, equations),
        '"""',
        "",
        "import math",
        "",
        "",
        "def act(observation, state=None, mask=None):",
        '    """Return the action and the next `state`, which is None as an episode begins."""',
        *(f"    {statement}" for statement in statements),
    ]
    return "\n".join(lines) + "\n"


def generate_c_code(
    policy: PolicyDescription, equations: Equations, prefix: str, format_version: int
) -> str:
    """Return a header that defines `{prefix}_act`."""
    notation = Notation(
        partial(_format_float, suffix="f"),
        _create_namer(policy, "state->memory[{}]"),
        " * ",
        _C_FUNCTIONS,
    )
    macro = prefix.upper()
    memory_size = max(1, len(equations.memory_sources))  # C has no empty arrays.
    uses_double = _is_float_vector(policy.spec.observation_space, "float64")
    statements = [
        f"for (int index = 0; index < {macro}_OBSERVATIONS; index++)",
        "    if (!isfinite(observation[index])) return 0;",
        *(
            f"const float {name} = {value};"
            for name, value in _list_assignments(
                equations, notation, "(float)observation[{}]" if uses_double else "observation[{}]"
            )
        ),
        *(
            f"state->memory[{index}] = {value};"
            for index, value in enumerate(_list_memory_values(equations, notation))
        ),
    ]
    if not equations.memory_sources:
        statements.append("(void)state;")
    if isinstance(policy.spec.action_space, Choices):
        statements += [
            f"const float scores[] = {{{', '.join(_list_output_names(policy, notation))}}};",
            "int best = -1;",
            f"for (int option = 0; option < {macro}_OPTIONS; option++)",
            "    if ((!mask || mask[option]) && (best < 0 || scores[option] > scores[best]))",
            "        best = option;",
            f"action[0] = (float)((best < 0 ? 0 : best) + {_get_first_option(policy)});",
        ]
    else:
        statements.append("(void)mask;")
        statements += [
            f"action[{index}] = {value};"
            for index, value in enumerate(_list_actions(policy, notation))
        ]
    lines = [
        f"/* {_format_title(policy, format_version)}",
        " *",
        *(f" * {line}" for line in _summarize_equations(policy, equations)),
        " *",
        " * Zero the state as an episode begins. The mask may be NULL; 0 forbids an option.",
        " * The result is 0 if an observed value is not finite, and otherwise 1.",
        " */",
        f"#ifndef {macro}_H",
        f"#define {macro}_H",
        "",
        "#include <math.h>",
        "#include <stddef.h>",
        "",
        f"#define {macro}_OBSERVATIONS {policy.input_count}",
        f"#define {macro}_ACTIONS {len(policy.spec.heads)}",
        f"#define {macro}_OPTIONS {get_flat_size(policy.spec.action_space)}",
        "",
        f"typedef {'double' if uses_double else 'float'} {prefix}_number;",
        f"typedef struct {{ float memory[{memory_size}]; }} {prefix}_state;",
        "",
        f"static inline int {prefix}_act(",
        f"    {prefix}_state *state, const {prefix}_number *observation,",
        f"    const unsigned char *mask, {prefix}_number *action",
        ") {",
        *map(_wrap_c_statement, [*statements, "return 1;"]),
        "}",
        "",
        "#endif",
    ]
    return "\n".join(lines) + "\n"


def _format_title(policy: PolicyDescription, format_version: int) -> str:
    label = escape_comment(policy.label)
    return f"A controller for {label}, evolved by neat_gym. Format version {format_version}."


def _summarize_equations(policy: PolicyDescription, equations: Equations) -> list[str]:
    weight_count = sum(len(equation.terms) for equation in equations.equations)
    return summarize_policy(policy, len(equations.memory_sources), weight_count)


def _list_assignments(
    equations: Equations, notation: Notation, input_template: str
) -> list[tuple[str, str]]:
    """Return the name and the expression of each input that is read, and of each node."""
    assignments = [
        (
            notation.format_variable(Variable("input", index)),
            _format_clip(input_template.format(index), *bounds, notation),
        )
        for index, bounds in equations.input_bounds.items()
    ]
    return assignments + [
        (notation.format_variable(equation.target), notation.format_equation(equation))
        for equation in equations.equations
    ]


def _list_memory_values(equations: Equations, notation: Notation) -> list[str]:
    return [
        _format_clip(notation.format_variable(source), -MEMORY_LIMIT, MEMORY_LIMIT, notation)
        for source in equations.memory_sources
    ]


def _list_output_names(policy: PolicyDescription, notation: Notation) -> list[str]:
    return [
        notation.format_variable(Variable("output", index)) for index in range(policy.output_count)
    ]


def _list_actions(policy: PolicyDescription, notation: Notation) -> list[str]:
    actions = []
    for index, (_, centre, radius, low, high) in enumerate(policy.spec.heads.tolist()):
        output = Variable("output", index)
        value = notation.format_equation(
            Equation(output, "identity", "sum", centre, [Term(radius, output)])
        )
        actions.append(_format_clip(value, low, high, notation))
    return actions


def _format_clip(value: str, low: float, high: float, notation: Notation) -> str:
    if low < -_UNBOUNDED and high > _UNBOUNDED:
        return value
    return notation.functions["clip"].format(
        value, notation.format_number(low), notation.format_number(high)
    )


def _create_namer(policy: PolicyDescription, memory_template: str) -> Callable[[Variable], str]:
    """Return a function that gives distinct identifiers, whose prefixes rule out any keyword."""
    names: dict[Variable, str] = {}

    def get_identifier(variable: Variable) -> str:
        if variable.category == "memory":
            return memory_template.format(variable.number)
        if variable.category == "hidden":
            return f"h{variable.number + 1}"
        if variable not in names:
            is_input = variable.category == "input"
            label = (policy.get_input_name if is_input else policy.get_output_name)(variable.number)
            words = re.findall(r"[a-z0-9]+", label.lower().removeprefix(f"{variable.category} "))
            name = "_".join(["in" if is_input else "out", *(words or [str(variable.number)])])
            while name in names.values():
                name += f"_{variable.number}"
            names[variable] = name
        return names[variable]

    return get_identifier


def _format_float(value: float, suffix: str) -> str:
    """Return the shortest literal that gives the nearest float32."""
    max_value = float(np.finfo(np.float32).max)
    return f"{np.float32(min(max(value, -max_value), max_value))!s}{suffix}"


def _wrap_c_statement(statement: str) -> str:
    return fill(
        statement,
        100,
        initial_indent=" " * 4,
        subsequent_indent=" " * 8,
        break_on_hyphens=False,
        break_long_words=False,
    )


def _is_float_vector(space: object, *dtypes: str) -> bool:
    return isinstance(space, Box) and len(space.shape) == 1 and space.dtype in dtypes


def _get_first_option(policy: PolicyDescription) -> int:
    space = policy.spec.action_space
    return space.starts[0] if isinstance(space, Choices) else 0
