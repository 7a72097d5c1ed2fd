"""Routing the steps of a vector env to the recorders of its slots' episodes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from neat_gym.envs.vector_infos import get_slot_info
from neat_gym.policy.spaces import get_batch_row
from neat_gym.rollout.backends.vector_kernel import IDLE, SlotBuffers
from neat_gym.rollout.objective_seeding import ObjectiveCall
from neat_gym.rollout.objectives import EpisodeMetrics
from neat_gym.rollout.recording import EpisodeRecorder
from neat_gym.rollout.requests import EpisodeKey, RolloutRequest, RolloutResult


class SlotRecorders:
    """Holds an `EpisodeRecorder` for each episode of `request` that needs one."""

    def __init__(self, request: RolloutRequest, call_objective: ObjectiveCall) -> None:
        self._request = request
        self._call_objective = call_objective
        self._recorders: dict[EpisodeKey, EpisodeRecorder | None] = {}
        self._metrics: dict[EpisodeKey, EpisodeMetrics] = {}

    def start_new_episodes(self, buffers: SlotBuffers, observations: Any) -> None:
        """Record the first observation of each episode that is about to take its first step."""
        request = self._request
        for slot_index, key in _iter_active_slots(buffers):
            if key in self._recorders:
                continue
            network_index, seed_index = key
            episode_index = network_index * len(request.seeds) + seed_index
            recorder = EpisodeRecorder.from_request(request, episode_index)
            self._recorders[key] = recorder
            if recorder:
                observation = get_batch_row(
                    request.codec.observation_space, observations, slot_index
                )
                recorder.record_observation(observation, buffers.action_masks[slot_index])

    def record_step(
        self, buffers: SlotBuffers, *, actions: Any, observations: Any, terminated: Any, infos: Any
    ) -> None:
        """Record a step of the vector env, before the kernel has processed it."""
        request = self._request
        spec = request.codec
        for slot_index, key in _iter_active_slots(buffers):
            recorder = self._recorders[key]
            if recorder is None:
                continue
            is_done = buffers.dones[slot_index]
            observation = get_batch_row(spec.observation_space, observations, slot_index)
            info = get_slot_info(infos, slot_index)
            if is_done and "final_obs" in info:  # The slot has already been reset.
                observation = info["final_obs"]
                info = info.get("final_info", {})
            recorder.record_action(get_batch_row(spec.action_space, actions, slot_index))
            recorder.record_reward(buffers.rewards[slot_index], terminated[slot_index], info)
            recorder.record_observation(observation, buffers.action_masks[slot_index])

            is_last_step = is_done or buffers.slots["length"][slot_index] + 1 == request.horizon
            if is_last_step and recorder.keeps_episode:
                network_index, seed_index = key
                self._metrics[key] = self._call_objective(
                    recorder.pop_episode(), network_index, request.seeds[seed_index]
                )
                if not recorder.keeps_trajectory:
                    self._recorders[key] = None

    def write_results(self, result: RolloutResult) -> None:
        """Store the trajectories and metrics in `result`, whose returns are complete."""
        for key, recorder in self._recorders.items():
            if recorder and recorder.keeps_trajectory:
                result.trajectories[key] = recorder.get_trajectory()
        for key, metrics in self._metrics.items():
            if np.isfinite(result.returns[key]):
                result.record_metrics(key, metrics)


def _iter_active_slots(buffers: SlotBuffers) -> Iterator[tuple[int, EpisodeKey]]:
    """Yield the index of each slot that has an episode, with the key of that episode."""
    slot_indices = np.flatnonzero(buffers.slots["seed_index"] != IDLE)
    keys = buffers.slots[["network_index", "seed_index"]][slot_indices]
    return zip(slot_indices.tolist(), keys.tolist(), strict=True)
