"""The champion's record, and the interface of the selectors that choose the champion."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

import numpy as np

from neat_gym.fitness.context import Context
from neat_gym.policy.policy import Policy
from neat_gym.storage.components import Component
from neat_gym.storage.history import Origin

DEFAULT_SELECTION_BUDGET = 0.12
"""Env steps that champion selection may use per training step."""
_FINAL_SELECTION_BUDGET = 0.5
"""The same ratio, for the last selection before a step or time limit."""
_MIN_MILESTONE_GAIN = 0.005
"""The fraction of the run's total improvement by which a milestone must exceed the last."""


@dataclass(frozen=True, eq=False)
class Champion:
    """A policy, with its returns on each of the run's disjoint sets of episodes."""

    policy: Policy
    generation: int
    returns: np.ndarray
    """The returns on as many of the selection episodes as it has played."""
    final_test_returns: np.ndarray | None = None
    """The returns in the final test, if that has begun."""
    validation_returns: np.ndarray | None = None
    """The returns on held-out episodes, or None if `returns` are exact."""
    origin: Origin = "evolution"
    truncated_at: int | None = None
    """The adaptive horizon in steps, if it truncated any validation episode."""

    @property
    def score(self) -> float:
        """The mean return on the selection episodes, which selection biases upward."""
        return float(self.returns.mean())

    @property
    def validated(self) -> float:
        """The unbiased score, which is reported."""
        if self.validation_returns is None:
            return self.score
        return float(self.validation_returns.mean())

    def compute_lead(self, other: Champion) -> tuple[float, float]:
        """Return the mean paired difference from `other`'s returns, and its standard error.

        Only episodes that both have played count. A NaN score is infinitely far behind.
        """
        if math.isnan(self.score):
            return -math.inf, 0.0
        if math.isnan(other.score):
            return math.inf, 0.0
        episode_count = min(len(self.returns), len(other.returns))
        differences = self.returns[:episode_count] - other.returns[:episode_count]
        standard_error = float(differences.std()) / math.sqrt(max(1, episode_count - 1))
        return float(differences.mean()), standard_error


@dataclass(frozen=True, eq=False)
class ChampionState:
    """The current champion, and the reference points that show whether champions still improve."""

    champion: Champion
    initial_score: float
    """The score of the run's first champion."""
    milestone: Champion
    """The last champion that was significantly better than the previous milestone."""

    @classmethod
    def from_winner(cls, current: ChampionState | None, winner: Champion) -> ChampionState:
        """Return the state that follows `current` once a selector has chosen `winner`."""
        if current is None:
            return cls(winner, float(np.nan_to_num(winner.score)), winner)
        lead, standard_error = winner.compute_lead(current.milestone)
        min_gain = _MIN_MILESTONE_GAIN * abs(winner.score - current.initial_score)
        is_milestone = lead > 2 * standard_error and lead > min_gain
        return cls(winner, current.initial_score, winner if is_milestone else current.milestone)

    def update_champion(self, **changes: Any) -> ChampionState:
        """Return a copy in which the champion's fields have the values in `changes`."""
        return replace(self, champion=replace(self.champion, **changes))


@dataclass(frozen=True)
class Candidates:
    """The policies that one generation proposes as champion."""

    policies: Sequence[Policy]
    """Ordered from the most promising to the least."""
    origin: Origin = "evolution"
    outscores_champion: bool = False
    """Whether the learner's mean return exceeded the champion's score even while exploring."""


@dataclass(frozen=True)
class PostponedCandidate(Component, key="postponed_candidate"):
    """Whether the learner's latest actor has yet to be compared with the champion."""

    is_pending: bool


class ChampionSelector(Protocol):
    """Decides whether a candidate replaces the champion."""

    def select(
        self, current: ChampionState | None, candidates: Candidates, context: Context, /
    ) -> ChampionState:
        """Compare `candidates` with the `current` champion, and return the resulting state.

        With no current champion, one of `candidates` must win. The winner's `validated` score
        must not depend on the episodes that it was selected on, unless those are exact.
        """


type ScoreVerifier = Callable[[Champion, Context], bool]
"""Returns whether the env still gives a champion its recorded returns."""


def is_over_selection_budget(context: Context, budget: float) -> bool:
    """Return whether selection has used more than `budget` env steps per training step."""
    if context.runner.budget.is_limit_reached:
        budget = max(budget, _FINAL_SELECTION_BUDGET)
    return context.step_counts["selection"] > budget * context.step_counts["training"]


def select_best(champions: Sequence[Champion]) -> Champion:
    """Return the first of `champions` with the highest score. NaN ranks last."""
    return max(
        champions, key=lambda champion: -math.inf if math.isnan(champion.score) else champion.score
    )
