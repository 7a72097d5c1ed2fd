"""Backpropagation for any topology, and backpropagation through time for recurrent networks.

Memory nodes are ordinary nodes that are evaluated last. The backward pass therefore begins by
propagating their gradients from the next time step, and needs no special case for recurrence.
"""

import numpy as np

from neat_gym.nn.activations import MEMORY, compute_derivative, needs_input
from neat_gym.nn.aggregations import SUM, compute_net_input, compute_term_derivative
from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Rows


@helper
def copy_hidden_state(nodes: np.ndarray, previous_values: Rows, values: Rows) -> None:
    """Copy the memory slots of the network `nodes` from `previous_values` to `values`."""
    node_index = len(nodes) - 1
    while nodes[node_index]["activation"] == MEMORY:
        slot = nodes[node_index]["slot"]
        values[slot] = previous_values[slot]
        node_index -= 1


@helper
def backpropagate(
    nodes: np.ndarray,
    edges: np.ndarray,
    values: Rows,
    value_gradients: Rows,
    bias_gradients: Rows,
    weight_gradients: Rows,
) -> None:
    """Accumulate one network's `bias_gradients` and `weight_gradients` for one time step.

    Args:
        nodes: The network's slice of `NetworkBatch.nodes`.
        edges: All of `NetworkBatch.edges`.
        values: This time step's activations by slot, with the hidden state that it started from.
        value_gradients: The gradient of the loss by slot. It is consumed: each node's entry is
            reset to 0, and the memory slots receive the gradients for the previous time step.
        bias_gradients: Indexed like `nodes`.
        weight_gradients: Indexed by edge, from the network's first edge.
    """
    first_edge = np.int64(nodes[0]["first"])
    for node_index in range(len(nodes) - 1, -1, -1):
        node = nodes[node_index]
        activation = node["activation"]
        slot = node["slot"]
        # Most derivatives need only the output, which saves recomputing the sum.
        net_input = values[slot]
        if needs_input(activation):
            net_input = compute_net_input(node, edges, values)
        delta = value_gradients[slot] * compute_derivative(activation, net_input, values[slot])
        value_gradients[slot] = 0.0
        bias_gradients[node_index] += delta
        for edge_index in range(np.int64(node["first"]), np.int64(node["last"])):
            source = edges[edge_index]["slot"]
            term_delta = delta
            if node["aggregation"] != SUM:
                term_delta = delta * compute_term_derivative(node, edges, values, edge_index)
            weight_gradients[edge_index - first_edge] += term_delta * values[source]
            value_gradients[source] += term_delta * edges[edge_index]["weight"]
