"""Envs whose `render` returns a list of frames."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import RenderCollection
from PIL import Image
from toy_envs import ComparisonEnv

from neat_gym import NeatAgent
from neat_gym.page.replays import record_replay


class DrawnEnv(ComparisonEnv):
    metadata = {"render_modes": ["rgb_array", "ansi"], "render_fps": 5}  # noqa: RUF012

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def render(self):
        if self.render_mode == "ansi":
            return str(self.step_count)
        return np.full((6, 8, 3), 50 * self.step_count, np.uint8)


class NativeListEnv(DrawnEnv):
    metadata = {"render_modes": ["rgb_array_list"], "render_fps": 5}  # noqa: RUF012

    def render(self):
        return [np.zeros((6, 8, 3), np.uint8), super().render()]


@pytest.fixture(autouse=True)
def _register_env(monkeypatch):
    spec = gym.envs.registration.EnvSpec("Drawn-v0", DrawnEnv)
    monkeypatch.setitem(gym.registry, spec.id, spec)


def make_list_env(render_mode="rgb_array_list"):
    return gym.make("Drawn-v0", render_mode=render_mode)


AGENT_FACTORIES = {
    "id": lambda create: create("Drawn-v0", env_kwargs={"render_mode": "rgb_array_list"}),
    "instance": lambda create: create(make_list_env()),
    "ansi instance": lambda create: create(gym.Wrapper(make_list_env("ansi_list"))),
    "factory": lambda create: create(make_list_env),
    "fixed factory": lambda create: create(lambda: gym.Wrapper(make_list_env())),
    "no pop": lambda create: create(RenderCollection(DrawnEnv("rgb_array"), False, False)),
    "native": lambda create: create(NativeListEnv),
    "vector": lambda create: create(SyncVectorEnv([make_list_env] * 2)),
}


@pytest.mark.parametrize("form", AGENT_FACTORIES)
def test_video_and_report_have_a_frame_per_step(tmp_path, form):
    create_agent = partial(NeatAgent, seed=0, workers=1, population_size=4, critic=False)
    agent = AGENT_FACTORIES[form](create_agent).learn(generations=1)
    agent.replay(tmp_path / "replay.gif")
    with agent._run.env.open_runner() as runner:
        samples = record_replay(agent._run.policy, runner, 0)["samples"]
    assert len({sample["frame"] for sample in samples}) == 6
    with Image.open(tmp_path / "replay.gif") as image:
        assert (image.size, image.n_frames) == ((8, 6), 6)
        image.seek(5)
        assert image.convert("L").getpixel((0, 0)) == 250


@pytest.mark.parametrize("is_vector", [False, True])
def test_training_collects_no_frames_and_leaves_the_wrapper_working(is_vector):
    env = RenderCollection(DrawnEnv("rgb_array"), reset_clean=False)
    trained_env = SyncVectorEnv([lambda: env]) if is_vector else env
    NeatAgent(trained_env, seed=0, workers=1).learn(generations=2).evaluate(3)
    assert env.render() == []
    env.reset(seed=0)
    env.step(0)
    assert len(env.render()) == 2
