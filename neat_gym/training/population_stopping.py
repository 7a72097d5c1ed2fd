"""Applying the stopping rules to one call of `Population.learn`."""

import math
from typing import NamedTuple

from neat_gym.config import Config
from neat_gym.evolution.generation import EvolutionState
from neat_gym.evolution.records import GenerationRecord
from neat_gym.training import population_scoring
from neat_gym.training.limits import Limits, Usage
from neat_gym.training.population_state import PopulationState
from neat_gym.training.stopping import StallRule, StoppingRule, check_limits, find_stop_reason

DEFAULT_PATIENCE = 300
GRACE_SECONDS = 0.5
"""How long a generation may continue past `time_limit` before it is suspended."""


class _PopulationProgress(NamedTuple):
    generation: EvolutionState
    usage: Usage
    generations_since_improvement: int


class PopulationStopCondition:
    """Tracks the progress of a call that begins at `state`, and has `limits` for itself.

    An improvement is a better best fitness, or a change in the archive's coverage.

    Attributes:
        deadline: The value of `read_clock` at which an unfinished generation is suspended.
    """

    def __init__(self, state: PopulationState, config: Config, limits: Limits) -> None:
        self._limits = limits
        self._sign = config.fitness_sign
        self._start_time = population_scoring.read_clock()
        self._start_generation = state.generation.index
        time_limit = math.inf if limits.time_limit is None else limits.time_limit
        self.deadline = self._start_time + time_limit + GRACE_SECONDS

        patience = DEFAULT_PATIENCE if config.patience == "auto" else config.patience
        self._rules: list[StoppingRule] = [check_limits, StallRule(patience)]
        self._generations_since_improvement = 0
        self._best_fitness = -math.inf
        self._coverage: float | None = None
        if limits.is_open_ended:
            # The history alone decides, so a resumed run ends in the same generation.
            for record in state.history:
                self.record_generation(record)
            # A run that has already stalled continues to the next multiple of `patience`.
            self._generations_since_improvement %= patience

    def record_generation(self, record: GenerationRecord) -> None:
        self._generations_since_improvement += 1
        best_fitness = self._sign * record.best
        if best_fitness > self._best_fitness or record.coverage != self._coverage:
            self._generations_since_improvement = 0
        self._best_fitness = max(self._best_fitness, best_fitness)
        self._coverage = record.coverage

    def find_stop_reason(self, state: PopulationState) -> str | None:
        target = self._limits.target
        if isinstance(target, float) and state.best_fitness >= self._sign * target:
            return "solved"
        usage = Usage(
            timesteps=0,
            generations=state.generation.index - self._start_generation,
            seconds=population_scoring.read_clock() - self._start_time,
        )
        progress = _PopulationProgress(state.generation, usage, self._generations_since_improvement)
        return find_stop_reason(self._rules, progress, self._limits)
