"""Box2D and MuJoCo envs, which a pickle does not copy faithfully."""

import gymnasium as gym
import numpy as np
import pytest

from neat_gym import NeatAgent
from neat_gym.envs.source.source import EnvSource
from neat_gym.experiments import Recipe, Variant, compare

pytestmark = pytest.mark.extras
ENV_IDS = ["LunarLander-v3", "BipedalWalker-v3", "Hopper-v5"]


def create_low_gravity_lander():
    env = gym.make("LunarLander-v3")
    env.unwrapped.gravity = -1.0
    return env


def create_low_gravity_hopper():
    env = gym.make("Hopper-v5")
    env.unwrapped.model.opt.gravity[2] = -1.0
    return env


@pytest.mark.usefixtures("eager_workers")
@pytest.mark.parametrize("create_env", [create_low_gravity_lander, create_low_gravity_hopper])
def test_changed_attribute_is_never_dropped(create_env):
    env = create_env()
    instance_agent = NeatAgent(env, seed=0, workers=2)
    factory_agent = NeatAgent(create_env, seed=0, workers=2)
    unchanged_agent = NeatAgent(env.spec.id, seed=0, workers=1)
    assert "a factory would use all cores" in instance_agent.rollout
    assert "2 workers" in factory_agent.rollout
    assert instance_agent.evaluate(3) == factory_agent.evaluate(3) != unchanged_agent.evaluate(3)


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_unchanged_instance_keeps_its_id(env_id):
    env = gym.make(env_id)
    env.reset(seed=1)
    env.step(env.action_space.sample())
    assert EnvSource.from_env(env).name.id == env_id


@pytest.mark.parametrize("env_id", ENV_IDS)
def test_episode_does_not_depend_on_earlier_episodes(env_id):
    settings = {"seed": 1, "workers": 1, "max_episode_steps": 300}
    agent = NeatAgent(env_id, **settings)
    expected = agent.evaluate(3, seed=10).returns
    agent.evaluate(3, seed=20)
    assert agent.evaluate(3, seed=10).returns == expected
    assert NeatAgent(env_id, **settings).evaluate(3, seed=10).returns == expected


@pytest.mark.usefixtures("eager_workers")
def test_workers_give_the_same_run_on_box2d():
    local_agent = NeatAgent("LunarLander-v3", seed=0, workers=1).learn(generations=3)
    parallel_agent = NeatAgent("LunarLander-v3", seed=0, workers=2).learn(generations=3)
    assert parallel_agent.history == local_agent.history


def test_inverted_pendulum_is_learned_in_few_steps():
    agent = NeatAgent("InvertedPendulum-v5", seed=0).learn(150_000, target=None)
    assert np.median(agent.evaluate(5).returns) == 1000


def test_comparison_runs_on_box2d(tmp_path):
    variants = {
        "lander": Variant(Recipe("LunarLander-v3", limits={"generations": 1}), test_episodes=1)
    }
    assert compare(variants, 1, tmp_path / "runs.jsonl").trials["lander"][0].generations == 1
