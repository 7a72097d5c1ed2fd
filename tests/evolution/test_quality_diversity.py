import runpy
from pathlib import Path

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from neat_gym import Archive, Config, NeatAgent, NeatGymError, Population
from neat_gym.evolution.map_elites import EliteGrid
from neat_gym.evolution.novelty import NEIGHBOUR_COUNT, compute_novelty
from neat_gym.plots import plot_archive

MAZE_SCRIPT = Path(__file__).parents[2] / "envs" / "hard_maze.py"


def evaluate_outputs(networks):
    """Return a fitness that depends on the third output, and the first two as the behaviour."""
    outputs = np.tanh(networks.activate([[1.0]])[:, 0])
    return -abs(outputs[:, 2] - 0.5), outputs[:, :2]


def get_cart_state(episode):
    return episode.observations[-1, [0, 1]]


def create_cartpole_agent(**settings):
    defaults = {"selection": "map-elites", "behaviour": get_cart_state}
    return NeatAgent("CartPole-v1", seed=0, workers=1, **defaults | settings)


def test_novelty_is_the_mean_distance_to_the_nearest_neighbours():
    rng = np.random.default_rng(0)
    behaviours = rng.normal(size=(9, 3))
    archive = rng.normal(size=(40, 3))
    distances = np.linalg.norm(behaviours[:, None] - np.vstack([behaviours, archive]), axis=2)
    expected = np.sort(distances)[:, : NEIGHBOUR_COUNT + 1].mean(axis=1)
    assert compute_novelty(behaviours, archive, standardize=False) == pytest.approx(expected)

    units = np.array([1, 1000, 0.01])
    rescaled = compute_novelty(behaviours * units, archive * units, standardize=True)
    assert rescaled == pytest.approx(compute_novelty(behaviours, archive, standardize=True))


@pytest.mark.slow
def test_novelty_search_solves_the_hard_maze():
    maze = runpy.run_path(MAZE_SCRIPT)
    agent = NeatAgent(
        maze["HardMaze"], seed=0, workers=1, selection="novelty", behaviour=maze["final_position"]
    )
    assert agent.learn(12_000_000, target=-5).evaluate(1).mean > -5


def test_default_behaviour_is_the_last_observation():
    agent = NeatAgent("MountainCar-v0", seed=0, workers=1, selection="novelty", episodes=2)
    assert agent.learn(generations=40, target=-190).stop_reason == "solved"


def test_zero_novelty_weight_ranks_by_fitness():
    def compute_mean_fitness(novelty_weight):
        population = Population(1, 3, seed=0, selection="novelty", novelty_weight=novelty_weight)
        for _ in range(25):
            population.step(evaluate_outputs)
        return population.history[-1].mean

    assert compute_mean_fitness(0) > compute_mean_fitness(1) + 0.1


@given(st.lists(st.tuples(*[st.floats(-2, 2) | st.just(np.nan)] * 3), min_size=1, max_size=30))
def test_each_cell_keeps_its_fittest_genome(rows):
    behaviours = np.array(rows)[:, :2]
    fitness = np.array(rows)[:, 2]
    genomes, _ = reference.create_initial_genomes(len(rows), n_inputs=1, n_outputs=1)
    grid = EliteGrid.create_empty(genomes, 2, Config(cells=3, behaviour_ranges=[(-1.5, 1.5)] * 2))
    for batch in np.array_split(np.arange(len(rows)), 3):
        grid = grid.add_genomes(
            genomes.take(batch), behaviours[batch], fitness[batch], adapt_ranges=False
        )

    best_by_cell = {}
    for index in np.flatnonzero(np.isfinite(rows).all(axis=1)):
        cell = tuple(int(min(max((value + 1.5) / 3 * 3, 0), 2)) for value in behaviours[index])
        if cell not in best_by_cell or fitness[index] > fitness[best_by_cell[cell]]:
            best_by_cell[cell] = index
    expected = {cell: genomes.get_genes(index)["weight"][1] for cell, index in best_by_cell.items()}
    actual = {cell: elite.network.links[0].weight for cell, elite in Archive(grid).items()}
    assert actual == expected


@pytest.mark.parametrize(("ranges", "min_coverage"), [("auto", 0.6), ([(-1, 1), (-1, 1)], 0.98)])
def test_population_fills_its_archive_with_fit_networks(ranges, min_coverage, tmp_path):
    population = Population(1, 3, seed=0, selection="map-elites", cells=10, behaviour_ranges=ranges)
    for _ in range(60):
        population.step(evaluate_outputs)
    population.archive.save(tmp_path / "archive")
    archive = Archive.load(tmp_path / "archive")
    assert archive.coverage == population.history[-1].coverage > min_coverage
    assert np.nanmedian(archive.fitness) > -0.1
    for elite in archive.values():
        outputs = np.tanh(elite.network.activate([1.0]))
        assert elite.behaviour == pytest.approx(tuple(outputs[:2]))
        assert elite.fitness == pytest.approx(-abs(outputs[2] - 0.5))
    image = plot_archive(archive).images[0]
    np.testing.assert_equal(image.get_array().filled(np.nan), archive.fitness.T)


@pytest.mark.parametrize("selection", ["novelty", "map-elites"])
def test_resumed_run_equals_an_uninterrupted_one(selection, tmp_path):
    expected = create_cartpole_agent(selection=selection).learn(generations=8, target=None)
    create_cartpole_agent(selection=selection, run_dir=tmp_path).learn(generations=4, target=None)
    resumed = NeatAgent.resume(tmp_path, behaviour=get_cart_state, workers=1)
    assert resumed.learn(generations=4, target=None).history == expected.history


@pytest.mark.figures
def test_each_elite_of_a_saved_archive_reproduces_its_fitness(tmp_path):
    agent = create_cartpole_agent(cells=6, run_dir=tmp_path, compiled=False).learn(generations=8)
    archive = Archive.load(tmp_path)
    assert len(archive) > 8
    assert (tmp_path / "archive.png").exists()
    for elite in archive.values():
        assert NeatAgent.load(elite, workers=1).evaluate(1, archive.seed).mean == elite.fitness
    worst = min(archive.values(), key=lambda elite: elite.fitness)
    assert agent.replay(tmp_path / "worst.gif", cell=worst.cell) == worst.fitness
    assert archive.nearest(worst.behaviour).cell == worst.cell
    with pytest.raises(NeatGymError, match="The nearest that has one"):
        archive[40, 40]


def test_elites_are_rescored_when_the_fitness_function_changes(tmp_path):
    agent = create_cartpole_agent(run_dir=tmp_path, fitness=lambda _: 5)
    elite_count = len(agent.learn(generations=4).archive)
    resumed = NeatAgent.resume(tmp_path, behaviour=get_cart_state, fitness=lambda _: 1, workers=1)
    archive = resumed.learn(generations=1).archive
    assert np.nanmax(archive.fitness) == 1
    assert len(archive) > 0.7 * elite_count


@pytest.mark.parametrize("selection", ["novelty", "map-elites"])
def test_nan_behaviours_do_not_end_a_run(selection):
    population = Population(1, 3, seed=0, selection=selection)
    for failed_rows in (slice(None), slice(3), slice(None), slice(0)):
        fitness, behaviours = evaluate_outputs(population.ask())
        behaviours[failed_rows] = np.nan
        population.tell(fitness, behaviours)
    assert population.generation == 4
    assert np.isfinite(population.best_fitness)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"behaviour": lambda episode: episode.rewards}, "same number of them"),
        ({"behaviour": lambda episode: np.zeros(30)}, "two or three numbers"),
        ({"behaviour_ranges": [(0, 1)]}, "has 1 pairs, but a behaviour has 4"),
        ({"behaviour_ranges": [(1, 0)]}, "low first"),
        ({"behaviour": "cart"}, "must be a function"),
        ({"critic": True}, "Leave hybrid and critic out"),
    ],
)
def test_invalid_settings_are_explained(settings, message):
    with pytest.raises(NeatGymError, match=message):
        create_cartpole_agent(**{"behaviour": None} | settings).learn(generations=1)
