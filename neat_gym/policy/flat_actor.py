"""The default actor: the flat observation is the input, and the outputs decode to the action."""

from typing import Any

import numpy as np

from neat_gym.nn.batch import NetworkBatch, forward
from neat_gym.nn.jit import get_unchecked_kernel, kernel
from neat_gym.nn.lanes import allocate_lanes, view_rows
from neat_gym.policy.actions import create_action_decoder, decode_action
from neat_gym.policy.actor import Actor
from neat_gym.policy.kernel_tables import OBSERVATION_VALID, encode_observation
from neat_gym.policy.masks import create_default_mask, flatten_masks
from neat_gym.policy.observations import create_observation_flattener
from neat_gym.policy.spaces import Box, get_flat_size
from neat_gym.policy.spec import PolicySpec

# The rows of the input buffer. They share one array, as each argument adds to a kernel call's cost.
_OBSERVATION_ROW = 0
_STATISTICS_ROW = 1  # The mean, then the scale.
_MOMENTS_ROW = 3  # The sums of the offsets, then those of their squares.
_ROW_COUNT = 5


class FlatActor(Actor):
    """Has one input for each flat observation value, and one output for each flat action value."""

    def __init__(self, networks: NetworkBatch, spec: PolicySpec) -> None:
        self._networks = networks
        self._edges = networks.edges
        self._heads = spec.heads
        self._observation_space = spec.observation_space
        self._action_space = spec.action_space
        self._default_mask = create_default_mask(networks.n_outputs)

        self._input_buffer = np.zeros((_ROW_COUNT, networks.n_inputs))
        self._input_buffer[_STATISTICS_ROW:_MOMENTS_ROW] = spec.mean, spec.scale
        self.moments = self._input_buffer[_MOMENTS_ROW:]
        self._flatten_observation = create_observation_flattener(
            spec.observation_space, self._input_buffer[_OBSERVATION_ROW]
        )

        # The network's slots are followed by one row for each head.
        slot_count = networks.n_slots
        self._values = allocate_lanes(slot_count + len(self._heads))
        self.hidden_state = self._values[networks.n_inputs : slot_count, 0]
        self._decode_action = create_action_decoder(spec.action_space, self._values[slot_count:, 0])

        self.start_episode(0)
        self._compute_action = get_unchecked_kernel(
            _compute_action,
            self._nodes,
            self._edges,
            self._heads,
            self._default_mask,
            self._input_buffer,
            self._values,
        )

    @staticmethod
    def count_outputs(spec: PolicySpec) -> int:
        return get_flat_size(spec.action_space)

    def start_episode(self, index: int) -> None:
        self._nodes = self._networks.get_nodes(index)
        self._values.fill(0)
        self.moments.fill(0)

    def select_action(self, observation: Any, mask: Any = None) -> Any:
        self._flatten_observation(observation)
        flat_mask = (
            self._default_mask if mask is None else flatten_masks(mask, self._action_space)[0]
        )
        is_finite = self._compute_action(
            self._nodes, self._edges, self._heads, flat_mask, self._input_buffer, self._values
        )
        return self._decode_action() if is_finite else None

    def select_batch_actions(self, observations: Any) -> Any:
        if not isinstance(self._observation_space, Box):
            return None
        batch = np.array(observations, float, order="C").reshape(-1, self._networks.n_inputs)
        actions = np.empty((len(batch), len(self._heads)), np.float32)
        is_finite = _compute_batch_actions(
            nodes=self._nodes,
            edges=self._edges,
            heads=self._heads,
            mask=self._default_mask,
            input_buffer=self._input_buffer,
            values=self._values,
            observations=batch,
            actions=actions,
        )
        return create_action_decoder(self._action_space, actions)() if is_finite else None

    def get_node_values(self) -> np.ndarray:
        return self._values[: self._networks.n_slots, 0]


@kernel
def _compute_action(
    nodes: np.ndarray,
    edges: np.ndarray,
    heads: np.ndarray,
    mask: np.ndarray,
    input_buffer: np.ndarray,
    values: np.ndarray,
) -> bool:
    """Write the action for the observation in `input_buffer` to the last rows of `values`.

    Returns whether the observation and the outputs are finite.
    """
    slots = view_rows(values)
    observation = input_buffer[_OBSERVATION_ROW]
    statistics = input_buffer[_STATISTICS_ROW:_MOMENTS_ROW]
    moments = input_buffer[_MOMENTS_ROW:]
    status = encode_observation(observation, None, statistics, slots, moments, True)
    forward(nodes, 0, len(nodes), edges, slots)
    outputs = slots + len(observation)
    action = slots + (len(values) - len(heads))
    nan_flag = decode_action(heads, outputs, mask, action)
    return status == OBSERVATION_VALID and not np.any(nan_flag)


@kernel
def _compute_batch_actions(
    nodes: np.ndarray,
    edges: np.ndarray,
    heads: np.ndarray,
    mask: np.ndarray,
    input_buffer: np.ndarray,
    values: np.ndarray,
    observations: np.ndarray,
    actions: np.ndarray,
) -> bool:
    """Fill `actions` (rows, heads) from `observations` (rows, inputs). Return whether finite."""
    for row in range(len(observations)):
        for index in range(observations.shape[1]):
            input_buffer[_OBSERVATION_ROW, index] = observations[row, index]
        if not _compute_action(nodes, edges, heads, mask, input_buffer, values):
            return False
        for head in range(len(heads)):
            actions[row, head] = values[len(values) - len(heads) + head, 0]
    return True
