"""A small policy's formula, as plain text and as LaTeX."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from neat_gym.policy.actions import count_head_outputs
from neat_gym.storage.export.description import PolicyDescription
from neat_gym.storage.export.equations import Equation, Equations, Term, Variable
from neat_gym.storage.export.notation import Notation, join_sum

_LATEX_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_FUNCTIONS = {"max": "max({0}, {1})", "min": "min({0}, {1})"}
_LATEX_FUNCTIONS = {"max": r"\max({0}, {1})", "min": r"\min({0}, {1})", "tanh": r"\tanh({0})"}


def format_text_formula(policy: PolicyDescription, equations: Equations) -> str:
    """Return one line for each hidden node and each action."""
    notation = Notation(
        "{:.4g}".format, lambda _: "", " * ", _FUNCTIONS, format_offset="{:.8g}".format
    )
    lines = _list_lines(policy, equations, notation, lambda name: name)
    return "\n".join(f"{left} = {right}" for left, right in lines)


def format_latex_formula(policy: PolicyDescription, equations: Equations) -> str:
    """Return the same lines as an `aligned` environment of amsmath."""
    notation = Notation(
        _format_latex_number,
        lambda _: "",
        r" \cdot ",
        _LATEX_FUNCTIONS,
        r"\operatorname{{{1}}}({0})",
        format_offset=partial(_format_latex_number, digit_count=8),
    )
    # An activation's name is an identifier, whose underscores need escaping too.
    renamed = [
        equation._replace(activation=equation.activation.replace("_", r"\_"))
        for equation in equations.equations
    ]
    lines = _list_lines(policy, replace(equations, equations=renamed), notation, _format_latex_name)
    body = " \\\\\n".join(f"{left} &= {right}" for left, right in lines)
    return f"\\begin{{aligned}}\n{body}\n\\end{{aligned}}"


def _list_lines(
    policy: PolicyDescription,
    equations: Equations,
    notation: Notation,
    format_name: Callable[[str], str],
) -> list[tuple[str, str]]:
    heads = policy.spec.heads
    head_indices = np.arange(len(heads)).repeat(count_head_outputs(heads))
    read_variables = {term.source for item in equations.equations for term in item.terms}
    read_variables |= set(equations.memory_sources)

    def get_name(variable: Variable) -> str:
        if variable.category == "input":
            return policy.get_input_name(variable.number)
        if variable.category == "hidden":
            return f"h{variable.number + 1}"
        if variable.category == "memory":
            return f"previous {get_name(equations.memory_sources[variable.number])}"
        is_option = heads[head_indices[variable.number]]["options"]
        return f"{'score' if is_option else 'raw'}[{policy.get_output_name(variable.number)}]"

    notation = replace(notation, format_variable=lambda variable: format_name(get_name(variable)))
    by_target = {equation.target: equation for equation in equations.equations}
    action_lines = []
    for head_index, head in enumerate(heads):
        outputs = [
            by_target[Variable("output", index)]
            for index in np.flatnonzero(head_indices == head_index).tolist()
        ]
        is_read = any(output.target in read_variables for output in outputs)
        left = "action" if len(heads) == 1 else f"action {head_index}"
        if not head["options"]:
            left = policy.get_output_name(outputs[0].target.number)
            right = _format_continuous_action(head, outputs[0], notation, is_read)
        elif _decodes_quantity(outputs) and not is_read:
            radius = (len(outputs) - 1) / 2
            quantity = Equation(
                outputs[0].target, "identity", "sum", 0.0, [Term(1.0, outputs[0].terms[0].source)]
            )
            level = _scale_equation(quantity, radius, radius)
            right = _call_function(
                "round", _format_clip(level, 0, len(outputs) - 1, notation), notation
            )
            left += " index"
        else:
            action_lines.append(
                (format_name(left), format_name("the option with the highest score"))
            )
            continue
        action_lines.append((format_name(left), right))
        for output in [] if is_read else outputs:
            del by_target[output.target]
    lines = [
        (notation.format_variable(target), notation.format_equation(equation))
        for target, equation in by_target.items()
    ]
    return lines + action_lines


def _format_continuous_action(
    head: np.void, output: Equation, notation: Notation, is_read: bool
) -> str:
    _, centre, radius, low, high = head.tolist()
    if is_read:
        output = Equation(output.target, "identity", "sum", 0.0, [Term(1.0, output.target)])
    if output.activation == "identity" and output.aggregation == "sum":
        return _format_clip(_scale_equation(output, centre, radius), low, high, notation)
    parts = [
        f"{notation.format_number(radius)}{notation.times}({notation.format_equation(output)})"
    ]
    if centre:
        parts.insert(0, notation.format_number(centre))
    return _clip_text(join_sum(parts), low, high, notation)


def _scale_equation(equation: Equation, centre: float, radius: float) -> Equation:
    """Return the linear `equation` for `centre + radius * target`."""
    terms = [term._replace(weight=radius * term.weight) for term in equation.terms]
    return equation._replace(bias=centre + radius * equation.bias, terms=terms)


def _format_clip(equation: Equation, low: float, high: float, notation: Notation) -> str:
    return _clip_text(notation.format_equation(equation), low, high, notation)


def _clip_text(text: str, low: float, high: float, notation: Notation) -> str:
    if min(abs(low), abs(high)) > 1e30:
        return text
    return _call_function(
        "clip", f"{text}, {notation.format_number(low)}, {notation.format_number(high)}", notation
    )


def _call_function(name: str, arguments: str, notation: Notation) -> str:
    return notation.default_function.format(arguments, name)


def _decodes_quantity(outputs: list[Equation]) -> bool:
    """Return whether `outputs` are those of `evolution/quantities.py`."""
    sources = {term.source for output in outputs for term in output.terms}
    if (
        len(sources) != 1
        or next(iter(sources)).category != "hidden"
        or any(len(output.terms) != 1 for output in outputs)
    ):
        return False
    levels = np.linspace(-1, 1, len(outputs))
    parameters = [(output.terms[0].weight, output.bias) for output in outputs]
    return np.allclose(parameters, np.column_stack([levels, -(levels**2) / 2]), atol=1e-6)


def _format_latex_number(value: float, digit_count: int = 4) -> str:
    return re.sub(r"e\+?(-?)0*(\d+)", r" \\times 10^{\1\2}", f"{value:.{digit_count}g}")


def _format_latex_name(name: str) -> str:
    escaped = re.sub(
        r"[\\~^{}$&#_%]",
        lambda match: _LATEX_ESCAPES.get(match[0], f"\\{match[0]}"),
        " ".join(name.split()),
    )
    return f"\\text{{{escaped}}}"
