"""Aggregations and leaky integrators, against the plain reference and in evolution."""

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from neat_gym import Config, NeatGymError, Network, Population
from neat_gym.config.fields import AGGREGATIONS
from neat_gym.network import Networks
from neat_gym.nn.genomes import LEAK, NODE, GeneValues, create_genome
from neat_gym.nn.invariants import check_genomes

INPUTS = np.random.default_rng(0).uniform(-1, 1, (40, 3))


@given(seed=st.integers(0, 1000), recurrent=st.booleans())
def test_kernel_matches_the_reference(seed, recurrent):
    genomes, _ = reference.create_mutated_genomes(
        2, seed, activations=["tanh"], aggregations=AGGREGATIONS, recurrent=recurrent
    )
    check_genomes(genomes, recurrent=recurrent)
    for network in Networks(genomes):
        expected = reference.activate(network, INPUTS[:6])
        np.testing.assert_allclose(network.activate(INPUTS[:6]), expected, rtol=1e-3, atol=1e-4)


def test_leaky_integrator_has_the_step_response_of_its_time_constant(tmp_path):
    genes = [
        GeneValues(1, NODE, 1, 0.0, depth=1.0),
        GeneValues(2, 0, 1, 3.0),
        GeneValues(3, 1, 1, np.log(10), role=LEAK),
    ]
    Network.from_genome(create_genome(1, 1, genes)).save(tmp_path / "network.json")
    network = Network.load(tmp_path / "network.json")
    assert network.nodes[0].time_constant == pytest.approx(10)
    expected = 3 * (1 - 0.9 ** np.arange(1, 21))
    assert network.activate(np.ones((20, 1)))[:, 0] == pytest.approx(expected, rel=1e-5)


def test_leak_between_two_nodes_is_refused():
    genes = [GeneValues(1, NODE, 1, 0.0, depth=1.0), GeneValues(2, 0, 1, 3.0, role=LEAK)]
    with pytest.raises(NeatGymError, match="leak is not a link from a node to itself"):
        check_genomes(create_genome(1, 1, genes), recurrent=True)


@pytest.mark.parametrize("structure", ["innovation", "conglomerate"])
@pytest.mark.parametrize(
    ("settings", "has_leaks"),
    [({}, True), ({"time_constants": False}, False), ({"preset": "paper"}, False)],
)
def test_time_constants_follow_the_setting(structure, settings, has_leaks):
    population = Population(
        2,
        1,
        seed=0,
        recurrent=True,
        structure=structure,
        population_size=60,
        add_node_rate=0.5,
        **settings,
    )
    for _ in range(8):
        population.step(lambda networks: networks.genomes.sizes())
    check_genomes(population.state.genomes, recurrent=True)
    assert (population.state.genomes.genes["role"] == LEAK).any() == has_leaks


def test_time_constants_need_recurrence():
    with pytest.raises(NeatGymError, match="Set recurrent=True"):
        Config(time_constants=True)


def compute_best_error(targets, generations, **settings):
    population = Population(3, 1, seed=0, direction="minimize", **settings)
    for _ in range(generations):
        population.step(
            lambda networks: np.square(networks.activate(INPUTS)[:, :, 0] - targets).mean(axis=1)
        )
    return population.best_fitness


def test_products_fit_a_product_that_sums_cannot():
    targets = INPUTS[:, 0] * INPUTS[:, 1]
    assert compute_best_error(targets, 300, activations=["identity"]) > 0.05
    error = compute_best_error(targets, 300, activations="identity", aggregations="sum,product")
    assert error < 1e-3
