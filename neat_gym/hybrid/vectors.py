"""A network's biases and weights as one flat parameter vector."""

from dataclasses import dataclass
from itertools import zip_longest

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.nn.genomes import NODE
from neat_gym.nn.inference import BaseNetwork

LAYOUT_VERSION = 1


@dataclass(frozen=True)
class Layout:
    """The meaning of each entry of a parameter vector: first the biases, then the weights.

    Attributes:
        nodes: The id of the node of each bias, in ascending order.
        links: The (innovation, source, target) of the link of each weight, in ascending order.
            Disabled links are included.
        version: The version of this ordering.
    """

    nodes: tuple[int, ...]
    links: tuple[tuple[int, int, int], ...]
    version: int = LAYOUT_VERSION


@dataclass(frozen=True, eq=False)
class ParameterVector:
    """A network's biases and weights, with their layout.

    Attributes:
        values: The parameters, of shape (nodes + links,).
        layout: The meaning of each entry of `values`.
    """

    values: np.ndarray
    layout: Layout

    def __len__(self) -> int:
        return len(self.values)


def to_parameter_vector(network: BaseNetwork) -> ParameterVector:
    """Copy a network's parameters into a vector.

    Args:
        network: The `Network` to read.

    Returns:
        The biases by node id, followed by the weights by innovation number, as float64.
    """
    values = network.genome.genes["weight"][_get_parameter_order(network)]
    return ParameterVector(values.astype(float), _create_layout(network))


def from_parameter_vector(network: BaseNetwork, vector: ParameterVector) -> None:
    """Write a vector's parameters into a network. After an error, the network is unchanged.

    Args:
        network: The `Network` to modify.
        vector: The new parameters.

    Raises:
        NeatGymError: If the layout or length of `vector` does not match `network`, or a value is
            not finite in float32.
    """
    if not isinstance(vector, ParameterVector):
        raise NeatGymError(
            f"A {type(vector).__name__} has no layout. Give "
            "ParameterVector(values, to_parameter_vector(network).layout)."
        )
    layout = _create_layout(network)
    _check_layout(vector.layout, layout)
    parameter_count = len(network.genome.genes)
    if np.shape(vector.values) != (parameter_count,):
        raise NeatGymError(
            f"The vector's values have shape {np.shape(vector.values)}, but its layout has a "
            f"length of {parameter_count}. Give one number for each bias and each weight."
        )
    with np.errstate(over="ignore"):
        values = np.asarray(vector.values, np.float32)
    invalid_indices = np.flatnonzero(~np.isfinite(values))
    if len(invalid_indices):
        index = invalid_indices[0]
        raise NeatGymError(
            f"Entry {index}, {_describe_entries(layout)[index]}, is {vector.values[index]}. "
            "Give numbers that are finite in float32."
        )
    weights = np.empty_like(values)
    weights[_get_parameter_order(network)] = values
    network.set_weights(weights)


def _get_parameter_order(network: BaseNetwork) -> np.ndarray:
    """Return the index of the gene of each entry of the vector."""
    return np.argsort(network.genome.genes["source"] != NODE, kind="stable")


def _create_layout(network: BaseNetwork) -> Layout:
    genes = network.genome.genes
    is_node = genes["source"] == NODE
    return Layout(
        nodes=tuple(genes["innovation"][is_node].tolist()),
        links=tuple(genes[["innovation", "source", "target"]][~is_node].tolist()),
    )


def _describe_entries(layout: Layout) -> list[str]:
    biases = [f"the bias of node {node_id}" for node_id in layout.nodes]
    weights = [
        f"the weight of link {innovation} ({source} to {target})"
        for innovation, source, target in layout.links
    ]
    return biases + weights


def _check_layout(actual: Layout, expected: Layout) -> None:
    """Raise `NeatGymError` for the first entry in which the two layouts differ."""
    hint = "Take the vector from this network, or one of the same topology."
    if actual.version != expected.version:
        raise NeatGymError(
            f"The vector has layout version {actual.version}, not {expected.version}. {hint}"
        )
    if actual == expected:
        return
    pairs = zip_longest(_describe_entries(actual), _describe_entries(expected), fillvalue="absent")
    for index, (actual_entry, expected_entry) in enumerate(pairs):
        if actual_entry != expected_entry:
            raise NeatGymError(
                f"Entry {index} is {actual_entry} in the vector's layout, but {expected_entry} in "
                f"the network's. {hint}"
            )
