"""`Population.learn`, its workers and its run directory."""

import os
import subprocess
import sys

import numpy as np
import pytest

from neat_gym import NeatAgent, NeatGymError, Network, Population
from neat_gym.training import population_scoring

INPUTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
TARGETS = np.array([0, 1, 1, 0])


def compute_xor_fitness(network):
    return -((network.activate(INPUTS)[:, 0] - TARGETS) ** 2).sum()


def test_learn_stops_at_its_target_or_limit_or_on_a_stall():
    assert Population(2, 1, seed=0).learn(compute_xor_fitness, target=-0.01).best_fitness >= -0.01
    assert (
        Population(2, 1, seed=0)
        .learn(compute_xor_fitness, generations=3)
        .learn(compute_xor_fitness, generations=2)
        .generation
        == 5
    )
    assert Population(2, 1, seed=0, patience=7).learn(lambda _: 0).generation == 8


def test_workers_give_the_same_run(monkeypatch, tmp_path):
    monkeypatch.setattr(population_scoring, "WORKER_START_DELAY", 0)
    monkeypatch.setattr(population_scoring, "MIN_JOB_SECONDS", 1e-9)
    inputs = INPUTS
    main_pid = os.getpid()

    def compute_fitness(network):
        return -network.activate(inputs).std()

    def score_and_record_pid(network):
        (tmp_path / str(os.getpid())).touch()
        return compute_fitness(network)

    serial = Population(2, 1, seed=0, workers=1).learn(compute_fitness, generations=5)
    parallel = Population(2, 1, seed=0, workers=2).learn(score_and_record_pid, generations=5)
    assert serial.history == parallel.history
    assert {path.name for path in tmp_path.iterdir()} - {str(main_pid)}


@pytest.mark.extras
def test_cluster_gives_the_same_run():
    import distributed

    inputs = INPUTS

    def compute_fitness(network):
        return -network.activate(inputs).std()

    with distributed.Client(n_workers=2, threads_per_worker=1, dashboard_address=None) as client:
        distributed_run = Population(2, 1, seed=0, cluster=client).learn(
            compute_fitness, generations=3
        )
    assert (
        distributed_run.history
        == Population(2, 1, seed=0).learn(compute_fitness, generations=3).history
    )


@pytest.mark.parametrize("settings", [{}, {"preset": "paper"}, {"selection": "map-elites"}])
def test_run_resumes_exactly(settings, tmp_path):
    def compute_fitness(network):
        return compute_xor_fitness(network), network.activate(INPUTS)[:2, 0]

    uninterrupted = Population(2, 1, seed=3, **settings).learn(compute_fitness, generations=10)
    Population(2, 1, seed=3, run_dir=tmp_path, **settings).learn(compute_fitness, generations=4)
    resumed = Population.resume(tmp_path).learn(compute_fitness, generations=6)
    assert resumed.history == uninterrupted.history
    assert compute_xor_fitness(Network.load(tmp_path)) == uninterrupted.best_fitness
    assert len((tmp_path / "history.csv").read_text().splitlines()) == 11


@pytest.mark.figures
def test_run_directory_contains_the_figures(tmp_path):
    def compute_fitness(network):
        return compute_xor_fitness(network), network.activate(INPUTS)[:2, 0]

    Population(2, 1, seed=3, run_dir=tmp_path, selection="map-elites").learn(
        compute_fitness, generations=4
    )
    figure_names = {path.stem for path in tmp_path.glob("*.png")}
    assert figure_names == {"fitness", "species", "size", "network", "archive"}


def test_loop_that_never_calls_save_loses_nothing(tmp_path):
    script = """
from neat_gym import Population
population = Population(2, 1, run_dir="run")
for _ in range(5):
    population.tell(range(len(population.ask())))
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    population = Population.resume(tmp_path / "run")
    population.tell(range(len(population.ask())))
    assert Population.resume(tmp_path / "run").generation == 6


def test_run_directory_is_never_overwritten(tmp_path):
    first = Population(2, 1, run_dir=tmp_path)
    with pytest.raises(NeatGymError, match="already holds a run"):
        Population(2, 1, run_dir=tmp_path)
    Population.resume(tmp_path).learn(compute_xor_fitness, generations=1)
    with pytest.raises(NeatGymError, match="Another run has saved"):
        first.save()


def test_wrong_loader_names_the_right_loader(tmp_path):
    Population(2, 1, run_dir=tmp_path).learn(compute_xor_fitness, generations=1)
    NeatAgent("CartPole-v1").save(tmp_path / "agent.json")
    for open_file, path, hint in [
        (NeatAgent.resume, tmp_path, "Population.resume"),
        (NeatAgent.load, tmp_path / "best.json", "Network.load"),
        (Network.load, tmp_path / "agent.json", "NeatAgent.load"),
    ]:
        with pytest.raises(NeatGymError, match=hint):
            open_file(path)


def test_saved_networks_start_a_run(tmp_path):
    first = Population(2, 1, seed=0).learn(compute_xor_fitness, target=-0.01)
    first.best.save(tmp_path / "xor.json")
    second = Population(2, 1, seed=1, start_from=[tmp_path / "xor.json", Network(2, 1)])
    assert second.learn(compute_xor_fitness, generations=1).best_fitness >= first.best_fitness
    with pytest.raises(NeatGymError, match="has 2 inputs and 1 outputs"):
        Population(3, 1, start_from=first.best)


def test_step_runs_only_the_selected_networks():
    population = Population(2, 2, seed=0, recurrent=True, add_link_rate=1)
    for _ in range(4):
        population.tell(np.arange(len(population.ask())))
    networks = population.ask()
    rng = np.random.default_rng(0)
    state = None
    individual_states = [None] * len(networks)
    for active_fraction in (1, 0.5, 0, 0.5, 1):
        is_active = rng.random(len(networks)) < active_fraction
        inputs = rng.normal(size=(is_active.sum(), 1, 2))
        outputs, state = networks.step(inputs, state, only=is_active)
        for row, index in enumerate(np.flatnonzero(is_active)):
            expected, individual_states[index] = networks[index].step(
                inputs[row], individual_states[index]
            )
            assert outputs[row].tolist() == expected.tolist()
    assert any(network.is_recurrent for network in networks)


def test_population_and_a_network_are_drawn(tmp_path):
    population = Population(2, 1, seed=0).learn(compute_xor_fitness, generations=3)
    line = population.plot(show=False).axes[0].lines[0]
    assert line.get_ydata().tolist() == [row.best for row in population.history]
    population.best.plot(tmp_path / "network.svg", inputs=["left", "right"])
    assert "right" in (tmp_path / "network.svg").read_text()
