"""The hybrid policies never, Baldwin, Lamarck and conditional, side by side."""

from dataclasses import replace
from tempfile import TemporaryDirectory

import gymnasium as gym
import numpy as np
from gymnasium.envs.box2d.lunar_lander import heuristic

from benchmarks.comparisons import (
    compare_variants,
    create_evolution_variant,
    load_recipe,
    train_classifier,
)
from benchmarks.reporting import publish_section
from neat_gym import Config, Population, record_demonstrations
from neat_gym.experiments import Recipe, Trial, Variant
from neat_gym.experiments.comparison import format_with_interval
from neat_gym.experiments.tables import format_si, format_table
from neat_gym.hybrid import FineTuneOptions

POLICIES = ("never", "baldwin", "lamarck", "conditional")
SPIRAL_SECONDS = 4
SPIRAL_SETTINGS = Config(
    initial_nodes=32,
    weight_scale=1,
    activations=("sine",),
    fine_tune_options=FineTuneOptions(300, 0.1, loss="cross_entropy"),
)
LANDER_TARGET = 200


def create_two_spirals() -> tuple[np.ndarray, np.ndarray]:
    """Return Lang and Witbrock's 194 points and their labels: three turns of each spiral."""
    angles = np.arange(97) * np.pi / 16
    radii = 6.5 * (104 - np.arange(97)) / 104
    spiral = np.c_[radii * np.sin(angles), radii * np.cos(angles)]
    return np.r_[spiral, -spiral], np.r_[np.ones(97), np.zeros(97)]


def run_spiral_trial(config: Config, seed: int) -> Trial:
    inputs, labels = create_two_spirals()

    def score_outputs(logits):
        margins = logits * (2 * labels - 1)
        return -np.logaddexp(0, -margins).mean(axis=1), (margins > 0).mean(axis=1)

    for max_seconds in (0.01, SPIRAL_SECONDS):  # The first run only loads the kernels.
        population = Population(2, 1, config, seed=seed, dataset=(inputs, labels), workers=1)
        trial = train_classifier(population, inputs, score_outputs, max_seconds=max_seconds)
    return trial


def compare_on_spirals() -> str:
    base = Variant(Recipe(config=SPIRAL_SETTINGS), trial=run_spiral_trial)
    variants = {name: base.updated(hybrid=name) for name in POLICIES}
    comparison = compare_variants("tuning", variants, range(100, 120))
    rows = [
        [
            name,
            comparison.format_success_rate(name),
            format_with_interval([trial.score for trial in trials]),
            format_with_interval([trial.seconds for trial in trials]),
        ]
        for name, trials in comparison.trials.items()
    ]
    return format_table(["Policy", "All points right", "Share right", "Seconds"], rows)


def compare_on_lander() -> str:
    env = gym.make("LunarLander-v3")
    demonstrations = record_demonstrations(
        "LunarLander-v3", lambda observation: heuristic(env, observation), 20
    )
    with TemporaryDirectory() as directory:
        path = f"{directory}/heuristic.npz"
        demonstrations.save(path)
        base = Variant(replace(load_recipe("lunar_lander_demonstrations"), demonstrations=path))
        steps = base.recipe.limits["timesteps"]
        variants = {
            f"never, {format_si(budget)} steps": create_evolution_variant("LunarLander-v3", budget)
            for budget in (steps, 350_000)
        }
        for name in POLICIES[1:]:
            variants[f"{name}, {format_si(steps)} steps"] = base.updated(hybrid=name)
        comparison = compare_variants("tuning", variants, range(100, 110))
    rows = [
        [
            name,
            format_with_interval([trial.score for trial in trials]),
            f"{sum(trial.score >= LANDER_TARGET for trial in trials)} of {len(trials)}",
            format_si(np.median([trial.timesteps for trial in trials])),
            format_si(np.median([trial.seconds for trial in trials])),
        ]
        for name, trials in comparison.trials.items()
    ]
    return format_table(["Policy", "Score", f"At {LANDER_TARGET}", "Steps used", "Seconds"], rows)


def main() -> None:
    publish_section(
        "hybrid",
        ["ufal.pybox2d"],
        "Figures are medians with 95% bootstrap intervals. Each run has one core, and seconds are "
        "that core's. "
        "An env's score is the champion's mean on new episodes. Conditional "
        "tunes the best fifth, and writes the weights back. Tuning's own speed is in "
        "[another table](speed.md#tuning-beside-pytorch).",
        "### Two spirals",
        f"20 seeds. A run gives up after {SPIRAL_SECONDS} s, and then counts as that. All four "
        "have the settings in `benchmarks/hybrid.py`, which start with a layer of sine nodes.",
        compare_on_spirals(),
        "### LunarLander-v3 with 20 demonstrations",
        "10 seeds, scored on 100 episodes. "
        "The demonstrations are from Gymnasium's heuristic, and their steps are not "
        "counted. Never is evolution alone; the others have "
        "`envs/lunar_lander_demonstrations.toml`.",
        compare_on_lander(),
    )


if __name__ == "__main__":
    main()
