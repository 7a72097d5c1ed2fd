"""A run's history: one row for each generation, and its CSV form."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from neat_gym.evolution.records import GenerationRecord
from neat_gym.storage.formats import HISTORY

type Origin = Literal["evolution", "gradient"]

ROLE_COLUMN_PREFIX = "role_"
"""Begins the name of each column that has a role's score."""
INVADER_COLUMN_PREFIX = "invader_"
"""Begins the name of each column that has an invader's fraction of the population."""
ACTION_COLUMN_PREFIX = "action_"
"""Begins the name of each column that has an action's fraction of the population's moves."""
BENCHMARK_COLUMN_PREFIX = "benchmark_"
BENCHMARK_ERROR_PREFIX = "error_against_"
"""Begin the names of the champion's score against a benchmark opponent, and its standard error."""
TURNS_COLUMN = "turns"
"""In a game that is scored per turn, the column of the mean match length."""


@dataclass(frozen=True, slots=True)
class HistoryRow(GenerationRecord):
    """One generation of an agent: the population's statistics, and the run's progress.

    The inherited `best`, `mean` and `std` are of training returns, within `horizon` steps.

    Attributes:
        timesteps: The env steps so far.
        episodes: The episodes that every genome played. With racing, the better half played as
            many again.
        horizon: The step limit of those episodes.
        validated: The champion's mean return on episodes that had no part in training or
            selecting it.
        seconds: The training time so far.
        judged: In self-play, results against fixed players, and the frequency of each action.
        strategies: In the dilemma, the classic strategy nearest to each species' representative,
            by species id.
        learner: If the gradient learner played in this generation, its mean return while
            exploring. The population's statistics then repeat those of the previous row.
        origin: Whether the champion came from `"evolution"` or from the `"gradient"` learner.
        training_score: With an `eval_env`, which `validated` is then measured on, the champion's
            mean return on the training env.
        validated_episodes: The number of episodes behind `validated`, or None if it is exact.
        validated_error: The standard error of `validated`.
        validated_on: The env, opponent or test that `validated` was measured on.
    """

    timesteps: int
    episodes: int
    horizon: int
    validated: float
    seconds: float = field(compare=False)
    judged: dict[str, float] = field(default_factory=dict)
    strategies: dict[int, str] = field(default_factory=dict)
    learner: float | None = None
    origin: Origin = "evolution"
    validated_episodes: int | None = field(default=None, kw_only=True)
    validated_error: float | None = field(default=None, kw_only=True)
    training_score: float | None = field(default=None, kw_only=True)
    validated_on: str = field(default="", kw_only=True, compare=False)

    @classmethod
    def from_record(cls, record: GenerationRecord, **agent_fields: Any) -> HistoryRow:
        """Extend the population's statistics in `record` with the fields that this class adds."""
        statistics = {name: getattr(record, name) for name in _RECORD_FIELDS}
        return cls(**statistics, **agent_fields)

    def format_validated(self) -> str:
        """Return `validated` as text, with its standard error, episode count and env."""
        from neat_gym.rollout.evaluation import format_score  # A `Population` needs no rollouts.

        return format_score(
            self.validated, self.validated_error, self.validated_episodes, self.validated_on
        )


_RECORD_FIELDS = [column.name for column in fields(GenerationRecord)]
_SCALAR_COLUMNS = [
    column.name
    for column in sorted(fields(HistoryRow), key=lambda column: bool(column.kw_only))
    if column.name not in ("species", "judged", "strategies", "validated_on")
]
"""The CSV's first columns, in order. Keyword-only fields come last."""


def get_metric_columns(rows: Sequence[GenerationRecord]) -> list[str]:
    """Return the keys of `judged` in the last and the first of `rows`, which may differ."""
    if not rows:
        return []
    return list(_get_metric_values(rows[-1]) | _get_metric_values(rows[0]))


def get_numeric_columns(row: GenerationRecord) -> dict[str, float]:
    """Return the numbers in `row` by column name. `species` is the number of species."""
    values = {name: getattr(row, name, None) for name in _SCALAR_COLUMNS} | _get_metric_values(row)
    numbers = {name: value for name, value in values.items() if isinstance(value, int | float)}
    return numbers | {"species": len(row.species)}


def format_csv(rows: Sequence[GenerationRecord], *, header: bool) -> str:
    """Return `rows` as CSV. `species` is a count, and `species_sizes` has `id=size` for each."""
    scalar_columns = [name for name in _SCALAR_COLUMNS if not rows or hasattr(rows[0], name)]
    columns = scalar_columns + get_metric_columns(rows)
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    if header:
        writer.writerow([*columns, "species", "species_sizes", "format_version"])
    for row in rows:
        values = {name: getattr(row, name) for name in scalar_columns} | _get_metric_values(row)
        sizes = " ".join(f"{species.id}={species.size}" for species in row.species)
        writer.writerow([*map(values.get, columns), len(row.species), sizes, HISTORY.version])
    return text.getvalue()


def _get_metric_values(row: GenerationRecord) -> dict[str, float]:
    return row.judged if isinstance(row, HistoryRow) else {}
