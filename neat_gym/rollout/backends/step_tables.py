"""Step tables, through which a user's `fitness` and `behaviour` functions see compiled episodes.

A kernel records each episode in a float64 table with a row for each observation. The columns are
the flat observation, the action and the reward that led to it, and the raw words of the `info`
fields. An `Episode` decodes only the columns that the function reads.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from neat_gym.envs.assumptions import AssumptionViolated
from neat_gym.policy.spaces import (
    Group,
    SpaceSpec,
    count_values,
    get_batch_row,
    nest_leaves,
    split_columns,
)
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.objectives import Episode
from neat_gym.rollout.requests import RolloutRequest, RolloutResult

EMPTY_INFO_DTYPE = np.dtype([])
_NO_STEP_TABLES = np.zeros((0, 0, 0, 0))
_MAX_BATCH_VALUES = 8_000_000
"""A request is run in batches whose tables have at most this many values, or one episode's."""


def run_with_step_tables(
    request: RolloutRequest,
    run_kernel: Callable[[RolloutRequest, np.ndarray], RolloutResult],
    info_dtype: np.dtype | None,
) -> RolloutResult:
    """Run `request` in compiled code, and apply its objective, if it has one, to each episode.

    Args:
        request: The episodes to run.
        run_kernel: Runs a request, and fills an array of shape (networks, episodes, horizon + 1,
            columns) unless that is empty.
        info_dtype: The record dtype of the `info` columns, or None if the infos are unknown.
    """
    if not request.objective:
        return run_kernel(request, _NO_STEP_TABLES)
    layout = _TableLayout(request.codec, info_dtype)
    result = RolloutResult.allocate(request)
    row_count = request.horizon + 1
    max_episodes = max(1, _MAX_BATCH_VALUES // (row_count * layout.column_count))
    seeds_per_batch = min(max_episodes, len(request.seeds))
    networks_per_batch = max(1, max_episodes // len(request.seeds))
    for first_network in range(0, len(request.networks), networks_per_batch):
        networks = request.networks.slice_networks(
            first_network, first_network + networks_per_batch
        )
        for first_episode in range(0, len(request.seeds), seeds_per_batch):
            seeds = request.seeds[first_episode : first_episode + seeds_per_batch]
            tables = np.empty((len(networks), len(seeds), row_count, layout.column_count))
            batch = run_kernel(replace(request, networks=networks, seeds=seeds), tables)
            result.record_batch(batch, first_network, first_episode)
            is_valid = np.isfinite(batch.returns) & (batch.lengths > 0)
            for network_index, episode_index in np.argwhere(is_valid).tolist():
                length = batch.lengths[network_index, episode_index]
                episode = _TableEpisode(layout, tables[network_index, episode_index, : length + 1])
                metrics = request.objective(episode, seeds[episode_index])
                result_index = first_network + network_index, first_episode + episode_index
                result.record_metrics(result_index, metrics)
    return result


def decode_rows(space: SpaceSpec, rows: np.ndarray) -> Any:
    """Decode the first columns of `rows` as elements of `space`.

    Returns:
        An array with an element in each row, or a list of dicts or tuples for a composite space.
    """
    arrays = [_cast_losslessly(view, leaf.dtype) for _, leaf, view in split_columns(space, rows)]
    batch = nest_leaves(space, arrays)
    if not isinstance(space, Group):
        return batch
    return [get_batch_row(space, batch, index) for index in range(len(rows))]


def _cast_losslessly(values: np.ndarray, dtype: str) -> np.ndarray:
    """Return a copy of `values` in the declared `dtype`, unless that would change any of them."""
    with np.errstate(invalid="ignore", over="ignore"):
        converted = values.astype(dtype)
    return converted if (converted == values).all() else values.copy()


@dataclass(frozen=True)
class _TableLayout:
    """The columns of a step table."""

    spec: PolicySpec
    info_dtype: np.dtype | None

    @cached_property
    def action_column(self) -> int:
        return count_values(self.spec.observation_space)

    @cached_property
    def reward_column(self) -> int:
        return self.action_column + len(self.spec.heads)

    @cached_property
    def info_column(self) -> int:
        return self.reward_column + 1

    @cached_property
    def column_count(self) -> int:
        info_size = 0 if self.info_dtype is None else self.info_dtype.itemsize
        return self.info_column + info_size // np.dtype(float).itemsize


class _TableEpisode(Episode):
    """An episode that decodes its step table, `rows`, on demand."""

    def __init__(self, layout: _TableLayout, rows: np.ndarray) -> None:
        self._layout = layout
        self._rows = rows

    @cached_property
    def observations(self) -> Any:
        return decode_rows(self._layout.spec.observation_space, self._rows)

    @cached_property
    def actions(self) -> Any:
        action_rows = self._rows[1:, self._layout.action_column :]
        return decode_rows(self._layout.spec.action_space, action_rows)

    @cached_property
    def rewards(self) -> np.ndarray:  # type: ignore[override]
        return self._rows[1:, self._layout.reward_column].copy()

    @cached_property
    def infos(self) -> Sequence[dict[str, Any]]:  # type: ignore[override]
        if self._layout.info_dtype is None:
            raise AssumptionViolated("twin", "it has no infos, and your function reads them")
        return _InfoSequence(self._rows[1:, self._layout.info_column :], self._layout.info_dtype)


@dataclass(frozen=True)
class _InfoSequence(Sequence[dict[str, Any]]):
    """The `info` of each step, which is decoded from its row when it is indexed."""

    rows: np.ndarray
    dtype: np.dtype

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return list(_InfoSequence(self.rows[index], self.dtype))
        row = self.rows[index].copy()  # This raises the IndexError that ends an iteration.
        if not self.dtype.names:
            return {}
        return dict(zip(self.dtype.names, row.view(self.dtype).item(), strict=True))
