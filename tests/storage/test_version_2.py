"""Files that release 0.2.0 wrote. Every later release must open them, so never regenerate them."""

import json
import shutil
from pathlib import Path

import pytest
import released_envs
from stored_files import (
    CHECKPOINT_FILE,
    find_current_values,
    flatten_values,
    is_td3_state,
    read_raw_checkpoint,
)

from neat_gym import Archive, NeatAgent, Network, Population
from neat_gym.hybrid.critic.budget_allocation import BudgetAllocator
from neat_gym.storage.checkpoint import load_checkpoint, save_checkpoint
from neat_gym.training.checkpoint import Checkpoint

FILES = Path(__file__).with_name("version_2")
ENVS = {
    "network_critic": None,
    "table_critic": None,
    "filter_critic": released_envs.CodeGridEnv,
    "colour_image": released_envs.ColourImageEnv,
    "novelty": None,
    "map_elites": None,
    "compiled_env": released_envs.DriftEnv,
    "mixture": released_envs.RockPaperScissors,
    "roles": released_envs.PursuitGame,
    "inferred_team": released_envs.CorrelatedRewardGame,
    "connect_four": None,
    "invaders": None,
}
"""By run directory, the env to pass, or None if the files name it by id."""
MIGRATED_KEYS = {".settings.teams", ".settings.racing"}


def count_generations(run_name):
    return len((FILES / run_name / "history.csv").read_text().splitlines()) - 1


def compute_xor_fitness(network):
    outputs = network.activate([[0, 0], [0, 1], [1, 0], [1, 1]])
    return -((outputs[:, 0] - [0, 1, 1, 0]) ** 2).sum()


@pytest.mark.parametrize("run_name", ENVS)
def test_champion_reproduces_its_recorded_returns(run_name):
    score = json.loads((FILES / run_name / "champion.json").read_text())["training"]["score"]
    agent = NeatAgent.load(FILES / run_name, ENVS[run_name], workers=1)
    assert agent.evaluate(5, score["seed"]).returns == pytest.approx(score["returns"], rel=0.02)


@pytest.mark.parametrize("run_name", ENVS)
def test_checkpoint_keeps_every_value_when_saved_again(run_name, tmp_path):
    old_file = FILES / run_name / CHECKPOINT_FILE
    save_checkpoint(tmp_path / CHECKPOINT_FILE, load_checkpoint(old_file, Checkpoint))
    old_values = flatten_values(read_raw_checkpoint(old_file))
    new_values = flatten_values(read_raw_checkpoint(tmp_path / CHECKPOINT_FILE))
    for path in old_values.keys() - MIGRATED_KEYS:
        expected = old_values[path]
        actual = find_current_values(new_values, path)
        is_filled_in = expected == "None" and path.endswith((".mates", ".pedigree"))
        is_now_float = isinstance(expected, str) and f"{expected}.0" in actual
        assert expected in actual or is_filled_in or is_now_float or is_td3_state(path), path


@pytest.mark.slow
@pytest.mark.parametrize("run_name", ENVS)
def test_checkpoint_resumes(run_name, tmp_path):
    run_directory = shutil.copytree(FILES / run_name, tmp_path / "run")
    agent = NeatAgent.resume(run_directory, ENVS[run_name], workers=1)
    assert agent.champion.links == NeatAgent.load(FILES / run_name).champion.links
    history = agent.learn(generations=1, target=None).history
    assert [row.generation for row in history] == list(range(1, count_generations(run_name) + 2))


@pytest.mark.slow
@pytest.mark.parametrize("run_name", ["network_critic", "filter_critic"])
def test_the_learner_trains_on_the_stored_replay_buffer(run_name, tmp_path, monkeypatch):
    def read_components(run_directory):
        return load_checkpoint(run_directory / CHECKPOINT_FILE, Checkpoint).state.components

    monkeypatch.setattr(BudgetAllocator, "should_train_learner", lambda *_: True)
    monkeypatch.setattr("neat_gym.hybrid.critic.collection.MIN_GENERATION_STEPS", 1)
    run_directory = shutil.copytree(FILES / run_name, tmp_path / "run")
    stored = read_components(run_directory)["replay_buffer"].storage
    agent = NeatAgent.resume(run_directory, ENVS[run_name], workers=1)
    assert agent.learn(generations=1, target=None).history[-1].learner is not None
    state = read_components(run_directory)["soft_actor_critic"]
    assert state.trained_row_count == stored.total_count
    assert state.update_count > 0


@pytest.mark.parametrize("run_name", ENVS)
def test_recipe_has_the_settings_of_the_champion(run_name):
    agent = NeatAgent.from_recipe(FILES / run_name / "config.toml", ENVS[run_name])
    saved_config = NeatAgent.load(FILES / run_name).config
    assert agent.config == saved_config.updated(teams="auto", racing=agent.config.racing)


def test_elites_reproduce_their_fitness():
    archive = Archive.load(FILES / "map_elites")
    assert archive.shape == (4, 4, 4)
    for elite in archive.values():
        score = NeatAgent.load(elite, workers=1).evaluate(1, archive.seed)
        assert score.mean == pytest.approx(elite.fitness, rel=0.02)


def test_population_resumes(tmp_path):
    population = Population.resume(shutil.copytree(FILES / "population", tmp_path / "run"))
    best_fitness = compute_xor_fitness(Network.load(FILES / "population"))
    assert population.best_fitness == pytest.approx(best_fitness)
    assert population.learn(compute_xor_fitness, generations=2).generation == 7


def test_population_resumes_with_its_archive(tmp_path):
    source_directory = FILES / "population_map_elites"
    population = Population.resume(shutil.copytree(source_directory, tmp_path / "run"))
    assert list(population.archive) == list(Archive.load(source_directory))
    for elite in population.archive.values():
        assert compute_xor_fitness(elite.network) == pytest.approx(elite.fitness)
