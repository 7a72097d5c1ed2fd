"""Minimizing a value is the same run as maximizing its negative, reported in the user's sign."""

import numpy as np
import pytest
from toy_envs import TrackingEnv

from neat_gym import Archive, NeatAgent, NeatGymError, Population


def compute_error(network):
    return 1 + abs(float(network.activate([0.5, -0.5])[0]) - 2)


def compute_cost(episode):
    return 1 - episode.rewards.mean()


def assert_mirrored(history, negated_history):
    for row, negated in zip(history, negated_history, strict=True):
        assert (row.best, row.mean, row.std) == (-negated.best, -negated.mean, negated.std)
        assert row.species[0].best == -negated.species[0].best


def test_population_minimizes_to_a_target(tmp_path):
    population = Population(2, 1, seed=0, workers=1, direction="minimize", run_dir=tmp_path)
    population.learn(compute_error, target=1.01)
    negated = Population(2, 1, seed=0, workers=1)
    negated.learn(lambda network: -compute_error(network), target=-1.01)
    assert population.generation > 1
    assert_mirrored(population.history, negated.history)
    assert 1 <= population.best_fitness == compute_error(population.best) <= 1.01
    assert Population.resume(tmp_path).best_fitness == population.best_fitness
    assert min(row.fitness for row in population.census) == population.history[-1].best


def test_only_an_infinitely_good_fitness_is_refused():
    population = Population(1, 1, seed=0, direction="minimize", population_size=3)
    population.ask()
    with pytest.raises(NeatGymError, match="-inf where lower is better"):
        population.tell([1, -np.inf, 2])
    population.tell([np.inf, 2, np.nan])
    assert population.best_fitness == 2


def test_archive_keeps_the_lowest_fitness_and_sums_it(tmp_path):
    population = Population(
        1,
        1,
        seed=0,
        direction="minimize",
        selection="map-elites",
        population_size=4,
        cells=2,
        behaviour_ranges=[(0, 1)],
    )
    population.ask()
    population.tell([5, 3, 7, 9], [[0.1], [0.2], [0.8], [0.9]])
    population.archive.save(tmp_path / "archive.msgpack")
    archive = Archive.load(tmp_path / "archive.msgpack")
    assert archive.fitness.tolist() == [archive[0].fitness, archive[1].fitness] == [3, 7]
    assert archive.qd_score == 10


def test_agent_minimizes_its_fitness_function():
    arguments = {"seed": 0, "workers": 1}
    agent = NeatAgent(TrackingEnv, fitness=compute_cost, direction="minimize", **arguments)
    negated = NeatAgent(TrackingEnv, fitness=lambda episode: -compute_cost(episode), **arguments)
    agent.learn(generations=6, target=0.5)
    negated.learn(generations=6, target=-0.5)
    assert_mirrored(agent.history, negated.history)
    assert agent.history[-1].validated == -negated.history[-1].validated > 0
    evaluation = agent.evaluate(5)
    assert evaluation.fitness == -negated.evaluate(5).fitness
    assert evaluation.returns == negated.evaluate(5).returns
    assert "short of the target of 0.5" in agent.shortfall(evaluation)
    assert agent.learn(generations=2, target=50).stop_reason == "solved"


def test_rewards_cannot_be_minimized():
    with pytest.raises(NeatGymError, match="applies to a fitness function"):
        NeatAgent(TrackingEnv, direction="minimize")
