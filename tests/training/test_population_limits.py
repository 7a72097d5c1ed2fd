"""Limits, seeding and invalid scores in `Population.learn`."""

import copy
import os
import pickle
import random
import time

import numpy as np
import pytest

from neat_gym import NeatAgent, NeatGymError, Network, Population
from neat_gym.training import population_scoring


def compute_output(network):
    return network.activate([1.0, 1.0]).item()


def create_noisy_fitness():
    rng = np.random.default_rng(0)
    return lambda _: rng.random() + random.random()


def create_population(**settings):
    return Population(2, 1, **{"seed": 0, "workers": 1, "population_size": 20} | settings)


@pytest.fixture(params=["processes", pytest.param("dask", marks=pytest.mark.extras)])
def parallel_options(request, monkeypatch):
    """Arguments of `Population` with which nearly all calls are made on workers."""
    if request.param == "processes":
        monkeypatch.setattr(population_scoring, "WORKER_START_DELAY", 0)
        monkeypatch.setattr(population_scoring, "MIN_JOB_SECONDS", 1e-9)
        yield {"workers": 2}
        return
    import distributed

    options = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(processes=False, **options) as client:
        yield {"cluster": client}


@pytest.mark.slow
def test_noisy_fitness_gives_the_same_run_on_workers(parallel_options):
    expected = create_population().learn(create_noisy_fitness(), generations=3)
    actual = create_population(**parallel_options).learn(create_noisy_fitness(), generations=3)
    assert len({row.fitness for row in actual.census}) == 20
    assert len({row.best for row in actual.history}) == 3
    assert actual.history == expected.history


def test_noisy_fitness_resumes_exactly(tmp_path):
    expected = create_population().learn(create_noisy_fitness(), generations=4)
    create_population(run_dir=tmp_path).learn(create_noisy_fitness(), generations=2)
    resumed = Population.resume(tmp_path, workers=1).learn(create_noisy_fitness(), generations=2)
    assert resumed.history == expected.history


class TimedFitness:
    """Each call advances a fake clock by one second."""

    def __init__(self, monkeypatch):
        self.outputs = []
        monkeypatch.setattr(population_scoring, "read_clock", lambda: float(len(self.outputs)))

    def __call__(self, network):
        self.outputs.append(compute_output(network))
        return self.outputs[-1]


def test_time_limit_suspends_a_generation_and_keeps_its_best(monkeypatch, tmp_path):
    fitness = TimedFitness(monkeypatch)
    population = create_population(run_dir=tmp_path).learn(fitness, time_limit=5)
    assert (population.generation, len(fitness.outputs)) == (0, 6)
    assert population.best_fitness == max(fitness.outputs)
    assert compute_output(Network.load(tmp_path)) == max(fitness.outputs)
    expected = create_population().learn(compute_output, generations=2).history
    assert Population.resume(tmp_path).learn(compute_output, generations=2).history == expected


def test_short_calls_add_up_to_an_unbroken_run(monkeypatch):
    fitness = TimedFitness(monkeypatch)
    population = create_population()
    for _ in range(10):
        population.learn(fitness, time_limit=5)
    assert population.history == create_population().learn(compute_output, generations=3).history


def test_short_calls_add_up_across_resumes(monkeypatch, tmp_path):
    fitness = TimedFitness(monkeypatch)
    monkeypatch.setattr(population_scoring, "compute_fingerprint", lambda function: "unchanged")
    population = create_population(run_dir=tmp_path).learn(fitness, time_limit=5)
    for _ in range(9):
        population = Population.resume(tmp_path, workers=1).learn(fitness, time_limit=5)
    assert population.history == create_population().learn(compute_output, generations=3).history


def test_partial_results_of_another_function_are_discarded(monkeypatch):
    population = create_population().learn(TimedFitness(monkeypatch), time_limit=5)
    assert {row.fitness for row in population.learn(lambda _: 7, generations=1).census} == {7}


@pytest.mark.slow
def test_time_limit_does_not_wait_for_workers(parallel_options, tmp_path):
    main_pid = os.getpid()
    is_local_call_fast = "workers" in parallel_options
    release_path = tmp_path / "release"

    def wait_for_release(_):
        if not (is_local_call_fast and os.getpid() == main_pid):
            deadline = time.monotonic() + 60
            while not release_path.exists() and time.monotonic() < deadline:
                time.sleep(0.05)
            release_path.touch()
        return 0

    population = create_population(**parallel_options).learn(wait_for_release, time_limit=0.1)
    assert not release_path.exists()
    release_path.touch()
    assert population.generation == 0


def test_job_stops_at_its_deadline():
    networks = create_population().ask()
    results, _ = population_scoring.score_chunk(
        serialized_function=pickle.dumps(repr),
        networks_class=type(networks),
        genomes=networks.genomes.take([0, 1]),
        indices=[4, 5],
        seed_key=(0,),
        unix_deadline=0,
    )
    assert list(results) == [4]


@pytest.mark.parametrize("selection", ["fitness", "map-elites"])
def test_resumed_run_stalls_in_the_same_generation(selection, tmp_path):
    settings = {"patience": 7, "selection": selection}
    assert create_population(**settings).learn(lambda _: (0, [1])).generation == 8
    create_population(run_dir=tmp_path, **settings).learn(lambda _: (0, [1]), generations=5)
    resumed = Population.resume(tmp_path)
    assert resumed.learn(lambda _: (0, [1])).generation == 8
    assert resumed.learn(lambda _: (0, [1])).generation == 15


@pytest.mark.parametrize("copy_population", [copy.copy, copy.deepcopy])
def test_training_a_copy_leaves_the_original_and_its_directory(copy_population, tmp_path):
    original = create_population(run_dir=tmp_path).learn(compute_output, generations=2)
    duplicate = copy_population(original).learn(compute_output, generations=3)
    assert len(original.history) == original.generation == 2
    assert Population.resume(tmp_path).generation == 2
    assert original.learn(compute_output, generations=3).history == duplicate.history


def test_positive_infinity_is_refused_and_the_generation_can_be_told_again():
    population = create_population()
    networks = population.ask()
    fitness = np.arange(20.0)
    fitness[3] = np.inf
    with pytest.raises(NeatGymError, match=r"ask\(\)\[3\] is \+inf"):
        population.tell(fitness)
    population.tell(fitness.clip(max=1e9))
    assert population.best.links == networks[3].links


def test_learn_saves_its_run_when_it_refuses_positive_infinity(tmp_path):
    population = create_population(run_dir=tmp_path)
    with pytest.raises(NeatGymError, match=r"\+inf"):
        population.learn(lambda _: np.inf if population.generation == 2 else 0, generations=5)
    assert Population.resume(tmp_path).generation == 2


@pytest.mark.parametrize("compiled", [True, False])
def test_agent_refuses_positive_infinity_and_can_continue(compiled):
    bonus = [0.0]

    def compute_fitness(episode):
        return len(episode.rewards) + bonus[0]

    agent = NeatAgent("CartPole-v1", seed=0, workers=1, fitness=compute_fitness, compiled=compiled)
    agent.learn(generations=1)
    bonus[0] = np.inf
    with pytest.raises(NeatGymError, match=r"\+inf"):
        agent.learn(generations=1)
    bonus[0] = 0.0
    assert agent.learn(generations=1).generation == 2
