"""`UpdateJobs`, which owns the arrays of the SAC kernels, and arranges their calls into stages."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from neat_gym.hybrid.critic.base import Stage
from neat_gym.hybrid.critic.buffers import (
    BATCHES_PER_STAGE,
    CRITIC_COUNT,
    GROUP_COUNT,
    Architecture,
    Batches,
    LearnerConfig,
    PolicyBuffers,
)
from neat_gym.hybrid.critic.optimizer import AVERAGE, copy_aligned
from neat_gym.hybrid.critic.q_network import BatchGradients, CriticCache
from neat_gym.hybrid.critic.replay_buffer import ReplayBuffer
from neat_gym.hybrid.critic.sac import Snapshot, sample_batches, update_actor, update_critic
from neat_gym.nn.activations import install_activations
from neat_gym.nn.jit import get_unchecked_kernel
from neat_gym.nn.lanes import allocate_lanes


class UpdateJobs:
    """Trains copies of the given parameters.

    Jobs exchange data by double buffering. In a stage of a given `parity`, a job writes that entry
    of `_batches` or `_snapshots`, and reads the other entry.
    """

    def __init__(
        self,
        architecture: Architecture,
        *,
        actor: np.ndarray,
        critics: np.ndarray,
        log_temperatures: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self.actor = copy_aligned(actor)
        self.critics = copy_aligned(critics)
        self.log_temperatures = log_temperatures.astype(float)
        self._architecture = architecture
        self._sampling_rng, self._actor_rng = rng.spawn(2)
        install_activations(architecture.actor.activations)

        self._batches = [Batches.allocate(architecture) for _ in range(2)]
        self._snapshots = [self._create_snapshot() for _ in range(2)]
        self._sampling_buffers = PolicyBuffers.allocate(architecture)
        self._actor_buffers = PolicyBuffers.allocate(architecture)
        self._actor_gradients = BatchGradients.allocate(
            architecture.actor.hidden_count,
            architecture.actor.output_count,
            group_count=GROUP_COUNT,
            weight_row_count=actor.shape[1],
        )
        shape = architecture.critic
        self._critic_caches = [CriticCache.allocate(shape, GROUP_COUNT) for _ in critics]
        self._critic_gradients = [
            BatchGradients.allocate(
                shape.hidden_count,
                shape.output_count,
                group_count=GROUP_COUNT,
                weight_row_count=parameters.shape[1],
            )
            for parameters in critics
        ]
        self._input_gradients = [allocate_lanes(BATCHES_PER_STAGE, GROUP_COUNT, 0) for _ in critics]

    def create_stages(
        self,
        replay_buffer: ReplayBuffer,
        *,
        statistics: np.ndarray,
        config: LearnerConfig,
        update_counts: range,
    ) -> list[Stage]:
        """Return the stages for `update_counts`, which has each one's count of earlier updates.

        The jobs of a stage are ordered from the longest to the shortest.
        """
        self._snapshots = [self._create_snapshot() for _ in range(2)]
        sample_job = partial(self._sample_batches, replay_buffer.storage.rows, statistics, config)
        stages: list[Stage] = [[partial(sample_job, 1)]]
        for index, update_count in enumerate(update_counts):
            arguments = update_count, config, index % 2
            jobs = [
                partial(self._update_critic, critic_index, *arguments)
                for critic_index in range(CRITIC_COUNT)
            ]
            jobs.append(partial(self._update_actor, *arguments))
            if update_count != update_counts[-1]:
                jobs.append(partial(sample_job, index % 2))
            stages.append(jobs)
        return stages

    def _create_snapshot(self) -> Snapshot:
        return Snapshot(
            actor=copy_aligned(self.actor[: AVERAGE + 1]),
            critics=copy_aligned(self.critics[:, : AVERAGE + 1]),
            log_temperatures=self.log_temperatures.copy(),
        )

    def _sample_batches(
        self, replay_rows: np.ndarray, statistics: np.ndarray, config: LearnerConfig, parity: int
    ) -> None:
        _call_kernel(
            sample_batches,
            replay_rows,
            statistics,
            self._snapshots[1 - parity],
            self._architecture,
            config,
            self._sampling_rng,
            self._sampling_buffers,
            self._batches[parity],
        )

    def _update_critic(
        self, critic_index: int, update_count: int, config: LearnerConfig, parity: int
    ) -> None:
        _call_kernel(
            update_critic,
            self.critics[critic_index],
            self._batches[1 - parity],
            update_count,
            self._architecture,
            config,
            self._critic_caches[critic_index],
            self._critic_gradients[critic_index],
            self._input_gradients[critic_index],
            self._snapshots[parity].critics[critic_index],
        )

    def _update_actor(self, update_count: int, config: LearnerConfig, parity: int) -> None:
        _call_kernel(
            update_actor,
            self.actor,
            self._batches[1 - parity],
            update_count,
            self._snapshots[1 - parity],
            self._architecture,
            config,
            self._actor_rng,
            self._actor_buffers,
            self._actor_gradients,
            self._snapshots[parity],
        )
        self.log_temperatures = self._snapshots[parity].log_temperatures.copy()


def _call_kernel(kernel: Callable[..., None], *arguments: Any) -> None:
    """Call `kernel` without type dispatch, which is slow for nested tuples and holds the GIL."""
    get_unchecked_kernel(kernel, *arguments)(*arguments)
