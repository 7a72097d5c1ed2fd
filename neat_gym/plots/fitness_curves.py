"""The curves of a history's scores, which the fitness figure and the page both draw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neat_gym.evolution.records import GenerationRecord
from neat_gym.plots.games import has_game_metrics
from neat_gym.plots.style import MAX_POINTS, downsample_rows
from neat_gym.storage.history import TURNS_COLUMN, HistoryRow

_POPULATION_COLUMNS = "best", "mean", "std"
_MARGIN = 0.05


@dataclass(frozen=True, eq=False)
class FitnessCurves:
    """Scores by generation.

    Attributes:
        points: Rows of (generation, value), by the name of a column that has any values.
        unit: The label of their axis.
        has_other_opponents: Whether "validated" is against other opponents than the population's
            scores are, and so needs its own axis.
    """

    points: dict[str, np.ndarray]
    unit: str
    has_other_opponents: bool

    @classmethod
    def from_history(
        cls, history: Sequence[GenerationRecord], is_return: bool, max_points: int = MAX_POINTS
    ) -> FitnessCurves:
        agent_rows = [row for row in history if isinstance(row, HistoryRow)]
        turn_count = agent_rows[-1].judged.get(TURNS_COLUMN) if agent_rows else None
        if turn_count:
            unit = "Score per turn"
        elif agent_rows and is_return:
            unit = "Return"
        else:
            unit = "Fitness"
        has_other_opponents = bool(
            turn_count or (agent_rows and " against " in agent_rows[-1].validated_on)
        )
        population_rows = _select_comparable_rows(agent_rows) if agent_rows else history
        rows_by_column = dict.fromkeys([*_POPULATION_COLUMNS, "untuned"], population_rows)
        rows_by_column |= dict.fromkeys(["learner", "training_score"], agent_rows)
        # The exact test of a game has no unit in common with returns.
        if agent_rows and (has_other_opponents or not has_game_metrics(agent_rows)):
            rows_by_column["validated"] = agent_rows

        points = {}
        for column, rows in rows_by_column.items():
            rows = downsample_rows(rows, max_points)
            pairs = [(row.generation, getattr(row, column)) for row in rows]
            if pairs := [pair for pair in pairs if pair[1] is not None]:
                divisor = (turn_count or 1) if column in _POPULATION_COLUMNS else 1
                points[column] = np.array(pairs) / (1, divisor)
        return cls(points, unit, has_other_opponents)

    def compute_limits(self, target: float | None) -> tuple[float, float] | None:
        """Return an axis range that diverging genomes cannot stretch, or None if none does.

        It covers the best scores and the target, and means within their range again.
        """
        columns = ["best", "training_score", *([] if self.has_other_opponents else ["validated"])]
        scores = np.append(self._get_finite_values(*columns), [] if target is None else target)
        if not len(scores):
            return None
        span = np.ptp(scores) or max(abs(scores[0]), 1)
        low = scores.min() - span
        high = scores.max() + span
        means = self._get_finite_values("mean", "learner")
        spread = self._get_finite_values("std").max(initial=0)
        if spread <= 2 * span and ((low <= means) & (means <= high)).all():
            return None
        values = np.append(scores, means.clip(low, high))
        margin = _MARGIN * max(span, np.ptp(values))
        return float(values.min() - margin), float(values.max() + margin)

    def _get_finite_values(self, *columns: str) -> np.ndarray:
        arrays = [self.points[column][:, 1] for column in columns if column in self.points]
        values = np.concatenate([[], *arrays])
        return values[np.isfinite(values)]


def _select_comparable_rows(rows: Sequence[HistoryRow]) -> list[HistoryRow]:
    """Omit the learner's generations, and those whose truncated episodes lower the returns."""
    max_horizons = np.maximum.accumulate([row.horizon for row in rows])
    return [
        row
        for row, max_horizon in zip(rows, max_horizons, strict=True)
        if row.horizon == max_horizon and row.learner is None
    ]
