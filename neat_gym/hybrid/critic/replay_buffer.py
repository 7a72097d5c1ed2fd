"""The replay buffer, with one row for each of the run's latest steps.

A row's columns are:

1. The flat observation, not normalized.
2. The action, as the network outputs that would produce it.
3. The action mask, if any action is discrete.
4. `FROM_ACTOR`, which is 1 in the learner's own episodes; `REWARD`; and `ROW_TYPE`.

An episode's final observation has a row of its own, of type `TRUNCATED` or `TERMINATED`. So the
next observation of a `STEP` row is always in the next row.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neat_gym.config import Config
from neat_gym.hybrid.critic.memory_features import get_learner_spec
from neat_gym.policy.actions import convert_actions_to_outputs
from neat_gym.policy.spaces import get_flat_size
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.requests import Trajectory
from neat_gym.storage.append_only_array import AppendOnlyArray
from neat_gym.storage.components import Component

_TRAILING_COLUMN_COUNT = 3
FROM_ACTOR, REWARD, ROW_TYPE = range(-_TRAILING_COLUMN_COUNT, 0)
STEP, TRUNCATED, TERMINATED = range(3)
MAX_ROWS = 2_000_000
_MAX_ABS_REWARD = 1e30
"""Keeps rewards finite in float32."""


@dataclass(frozen=True, eq=False)
class ReplayBuffer(Component, key="replay_buffer"):
    """An immutable view of the stored rows. Appending returns a new view."""

    storage: AppendOnlyArray

    @classmethod
    def create_empty(cls, spec: PolicySpec, config: Config) -> ReplayBuffer:
        return cls(AppendOnlyArray.allocate(_get_row_size(spec), MAX_ROWS, config.replay_megabytes))

    def append_trajectories(
        self, trajectories: Sequence[Trajectory], spec: PolicySpec, *, from_actor: bool = True
    ) -> ReplayBuffer:
        """Return the buffer with the rows of `trajectories` appended."""
        observations = np.concatenate([trajectory.observations for trajectory in trajectories])
        actions = np.concatenate([trajectory.actions for trajectory in trajectories])
        rewards = np.concatenate([trajectory.rewards for trajectory in trajectories])
        action_start = observations.shape[1]
        mask_start = action_start + get_flat_size(spec.action_space)

        rows = np.zeros((len(observations), _get_row_size(spec)), np.float32)
        final_rows = np.cumsum([len(trajectory.observations) for trajectory in trajectories]) - 1
        rows[final_rows, ROW_TYPE] = [
            TERMINATED if trajectory.terminated else TRUNCATED for trajectory in trajectories
        ]
        is_step = rows[:, ROW_TYPE] == STEP
        rows[:, :action_start] = observations
        rows[is_step, action_start:mask_start] = convert_actions_to_outputs(spec.heads, actions)
        if spec.heads["options"].any():
            masks = [trajectory.action_masks for trajectory in trajectories]
            rows[:, mask_start:FROM_ACTOR] = np.concatenate(masks)
        rows[:, FROM_ACTOR] = from_actor
        rows[is_step, REWARD] = rewards.clip(-_MAX_ABS_REWARD, _MAX_ABS_REWARD)
        return ReplayBuffer(self.storage.append_rows(rows))

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        rows = self.storage.rows
        row_size = _get_row_size(get_learner_spec(spec, config))
        return rows.shape[1] == row_size and len(rows) > 0 and rows[-1, ROW_TYPE] != STEP

    def handle_env_change(self) -> None:
        return None


def _get_row_size(spec: PolicySpec) -> int:
    action_size = get_flat_size(spec.action_space)
    mask_size = action_size if spec.heads["options"].any() else 0
    return get_flat_size(spec.recorded_space) + action_size + mask_size + _TRAILING_COLUMN_COUNT
