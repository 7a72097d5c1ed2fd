"""The champions in agents/, and the examples in envs/."""

import json
import re
import runpy
from pathlib import Path
from statistics import median

import pytest

from neat_gym import NeatAgent, NeatGymError, check_twin
from neat_gym.storage.recipe import read_recipe

AGENTS_DIRECTORY = Path(__file__).parents[1] / "agents"
ENVS_DIRECTORY = Path(__file__).parents[1] / "envs"
NEEDS_SIMULATOR = re.compile("lunar|inverted|swimmer|pusher|cheetah|hopper|walker|^ant|humanoid")
EPISODE_COUNT = 9


def list_champion_paths():
    return [
        pytest.param(
            path,
            id=path.stem,
            marks=[pytest.mark.extras] if NEEDS_SIMULATOR.search(path.stem) else [],
        )
        for path in sorted(AGENTS_DIRECTORY.glob("*.json"))
    ]


def load_example_env(champion_name):
    """Return the class in envs/ that the champion was trained on, or None if its env has an id."""
    path = ENVS_DIRECTORY / f"{champion_name.replace('-', '_')}.py"
    class_name = champion_name.title().replace("-", "")
    return runpy.run_path(str(path))[class_name] if path.exists() else None


@pytest.mark.parametrize("path", list_champion_paths())
def test_champion_reproduces_its_recorded_score(path):
    score = json.loads(path.read_text())["training"]["score"]
    table = (AGENTS_DIRECTORY / "README.md").read_text()
    assert f"`{path.name}` | {score['mean']:,.6g} |" in table

    agent = NeatAgent.load(path, load_example_env(path.stem), workers=1)
    returns = agent.evaluate(EPISODE_COUNT, score["seed"]).returns
    # Another processor rounds differently, and a chaotic episode may then end another way.
    assert median(returns) == pytest.approx(median(score["returns"][:EPISODE_COUNT]), rel=0.15)


@pytest.mark.parametrize("path", sorted(ENVS_DIRECTORY.glob("*.toml")), ids=lambda path: path.stem)
def test_recipe_is_valid(path):
    assert f'env = "{read_recipe(path).env}"' in path.read_text()


def test_example_twin_matches_its_env_and_a_wrong_twin_is_detected():
    boat_class = runpy.run_path(str(ENVS_DIRECTORY / "boat.py"))["FastBoat"]
    check_twin(boat_class)
    agent = NeatAgent(boat_class, seed=0, workers=1, max_episode_steps=200)
    untrained_score = agent.evaluate(20).mean
    assert agent.learn(generations=40).evaluate(20).mean > untrained_score / 3

    class PenalisedBoat(boat_class):
        compiled_twin = boat_class.compiled_twin

        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward - 0.01, *rest

    with pytest.raises(NeatGymError, match="its reward was"):
        check_twin(PenalisedBoat)
