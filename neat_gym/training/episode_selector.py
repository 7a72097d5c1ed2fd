"""Champion selection on a stochastic env, by paired comparisons on shared episodes.

Selection, validation and the final test each use their own seeds, which training never uses.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from neat_gym.fitness.context import Context
from neat_gym.policy.policy import Policy
from neat_gym.rollout.evaluation import compute_full_returns
from neat_gym.rollout.repeats import are_identical, is_repetition
from neat_gym.rollout.requests import RolloutRequest, RolloutResult
from neat_gym.rollout.seeds import SeedStream, get_episode_seeds
from neat_gym.training.champion import (
    DEFAULT_SELECTION_BUDGET,
    Candidates,
    Champion,
    ChampionSelector,
    ChampionState,
    is_over_selection_budget,
    select_best,
)
from neat_gym.training.final_test import get_final_test_seeds
from neat_gym.training.scoring import is_validated_on_twin
from neat_gym.training.validation_budget import (
    compute_compiled_env_budget,
    compute_validation_budget,
)

_MAX_SELECTION_EPISODES = 2048
_MAX_VALIDATION_EPISODES = 200
_NO_RETURNS = np.zeros(0)


@dataclass(frozen=True)
class EpisodeSelector:
    """Races the best candidate against the champion, doubling the episodes until one wins."""

    initial_episodes: int
    """The episodes in the first round of a comparison."""
    min_budget_fraction: float = 0.0
    """One comparison may grow to at least this fraction of the selection budget."""
    early_win_margin: float = math.inf
    """The lead, in standard errors, with which a candidate wins before the last round."""
    min_early_win_episodes: int = 4
    validates_in_idle_slots: bool = False
    """Whether a vector env runs a candidate's validation episodes beside its first round."""
    tolerance: float = 0.0
    """The deficit, in standard errors, with which a candidate still replaces the champion."""
    budget: float = DEFAULT_SELECTION_BUDGET
    """Comparisons are postponed while they have used more env steps per training step."""

    def select(
        self, current: ChampionState | None, candidates: Candidates, context: Context
    ) -> ChampionState:
        if current and is_over_selection_budget(context, self.budget):
            return current
        comparison = PairedComparison(
            context, self.initial_episodes, self.min_budget_fraction, self.validates_in_idle_slots
        )
        candidate = self._select_candidate(candidates, comparison, context)
        if current is None:
            return ChampionState.from_winner(None, comparison.validate_champion(candidate))

        # A user's env may change by itself, as in a curriculum, and so may a team's other members.
        # The recorded returns are then not comparable with new ones.
        champion = current.champion
        may_change = context.runner.env_info.is_customized or context.runner.policy_mapping
        if may_change and not comparison.is_reproducible(champion):
            champion = Champion(champion.policy, champion.generation, _NO_RETURNS)
            champion = comparison.extend_returns(champion)
            milestone = replace(champion, generation=current.milestone.generation)
            current = replace(current, milestone=milestone)

        winner = self._run_race(champion, candidate, comparison)
        return ChampionState.from_winner(current, comparison.validate_champion(winner))

    def choose_entrant(self, entrants: Sequence[Champion]) -> Champion:
        """Return the one of `entrants` that races the champion. The first wins a tie."""
        return select_best(entrants)

    def choose_winner(self, champion: Champion, candidate: Champion) -> Champion:
        """Return the winner of a race that has ended."""
        lead, standard_error = candidate.compute_lead(champion)
        return candidate if lead + self.tolerance * standard_error > 0 else champion

    def _select_candidate(
        self, candidates: Candidates, comparison: PairedComparison, context: Context
    ) -> Champion:
        """Return the candidate that is best in the first round. The last wins a tie."""
        entrants = [
            Champion(policy, context.generation.index, _NO_RETURNS)
            for policy in reversed(candidates.policies)
        ]
        entrants = comparison.apply_step_limit(entrants)
        best = self.choose_entrant([comparison.extend_returns(entrant) for entrant in entrants])
        # A learner's episodes may be far longer than the training episodes so far.
        if self.min_budget_fraction:
            comparison.adjust_to_episode_length(best)
        return best

    def _run_race(
        self, champion: Champion, candidate: Champion, comparison: PairedComparison
    ) -> Champion:
        """Return the winner, with the returns of all episodes that it has played."""
        while True:
            champion = comparison.extend_returns(champion)
            candidate = comparison.extend_returns(candidate)
            lead, standard_error = candidate.compute_lead(champion)
            has_won = (
                comparison.episode_count >= self.min_early_win_episodes
                and lead / self.early_win_margin > standard_error
            )
            has_lost = lead + max(1, self.tolerance) * standard_error < 0
            if has_won or has_lost or comparison.is_last_round:
                return self.choose_winner(champion, candidate)
            comparison.start_next_round()


@dataclass(frozen=True)
class OriginSelector:
    """Delegates to one selector for the population's candidates, and to others for a learner's."""

    population_selector: ChampionSelector
    learner_selector: ChampionSelector
    leading_learner_selector: ChampionSelector
    """For a learner that outscores the champion even while exploring."""

    def select(
        self, current: ChampionState | None, candidates: Candidates, context: Context
    ) -> ChampionState:
        if candidates.origin == "evolution":
            return self.population_selector.select(current, candidates, context)
        if candidates.outscores_champion:
            return self.leading_learner_selector.select(current, candidates, context)
        return self.learner_selector.select(current, candidates, context)


class PairedComparison:
    """Runs policies on the selection episodes, whose seeds are the same in every generation.

    Attributes:
        episode_count: The episodes up to the end of the current round.
    """

    def __init__(
        self,
        context: Context,
        episode_count: int,
        min_budget_fraction: float,
        validates_in_idle_slots: bool = False,
    ) -> None:
        self.episode_count = episode_count
        self._idle_slot_count = 0
        backend = context.runner.training_backend
        # An env that is seeded as a whole would give those slots later selection seeds.
        if validates_in_idle_slots and backend.is_reproducible:
            self._idle_slot_count = backend.parallel_env_count - episode_count
        self._validation_results: dict[Policy, RolloutResult] = {}
        self._context = context
        self._min_budget_fraction = min_budget_fraction
        self._episode_lengths: dict[Policy, float] = {}
        self._last_results: dict[Policy, RolloutResult] = {}
        self._training_episodes = context.env_statistics.full_episode_count
        self._max_episodes = _MAX_SELECTION_EPISODES
        self._seeds = self._get_seeds(self._training_episodes)

    @property
    def is_last_round(self) -> bool:
        return self.episode_count == len(self._seeds)

    def start_next_round(self) -> None:
        self.episode_count = min(len(self._seeds), 2 * self.episode_count)

    def apply_step_limit(self, entrants: list[Champion]) -> list[Champion]:
        """Shorten the comparison to an eighth of the steps that the run's limit leaves.

        Return `entrants`, with the returns of any episodes that were run to measure their length.
        """
        context = self._context
        # The current champion and the winner's validation each need as many steps as an entrant.
        steps_per_entrant = context.runner.budget.remaining_steps / 8 / (len(entrants) + 2)
        if steps_per_entrant >= len(self._seeds) * context.horizon:
            return entrants
        requested_count = self.episode_count
        parallel_env_count = context.runner.training_backend.parallel_env_count
        min_count = min(requested_count, max(2, parallel_env_count))
        self.episode_count = min_count
        entrants = [self.extend_returns(entrant) for entrant in entrants]
        affordable_count = int(steps_per_entrant / max(self._episode_lengths.values()))
        self._max_episodes = min(self._max_episodes, max(min_count, affordable_count))
        self.episode_count = min(requested_count, self._max_episodes)
        self._seeds = self._seeds[: self._max_episodes]
        return entrants

    def adjust_to_episode_length(self, entrant: Champion) -> None:
        """Shorten the comparison if `entrant`'s episodes are longer than those of training."""
        training_steps = self._context.step_counts["training"]
        equivalent_episodes = training_steps / self._episode_lengths[entrant.policy]
        self._seeds = self._get_seeds(min(self._training_episodes, equivalent_episodes))

    def extend_returns(self, entrant: Champion) -> Champion:
        """Return `entrant` with returns for at least the first `episode_count` episodes."""
        missing_seeds = self._seeds[len(entrant.returns) : self.episode_count]
        new_returns = self._run_episodes(entrant.policy, missing_seeds)
        return replace(entrant, returns=np.concatenate([entrant.returns, new_returns]))

    def is_reproducible(self, champion: Champion) -> bool:
        """Return whether one episode, which rotates with the generation, keeps its return."""
        index = self._context.generation.index % min(len(self._seeds), len(champion.returns))
        returns = self._run_episodes(champion.policy, self._seeds[index : index + 1])
        return are_identical(returns, champion.returns[index : index + 1])

    def validate_champion(self, champion: Champion) -> Champion:
        """Return `champion` with its returns on the validation episodes."""
        if champion.validation_returns is not None:
            return champion
        context = self._context
        runner = context.runner
        result = self._validation_results.get(champion.policy)
        episode_count = self._count_validation_episodes(champion.policy)
        # The episodes from idle slots suffice unless more than one round of the env is due.
        if result is None or episode_count > runner.reference_backend.parallel_env_count:
            seeds = self._get_validation_seeds(episode_count)
            result = runner.run_episodes(
                RolloutRequest.from_policy(champion.policy, seeds, context.horizon),
                purpose="other",  # Validation does not count against the selection budget.
                backend="fastest" if is_validated_on_twin(runner) else "reference",
            )
        returns = result.returns[0]
        if self._is_repeated_episode(champion.policy, result):
            returns = returns[:1]
        is_truncated = not runner.has_step_limit and result.lengths.max() == context.horizon
        return replace(
            champion,
            validation_returns=returns,
            truncated_at=context.horizon if is_truncated else None,
        )

    def _get_seeds(self, training_episodes: float) -> range:
        """Return the seeds of the longest comparison after `training_episodes` of training."""
        budget_episodes = DEFAULT_SELECTION_BUDGET * training_episodes
        episode_count = max(
            # With the square root, comparisons become both longer and more numerous over a run.
            2 + int(math.sqrt(budget_episodes)),
            int(self._min_budget_fraction * budget_episodes),
            self.episode_count,
        )
        episode_count = min(episode_count, self._max_episodes)
        return get_episode_seeds(SeedStream.SELECTION, self._context.generation.seed, episode_count)

    def _get_validation_seeds(self, episode_count: int) -> range:
        run_seed = self._context.generation.seed
        return get_episode_seeds(SeedStream.SELECTION, run_seed, episode_count, draw=1)

    def _is_repeated_episode(self, policy: Policy, validation: RolloutResult) -> bool:
        """Return whether all `validation` episodes repeat one that `policy` was selected on."""
        selection = self._last_results.get(policy)
        return (
            selection is not None
            and self._context.runner.env_info.is_customized
            and is_repetition(validation, selection)
        )

    def _count_validation_episodes(self, policy: Policy) -> int:
        context = self._context
        runner = context.runner
        episode_length = self._episode_lengths.get(
            policy, context.env_statistics.mean_episode_length
        )
        min_count = max(
            2,
            min(16, int(300 / episode_length)),  # Short episodes are cheap.
            min(runner.reference_backend.parallel_env_count, _MAX_VALIDATION_EPISODES),
        )
        if not runner.is_compiled or is_validated_on_twin(runner):
            min_count = max(min_count, len(self._seeds) // 4)
            step_budget = compute_validation_budget(context)
        else:
            step_budget = compute_compiled_env_budget(context)
        affordable_count = min(int(step_budget / episode_length), _MAX_VALIDATION_EPISODES)
        return min(max(min_count, affordable_count), max(2, self._max_episodes))

    def _run_episodes(self, policy: Policy, seeds: range) -> np.ndarray:
        if not seeds:
            return _NO_RETURNS
        request = RolloutRequest.from_policy(policy, seeds, self._context.horizon)
        if self._idle_slot_count >= 2 and policy not in self._last_results:
            validation_seeds = self._get_validation_seeds(self._idle_slot_count)
            request = replace(request, seeds=[*seeds, *validation_seeds])
            result, validation = self._context.runner.run_episodes(request).split_seeds(len(seeds))
            self._validation_results[policy] = validation
        else:
            result = self._context.runner.run_episodes(request)
        self._last_results[policy] = result
        self._episode_lengths[policy] = max(1, result.step_count / len(seeds))
        return result.returns[0]


def verify_episode_returns(champion: Champion, context: Context) -> bool:
    """Return whether `champion`'s selection and final-test episodes keep their returns.

    A backend that cannot reproduce an episode gives no evidence of a change, and so passes.
    """
    runner = context.runner
    if not runner.reference_backend.is_reproducible:
        return True
    selection_seeds = get_episode_seeds(
        SeedStream.SELECTION, context.generation.seed, len(champion.returns)
    )
    test_seeds = get_final_test_seeds(champion, context)

    def run_selection_episodes(batch: slice) -> np.ndarray:
        seeds = selection_seeds[batch]
        request = RolloutRequest.from_policy(champion.policy, seeds, context.horizon)
        return runner.run_episodes(request).returns[0]

    def run_test_episodes(batch: slice) -> np.ndarray:
        return compute_full_returns(champion.policy, runner, test_seeds[batch])

    if not _verify_returns(run_selection_episodes, champion.returns, context):
        return False
    if champion.final_test_returns is None:
        return True
    return _verify_returns(run_test_episodes, champion.final_test_returns, context)


def _verify_returns(
    run_batch: Callable[[slice], np.ndarray], expected: np.ndarray, context: Context
) -> bool:
    """Return whether `run_batch` gives `expected`, on as many episodes as the budget allows."""
    budget = context.runner.budget
    min_batch_size = context.runner.reference_backend.parallel_env_count
    start = 0
    while start < len(expected):
        batch_size = max(min_batch_size, budget.choose_batch_size(context.horizon, start))
        batch = slice(start, min(len(expected), start + batch_size))
        if not are_identical(run_batch(batch), expected[batch]):
            return False
        if budget.is_limit_reached:
            break
        start = batch.stop
    return True
