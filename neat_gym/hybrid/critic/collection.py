"""The learner's episodes in one generation, and their interleaving with its updates.

How many episodes run at once never depends on the worker count, so neither does the result.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from neat_gym.fitness.context import Context
from neat_gym.hybrid.critic.base import Critic
from neat_gym.hybrid.critic.pipeline import run_stages, run_stages_in_background
from neat_gym.rollout.requests import RolloutRequest, RolloutResult, Trajectory

MIN_GENERATION_STEPS = 5000
"""The env steps of one of the learner's generations."""
MIN_ROLLOUT_STEPS = 400
"""The env steps between two refreshes of the behaviour policy."""
ROLLOUT_FRACTION = 0.02
"""A rollout also has this fraction of the learner's steps so far, so that it fills more workers."""
MIN_PARALLEL_EPISODES = 2
MAX_ROUND_STEPS = 4000
MAX_ROUND_FRACTION = 0.15
"""Parallel episodes are truncated once they total the larger of `MAX_ROUND_STEPS` and this fraction
of the learner's steps so far. Otherwise one policy would fill a vector env's slots for too long."""
MIN_EPISODE_STEPS = 50
MIN_SEGMENT_STEPS = 200
"""If no episode of a generation's first rollout ends early, the later ones are truncated to a
rollout's size, but not below this. The policy is then refreshed more often."""


class EpisodeBatch(NamedTuple):
    """One request of the learner's policy, and its result."""

    request: RolloutRequest
    result: RolloutResult


@dataclass(frozen=True)
class Collector:
    """Runs one generation of the learner."""

    context: Context
    previous_step_count: int
    """The steps of the learner's earlier generations."""
    store_trajectories: Callable[[Sequence[Trajectory]], object]

    @property
    def parallel_episode_count(self) -> int:
        """A request's episode count is a multiple of this."""
        slot_count = self.context.runner.reference_backend.parallel_env_count
        return max(MIN_PARALLEL_EPISODES, slot_count)

    @property
    def rollout_steps(self) -> float:
        return max(MIN_ROLLOUT_STEPS, ROLLOUT_FRACTION * self.previous_step_count)

    @property
    def horizon(self) -> int:
        """The step limit of the episodes of a generation's first rollout."""
        round_steps = max(MAX_ROUND_STEPS, MAX_ROUND_FRACTION * self.previous_step_count)
        episode_steps = max(MIN_EPISODE_STEPS, int(round_steps / self.parallel_episode_count))
        return min(self.context.horizon, episode_steps)

    def collect_and_train(self, critic: Critic) -> list[EpisodeBatch]:
        """Alternate between updates and rollouts, and return the episodes.

        Half of the updates that are due precede a rollout, so that its policy has learnt from the
        last one. The other half use the cores that it leaves idle.
        """
        runner = self.context.runner
        episodes: list[EpisodeBatch] = []
        has_trained = False
        horizon = self.horizon
        while count_steps(episodes) < MIN_GENERATION_STEPS:
            stages = critic.schedule_updates()
            has_trained = has_trained or bool(stages)
            split_index = len(stages) // 2
            run_stages(stages[:split_index], runner)
            request = replace(
                RolloutRequest.from_policy(critic.create_behaviour_policy(), (), horizon),
                record_every=1,
                exploration=critic.exploration,
                records_matches=_has_clones(self.context),
            )
            with run_stages_in_background(stages[split_index:], runner):
                rollout = list(self._run_rollout(request, episodes))
            self.store_trajectories(_get_trajectories(rollout))
            if not episodes and all(result.lengths.min() == horizon for _, result in rollout):
                segment_steps = int(self.rollout_steps / self.parallel_episode_count)
                horizon = min(horizon, max(MIN_SEGMENT_STEPS, segment_steps))
            episodes += rollout
        if not has_trained:  # The replay buffer was empty, and one rollout filled the generation.
            run_stages(critic.schedule_updates(), runner)
        return episodes

    def _run_rollout(
        self, request: RolloutRequest, earlier_episodes: list[EpisodeBatch]
    ) -> Iterator[EpisodeBatch]:
        """Run `request` on the generation's next seeds, until the rollout has enough steps."""
        context = self.context
        seed_offset = sum(len(batch.request.seeds) for batch in earlier_episodes)
        remaining_steps = self.rollout_steps
        round_count = max(1, int(remaining_steps / (self.parallel_episode_count * request.horizon)))
        while remaining_steps > 0:
            seed_stop = seed_offset + round_count * self.parallel_episode_count
            request = replace(request, seeds=context.get_training_seeds(seed_stop)[seed_offset:])
            batch = EpisodeBatch(request, context.runner.run_episodes(request, backend="reference"))
            yield batch
            seed_offset = seed_stop
            step_count = count_steps([batch])
            remaining_steps -= step_count
            # Doubling keeps requests few, and bounds the overshoot if later episodes are longer.
            required_round_count = math.ceil(round_count * remaining_steps / step_count)
            round_count = min(2 * round_count, required_round_count)


def _has_clones(context: Context) -> bool:
    """Return whether the actor also plays teammates, whose flat observations can be recorded."""
    mapping = context.runner.policy_mapping
    if mapping is None or context.initial_policy_spec.image_spec:
        return False
    return any(len(set(team) & set(mapping.agents)) > 1 for team in mapping.teams)


def _get_trajectories(episodes: Sequence[EpisodeBatch]) -> list[Trajectory]:
    """Return the trajectories of the controlled seat, and of its teammates."""
    trajectories = []
    for _, result in episodes:
        trajectories += result.sorted_trajectories
        for key in sorted(result.matches):
            match = result.matches[key]
            teammates = [seat for seat in match.team[1:] if seat in match.seats]
            trajectories += map(match.get_trajectory, teammates)
    return trajectories


def count_steps(episodes: Sequence[EpisodeBatch]) -> int:
    """Count at least one step per episode, so that a loop over empty episodes ends."""
    return sum(int(result.lengths.clip(min=1).sum()) for _, result in episodes)


def select_longest(episodes: Sequence[EpisodeBatch]) -> list[EpisodeBatch]:
    """Return those of a generation's `episodes` that have the horizon of its first rollout."""
    return [batch for batch in episodes if batch.request.horizon == episodes[0].request.horizon]


def get_returns(episodes: Sequence[EpisodeBatch]) -> np.ndarray:
    return np.concatenate([result.returns[0] for _, result in episodes])
