"""Custom fitness functions: the episodes that they receive, and their effect on a run."""

import runpy
import threading
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete

from neat_gym import CompiledEnv, Config, NeatAgent, NeatGymError
from neat_gym.experiments import Recipe, Variant


class Walk(CompiledEnv):
    observation_space = Dict(position=Box(-99, 99, (1,)), parity=Discrete(2, start=3))
    action_space = Discrete(3, start=-1)
    info_fields = "is_left", "x", "visits", "time"
    is_left = False
    x = 0.0
    time = 0
    visits = np.zeros(3, np.int8)

    def start(self, rng):
        self.x = rng.uniform(-1, 1)

    def advance(self, action, rng):
        self.x += action
        self.time += 1
        self.is_left = self.x < 0
        self.visits[action + 1] += 1
        return self.x, abs(self.x) > 8, self.time == 12

    def observe(self, observation):
        observation["position"][0] = self.x
        observation["parity"][0] = 3 + self.time % 2


def collect_episodes(env, **settings):
    """Return the training episodes of the first generation, as `fitness` receives them."""
    episodes = []

    def record_episode(episode):
        episodes.append(episode)
        return 0

    agent = NeatAgent(
        env,
        seed=0,
        workers=1,
        fitness=record_episode,
        episodes=2,
        normalise=False,
        population_size=9,
        **settings,
    )
    agent.learn(generations=1)
    return episodes[:18]


def test_a_compiled_env_gives_the_same_episodes_as_python():
    pairs = [*zip(collect_episodes(Walk), collect_episodes(Walk, compiled=False), strict=True)]
    assert len({len(actual.rewards) for actual, _ in pairs}) > 1
    for actual, expected in pairs:
        assert len(actual.observations) == len(actual.actions) + 1 == len(actual.infos) + 1
        for name in ("observations", "actions", "rewards"):
            np.testing.assert_equal(getattr(actual, name), getattr(expected, name))
        np.testing.assert_equal(list(actual.infos), expected.infos)


@pytest.mark.parametrize("env_id", ["CartPole-v1", "Pendulum-v1"])
def test_a_twin_gives_the_same_episodes_as_the_env(env_id):
    twin_episodes = collect_episodes(env_id, compiled=True, max_episode_steps=15)
    env_episodes = collect_episodes(env_id, compiled=False, max_episode_steps=15)
    for actual, expected in zip(twin_episodes, env_episodes, strict=True):
        assert list(actual.infos) == expected.infos
        for name in ("observations", "actions", "rewards"):
            assert getattr(actual, name).dtype == getattr(expected, name).dtype
            np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-2)


@pytest.mark.parametrize("mode", gym.vector.AutoresetMode)
def test_a_vector_env_gives_whole_episodes_with_their_infos(mode):
    episodes = collect_episodes(gym.vector.SyncVectorEnv([Walk] * 4, autoreset_mode=mode))
    assert len(episodes) == 18
    for episode in episodes:
        assert [info["time"] for info in episode.infos] == [*range(1, len(episode.rewards) + 1)]
        positions = [observation["position"][0] for observation in episode.observations[1:]]
        assert positions == pytest.approx(episode.rewards, abs=1e-5)


def get_final_position(episode):
    return episode.observations[-1, 0]


def test_fitness_defines_the_champion_and_the_target():
    agent = NeatAgent("CartPole-v1", seed=0, fitness=get_final_position).learn(
        generations=300, target=2.2
    )
    score = agent.evaluate(20)
    assert agent.stop_reason == "solved"
    assert score.fitness > 2.2
    assert 20 < score.mean <= 500
    assert score.returns[0].is_integer()
    assert f"fitness {score.fitness:.6g}" in str(score)
    assert f"return {score.mean:.6g}" in str(score)


def test_the_reward_threshold_is_not_the_target_of_a_fitness_function():
    agent = NeatAgent("CartPole-v1", seed=0, fitness=lambda episode: 1000).learn(generations=3)
    assert agent.stop_reason == "generations"


@pytest.mark.slow
def test_a_lambda_gives_the_same_run_on_workers_and_across_a_resume(tmp_path):
    settings = {"seed": 1, "compiled": False, "fitness": lambda episode: episode.actions.sum()}
    uninterrupted = NeatAgent(Walk, workers=1, **settings).learn(generations=6)
    NeatAgent(Walk, workers=2, run_dir=tmp_path, **settings).learn(generations=3)
    with pytest.raises(NeatGymError, match="files never hold code"):
        NeatAgent.resume(tmp_path, Walk).learn(generations=3)
    resumed = NeatAgent.resume(tmp_path, Walk, fitness=settings["fitness"]).learn(generations=3)
    assert resumed.history == uninterrupted.history
    assert NeatAgent.load(tmp_path, Walk).evaluate(5).fitness is None
    loaded = NeatAgent.load(tmp_path, Walk, fitness=settings["fitness"])
    assert loaded.evaluate(5) == uninterrupted.evaluate(5)


def test_resuming_with_another_function_rescores_the_champion(tmp_path):
    NeatAgent("CartPole-v1", seed=0, run_dir=tmp_path, fitness=lambda _: 5).learn(generations=2)
    agent = NeatAgent.resume(tmp_path, fitness=lambda _: -1).learn(generations=1)
    assert agent.history[-1].validated == -1


@pytest.mark.slow
def test_a_function_that_reads_infos_disables_a_user_defined_twin():
    env_class = runpy.run_path(Path(__file__).parents[2] / "envs" / "boat.py")["FastBoat"]
    agent = NeatAgent(env_class, seed=0, workers=1, fitness=lambda episode: len(episode.infos))
    with pytest.warns(UserWarning, match="it has no infos"):
        agent.learn(generations=1)
    assert "real env" in agent.rollout


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda episode: episode.reward, r"(?s)Your fitness function.*seed \d+.*no attribute"),
        (lambda episode: None, "fitness gave None"),
        (lambda episode: "1", "fitness gave '1'"),
        (lambda episode: episode.rewards, "such as their sum"),
    ],
)
def test_errors_of_a_fitness_function_are_attributed_to_it(function, message, compiled):
    with pytest.raises(NeatGymError, match=message):
        NeatAgent("CartPole-v1", fitness=function, compiled=compiled).learn(generations=1)


def test_an_unpicklable_function_is_reported():
    lock = threading.Lock()
    agent = NeatAgent(Walk, workers=2, compiled=False, fitness=lambda _: lock.locked())
    with pytest.raises(NeatGymError, match="workers=1"):
        agent.learn(generations=1)


def test_variant_fingerprints_distinguish_functions_with_the_same_name():
    functions = lambda episode: 1, lambda episode: 2
    variants = (
        Variant(Recipe("CartPole-v1", config=Config(fitness=function))) for function in functions
    )
    assert len({variant.fingerprint for variant in variants}) == 2
