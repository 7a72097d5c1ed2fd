import dataclasses
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from toy_envs import ComparisonEnv
from typer.testing import CliRunner

from neat_gym import NeatAgent, NeatGymError, Population
from neat_gym.cli import app
from neat_gym.experiments import Comparison, Recipe, Trial, Variant, compare, grid
from neat_gym.experiments.comparison import compute_bootstrap_interval
from neat_gym.experiments.result_cache import read_results
from neat_gym.experiments.tables import format_table

BASE_VARIANTS = {
    "CartPole": Variant(Recipe("CartPole-v1", limits={"generations": 3, "target": None}))
}


@pytest.fixture
def in_process_jobs(monkeypatch):
    """For tests that are not about processes, which are slow to start."""
    monkeypatch.setattr(
        "neat_gym.experiments.result_cache._run_jobs",
        lambda jobs, _: ((job, run()) for job, run in jobs.items()),
    )


def test_a_population_directory_is_hashed_by_its_best_network(tmp_path):
    for seed in (0, 1):
        Population(4, 2, seed=seed, run_dir=tmp_path / str(seed)).learn(lambda _: 0, generations=1)
    first_digest, second_digest = (
        Recipe(start_from=(str(tmp_path / name),)).files_digest() for name in "01"
    )
    assert first_digest != second_digest


def test_the_learners_generations_add_no_evaluations():
    agent = NeatAgent(ComparisonEnv, seed=0, workers=1, population_size=6).learn(generations=1)
    history = [*agent.history, replace(agent.history[0], generation=2, learner=1.0)]
    assert (
        Trial.from_history(
            history, agent.champion, solved=False, score=0.0, seconds=0.0
        ).evaluations
        == 6
    )


@pytest.mark.slow
def test_runs_equal_an_agents_and_only_missing_or_changed_ones_are_repeated(
    tmp_path, in_process_jobs
):
    path = tmp_path / "runs.jsonl"
    variants = grid(BASE_VARIANTS, {"population_size": [6, 9]})
    first = compare(variants, 2, path)
    agent = NeatAgent("CartPole-v1", seed=1, population_size=9).learn(generations=3, target=None)
    trial = first.trials["population_size=9"][1]
    assert (trial.evaluations, trial.timesteps, trial.score) == (
        27,
        agent.num_timesteps,
        agent.evaluate().mean,
    )

    first_content = path.read_bytes()
    path.write_bytes(first_content[:-9])  # Killed in the middle of a line.
    variants["population_size=6"] = variants["population_size=6"].updated(episodes=1)
    second = compare(variants, 2, path)
    assert set(first_content.splitlines()[1:-1]) < set(path.read_bytes().splitlines())
    assert len(read_results(path)) in (5, 6)
    assert [trial.score for trial in second.trials["population_size=9"]] == [
        trial.score for trial in first.trials["population_size=9"]
    ]
    assert second.trials["population_size=6"] != first.trials["population_size=6"]


def test_a_wrong_variant_is_refused_before_any_run(tmp_path):
    with pytest.raises(NeatGymError, match="Did you mean"):
        compare(
            BASE_VARIANTS | {"typo": Variant(Recipe("Cartpole-v1"))}, 1, tmp_path / "runs.jsonl"
        )
    assert not list(tmp_path.iterdir())


def test_an_interval_covers_the_true_median_95_times_in_100():
    samples = np.random.default_rng(0).normal(size=(200, 30))
    assert np.mean(
        [low < 0 < high for _, low, high in map(compute_bootstrap_interval, samples)]
    ) == pytest.approx(0.95, abs=0.04)


def test_the_table_and_the_curves_summarise_the_trials():
    def create_trial(solved, end):
        return Trial(solved, 7.0, 40, end, 4, 0.008, 1, 5, 2.0, [(10, 0.0), (end, 7.0)])

    comparison = Comparison(
        {"_a$b": [create_trial(True, 20), create_trial(True, 50), create_trial(False, 100)]}
    )
    cells = comparison.table().splitlines()[2].strip("| ").split(" | ")
    assert cells == [
        "_a$b",
        "2 of 3: 66.7 (0 to 100)%",
        "7",
        "40",
        "50 (20 to 100)",
        "1",
        "5",
        "2",
        "2",
    ]
    ax = comparison.plot()
    x, y = ax.lines[0].get_data()
    assert y.tolist() == np.where(x >= 50, 7, 0).tolist()
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["_a$b"]


def test_a_name_cannot_break_out_of_its_cell():
    assert format_table(["a|b\n<i>"], []).splitlines()[0] == r"| a\|b \<i> |"


def test_variants_that_differ_only_in_a_function_never_share_runs():
    envs = [Variant(Recipe(), lambda n=name: gym.make(n)) for name in ("CartPole-v1", "Acrobot-v1")]
    assert envs[0].fingerprint != envs[1].fingerprint
    trials = {name: Variant(Recipe(), trial=lambda *_, n=name: n) for name in "ab"}
    assert trials["a"].fingerprint != trials["b"].fingerprint


def test_variants_that_differ_in_the_middle_of_a_long_array_never_share_runs():
    class PricedEnv(ComparisonEnv):
        def __init__(self, prices):
            self.prices = prices

    def create_variant(shock):
        prices = np.ones(3000)
        prices[1500] = shock
        return Variant(Recipe(env_kwargs={"prices": prices}), PricedEnv)

    assert (
        create_variant(1).fingerprint
        == create_variant(1).fingerprint
        != create_variant(2).fingerprint
    )


def test_an_edited_registration_never_shares_runs(monkeypatch):
    def compute_fingerprint(**arguments):
        monkeypatch.setitem(
            gym.registry,
            "Custom-v0",
            gym.envs.registration.EnvSpec("Custom-v0", ComparisonEnv, **arguments),
        )
        return Variant(Recipe("Custom-v0")).fingerprint

    edits = {}, {"max_episode_steps": 3}, {"max_episode_steps": 4}, {"reward_threshold": 1}
    assert len({compute_fingerprint(**edit) for edit in edits}) == 4


def test_a_class_attribute_that_was_set_here_holds_in_the_runs(tmp_path, monkeypatch):
    monkeypatch.setattr(ComparisonEnv, "length", 40)
    variants = {"long": Variant(Recipe(limits={"generations": 1}), ComparisonEnv)}
    assert compare(variants, 1, tmp_path / "runs.jsonl").trials["long"][0].score > 10


@pytest.mark.filterwarnings("ignore:The limit was reached inside")
def test_a_run_that_finishes_no_generation_counts_as_unsolved(tmp_path, in_process_jobs):
    slow = Variant(Recipe("Pendulum-v1", limits={"timesteps": 100, "target": 0}))
    slow = slow.updated(population_size=500)
    comparison = compare({"slow": slow}, 1, tmp_path / "runs.jsonl")
    comparison.save(tmp_path)
    assert "| slow | 0 of 1" in comparison.table()


MODULE_TEMPLATE = """
import pathlib, time
from toy_envs import ComparisonEnv

BONUS = {bonus}

def compute_bonus(action):
    return BONUS + {formula}

class Custom(ComparisonEnv):
    def __init__(self):
        self.creation_time = time.time_ns()
        self.table = pathlib.Path("table.txt").read_text()

    def compute_reward(self, action):
        return compute_bonus(action) + len({{"a", "b", "c"}})
"""


@pytest.mark.slow
def test_cached_runs_are_reused_by_a_new_process_until_the_envs_code_or_data_is_edited(tmp_path):
    def compute_fingerprint(bonus=0, formula="action", table="1"):
        (tmp_path / "custom.py").write_text(MODULE_TEMPLATE.format(bonus=bonus, formula=formula))
        (tmp_path / "table.txt").write_text(table)
        code = "import custom; from neat_gym.experiments import *; "
        code += "print(Variant(Recipe(), custom.Custom).fingerprint)"
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
        return subprocess.check_output(
            [sys.executable, "-B", "-c", code], cwd=tmp_path, env=environment
        )

    first = compute_fingerprint()
    assert compute_fingerprint() == first
    assert first not in (
        compute_fingerprint(bonus=1),
        compute_fingerprint(formula="-action"),
        compute_fingerprint(table="2"),
    )


def test_a_second_comparison_in_the_same_directory_keeps_the_rows_of_the_first(
    tmp_path, in_process_jobs
):
    for sizes, rate in ([6, 7], 0.1), ([7, 8], 0.2):
        variants = grid(BASE_VARIANTS, {"population_size": sizes}, add_link_rate=rate)
        compare(variants, 1, tmp_path / "runs.jsonl", workers=1).save(tmp_path)
    scores, _ = (tmp_path / "table.md").read_text().split("\n\n", maxsplit=1)
    rows = scores.splitlines()[2:]
    names = [
        re.sub(r", \w+", "", row.split("|")[1].strip().removeprefix("population_size="))
        for row in rows
    ]
    assert sorted(names) == ["6", "7", "7 (earlier)", "8"]


def test_common_settings_hold_in_every_cell_of_a_grid():
    common = {"add_link_rate": 0.1, "hybrid.top_k": 3, "fine_tune_options.steps": 2}
    choices = {
        "preset": ["paper"],
        "hybrid": ["conditional"],
        "fine_tune_options.learning_rate": [1],
    }
    (cell,) = (variant.recipe.config for variant in grid(BASE_VARIANTS, choices, **common).values())
    assert (cell.add_link_rate, cell.hybrid.top_k, cell.population_size) == (0.1, 3, 150)


@pytest.mark.figures
def test_a_grid_over_an_envs_argument_measures_any_column_and_keeps_the_champions(
    tmp_path, in_process_jobs
):
    arguments = "compare prisoners-dilemma --grid env_kwargs.turns=5,9 --measure turns --seeds 2"
    result = CliRunner().invoke(
        app, [*arguments.split(), "--generations", "2", "--out", str(tmp_path)]
    )
    assert re.search(r"turns=5 \| 5 \|.*\n\| turns=9 \| 9 \|", result.stdout)
    assert (tmp_path / "curves-turns.png").exists()
    champions = [NeatAgent.load(path) for path in (tmp_path / "runs.champions").iterdir()]
    assert sorted(agent.saved_champion().env.kwargs["turns"] for agent in champions) == [5, 5, 9, 9]


def create_comparison(has_target, **scores_by_name):
    trial = Trial(False, 0.0, 1, 10, 1, 0.1, 0, 1, 1.0, [], has_target=has_target)
    return Comparison(
        {
            name: [dataclasses.replace(trial, score=score) for score in scores]
            for name, scores in scores_by_name.items()
        }
    )


def test_differences_from_the_first_variant_are_tested():
    comparison = create_comparison(False, a=[1, 2, 3, 4], b=[5, 6, 7, 8], c=[1.5, 2.5, 3.5, None])
    assert comparison.test_difference("a", "b") == pytest.approx(2 / 70)
    text = comparison.format_differences()
    assert "| b | 4 (p = 0.029, significant) |" in text
    assert "| c | 0 (p = 1, not significant) |" in text


@pytest.mark.parametrize("has_target", [False, True])
def test_solved_runs_are_counted_only_with_a_target(has_target):
    assert ("0 of 2" in create_comparison(has_target, a=[1, 2]).table()) == has_target
