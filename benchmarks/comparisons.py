"""The tasks on which several benchmarks compare settings, and the test that ranks them."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from scipy.stats import mannwhitneyu

from benchmarks.reporting import ROOT_DIRECTORY
from benchmarks.stored_runs import delete_outdated_runs, get_current_runs_path
from neat_gym import Config, Population
from neat_gym.experiments import Comparison, Recipe, Trial, Variant, compare, read_recipe

XOR_INPUTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
XOR_TARGETS = np.array([0, 1, 1, 0])
SIGNIFICANCE_LEVEL = 0.05


def compare_variants(
    code_path: str, variants: Mapping[str, Variant], seeds: Sequence[int]
) -> Comparison:
    """Run `compare`, reusing the stored runs that are valid for `code_path`."""
    comparison = compare(variants, seeds, get_current_runs_path("comparisons", code_path))
    delete_outdated_runs("comparisons", code_path)
    return comparison


def load_recipe(name: str) -> Recipe:
    """Return the recipe `envs/NAME.toml`."""
    return read_recipe(ROOT_DIRECTORY / "envs" / f"{name}.toml")


def create_evolution_variant(
    env_id: str, timesteps: int, target: float | str | None = None, test_episodes: int = 100
) -> Variant:
    """Return the variant that trains without the critic, for at most `timesteps`."""
    limits = {"timesteps": timesteps, "target": target}
    recipe = Recipe(env_id, config=Config(critic=False), limits=limits)
    return Variant(recipe, test_episodes=test_episodes)


def train_classifier(
    population: Population,
    inputs: np.ndarray,
    score_outputs: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]],
    *,
    max_evaluations: float = np.inf,
    max_seconds: float = np.inf,
) -> Trial:
    """Evolve until a network classifies all `inputs` correctly, or a limit is reached.

    `score_outputs` maps outputs (networks, samples) to each network's fitness and accuracy.
    """
    best_accuracy = 0.0
    evaluation_count = 0
    start_time = time.process_time()

    def score_networks(networks):
        nonlocal best_accuracy
        fitness, accuracies = score_outputs(networks.activate(inputs)[:, :, 0])
        best_accuracy = max(best_accuracy, accuracies.max())
        return fitness

    while True:
        evaluation_count += len(population)
        population.step(score_networks)
        seconds = time.process_time() - start_time
        is_solved = bool(best_accuracy == 1)
        if is_solved or evaluation_count >= max_evaluations or seconds >= max_seconds:
            return Trial.from_history(
                population.history,
                population.best,
                solved=is_solved,
                score=best_accuracy,
                seconds=seconds,
            )


def create_xor_variant(max_evaluations: int, preset: str = "default") -> Variant:
    def score_outputs(outputs):
        errors = abs(outputs - XOR_TARGETS).sum(axis=1)
        accuracies = ((outputs > 0.5) == XOR_TARGETS).mean(axis=1)
        return np.maximum(0, 4 - errors) ** 2, accuracies

    def run_trial(config: Config, seed: int) -> Trial:
        for limit in (300, max_evaluations):  # The first run only loads the kernels.
            population = Population(2, 1, config, seed=seed)
            trial = train_classifier(population, XOR_INPUTS, score_outputs, max_evaluations=limit)
        return trial

    recipe = Recipe(config=Config(preset=preset))
    return Variant(recipe, evaluations=max_evaluations, trial=run_trial)


def create_pole_variant(recipe_name: str, max_evaluations: int, preset: str = "default") -> Variant:
    recipe = load_recipe(f"{recipe_name}_paper" if preset == "paper" else recipe_name)
    return Variant(recipe, evaluations=max_evaluations, test_episodes=0)


PAPER_TASKS = {
    "XOR": partial(create_xor_variant, 30_000),
    "Double pole": partial(create_pole_variant, "double_pole", 20_000),
    "Double pole, no velocities": partial(
        create_pole_variant, "double_pole_no_velocities", 300_000
    ),
}
"""For each task of the 2002 paper, a function from a preset's name to its variant."""


def compare_samples(values: Sequence[float], baseline_values: Sequence[float]) -> int:
    """Return 1 or -1 if a Mann-Whitney U test finds `values` higher or lower, and else 0."""
    test = mannwhitneyu(values, baseline_values)
    if not test.pvalue < SIGNIFICANCE_LEVEL:
        return 0
    return 1 if test.statistic > len(values) * len(baseline_values) / 2 else -1


def compare_trials(
    trials: Sequence[Trial], baseline_trials: Sequence[Trial], by_score: bool
) -> int:
    """Return `compare_samples` of the scores, or else of the negated costs of solving the task."""

    def get_value(trial: Trial) -> float:
        if by_score:
            return trial.score
        return -(trial.timesteps or trial.evaluations) if trial.solved else -np.inf

    return compare_samples([*map(get_value, trials)], [*map(get_value, baseline_trials)])
