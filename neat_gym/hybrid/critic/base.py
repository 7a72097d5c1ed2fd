"""The `Critic` interface, which `CriticLearner` trains."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from neat_gym.config import Config
from neat_gym.fitness.context import Context
from neat_gym.policy.exploration import ExplorationConfig
from neat_gym.policy.policy import Policy
from neat_gym.rollout.requests import Trajectory

type Stage = Sequence[Callable[[], None]]
"""Jobs that may run in parallel. All of them finish before the next stage starts."""


class Critic(ABC):
    """An action-value function, and an actor that maximizes it.

    An instance lasts for one generation. It loads its state from the context's components, and
    `save_state` stores it there.
    """

    exploration: ExplorationConfig

    @abstractmethod
    def __init__(self, config: Config, context: Context) -> None:
        """Load the state from `context`, or create it if there is none."""

    @staticmethod
    @abstractmethod
    def store_trajectories(
        trajectories: Sequence[Trajectory], policy_count: int, config: Config, context: Context
    ) -> None:
        """Add one or more `trajectories` to the experience in `context`.

        They come from `policy_count` policies that shared their seeds, so they are correlated.
        """

    @abstractmethod
    def schedule_updates(self) -> list[Stage]:
        """Return the stages that train on the experience stored so far."""

    @abstractmethod
    def create_behaviour_policy(self) -> Policy:
        """Return the policy that collects the next episodes, with `exploration` added."""

    @abstractmethod
    def create_candidate_policy(self) -> Policy:
        """Return the best known policy, pruned, for comparison with the champion."""

    def save_state(self) -> None:  # noqa: B027
        """Store the trained state in the context."""
