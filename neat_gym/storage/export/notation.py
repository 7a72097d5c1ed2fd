"""Writing an `Equation` in a notation: C, Python, plain text or LaTeX."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from neat_gym.storage.export.equations import Equation, Term, Variable


@dataclass(frozen=True)
class Notation:
    """The spelling of expressions. In a template, `{0}` and `{1}` are the arguments.

    Attributes:
        functions: A template for each activation, and for "max" and "min" of two values.
        default_function: The template for any other activation, whose name is `{1}`.
        format_offset: Replaces `format_number` for an input's mean, which needs more digits.
    """

    format_number: Callable[[float], str]
    format_variable: Callable[[Variable], str]
    times: str
    functions: Mapping[str, str]
    default_function: str = "{1}({0})"
    format_offset: Callable[[float], str] | None = None

    def format_equation(self, equation: Equation) -> str:
        """Return the right-hand side of `equation`."""
        if equation.aggregation == "sum":
            parts = list(map(self.format_term, equation.terms))
        else:
            parts = [self._format_aggregate(equation)]
        if equation.bias or not parts:
            parts.insert(0, self.format_number(equation.bias))
        net_input = join_sum(parts)
        if equation.activation == "identity":
            return net_input
        template = self.functions.get(equation.activation, self.default_function)
        return template.format(net_input, equation.activation)

    def format_term(self, term: Term) -> str:
        source = self.format_variable(term.source)
        if term.offset:
            format_offset = self.format_offset or self.format_number
            source = f"({join_sum([source, format_offset(-term.offset)])})"
        if abs(term.weight) == 1:
            return source if term.weight > 0 else f"-{source}"
        return f"{self.format_number(term.weight)}{self.times}{source}"

    def _format_aggregate(self, equation: Equation) -> str:
        first, *others = map(self.format_term, equation.terms)
        if equation.aggregation == "product":
            return self.times.join(f"({text})" for text in (first, *others))
        for text in others:
            first = self.functions[equation.aggregation].format(first, text)
        return first


def join_sum(parts: list[str]) -> str:
    """Add `parts`, writing a part that begins with a minus sign as a subtraction."""
    text = parts[0]
    for part in parts[1:]:
        text += f" - {part[1:]}" if part.startswith("-") else f" + {part}"
    return text
