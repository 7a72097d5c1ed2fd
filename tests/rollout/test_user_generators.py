"""A generator that the user's code owns gives distinct draws, in whichever process it runs."""

import random
from collections import Counter

import numpy as np
import pytest
from dask_clusters import create_local_client
from gymnasium.vector import SyncVectorEnv
from rollout_fixtures import create_request, open_runner
from toy_envs import ComparisonEnv
from toy_games import RockPaperScissors

from neat_gym import NeatAgent

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SETTINGS = {"seed": 0, "population_size": 8, "critic": False}


class NoisyEnv(ComparisonEnv):
    def __init__(self, generator):
        self.generator = generator

    def compute_reward(self, action):
        return super().compute_reward(action) + self.generator.random()


def create_agent(owner, **resources):
    """Return an agent in which only `owner` is random, by a generator with a fixed seed."""
    generator = random.Random(0) if owner == "behaviour" else np.random.default_rng(0)

    def choose_move(observation, mask):
        return int(generator.choice(np.flatnonzero(mask)))

    arguments = {
        "fitness": {"env": ComparisonEnv, "fitness": lambda episode: generator.random()},
        "behaviour": {
            "env": ComparisonEnv,
            "selection": "novelty",
            "behaviour": lambda episode: [generator.random()],
        },
        "factory": {"env": lambda: NoisyEnv(generator)},
        "constructor": {"env": lambda: NoisyEnv(random.Random(0))},
        "instance": {"env": NoisyEnv(generator)},
        "opponent": {"env": "neat_gym/TicTacToe-v0", "env_kwargs": {"opponent": choose_move}},
    }
    if owner == "self-play":
        opponents = [lambda observation: int(generator.integers(3))]
        return NeatAgent.selfplay(
            RockPaperScissors, opponents=opponents, teams=[], **SETTINGS, **resources
        )
    return NeatAgent(**arguments[owner], **SETTINGS, **resources)


def train_and_evaluate(owner, **resources):
    agent = create_agent(owner, **resources).learn(generations=2, target=None)
    return agent.history, agent.evaluate(20, seed=0)


@pytest.mark.slow
@pytest.mark.usefixtures("eager_workers")
@pytest.mark.parametrize("owner", ["fitness", "factory"])
def test_run_on_processes_equals_the_local_run(owner):
    parallel_agent = create_agent(owner, workers=2).learn(generations=2)
    local_agent = create_agent(owner, workers=1).learn(generations=2)
    assert parallel_agent.history == local_agent.history


@pytest.mark.extras
def test_run_on_dask_equals_the_local_run():
    with create_local_client() as client:
        for owner in ("behaviour", "factory", "opponent", "self-play"):
            expected = train_and_evaluate(owner, workers=1)
            assert train_and_evaluate(owner, cluster=client) == expected, owner


@pytest.mark.parametrize("owner", ["fitness", "factory", "constructor", "instance"])
def test_seeds_have_distinct_and_reproducible_draws(owner):
    agent = create_agent(owner, workers=1).learn(generations=1)
    evaluation = agent.evaluate(20, seed=0)
    assert len(set(evaluation.fitnesses or evaluation.returns)) == 20
    assert agent.evaluate(20, seed=0) == evaluation


@pytest.mark.parametrize("env", [ComparisonEnv, lambda: SyncVectorEnv([ComparisonEnv] * 3)])
def test_networks_that_share_a_seed_get_distinct_draws_and_the_generator_is_restored(env):
    generator = np.random.default_rng(0)
    with open_runner(env, fitness=lambda episode: generator.random()) as runner:
        request = create_request(runner, network_count=8, seeds=[0, 1], return_cutoffs=(5,))
        returns = runner.run_episodes(request).returns
    assert len(np.unique(returns)) == returns.size
    assert generator.random() == np.random.default_rng(0).random()


@pytest.mark.slow
@pytest.mark.usefixtures("eager_workers")
def test_fitness_function_that_stores_data_loses_none_on_workers():
    def train_agent(worker_count):
        first_observations = []

        def compute_fitness(episode):
            first_observations.append(episode.observations[0].tobytes())
            return episode.rewards.sum()

        agent = NeatAgent(ComparisonEnv, workers=worker_count, fitness=compute_fitness, **SETTINGS)
        return agent.learn(generations=3).history, Counter(first_observations)

    with pytest.warns(UserWarning, match="stores data"):
        history, call_counts = train_agent(2)
    expected_history, expected_counts = train_agent(1)
    assert history == expected_history
    assert call_counts >= expected_counts
