"""Running genomes on arrays of inputs, from Python.

`BaseNetwork` and `BaseNetworks` are the parts of the public `Network` and `Networks` that depend on
no file format or figure, so every package can use them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from neat_gym.activations.registry import NAMES
from neat_gym.config.fields import AGGREGATIONS
from neat_gym.errors import NeatGymError
from neat_gym.nn.activations import MEMORY
from neat_gym.nn.batch import NetworkBatch, build_network_batch, forward
from neat_gym.nn.genomes import (
    INPUT_DEPTH,
    LEAK,
    NODE,
    ROLES,
    GeneValues,
    Genomes,
    compute_time_constant,
)
from neat_gym.nn.jit import kernel
from neat_gym.nn.lanes import LANES, view_rows


@dataclass(frozen=True)
class Node:
    """A hidden or output node.

    Attributes:
        id: The node's id. Inputs have the ids from 0, and outputs the next ones.
        depth: The position in the evaluation order. Inputs have depth 0 and outputs depth 1.
        bias: The constant that is added to the aggregate of the node's weighted inputs.
        activation: The name of the activation function.
        aggregation: How the weighted inputs are combined.
        time_constant: In each step, the node's value moves toward its activation by the inverse of
            this. It is 1 unless the node has a leak link.
        role: "free" or, where an action is an ordered quantity, "quantity" or "fixed".
    """

    id: int
    depth: float
    bias: float
    activation: str
    aggregation: str = "sum"
    time_constant: float = 1.0
    role: str = "free"


@dataclass(frozen=True)
class Link:
    """A connection. Unless it leads to a greater depth, it carries the previous step's value.

    Attributes:
        innovation: The innovation number, which identifies this gene across genomes.
        source: The id of the node that it reads.
        target: The id of the node that it feeds.
        weight: The factor that is applied to the source's value.
        enabled: Whether the link takes part in the forward pass.
        role: "free", "fixed" if it never changes, or "leak" for a self link that only gives its
            node the time constant exp(|weight|).
    """

    innovation: int
    source: int
    target: int
    weight: float
    enabled: bool
    role: str = "free"


class BaseNetwork:
    """One genome that can be inspected and run. Create it with `from_genome`."""

    genome: Genomes
    """A batch of size 1."""

    @classmethod
    def from_genome(cls, genome: Genomes) -> Self:
        """Wrap `genome`, a batch of size 1, without copying it."""
        network = cls.__new__(cls)
        network.genome = genome
        return network

    @property
    def n_inputs(self) -> int:
        """The number of inputs."""
        return self.genome.n_inputs

    @property
    def n_outputs(self) -> int:
        """The number of outputs."""
        return self.genome.n_outputs

    @property
    def is_recurrent(self) -> bool:
        """Whether any link, enabled or not, leads to a node of equal or smaller depth."""
        depths = {node.id: node.depth for node in self.nodes}
        return any(
            depths.get(link.source, INPUT_DEPTH) >= depths[link.target] for link in self.links
        )

    @property
    def nodes(self) -> list[Node]:
        """The output nodes followed by the hidden nodes, sorted by id."""
        genes = self._list_genes()
        leak_weights = {
            gene.target: gene.weight for gene in genes if gene.role == LEAK and gene.enabled
        }
        return [
            Node(
                id=gene.innovation,
                depth=gene.depth,
                bias=gene.weight,
                activation=NAMES[gene.activation],
                aggregation=AGGREGATIONS[gene.aggregation],
                time_constant=compute_time_constant(leak_weights.get(gene.innovation, 0.0)),
                role=ROLES[gene.role],
            )
            for gene in genes
            if gene.source == NODE
        ]

    @property
    def links(self) -> list[Link]:
        """The links, enabled or not, sorted by innovation number."""
        return [
            Link(
                innovation=gene.innovation,
                source=gene.source,
                target=gene.target,
                weight=gene.weight,
                enabled=gene.enabled,
                role=ROLES[gene.role],
            )
            for gene in self._list_genes()
            if gene.source != NODE
        ]

    def activate(self, X: ArrayLike) -> np.ndarray:
        """Compute the outputs for `X`.

        A recurrent network reads the samples as consecutive time steps, from a zero hidden state.

        Args:
            X: Inputs of shape (samples, n_inputs), or one sample of shape (n_inputs,).

        Returns:
            Float32 outputs of shape (samples, n_outputs), or (n_outputs,) for one sample.

        Raises:
            NeatGymError: If `X` has the wrong shape.
        """
        return self.step(X)[0]

    def step(self, X: ArrayLike, state: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Compute the outputs for `X`, continuing from a hidden state.

        Args:
            X: Inputs, as for `activate`.
            state: The state that the previous call returned, or None for a zero state.

        Returns:
            The outputs, as for `activate`, and the new hidden state.

        Raises:
            NeatGymError: If `X` or `state` has the wrong shape.
        """
        outputs, new_state = self._singleton_batch.step(X, state)
        if np.ndim(X) == 1:
            return outputs[0, 0], new_state
        return outputs[0], new_state

    def set_weights(self, weights: np.ndarray) -> None:
        """Replace all biases and weights.

        Args:
            weights: One value for each node and link, in order of id or innovation number.
        """
        self.genome = self.genome.with_weights(weights)
        vars(self).pop("_singleton_batch", None)

    def copy(self) -> Self:
        """Return a copy that shares no memory with this network."""
        return self.from_genome(self.genome.copy_genome(0))

    def _list_genes(self) -> list[GeneValues]:
        return list(map(GeneValues._make, self.genome.genes.tolist()))

    @cached_property
    def _singleton_batch(self) -> BaseNetworks:
        return BaseNetworks(self.genome)

    def __repr__(self) -> str:
        hidden_count, link_count = self.genome.complexity()
        return (
            f"<Network: {self.n_inputs} in, {self.n_outputs} out, {hidden_count} hidden, "
            f"{link_count} links>"
        )


class BaseNetworks:
    """Many genomes that run in one kernel call. `batch` is their compiled form, if it exists."""

    def __init__(self, genomes: Genomes, batch: NetworkBatch | None = None) -> None:
        self.genomes = genomes
        self.batch = batch or build_network_batch(genomes)

    def __len__(self) -> int:
        return len(self.genomes)

    def activate(self, X: ArrayLike) -> np.ndarray:
        """Compute every network's outputs for `X`.

        A recurrent network reads the samples as consecutive time steps, from a zero hidden state.

        Args:
            X: Inputs of shape (samples, n_inputs), which all networks share, or of shape
                (networks, samples, n_inputs).

        Returns:
            Float32 outputs of shape (networks, samples, n_outputs).

        Raises:
            NeatGymError: If `X` has the wrong shape.
        """
        return self.step(X)[0]

    def step(
        self, X: ArrayLike, state: np.ndarray | None = None, only: ArrayLike | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Compute the outputs for `X`, continuing from a hidden state.

        Args:
            X: Inputs, as for `activate`.
            state: The state that the previous call returned, or None for a zero state.
            only: A boolean mask or indices of the networks to run; by default, all. `X` and the
                outputs then have rows for only those, and the others' states are unchanged.

        Returns:
            The outputs, as for `activate`, and the new hidden state of all networks.

        Raises:
            NeatGymError: If `X` or `state` has the wrong shape, or `only` is out of range.
        """
        batch = self.batch
        network_indices = self._select_networks(only)
        inputs = np.array(X, np.float32, order="C", ndmin=3)
        if inputs.shape[2:] != (batch.n_inputs,) or len(inputs) not in (1, len(network_indices)):
            expected_shapes = f"(samples, {batch.n_inputs})"
            if len(self) > 1:
                expected_shapes += f", or ({len(network_indices)}, samples, {batch.n_inputs})"
            raise NeatGymError(
                f"X has shape {np.shape(X)}, but the network has {batch.n_inputs} inputs. "
                f"Give an array of shape {expected_shapes}."
            )

        state_shape = len(self), batch.n_slots - batch.n_inputs
        if state is None:
            hidden_state = np.zeros(state_shape, np.float32)
        else:
            hidden_state = np.array(state, np.float32)
        if hidden_state.shape != state_shape:
            raise NeatGymError(
                "state must be None, or the state that the previous step of these networks "
                f"returned, which has shape {state_shape}, not {hidden_state.shape}."
            )

        outputs = np.empty((len(network_indices), inputs.shape[1], batch.n_outputs), np.float32)
        values = np.empty((batch.n_slots, LANES), np.float32)
        # Positional, because this call is on the hot path and keywords slow down Numba's dispatch.
        _run_networks(
            batch.nodes,
            batch.starts,
            batch.edges,
            network_indices,
            inputs,
            hidden_state,
            outputs,
            values,
        )
        return outputs, hidden_state

    def _select_networks(self, only: ArrayLike | None) -> np.ndarray:
        """Return the indices that `only`, a mask or indices, selects."""
        indices = np.arange(len(self.genomes))
        if only is None:
            return indices
        if not np.size(only):
            return indices[:0]
        try:
            return indices[np.ravel(only)]
        except IndexError:
            raise NeatGymError(
                f"only must be {len(self)} bools, or indices below {len(self)}."
            ) from None

    def _copy_network[NetworkT: BaseNetwork](self, index: int, cls: type[NetworkT]) -> NetworkT:
        """Copy the network at `index` into an instance of `cls`, without compiling it again."""
        network = cls.from_genome(self.genomes.copy_genome(index))
        compiled_network = self.batch.slice_networks(index, index + 1)
        network._singleton_batch = BaseNetworks(network.genome, compiled_network)
        return network


def activate_genome(genome: Genomes, inputs: ArrayLike) -> np.ndarray:
    """Run `genome`, a batch of size 1, on `inputs`. Shapes are as for `BaseNetwork.activate`."""
    return BaseNetwork.from_genome(genome).activate(inputs)


@kernel
def _run_networks(
    nodes: np.ndarray,
    starts: np.ndarray,
    edges: np.ndarray,
    network_indices: np.ndarray,
    inputs: np.ndarray,
    hidden_state: np.ndarray,
    outputs: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fill `outputs` (selected, samples, n_outputs) from `inputs` (selected or 1, samples, n).

    `hidden_state` (networks, slots - n) is updated in place. `values` (slots, LANES) is workspace.
    """
    sample_count = inputs.shape[1]
    n_inputs = inputs.shape[2]
    slots = view_rows(values)
    for row in range(len(network_indices)):
        network_index = network_indices[row]
        samples = inputs[row % len(inputs)]
        is_recurrent = nodes[starts[network_index + 1] - 1]["activation"] == MEMORY
        samples_per_pass = 1 if is_recurrent else LANES
        for slot in range(len(values)):
            slots[slot] = 0.0 if slot < n_inputs else hidden_state[network_index, slot - n_inputs]
        for first_sample in range(0, sample_count, samples_per_pass):
            lane_count = min(samples_per_pass, sample_count - first_sample)
            for lane in range(lane_count):
                for slot in range(n_inputs):
                    values[slot, lane] = samples[first_sample + lane, slot]
            forward(nodes, starts[network_index], starts[network_index + 1], edges, slots)
            for lane in range(lane_count):
                for output in range(outputs.shape[2]):
                    outputs[row, first_sample + lane, output] = values[n_inputs + output, lane]
        if is_recurrent:
            for slot in range(n_inputs, len(values)):
                hidden_state[network_index, slot - n_inputs] = values[slot, 0]
