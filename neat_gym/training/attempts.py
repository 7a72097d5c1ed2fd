"""One attempt at a generation under a run's limits, and what is kept if they interrupt it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from neat_gym.nn.batch import build_network_batch
from neat_gym.policy.policy import Policy
from neat_gym.rollout.budget import Budget, BudgetLimits
from neat_gym.rollout.journal import Journal, PartialResult
from neat_gym.storage.components import Component
from neat_gym.storage.history import HistoryRow
from neat_gym.training.state import RunState

_MAX_STEP_GROWTH = 64
"""The factor by which a generation's steps may exceed the last's: a population that doubles may
also go from 1 episode per genome to 32."""
_MAX_TIME_GROWTH = 2
"""The same factor for seconds. It is small, as a time limit's small batches leave workers idle."""


class _GenerationCost(NamedTuple):
    steps: float
    seconds: float


_UNKNOWN_COST = _GenerationCost(math.inf, math.inf)


@dataclass(frozen=True, eq=False)
class UnfinishedGeneration(Component, key="unfinished_generation"):
    """The journal of an interrupted attempt. Its steps are counted under "other"."""

    entries: dict[str, PartialResult]

    def handle_env_change(self) -> None:
        return None


class Attempt:
    """Resets `budget` to `limits` for the generation after `state`, and journals its episodes.

    Attributes:
        initial_state: The state to train from. It excludes the steps of journaled episodes, which
            are counted again as they are used.
        journal: None unless `limits` may be too small, since journaling takes time. It is used in
            the first two generations, in one that was interrupted before, and near a limit.
    """

    def __init__(
        self, state: RunState, history: Sequence[HistoryRow], budget: Budget, limits: BudgetLimits
    ) -> None:
        self._state = state
        self._budget = budget
        components = dict(state.components)
        unfinished = components.pop(UnfinishedGeneration.key, None)
        last_cost = _UNKNOWN_COST if unfinished else _get_last_cost(history)
        is_step_limited = limits.steps < _MAX_STEP_GROWTH * last_cost.steps
        is_time_limited = limits.seconds < _MAX_TIME_GROWTH * last_cost.seconds
        self._journal = Journal(budget, unfinished.entries if unfinished else {}, is_time_limited)
        self.journal = self._journal if unfinished or is_step_limited or is_time_limited else None
        self.initial_state = replace(state, components=components).add_steps(
            -self._journal.unused_step_count
        )
        budget.reset(limits)
        if unfinished:  # One episode may be longer than the budget of a whole call.
            budget.suspend_limits()

    @property
    def unused_step_count(self) -> int:
        """The steps of journaled episodes that the finished generation did not request."""
        return self._journal.unused_step_count

    def get_interrupted_state(self, seconds: float) -> RunState:
        """Return the state from before the attempt, plus its steps, `seconds` and journal."""
        unfinished = UnfinishedGeneration(self._journal.entries)
        state = self._state.add_steps(self._budget.steps)
        components = state.components | {unfinished.key: unfinished}
        return replace(state, components=components, seconds=state.seconds + seconds)

    def find_best_policy(self) -> Policy | None:
        """Return the policy with the best training return so far, if any has been scored."""
        genomes = self._state.generation.genomes
        best = self._journal.find_best_network(build_network_batch(genomes))
        if best is None:
            return None
        genome_index, spec = best
        return Policy(genomes.copy_genome(genome_index), spec)


def _get_last_cost(history: Sequence[HistoryRow]) -> _GenerationCost:
    if len(history) < 2:
        return _UNKNOWN_COST
    previous, last = history[-2:]
    return _GenerationCost(last.timesteps - previous.timesteps, last.seconds - previous.seconds)
