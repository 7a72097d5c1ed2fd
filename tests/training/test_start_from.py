"""Breeding the first generation from champions of other runs."""

import numpy as np
import pytest

from neat_gym import NeatAgent, NeatGymError, Network
from neat_gym.nn.invariants import check_genomes


@pytest.fixture(scope="module")
def champions():
    return [
        NeatAgent("Pendulum-v1", seed=seed, workers=1).learn(generations=30 * seed)
        for seed in (1, 2)
    ]


def test_rescaled_champion_gives_the_same_outputs_under_the_shared_normalizer(champions):
    first = champions[0].saved_champion().policy
    second = champions[1].saved_champion().policy
    observations = np.random.default_rng(0).uniform(-1, 1, (9, 3))
    rescaled_outputs = Network.from_genome(second.rescale_genome(first.spec)).activate(
        first.spec.normalize_observations(observations)
    )
    assert rescaled_outputs == pytest.approx(
        champions[1].champion.activate(second.spec.normalize_observations(observations)), abs=1e-3
    )


def test_population_bred_from_several_runs_is_reproduced_by_its_recipe(champions, tmp_path):
    agent = NeatAgent(
        "Pendulum-v1", seed=0, workers=1, start_from=champions, run_dir=tmp_path / "a"
    )
    agent.learn(generations=0)
    sizes = [ancestor.champion.genome.complexity() for ancestor in champions]
    assert [agent.population[index].genome.complexity() for index in (0, 1)] == sizes
    agent.learn(generations=8)
    check_genomes(agent.population.genomes, recurrent=False)
    assert len(agent.history[0].species) > 1
    best_mean = max(ancestor.evaluate(30, seed=0).mean for ancestor in champions)
    assert agent.evaluate(30, seed=0).mean > best_mean - 30
    repeated = NeatAgent.from_recipe(tmp_path / "a" / "config.toml", workers=1).learn(generations=8)
    assert repeated.history == agent.history == NeatAgent.resume(tmp_path / "a").history


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        ("CartPole-v1", {}, "observation space"),
        ("Pendulum-v1", {"preset": "paper"}, "output_activation='identity'"),
        ("Pendulum-v1", {"population_size": 3}, "4 or more"),
    ],
)
def test_incompatible_champions_are_refused(champions, env, settings, cause):
    with pytest.raises(NeatGymError, match=cause):
        NeatAgent(env, start_from=champions, **settings).learn(generations=1)
