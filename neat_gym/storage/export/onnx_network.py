"""A network's nodes and activation functions as ONNX operators."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from neat_gym.activations.formula import Formula
from neat_gym.storage.export.description import NodeDescription, PolicyDescription
from neat_gym.storage.export.onnx_graph import BOOL, FLOAT, GraphBuilder, Tensor

_OPERATORS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "absolute": "Abs",
    "log": "Log",
    "sqrt": "Sqrt",
    "sin": "Sin",
    "cos": "Cos",
    "floor": "Floor",
}
"""The operations of a formula that are a single ONNX operator."""
_REDUCTIONS = {
    "product": "ReduceProd",
    "max": "ReduceMax",
    "min": "ReduceMin",
    "mean": "ReduceMean",
}


class SlotValues:
    """A tensor of shape (batch, columns), with one column for each slot that has a value so far."""

    def __init__(self, graph: GraphBuilder, values: Tensor, slots: Sequence[int]) -> None:
        self._graph = graph
        self._values = values
        self._columns = {slot: column for column, slot in enumerate(slots)}

    def gather_slots(self, slots: Sequence[int]) -> Tensor:
        """Return the values of `slots`, of shape (batch, len(slots))."""
        return self._graph.gather_columns(self._values, [self._columns[slot] for slot in slots])

    def evaluate_nodes(self, nodes: list[NodeDescription], formulas: list[Formula]) -> None:
        """Add the values of `nodes`, with one matrix product for each depth and activation."""
        depths = dict.fromkeys(self._columns, 0)
        layers = defaultdict(list)
        for node in nodes:
            depths[node.slot] = 1 + max((depths[source] for source, _ in node.edges), default=0)
            layers[depths[node.slot], node.activation, node.aggregation].append(node)
        for (_, activation, _), layer in sorted(layers.items()):
            self._evaluate_layer(layer, formulas[activation])

    def _evaluate_layer(self, nodes: list[NodeDescription], formula: Formula) -> None:
        """Add the values of `nodes`, which have the same aggregation."""
        graph = self._graph
        if nodes[0].aggregation == "sum":
            aggregates = self._sum_terms(nodes)
        else:
            aggregates = graph.concatenate_columns(*map(self._aggregate_terms, nodes))
        biases = np.array([node.bias for node in nodes], np.float32)
        activations = _add_formula(graph, formula, graph.add_op("Add", aggregates, biases))
        self._values = graph.concatenate_columns(self._values, activations)
        for node in nodes:
            self._columns[node.slot] = len(self._columns)

    def _sum_terms(self, nodes: list[NodeDescription]) -> Tensor:
        """Return the weighted sums of `nodes`, of shape (batch, nodes)."""
        node_weights = [dict(edge for edge in node.edges if edge[1]) for node in nodes]
        sources = sorted({source for weights in node_weights for source in weights}) or [0]
        matrix = np.array(
            [[weights.get(source, 0) for weights in node_weights] for source in sources], np.float32
        )
        return self._graph.add_op("MatMul", self.gather_slots(sources), matrix)

    def _aggregate_terms(self, node: NodeDescription) -> Tensor:
        """Return the aggregate of a `node` that is not a sum, of shape (batch, 1)."""
        graph = self._graph
        if not node.edges:
            return graph.add_op(
                "Add", self._sum_terms([node]), float(node.aggregation == "product")
            )
        sources, weights = zip(*node.edges, strict=True)
        terms = graph.add_op("Mul", self.gather_slots(sources), np.array(weights, np.float32))
        return graph.add_op(_REDUCTIONS[node.aggregation], terms, axes=[1])


def add_network(graph: GraphBuilder, policy: PolicyDescription, inputs: Tensor) -> Tensor:
    """Return the outputs for normalized `inputs` (batch, inputs).

    A recurrent network also adds the input "state" and the output "next_state".
    """
    first_memory_node = len(policy.nodes) - policy.memory_count
    memory_nodes = policy.nodes[first_memory_node:]
    if memory_nodes:
        state = graph.add_input("state", FLOAT, [len(memory_nodes)])
        inputs = graph.concatenate_columns(inputs, state)
    initial_slots = [*range(policy.input_count), *(node.slot for node in memory_nodes)]
    values = SlotValues(graph, inputs, initial_slots)
    values.evaluate_nodes(policy.nodes[:first_memory_node], policy.formulas)
    if memory_nodes:
        # A memory node copies the source of its only edge.
        sources = values.gather_slots([node.edges[0][0] for node in memory_nodes])
        next_state = _add_formula(graph, policy.formulas[memory_nodes[0].activation], sources)
        graph.add_output("next_state", next_state, element_type=FLOAT, shape=[len(memory_nodes)])
    return values.gather_slots(range(policy.input_count, policy.input_count + policy.output_count))


def _add_formula(graph: GraphBuilder, formula: Formula, x: Tensor) -> Tensor:
    """Return the activation function `formula`, applied to each element of `x`."""
    results: list[Tensor] = []
    for operation, operands, constant in formula:
        if operands:
            results.append(_add_operation(graph, operation, [results[index] for index in operands]))
        elif operation == "x":
            results.append(x)
        else:
            results.append(graph.add_op("Expand", constant, graph.add_op("Shape", x)))
    return results[-1]


def _add_operation(graph: GraphBuilder, operation: str, operands: list[Tensor]) -> Tensor:
    """Add one operation. exp and tanh follow the kernels, so that saturated outputs tie alike."""
    match operation:
        case "exp":
            return graph.add_op("Exp", graph.add_op("Clip", operands[0], -87.0, 87.0))
        case "tanh":
            exponential = _add_operation(graph, "exp", [graph.add_op("Mul", operands[0], 2.0)])
            quotient = graph.add_op("Div", 2.0, graph.add_op("Add", exponential, 1.0))
            return graph.add_op("Sub", 1.0, quotient)
        case "where":
            condition, *branches = operands
            return graph.add_op("Where", graph.cast_tensor(condition, BOOL), *branches)
        case "less" | "equal":
            return graph.cast_tensor(graph.add_op(operation.title(), *operands), FLOAT)
        case _:
            return graph.add_op(_OPERATORS[operation], *operands)
