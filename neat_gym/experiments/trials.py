"""The summary that a comparison keeps of one run."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from neat_gym.evolution.records import GenerationRecord
from neat_gym.network import Network
from neat_gym.storage.history import get_numeric_columns

_CURVE_POINT_COUNT = 16


@dataclass(frozen=True)
class Trial:
    """The result of one variant on one seed.

    Attributes:
        solved: Whether the run reached its target.
        score: The champion's mean return on new episodes. None stands for NaN.
        evaluations: The number of genomes that were scored.
        timesteps: The number of env steps.
        generations: The number of generations.
        seconds: CPU time, which concurrent runs do not distort.
        hidden_nodes: The champion's number of hidden nodes.
        links: The champion's number of enabled links.
        species: The mean number of species over the generations.
        curve: Pairs of the env steps, or else the evaluations, and the champion's score by then.
        typical_seconds: The CPU time of the median generation, which excludes loading kernels
            and the final test.
        columns: Each numeric column of the history, at evenly spaced generations that end with
            the last.
        has_target: Whether the run had a target, without which `solved` means nothing.
    """

    solved: bool
    score: float | None
    evaluations: int
    timesteps: int
    generations: int
    seconds: float
    hidden_nodes: int
    links: int
    species: float
    curve: list[tuple[int, float]]
    typical_seconds: float | None = None
    columns: dict[str, list[float | None]] = field(default_factory=dict)
    has_target: bool = True

    @classmethod
    def from_history(
        cls,
        history: Sequence[GenerationRecord],
        champion: Network,
        *,
        solved: bool,
        score: float,
        seconds: float,
        direction: str = "maximize",
        has_target: bool = True,
    ) -> Trial:
        """Summarise a finished run of an agent or a population.

        Args:
            history: The run's history, with at least one row.
            champion: The run's best network.
            solved: Whether the run reached its target.
            score: The champion's final score.
            seconds: The run's CPU time.
            direction: A population's setting of that name.
            has_target: Whether the run had a target. If not, tables omit the solved count.

        Returns:
            The trial.
        """
        hidden_nodes, links = champion.genome.complexity()
        mean_species_count = float(np.mean([len(row.species) for row in history]))
        return cls(
            solved=solved,
            has_target=has_target,
            score=float(score),
            evaluations=sum(map(count_evaluations, history)),
            timesteps=getattr(history[-1], "timesteps", 0),
            generations=len(history),
            seconds=round(seconds, 4),
            hidden_nodes=hidden_nodes,
            links=links,
            species=round(mean_species_count, 2),
            curve=_sample_curve(history, direction),
            columns=_sample_columns(history),
        )


def count_evaluations(row: GenerationRecord) -> int:
    """Return the number of genomes that `row` scored: none in a generation of the learner."""
    return row.population if getattr(row, "learner", None) is None else 0


def _sample_curve(history: Sequence[GenerationRecord], direction: str) -> list[tuple[int, float]]:
    """Return (cost, score) at evenly spaced costs, without the scores that are not finite.

    An agent's rows give env steps and validated scores. A population's give evaluations and the
    best fitness so far.
    """
    evaluation_counts = np.cumsum([count_evaluations(row) for row in history]).tolist()
    select_best = np.fmin if direction == "minimize" else np.fmax
    best_fitness = select_best.accumulate([row.best for row in history]).tolist()
    costs = [
        getattr(row, "timesteps", count)
        for row, count in zip(history, evaluation_counts, strict=True)
    ]
    scores = [
        getattr(row, "validated", fitness)
        for row, fitness in zip(history, best_fitness, strict=True)
    ]
    indices = np.unique(np.searchsorted(costs, np.linspace(0, costs[-1], _CURVE_POINT_COUNT)))
    return [
        (costs[index], _round_to_five_digits(scores[index]))
        for index in indices
        if math.isfinite(scores[index])
    ]


def _sample_columns(history: Sequence[GenerationRecord]) -> dict[str, list[float | None]]:
    """Return each numeric column of `history` at evenly spaced generations."""
    indices = np.unique(np.linspace(0, len(history) - 1, _CURVE_POINT_COUNT).round().astype(int))
    rows = [get_numeric_columns(history[index]) for index in indices]
    return {
        name: [_round_to_five_digits(row.get(name, math.nan)) for row in rows] for name in rows[-1]
    }


def _round_to_five_digits(value: float) -> float:
    return float(f"{value:.5g}")
