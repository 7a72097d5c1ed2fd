"""A small policy as equations in the env's raw units, for formulas and for straight-line code.

The normalizer is folded into the weights, and nodes that no action depends on are left out.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from neat_gym.policy.spaces import Choices, get_leaves
from neat_gym.storage.export.description import NodeDescription, PolicyDescription

MAX_LINKS = 150
_MAX_FOLDED_OFFSET = 10
"""If an input's mean is more standard deviations from 0, a bias would lose too many digits."""


class Variable(NamedTuple):
    category: Literal["input", "hidden", "output", "memory"]
    number: int
    """Its index among the variables of its category."""


class Term(NamedTuple):
    """`weight * (source - offset)`. A sum's bias absorbs the offset, unless it is large."""

    weight: float
    source: Variable
    offset: float = 0.0


class Equation(NamedTuple):
    """`target = activation(bias + aggregation(terms))`."""

    target: Variable
    activation: str
    aggregation: str
    bias: float
    terms: list[Term]


@dataclass(frozen=True, eq=False)
class Equations:
    """The equations in evaluation order, and what they read and keep.

    Attributes:
        input_bounds: For each input that is read, the raw values that it is clipped to.
        memory_sources: For each memory variable, the variable whose last value it holds.
    """

    input_bounds: dict[int, tuple[float, float]]
    equations: list[Equation]
    memory_sources: list[Variable]

    @classmethod
    def from_description(cls, policy: PolicyDescription) -> Equations | None:
        """Return None if `policy` is large, has filters or afterstates, or has one-hot inputs."""
        spec = policy.spec
        is_one_hot = any(
            isinstance(leaf, Choices) for _, leaf in get_leaves(spec.observation_space)
        )
        nodes = _select_used_nodes(policy)
        if (
            policy.filters
            or policy.afterstates
            or is_one_hot
            or sum(len(node.edges) for node in nodes) > MAX_LINKS
        ):
            return None
        variables = {index: Variable("input", index) for index in range(policy.input_count)}
        memory_nodes = [
            node for node in nodes if policy.activation_names[node.activation] == "memory"
        ]
        other_nodes = nodes[: len(nodes) - len(memory_nodes)]
        first_hidden_slot = policy.input_count + policy.output_count
        hidden_slots = [node.slot for node in other_nodes if node.slot >= first_hidden_slot]
        variables |= {slot: Variable("hidden", index) for index, slot in enumerate(hidden_slots)}
        variables |= {
            node.slot: Variable("memory", index) for index, node in enumerate(memory_nodes)
        }
        variables |= {
            policy.input_count + index: Variable("output", index)
            for index in range(policy.output_count)
        }

        read_slots = sorted({slot for node in nodes for slot, _ in node.edges})
        radii = policy.input_limit / spec.scale
        return cls(
            input_bounds={
                slot: (float(spec.mean[slot] - radii[slot]), float(spec.mean[slot] + radii[slot]))
                for slot in read_slots
                if slot < policy.input_count
            },
            equations=[_create_equation(node, variables, policy) for node in other_nodes],
            memory_sources=[variables[node.edges[0][0]] for node in memory_nodes],
        )


def _select_used_nodes(policy: PolicyDescription) -> list[NodeDescription]:
    nodes = {node.slot: node for node in policy.nodes}
    pending_slots = list(range(policy.input_count, policy.input_count + policy.output_count))
    used_slots = set(pending_slots)
    while pending_slots:
        source_slots = {slot for slot, _ in nodes[pending_slots.pop()].edges if slot in nodes}
        pending_slots += source_slots - used_slots
        used_slots |= source_slots
    return [node for node in policy.nodes if node.slot in used_slots]


def _create_equation(
    node: NodeDescription, variables: dict[int, Variable], policy: PolicyDescription
) -> Equation:
    terms = [
        Term(
            weight * float(policy.spec.scale[slot]), variables[slot], float(policy.spec.mean[slot])
        )
        if slot < policy.input_count
        else Term(weight, variables[slot])
        for slot, weight in node.edges
    ]
    aggregation = node.aggregation
    bias = node.bias
    if aggregation == "mean" or len(terms) <= 1:
        bias += 1.0 if aggregation == "product" and not terms else 0.0
        terms = [term._replace(weight=term.weight / len(terms)) for term in terms]
        aggregation = "sum"
    if aggregation == "sum":
        for index, term in enumerate(terms):
            scale = policy.spec.scale[term.source.number] if term.offset else 0
            if abs(term.offset * scale) <= _MAX_FOLDED_OFFSET:
                bias -= term.weight * term.offset
                terms[index] = term._replace(offset=0.0)
    return Equation(
        variables[node.slot], policy.activation_names[node.activation], aggregation, bias, terms
    )
