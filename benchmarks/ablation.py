"""The default algorithm with each ingredient off in turn."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.comparisons import (
    compare_trials,
    compare_variants,
    create_evolution_variant,
    create_xor_variant,
)
from benchmarks.reporting import publish_section
from neat_gym.experiments import Trial, Variant
from neat_gym.experiments.comparison import format_with_interval
from neat_gym.experiments.tables import format_table

ABLATIONS = {
    "Default": ({}, {}),
    "The paper's preset": ({"preset": "paper"}, {}),
    "No growth": ({"add_node_rate": 0, "add_link_rate": 0}, {}),
    "No speciation": ({"species_target": 1}, {}),
    "No crossover": ({"crossover_rate": 0}, {}),
    "No search distribution": ({"weight_search": "mutation"}, {}),
    "No covariance": ({}, {"evolution.cma_es.MAX_COVARIANCE_SIZE": 0}),
    "No narrower biases": ({}, {"evolution.weights.BIAS_SIGMA_FACTOR": 1}),
    "No neutral growth": ({"neutral_growth": False}, {}),
    "No pioneers": ({"pioneers": False}, {}),
    "No normaliser": ({"normalise": False}, {}),
    "No racing": ({"racing": False}, {}),
    "No episode cuts": ({"episode_cuts": False}, {}),
    "No warm-up": ({"warm_up": False}, {}),
    "No weight decay": ({}, {"evolution.cma_es.WEIGHT_DECAY": 0}),
    "Survival bonus left in": ({"subtract_survival_bonus": False}, {}),
    "No exploration ties": ({"exploration_ties": False}, {}),
    "A fixed cap of 10,000 steps": ({"max_episode_steps": 10_000}, {}),
}
"""For each row, the settings that it changes, and the constants of the package that it patches."""
SEEDS = range(100, 110)
CHEAP_SEEDS = range(100, 130)


class Task(NamedTuple):
    code_path: str
    variant: Variant
    ablation_names: Sequence[str]
    """Where steps are expensive, only the ablations that the task is meant to test."""
    seeds: range = SEEDS
    by_score: bool = False
    """Whether the figure is the score at the budget, and not the cost of solving the task."""


def create_solving_task(
    code_path: str,
    env_id: str,
    timesteps: int,
    *,
    target: float | str,
    ablation_names: Sequence[str],
) -> Task:
    variant = create_evolution_variant(env_id, timesteps, target, test_episodes=0)
    return Task(code_path, variant, ablation_names, CHEAP_SEEDS if code_path == "twin" else SEEDS)


def create_scored_task(
    env_id: str, timesteps: int, ablation_names: Sequence[str], episodes: int = 30
) -> Task:
    variant = create_evolution_variant(env_id, timesteps, test_episodes=episodes)
    return Task("real_env", variant, ablation_names, by_score=True)


def list_preceding_ablations(name: str) -> list[str]:
    names = list(ABLATIONS)
    return names[: names.index(name)]


EVOLUTION_ABLATIONS = list_preceding_ablations("No normaliser")
AGENT_ABLATIONS = list_preceding_ablations("No weight decay")
TASKS = {
    "XOR": Task("population", create_xor_variant(10_000), EVOLUTION_ABLATIONS, CHEAP_SEEDS),
    "MountainCar": create_solving_task(
        "twin",
        "MountainCar-v0",
        30_000_000,
        target="auto",
        ablation_names=[*AGENT_ABLATIONS, "No exploration ties"],
    ),
    "Pendulum": create_solving_task(
        "twin", "Pendulum-v1", 150_000_000, target=-200, ablation_names=AGENT_ABLATIONS
    ),
    "CliffWalking": create_solving_task(
        "real_env",
        "CliffWalking-v1",
        300_000,
        target=-17,
        ablation_names=["No exploration ties", "A fixed cap of 10,000 steps"],
    ),
    "Blackjack": create_scored_task("Blackjack-v1", 100_000, ["No racing"], episodes=3000),
    "LunarLander": create_scored_task(
        "LunarLander-v3", 350_000, ["No narrower biases", "No weight decay"]
    ),
    "InvertedDoublePendulum": create_scored_task(
        "InvertedDoublePendulum-v5", 230_000, ["No weight decay", "No episode cuts", "No warm-up"]
    ),
    "Hopper": create_scored_task("Hopper-v5", 300_000, ["Survival bonus left in"]),
}


def apply_ablation(base: Variant, settings: dict, patches: dict) -> Variant:
    variant = base.updated(**settings)
    if not patches:
        return variant

    def run_patched_trial(_, seed: int) -> Trial:
        with ExitStack() as stack:
            for name, value in patches.items():
                stack.enter_context(patch(f"neat_gym.{name}", value))
            trial, _ = variant.runner()(seed)
        return trial

    return replace(variant, trial=run_patched_trial, version=" ".join(patches))


def run_task(task: Task) -> dict[str, list[Trial]]:
    names = ["Default", *task.ablation_names]
    variants = {name: apply_ablation(task.variant, *ABLATIONS[name]) for name in names}
    return compare_variants(task.code_path, variants, task.seeds).trials


def format_row(name: str, trials_by_task: dict[str, dict[str, list[Trial]]]) -> list[str]:
    cells = []
    tasks_by_sign = {-1: [], 0: [], 1: []}
    for task_name, trials in trials_by_task.items():
        if name not in trials:
            cells.append("")
            continue
        by_score = TASKS[task_name].by_score
        cells.append(format_cell(trials[name], by_score))
        tasks_by_sign[compare_trials(trials[name], trials["Default"], by_score)].append(task_name)
    return [name, ", ".join(tasks_by_sign[-1]), ", ".join(tasks_by_sign[1]), *cells]


def format_cell(trials: list[Trial], by_score: bool) -> str:
    if by_score:
        return format_with_interval([trial.score for trial in trials])
    solved_count = sum(trial.solved for trial in trials)
    if 2 * solved_count <= len(trials):
        return f"{solved_count} solved"
    cost = format_with_interval([trial.timesteps or trial.evaluations for trial in trials])
    return cost if solved_count == len(trials) else f"{cost}; {solved_count} solved"


def main() -> None:
    trials_by_task = {name: run_task(task) for name, task in TASKS.items()}
    rows = [format_row(name, trials_by_task) for name in ABLATIONS]
    publish_section(
        "ablation",
        ["ufal.pybox2d", "mujoco"],
        "All runs are of evolution alone, with `critic=False`. "
        f"Medians with 95% bootstrap intervals, of {len(CHEAP_SEEDS)} seeds on XOR, MountainCar "
        f"and Pendulum, and {len(SEEDS)} on the others. An empty cell was not run.",
        "- XOR counts evaluations until solved, and gives up at 10 k.\n"
        "- MountainCar, Pendulum (at -200) and CliffWalking (at -17) count env steps until solved, "
        "and give up at 30 M, 150 M and 300 k.\n"
        "- The others give the score on new episodes: after 100 k steps of Blackjack, 350 k of "
        "LunarLander, 230 k of InvertedDoublePendulum and 300 k of Hopper.",
        '"Worse on" and "Better on" name the tasks where a rank test tells a variant from the '
        "default at the 5% level. Of this many tests, two or three may do so by chance.",
        format_table(["Variant", "Worse on", "Better on", *TASKS], rows),
    )


if __name__ == "__main__":
    main()
