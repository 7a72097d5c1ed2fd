"""The kernel of a vector env's rollout: per-slot bookkeeping, and the actions of all slots.

A slot is one sub-env. Python steps and resets the vector env, and calls `advance_slots` after each
operation to learn the next one.
"""

from typing import NamedTuple

import numpy as np

from neat_gym.nn.activations import MEMORY
from neat_gym.nn.batch import count_trainable_nodes, forward
from neat_gym.nn.jit import helper, kernel
from neat_gym.nn.lanes import LANES, view_rows
from neat_gym.policy.actions import decode_action
from neat_gym.policy.exploration import ExplorationConfig, sample_outputs
from neat_gym.policy.kernel_tables import (
    OBSERVATION_OUT_OF_RANGE,
    OBSERVATION_VALID,
    KernelTables,
    cast_action_value,
    encode_into_lane,
)

IDLE = -1
"""The seed index of a slot without an episode. Its last network still supplies legal actions."""
NEXT_STEP, SAME_STEP, DISABLED = range(3)
"""The members of `AutoresetMode`."""
PARTIAL_RESET, FULL_RESET, SINGLE_SEED = range(3)
"""The members of `SeedingMode`."""
STEP, RESET_MASKED, RESET_ALL, DONE, INVALID_OBSERVATION = range(5)
"""The operations that the kernel requests."""
STARTED, RUNNING = range(2)
"""The indices of `RolloutState.episode_counts`."""

SLOT_DTYPE = np.dtype(
    [
        ("episode_return", float),
        ("network_index", np.int64),
        ("seed_index", np.int64),
        ("length", np.int64),
        ("cutoff_index", np.int64),
        ("was_done", np.int64),
    ]
)


class SlotBuffers(NamedTuple):
    """Arrays with one row per slot."""

    slots: np.ndarray
    """Records of `SLOT_DTYPE`."""
    observations: np.ndarray
    action_masks: np.ndarray
    rewards: np.ndarray
    dones: np.ndarray
    actions: np.ndarray
    hidden_states: np.ndarray
    reset_mask: np.ndarray
    has_masks: bool


class RolloutState(NamedTuple):
    """The arrays of a request and its result, and the kernel's scratch space."""

    nodes: np.ndarray
    edges: np.ndarray
    network_starts: np.ndarray
    return_cutoffs: np.ndarray
    cutoff_returns: np.ndarray
    lengths: np.ndarray
    observation_moments: np.ndarray
    episode_counts: np.ndarray
    """The number of episodes that have `STARTED`, and the number that are `RUNNING`."""
    lane_values: np.ndarray
    """Shape (node slots + action heads, LANES): the node values, and then the decoded actions."""
    lane_masks: np.ndarray
    """Shape (outputs, LANES)."""
    lane_slots: np.ndarray
    """Shape (LANES,): the index of each lane's slot."""
    lane_statuses: np.ndarray
    """Shape (LANES,): the `OBSERVATION_*` status of each lane."""
    output_table: np.ndarray
    """From `create_output_table` if the actions are sampled, and otherwise empty."""
    exploration: ExplorationConfig
    noise_seeds: np.ndarray
    autoreset_mode: int
    seeding_mode: int


@helper
def _record_return(slot: np.ndarray, cutoff_index: int, value: float, state: RolloutState) -> None:
    # The second term turns an infinite value into NaN.
    state.cutoff_returns[slot["network_index"], slot["seed_index"], cutoff_index] = (
        value + 0 * value
    )


@helper
def _finish_episode(slot: np.ndarray, episode_return: float, state: RolloutState) -> None:
    for cutoff_index in range(slot["cutoff_index"], len(state.return_cutoffs)):
        _record_return(slot, cutoff_index, episode_return, state)
    state.lengths[slot["network_index"], slot["seed_index"]] = slot["length"]
    slot["seed_index"] = IDLE
    state.episode_counts[RUNNING] -= 1


@helper
def _start_episode(buffers: SlotBuffers, slot_index: int, state: RolloutState) -> bool:
    """Assign the next episode to the slot if it is idle, and return whether one was assigned."""
    slot = buffers.slots[slot_index]
    episode_index = state.episode_counts[STARTED]
    if slot["seed_index"] != IDLE or episode_index == state.lengths.size:
        return False
    slot["network_index"], slot["seed_index"] = divmod(episode_index, state.lengths.shape[1])
    slot["episode_return"] = 0
    slot["length"] = 0
    slot["cutoff_index"] = 0
    for state_index in range(buffers.hidden_states.shape[1]):
        buffers.hidden_states[slot_index, state_index] = 0
    state.episode_counts[STARTED] += 1
    state.episode_counts[RUNNING] += 1
    return True


@helper
def _record_step(buffers: SlotBuffers, state: RolloutState) -> int:
    """Accumulate the rewards of a step, start episodes where possible, and return the operation."""
    operation = STEP
    for slot_index in range(len(buffers.slots)):
        slot = buffers.slots[slot_index]
        is_done = buffers.dones[slot_index]
        if slot["seed_index"] != IDLE:
            slot["episode_return"] += buffers.rewards[slot_index]
            slot["length"] += 1
            is_at_cutoff = slot["length"] == state.return_cutoffs[slot["cutoff_index"]]
            is_at_horizon = is_at_cutoff and slot["cutoff_index"] == len(state.return_cutoffs) - 1
            if is_done or is_at_horizon:
                _finish_episode(slot, slot["episode_return"], state)
            elif is_at_cutoff:
                _record_return(slot, slot["cutoff_index"], slot["episode_return"], state)
                slot["cutoff_index"] += 1

        needs_reset = is_done and state.autoreset_mode == DISABLED
        is_autoreset = slot["was_done"] != 0 if state.autoreset_mode == NEXT_STEP else is_done
        if state.seeding_mode == PARTIAL_RESET:
            needs_reset |= _start_episode(buffers, slot_index, state)
        elif state.seeding_mode == SINGLE_SEED and is_autoreset:
            _start_episode(buffers, slot_index, state)
        slot["was_done"] = is_done
        buffers.reset_mask[slot_index] = needs_reset
        if needs_reset:
            operation = RESET_MASKED
    if state.episode_counts[RUNNING] == 0:
        return DONE if state.episode_counts[STARTED] == state.lengths.size else RESET_ALL
    return operation


@helper
def _select_actions(buffers: SlotBuffers, tables: KernelTables, state: RolloutState) -> int:
    """Fill `buffers.actions`. Adjacent slots with the same network share one SIMD forward pass."""
    lane_count = 0
    network_index = 0
    for slot_index in range(len(buffers.slots) + 1):
        is_past_end = slot_index == len(buffers.slots)
        if not (
            is_past_end or buffers.has_masks or buffers.slots[slot_index]["seed_index"] != IDLE
        ):
            continue  # Without masks, an idle slot can repeat its last action.
        if lane_count and (
            is_past_end
            or lane_count == LANES
            or buffers.slots[slot_index]["network_index"] != network_index
        ):
            if not _select_lane_actions(buffers, tables, state, network_index, lane_count):
                return INVALID_OBSERVATION
            lane_count = 0
        if not is_past_end:
            state.lane_slots[lane_count] = slot_index
            network_index = buffers.slots[slot_index]["network_index"]
            lane_count += 1
    return STEP


@helper
def _select_lane_actions(
    buffers: SlotBuffers,
    tables: KernelTables,
    state: RolloutState,
    network_index: int,
    lane_count: int,
) -> bool:
    """Run one network for the first `lane_count` of `state.lane_slots`.

    Returns False if a discrete observation is outside its space.
    """
    values = state.lane_values
    value_rows = view_rows(values)
    input_count = state.observation_moments.shape[2]
    head_count = len(tables.heads)
    first_head = len(values) - head_count
    moments = state.observation_moments[network_index]
    start = state.network_starts[network_index]
    stop = state.network_starts[network_index + 1]
    hidden_size = stop - start if state.nodes[stop - 1]["activation"] == MEMORY else 0

    for lane in range(lane_count):
        slot_index = state.lane_slots[lane]
        seed_index = buffers.slots[slot_index]["seed_index"]
        status = encode_into_lane(
            buffers.observations[slot_index], tables, values, lane, moments, seed_index == 0
        )
        if status == OBSERVATION_OUT_OF_RANGE and seed_index != IDLE:
            return False
        state.lane_statuses[lane] = status
        for state_index in range(hidden_size):
            values[input_count + state_index, lane] = buffers.hidden_states[slot_index, state_index]
        if buffers.has_masks:
            for output_index in range(len(state.lane_masks)):
                state.lane_masks[output_index, lane] = buffers.action_masks[
                    slot_index, output_index
                ]

    forward(state.nodes, start, stop, state.edges, value_rows)
    if len(state.output_table):
        node_count = count_trainable_nodes(state.nodes[start:stop])
        for lane in range(lane_count):
            slot = buffers.slots[state.lane_slots[lane]]
            node_values = values[input_count : input_count + node_count, lane]
            seed = state.noise_seeds[slot["seed_index"]]
            sample_outputs(node_values, state.output_table, state.exploration, seed, slot["length"])
    # The inputs are no longer needed, so row 0 receives the flag for outputs that are not finite.
    value_rows[0] = decode_action(
        tables.heads, value_rows + input_count, view_rows(state.lane_masks), value_rows + first_head
    )

    for lane in range(lane_count):
        slot_index = state.lane_slots[lane]
        for state_index in range(hidden_size):
            buffers.hidden_states[slot_index, state_index] = values[input_count + state_index, lane]
        if state.lane_statuses[lane] == OBSERVATION_VALID and values[0, lane] == 0:
            for head_index in range(head_count):
                buffers.actions[slot_index, head_index] = cast_action_value(
                    tables, head_index, values[first_head + head_index, lane]
                )
        elif buffers.slots[slot_index]["seed_index"] != IDLE:
            _finish_episode(buffers.slots[slot_index], np.nan, state)
    return True


@kernel
def advance_slots(
    buffers: SlotBuffers, tables: KernelTables, state: RolloutState, last_operation: int
) -> int:
    """Process the results of `last_operation`, and return the next operation."""
    operation = _record_step(buffers, state) if last_operation == STEP else STEP
    return _select_actions(buffers, tables, state) if operation == STEP else operation


@kernel
def start_all_slots(buffers: SlotBuffers, state: RolloutState) -> None:
    """Assign episodes to all idle slots, before a full reset."""
    for slot_index in range(len(buffers.slots)):
        _start_episode(buffers, slot_index, state)
        buffers.slots[slot_index]["was_done"] = False
