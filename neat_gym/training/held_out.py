"""Champion selection on a held-out env, which prefers small networks since they generalise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from neat_gym.config import Config
from neat_gym.fitness.context import Context
from neat_gym.hybrid.linear_policies import fit_linear_policies
from neat_gym.nn.genomes import NODE
from neat_gym.policy.flat_actor import FlatActor
from neat_gym.policy.policy import ACTOR_CLASSES, Policy
from neat_gym.rollout.checks import has_identical_episodes
from neat_gym.rollout.requests import RolloutRequest
from neat_gym.rollout.runner import EnvRunner
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.storage.components import Component
from neat_gym.training.champion import (
    Candidates,
    Champion,
    ChampionState,
    is_over_selection_budget,
    select_best,
)
from neat_gym.training.episode_selector import EpisodeSelector, PairedComparison

HELD_OUT_BUDGET = 0.3
"""The selection steps per training step. Each comparison has several linear candidates too."""
BLOCK_COUNT = 20
"""The sampling error of a single episode is estimated from this many blocks of its steps."""
_IMITATED_EPISODES = 2


@dataclass(frozen=True)
class TrainingScore(Component, key="training_score"):
    """The mean return of the current champion on the training env."""

    score: float


@dataclass(frozen=True)
class HeldOutSelector(EpisodeSelector):
    """Of the policies within one standard error of the best, selects the smallest.

    This is the one-standard-error rule of Breiman et al. (1984). Linear imitations of a candidate,
    on a few of its inputs, take part too.
    """

    budget: float = HELD_OUT_BUDGET
    config: Config = field(kw_only=True)
    training_runner: EnvRunner = field(kw_only=True)
    """Supplies the steps that are imitated."""

    def select(
        self, current: ChampionState | None, candidates: Candidates, context: Context
    ) -> ChampionState:
        if current and is_over_selection_budget(context, self.budget):
            return current
        policies = list(candidates.policies)
        if current:  # Otherwise the candidate is a first champion, or is only being scored again.
            policies += self._imitate_policy(policies[-1], context)
        seeds = get_episode_seeds(SeedStream.SELECTION, context.generation.seed, 2)
        runner = context.runner
        if not (
            runner.env_info.has_user_code
            and has_identical_episodes(runner, policies[0], seeds, context.horizon)
        ):
            # The test above has used steps, and the budget must not be checked again.
            selector = replace(self, budget=math.inf)
            return EpisodeSelector.select(
                selector, current, replace(candidates, policies=policies), context
            )

        entrants = [Champion(policy, context.generation.index, np.zeros(0)) for policy in policies]
        if current:
            entrants.insert(0, current.champion)
        winner = entrants[_select_by_blocks(entrants, seeds[0], context)]
        comparison = PairedComparison(context, len(seeds), min_budget_fraction=0.0)
        winner = comparison.validate_champion(comparison.extend_returns(winner))
        return ChampionState.from_winner(current, winner)

    def choose_entrant(self, entrants: Sequence[Champion]) -> Champion:
        return _select_smallest(entrants)

    def choose_winner(self, champion: Champion, candidate: Champion) -> Champion:
        if _is_tied(candidate, champion) and (
            _get_size(candidate.policy) != _get_size(champion.policy)
        ):
            return min(champion, candidate, key=lambda entrant: _get_size(entrant.policy))
        return super().choose_winner(champion, candidate)

    def _imitate_policy(self, policy: Policy, context: Context) -> list[Policy]:
        """Return sparse linear policies that act like `policy` on the training env."""
        is_flat = ACTOR_CLASSES[policy.spec.architecture] is FlatActor
        if not is_flat or self.config.output_activation != "identity":
            return []
        runner = self.training_runner.bind(
            step_counts=context.step_counts,
            purpose=context.runner.purpose,
            journal=context.runner.journal,
        )
        seeds = context.get_training_seeds(_IMITATED_EPISODES)
        request = RolloutRequest.from_policy(policy, seeds, runner.horizon)
        result = runner.run_episodes(replace(request, record_every=1).without_scoring())
        trajectories = [item for item in result.sorted_trajectories if item.is_valid]
        if not trajectories:
            return []
        policies = fit_linear_policies(trajectories, policy.spec, has_biases=self.config.biases)
        max_links = self.config.max_links or math.inf
        return [policy for policy in policies if policy.genome.complexity()[1] <= max_links]


def _select_smallest(entrants: Sequence[Champion]) -> Champion:
    """Return the smallest of the `entrants` that are within one standard error of the best."""
    best = select_best(entrants)
    return min(
        (entrant for entrant in entrants if entrant is best or _is_tied(entrant, best)),
        key=lambda entrant: (_get_size(entrant.policy), -entrant.score),
    )


def _select_by_blocks(entrants: Sequence[Champion], seed: int, context: Context) -> int:
    """Return the index of the winner on an env that has only one episode, such as a fixed period.

    That episode is a sample of the data to come, and batch means estimate its sampling error.
    """
    rewards = [_record_rewards(entrant.policy, seed, context) for entrant in entrants]
    step_count = max(map(len, rewards))
    block_entrants = []
    for entrant, values in zip(entrants, rewards, strict=True):
        padded_values = np.pad(values, (0, step_count - len(values)))
        blocks = np.array_split(padded_values, min(BLOCK_COUNT, step_count))
        block_entrants.append(replace(entrant, returns=np.array([block.sum() for block in blocks])))
    return block_entrants.index(_select_smallest(block_entrants))


def _record_rewards(policy: Policy, seed: int, context: Context) -> np.ndarray:
    """Return each step's reward, or only the score if it is not their sum."""
    request = replace(RolloutRequest.from_policy(policy, [seed], context.horizon), record_every=1)
    result = context.runner.run_episodes(request)
    if context.runner.fitness or not np.isfinite(result.returns).all() or not result.step_count:
        return result.returns[0]
    return result.sorted_trajectories[0].rewards


def _is_tied(entrant: Champion, other: Champion) -> bool:
    lead, standard_error = entrant.compute_lead(other)
    return abs(lead) <= standard_error


def _get_size(policy: Policy) -> tuple[int, int]:
    """Return the number of inputs that `policy` reads, and its number of links."""
    genes = policy.genome.genes
    sources = genes["source"][genes["enabled"] & (genes["source"] != NODE)]
    return len(np.unique(sources[sources < policy.genome.n_inputs])), len(sources)
