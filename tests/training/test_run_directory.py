"""An agent's run directory: resuming, saving during a run, and refusing invalid files."""

import csv

import numpy as np
import pytest
from toy_envs import ComparisonEnv, StepCounter

from neat_gym import Config, NeatAgent, NeatGymError
from neat_gym.hybrid import FineTuneOptions
from neat_gym.storage.checkpoint import load_checkpoint, save_checkpoint
from neat_gym.storage.recipe import Recipe, encode_recipe, read_recipe
from neat_gym.training.callbacks.base import PeriodicTask
from neat_gym.training.checkpoint import Checkpoint


def read_history_rows(directory):
    with (directory / "history.csv").open() as file:
        return list(csv.DictReader(file))


TUNING_SETTINGS = {"fine_tune_options": FineTuneOptions(5, 0.01, batch_size=16)}
DEMONSTRATIONS = np.random.default_rng(0).normal(size=(50, 3)), np.zeros((50, 1))


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Pendulum-v1", {"stagnation": 3}),
        ("Pendulum-v1", {"preset": "paper"}),
        ("Pendulum-v1", {"recurrent": True, "compiled": False}),
        ("Pendulum-v1", {"structure": "conglomerate", "offer_old_genes": True, "recurrent": True}),
        ("Pendulum-v1", {"hybrid": "lamarck", "population_size": 8, **TUNING_SETTINGS}),
        (
            "Pendulum-v1",
            {"hybrid": "conditional", "demonstrations": DEMONSTRATIONS, **TUNING_SETTINGS},
        ),
        ("CliffWalking-v1", {"population_size": 4, "max_episode_steps": 40}),
        ("neat_gym/TicTacToe-v0", {"selfplay": True, "episodes": 8, "structure": "conglomerate"}),
        (
            "neat_gym/PrisonersDilemma-v0",
            {"selfplay": True, "env_kwargs": {"turns": 9, "noise": 0.1}},
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else " ".join(value),
)
def test_resumed_run_equals_an_uninterrupted_run(tmp_path, env, settings):
    def create_agent(**arguments):
        return NeatAgent(
            env, seed=2, workers=1, **{"max_episode_steps": 20} | settings, **arguments
        )

    first_count, second_count = (18, 12) if "stagnation" in settings else (8, 6)
    uninterrupted = create_agent().learn(generations=first_count + second_count)
    create_agent(run_dir=tmp_path).learn(generations=first_count)
    resumed = NeatAgent.resume(tmp_path, workers=1).learn(generations=second_count)
    assert resumed.history == uninterrupted.history
    assert (
        resumed.champion.links
        == uninterrupted.champion.links
        == NeatAgent.load(tmp_path).champion.links
    )
    assert [float(row["best"]) for row in read_history_rows(tmp_path)] == [
        row.best for row in uninterrupted.history
    ]


@pytest.mark.figures
def test_directory_is_refreshed_during_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(PeriodicTask, "run_if_due", lambda task: task.callback())
    snapshots = []

    def take_snapshot(agent):
        files = [(tmp_path / name).read_bytes() for name in ("fitness.png", "species.png")]
        snapshots.append(
            (len(read_history_rows(tmp_path)), NeatAgent.resume(tmp_path).generation, *files)
        )

    NeatAgent("Pendulum-v1", seed=0, workers=1, run_dir=tmp_path).learn(
        generations=2, callback=take_snapshot
    )
    assert [row[:2] for row in snapshots] == [(1, 1), (2, 2)]
    assert all(before != after for before, after in zip(*snapshots, strict=True))


def test_used_directory_is_refused_before_the_first_episode(tmp_path):
    env = StepCounter(ComparisonEnv())
    second = NeatAgent(env, run_dir=tmp_path)
    NeatAgent(ComparisonEnv, workers=1, run_dir=tmp_path).learn(generations=1)
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    with pytest.raises(NeatGymError, match="already holds a run"):
        NeatAgent(env, run_dir=tmp_path)
    with pytest.raises(NeatGymError, match="already holds a run"):
        second.learn(generations=1)
    with pytest.raises(NeatGymError, match="Cannot write"):
        NeatAgent(env, run_dir=tmp_path / "history.csv" / "run").learn(generations=1)
    assert env.steps == 0
    assert before == {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}


def test_failing_callback_does_not_lose_the_run(tmp_path):
    with pytest.raises(ZeroDivisionError):
        NeatAgent(ComparisonEnv, workers=1, run_dir=tmp_path).learn(
            callback=lambda agent: 1 / (3 - agent.generation)
        )
    assert NeatAgent.resume(tmp_path, ComparisonEnv).generation == 3


def test_resume_refuses_what_would_change_the_run_and_a_damaged_checkpoint(tmp_path):
    NeatAgent(ComparisonEnv, workers=1, run_dir=tmp_path).learn(generations=1)
    assert NeatAgent.resume(tmp_path, patience=9, recurrent=False).config.patience == 9
    with pytest.raises(NeatGymError, match="population_size cannot change"):
        NeatAgent.resume(tmp_path, population_size=9)
    NeatAgent("Pendulum-v1", run_dir=tmp_path / "b").learn(generations=1)
    with pytest.raises(NeatGymError, match="env cannot change"):
        NeatAgent.resume(tmp_path / "b", env_kwargs={"g": 1})
    path = tmp_path / "checkpoint.msgpack"
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(NeatGymError, match="damaged"):
        NeatAgent.resume(tmp_path)


def test_checkpoint_whose_indices_are_wrong_never_reaches_a_kernel(tmp_path):
    NeatAgent(ComparisonEnv, workers=1, run_dir=tmp_path).learn(generations=1)
    checkpoint = load_checkpoint(tmp_path / "checkpoint.msgpack", Checkpoint)
    checkpoint.state.generation.species[0].representative.genes["source"][-1] = 10**6
    save_checkpoint(tmp_path / "checkpoint.msgpack", checkpoint)
    with pytest.raises(NeatGymError, match="does not exist"):
        NeatAgent.resume(tmp_path)


def test_checkpoint_without_a_step_count_is_refused(tmp_path):
    NeatAgent(ComparisonEnv, workers=1, run_dir=tmp_path).learn(generations=1)
    checkpoint = load_checkpoint(tmp_path / "checkpoint.msgpack", Checkpoint)
    del checkpoint.state.steps["selection"]
    save_checkpoint(tmp_path / "checkpoint.msgpack", checkpoint)
    with pytest.raises(NeatGymError, match="step counts"):
        NeatAgent.resume(tmp_path)


@pytest.mark.parametrize("kwargs", [{}, {"desc": ['S"\n', "FG"]}, {"map_name": None}])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_recipe_survives_a_round_trip(tmp_path, kwargs, encoding):
    limits = {"generations": 5, "target": None}
    recipe = Recipe(
        "FrozenLake-v1", kwargs, seed=3, limits=limits, config=Config(preset="paper", episodes=2)
    )
    text = encode_recipe(recipe).decode()
    (tmp_path / "recipe.toml").write_text(text, encoding=encoding, newline="\r\n")
    assert read_recipe(tmp_path / "recipe.toml") == recipe


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("env = CartPole-v1", "line 1"),
        ('env = "this:CartPole-v1"', "may not import"),
        ("populaton_size = 3", "Did you mean 'population_size'"),
        ("generation = 3", "Did you mean 'generations'"),
        ("env_kwargs = 3", "a table"),
        ("format_version = 7", "Upgrade"),
    ],
)
def test_invalid_recipe_error_names_the_cause(tmp_path, text, cause):
    (tmp_path / "recipe.toml").write_text(text)
    with pytest.raises(NeatGymError, match=cause):
        read_recipe(tmp_path / "recipe.toml")


@pytest.mark.slow
def test_stalled_run_that_is_resumed_with_more_patience_keeps_its_target(tmp_path):
    agent = NeatAgent(
        ComparisonEnv, seed=0, workers=1, patience=1, critic=False, run_dir=tmp_path
    ).learn(target=4.7)
    assert agent.stop_reason == "stalled"
    assert (
        NeatAgent.resume(tmp_path, ComparisonEnv, workers=1, patience=500).learn().stop_reason
        == "solved"
    )
