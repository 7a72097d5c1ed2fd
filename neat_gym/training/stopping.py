"""The stopping rules of agents and populations.

They are checked in order after each generation that has not reached the target. An agent's rules
are listed in `assembly.py`. If a rule's setting may change on resuming, list it in `checkpoint.py`.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Protocol

from neat_gym.evolution.generation import EvolutionState
from neat_gym.evolution.sizing import compute_growth_factor
from neat_gym.training.limits import Limits, Usage

STOP_REASON_LABELS = {
    "solved": "Solved",
    "timesteps": "Reached the step limit",
    "generations": "Reached the generation limit",
    "time_limit": "Reached the time limit",
    "stalled": "Stopped improving",
    "callback": "Stopped by its callback",
    "interrupted": "Interrupted",
}
"""The text for each stop reason in the command line and the report. Any other is shown as it is."""

_FULL_GROWTH_FACTOR = 8
_GROWING_PATIENCE_FACTOR = 3


class TrainingProgress(Protocol):
    """What a stopping rule reads. For an agent, this is the `RunState`."""

    @property
    def generation(self) -> EvolutionState:
        """The state of evolution, whose `index` is the generation number."""

    @property
    def usage(self) -> Usage: ...

    @property
    def generations_since_improvement(self) -> int: ...


type StoppingRule = Callable[[TrainingProgress, Limits], str | None]
"""Returns the run's `stop_reason`, or None to continue."""


def find_stop_reason(
    rules: Iterable[StoppingRule], progress: TrainingProgress, limits: Limits
) -> str | None:
    """Return the reason of the first of `rules` that stops the run, or None."""
    for rule in rules:
        if reason := rule(progress, limits):
            return reason
    return None


def check_limits(progress: TrainingProgress, limits: Limits) -> str | None:
    """Stop at a limit on steps, generations or time."""
    return limits.find_reached_limit(progress.usage)


@dataclass(frozen=True)
class StallRule:
    """Stops a run that has no limit after `patience` generations without improvement."""

    patience: int
    waits_for_growth: bool = False
    """Whether to triple `patience` while the population has grown less than eightfold."""

    def __call__(self, progress: TrainingProgress, limits: Limits) -> str | None:
        if not limits.is_open_ended:
            return None
        patience = self.patience
        if self.waits_for_growth:
            genomes = progress.generation.genomes
            if compute_growth_factor(len(genomes), genomes) < _FULL_GROWTH_FACTOR:
                patience *= _GROWING_PATIENCE_FACTOR
        return "stalled" if progress.generations_since_improvement >= patience else None


@dataclass(frozen=True)
class ArchiveStallRule:
    """The `StallRule` of MAP-Elites, in which filling a cell also counts as improvement."""

    patience: int

    def __call__(self, progress: TrainingProgress, limits: Limits) -> str | None:
        generation = progress.generation
        if generation.elite_grid and generation.generations_since_improvement < self.patience:
            return None
        return StallRule(self.patience)(progress, limits)
