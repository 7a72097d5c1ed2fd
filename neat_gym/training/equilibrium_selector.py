"""Champion selection by policy-space response oracles (PSRO; Lanctot et al., 2017).

The champion is the Nash equilibrium of a payoff table, and the population evolves best responses
to it. A candidate that beats the equilibrium joins the table. All pairs play the same seeds, so the
table is exact for that sample of seeds. The sample doubles when no best response is found.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from neat_gym.fitness.context import Context
from neat_gym.fitness.matches import MatchEvaluator
from neat_gym.fitness.payoffs import PayoffTable, PlayMatches
from neat_gym.policy.policy import Policy
from neat_gym.training.champion import (
    Candidates,
    Champion,
    ChampionState,
    is_over_selection_budget,
)
from neat_gym.training.match_validation import (
    extend_validation,
    run_validation,
    verify_returns,
)

_INITIAL_MATCH_COUNT = 16
_MAX_MATCH_COUNT = 8192
_ROUNDS_BEFORE_DOUBLING = 4
"""The number of selection rounds without a best response after which the match count doubles."""
_MIN_ADVANTAGE = 1e-9
_MIN_VALIDATION_MATCHES = 32


class TableSize(NamedTuple):
    budget: float
    """The maximum ratio of selection steps to training steps."""
    max_inactive_policies: int
    """The latest policies with weight 0 stay, since the equilibrium may return to them."""
    matches_per_policy: int
    """Each cell has this many matches for each row, or a large table's equilibrium fits noise."""


PYTHON_TABLE_SIZE = TableSize(budget=1.0, max_inactive_policies=6, matches_per_policy=0)
COMPILED_TABLE_SIZE = TableSize(budget=16.0, max_inactive_policies=48, matches_per_policy=64)


@dataclass(frozen=True, kw_only=True)
class EquilibriumSelector:
    """Selects a mixed strategy, in a game in which any pure strategy can be exploited."""

    evaluator: MatchEvaluator
    is_general_sum: bool

    @property
    def _size(self) -> TableSize:
        return COMPILED_TABLE_SIZE if self.evaluator.is_compiled else PYTHON_TABLE_SIZE

    def select(
        self, current: ChampionState | None, candidates: Candidates, context: Context
    ) -> ChampionState:
        table = context.get(PayoffTable)
        is_significant = False
        if current is None:
            table = self._create_table(candidates.policies, context)
        elif table is None or not table.weights:
            table = self._create_table([current.champion.policy], context)
        elif is_over_selection_budget(context, self._size.budget):
            return current
        else:
            table, is_significant = self._update_table(table, candidates.policies, context)
        context.put(table)

        is_compiled = self.evaluator.is_compiled
        if current and table.rounds_without_best_response:  # The equilibrium is unchanged.
            return extend_validation(current, context) if is_compiled else current
        policy = table.create_mixed_policy()
        returns = run_validation(
            policy, context, is_compiled=is_compiled, min_matches=_MIN_VALIDATION_MATCHES
        )
        champion = Champion(policy, context.generation.index, returns, validation_returns=returns)
        if current is None:
            return ChampionState(champion, initial_score=0.0, milestone=champion)
        milestone = champion if is_significant else current.milestone
        return replace(current, champion=champion, milestone=milestone)

    def verify_scores(self, champion: Champion, context: Context) -> bool:
        """Return whether `champion` reproduces the returns with which it was selected."""
        return verify_returns(champion.policy, champion.returns, context)

    def _create_table(self, policies: Sequence[Policy], context: Context) -> PayoffTable:
        """Return the solved table of `policies`. A mixed policy adds each of its members."""
        play_matches = self._bind_play_matches(context)
        table = PayoffTable.create_empty(_INITIAL_MATCH_COUNT)
        for policy in policies:
            for pure_policy in [member.policy for member in policy.members] or [policy]:
                table = table.add_policy(pure_policy, context.generation.index, play_matches)
                table = table.solve_equilibrium(self.is_general_sum)
        return table

    def _update_table(
        self, table: PayoffTable, candidates: Sequence[Policy], context: Context
    ) -> tuple[PayoffTable, bool]:
        """Add the `candidates` that beat the equilibrium, or else consider doubling the sample.

        Also return whether any candidate's advantage was statistically significant.
        """
        play_matches = self._bind_play_matches(context)
        round_count = table.rounds_without_best_response + 1
        is_significant = False
        for candidate in candidates:
            advantage, standard_error = _estimate_advantage(
                candidate, table, play_matches, self.is_general_sum
            )
            if advantage > _MIN_ADVANTAGE:
                table = table.add_policy(candidate, context.generation.index, play_matches)
                table = table.solve_equilibrium(self.is_general_sum)
                table = _prune_inactive_policies(table, self._size.max_inactive_policies)
                round_count = 0
                is_significant = is_significant or advantage > 2 * standard_error
        is_too_noisy = table.match_count < self._size.matches_per_policy * len(table.policies)
        if (
            is_too_noisy or round_count >= _ROUNDS_BEFORE_DOUBLING
        ) and table.match_count < _MAX_MATCH_COUNT:
            table = table.double_match_count(play_matches).solve_equilibrium(self.is_general_sum)
            round_count = 0
        return replace(table, rounds_without_best_response=round_count), is_significant

    def _bind_play_matches(self, context: Context) -> PlayMatches:
        epsilon = 0.0
        return partial(self.evaluator.play_matches, context, epsilon)


def _estimate_advantage(
    candidate: Policy, table: PayoffTable, play_matches: PlayMatches, is_general_sum: bool
) -> tuple[float, float]:
    """Return the mean advantage of `candidate` over the equilibrium, and its standard error.

    The matches are played in three stages, and stop early once the advantage is not positive.
    """
    support = np.flatnonzero(table.weights)
    members = [table.policies[index] for index in support]
    weights = np.array(table.weights)[support]
    advantages = np.zeros(0)
    for match_count in (table.match_count // 8, table.match_count // 2, table.match_count):
        match_indices = range(len(advantages), match_count)
        candidate_returns = play_matches([candidate], members, match_indices)[0]
        if is_general_sum:
            leads = candidate_returns - (table.finite_returns @ table.weights).max()
        else:  # The members' returns in the same seats cancel much of the noise.
            leads = (
                candidate_returns - play_matches(members, [candidate], match_indices)[:, 0]
            ) / 2
        advantages = np.append(advantages, weights @ leads)
        if not advantages.mean() > 0 and len(advantages) >= _INITIAL_MATCH_COUNT:
            break
    return float(advantages.mean()), float(advantages.std() / np.sqrt(len(advantages)))


def _prune_inactive_policies(table: PayoffTable, kept_count: int) -> PayoffTable:
    inactive_indices = np.flatnonzero(np.equal(table.weights, 0))
    pruned_indices = inactive_indices[:-kept_count]
    indices = np.setdiff1d(range(len(table.policies)), pruned_indices).tolist()
    weights = tuple(table.weights[index] for index in indices)
    return replace(table.select_policies(indices), weights=weights)
