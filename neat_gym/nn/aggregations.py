"""How a node combines its weighted inputs, and the derivatives of that, for use in kernels.

A term is an edge's weight times its source's value. A node's net input is its bias plus the
aggregate of its terms. With no terms, the product is 1 and every other aggregate is 0.
"""

from typing import Any

import numpy as np

from neat_gym.config.fields import AGGREGATIONS
from neat_gym.nn.jit import helper
from neat_gym.nn.lanes import Lanes, Rows

SUM, PRODUCT, MAX, MIN, MEAN = range(len(AGGREGATIONS))


@helper
def compute_net_input(node: Any, edges: np.ndarray, values: Rows) -> Lanes:
    """Return the net input of `node`, from the `values` of its sources."""
    net_input = node["bias"]
    if node["aggregation"] != SUM:
        return net_input + _aggregate_terms(node, edges, values)
    for edge_index in range(np.uint64(node["first"]), np.uint64(node["last"])):
        net_input = net_input + edges[edge_index]["weight"] * values[edges[edge_index]["slot"]]
    return net_input


@helper
def compute_term_derivative(node: Any, edges: np.ndarray, values: Rows, edge_index: int) -> Lanes:
    """Return the derivative of the net input of `node` by the term of the edge at `edge_index`.

    The aggregation must not be the sum. Of tied terms, max and min select the first.
    """
    if node["aggregation"] == MEAN:
        return 1 / (node["last"] - node["first"])
    derivative: Lanes = 1.0
    term = edges[edge_index]["weight"] * values[edges[edge_index]["slot"]]
    sign = -1.0 if node["aggregation"] == MIN else 1.0
    for other_index in range(np.int64(node["first"]), np.int64(node["last"])):
        other_term = edges[other_index]["weight"] * values[edges[other_index]["slot"]]
        if other_index == edge_index:
            continue
        if node["aggregation"] == PRODUCT:
            derivative = derivative * other_term
        elif other_index < edge_index:
            derivative = derivative * (sign * term > sign * other_term)
        else:
            derivative = derivative * (sign * term >= sign * other_term)
    return derivative


@helper
def _aggregate_terms(node: Any, edges: np.ndarray, values: Rows) -> Lanes:
    aggregation = node["aggregation"]
    aggregate: Lanes = 1.0 if aggregation == PRODUCT else 0.0
    for edge_index in range(np.uint64(node["first"]), np.uint64(node["last"])):
        term = edges[edge_index]["weight"] * values[edges[edge_index]["slot"]]
        if aggregation == MEAN:
            aggregate = aggregate + term / (node["last"] - node["first"])
        elif edge_index == node["first"]:
            aggregate = term
        elif aggregation == PRODUCT:
            aggregate = aggregate * term
        elif aggregation == MAX:
            aggregate = np.maximum(aggregate, term)
        else:
            aggregate = np.minimum(aggregate, term)
    return aggregate
