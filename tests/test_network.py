import gc
import weakref

import numpy as np
import pytest
import reference

from neat_gym import NeatGymError, Network
from neat_gym.network import Networks
from neat_gym.nn.inference import activate_genome


def create_networks(count, **settings):
    genomes, _ = reference.create_mutated_genomes(count, **settings)
    return Networks(genomes)


@pytest.fixture(scope="module")
def networks():
    return create_networks(5)


def find_nodes_without_inputs(network):
    target_ids = {link.target for link in network.links if link.enabled}
    return {node.id for node in network.nodes} - target_ids


@pytest.mark.parametrize("recurrent", [False, True])
def test_kernel_matches_the_reference_on_500_mutated_genomes(recurrent):
    networks = create_networks(500, recurrent=recurrent)
    copies = list(networks)
    samples = np.random.default_rng(1).normal(size=(4, 3))
    outputs = networks.activate(samples)
    expected = [reference.activate(network, samples) for network in copies]
    np.testing.assert_allclose(outputs, expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_array_equal([network.activate(samples) for network in copies], outputs)

    unconnected_ids = set().union(*map(find_nodes_without_inputs, copies))
    output_ids = {3, 4}
    assert unconnected_ids & output_ids, "no output was unconnected"
    assert unconnected_ids - output_ids, "no hidden node had only a bias"


@pytest.mark.parametrize("sample_count", [0, 1, 16, 37])
def test_samples_are_independent(sample_count, networks):
    samples = np.random.default_rng(0).normal(size=(sample_count, 3))
    outputs = networks.activate(samples)
    assert outputs.shape == (5, sample_count, 2)
    for sample_index, sample in enumerate(samples):
        assert np.array_equal(outputs[3, sample_index], networks[3].activate(sample))


def test_networks_accept_separate_samples(networks):
    samples = np.random.default_rng(0).normal(size=(5, 6, 3))
    expected = [network.activate(rows) for network, rows in zip(networks, samples, strict=True)]
    assert np.array_equal(networks.activate(samples), expected)


def test_genome_runs_without_a_network_object(networks):
    samples = np.random.default_rng(0).normal(size=(6, 3))
    outputs = activate_genome(networks.genomes.copy_genome(2), samples)
    assert np.array_equal(outputs, networks[2].activate(samples))


def test_stepping_with_a_state_equals_a_single_pass_over_the_sequence():
    networks = create_networks(20, recurrent=True)
    samples = np.random.default_rng(0).normal(size=(5, 3))
    expected = networks.activate(samples)
    batch_state = None
    network_state = None
    for time_step, sample in enumerate(samples):
        batch_outputs, batch_state = networks.step(sample, batch_state)
        network_outputs, network_state = networks[7].step(sample, network_state)
        assert np.array_equal(batch_outputs[:, 0], expected[:, time_step])
        assert np.array_equal(network_outputs, expected[7, time_step])
    with pytest.raises(NeatGymError, match="state must be"):
        networks.step(samples, network_state)


def test_copy_is_a_network_that_shares_no_memory():
    network = Network(2, 1, seed=0)
    copy = network.copy()
    assert type(copy) is Network
    assert copy.activate([1, 2]) == network.activate([1, 2])
    assert not np.shares_memory(copy.genome.genes, network.genome.genes)


def test_indexed_network_does_not_keep_its_generation_alive():
    networks = create_networks(5)
    arrays = [networks.genomes.genes, networks.batch.nodes, networks.batch.edges]
    references = [weakref.ref(array if array.base is None else array.base) for array in arrays]
    network = networks[2]
    del networks, arrays
    gc.collect()
    assert all(array_reference() is None for array_reference in references)
    assert network.activate([1, 2, 3]).shape == (2,)


def test_networks_index_like_a_list(networks):
    assert type(networks[0]) is Network
    assert networks[-1].links == networks[np.int64(4)].links != networks[0].links
    with pytest.raises(IndexError):
        networks[5]


@pytest.mark.parametrize("shape", [(3,), (5, 1), (2, 5, 2), (1, 1, 1, 2)])
def test_samples_of_the_wrong_shape_are_rejected(shape):
    with pytest.raises(NeatGymError, match=r"shape \(samples, 2\)"):
        Network(2, 1).activate(np.zeros(shape))


@pytest.mark.parametrize("sizes", [(0, 1), (1, -1), (2.5, 1), (10**5, 10**5)])
def test_invalid_sizes_are_rejected(sizes):
    with pytest.raises(NeatGymError, match=r"inputs|outputs"):
        Network(*sizes)
