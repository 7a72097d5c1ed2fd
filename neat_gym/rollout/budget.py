"""Counting steps and time while episodes run, so that limits hold inside a generation."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic

from neat_gym.nn.jit import get_compile_seconds

POLL_SECONDS = 0.05
POLL_STEPS = 1000
"""Limits are checked, and listeners called, after `POLL_SECONDS` or this many steps."""


class BudgetExceeded(Exception):
    """Episodes have exceeded the step or time limit. The argument is the step count."""


@dataclass(frozen=True)
class BudgetLimits:
    """The limits of one generation. `steps` and `seconds` include the permitted overrun."""

    steps: float = math.inf
    seconds: float = math.inf
    steps_without_overrun: float = math.inf
    seconds_without_overrun: float = math.inf


_UNLIMITED = BudgetLimits()


class Budget:
    """Counts steps and time against `BudgetLimits`. Time spent compiling kernels is excluded."""

    def __init__(self) -> None:
        self.listeners: list[Callable[[], object]] = []
        """Functions that are called periodically while episodes run."""
        self.reset()

    def reset(self, limits: BudgetLimits = _UNLIMITED) -> None:
        """Count from 0, and enforce `limits`."""
        self.limits = limits
        self.steps = 0
        self._start_time = monotonic() - get_compile_seconds()
        self._next_poll_time = 0.0
        self.enforce_limits()

    def suspend_limits(self) -> None:
        """Raise no `BudgetExceeded` until `enforce_limits` is called."""
        self.max_steps = math.inf
        self._deadline = math.inf

    def enforce_limits(self) -> None:
        """Undo `suspend_limits`."""
        self.max_steps = self.limits.steps
        self._deadline = self._start_time + self.limits.seconds
        self._next_poll_step = 0.0

    @contextmanager
    def suspend_counting(self) -> Iterator[None]:
        """Neither count nor limit the steps in the block.

        Checks of workers use this, so that a run has the same step counts with or without them.
        """
        saved_steps = self.steps
        saved_max_steps = self.max_steps
        self.max_steps = math.inf
        try:
            yield
        finally:
            self.steps = saved_steps
            self.max_steps = saved_max_steps
            self._next_poll_step = 0

    @property
    def remaining_steps(self) -> float:
        """The steps until `limits.steps`, even while the limits are suspended."""
        return self.limits.steps - self.steps

    @property
    def remaining_seconds(self) -> float:
        """The time until `BudgetExceeded` is raised."""
        return self._deadline - monotonic() + get_compile_seconds()

    @property
    def is_limit_reached(self) -> bool:
        """Whether the run will stop after this generation, at its step or time limit."""
        elapsed_seconds = monotonic() - get_compile_seconds() - self._start_time
        return (
            self.steps >= self.limits.steps_without_overrun
            or elapsed_seconds >= self.limits.seconds_without_overrun
        )

    def count_affordable_episodes(self, episode_steps: float) -> int:
        """Return how many episodes of length `episode_steps` fit the step limit, at least 1."""
        return max(1, int(min(self.remaining_steps / episode_steps, sys.maxsize)))

    def choose_batch_size(
        self, episode_steps: float, finished_count: int, is_time_limited: bool | None = None
    ) -> int:
        """Return the number of episodes in the next batch of a series.

        An episode's duration is unknown and an interrupted batch is lost, so under a time limit
        the batches start at 1 and double.

        Args:
            episode_steps: The expected length of an episode.
            finished_count: The number of episodes in the earlier batches.
            is_time_limited: Whether to double. By default, whether there is a time limit.
        """
        if is_time_limited is None:
            is_time_limited = math.isfinite(self.limits.seconds)
        batch_size = self.count_affordable_episodes(episode_steps)
        return min(batch_size, finished_count + 1) if is_time_limited else batch_size

    def consume_steps(self, step_count: int = 1) -> None:
        """Count steps that are about to be taken, or raise `BudgetExceeded`."""
        if self.steps >= self._next_poll_step or monotonic() > self._next_poll_time:
            self.check_limits(pending_steps=step_count)
        self.steps += step_count

    def check_limits(self, pending_steps: int = 0) -> None:
        """Call the listeners if a poll is due, and raise `BudgetExceeded` if a limit is exceeded.

        `pending_steps` is the number of steps that the caller is about to take.
        """
        if self.steps >= self._next_poll_step or monotonic() > self._next_poll_time:
            for listener in self.listeners:
                listener()
            self._next_poll_time = monotonic() + POLL_SECONDS
            self._next_poll_step = min(self.steps + POLL_STEPS, self.max_steps)
        if self.steps + pending_steps > self.max_steps or self.remaining_seconds < 0:
            raise BudgetExceeded(self.steps)
