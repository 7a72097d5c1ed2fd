"""The backend for a `CompiledEnv`: scalar compiled rules, and a SIMD network, on threads.

Each lane holds one episode with its own state buffer, and takes the network's next episode as soon
as that ends. The kernel runs in bursts of steps, between which limits and Ctrl-C are checked.
"""

import threading
from collections.abc import Iterator
from time import monotonic
from typing import Any, NamedTuple

import numpy as np

from neat_gym.envs.compiled.builder import CompiledFunctions
from neat_gym.envs.compiled.pipeline import create_endless_loop_error
from neat_gym.envs.compiled.rng import RNG_WORD_COUNT, get_seeded_rng_state
from neat_gym.envs.compiled.rules import Rules, has_action_mask
from neat_gym.envs.compiled.state_buffer import END_FLAGS_WORD, OBSERVATION_WORD, REWARD_WORD
from neat_gym.nn.batch import forward
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, allocate_lanes, view_rows
from neat_gym.nn.threads import ThreadPool
from neat_gym.policy.actions import decode_action
from neat_gym.policy.kernel_tables import (
    OBSERVATION_NOT_FINITE,
    OBSERVATION_OUT_OF_RANGE,
    KernelTables,
    cast_action_value,
    encode_into_lane,
)
from neat_gym.policy.masks import UNMASKED
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.backends.local import LocalBackend
from neat_gym.rollout.backends.step_tables import run_with_step_tables
from neat_gym.rollout.budget import POLL_SECONDS, Budget
from neat_gym.rollout.requests import RolloutRequest, RolloutResult

_NO_EPISODE = -1
_FAILED_LENGTH = -1
"""The length that the kernel gives an episode in which the rules raised."""
_INITIAL_BURST_STEPS = 1000
_MAX_FALLBACK_FRACTION = 0.05
"""If more of a request's episodes need Python, training is faster with a real env's defaults."""

# The columns of `_ThreadState.progress`.
_EPISODE_INDEX = 0
_STEP_COUNT = 1
_CUTOFF_INDEX = 2

# The elements of `_ThreadState.cursor`.
_NETWORK = 0
_NEXT_EPISODE = 1
_FAILED_EPISODE = 2


class _SharedInputs(NamedTuple):
    """The kernel's inputs that all the networks of a request share."""

    nodes: np.ndarray
    edges: np.ndarray
    node_starts: np.ndarray
    initial_words: np.ndarray
    """The state buffer before `start`."""
    rng_states: np.ndarray
    """(episodes, RNG_WORD_COUNT)"""
    return_cutoffs: np.ndarray
    has_action_mask: bool
    step_tables: np.ndarray
    """An output, unless it is empty. See `step_tables.py`."""
    info_word_indices: np.ndarray
    """The words of a state buffer that hold the `info_fields`."""


class _ThreadState(NamedTuple):
    """One thread's running episodes. Each kernel call continues where the last one stopped."""

    words: np.ndarray
    """(LANES, words): the state buffers, as int64."""
    floats: np.ndarray
    """The same memory, as float64."""
    progress: np.ndarray
    """(LANES, 3): the episode's index, its step count, and the index of its next return cutoff."""
    episode_returns: np.ndarray
    """(LANES,)"""
    cursor: np.ndarray
    """The running network, its next episode to start, and the episode that has just failed."""
    values: np.ndarray
    """(rows, LANES): the node values, then the decoded action, then a NaN flag."""
    action_mask: np.ndarray
    """(outputs, LANES)"""


class CompiledEnvBackend(Backend):
    """Runs episodes on compiled rules, and repeats in Python any episode in which they raise.

    Python then gives either the correct result or a traceback.
    """

    has_cheap_steps = True

    def __init__(
        self,
        rules: Rules,
        compiled: CompiledFunctions,
        *,
        python_backend: LocalBackend,
        threads: ThreadPool,
    ) -> None:
        """Create a backend for the field values of `rules`, with `python_backend`'s budget."""
        self.fallback_reason = ""
        """Set once too many episodes have needed Python."""
        self._compiled = compiled
        self._python_backend = python_backend
        self._threads = threads
        self._budget: Budget = python_backend.budget
        self._budget_lock = threading.Lock()
        self._burst_steps = _INITIAL_BURST_STEPS
        self._initial_words, self._shared_arrays = compiled.create_state_buffer(rules)
        self._has_action_mask = has_action_mask(rules)
        info_fields = getattr(rules, "info_fields", ())
        self._info_word_indices, self._info_dtype = compiled.locate_fields(info_fields)

    def run(self, request: RolloutRequest) -> RolloutResult:
        result = run_with_step_tables(request, self._run_on_threads, self._info_dtype)
        failures = np.argwhere(result.lengths == _FAILED_LENGTH).tolist()
        for network_index, episode_index in failures:
            flat_index = network_index * len(request.seeds) + episode_index
            (episode,) = self._python_backend.iter_episodes(request, [flat_index])
            result.record_episode(episode)
        reason = self._compiled.faults.pop_failed_check()
        if len(failures) > max(1, _MAX_FALLBACK_FRACTION * result.lengths.size):
            self.fallback_reason = reason or "its compiled rules raise errors that Python does not"
        return result

    def close(self) -> None:
        self._threads.close()

    def _run_on_threads(self, request: RolloutRequest, step_tables: np.ndarray) -> RolloutResult:
        """Run `request` in compiled code, and fill `step_tables` unless it is empty."""
        networks = request.networks
        result = RolloutResult.allocate(request)
        tables = KernelTables.from_spec(request.codec)
        shared = _SharedInputs(
            nodes=networks.nodes,
            edges=networks.edges,
            node_starts=networks.starts,
            initial_words=self._initial_words,
            rng_states=np.array([get_seeded_rng_state(seed) for seed in request.seeds]),
            return_cutoffs=np.array(request.return_cutoffs),
            has_action_mask=self._has_action_mask,
            step_tables=step_tables,
            info_word_indices=self._info_word_indices,
        )
        calling_thread = threading.get_ident()
        stop_event = threading.Event()

        def run_chunks(chunks: Iterator[slice]) -> None:
            try:
                bursts = self._iter_bursts(
                    request, chunks, shared=shared, tables=tables, result=result
                )
                for _ in bursts:
                    if threading.get_ident() == calling_thread:
                        self._budget.check_limits()
                    elif stop_event.is_set() or self._budget.steps > self._budget.max_steps:
                        return
            except BaseException:
                stop_event.set()
                raise

        try:
            self._threads.run_chunks(
                run_chunks,
                network_count=len(networks),
                steps_per_network=len(request.seeds) * request.horizon,
                max_chunk_steps=np.inf,
            )
        finally:
            stop_event.set()
        self._budget.check_limits()
        return result

    def _iter_bursts(
        self,
        request: RolloutRequest,
        chunks: Iterator[slice],
        *,
        shared: _SharedInputs,
        tables: KernelTables,
        result: RolloutResult,
    ) -> Iterator[None]:
        """Run the networks in `chunks` and fill `result`, yielding after each burst of steps."""
        networks = request.networks
        words = np.zeros((LANES, len(self._initial_words)), np.int64)
        state = _ThreadState(
            words=words,
            floats=words.view(float),
            progress=np.full((LANES, 3), _NO_EPISODE),
            episode_returns=np.zeros(LANES),
            cursor=np.zeros(3, np.int64),
            values=allocate_lanes(networks.n_slots + len(tables.heads) + 1),
            action_mask=allocate_lanes(networks.n_outputs) + UNMASKED,
        )
        cursor = state.cursor
        for chunk in chunks:
            cursor[_NETWORK] = chunk.start
            cursor[_NEXT_EPISODE] = 0
            network_stop = min(chunk.stop, len(networks))
            while cursor[_NETWORK] < network_stop:
                remaining_steps = self._budget.max_steps - self._budget.steps
                cursor[_FAILED_EPISODE] = _NO_EPISODE
                start_time = monotonic()
                step_count = _run_burst(
                    start=self._compiled.functions["start"],
                    advance=self._compiled.functions["advance"],
                    shared=shared,
                    tables=tables,
                    state=state,
                    network_stop=network_stop,
                    burst_steps=int(min(self._burst_steps, max(1, remaining_steps))),
                    all_returns=result.cutoff_returns,
                    all_lengths=result.lengths,
                    moments=result.observation_moments,
                )
                self._record_burst(step_count, monotonic() - start_time)
                if cursor[_FAILED_EPISODE] != _NO_EPISODE:
                    self._check_endless_loop(request.seeds[cursor[_FAILED_EPISODE]])
                yield

    def _record_burst(self, step_count: int, seconds: float) -> None:
        """Count a burst's steps, and lengthen bursts while they stay within the polling period."""
        with self._budget_lock:
            self._budget.steps += step_count
        if step_count >= self._burst_steps and seconds < POLL_SECONDS / 4:
            self._burst_steps = 4 * step_count

    def _check_endless_loop(self, seed: int) -> None:
        """Raise `EnvFailure` if the episode with `seed` failed in a loop: Python would hang."""
        if location := self._compiled.faults.pop_endless_loop():
            raise create_endless_loop_error(location, f"the episode with seed {seed}")


@helper
def _load_next_episode(shared: _SharedInputs, state: _ThreadState, lane: int) -> None:
    """Reset `lane` for the network's next episode, up to the call of `start`."""
    episode_index = state.cursor[_NEXT_EPISODE]
    state.cursor[_NEXT_EPISODE] = episode_index + 1
    words = state.words[lane]
    for index in range(np.uint64(len(words))):
        words[index] = shared.initial_words[index]
    for index in range(RNG_WORD_COUNT):
        words[index] = shared.rng_states[episode_index, index]
    for row in range(len(state.values)):
        state.values[row, lane] = 0
    state.progress[lane, _EPISODE_INDEX] = episode_index
    state.progress[lane, _STEP_COUNT] = 0
    state.progress[lane, _CUTOFF_INDEX] = 0
    state.episode_returns[lane] = 0


@helper
def _finish_episode(
    state: _ThreadState, lane: int, episode_return: float, returns: np.ndarray, lengths: np.ndarray
) -> None:
    """Write the result of `lane` to its network's `returns` and `lengths`, and free the lane."""
    episode_index = state.progress[lane, _EPISODE_INDEX]
    for cutoff_index in range(state.progress[lane, _CUTOFF_INDEX], returns.shape[1]):
        returns[episode_index, cutoff_index] = _convert_infinity_to_nan(episode_return)
    lengths[episode_index] = state.progress[lane, _STEP_COUNT]
    state.progress[lane, _EPISODE_INDEX] = _NO_EPISODE


@helper
def _fail_episode(state: _ThreadState, lane: int, lengths: np.ndarray) -> None:
    """Mark the episode in `lane` to be repeated in Python, and free the lane."""
    episode_index = state.progress[lane, _EPISODE_INDEX]
    state.cursor[_FAILED_EPISODE] = episode_index
    lengths[episode_index] = _FAILED_LENGTH
    state.progress[lane, _EPISODE_INDEX] = _NO_EPISODE


@helper
def _convert_infinity_to_nan(value: float) -> float:
    return value + 0 * value


@helper
def _record_step(
    shared: _SharedInputs, tables: KernelTables, state: _ThreadState, lane: int, action_word: int
) -> None:
    """Write the current row of the step table of `lane`, whose action begins at `action_word`."""
    words = state.words[lane]
    floats = state.floats[lane]
    episode_index = state.progress[lane, _EPISODE_INDEX]
    step_count = state.progress[lane, _STEP_COUNT]
    row = shared.step_tables[state.cursor[_NETWORK], episode_index, step_count]
    action_column = len(tables.categories)
    reward_column = action_column + len(tables.heads)
    for index in range(action_column):
        row[index] = floats[OBSERVATION_WORD + index]
    for head in range(len(tables.heads)):
        word = action_word + head
        row[action_column + head] = words[word] if _is_integer_head(tables, head) else floats[word]
    row[reward_column] = floats[REWARD_WORD]
    for index in range(len(shared.info_word_indices)):
        row[reward_column + 1 + index] = floats[shared.info_word_indices[index]]


@helper
def _is_integer_head(tables: KernelTables, head: int) -> bool:
    return tables.casts[head, 0] != 0


@kernel
def _run_burst(
    start: Any,
    advance: Any,
    shared: _SharedInputs,
    tables: KernelTables,
    state: _ThreadState,
    network_stop: int,
    burst_steps: int,
    all_returns: np.ndarray,
    all_lengths: np.ndarray,
    moments: np.ndarray,
) -> int:
    """Continue the networks before `network_stop`, for about `burst_steps` or until a failure.

    Args:
        start: The compiled entry point that begins an episode.
        advance: The compiled entry point that takes a step.
        shared: The inputs for all networks.
        tables: How observations are encoded and actions decoded.
        state: This thread's lanes, which are updated.
        network_stop: The index of the first network not to run.
        burst_steps: The number of steps after which no further round of the lanes begins.
        all_returns: Output, (networks, episodes, cutoffs). NaN if any value was not finite.
        all_lengths: Output, (networks, episodes).
        moments: Output, (networks, 2, inputs): the observation moments of each first episode.

    Returns:
        The number of steps taken.
    """
    words, floats, progress, episode_returns, cursor, values, action_mask = state
    input_count = moments.shape[2]
    head_count = len(tables.heads)
    episode_count = all_lengths.shape[1]
    lane_count = min(LANES, episode_count)
    mask_word = OBSERVATION_WORD + len(tables.categories)
    action_word = mask_word + len(action_mask)
    nan_flag_row = len(values) - 1
    action_row = nan_flag_row - head_count
    rows = view_rows(values)
    step_count = 0
    while (
        cursor[_NETWORK] < network_stop
        and step_count < burst_steps
        and cursor[_FAILED_EPISODE] == _NO_EPISODE
    ):
        network = cursor[_NETWORK]
        returns = all_returns[network]
        lengths = all_lengths[network]

        # Start episodes in free lanes, and encode all observations.
        has_active_lane = False
        for lane in range(lane_count):
            if (
                progress[lane, _EPISODE_INDEX] == _NO_EPISODE
                and cursor[_NEXT_EPISODE] < episode_count
                and cursor[_FAILED_EPISODE] == _NO_EPISODE
            ):
                _load_next_episode(shared, state, lane)
                if start(np.int64(words[lane].ctypes.data)):
                    _fail_episode(state, lane, lengths)
                elif len(shared.step_tables):
                    _record_step(shared, tables, state, lane, action_word)
            if progress[lane, _EPISODE_INDEX] == _NO_EPISODE:
                continue
            observation = floats[lane, OBSERVATION_WORD:]
            is_first_episode = progress[lane, _EPISODE_INDEX] == 0
            status = encode_into_lane(
                observation, tables, values, lane, moments[network], is_first_episode
            )
            if status == OBSERVATION_OUT_OF_RANGE:
                _fail_episode(state, lane, lengths)
            elif status == OBSERVATION_NOT_FINITE:
                _finish_episode(state, lane, np.nan, returns, lengths)
            if shared.has_action_mask:
                for output in range(len(action_mask)):
                    action_mask[output, lane] = floats[lane, mask_word + output]
            has_active_lane = True
        if not has_active_lane:
            if cursor[_NEXT_EPISODE] == episode_count:
                cursor[_NETWORK] = network + 1
                cursor[_NEXT_EPISODE] = 0
            continue

        # Compute the actions of all lanes at once.
        node_starts = shared.node_starts
        forward(shared.nodes, node_starts[network], node_starts[network + 1], shared.edges, rows)
        rows[nan_flag_row] = decode_action(
            tables.heads, rows + input_count, view_rows(action_mask), rows + action_row
        )

        # Step each episode.
        for lane in range(lane_count):
            if progress[lane, _EPISODE_INDEX] == _NO_EPISODE:
                continue
            if values[nan_flag_row, lane] != 0:
                _finish_episode(state, lane, np.nan, returns, lengths)
                continue
            for head in range(head_count):
                action_value = cast_action_value(tables, head, values[action_row + head, lane])
                if _is_integer_head(tables, head):
                    words[lane, action_word + head] = action_value
                else:
                    floats[lane, action_word + head] = action_value
            step_count += 1
            if advance(np.int64(words[lane].ctypes.data)):
                _fail_episode(state, lane, lengths)
                continue
            episode_returns[lane] += floats[lane, REWARD_WORD]
            progress[lane, _STEP_COUNT] += 1
            if len(shared.step_tables):
                _record_step(shared, tables, state, lane, action_word)
            cutoff_index = progress[lane, _CUTOFF_INDEX]
            is_at_cutoff = progress[lane, _STEP_COUNT] == shared.return_cutoffs[cutoff_index]
            is_at_horizon = is_at_cutoff and cutoff_index == len(shared.return_cutoffs) - 1
            if words[lane, END_FLAGS_WORD] or is_at_horizon:
                _finish_episode(state, lane, episode_returns[lane], returns, lengths)
            elif is_at_cutoff:
                cutoff_return = _convert_infinity_to_nan(episode_returns[lane])
                returns[progress[lane, _EPISODE_INDEX], cutoff_index] = cutoff_return
                progress[lane, _CUTOFF_INDEX] += 1
    return step_count
