"""The fixation probability of one strategy in a population of another, in a Moran process."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from neat_gym.errors import NeatGymError, validate_integer
from neat_gym.games.tournaments import Standings, tournament

_MAX_POPULATION_SIZE = 1_000_000


@dataclass(frozen=True)
class Invasion:
    """The result of `invasion`.

    Attributes:
        spreads: Whether the invaders have a higher mean payoff than the residents at the start.
        takeover: The fixation probability: the probability that they replace all residents.
        by_drift: The fixation probability under neutral drift, when all payoffs are equal.
        standings: The tournament whose payoffs the other attributes are computed from.
    """

    spreads: bool
    takeover: float
    by_drift: float
    standings: Standings = field(compare=False, repr=False)

    def __str__(self) -> str:
        return (
            f"The invaders start {'ahead' if self.spreads else 'no better off'}, and take over "
            f"{self.takeover:.1%} of the time, against {self.by_drift:.1%} by drift alone. "
            f"That is exact for these payoffs:\n{self.standings}"
        )


def invasion(
    invader: Any,
    resident: Any,
    *,
    count: int = 1,
    size: int = 100,
    intensity: float = 1.0,
    **arguments: Any,
) -> Invasion:
    """Compute the fixation probability of `invader` in a Moran process without mutation.

    Every individual plays every other, and reproduces in proportion to
    `exp(intensity * mean payoff)`. The payoffs are measured in a `tournament`.

    Args:
        invader: Any player that `tournament` accepts.
        resident: The player that makes up the rest of the population.
        count: The initial number of invaders.
        size: The population size.
        intensity: The selection intensity. 0 is neutral drift.
        **arguments: Passed to `tournament`.

    Returns:
        The fixation probability, which is exact for the measured payoffs.

    Raises:
        NeatGymError: If `count`, `size` or `intensity` is out of range.
    """
    size = validate_integer("size", size, minimum=2, maximum=_MAX_POPULATION_SIZE)
    count = validate_integer("count", count, minimum=1, maximum=size - 1)
    if not 0 <= intensity < np.inf:
        raise NeatGymError(f"intensity must be a number of at least 0, not {intensity!r}.")
    standings = tournament({"invader": invader, "resident": resident}, **arguments)
    order = [standings.names.index(name) for name in ("invader", "resident")]

    # The notation is that of Nowak, Evolutionary Dynamics (2006), chapter 6.
    (a, b), (c, d) = standings.payoffs[np.ix_(order, order)]
    invader_counts = np.arange(1, size)
    resident_counts = size - invader_counts
    invader_totals = (invader_counts - 1) * a + resident_counts * b
    advantages = (invader_totals - invader_counts * c - (resident_counts - 1) * d) / (size - 1)
    # The products of fitness ratios are summed in log space, to avoid overflow.
    log_sums = np.logaddexp.accumulate(np.append(0, -intensity * advantages.cumsum()))
    return Invasion(
        spreads=bool(advantages[count - 1] > 0),
        takeover=float(np.exp(log_sums[count - 1] - log_sums[-1])),
        by_drift=count / size,
        standings=standings,
    )
