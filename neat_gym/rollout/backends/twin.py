"""The backend for twins: the network and the env in one SIMD loop, on threads.

Each lane is an episode. A network runs its episodes in tiles of `LANES`, in lockstep.
"""

import math
import threading
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from neat_gym.envs.seeding import create_env_seeder
from neat_gym.envs.twin import Twin, compile_step
from neat_gym.envs.twins.matching import get_env_state
from neat_gym.envs.wrappers import has_user_code
from neat_gym.nn.batch import forward
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, allocate_lanes, view_rows
from neat_gym.nn.threads import ThreadPool
from neat_gym.policy.actions import decode_action
from neat_gym.policy.kernel_tables import encode_observation_lanes
from neat_gym.policy.masks import create_default_mask
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.backends.step_tables import EMPTY_INFO_DTYPE, run_with_step_tables
from neat_gym.rollout.budget import Budget
from neat_gym.rollout.requests import RolloutRequest, RolloutResult


class _SharedInputs(NamedTuple):
    """The kernel's inputs that all the networks of a request share."""

    nodes: np.ndarray
    edges: np.ndarray
    heads: np.ndarray
    action_mask: np.ndarray
    statistics: np.ndarray
    """(2, inputs): the normalizer's mean and scale."""
    initial_tiles: np.ndarray
    """(tiles, inputs + state size, LANES): each episode's first observation, then its state."""
    return_cutoffs: np.ndarray


class TwinBackend(Backend):
    """Runs episodes on a twin. For each seed, they start from the state of the env's `reset`."""

    has_cheap_steps = True

    def __init__(self, env: gym.Env, twin: Twin, threads: ThreadPool, budget: Budget) -> None:
        self._env = env.unwrapped
        self._step_function = compile_step(twin.step)
        self._open_seeder = create_env_seeder(env)
        self._get_initial_state = lru_cache(maxsize=4096)(self._reset_env)
        self._threads = threads
        self._budget = budget
        self._budget_lock = threading.Lock()

    def run(self, request: RolloutRequest) -> RolloutResult:
        # Gymnasium's classic control envs have empty infos. A user's env may not.
        info_dtype = None if has_user_code(self._env) else EMPTY_INFO_DTYPE
        return run_with_step_tables(request, self._run_on_threads, info_dtype)

    def close(self) -> None:
        self._threads.close()

    def _run_on_threads(self, request: RolloutRequest, step_tables: np.ndarray) -> RolloutResult:
        """Run `request`, and fill `step_tables` unless it is empty."""
        networks = request.networks
        result = RolloutResult.allocate(request)
        shared = _SharedInputs(
            nodes=networks.nodes,
            edges=networks.edges,
            heads=request.codec.heads,
            action_mask=create_default_mask(networks.n_outputs),
            statistics=request.codec.statistics,
            initial_tiles=self._create_initial_tiles(request.seeds),
            return_cutoffs=np.array(request.return_cutoffs),
        )
        tile_count, initial_row_count, _ = shared.initial_tiles.shape
        # `_run_networks` describes these rows.
        scratch_row_count = (
            1 + 2 * networks.n_inputs + initial_row_count + len(shared.heads) + networks.n_slots
        )

        def run_chunks(chunks: Iterator[slice]) -> None:
            scratch = allocate_lanes(scratch_row_count)
            for chunk in chunks:
                _run_networks(
                    step_function=self._step_function,
                    shared=shared,
                    node_starts=networks.starts[chunk.start : chunk.stop + 1],
                    scratch=scratch,
                    returns=result.cutoff_returns[chunk],
                    lengths=result.lengths[chunk],
                    moments=result.observation_moments[chunk],
                    step_tables=step_tables[chunk],
                )
                with self._budget_lock:
                    self._budget.steps += int(result.lengths[chunk].sum())
                if self._budget.steps > self._budget.max_steps:
                    return  # Only the calling thread can raise.

        self._threads.run_chunks(
            run_chunks,
            network_count=len(networks),
            steps_per_network=tile_count * LANES * request.horizon,
            max_chunk_steps=self._budget.max_steps / 4,  # The limit is checked between chunks.
        )
        self._budget.check_limits()
        return result

    def _create_initial_tiles(self, seeds: Sequence[int]) -> np.ndarray:
        """Create `_SharedInputs.initial_tiles`. The last tile is padded with repeated episodes."""
        with self._open_seeder() as self._seed_generators:
            states = np.array([self._get_initial_state(seed) for seed in seeds], np.float32)
        tile_count = math.ceil(len(seeds) / LANES)
        tiles = states[np.arange(tile_count * LANES) % len(seeds)].reshape(tile_count, LANES, -1)
        return np.ascontiguousarray(tiles.transpose(0, 2, 1))

    def _reset_env(self, seed: int) -> np.ndarray:
        """Reset the env with `seed`, and return its flat observation followed by its state."""
        self._seed_generators(seed)
        observation, _ = self._env.reset(seed=seed)
        return np.concatenate([np.ravel(observation), get_env_state(self._env)])


@helper
def _record_rows(records: np.ndarray, first_column: int, rows: np.ndarray) -> None:
    """Transpose `rows` (values, LANES) into `records` (episodes, columns) at `first_column`."""
    for lane in range(len(records)):
        for row in range(len(rows)):
            records[lane, first_column + row] = rows[row, lane]


@kernel
def _run_networks(
    step_function: Any,
    shared: _SharedInputs,
    node_starts: np.ndarray,
    scratch: np.ndarray,
    returns: np.ndarray,
    lengths: np.ndarray,
    moments: np.ndarray,
    step_tables: np.ndarray,
) -> None:
    """Run all the episodes of a chunk of networks.

    Args:
        step_function: The twin's compiled step.
        shared: The inputs for all networks.
        node_starts: (networks + 1,) offsets into `shared.nodes`.
        scratch: (rows, LANES). Row 0 transfers values between a SIMD register and single lanes.
            The moment sums, the observation, the state, the action and the node values follow.
        returns: Output, (networks, episodes, cutoffs). NaN if any value was not finite.
        lengths: Output, (networks, episodes).
        moments: Output, (networks, 2, inputs): the observation moments of each first episode.
        step_tables: Output unless empty. See `step_tables.py`.
    """
    nodes, edges, heads, action_mask, statistics, initial_tiles, return_cutoffs = shared
    input_count = statistics.shape[1]
    initial_row_count = initial_tiles.shape[1]
    observation_row = 1 + 2 * input_count
    action_row = observation_row + initial_row_count
    rows = view_rows(scratch)
    moment_sums = rows + 1
    observation = rows + observation_row
    state = observation + input_count
    action = rows + action_row
    values = action + len(heads)
    observation_lanes = scratch[observation_row : observation_row + input_count]
    action_lanes = scratch[action_row : action_row + len(heads)]

    for network in range(len(returns)):
        for tile in range(len(initial_tiles)):
            first_episode = tile * LANES
            lane_count = min(LANES, returns.shape[1] - first_episode)
            episodes = slice(first_episode, first_episode + lane_count)
            for row in range(len(scratch)):
                rows[row] = 0.0
            for row in range(initial_row_count):
                observation[row] = view_rows(initial_tiles)[tile * initial_row_count + row]
            for lane in range(lane_count):
                scratch[0, lane] = 1
            is_active = rows[0]
            episode_return = moment_sums[0]  # Zeros, with the type of a row.
            length = moment_sums[0]
            step = 0
            if len(step_tables):
                _record_rows(step_tables[network, episodes, 0], 0, observation_lanes)

            for cutoff_index in range(len(return_cutoffs)):
                while step < return_cutoffs[cutoff_index] and np.any(is_active):
                    nan_flag = encode_observation_lanes(
                        observation, None, statistics, values, is_active, moment_sums
                    )
                    forward(nodes, node_starts[network], node_starts[network + 1], edges, values)
                    nan_flag += decode_action(heads, values + input_count, action_mask, action)
                    reward, terminated = step_function(state, action, observation)
                    # `0 * reward` turns an infinite reward into NaN.
                    episode_return += np.where(is_active, reward + nan_flag + 0 * reward, 0.0)
                    length += is_active
                    is_active &= ~terminated & (episode_return == episode_return)
                    step += 1
                    if len(step_tables):
                        rows[0] = reward
                        records = step_tables[network, episodes, step]
                        _record_rows(records, 0, observation_lanes)
                        _record_rows(records, input_count, action_lanes)
                        _record_rows(records, input_count + len(heads), scratch[:1])
                rows[0] = episode_return
                for lane in range(lane_count):
                    returns[network, first_episode + lane, cutoff_index] = scratch[0, lane]

            rows[0] = length
            for lane in range(lane_count):
                lengths[network, first_episode + lane] = scratch[0, lane]
            if tile == 0:
                for row in range(2 * input_count):
                    moments[network, row // input_count, row % input_count] = scratch[1 + row, 0]
