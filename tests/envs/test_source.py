"""Creating an env from an id, a factory or an instance, and naming it in files."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from toy_envs import ComparisonEnv

from neat_gym import NeatAgent, NeatGymError
from neat_gym.envs.source.source import EnvName, EnvSource


@pytest.mark.parametrize(
    ("env_id", "expected_hint"),
    [
        ("Taxi-v3", "Use 'Taxi-v4'"),
        ("LunarLander-v2", "Use 'LunarLander-v3'"),
        ("Hopper-v3", "Use 'Hopper-v5'"),
        ("cartpole-v1", "Did you mean 'CartPole-v1'"),
        ("Unregistered-v0", "--import MODULE"),
        ("envs/snake.py:Snake", "put --env before it"),
        ("not an id", "No env has that id"),
        ("no_such_module:Custom-v0", "no_such_module"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*out of date")
def test_error_for_an_invalid_id_suggests_a_fix(env_id, expected_hint):
    with pytest.raises(NeatGymError, match=expected_hint):
        NeatAgent(env_id)


@pytest.mark.parametrize(
    ("env_id", "package"),
    [("LunarLander-v3", "ufal.pybox2d"), ("Ant-v5", r'"gymnasium\[mujoco\]"')],
)
def test_error_for_a_missing_simulator_has_the_install_command(monkeypatch, env_id, package):
    def raise_missing_dependency(name):
        raise gym.error.DependencyNotInstalled(name)

    monkeypatch.setattr(gym.envs.registration, "load_env_creator", raise_missing_dependency)
    with pytest.raises(NeatGymError, match=f"pip install {package}$"):
        NeatAgent(env_id)


@pytest.mark.parametrize(
    ("env", "kwargs", "expected_message"),
    [
        ("CartPole-v1", {"wind": 3}, "refused the arguments"),
        (ComparisonEnv(), {"wind": 3}, "env id"),
        ("FrozenLake-v1", {"map_name": "5x5"}, "refused the arguments"),
        (gym.Env, None, "observation_space"),
        (42, None, "must be an id"),
        (lambda: None, None, "must be an id"),
    ],
)
def test_invalid_env_or_arguments_are_rejected(env, kwargs, expected_message):
    with pytest.raises(NeatGymError, match=expected_message):
        NeatAgent(env, env_kwargs=kwargs)


def test_instance_is_named_by_the_arguments_that_reproduce_it():
    env = gym.make("FrozenLake-v1", is_slippery=False, max_episode_steps=9, render_mode="ansi")
    arguments = {"is_slippery": False, "max_episode_steps": 9}
    assert EnvSource.from_env(env).name == EnvName("FrozenLake-v1", "FrozenLake-v1", arguments)


def test_module_prefix_is_removed_from_the_id():
    assert EnvSource.from_env("gymnasium.envs:CartPole-v1").name.id == "CartPole-v1"


def test_env_that_no_id_reproduces_has_no_id():
    changed_env = gym.make("Pendulum-v1")
    changed_env.unwrapped.m = 2.0
    wrapped_env = gym.wrappers.ClipAction(gym.make("Pendulum-v1"))
    for env in (changed_env, wrapped_env, ComparisonEnv()):
        assert EnvSource.from_env(env).name.id is None
    assert EnvSource.from_env(changed_env).factory().unwrapped.m == 2.0
    assert EnvSource.from_env("Pendulum-v1", {"g": 1j}).name.id is None


@pytest.mark.parametrize("is_registered", [True, False])
@pytest.mark.parametrize("value", [np.float64(2.5), (3, [4, (5,)]), None])
def test_arguments_round_trip_through_files(value, is_registered, tmp_path, monkeypatch):
    received_values = []

    class ArgumentEnv(ComparisonEnv):
        def __init__(self, value):
            received_values.append(value)

    monkeypatch.setitem(gym.registry, "Argument-v0", EnvSpec("Argument-v0", ArgumentEnv))
    env = "Argument-v0" if is_registered else ArgumentEnv
    reload_env = None if is_registered else ArgumentEnv
    agent = NeatAgent(
        env, env_kwargs={"value": value}, workers=1, population_size=4, run_dir=tmp_path
    )
    agent.learn(generations=1)
    NeatAgent.resume(tmp_path, reload_env, workers=1).learn(generations=1)
    NeatAgent.load(tmp_path, reload_env).evaluate(1)
    with pytest.raises(NeatGymError, match="env cannot change"):
        NeatAgent.resume(tmp_path, reload_env, env_kwargs={"value": 0})
    assert received_values.count(value) == 3


def test_factory_that_returns_the_same_env_counts_as_an_instance():
    env = ComparisonEnv()
    assert EnvSource.from_env(lambda: env).is_instance
    assert not EnvSource.from_env(lambda: ComparisonEnv()).is_instance


def test_instance_that_is_changed_later_loses_its_twin_and_its_id(tmp_path):
    env = gym.make("Pendulum-v1")
    agent = NeatAgent(env, workers=1, population_size=4).learn(generations=1)
    assert "compiled twin," in agent.rollout
    env.unwrapped.g = 1.0
    agent.save(tmp_path / "champion.json")
    assert "real env" in agent.rollout
    with pytest.raises(NeatGymError, match="env="):
        NeatAgent.load(tmp_path).evaluate()


def create_rescaled_env():
    return gym.wrappers.TransformReward(gym.make("MountainCar-v0"), lambda reward: reward / 10)


@pytest.mark.parametrize(
    ("create_env", "max_episode_steps"),
    [
        (lambda: "MountainCar-v0", 100),
        (lambda: gym.make_vec("MountainCar-v0", 4, "sync"), 100),
        (create_rescaled_env, "auto"),
    ],
)
def test_threshold_is_no_target_if_the_horizon_or_rewards_differ(create_env, max_episode_steps):
    agent = NeatAgent(
        create_env(), workers=1, population_size=4, max_episode_steps=max_episode_steps
    )
    assert agent.learn(generations=1).stop_reason == "generations"
    assert "is no target" in agent.rollout


def test_normalizing_wrapper_causes_a_warning():
    with pytest.warns(UserWarning, match="Remove it"):
        NeatAgent(gym.wrappers.NormalizeObservation(gym.make("CartPole-v1")))


@pytest.mark.usefixtures("eager_workers")
def test_annotations_may_name_types_that_are_not_imported(monkeypatch):
    class AnnotatedEnv(ComparisonEnv):
        def __init__(self, price: Decimal | None = None):  # noqa: F821
            self.price = price

    spec = EnvSpec("Annotated-v0", AnnotatedEnv, reward_threshold=0)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    for env in (AnnotatedEnv, spec.id):
        agent = NeatAgent(env, workers=2, population_size=4, env_kwargs={"price": 1})
        assert agent.learn(generations=1).generation == 1


def test_env_of_the_old_gym_package_is_identified():
    old_base_class = type("Env", (), {"__module__": "gym.core"})
    with pytest.raises(NeatGymError, match=r"old `gym` package.*Shimmy"):
        NeatAgent(type("OldEnv", (old_base_class,), {})())
