"""The `Context` of one generation, and the components that it exposes as properties."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from neat_gym.config import Config
from neat_gym.evolution.generation import EvolutionState
from neat_gym.evolution.sizing import compute_growth_factor
from neat_gym.fitness.best_states import BestStates
from neat_gym.nn.batch import build_network_batch
from neat_gym.nn.genomes import Genomes
from neat_gym.policy.normalizer import Normalizer
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.budget import BudgetExceeded
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.runner import EnvRunner, StepPurpose
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.storage.components import Component, decode_component

_OUTLIER_SAMPLE_STEPS = 100
"""Steps per network that are recorded when the normalizer needs to check for outliers."""


@dataclass(frozen=True, eq=False)
class EnvStatistics(Component, key="env_statistics"):
    """Running statistics of the env's observations and episode lengths."""

    normalizer: Normalizer
    mean_episode_length: float = 1.0
    """In the last generation whose episodes were not truncated early."""
    full_episode_count: float = 0.0
    """The training steps so far, in units of full-length episodes."""

    @classmethod
    def from_policy_spec(cls, step_count: int, spec: PolicySpec) -> EnvStatistics:
        """Recover the statistics of `spec`, as measured over `step_count` steps."""
        if not step_count:
            return cls(Normalizer.from_input_count(len(spec.mean)))
        return cls(Normalizer.from_statistics(step_count, spec.mean, spec.scale))

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        return self.normalizer.mean.shape == self.normalizer.variance.shape == spec.mean.shape


@dataclass(frozen=True)
class RewardShaping(Component, key="shaping"):
    """The weight of all reward shaping. At 0, fitness equals the true return."""

    weight: float = 1.0
    """The trainer lowers it by 0.5 in each stalled generation."""

    def handle_env_change(self) -> None:
        return None


@dataclass(frozen=True)
class HorizonState(Component, key="cap"):
    """The state of `AdaptiveHorizon`, in an env that declares no step limit."""

    horizon: int
    wasted_probe_steps: int = 0
    """The total steps of the probe episodes that did not end."""

    def handle_env_change(self) -> HorizonState:
        return HorizonState(self.horizon)


@dataclass(eq=False)
class Context:
    """The state and services that the parts of a run share during one generation.

    It holds copies of the run's state, so an interrupted generation has no side effects.

    Attributes:
        generation: The state of evolution. `generation.genomes` is the population.
        runner: Runs episodes, and counts their steps.
        initial_policy_spec: The observation and action encoding, before any normalization.
        normalization_mask: For each network input, whether the normalizer scales it.
        components: The run's components, by key. Use `get` and `put`.
        step_counts: The env steps so far, by purpose: "training", "selection", "exam" and "other".
    """

    generation: EvolutionState
    runner: EnvRunner
    initial_policy_spec: PolicySpec
    normalization_mask: np.ndarray
    components: dict[str, Any]
    step_counts: dict[str, int]

    def get[T: Component](self, cls: type[T]) -> T | None:
        """Look up a component.

        Args:
            cls: The component's class.

        Returns:
            The instance that was last `put`, in this generation or an earlier one, or None.
        """
        return decode_component(cls.key, self.components.get(cls.key))

    def put(self, component: Component) -> None:
        """Store a component for later generations and for checkpoints.

        Args:
            component: Replaces any component with the same `key`.
        """
        self.components[component.key] = component

    @property
    def env_statistics(self) -> EnvStatistics:
        return self.components[EnvStatistics.key]

    @property
    def shaping_weight(self) -> float:
        return (self.get(RewardShaping) or RewardShaping()).weight

    @property
    def policy_spec(self) -> PolicySpec:
        """The observation and action encoding, with the current normalizer."""
        normalizer = self.env_statistics.normalizer
        return replace(self.initial_policy_spec, mean=normalizer.mean, scale=normalizer.scale)

    @property
    def horizon(self) -> int:
        """The maximum length of a training or selection episode, in steps."""
        state = self.get(HorizonState)
        if self.runner.has_step_limit or state is None:
            return self.runner.horizon
        return state.horizon

    @property
    def population_growth(self) -> float:
        """The ratio of the population's size to its initial size."""
        return compute_growth_factor(len(self.generation.genomes), self.generation.genomes)

    def with_purpose(self, purpose: StepPurpose) -> Context:
        """Return a context whose runner counts its steps under `purpose`.

        It shares `components` and `step_counts` with this one. Assigning its `generation` does not
        affect this one.
        """
        return replace(self, runner=self.runner.bind(step_counts=self.step_counts, purpose=purpose))

    @contextmanager
    def suppress_budget_exceeded(self) -> Iterator[None]:
        """Exit the block on `BudgetExceeded`, and count the steps of its unfinished request."""
        uncounted_before = self._get_uncounted_steps()
        try:
            yield
        except BudgetExceeded:
            self.step_counts["other"] += max(0, self._get_uncounted_steps() - uncounted_before)

    def _get_uncounted_steps(self) -> int:
        return self.runner.budget.steps - sum(self.step_counts.values())

    def get_training_seeds(self, count: int) -> range:
        """Return `count` episode seeds of this generation. A larger count extends a smaller one."""
        generation = self.generation
        return get_episode_seeds(SeedStream.TRAINING, generation.seed, count, generation.index)

    def task(self, genomes: Genomes, episodes: int) -> RolloutRequest:
        """Create a request in which all genomes run the same full-length episodes.

        Args:
            genomes: Usually `generation.genomes`.
            episodes: The number of episodes per genome.

        Returns:
            The request, for `runner.play`.
        """
        return RolloutRequest(
            networks=build_network_batch(genomes),
            codec=self.policy_spec,
            seeds=self.get_training_seeds(episodes),
            return_cutoffs=(self.horizon,),
        )

    def observe(
        self, task: RolloutRequest, outcome: RolloutResult, steps: int = 0, is_full: bool = True
    ) -> None:
        """Update the observation normalizer and the episode statistics.

        Args:
            task: The request that was run.
            outcome: Its result.
            steps: The generation's total steps, if it ran more than this request.
            is_full: False if the episodes were truncated before the horizon.
        """
        previous = self.env_statistics
        episode_length = previous.mean_episode_length
        if is_full:
            episode_length = max(1.0, float(outcome.lengths.mean()))
        elif not previous.full_episode_count:  # A lower bound is the only estimate so far.
            episode_length = max(episode_length, float(outcome.lengths.mean()))
        sample_episodes = math.ceil(_OUTLIER_SAMPLE_STEPS / episode_length)
        normalizer = previous.normalizer.merge_moments(
            moments=outcome.observation_moments,
            counts=outcome.lengths[:, 0],
            is_normalized=self.normalization_mask,
            sample_observations=partial(self._sample_observations, task, sample_episodes),
        )
        episode_count = previous.full_episode_count + (steps or outcome.step_count) / episode_length
        if not self.runner.game_structure:
            best_states = self.get(BestStates) or BestStates.create_empty(len(normalizer.mean))
            best_states = best_states.add_generation(outcome, task.codec.mean)
            normalizer, best_states = best_states.bound_normalizer(normalizer)
            self.put(best_states)
        self.put(EnvStatistics(normalizer, episode_length, episode_count))

    def _sample_observations(self, request: RolloutRequest, episode_count: int) -> np.ndarray:
        """Record the observations of two networks of `request` on the reference env."""
        sample_request = replace(
            request,
            networks=request.networks.slice_networks(0, 2),
            seeds=range(request.seeds[0], request.seeds[0] + episode_count),
            record_every=1,
        )
        result = self.runner.run_episodes(sample_request.without_scoring(), backend="reference")
        return self.extract_observations(result)

    def extract_observations(self, result: RolloutResult) -> np.ndarray:
        """Return the finite observations recorded in `result`, with shape (steps, inputs).

        Inputs that come from an image are 0.
        """
        spec = self.initial_policy_spec
        observations = np.concatenate(
            [
                spec.strip_image_channels(trajectory.observations)
                for trajectory in result.sorted_trajectories
            ]
        )
        observations = observations[np.isfinite(observations).all(axis=1)]
        return np.pad(observations.astype(float), ((0, 0), (spec.patch_size, 0)))
