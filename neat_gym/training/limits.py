"""A run's target, and its limits on steps, generations and time."""

import math
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any, Literal

from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.rollout.budget import BudgetLimits

type Target = float | Literal["auto"] | None


@dataclass(frozen=True)
class Usage:
    """The env steps, generations and seconds that a run has used."""

    timesteps: int
    generations: int
    seconds: float


OVERRUN_FRACTION = 0.2
"""A call may exceed a limit by this fraction of what the limit left at its start."""
MIN_OVERRUN = Usage(timesteps=5000, generations=0, seconds=1.0)
"""The smallest permitted overrun. It is doubled in a run's first generation."""


@dataclass(frozen=True)
class Limits:
    """Totals for a whole run. A limit of None does not apply.

    Attributes:
        timesteps: The maximum number of env steps.
        generations: The maximum number of generations.
        time_limit: The maximum training time, in seconds.
        target: The score that counts as solved, "auto" for the env's `reward_threshold`, or None.
    """

    timesteps: int | None = None
    generations: int | None = None
    time_limit: float | None = None
    target: Target = "auto"

    def __post_init__(self) -> None:
        for name in ("timesteps", "generations"):
            value = getattr(self, name)
            if value is not None:
                object.__setattr__(self, name, validate_integer(name, value, minimum=0))
        time_limit = self.time_limit
        if time_limit is not None and not (_is_finite_number(time_limit) and time_limit >= 0):
            raise NeatGymError(f"time_limit must be 0 or more seconds, not {time_limit!r}.")
        if self.target not in ("auto", None) and not _is_finite_number(self.target):
            raise NeatGymError(f"target must be a number, 'auto' or None, not {self.target!r}.")
        for name in ("time_limit", "target"):
            value = getattr(self, name)
            if _is_finite_number(value):
                object.__setattr__(self, name, float(value))

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Limits:
        """Create limits from a recipe's table, and refuse an unknown key by name."""
        known_names = [limit_field.name for limit_field in fields(cls)]
        for name in values:
            if name not in known_names:
                raise NeatGymError(f"There is no limit {name!r}. Use {', '.join(known_names)}.")
        return cls(**values)

    @property
    def is_open_ended(self) -> bool:
        return self.timesteps is None and self.generations is None and self.time_limit is None

    def add_usage(self, usage: Usage) -> Limits:
        """Convert the limits of one call to totals, for a run that has already used `usage`."""
        return Limits(
            timesteps=None if self.timesteps is None else self.timesteps + usage.timesteps,
            generations=None if self.generations is None else self.generations + usage.generations,
            time_limit=None if self.time_limit is None else self.time_limit + usage.seconds,
            target=self.target,
        )

    def get_used_fractions(self, usage: Usage) -> dict[str, float]:
        """Return the used fraction of each limit that is set, by its stop reason."""
        amounts_and_limits: dict[str, tuple[float, float | None]] = {
            "timesteps": (usage.timesteps, self.timesteps),
            "generations": (usage.generations, self.generations),
            "time_limit": (usage.seconds, self.time_limit),
        }
        return {
            reason: amount / limit if limit else 1.0
            for reason, (amount, limit) in amounts_and_limits.items()
            if limit is not None
        }

    def find_reached_limit(self, usage: Usage) -> str | None:
        """Return the stop reason of the first limit that `usage` reaches, or None."""
        for reason, fraction in self.get_used_fractions(usage).items():
            if fraction >= 1:
                return reason
        return None

    def get_budget(self, call_start: Usage, usage: Usage) -> BudgetLimits:
        """Return what a generation may use if it begins after `usage`.

        After the first generation, half of the overrun is reserved for `get_closing_budget`.
        """
        overrun = self._get_overrun(call_start, is_first_generation=not usage.generations)
        overrun_fraction = 0.5 if usage.generations else 1.0
        remaining_steps = math.inf if self.timesteps is None else self.timesteps - usage.timesteps
        remaining_seconds = math.inf if self.time_limit is None else self.time_limit - usage.seconds
        return BudgetLimits(
            steps=remaining_steps + overrun_fraction * overrun.steps,
            seconds=remaining_seconds + overrun_fraction * overrun.seconds,
            steps_without_overrun=remaining_steps,
            seconds_without_overrun=remaining_seconds,
        )

    def get_closing_budget(self, call_start: Usage) -> BudgetLimits:
        """Return what champion selection may use after an interrupted generation."""
        overrun = self._get_overrun(call_start, is_first_generation=False)
        return replace(overrun, steps=overrun.steps / 2, seconds=overrun.seconds / 2)

    def get_opening_budget(self, usage: Usage) -> BudgetLimits:
        """Return what each check before the first generation of a call should aim to use."""
        closing_budget = self.get_closing_budget(call_start=usage)
        return replace(
            closing_budget,
            steps_without_overrun=closing_budget.steps,
            seconds_without_overrun=closing_budget.seconds,
        )

    def _get_overrun(self, call_start: Usage, is_first_generation: bool) -> BudgetLimits:
        """Return the permitted overrun, which depends on what each limit left at `call_start`."""
        factor = 2 if is_first_generation else 1
        steps = math.inf
        if self.timesteps is not None:
            call_steps = self.timesteps - call_start.timesteps
            steps = max(OVERRUN_FRACTION * call_steps, factor * MIN_OVERRUN.timesteps)
        seconds = math.inf
        if self.time_limit is not None:
            call_seconds = self.time_limit - call_start.seconds
            seconds = max(OVERRUN_FRACTION * call_seconds, factor * MIN_OVERRUN.seconds)
        return BudgetLimits(steps, seconds, steps_without_overrun=0, seconds_without_overrun=0)


def _is_finite_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)
