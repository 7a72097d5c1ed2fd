"""Files that release 0.1.0 wrote. Every later release must open them, so never regenerate them."""

import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest
from stored_files import CHECKPOINT_FILE, find_current_values, flatten_values, read_raw_checkpoint

from neat_gym import NeatAgent
from neat_gym.experiments import Trial
from neat_gym.experiments.result_cache import read_results
from neat_gym.storage.checkpoint import load_checkpoint, save_checkpoint
from neat_gym.storage.demonstrations import Demonstrations
from neat_gym.storage.recipe import read_recipe
from neat_gym.training.checkpoint import Checkpoint

FILES = Path(__file__).with_name("version_1")
RUN_NAMES = sorted(path.name for path in FILES.iterdir() if path.is_dir())
MOVED_PATHS = {
    r"offspring\.broods": "offspring.groups",
    r"title\.(selection|exam)_steps": r"steps.\1",
    r"title": "incumbent",
    r"experience\.steps": "steps.training",
    r"experience\.(normaliser|episode_length|full_episodes)": r"components.env_statistics.\1",
    r"experience\.effort\.episodes": "components.episode_count.episodes",
    r"experience\.effort\.cut": "components.cut.steps",
    r"experience\.effort": "components.cut",
    r"experience\.survival_bonus": "components.survival_bonus.per_step",
    r"experience\.hall_of_fame": "components.hall_of_fame.genomes",
    r"experience\.lesson": "components.tuning_data",
}
"""Where the fields of version 1 are in version 2."""


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_champion_reproduces_its_recorded_returns(run_name):
    score = json.loads((FILES / run_name / "champion.json").read_text())["training"]["score"]
    returns = NeatAgent.load(FILES / run_name, workers=1).evaluate(5, score["seed"]).returns
    assert returns == pytest.approx(score["returns"], rel=0.02)


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_checkpoint_keeps_every_value_when_saved_again(run_name, tmp_path):
    old_file = FILES / run_name / CHECKPOINT_FILE
    save_checkpoint(tmp_path / CHECKPOINT_FILE, load_checkpoint(old_file, Checkpoint))
    old_values = flatten_values(read_raw_checkpoint(old_file))
    new_values = flatten_values(read_raw_checkpoint(tmp_path / CHECKPOINT_FILE))
    del old_values[".state.experience.cuts_loops"]  # Its feature no longer exists.
    for path, expected in old_values.items():
        for pattern, replacement in MOVED_PATHS.items():
            path = re.sub(pattern, replacement, path)
        assert expected in (find_current_values(new_values, path) or ["None"]), path


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_checkpoint_resumes(run_name, tmp_path):
    agent = NeatAgent.resume(shutil.copytree(FILES / run_name, tmp_path / "run"), workers=1)
    loaded = NeatAgent.load(FILES / run_name)
    assert agent.champion.links == loaded.champion.links
    # A recurrent run continues without time constants, and a loaded champion starts a new one.
    assert agent.config.updated(time_constants="auto") == loaded.config
    generation_count = len((FILES / run_name / "history.csv").read_text().splitlines()) - 1
    history = agent.learn(generations=2, target=None).history
    assert [row.generation for row in history] == list(range(1, generation_count + 3))
    assert (history[-1].untuned is not None) == (run_name in ("hybrid", "rewards"))


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_recipe_has_the_settings_of_the_champion(run_name):
    config = NeatAgent.from_recipe(FILES / run_name / "config.toml").config
    saved_config = NeatAgent.load(FILES / run_name).config
    expected = saved_config.updated(opponents="auto", critic="auto", teams="auto")
    assert config.updated(opponents="auto") == expected


def test_recipe_keeps_its_values():
    recipe = read_recipe(FILES / "recurrent" / "config.toml")
    assert (recipe.env, recipe.seed, recipe.limits["generations"]) == ("Pendulum-v1", 0, 12)
    assert (recipe.config.recurrent, recipe.config.population_size) == (True, 12)


def test_demonstrations_keep_their_values():
    recipe = read_recipe(FILES / "hybrid" / "config.toml")
    demonstrations = Demonstrations.load(recipe.demonstrations)
    expected_actions = -demonstrations.observations[:, 2:].clip(-2, 2)
    assert demonstrations.actions.tolist() == expected_actions.tolist()
    assert demonstrations.episode_starts.tolist() == [True] + [False] * 19


def test_cached_trial_keeps_its_score():
    (trial,) = read_results(FILES / "runs.jsonl").values()
    assert msgspec.convert(trial, Trial).score == 500
