"""The empirical payoff table of policies from different generations, and its Nash equilibrium."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from neat_gym.config import Config
from neat_gym.policy.policy import Policy, PolicyMember
from neat_gym.policy.spec import PolicySpec
from neat_gym.storage.components import Component

type PlayMatches = Callable[[Sequence[Policy], Sequence[Policy], range], np.ndarray]
"""Maps row policies, column policies and match indices to the rows' scores, with shape
(rows, columns, matches)."""

_MIN_PROBABILITY = 1e-6


@dataclass(frozen=True, eq=False, kw_only=True)
class PayoffTable(Component, key="payoff_table"):
    """The mean score of each policy against each other, on the same seeds.

    A match's seed decides the seats. The table is immutable: its methods return a new one.
    """

    policies: tuple[Policy, ...]
    generations: tuple[int, ...]
    """The generation of each policy."""
    returns: np.ndarray
    """The row's mean score against the column, with shape (policies, policies)."""
    match_count: int
    """Per cell."""
    weights: tuple[float, ...] = ()
    """The equilibrium's probability of each policy, if the champion is a mixed strategy."""
    rounds_without_best_response: int = 0
    """The number of consecutive selections in which no candidate beat the equilibrium."""
    mean_squares: np.ndarray
    """The mean squared score in each cell of `returns`, or NaN where it is unknown."""

    @classmethod
    def create_empty(cls, match_count: int) -> PayoffTable:
        return cls(
            policies=(),
            generations=(),
            returns=np.zeros((0, 0)),
            match_count=match_count,
            mean_squares=np.zeros((0, 0)),
        )

    def is_compatible(self, spec: PolicySpec, config: Config) -> bool:
        for policy in self.policies:
            policy.check_invariants(recurrent=config.recurrent)
        size = len(self.policies)
        return (
            self.returns.shape == self.mean_squares.shape == (size, size)
            and len(self.generations) == size
            and len(self.weights) in (0, size)
            and all(policy.spec.mean.shape == spec.mean.shape for policy in self.policies)
        )

    def handle_env_change(self) -> None:
        return None

    @property
    def finite_returns(self) -> np.ndarray:
        """`returns`, in which a policy that failed has the worst one."""
        return np.nan_to_num(self.returns, nan=-np.nanmax(abs(self.returns), initial=1))

    @property
    def advantages(self) -> np.ndarray:
        """The antisymmetric part of the returns."""
        return (self.finite_returns - self.finite_returns.T) / 2

    def add_policy(self, policy: Policy, generation: int, play_matches: PlayMatches) -> PayoffTable:
        """Return the table with a row and a column for `policy`, and without `weights`."""
        policies = (*self.policies, policy)
        match_indices = range(self.match_count)
        returns = np.pad(self.returns, (0, 1))
        mean_squares = np.pad(self.mean_squares, (0, 1))
        row_scores = play_matches([policy], policies, match_indices)
        returns[-1] = row_scores.mean(axis=2)
        mean_squares[-1] = np.square(row_scores).mean(axis=2)
        if self.policies:
            column_scores = play_matches(self.policies, [policy], match_indices)
            returns[:-1, -1:] = column_scores.mean(axis=2)
            mean_squares[:-1, -1:] = np.square(column_scores).mean(axis=2)
        return replace(
            self,
            policies=policies,
            generations=(*self.generations, generation),
            returns=returns,
            weights=(),
            mean_squares=mean_squares,
        )

    def select_policies(self, indices: Sequence[int]) -> PayoffTable:
        """Return the table of the policies at `indices`, without `weights`."""
        cells = np.ix_(indices, indices)
        return replace(
            self,
            policies=tuple(self.policies[index] for index in indices),
            generations=tuple(self.generations[index] for index in indices),
            returns=self.returns[cells],
            weights=(),
            mean_squares=self.mean_squares[cells],
        )

    def double_match_count(self, play_matches: PlayMatches) -> PayoffTable:
        """Return the table after as many matches again in each cell, on new seeds."""
        match_indices = range(self.match_count, 2 * self.match_count)
        scores = play_matches(self.policies, self.policies, match_indices)
        return replace(
            self,
            returns=(self.returns + scores.mean(axis=2)) / 2,
            match_count=2 * self.match_count,
            mean_squares=(self.mean_squares + np.square(scores).mean(axis=2)) / 2,
        )

    def compute_standard_errors(self) -> np.ndarray:
        """Return the standard error of each cell of `returns`, or NaN where it is unknown."""
        if self.match_count < 2:
            return np.full_like(self.returns, np.nan)
        variances = (self.mean_squares - self.returns**2).clip(min=0)
        return np.sqrt(variances / (self.match_count - 1))

    def solve_equilibrium(self, is_general_sum: bool = False) -> PayoffTable:
        """Return the table with `weights` set to a symmetric Nash equilibrium."""
        if is_general_sum:
            weights = compute_symmetric_equilibrium(self.finite_returns)
        else:
            weights = compute_nash_equilibrium(self.advantages)
        return replace(self, weights=tuple(weights.tolist()))

    def create_mixed_policy(self) -> Policy:
        """Return the equilibrium as a policy. Its members are ordered by worst-case advantage."""
        order = np.argsort(-self.advantages.min(axis=1), kind="stable")
        members = [
            PolicyMember(self.policies[index], self.weights[index])
            for index in order
            if self.weights[index]
        ]
        return members[0].policy if len(members) == 1 else Policy.from_members(members)


def compute_nash_equilibrium(advantages: np.ndarray) -> np.ndarray:
    """Return the maximin probabilities of the rows of a symmetric zero-sum game.

    If some rows are pure equilibria, the last of them gets probability 1.
    """
    size = len(advantages)
    pure_equilibria = np.flatnonzero(advantages.min(axis=1) >= 0)
    if len(pure_equilibria):
        return np.eye(size)[pure_equilibria[-1]]
    from scipy.optimize import linprog  # It is slow to import.

    # The variables are the probabilities, and last the worst-case advantage, which is maximized.
    scaled_advantages = advantages / abs(advantages).max()
    costs = -np.eye(size + 1)[-1]
    solution = linprog(
        c=costs,
        A_ub=np.column_stack([-scaled_advantages.T, np.ones(size)]),
        b_ub=np.zeros(size),
        A_eq=[1 + costs],
        b_eq=[1],
        bounds=[(0, 1)] * size + [(None, None)],
    )
    return _normalize_probabilities(solution.x[:-1])


def compute_symmetric_equilibrium(returns: np.ndarray) -> np.ndarray:
    """Return the symmetric Nash equilibrium with the highest return, of any symmetric game.

    This is the mixed-integer program of Sandholm et al. (2005). Its variables are each row's
    probability, whether each row is a best response, and the equilibrium's return.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    size = len(returns)
    scaled_returns = (returns - returns.min()) / (np.ptp(returns) or 1.0)
    identity = np.eye(size)
    ones = np.ones((size, 1))
    regrets = np.hstack([-scaled_returns, 0 * identity, ones])
    probabilities = np.eye(size, 2 * size + 1)
    best_response_flags = np.eye(size, 2 * size + 1, size)
    solution = milp(
        c=-np.eye(2 * size + 1)[-1],
        constraints=[
            LinearConstraint(regrets, lb=0),
            LinearConstraint(regrets + best_response_flags, ub=1),
            LinearConstraint(probabilities - best_response_flags, ub=0),
            LinearConstraint(probabilities.sum(axis=0), lb=1, ub=1),
        ],
        integrality=best_response_flags.sum(axis=0),
        bounds=Bounds(0, 1),
    )
    return _normalize_probabilities(solution.x[:size])


def _normalize_probabilities(probabilities: np.ndarray) -> np.ndarray:
    probabilities[probabilities < _MIN_PROBABILITY] = 0
    return probabilities / probabilities.sum()
