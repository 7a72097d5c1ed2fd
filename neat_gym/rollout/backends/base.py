"""The interface of a backend."""

from abc import ABC, abstractmethod

from neat_gym.rollout.budget import Budget
from neat_gym.rollout.requests import RolloutRequest, RolloutResult


class Backend(ABC):
    """Runs the episodes of a request, and adds their steps to the run's `Budget`.

    The result must not depend on how the episodes are divided among threads or processes.
    """

    has_cheap_steps: bool = False
    """Whether a step costs so little that the default settings should use many."""
    parallel_env_count: int = 1
    """The number of episodes that advance in one step of the env, and so cost as much as one."""
    is_reproducible: bool = True
    """Whether a network and a seed give the same episode in every request."""

    @abstractmethod
    def run(self, request: RolloutRequest) -> RolloutResult:
        """Run all episodes of `request`."""

    @abstractmethod
    def close(self) -> None:
        """Release threads and processes. The next `run` starts them again."""

    def get_min_batch_size(self, request: RolloutRequest) -> int:
        """Return the smallest number of episodes into which `request` may be split."""
        return self.parallel_env_count


class KernelBackend(Backend):
    """A backend whose compiled kernel runs a whole request without checking the budget."""

    has_independent_episodes: bool = True
    """If False, a network's episodes depend on each other, and must run in the same call."""

    def __init__(self, budget: Budget) -> None:
        self._budget = budget

    @abstractmethod
    def run_kernel(self, request: RolloutRequest) -> RolloutResult:
        """Run all episodes of `request`, without counting their steps."""

    def run(self, request: RolloutRequest) -> RolloutResult:
        result = self.run_kernel(request)
        self._budget.steps += result.step_count
        return result

    def close(self) -> None:
        """Do nothing, since the runner owns the threads."""

    def get_min_batch_size(self, request: RolloutRequest) -> int:
        return 1 if self.has_independent_episodes else len(request.seeds)
