"""`NetworkCritic`, which runs SAC for any spaces: its state, and its schedule of updates."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from neat_gym.config import Config
from neat_gym.fitness.context import Context
from neat_gym.hybrid.critic.actor_genome import GenomeTemplate
from neat_gym.hybrid.critic.actor_network import get_actor_layer_starts, sample_actor_weights
from neat_gym.hybrid.critic.base import Critic, Stage
from neat_gym.hybrid.critic.buffers import (
    BATCHES_PER_STAGE,
    CRITIC_COUNT,
    Architecture,
    LearnerConfig,
    select_critic_size,
)
from neat_gym.hybrid.critic.jobs import UpdateJobs
from neat_gym.hybrid.critic.memory_features import get_learner_spec
from neat_gym.hybrid.critic.optimizer import (
    AVERAGE,
    PART_COUNT,
    SECOND_MOMENT,
    WEIGHTS,
    create_parameters,
)
from neat_gym.hybrid.critic.pruning import prune_genome
from neat_gym.hybrid.critic.q_network import get_critic_layer_starts, sample_critic_weights
from neat_gym.hybrid.critic.replay_buffer import FROM_ACTOR, ROW_TYPE, STEP, ReplayBuffer
from neat_gym.hybrid.critic.statistics import ReplayStatistics, has_persistent_observations
from neat_gym.nn.genomes import Genomes
from neat_gym.nn.lanes import LANES
from neat_gym.policy.exploration import ExplorationConfig
from neat_gym.policy.policy import Policy
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.requests import Trajectory
from neat_gym.storage.components import Component

MAX_UPDATES_PER_ROLLOUT = 8000
INITIAL_TEMPERATURE = 0.01
INITIAL_LEARNING_RATE = 1e-3
FINAL_LEARNING_RATE = 3e-4
INITIAL_TARGET_ENTROPY = -0.5
FINAL_TARGET_ENTROPY = -1.0
DECAY_UPDATES = 60_000
"""The time constant of both exponential decays. It does not depend on any limit of the run."""
PRUNING_WINDOW_SIZE = 20_000
PRUNING_SAMPLE_SIZE = 1024
"""Pruning is validated on this many steps from the latest `PRUNING_WINDOW_SIZE` rows."""
_AUTOCORRELATION_ROWS = 1000


@dataclass(frozen=True, eq=False)
class ActorCriticState(Component, key="soft_actor_critic"):
    """The state of a `NetworkCritic`. `optimizer.py` describes the parameter arrays."""

    actor: np.ndarray
    critics: np.ndarray
    """A parameter array for each critic, whose moving average is its target network."""
    log_temperatures: np.ndarray
    """The logarithms of the temperatures of continuous and of discrete actions."""
    statistics: ReplayStatistics
    trained_row_count: int = 0
    """The replay buffer's `total_count` when updates were last scheduled."""
    update_count: int = 0
    filters: np.ndarray | None = None
    """(parts, patch, filters), for a `ConvolutionalCritic`."""

    @classmethod
    def create_initial(
        cls, architecture: Architecture, rng: np.random.Generator
    ) -> ActorCriticState:
        critics = [
            create_parameters(sample_critic_weights(architecture.critic, rng))
            for _ in range(CRITIC_COUNT)
        ]
        return cls(
            actor=create_parameters(sample_actor_weights(architecture.actor, rng)),
            critics=np.array(critics),
            log_temperatures=np.log([INITIAL_TEMPERATURE] * 2),
            statistics=ReplayStatistics.create_empty(architecture.actor.observation_size),
        )

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        spec = get_learner_spec(spec, config)
        architecture = Architecture.from_policy_spec(spec.controller_spec, config)
        *_, actor_row_count = get_actor_layer_starts(architecture.actor)
        *_, critic_row_count = get_critic_layer_starts(architecture.critic)
        filter_shape: tuple[int, ...] = ()
        if spec.image_spec:
            filter_shape = PART_COUNT, spec.patch_size, spec.image_spec.filters
        return (
            self.actor.shape == (PART_COUNT, actor_row_count, LANES)
            and self.critics.shape == (CRITIC_COUNT, PART_COUNT, critic_row_count, LANES)
            and self.log_temperatures.shape == (2,)
            and self.statistics.is_compatible(architecture.actor.observation_size)
            and min(self.trained_row_count, self.update_count) >= 0
            and np.shape(self.filters) == filter_shape  # type: ignore[arg-type]
        )

    def handle_env_change(self) -> ActorCriticState:
        """Keep the weights, but reset the row count, since the replay buffer is discarded."""
        return replace(self, trained_row_count=0)


class NetworkCritic(Critic):
    """Twin Q-networks and a dense actor, which is converted to a genome whenever it acts."""

    exploration = ExplorationConfig(epsilon=0.01, temperature=1.0)

    def __init__(self, config: Config, context: Context) -> None:
        self._context = context
        self._rng = np.random.default_rng([context.generation.seed, context.generation.index, 2])
        self._spec = get_learner_spec(context.initial_policy_spec, config)
        controller_spec = self._spec.controller_spec
        self._architecture = Architecture.from_policy_spec(controller_spec, config)
        self.updates_per_step = select_critic_size(controller_spec).updates_per_step
        state = context.get(ActorCriticState)
        self._state = state or ActorCriticState.create_initial(self._architecture, self._rng)
        self._jobs = self._create_jobs(
            actor=self._state.actor,
            critics=self._state.critics,
            log_temperatures=self._state.log_temperatures,
            rng=self._rng,
        )
        self._behaviour_template = GenomeTemplate.for_exploration(self._architecture)

    @staticmethod
    def store_trajectories(
        trajectories: Sequence[Trajectory], policy_count: int, config: Config, context: Context
    ) -> None:
        spec = get_learner_spec(context.initial_policy_spec, config)
        replay_buffer = context.get(ReplayBuffer) or ReplayBuffer.create_empty(spec, config)
        context.put(
            replay_buffer.append_trajectories(trajectories, spec, from_actor=policy_count == 1)
        )

    def schedule_updates(self) -> list[Stage]:
        state = self._state
        context = self._context
        replay_buffer = context.get(ReplayBuffer)
        new_rows = self._get_rows_since(state.trained_row_count)
        if not replay_buffer or not (new_rows[:, ROW_TYPE] == STEP).any():
            return []
        update_count = min(self.updates_per_step * len(new_rows), MAX_UPDATES_PER_ROLLOUT)
        stage_count = math.ceil(update_count / BATCHES_PER_STAGE)
        spec = self._spec
        statistics = state.statistics.merge_rows(
            new_rows,
            spec=spec,
            is_normalized=self._get_normalization_mask(),
            gamma=_compute_discount(context.horizon),
        )
        self._state = replace(
            state,
            statistics=statistics,
            trained_row_count=replay_buffer.storage.total_count,
            update_count=state.update_count + BATCHES_PER_STAGE * stage_count,
        )
        config = _create_learner_config(self._state, context.horizon)
        # Later rewards are off-policy. That bias has no benefit if the state does not persist.
        if not has_persistent_observations(new_rows[-_AUTOCORRELATION_ROWS:], spec):
            config = config._replace(n_steps=1)
        return self._jobs.create_stages(
            replay_buffer,
            statistics=self._get_actor_spec().statistics,
            config=config,
            update_counts=range(state.update_count, self._state.update_count, BATCHES_PER_STAGE),
        )

    def create_behaviour_policy(self) -> Policy:
        weights = self._jobs.actor[WEIGHTS]
        return self._create_policy(self._behaviour_template.create_genome(weights))

    def create_candidate_policy(self) -> Policy:
        """Return the actor's moving average, which is more stable than the actor, pruned."""
        parameters = self._jobs.actor
        template = GenomeTemplate.for_champion(self._architecture)
        genome = template.create_genome(parameters[AVERAGE])
        recent_rows = self._get_rows_since(0)[-PRUNING_WINDOW_SIZE:]
        step_indices = np.flatnonzero(recent_rows[:, ROW_TYPE] == STEP)
        rows = recent_rows[self._rng.permutation(step_indices)[:PRUNING_SAMPLE_SIZE]]
        if not len(rows):
            return self._create_policy(genome)
        rows = self._encode_for_actor(rows)
        # As in Optimal Brain Damage, with Adam's second moment as the Hessian's diagonal.
        saliencies = parameters[AVERAGE] ** 2 * parameters[SECOND_MOMENT]
        masks = rows[:, genome.n_inputs + genome.n_outputs : FROM_ACTOR]
        spec = self._get_actor_spec()
        pruned_genome = prune_genome(
            genome,
            saliencies=saliencies.take(template.weight_indices),
            spec=spec,
            inputs=spec.normalize_observations(rows[:, : genome.n_inputs]),
            action_masks=masks > 0 if masks.size else True,
        )
        return self._create_policy(pruned_genome)

    def save_state(self) -> None:
        jobs = self._jobs
        state = replace(
            self._state,
            actor=jobs.actor,
            critics=jobs.critics,
            log_temperatures=jobs.log_temperatures,
        )
        self._context.put(state)

    def _create_jobs(self, **state: Any) -> UpdateJobs:
        """Create the jobs that train `state`, the keyword arguments of `UpdateJobs`."""
        return UpdateJobs(self._architecture, **state)

    def _get_normalization_mask(self) -> np.ndarray:
        """Return whether each of the actor's inputs is scaled."""
        return self._context.normalization_mask[self._spec.patch_size :]

    def _get_actor_spec(self) -> PolicySpec:
        """Return the spec of the actor without any filters, with the current normalization."""
        statistics = self._state.statistics
        return replace(
            self._spec.controller_spec,
            mean=statistics.normalizer.mean,
            scale=statistics.observation_scale,
        )

    def _create_policy(self, genome: Genomes) -> Policy:
        return Policy(genome, self._get_actor_spec())

    def _encode_for_actor(self, replay_rows: np.ndarray) -> np.ndarray:
        """Return `replay_rows` with the observations in the form that the actor receives."""
        return replay_rows

    def _get_rows_since(self, total_count: int) -> np.ndarray:
        """Return the rows that were appended after the replay buffer had `total_count` rows."""
        replay_buffer = self._context.get(ReplayBuffer)
        if replay_buffer is None:
            return np.zeros((0, 2))
        storage = replay_buffer.storage
        return storage.rows[max(0, total_count - storage.dropped_count) :]


def _compute_discount(horizon: int) -> float:
    """Return the discount of TD-MPC2, whose effective horizon is a fifth of `horizon`."""
    return min(max(1 - 5 / horizon, 0.95), 0.99)


def _create_learner_config(state: ActorCriticState, horizon: int) -> LearnerConfig:
    decay = math.exp(-state.update_count / DECAY_UPDATES)
    return LearnerConfig(
        gamma=_compute_discount(horizon),
        reward_scale=state.statistics.reward_scale,
        learning_rate=FINAL_LEARNING_RATE + decay * (INITIAL_LEARNING_RATE - FINAL_LEARNING_RATE),
        target_entropy=(
            FINAL_TARGET_ENTROPY + decay * (INITIAL_TARGET_ENTROPY - FINAL_TARGET_ENTROPY)
        ),
    )
