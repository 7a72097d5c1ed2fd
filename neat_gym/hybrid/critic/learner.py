"""`CriticLearner`, which trains an actor off-policy in the generations allocated to it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from neat_gym.config import Config
from neat_gym.evolution.injection import inject_genome
from neat_gym.evolution.rescaling import rescale_population
from neat_gym.fitness.adaptive_horizon import AdaptiveHorizon
from neat_gym.fitness.context import Context
from neat_gym.fitness.hooks import EvaluationState
from neat_gym.fitness.learner import ChampionInfo, LearnerResult
from neat_gym.fitness.scores import Scores
from neat_gym.hybrid.critic import collection
from neat_gym.hybrid.critic.base import Critic
from neat_gym.hybrid.critic.budget_allocation import AllocationState, Arm, BudgetAllocator
from neat_gym.hybrid.critic.collection import (
    Collector,
    EpisodeBatch,
    count_steps,
    get_returns,
    select_longest,
)
from neat_gym.hybrid.critic.convolutional_critic import ConvolutionalCritic
from neat_gym.hybrid.critic.memory_critic import MemoryCritic
from neat_gym.hybrid.critic.memory_features import has_memory_features
from neat_gym.hybrid.critic.network_critic import NetworkCritic
from neat_gym.hybrid.critic.pipeline import run_stages
from neat_gym.hybrid.critic.tabular_critic import TabularCritic
from neat_gym.hybrid.imitation import DemonstrationLearner, TuningData
from neat_gym.nn.inference import activate_genome
from neat_gym.policy.actions import convert_outputs_to_actions
from neat_gym.policy.normalizer import Normalizer
from neat_gym.policy.policy import Policy
from neat_gym.policy.spaces import get_flat_size
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.requests import Trajectory

FIRST_GENERATION_STEPS = 2000
"""The population's first episodes are truncated to total this, so that the learner starts early."""
BREAK_EVEN_WEIGHT_COUNT = 20
"""The population's estimated cost is weighted by a linear policy's weight count over this, since
evolution slows down in proportion to that count, and gradient descent does not."""
CHEAP_STEPS_PER_LEARNER_STEP = 3000
"""The approximate time of a learner's step and its updates, in steps of a compiled env."""
CHEAP_STALL_GENERATIONS = 100
"""Where steps are cheap, the learner waits until the champion has not improved for this long."""
_MAX_LENGTH_EXTRAPOLATION = 16
"""A truncated episode is expected to end within this multiple of its length."""
MAX_RECORDED_STEPS = 40_000
MAX_RECORDED_VALUES = 40_000_000
"""The limits on the steps and the observation values that are recorded from the population."""
MAX_TUNING_STEPS = 10_000
"""The approximate size of the dataset on which `hybrid` fine-tunes, which bounds its time."""


@dataclass(frozen=True)
class CriticLearner(DemonstrationLearner):
    """Trains a critic on the episodes of the population and of its own actor."""

    critic_class: type[Critic]
    allocator: BudgetAllocator | None
    """If None, it gets no generations, and only supplies the `TuningData` for `hybrid`."""
    adaptive_horizon: AdaptiveHorizon | None
    injects_champion: bool = True
    max_recorded_steps: int = MAX_RECORDED_STEPS
    first_generation_steps: float = math.inf

    @classmethod
    def from_config(
        cls,
        config: Config,
        spec: PolicySpec,
        *,
        trains_actor: bool,
        has_cheap_steps: bool,
        adaptive_horizon: AdaptiveHorizon | None,
    ) -> CriticLearner:
        """Create the learner for the spaces of `spec`.

        Args:
            config: The run's settings.
            spec: The run's initial encoding.
            trains_actor: Whether it gets generations of its own.
            has_cheap_steps: Whether the population's steps cost far less than an update. The
                learner then neither records those steps nor injects its large genome, as either
                would slow the population down many times.
            adaptive_horizon: For an env that declares no step limit.
        """
        observation_size = get_flat_size(spec.recorded_space)
        learner = cls(
            config=config,
            critic_class=select_critic_class(spec, config),
            allocator=None,
            adaptive_horizon=adaptive_horizon,
            max_recorded_steps=min(MAX_RECORDED_STEPS, MAX_RECORDED_VALUES // observation_size),
        )
        if not trains_actor:
            return learner
        weight_count = (len(spec.controller_spec.mean) + 1) * get_flat_size(spec.action_space)
        population_weight = weight_count / BREAK_EVEN_WEIGHT_COUNT
        if has_cheap_steps:
            allocator = BudgetAllocator(
                population_weight / CHEAP_STEPS_PER_LEARNER_STEP,
                min_stalled_generations=CHEAP_STALL_GENERATIONS,
            )
            return replace(
                learner, allocator=allocator, injects_champion=False, max_recorded_steps=0
            )
        allocator = BudgetAllocator(
            population_weight, forces_first_generation=config.critic is True
        )
        return replace(learner, allocator=allocator, first_generation_steps=FIRST_GENERATION_STEPS)

    def observe_population(self, scores: Scores, state: EvaluationState, context: Context) -> None:
        trajectories = self._store_trajectories(state.trajectories, len(state.genomes), context)
        allocation = _get_allocation_state(context).record_generation(
            "evolution",
            step_count=state.step_count,
            next_generation_steps=_estimate_full_steps(state, context),
            mean_return=_get_population_return(scores, context),
        )
        context.put(allocation)
        if trajectories and context.runner.tunes_on_rewards:
            context.put(self._create_tuning_data(trajectories, context))

    def train_actor(
        self, champion: ChampionInfo, stalled_generations: int, context: Context
    ) -> LearnerResult | None:
        if self.allocator is None:
            return None
        allocation = _get_allocation_state(context)
        allocation = allocation.record_champion_score(champion.origin, champion.validated)
        context.put(allocation)
        population_stall = math.inf if champion.origin == "gradient" else stalled_generations
        if not self.allocator.should_train_learner(allocation, population_stall):
            return None
        critic = self.critic_class(self.config, context)
        collector = Collector(
            context,
            previous_step_count=allocation.learner.step_count,
            store_trajectories=partial(self._store_trajectories, policy_count=1, context=context),
        )
        episodes = collector.collect_and_train(critic)
        critic.save_state()
        candidate = critic.create_candidate_policy()
        step_count = count_steps(episodes)
        episodes = select_longest(episodes)
        _record_statistics(episodes, step_count, context)
        self._update_horizon(episodes, context)
        return LearnerResult(
            candidate, float(get_returns(episodes).mean()), _is_truncated(episodes, context)
        )

    def create_candidate(self, context: Context) -> Policy | None:
        if not _get_allocation_state(context).learner.step_count:
            return None
        return self.critic_class(self.config, context).create_candidate_policy()

    def inject_champion(self, champion: ChampionInfo, context: Context) -> None:
        """Also adopt the champion's normalizer, which was measured on better episodes.

        A population that is still improving is left alone, since it may find a better optimum.
        """
        if not self.injects_champion or champion.origin != "gradient":
            return
        allocation = _get_allocation_state(context)
        population = allocation.population
        is_stalled = 0 < population.milestone_step < population.stalled_steps
        if champion.generation <= allocation.injection_generation or not is_stalled:
            return
        spec = champion.policy.spec
        change = context.policy_spec.compute_input_change(spec)
        generation = rescale_population(context.generation, change, self.config)
        context.generation = inject_genome(generation, champion.policy.genome, self.config)
        step_count = context.step_counts["training"]
        normalizer = Normalizer.from_statistics(step_count, spec.mean, spec.scale)
        context.put(replace(context.env_statistics, normalizer=normalizer))
        context.put(replace(allocation, injection_generation=context.generation.index + 1))

    def _store_trajectories(
        self, trajectories: Sequence[Trajectory], policy_count: int, context: Context
    ) -> list[Trajectory]:
        """Store the valid `trajectories` for the critic, and return them."""
        valid_trajectories = [trajectory for trajectory in trajectories if trajectory.is_valid]
        if valid_trajectories:
            self.critic_class.store_trajectories(
                valid_trajectories, policy_count, config=self.config, context=context
            )
        return valid_trajectories

    def _update_horizon(self, episodes: list[EpisodeBatch], context: Context) -> None:
        """Update any adaptive horizon from the last episode that it truncated."""
        if self.adaptive_horizon is None:
            return
        truncated_requests = [
            replace(request, seeds=[seed])
            for request, result in episodes
            for seed, length in zip(request.seeds, result.lengths[0], strict=True)
            if length == context.horizon
        ]
        if truncated_requests:
            returns = get_returns(episodes)
            self.adaptive_horizon.update_from_episode(
                truncated_requests[-1],
                context,
                is_best_policy=False,
                lacks_reward_signal=returns.min() == returns.max() <= 0,
            )

    def _create_tuning_data(self, trajectories: list[Trajectory], context: Context) -> TuningData:
        """Train the critic, and relabel a sample of `trajectories` with its actor's actions."""
        critic = self.critic_class(self.config, context)
        run_stages(critic.schedule_updates(), context.runner)
        critic.save_state()
        step_count = sum(len(trajectory.rewards) for trajectory in trajectories)
        trajectories = trajectories[:: 1 + step_count // MAX_TUNING_STEPS]
        observations = np.concatenate([trajectory.observations[:-1] for trajectory in trajectories])
        masks = np.concatenate([trajectory.action_masks[:-1] for trajectory in trajectories])
        policy = critic.create_candidate_policy()
        outputs = activate_genome(policy.genome, policy.spec.normalize_observations(observations))
        masked_outputs = np.where(masks, outputs, -np.inf)
        return TuningData(
            observations=observations,
            actions=convert_outputs_to_actions(policy.spec.heads, masked_outputs),
            weights=np.ones(len(observations), np.float32),
            lengths=np.array([len(trajectory.rewards) for trajectory in trajectories]),
        )


def select_critic_class(spec: PolicySpec, config: Config) -> type[Critic]:
    """Return the class of critic that suits the spaces of `spec`."""
    if spec.image_spec:
        return ConvolutionalCritic
    if has_memory_features(spec, config):
        return MemoryCritic
    return TabularCritic if TabularCritic.supports_spaces(spec) else NetworkCritic


def count_actor_dimensions(spec: PolicySpec) -> int:
    """Return the number of the actor's inputs and outputs. An image counts by its features."""
    return len(spec.controller_spec.mean) + get_flat_size(spec.action_space)


def _get_allocation_state(context: Context) -> AllocationState:
    allocation = context.get(AllocationState) or AllocationState(
        context.horizon, population=Arm(0), learner=Arm(collection.MIN_GENERATION_STEPS)
    )
    return allocation.update_horizon(context.horizon)


def _get_population_return(scores: Scores, context: Context) -> float:
    """Return the mean return of full-length episodes, or NaN if it is unknown."""
    finite_returns = scores.returns[np.isfinite(scores.returns)]
    if not len(finite_returns) or scores.horizon != context.horizon:
        return math.nan
    return float(finite_returns.mean())


def _estimate_full_steps(state: EvaluationState, context: Context) -> float:
    """Return the steps of the main rollout in `state` if no episode had been truncated early."""
    lengths = state.result.lengths
    cutoff = state.return_cutoffs[-1]
    full_length = min(context.horizon, _MAX_LENGTH_EXTRAPOLATION * cutoff)
    return float(np.where(lengths == cutoff, full_length, lengths).sum())


def _is_truncated(episodes: list[EpisodeBatch], context: Context) -> bool:
    """Return whether any of `episodes` was truncated before the run's horizon."""
    return any(
        result.lengths.max() == request.horizon < context.horizon for request, result in episodes
    )


def _record_statistics(episodes: list[EpisodeBatch], step_count: int, context: Context) -> None:
    """Record a generation of `step_count` steps, which is scored by its longest `episodes`."""
    returns = get_returns(episodes)
    allocation = _get_allocation_state(context).record_generation(
        "gradient",
        step_count=step_count,
        next_generation_steps=step_count,
        mean_return=math.nan if _is_truncated(episodes, context) else float(returns.mean()),
    )
    context.put(allocation)
    episode_count = context.env_statistics.full_episode_count
    episode_count += len(returns) * step_count / count_steps(episodes)
    context.put(replace(context.env_statistics, full_episode_count=episode_count))
