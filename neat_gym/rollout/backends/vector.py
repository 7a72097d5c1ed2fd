"""The backend for a vector env, in which each slot runs one network's episode at a time."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from operator import getitem, setitem
from typing import Any, NamedTuple

import numpy as np
from gymnasium.vector import AutoresetMode

from neat_gym.envs.fingerprints import compute_fingerprint
from neat_gym.envs.frames import suspend_frame_collection
from neat_gym.envs.seeding import seed_temporarily
from neat_gym.envs.vector import VectorEnvAdapter
from neat_gym.envs.vector_resets import SeedingMode
from neat_gym.envs.wrappers import override_attribute
from neat_gym.errors import NeatGymError
from neat_gym.nn.jit import get_unchecked_kernel
from neat_gym.nn.lanes import LANES, allocate_lanes
from neat_gym.policy.exploration import (
    OUTPUT_DTYPE,
    ExplorationConfig,
    create_output_table,
    to_noise_seed,
)
from neat_gym.policy.kernel_tables import KernelTables, cast_action_value
from neat_gym.policy.masks import UNMASKED, create_default_mask, flatten_masks
from neat_gym.policy.spaces import Group, SpaceSpec, nest_leaves, split_columns, wrap_with_env_keys
from neat_gym.rollout.backends import vector_kernel
from neat_gym.rollout.backends.base import Backend
from neat_gym.rollout.backends.local import LocalBackend
from neat_gym.rollout.backends.vector_kernel import (
    DONE,
    INVALID_OBSERVATION,
    RESET_ALL,
    RESET_MASKED,
    STEP,
    RolloutState,
    SlotBuffers,
)
from neat_gym.rollout.backends.vector_recording import SlotRecorders
from neat_gym.rollout.objective_seeding import ObjectiveCall
from neat_gym.rollout.requests import RolloutRequest, RolloutResult

_AUTORESET_CODES = {
    AutoresetMode.NEXT_STEP: vector_kernel.NEXT_STEP,
    AutoresetMode.SAME_STEP: vector_kernel.SAME_STEP,
    AutoresetMode.DISABLED: vector_kernel.DISABLED,
}
_SEEDING_CODES = {
    SeedingMode.PARTIAL_RESET: vector_kernel.PARTIAL_RESET,
    SeedingMode.FULL_RESET: vector_kernel.FULL_RESET,
    SeedingMode.SINGLE_SEED: vector_kernel.SINGLE_SEED,
}


class VectorBackend(Backend):
    """Steps the vector env of `local`, which guards it against errors and hangs."""

    def __init__(self, local: LocalBackend) -> None:
        assert isinstance(local.env, VectorEnvAdapter)
        self._env = local.env
        self._local = local
        self._budget = local.budget
        self._respects_seeds: bool | None = None
        self.parallel_env_count = self._env.num_envs
        self.is_reproducible = self._env.seeding_mode is not SeedingMode.SINGLE_SEED

    def run(self, request: RolloutRequest) -> RolloutResult:
        result = RolloutResult.allocate(request)
        initial_steps = self._budget.steps
        with (
            self._local.guard_episode(request.seeds[0]),
            self._local.objective_seeder.borrow_generators(request) as call_objective,
            suspend_frame_collection(self._env),
            seed_temporarily(request.seeds[0]),
        ):
            if self._respects_seeds is None:
                self._probe_seeding()
            self._run_episodes(request, result, call_objective)
        return replace(result, idle_steps=self._budget.steps - initial_steps - result.step_count)

    def close(self) -> None:
        self._local.close()

    def _probe_seeding(self) -> None:
        """Reset repeatedly with one seed, to determine whether runs and episodes repeat."""
        env = self._env
        try:
            first = _fingerprint_reset(env, global_seed=0)
        except TypeError:
            if env.seeding_mode is not SeedingMode.FULL_RESET:
                raise
            env.seeding_mode = SeedingMode.SINGLE_SEED  # A wrapper rejects a list of seeds.
            first = _fingerprint_reset(env, global_seed=0)
        second = _fingerprint_reset(env, global_seed=0)
        # Sub-envs in this process share the global generators, so no slot's seed fixes those.
        third = _fingerprint_reset(env, global_seed=1)
        is_normalizing = env.has_running_statistics()
        self._respects_seeds = is_normalizing or first.unwrapped == second.unwrapped
        self.is_reproducible = (
            env.seeding_mode is not SeedingMode.SINGLE_SEED
            and first == second == third
            and not is_normalizing
        )
        if not self._respects_seeds:
            warnings.warn(
                "The vector env ignores the seed passed to reset, so this run will not repeat.",
                stacklevel=1,
            )

    def _run_episodes(
        self, request: RolloutRequest, result: RolloutResult, call_objective: ObjectiveCall
    ) -> None:
        """Execute the operations that the kernel requests, until `result` is complete."""
        env = self._env
        spec = request.codec
        tables = KernelTables.from_spec(spec)
        buffers = self._allocate_buffers(request, tables)
        state = self._create_state(request, result, tables)
        store_observations = _create_observation_writer(
            spec.observation_space, buffers.observations
        )
        get_actions = wrap_with_env_keys(
            env.action_space, _create_action_reader(spec.action_space, buffers.actions)
        )
        recorders = None
        if request.record_every or request.objective:
            recorders = SlotRecorders(request, call_objective)

        # Local names save attribute lookups, which matter beside a native vector env's step.
        step = env.vector.step
        consume_steps = self._budget.consume_steps
        slot_count = self.parallel_env_count
        rewards = buffers.rewards
        dones = buffers.dones
        operation = RESET_ALL
        advance_slots = get_unchecked_kernel(
            vector_kernel.advance_slots, buffers, tables, state, operation
        )
        while operation != DONE:
            if operation == STEP:
                consume_steps(slot_count)
                observations, rewards[:], terminated, truncated, infos = step(get_actions())
                np.logical_or(terminated, truncated, out=dones)
            elif operation == INVALID_OBSERVATION:
                raise NeatGymError(
                    f"The env gave an observation outside {env.observation_space}. Widen the space."
                )
            else:
                observations, infos = self._reset_slots(
                    request, buffers, state, is_full_reset=operation == RESET_ALL
                )
            store_observations(observations)
            masks = env.find_masks(observations, infos)
            if masks is not None or buffers.has_masks:
                # The infos of a partial reset have no masks for the other slots.
                rows = buffers.reset_mask if operation == RESET_MASKED else slice(None)
                buffers = _store_masks(buffers, masks, rows=rows, action_space=spec.action_space)
            if recorders and operation == STEP:
                recorders.record_step(
                    buffers,
                    actions=get_actions(),
                    observations=observations,
                    terminated=terminated,
                    infos=infos,
                )
            operation = advance_slots(buffers, tables, state, operation)
            if recorders and operation == STEP:
                recorders.start_new_episodes(buffers, observations)
        if recorders:
            recorders.write_results(result)

    def _reset_slots(
        self,
        request: RolloutRequest,
        buffers: SlotBuffers,
        state: RolloutState,
        *,
        is_full_reset: bool,
    ) -> Any:
        """Reset all slots, or those in `buffers.reset_mask`. Return observations and infos."""
        seed: int | list[int] | None = None
        if is_full_reset:
            if self._respects_seeds:
                seed = request.seeds[0] + int(state.episode_counts[vector_kernel.STARTED])
            vector_kernel.start_all_slots(buffers, state)
        if self._env.seeding_mode is not SeedingMode.SINGLE_SEED:
            seed = [request.seeds[index] for index in buffers.slots["seed_index"].tolist()]
        if is_full_reset:
            return self._env.vector.reset(seed=seed)
        return self._env.vector.reset(seed=seed, options={"reset_mask": buffers.reset_mask.copy()})

    def _allocate_buffers(self, request: RolloutRequest, tables: KernelTables) -> SlotBuffers:
        slot_count = self.parallel_env_count
        networks = request.networks
        slots = np.zeros(slot_count, vector_kernel.SLOT_DTYPE)
        slots["seed_index"] = vector_kernel.IDLE
        # A slot that never gets an episode must still receive a valid action.
        default_action = [
            cast_action_value(tables, head_index, head["centre"])
            for head_index, head in enumerate(tables.heads)
        ]
        hidden_size = networks.n_slots if networks.get_recurrent_mask().any() else 0
        return SlotBuffers(
            slots=slots,
            observations=np.zeros((slot_count, len(tables.categories))),
            action_masks=create_default_mask(slot_count, networks.n_outputs),
            rewards=np.zeros(slot_count),
            dones=np.zeros(slot_count, bool),
            actions=np.tile(default_action, (slot_count, 1)),
            hidden_states=np.zeros((slot_count, hidden_size), np.float32),
            reset_mask=np.zeros(slot_count, bool),
            has_masks=False,
        )

    def _create_state(
        self, request: RolloutRequest, result: RolloutResult, tables: KernelTables
    ) -> RolloutState:
        networks = request.networks
        output_table = np.zeros(0, OUTPUT_DTYPE)
        noise_seeds = []
        if request.exploration:
            output_table = create_output_table(request.codec)
            noise_seeds = [to_noise_seed(seed) for seed in request.seeds]
        return RolloutState(
            nodes=networks.nodes,
            edges=networks.edges,
            network_starts=networks.starts,
            return_cutoffs=np.array(request.return_cutoffs),
            cutoff_returns=result.cutoff_returns,
            lengths=result.lengths,
            observation_moments=result.observation_moments,
            episode_counts=np.zeros(2, np.int64),
            lane_values=allocate_lanes(networks.n_slots + len(tables.heads)),
            lane_masks=allocate_lanes(networks.n_outputs) + UNMASKED,
            lane_slots=np.zeros(LANES, np.int64),
            lane_statuses=np.zeros(LANES, np.int64),
            output_table=output_table,
            exploration=ExplorationConfig(*map(float, request.exploration or (0, 0))),
            noise_seeds=np.array(noise_seeds, np.int64),
            autoreset_mode=_AUTORESET_CODES[self._env.autoreset_mode],
            seeding_mode=_SEEDING_CODES[self._env.seeding_mode],
        )


class _ResetFingerprints(NamedTuple):
    """Fingerprints of the first observations, after and before the vector env's wrappers."""

    wrapped: str
    unwrapped: str


def _fingerprint_reset(env: VectorEnvAdapter, global_seed: int) -> _ResetFingerprints:
    """Reset `env` with a fixed seed. A stateful wrapper may change equal observations."""
    if env.vector is env.base_env:
        with seed_temporarily(global_seed):
            fingerprint = compute_fingerprint(env.reset(seed=0)[0])
        return _ResetFingerprints(fingerprint, fingerprint)
    original_reset = env.base_env.reset
    unwrapped_fingerprints = []

    def record_reset(*args: Any, **kwargs: Any) -> Any:
        result = original_reset(*args, **kwargs)
        unwrapped_fingerprints.append(compute_fingerprint(result[0]))
        return result

    with seed_temporarily(global_seed), override_attribute(env.base_env, "reset", record_reset):
        observation, _ = env.reset(seed=0)
    return _ResetFingerprints(compute_fingerprint(observation), "".join(unwrapped_fingerprints))


def _store_masks(
    buffers: SlotBuffers, masks: Any, *, rows: np.ndarray | slice, action_space: SpaceSpec
) -> SlotBuffers:
    """Write `masks`, as `VectorEnvAdapter.find_masks` returns them, to `rows` of the buffer."""
    slot_count = len(buffers.slots)
    if isinstance(masks, list):
        for slot_index in np.arange(slot_count)[rows]:
            buffers.action_masks[slot_index] = flatten_masks(masks[slot_index], action_space)
    else:
        buffers.action_masks[rows] = flatten_masks(masks, action_space, slot_count)[rows]
    return buffers._replace(has_masks=True)


def _create_observation_writer(space: SpaceSpec, buffer: np.ndarray) -> Callable[[Any], None]:
    """Return a function that copies a batch of observations to the flat rows of `buffer`."""
    leaf_columns = split_columns(space, buffer)
    if not isinstance(space, Group):
        ((_, _, view),) = leaf_columns
        return partial(setitem, view, ...)

    def store_observations(observations: Any) -> None:
        for path, _, view in leaf_columns:
            view[...] = reduce(getitem, path, observations)

    return store_observations


def _create_action_reader(space: SpaceSpec, buffer: np.ndarray) -> Callable[[], Any]:
    """Return a function that converts the flat rows of `buffer` to a batch of actions."""
    leaf_columns = split_columns(space, buffer)
    if not isinstance(space, Group):
        ((_, leaf, view),) = leaf_columns
        return partial(view.astype, leaf.dtype)

    def get_actions() -> Any:
        return nest_leaves(space, [view.astype(leaf.dtype) for _, leaf, view in leaf_columns])

    return get_actions
