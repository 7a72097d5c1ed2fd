"""Files from before the stored fields were renamed. They must always open; never rewrite them."""

import json
import shutil
from copy import deepcopy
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

from neat_gym import NeatAgent, Population
from neat_gym.storage.checkpoint import load_checkpoint, save_checkpoint
from neat_gym.storage.migrations.version_4 import migrate_checkpoint
from neat_gym.training.checkpoint import Checkpoint

FILES = Path(__file__).with_name("version_3")
ENVS = {"interrupted": None, "mixture": released_envs.RockPaperScissors}
"""By run directory, the env to pass, or None if the files name it by id."""


@pytest.mark.parametrize("run_name", ENVS)
def test_champion_reproduces_its_recorded_returns(run_name):
    score = json.loads((FILES / run_name / "champion.json").read_text())["training"]["score"]
    agent = NeatAgent.load(FILES / run_name, ENVS[run_name], workers=1)
    assert agent.evaluate(5, score["seed"]).returns == pytest.approx(score["returns"], rel=0.02)


@pytest.mark.parametrize("run_name", ENVS)
def test_checkpoint_keeps_every_value_when_saved_again(run_name, tmp_path):
    old_file = FILES / run_name / CHECKPOINT_FILE
    save_checkpoint(tmp_path / CHECKPOINT_FILE, load_checkpoint(old_file, Checkpoint))
    new_values = flatten_values(read_raw_checkpoint(tmp_path / CHECKPOINT_FILE))
    for path, expected in flatten_values(read_raw_checkpoint(old_file)).items():
        is_filled_in = expected == "None" and path.endswith(".mates")
        is_kept = expected in find_current_values(new_values, path)
        assert is_kept or is_filled_in or is_td3_state(path), path


@pytest.mark.parametrize("run_name", ENVS)
def test_checkpoint_resumes(run_name, tmp_path):
    run_directory = shutil.copytree(FILES / run_name, tmp_path / "run")
    agent = NeatAgent.resume(run_directory, ENVS[run_name], workers=1)
    generation = agent.generation
    assert agent.learn(generations=1, target=None).generation == generation + 1


def test_population_resumes_with_its_genealogy(tmp_path):
    population = Population.resume(shutil.copytree(FILES / "population", tmp_path / "run"))
    old_ids = {individual.id for individual in population.census}
    population.learn(lambda _: 0, generations=1)
    assert population.generation == 6
    assert population.census[-1].parents[0] in old_ids


def test_policy_inside_a_users_component_is_migrated():
    content = read_raw_checkpoint(FILES / "interrupted" / CHECKPOINT_FILE)
    components = content["state"]["components"]
    components["teachers"] = {"policies": [deepcopy(content["first_policy"])], "codec": "utf-8"}
    migrate_checkpoint(content)
    assert components["teachers"] == {"policies": [content["initial_policy"]], "codec": "utf-8"}
