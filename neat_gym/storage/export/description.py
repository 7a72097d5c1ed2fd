"""The format-independent description of a policy, which every exporter reads."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from neat_gym.activations.formula import Formula
from neat_gym.activations.registry import NAMES
from neat_gym.config.fields import AGGREGATIONS
from neat_gym.envs.source.source import EnvName
from neat_gym.nn.activations import MEMORY, get_formula
from neat_gym.nn.batch import NetworkBatch
from neat_gym.nn.genomes import Genomes
from neat_gym.policy.afterstate_actor import (
    POSITIONS_KEY,
    AfterstateActor,
    get_board_symmetries,
    get_positions_shape,
    is_board_architecture,
)
from neat_gym.policy.convolution_actor import split_networks
from neat_gym.policy.image_spec import ImageSpec
from neat_gym.policy.normalizer import INPUT_LIMIT
from neat_gym.policy.policy import ACTOR_CLASSES, Policy
from neat_gym.policy.spaces import Box, KeyPath, SpaceSpec
from neat_gym.policy.spec import PolicySpec

_UNCLIPPED_INPUT_LIMIT = 3e38
"""Near float32's maximum, so that clipping has no effect."""


class NodeDescription(NamedTuple):
    """Sets `slot` to the activation of `bias` plus the `aggregation` of the weighted `edges`.

    The slots are the inputs, the outputs, the hidden nodes, and then the memory nodes, which carry
    values to the next step.
    """

    slot: int
    activation: int
    """An index into `PolicyDescription.formulas`."""
    bias: float
    edges: list[tuple[int, float]]
    """The source slot and the weight of each incoming edge."""
    aggregation: str


class FilterDescription(NamedTuple):
    """The filters of a `ConvolutionActor`."""

    image_spec: ImageSpec
    observation_space: SpaceSpec
    """The env's space, which contains the image."""
    nodes: list[NodeDescription]
    """Their input slots are a patch, in the order (channel, row, column)."""
    first_response_slot: int


class AfterstateLayout(NamedTuple):
    """Where an `AfterstateActor` finds the views of each move.

    Input i of view v of move m is element `m * move_stride + view_indices[v, i]` of the flattened
    array at `path` in the observation.
    """

    path: KeyPath
    move_count: int
    move_stride: int
    view_indices: np.ndarray
    is_board: bool
    """If so, move m is legal only if element m is 0, and its views read that element as 1."""

    @classmethod
    def from_spec(cls, spec: PolicySpec) -> AfterstateLayout:
        """Return the layout of `spec`, whose architecture is "afterstates" or "positions"."""
        if is_board_architecture(spec):
            cell_count = len(spec.mean)
            return cls(
                path=(),
                move_count=cell_count,
                move_stride=0,
                view_indices=get_board_symmetries(cell_count),
                is_board=True,
            )
        move_count, view_count, input_count = get_positions_shape(spec.observation_space)
        return cls(
            path=(POSITIONS_KEY,),
            move_count=move_count,
            move_stride=view_count * input_count,
            view_indices=np.arange(view_count * input_count).reshape(view_count, input_count),
            is_board=False,
        )

    @property
    def array_size(self) -> int:
        """The number of elements of the array at `path`."""
        return (self.move_count - 1) * self.move_stride + int(self.view_indices.max()) + 1


@dataclass(frozen=True, eq=False)
class PolicyDescription:
    """A single network and its spec, as plain tables."""

    label: str
    """The env's name. It is arbitrary user text, which exporters must escape."""
    spec: PolicySpec
    output_count: int
    nodes: list[NodeDescription]
    """In evaluation order, which ends with the memory nodes."""
    memory_count: int
    formulas: list[Formula]
    activation_names: list[str]
    """The name of each of `formulas`. That of a memory node is "memory"."""
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    """The env's labels, if it has any. Like `label`, they are user text."""
    score: str = ""
    """The champion's score and what it was measured on, if that is known."""
    input_limit: float = INPUT_LIMIT
    filters: FilterDescription | None = None
    """If set, `spec` and `nodes` describe only the controller that reads the filters' features."""
    afterstates: AfterstateLayout | None = None
    """Set if the network scores afterstates, instead of computing an action."""

    @classmethod
    def from_policy(cls, policy: Policy, label: str) -> PolicyDescription:
        """Describe `policy`, which was trained on the env named `label`."""
        spec = policy.spec
        controller = policy.networks
        activation_codes = np.unique(controller.nodes["activation"]).tolist()
        filters = None
        if spec.image_spec:
            filter_network, controller = split_networks(policy.networks, spec.image_spec)
            filters = FilterDescription(
                image_spec=spec.image_spec,
                observation_space=spec.observation_space,
                nodes=_describe_filter_nodes(filter_network, activation_codes),
                first_response_slot=filter_network.n_inputs + controller.n_outputs,
            )
        scores_afterstates = ACTOR_CLASSES[spec.architecture] is AfterstateActor
        return cls(
            label=label,
            spec=spec.controller_spec,
            output_count=controller.n_outputs,
            nodes=_describe_nodes(controller, activation_codes),
            memory_count=_count_memory_nodes(controller),
            formulas=[get_formula(code) for code in activation_codes],
            activation_names=[
                "memory" if code == MEMORY else NAMES[code] for code in activation_codes
            ],
            filters=filters,
            afterstates=AfterstateLayout.from_spec(spec) if scores_afterstates else None,
        )

    @classmethod
    def from_env_name(cls, policy: Policy, env: EnvName, score: str = "") -> PolicyDescription:
        """Describe `policy` with the labels of `env`."""
        description = cls.from_policy(policy, env.label)
        return replace(description, input_names=env.inputs, output_names=env.outputs, score=score)

    @classmethod
    def from_genome(cls, genome: Genomes) -> PolicyDescription:
        """Describe a bare network: the observation is its inputs, and the action its outputs."""
        spec = PolicySpec(
            observation_space=Box.from_size(genome.n_inputs),
            action_space=Box.from_size(genome.n_outputs),
            unit_range=False,
            mean=np.zeros(genome.n_inputs),
            scale=np.ones(genome.n_inputs),
        )
        description = cls.from_policy(Policy(genome, spec), "a network")
        return replace(description, input_limit=_UNCLIPPED_INPUT_LIMIT)

    @property
    def input_count(self) -> int:
        return len(self.spec.mean)

    @property
    def link_count(self) -> int:
        """The number of the controller's edges, apart from those into memory nodes."""
        return sum(len(node.edges) for node in self.nodes) - self.memory_count

    def get_input_name(self, index: int) -> str:
        return _get_label(self.input_names, index, self.input_count, "input")

    def get_output_name(self, index: int) -> str:
        return _get_label(self.output_names, index, self.output_count, "output")

    @property
    def env_observation_space(self) -> SpaceSpec:
        """The space of the observations that an export receives."""
        return self.filters.observation_space if self.filters else self.spec.observation_space


def _get_label(labels: tuple[str, ...], index: int, count: int, noun: str) -> str:
    """Return the label at `index`, or else `noun` and the index, or the number that labels it."""
    label = labels[index] if len(labels) == count else str(index)
    return f"{noun} {label}" if label.lstrip("-").isdigit() else label


def _describe_nodes(network: NetworkBatch, activation_codes: list[int]) -> list[NodeDescription]:
    return [
        NodeDescription(
            slot=slot,
            activation=activation_codes.index(code),
            bias=bias,
            edges=network.edges[start:stop].tolist(),
            aggregation=AGGREGATIONS[aggregation],
        )
        for slot, start, stop, code, aggregation, _, bias in network.nodes.tolist()
    ]


def _describe_filter_nodes(
    network: NetworkBatch, activation_codes: list[int]
) -> list[NodeDescription]:
    """Describe the nodes of `network` without its memory nodes, which are always 0."""
    node_count = len(network.nodes) - _count_memory_nodes(network)
    first_memory_slot = network.n_inputs + node_count
    return [
        node._replace(
            edges=[edge if edge[0] < first_memory_slot else (0, 0.0) for edge in node.edges]
        )
        for node in _describe_nodes(network, activation_codes)[:node_count]
    ]


def _count_memory_nodes(network: NetworkBatch) -> int:
    return int(np.count_nonzero(network.nodes["activation"] == MEMORY))
