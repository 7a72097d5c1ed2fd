"""The ask-and-tell loop of `Population`."""

import numpy as np
import pytest

from neat_gym import NeatGymError, Population
from neat_gym.nn.invariants import check_genomes

XOR_INPUTS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
XOR_TARGETS = np.array([0, 1, 1, 0])
both_presets = pytest.mark.parametrize("preset", ["default", "paper"])


def compute_xor_fitness(networks):
    return -abs(networks.activate(XOR_INPUTS)[:, :, 0].astype(float) - XOR_TARGETS).sum(axis=1)


def run_generations(population, compute_fitness, generations):
    for _ in range(generations):
        population.tell(compute_fitness(population.ask()))
    return population


def create_random_fitness(seed=0):
    rng = np.random.default_rng(seed)
    return lambda networks: rng.random(len(networks))


@both_presets
@pytest.mark.parametrize("size", [2, 3, 7, 150])
@pytest.mark.parametrize("threshold", [1e-9, 1e9])
@pytest.mark.parametrize("target", ["off", 5])
def test_population_keeps_its_exact_size(preset, size, threshold, target):
    population = Population(
        2,
        1,
        seed=0,
        preset=preset,
        population_size=size,
        threshold=threshold,
        species_target=target,
        stagnation=2,
        youth=1,
    )
    for _ in range(8):
        networks = population.ask()
        assert len(networks) == size
        check_genomes(networks.genomes, recurrent=False)
        population.tell(compute_xor_fitness(networks))


@both_presets
@pytest.mark.parametrize("transform", [lambda f: f - 1000, lambda f: f / 1024])
def test_shifted_or_scaled_fitness_gives_the_same_run(preset, transform):
    def compute_rounded_fitness(networks):  # Multiples of 2**-20 shift and scale without rounding.
        return np.round(compute_xor_fitness(networks) * 2**20) / 2**20

    settings = {"seed": 1, "preset": preset, "population_size": 60, "stagnation": 4}
    original = run_generations(Population(2, 1, **settings), compute_rounded_fitness, 30)
    transformed = run_generations(
        Population(2, 1, **settings),
        lambda networks: transform(compute_rounded_fitness(networks)),
        30,
    )
    assert np.array_equal(original.ask().genomes.genes, transformed.ask().genomes.genes)
    assert transformed.history[-1].best == transform(original.history[-1].best)


def test_tell_does_not_modify_the_fitness_array():
    population = Population(2, 1, population_size=3)
    population.ask()
    fitness = np.array([-1, -np.inf, 2])
    population.tell(fitness)
    assert fitness.tolist() == [-1, -np.inf, 2]


@both_presets
def test_best_fitness_never_decreases_even_with_a_stagnation_of_one(preset):
    population = Population(2, 1, seed=0, preset=preset, population_size=40, stagnation=1, youth=0)
    best = [row.best for row in run_generations(population, compute_xor_fitness, 60).history]
    assert best == sorted(best)
    assert best[-1] > best[0]


@both_presets
def test_constant_fitness_causes_neither_extinction_nor_bloat(preset):
    population = Population(3, 2, seed=0, preset=preset, population_size=50)
    run_generations(population, lambda networks: np.ones(len(networks)), 300)
    assert population.best_fitness == 1
    assert population.best.activate([1, 2, 3]).shape == (2,)
    assert population.ask().genomes.sizes().max() < 120


@pytest.mark.parametrize("search", ["adaptive", "mutation"])
@pytest.mark.parametrize("n_inputs", [4, 400])
@pytest.mark.parametrize("factor", [1, 20])
def test_species_count_settles_near_its_target(search, n_inputs, factor):
    population = Population(
        n_inputs,
        2,
        seed=0,
        population_size=100,
        species_target=8,
        weight_search=search,
        shift_size=0.2 * factor,
        weight_scale=0.5 * factor,
        pioneers=search == "adaptive",
    )
    counts = [
        len(row.species) for row in run_generations(population, create_random_fitness(), 80).history
    ]
    assert max(counts) <= 13
    assert 6 <= np.mean(counts[30:]) <= 10
    assert min(counts[30:]) >= 3


@both_presets
@pytest.mark.parametrize("invalid_value", [np.nan, -np.inf])
def test_fitness_that_is_not_finite_ranks_last(preset, invalid_value):
    population = Population(2, 1, seed=0, preset=preset, population_size=20)
    run_generations(population, lambda networks: np.full(len(networks), invalid_value), 3)
    assert population.best is None
    networks = population.ask()
    fitness = np.full(20, invalid_value)
    fitness[7] = -1e9
    population.tell(fitness)
    assert population.best.links == networks[7].links == population.ask()[0].links
    assert np.isfinite(run_generations(population, compute_xor_fitness, 5).history[-1].mean)


@both_presets
def test_record_describes_one_generation(preset):
    population = Population(2, 1, seed=0, preset=preset, population_size=80, stagnation=3)
    for generation in range(1, 41):
        fitness = compute_xor_fitness(population.ask())
        population.tell(fitness)
        row = population.history[-1]
        assert (row.generation, row.best) == (generation, fitness.max())
        assert sum(record.size for record in row.species) == row.population == 80
        assert sum(record.size * record.mean for record in row.species) / 80 == pytest.approx(
            fitness.mean()
        )
        assert generation == 1 or all(
            record.stayed + record.joined == record.size for record in row.species
        )
    assert max(len(row.species) for row in population.history) > 2


def test_innovation_table_stays_bounded_and_keeps_the_ids_in_use():
    population = Population(
        3, 2, seed=0, population_size=30, add_node_rate=0.3, delete_node_rate=0.6, pioneers=False
    )
    compute_fitness = create_random_fitness()
    sizes = []
    for _ in range(500):
        run_generations(population, compute_fitness, 1)
        innovation_ids = population.state.innovations.ids
        sizes.append(len(innovation_ids))
        genes = np.concatenate([population.state.genomes.genes, population.best.genome.genes])
        assert set(genes["innovation"][genes["innovation"] > 10].tolist()) <= set(
            innovation_ids.values()
        )
    assert population.state.innovations.next_id > 2 * max(sizes)


def test_same_seed_gives_the_same_run_and_leaves_global_generators_unchanged():
    before = np.random.get_state()[1].copy()  # noqa: NPY002
    runs = [
        run_generations(Population(2, 1, seed=seed), compute_xor_fitness, 20).history
        for seed in (3, 3, 4)
    ]
    assert runs[0] == runs[1] != runs[2]
    assert np.array_equal(np.random.get_state()[1], before)  # noqa: NPY002


def test_tell_needs_an_ask_and_one_fitness_for_each_network():
    population = Population(2, 1, population_size=4)
    with pytest.raises(NeatGymError, match=r"call ask\(\)"):
        population.tell([0, 0, 0, 0])
    assert population.ask() is population.ask()
    with pytest.raises(NeatGymError, match="4 networks"):
        population.tell([0, 0, 0])
    population.tell([0, 0, 0, 0])
    assert population.generation == 1


@pytest.mark.parametrize(("shift", "std"), [("uniform", 0.2 / 3**0.5), ("gaussian", 0.2)])
def test_weights_shift_by_the_set_amount(shift, std):
    changes = sample_weight_changes(shift=shift, redraw_rate=0, weight_mutation_rate=1)
    assert changes.std() == pytest.approx(std, rel=0.05)
    assert (abs(changes).max() <= 0.2001) == (shift == "uniform")


def test_weights_are_redrawn_at_the_set_rates():
    changes = sample_weight_changes(shift_size=0, redraw_rate=0.1, weight_mutation_rate=0.8)
    assert (changes != 0).mean() == pytest.approx(0.08, abs=0.01)


def sample_weight_changes(**settings):
    """Return the differences between the weights of a single parent and its offspring."""
    population = Population(
        9,
        2,
        seed=0,
        preset="paper",
        population_size=500,
        survival_share=0,
        threshold=1e9,
        add_node_rate=0,
        **{"shift_size": 0.2} | settings,
    )
    weights = (
        run_generations(population, create_random_fitness(), 1)
        .ask()
        .genomes.genes["weight"]
        .reshape(500, -1)
    )
    return weights[1:] - weights[0]


def is_xor_solved(population, evaluations):
    while evaluations > 0:
        networks = population.ask()
        if ((networks.activate(XOR_INPUTS)[:, :, 0] > 0.5) == XOR_TARGETS).all(axis=1).any():
            return True
        population.tell(compute_xor_fitness(networks))
        evaluations -= len(networks)
    return False


@pytest.mark.parametrize("seed", range(3))
def test_added_nodes_solve_xor(seed):
    assert is_xor_solved(Population(2, 1, seed=seed), 8000)


def test_no_node_is_added_at_a_rate_of_0():
    population = Population(2, 1, seed=0, add_node_rate=0, population_size=60)
    assert not is_xor_solved(population, 1200)
    assert not any(row.hidden_nodes for row in population.history)


def test_paper_preset_solves_xor():
    assert is_xor_solved(Population(2, 1, seed=0, preset="paper"), 30_000)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_first_layer_is_fully_linked_and_biases_can_be_left_out(preset):
    population = Population(3, 2, seed=0, preset=preset, initial_nodes=4, biases=False)
    assert population.ask()[0].genome.complexity() == (4, 3 * 2 + 4 * (3 + 2))
    for _ in range(40):
        check_genomes(population.ask().genomes, recurrent=False)
        assert not population.ask().activate(np.zeros((1, 3))).any() or preset == "paper"
        assert {node.bias for node in population.ask()[-1].nodes} == {0}
        population.step(lambda networks: np.zeros(len(networks)))


@pytest.mark.parametrize("fitness", [[None] * 4, [1.0, 2.0, None, 0.0], ["1"] * 4, [[1], [], 2, 3]])
def test_non_numeric_fitness_is_refused_and_can_be_told_again(fitness):
    population = Population(2, 1, seed=0, population_size=4)
    population.ask()
    with pytest.raises(NeatGymError, match="one number for each"):
        population.tell(fitness)
    population.tell([1, 2, 3, np.nan])
    assert population.best_fitness == 3
