"""The `Evaluator` interface, which defines a genome's score."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neat_gym.evolution.generation import EvolutionState
from neat_gym.fitness.context import Context
from neat_gym.fitness.learner import Learner
from neat_gym.fitness.scores import Scores
from neat_gym.policy.policy import Policy
from neat_gym.policy.spec import PolicySpec
from neat_gym.rollout.runner import EnvRunner


class Evaluator(ABC):
    """Scores the population in each generation. Subclass it, and implement `evaluate`."""

    learner: Learner = Learner()
    is_compiled = False
    """Whether it runs its episodes in a kernel of its own instead of on the runner's backends."""

    @abstractmethod
    def evaluate(self, context: Context) -> Scores:
        """Score the population.

        Args:
            context: Has the population, as `context.generation.genomes`, and the runner.

        Returns:
            The fitness and the mean return of each genome.
        """

    def get_history_fields(
        self, scored: EvolutionState, bred: EvolutionState, policy_spec: PolicySpec
    ) -> dict[str, Any]:
        """Return additional fields for a generation's history row.

        Args:
            scored: The generation that was evaluated.
            bred: The generation that was bred from it.
            policy_spec: The encoding with which `scored` was evaluated.

        Returns:
            Keyword arguments of `HistoryRow`.
        """
        return {}

    def describe_policy(self, policy: Policy) -> str:
        """Describe a champion's strategy, for `NeatAgent.verdict`.

        Args:
            policy: The champion.

        Returns:
            The description, or "" if there is none.
        """
        return ""


class ChampionTest(NamedTuple):
    """A deterministic test that scores a champion instead of held-out episodes."""

    score: Callable[[Policy, EnvRunner], float]
    rescore: Callable[[Policy, int, EnvRunner], float | np.ndarray] | None = None
    """Set if `score` only serves for selection. Maps a policy, a generation index and the runner
    to the score that is reported, or to the score of each episode."""
    description: str = "its own exact test"
    """What the score is measured on. It is shown in brackets after the env's name."""
