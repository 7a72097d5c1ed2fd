"""Conglomerate crossover against innovation-number NEAT. `--tune` shows how each was tuned."""

import argparse
from dataclasses import replace
from functools import partial

import numpy as np

from benchmarks.comparisons import (
    PAPER_TASKS,
    compare_trials,
    compare_variants,
    create_evolution_variant,
    create_pole_variant,
)
from benchmarks.evolution import time_neat_gym
from benchmarks.reporting import RESULTS_DIRECTORY, publish_section
from neat_gym import Config
from neat_gym.experiments import Comparison, Recipe, Variant
from neat_gym.experiments.comparison import format_with_interval
from neat_gym.experiments.tables import format_table

SEEDS = range(100, 120)
SCORED_TASK = "LunarLander"
"""Its steps are expensive, so it gets a budget and fewer seeds, and is ranked by the score."""
CANDIDATE_SETTINGS = {
    "innovation": [{"growth": factor} for factor in (0.25, 0.5, 1, 2, 4, 8)],
    "conglomerate": [
        {"receive_rate": rate, "offer_old_genes": offers_old_genes}
        for rate in (0.1, 0.3, 1)
        for offers_old_genes in (False, True)
    ],
}
"""The six candidates that each structure was tuned over."""
TUNING_TASKS = {"default": ("XOR", "Pendulum"), "paper": ("XOR", "Double pole")}
BEST_CANDIDATES = {
    ("default", "innovation"): 5,
    ("default", "conglomerate"): 5,
    ("paper", "innovation"): 3,
    ("paper", "conglomerate"): 1,
}
"""For each preset and structure, the index in `CANDIDATE_SETTINGS` that `--tune` ranks first."""
RECEIVE_RATES = (0.01, 0.03, 0.1, 0.3, 1)
COLUMNS = ["Evaluations", "Hidden nodes", "Links", "Species", "ms a generation"]


def create_capped_variant(
    env_id: str, preset: str, *, evaluations: int, target: float | str, **settings
) -> Variant:
    recipe = Recipe(env_id, limits={"target": target}, config=Config(preset=preset, **settings))
    return Variant(recipe, evaluations=evaluations, test_episodes=0)


def create_lander_variant(preset: str) -> Variant:
    return create_evolution_variant("LunarLander-v3", 200_000, test_episodes=30).updated(
        preset=preset
    )


TASKS = PAPER_TASKS | {
    "Double pole, no velocities": partial(create_pole_variant, "double_pole_no_velocities", 50_000),
    "Pendulum": partial(create_capped_variant, "Pendulum-v1", evaluations=40_000, target=-200),
    "Tic-tac-toe": partial(
        create_capped_variant,
        "neat_gym/TicTacToe-v0",
        evaluations=10_000,
        target="auto",
        selfplay=True,
    ),
    "Prisoner's dilemma": partial(
        create_capped_variant,
        "neat_gym/PrisonersDilemma-v0",
        evaluations=2000,
        target=2.72,
        selfplay=True,
    ),
    SCORED_TASK: create_lander_variant,
}
"""For each task, a function from a preset's name to its variant."""


def create_variant(
    task: str, preset: str, structure: str, *, candidate_index: int | None = None, **overrides
) -> Variant:
    if candidate_index is None:
        candidate_index = BEST_CANDIDATES[preset, structure]
    base = TASKS[task](preset)
    settings = dict(CANDIDATE_SETTINGS[structure][candidate_index])
    growth_factor = settings.pop("growth", 1)
    rates = {
        name: min(1, growth_factor * getattr(base.recipe.config, name))
        for name in ("add_node_rate", "add_link_rate")
    }
    return base.updated(structure=structure, **rates | settings | overrides)


def print_tuning_results() -> None:
    for preset, structure in BEST_CANDIDATES:
        for index, settings in enumerate(CANDIDATE_SETTINGS[structure]):
            variants = {
                task: create_variant(task, preset, structure, candidate_index=index)
                for task in TUNING_TASKS[preset]
            }
            trials_by_task = compare_variants("conglomerate", variants, range(8)).trials
            trials = [trial for task_trials in trials_by_task.values() for trial in task_trials]
            costs = [trial.evaluations * (1 if trial.solved else 2) for trial in trials]
            geometric_mean = np.exp(np.mean(np.log(costs)))
            solved_count = sum(trial.solved for trial in trials)
            print(
                preset, structure, index, settings, f"{solved_count} solved in {geometric_mean:.0f}"
            )


def run_task(task: str) -> Comparison:
    variants = {
        f"{preset}, {structure}": create_variant(task, preset, structure)
        for preset, structure in BEST_CANDIDATES
    }
    for structure in CANDIDATE_SETTINGS:
        variants[f"default, {structure}, no crossover"] = create_variant(
            task, "default", structure, crossover_rate=0
        )
    return compare_variants(
        "conglomerate", dict(sorted(variants.items())), SEEDS[:8] if task == SCORED_TASK else SEEDS
    )


def format_task_section(task: str, comparison: Comparison) -> str:
    if task == SCORED_TASK:
        relabelled_trials = {
            name: [replace(trial, solved=trial.score >= 200) for trial in trials]
            for name, trials in comparison.trials.items()
        }
        return f"### {task}\n\n{Comparison(relabelled_trials).table(['Score', *COLUMNS[1:]])}"
    max_evaluations = TASKS[task]("default").evaluations
    return f"### {task}, up to {max_evaluations:,} evaluations\n\n{comparison.table(COLUMNS)}"


def format_summary(comparisons: dict[str, Comparison]) -> str:
    cases_by_sign: dict[int, list[str]] = {-1: [], 0: [], 1: []}
    for task, comparison in comparisons.items():
        for preset in TUNING_TASKS:
            sign = compare_trials(
                comparison.trials[f"{preset}, conglomerate"],
                comparison.trials[f"{preset}, innovation"],
                by_score=task == SCORED_TASK,
            )
            cases_by_sign[sign].append(f"{task} ({preset})")
    losses, ties, wins = cases_by_sign.values()
    frequencies = {-1: "less often than", 0: "as often as", 1: "more often than"}
    frequency = frequencies[np.sign(len(losses) - len(wins))]
    return (
        f"**The conglomerate loses {frequency} it wins.** Beside innovation numbers, the default, "
        f"it has {len(wins)} won, {len(losses)} lost and {len(ties)} undecided, by a rank test at "
        "the 5% level on each task and preset. Runs that give up are tied in it.\n\n"
        f"- Lost: {'; '.join(losses) or 'none'}.\n- Won: {'; '.join(wins) or 'none'}."
    )


def sweep_receive_rate() -> str:
    rows = [[rate] for rate in RECEIVE_RATES]
    for preset in ("default", "paper"):
        variants = {
            str(rate): create_variant("XOR", preset, "conglomerate", receive_rate=rate)
            for rate in RECEIVE_RATES
        }
        for row, trials in zip(
            rows, compare_variants("conglomerate", variants, SEEDS).trials.values(), strict=True
        ):
            evaluations = format_with_interval([trial.evaluations for trial in trials])
            row.append(f"{evaluations}; {sum(trial.solved for trial in trials)} of {len(SEEDS)}")
    return format_table(["receive_rate", "Default preset", "Paper preset"], rows)


def measure_overhead() -> str:
    rows = []
    for size in (10, 150, 1000):
        milliseconds = [
            [time_neat_gym(size, seed, structure=structure) for structure in CANDIDATE_SETTINGS]
            for seed in range(100, 109)
        ]
        innovation, conglomerate = np.median(milliseconds, axis=0)
        rows.append(
            [
                f"{size:,}",
                f"{innovation:.2f}",
                f"{conglomerate:.2f}",
                f"{conglomerate / innovation:.2f}",
            ]
        )
    return format_table(["Population", "Innovation, ms", "Conglomerate, ms", "Ratio"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tune", action="store_true")
    if parser.parse_args().tune:
        print_tuning_results()
        return
    comparisons = {task: run_task(task) for task in TASKS}
    comparisons["Pendulum"].plot().figure.savefig(RESULTS_DIRECTORY / "conglomerate.png")
    tuned_rows = []
    for (preset, structure), index in BEST_CANDIDATES.items():
        settings = CANDIDATE_SETTINGS[structure][index]
        description = ", ".join(f"{name}={value}" for name, value in settings.items())
        tuned_rows.append([f"{preset}, {structure}", description])
    publish_section(
        "conglomerate",
        ["ufal.pybox2d"],
        "### Method",
        "Each structure had six tries under each preset, on 8 other seeds of two tasks (XOR, and "
        "Pendulum or, for the paper's preset, the double pole). The try with the fewest "
        "evaluations, as a geometric mean in which failures count double, is used on every task. "
        "`growth` multiplies the "
        "rates of new nodes and links.",
        format_table(["Variant", "Settings"], tuned_rows),
        "Figures are medians with 95% bootstrap intervals. An unsolved run counts with what it "
        "used. Sizes are the champion's, and times are of one core. "
        "Pendulum is solved at -200, "
        "tic-tac-toe with no losing line and 90% wins against random play, and the dilemma at 2.72 "
        "a turn against the classics and itself. LunarLander gets 200,000 steps, and counts as "
        "solved at a score of 200 on 30 new episodes.",
        *(format_task_section(task, comparisons[task]) for task in TASKS),
        "### The chance of receiving a gene",
        "Evaluations on XOR with old genes on offer, and the runs solved.",
        sweep_receive_rate(),
        "### The cost of a generation",
        "Evolution alone, [on random fitness](speed.md#breeding), with default settings. Both "
        "structures then grow at the same pace. Medians of 9 seeds.",
        measure_overhead(),
        "### Pendulum's curves",
        "![The champion's score on Pendulum](conglomerate.png)",
        summary=format_summary(comparisons),
    )


if __name__ == "__main__":
    main()
