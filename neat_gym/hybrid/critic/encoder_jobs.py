"""`EncoderJobs`, the jobs of SAC on images.

Encoding is the main cost, so each stage encodes a sample of transitions once, into a small replay
buffer from which all of its batches are drawn.
"""

import math
from typing import Any

import numpy as np

from neat_gym.hybrid.critic.base import Stage
from neat_gym.hybrid.critic.buffers import (
    BATCHES_PER_STAGE,
    GROUP_COUNT,
    Architecture,
    LearnerConfig,
)
from neat_gym.hybrid.critic.convolution import accumulate_filter_gradients, encode_rows
from neat_gym.hybrid.critic.jobs import UpdateJobs
from neat_gym.hybrid.critic.optimizer import WEIGHTS, apply_adam
from neat_gym.hybrid.critic.replay_buffer import (
    REWARD,
    ROW_TYPE,
    STEP,
    TERMINATED,
    TRUNCATED,
    ReplayBuffer,
)
from neat_gym.hybrid.critic.transitions import compute_n_step_return, sample_step_row
from neat_gym.nn.jit import kernel
from neat_gym.nn.lanes import LANES, allocate_lanes
from neat_gym.policy.convolution_actor import get_image_spec
from neat_gym.policy.spec import PolicySpec

TRANSITIONS_PER_STAGE = 1024
FILTER_UPDATES_PER_STAGE = 8


class EncoderJobs(UpdateJobs):
    """Its sampling job encodes images, and its first critic's job also trains the filters."""

    def __init__(
        self, architecture: Architecture, *, spec: PolicySpec, filters: np.ndarray, **state: Any
    ) -> None:
        """`filters` is a parameter array, and `state` has the other arguments of `UpdateJobs`."""
        super().__init__(architecture, **state)
        image_spec = get_image_spec(spec)
        self.filters = filters.astype(np.float32, order="C")
        self._image_start = image_spec.get_flat_offset(spec.observation_space)
        self._image_size = math.prod(image_spec.output_shape)
        self._feature_count = image_spec.feature_count
        map_shape = *image_spec.output_shape[1:], image_spec.filters
        self._sampling_feature_maps = np.zeros(map_shape, np.float32)
        self._gradient_feature_maps = np.zeros(map_shape, np.float32)
        # The first axis is for double buffering. The last has a transition's first and last row.
        self._transition_rows = np.zeros((2, TRANSITIONS_PER_STAGE, 2), np.int64)
        self._filter_snapshots = np.zeros((2, *filters.shape[1:]), np.float32)
        self._input_gradients[0] = allocate_lanes(
            BATCHES_PER_STAGE, GROUP_COUNT, architecture.critic.input_count
        )

    def create_stages(self, replay_buffer: ReplayBuffer, **kwargs: Any) -> list[Stage]:
        self._replay_rows = replay_buffer.storage.rows
        self._filter_snapshots[:] = self.filters[WEIGHTS]
        return super().create_stages(replay_buffer, **kwargs)

    def encode_rows(
        self, replay_rows: np.ndarray, row_indices: np.ndarray, filter_weights: np.ndarray
    ) -> np.ndarray:
        """Return the rows at `row_indices`, with features in place of the image."""
        row_size = replay_rows.shape[1] - self._image_size + self._feature_count
        encoded_rows = np.empty((len(row_indices), row_size), np.float32)
        encode_rows(
            replay_rows=replay_rows,
            row_indices=row_indices,
            image_start=self._image_start,
            weights=filter_weights,
            feature_maps=self._sampling_feature_maps,
            out=encoded_rows,
        )
        return encoded_rows

    def _sample_batches(
        self, replay_rows: np.ndarray, statistics: np.ndarray, config: LearnerConfig, parity: int
    ) -> None:
        """Encode a sample of n-step transitions as one-step episodes, and sample from those."""
        transition_rows = self._transition_rows[parity]
        reward_sums = np.zeros(TRANSITIONS_PER_STAGE)
        _sample_transitions(replay_rows, config, self._sampling_rng, transition_rows, reward_sums)
        filter_weights = self._filter_snapshots[1 - parity]
        encoded_rows = self.encode_rows(replay_rows, transition_rows.ravel(), filter_weights)
        encoded_rows[::2, REWARD] = reward_sums
        is_terminated = encoded_rows[1::2, ROW_TYPE] == TERMINATED
        encoded_rows[::2, ROW_TYPE] = STEP
        encoded_rows[1::2, ROW_TYPE] = np.where(is_terminated, TERMINATED, TRUNCATED)
        encoded_config = config._replace(
            gamma=config.gamma**config.n_steps, reward_scale=1.0, n_steps=1
        )
        super()._sample_batches(encoded_rows, statistics, encoded_config, parity)

    def _update_critic(
        self, critic_index: int, update_count: int, config: LearnerConfig, parity: int
    ) -> None:
        super()._update_critic(critic_index, update_count, config, parity)
        if critic_index == 0:
            self._update_filters(update_count, config, parity)

    def _update_filters(self, update_count: int, config: LearnerConfig, parity: int) -> None:
        """Backpropagate the gradients of the first critic's inputs into the filters."""
        feature_gradients = np.zeros((TRANSITIONS_PER_STAGE, self._feature_count), np.float32)
        _sum_by_transition(
            input_gradients=self._input_gradients[0],
            encoded_row_indices=self._batches[1 - parity].row_indices,
            first_feature=len(self._architecture.layout.continuous_outputs) + self._image_start,
            out=feature_gradients,
        )
        row_indices = self._transition_rows[1 - parity, :, 0].copy()
        step_count = update_count // BATCHES_PER_STAGE * FILTER_UPDATES_PER_STAGE
        for batch_rows, batch_gradients in zip(
            np.split(row_indices, FILTER_UPDATES_PER_STAGE),
            np.split(feature_gradients, FILTER_UPDATES_PER_STAGE),
            strict=True,
        ):
            weight_gradients = np.zeros_like(self.filters[WEIGHTS])
            accumulate_filter_gradients(
                replay_rows=self._replay_rows,
                row_indices=batch_rows,
                image_start=self._image_start,
                weights=self.filters[WEIGHTS],
                feature_gradients=batch_gradients,
                feature_maps=self._gradient_feature_maps,
                features=np.zeros(self._feature_count, np.float32),
                weight_gradients=weight_gradients,
            )
            step_count += 1
            apply_adam(self.filters, weight_gradients, step_count, config.learning_rate)
        self._filter_snapshots[parity] = self.filters[WEIGHTS]


@kernel
def _sample_transitions(
    replay_rows: np.ndarray,
    config: LearnerConfig,
    rng: np.random.Generator,
    transition_rows: np.ndarray,
    reward_sums: np.ndarray,
) -> None:
    """Write the first and last rows of random n-step transitions, and their scaled rewards."""
    for index in range(len(transition_rows)):
        row_index = sample_step_row(replay_rows, rng)
        reward_sums[index], _, next_index = compute_n_step_return(replay_rows, row_index, config)
        transition_rows[index, 0] = row_index
        transition_rows[index, 1] = next_index


@kernel
def _sum_by_transition(
    input_gradients: np.ndarray,
    encoded_row_indices: np.ndarray,
    first_feature: int,
    out: np.ndarray,
) -> None:
    """Add the gradients of each sample's features to the row of its transition in `out`."""
    for batch in range(len(input_gradients)):
        for group in range(input_gradients.shape[1]):
            gradients = input_gradients[batch, group, first_feature:]
            for lane in range(LANES):
                sums = out[encoded_row_indices[batch, group, lane] // 2]
                for feature in range(len(sums)):
                    sums[feature] += gradients[feature, lane]
