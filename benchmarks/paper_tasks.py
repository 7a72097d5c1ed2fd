"""Evaluations to solve the tasks of the 2002 NEAT paper."""

import numpy as np

from benchmarks.comparisons import PAPER_TASKS, compare_variants
from benchmarks.reporting import publish_section
from neat_gym.experiments.comparison import format_with_interval
from neat_gym.experiments.tables import format_si, format_table

PUBLISHED_MEANS = {"XOR": 4755, "Double pole": 3600, "Double pole, no velocities": 33_184}
"""From Stanley and Miikkulainen (2002)."""


def measure_rows(task: str) -> list[list[str]]:
    variants = {preset: PAPER_TASKS[task](preset) for preset in ("paper", "default")}
    if task == "XOR":
        comparison = compare_variants("population", variants, range(100, 200))
    else:
        comparison = compare_variants("twin", variants, range(100, 150))
    rows = []
    for preset, trials in comparison.trials.items():
        evaluations = [trial.evaluations for trial in trials]
        solved_count = sum(trial.solved for trial in trials)
        rows.append(
            [
                task,
                preset,
                f"{solved_count} of {len(trials)}",
                format_with_interval(evaluations, np.mean),
                format_si(np.median(evaluations)),
                format_si(variants[preset].evaluations),
                format_si(PUBLISHED_MEANS[task]),
            ]
        )
    return rows


def main() -> None:
    rows = [row for task in PAPER_TASKS for row in measure_rows(task)]
    publish_section(
        "paper_tasks",
        [],
        "Genomes evaluated until a task is solved, counted in whole generations. A run that gives "
        "up counts as what it used, so where many do, the true mean is far higher. XOR uses each "
        "preset as it is, and is solved when all four outputs round right. The poles use the "
        "recipes in `envs/`, which start the long pole at 4°, as the code of the paper's author "
        "does; the paper itself says 1°. The default's recipes leave out biases.",
        format_table(
            [
                "Task",
                "Preset",
                "Solved",
                "Mean (95% interval)",
                "Median",
                "Gives up at",
                "Published mean",
            ],
            rows,
        ),
        "Published means are from Stanley and Miikkulainen, *Evolving Neural Networks through "
        "Augmenting Topologies* (2002).",
    )


if __name__ == "__main__":
    main()
