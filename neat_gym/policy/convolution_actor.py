"""An actor for images, in which one genome encodes both a filter bank and a controller.

The genome's inputs are an image patch, followed by the observation with the pooled features in
place of the image. Its outputs are the action's, followed by the filter responses. It runs once
per pixel with only the patch as input (the filters), and then once with only the other inputs
(the controller).
"""

from functools import lru_cache
from typing import Any

import numpy as np

from neat_gym.errors import NeatGymError
from neat_gym.nn.activations import MEMORY
from neat_gym.nn.batch import NetworkBatch, forward
from neat_gym.nn.jit import kernel
from neat_gym.nn.lanes import LANES, allocate_lanes, view_rows
from neat_gym.policy.actor import Actor
from neat_gym.policy.exploration import ExplorationConfig
from neat_gym.policy.flat_actor import FlatActor
from neat_gym.policy.image_preprocessor import ImagePreprocessor
from neat_gym.policy.image_spec import PATCH_SIDE, ImageSpec
from neat_gym.policy.noisy_actor import NoisyActor
from neat_gym.policy.spaces import get_flat_size
from neat_gym.policy.spatial_softmax import apply_spatial_softmax
from neat_gym.policy.spec import PolicySpec


class ConvolutionActor(Actor):
    """Preprocesses the image, applies the filters, pools them, and runs the controller."""

    attention: np.ndarray
    """(rows, columns, filters): each filter's softmax weights at the last action."""
    features: np.ndarray
    """The pooled features at the last action."""

    def __init__(
        self, networks: NetworkBatch, spec: PolicySpec, exploration: ExplorationConfig | None = None
    ) -> None:
        image_spec = get_image_spec(spec)
        self._image_spec = image_spec
        self._filters, controllers = split_networks(networks, image_spec)
        self._first_response_slot = self._filters.n_inputs + controllers.n_outputs
        self._controller: FlatActor
        if exploration is None:
            self._controller = FlatActor(controllers, spec.controller_spec)
        else:
            self._controller = NoisyActor(controllers, spec.controller_spec, exploration)

        # The hidden state is the controller's, followed by the preprocessor's.
        controller_state_size = len(self._controller.hidden_state)
        self.hidden_state = np.zeros(controller_state_size + image_spec.state_size, np.float32)
        self._controller_state = self.hidden_state[:controller_state_size]
        self.preprocessor = ImagePreprocessor(image_spec, self.hidden_state[controller_state_size:])

        channel_count, row_count, column_count = image_spec.output_shape
        padding = PATCH_SIDE - 1
        # A SIMD load runs on into the following rows, so the last one needs `LANES` extra rows.
        padded_shape = (channel_count, row_count + padding + LANES, column_count + padding)
        self._padded_channels = np.zeros(padded_shape, np.float32)
        self._channels = self._padded_channels[:, 1 : 1 + row_count, 1 : 1 + column_count]
        self._values = allocate_lanes(self._filters.n_slots)
        self.attention = np.zeros((row_count, column_count, image_spec.filters), np.float32)
        self.features = np.zeros(image_spec.feature_count, np.float32)
        self.start_episode(0)

    @staticmethod
    def count_inputs(spec: PolicySpec) -> int:
        get_image_spec(spec).check_space(spec.observation_space)
        return spec.patch_size + FlatActor.count_inputs(spec.controller_spec)

    @staticmethod
    def count_outputs(spec: PolicySpec) -> int:
        return get_flat_size(spec.action_space) + get_image_spec(spec).filters

    @staticmethod
    def find_normalized_inputs(spec: PolicySpec) -> np.ndarray:
        image_spec = get_image_spec(spec)
        is_normalized = FlatActor.find_normalized_inputs(spec.controller_spec)
        start = image_spec.get_flat_offset(spec.observation_space)
        is_normalized[start : start + image_spec.feature_count] = False
        return np.append(np.zeros(image_spec.patch_size, bool), is_normalized)

    @staticmethod
    def find_valid_links(spec: PolicySpec, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Allow links from the patch to the responses, and from other inputs to other nodes."""
        first_response = len(spec.mean) + get_flat_size(spec.action_space)
        response_stop = first_response + get_image_spec(spec).filters
        is_response = (targets >= first_response) & (targets < response_stop)
        return (sources < spec.patch_size) == is_response

    @property
    def moments(self) -> np.ndarray:  # type: ignore[override]
        return np.hstack([np.zeros((2, self._image_spec.patch_size)), self._controller.moments])

    def start_episode(self, index: int) -> None:
        self._filter_nodes = self._filters.get_nodes(index)
        self._values.fill(0)
        self._controller.start_episode(index)
        self.hidden_state.fill(0)

    def seed_episode(self, seed: int) -> None:
        self._controller.seed_episode(seed)

    def select_action(self, observation: Any, mask: Any = None) -> Any:
        self._channels[...] = self.preprocessor.preprocess_image(observation)
        _compute_features(
            self._filter_nodes,
            self._filters.edges,
            self._padded_channels,
            self._values,
            self._first_response_slot,
            self.attention,
            self.features,
        )
        controller_observation = self.preprocessor.replace_image(observation, self.features)
        self._controller.hidden_state[:] = self._controller_state
        action = self._controller.select_action(controller_observation, mask)
        self._controller_state[:] = self._controller.hidden_state
        return action

    def get_node_values(self) -> np.ndarray:
        return np.append(np.zeros(self._image_spec.patch_size), self._controller.get_node_values())


def get_image_spec(spec: PolicySpec) -> ImageSpec:
    """Return `spec.image_spec`, or raise `NeatGymError` if it is None."""
    if spec.image_spec is None:
        raise NeatGymError("The network has filters, but no image preprocessing is specified.")
    return spec.image_spec


@lru_cache(maxsize=16)
def split_networks(
    networks: NetworkBatch, image_spec: ImageSpec
) -> tuple[NetworkBatch, NetworkBatch]:
    """Split `networks` into the filters, whose memory slots stay 0, and the controllers."""
    nodes = networks.nodes
    source_slots = networks.edges["slot"]
    patch_size = image_spec.patch_size
    controller_input_count = networks.n_inputs - patch_size
    reads_patch = source_slots < patch_size
    reads_node = source_slots >= networks.n_inputs
    writes_memory = np.zeros(len(source_slots), bool)
    writes_memory[nodes["first"][nodes["activation"] == MEMORY]] = True
    filters = _select_edges(
        networks,
        is_kept=(reads_patch | reads_node) & ~writes_memory,
        source_slots=np.where(reads_node, source_slots - controller_input_count, source_slots),
        input_count=patch_size,
        output_count=networks.n_outputs,
    )
    controllers = _select_edges(
        networks,
        is_kept=~reads_patch,
        source_slots=np.where(reads_patch, source_slots, source_slots - patch_size),
        input_count=controller_input_count,
        output_count=networks.n_outputs - image_spec.filters,
    )
    return filters, controllers


def _select_edges(
    networks: NetworkBatch,
    *,
    is_kept: np.ndarray,
    source_slots: np.ndarray,
    input_count: int,
    output_count: int,
) -> NetworkBatch:
    """Copy `networks` with fewer inputs, and only the edges for which `is_kept` is true.

    `source_slots` has each edge's source, renumbered for `input_count` inputs.
    """
    new_edge_indices = np.append(0, is_kept.cumsum())
    nodes = networks.nodes.copy()
    nodes["first"] = new_edge_indices[nodes["first"]]
    nodes["last"] = new_edge_indices[nodes["last"]]
    nodes["slot"] -= networks.n_inputs - input_count
    edges = networks.edges.copy()
    edges["slot"] = source_slots
    return NetworkBatch(
        n_inputs=input_count,
        n_outputs=output_count,
        nodes=nodes,
        edges=edges[is_kept],
        starts=networks.starts,
    )


@kernel
def _compute_features(
    nodes: np.ndarray,
    edges: np.ndarray,
    padded_channels: np.ndarray,
    values: np.ndarray,
    first_response_slot: int,
    attention: np.ndarray,
    features: np.ndarray,
) -> None:
    """Run the filters on `LANES` pixels at a time, and pool their responses into `features`.

    `padded_channels` is (channels, rows, columns), and `attention` (rows, columns, filters).
    """
    slots = view_rows(values)
    pixels = padded_channels.reshape(padded_channels.size)
    row_stride = padded_channels.shape[2]
    for start in range(0, len(attention) * row_stride - PATCH_SIDE + 1, LANES):
        for channel in range(len(padded_channels)):
            for row in range(PATCH_SIDE):
                offset = (channel * padded_channels.shape[1] + row) * row_stride + start
                for column in range(PATCH_SIDE):
                    slot = (channel * PATCH_SIDE + row) * PATCH_SIDE + column
                    slots[slot] = view_rows(pixels[offset + column :])[0]
        forward(nodes, 0, len(nodes), edges, slots)
        for lane in range(LANES):
            row, column = divmod(start + lane, row_stride)
            if row < len(attention) and column < attention.shape[1]:
                responses = attention[row, column]
                lane_values = values[first_response_slot:, lane]
                for index in range(np.uint64(len(responses))):
                    responses[index] = lane_values[index]
    apply_spatial_softmax(attention, features)
