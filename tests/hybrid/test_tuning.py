from dataclasses import replace

import numpy as np
import pytest
import reference

from neat_gym import NeatGymError, Network
from neat_gym.hybrid import (
    FineTuneOptions,
    fine_tune_vector,
    from_parameter_vector,
    to_parameter_vector,
)

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(21, 3))
TARGETS = RNG.normal(size=(21, 2))


def create_mutated_network(seed=0):
    genome, _ = reference.create_mutated_genomes(1, seed, rounds=20)
    return Network.from_genome(genome)


def tune_network(network, dataset=(INPUTS, TARGETS), steps=20, learning_rate=0.02, **kwargs):
    options = FineTuneOptions(steps, learning_rate, **kwargs)
    return fine_tune_vector(network, to_parameter_vector(network), dataset, options)


def test_tuning_lowers_the_loss_and_modifies_neither_arguments_nor_disabled_links():
    network = create_mutated_network(3)
    vector = to_parameter_vector(network)
    initial_links = network.links
    initial_values = vector.values.copy()
    result = fine_tune_vector(network, vector, (INPUTS, TARGETS), FineTuneOptions(50, 0.02))
    assert network.links == initial_links
    assert np.array_equal(vector.values, initial_values)

    is_disabled = [False] * len(network.nodes) + [not link.enabled for link in initial_links]
    assert any(is_disabled)
    assert np.array_equal(result.trained_vector.values[is_disabled], initial_values[is_disabled])

    from_parameter_vector(network, result.trained_vector)
    expected_loss = ((network.activate(INPUTS) - TARGETS) ** 2).mean()
    assert result.metrics.error_after == pytest.approx(expected_loss)
    assert result.metrics.error_after < result.metrics.error_before
    assert result.metrics.steps == 50


@pytest.mark.parametrize(("steps", "learning_rate"), [(1, 100), (50, 1e9), (0, 0.1)])
def test_divergence_or_zero_steps_return_the_initial_weights(steps, learning_rate):
    network = Network(3, 2, seed=0)
    result = tune_network(network, steps=steps, learning_rate=learning_rate, optimiser="sgd")
    assert np.array_equal(result.trained_vector.values, to_parameter_vector(network).values)
    assert result.metrics.diverged == (steps > 0)
    assert result.metrics.error_after == result.metrics.error_before


def test_seed_determines_the_minibatches():
    network = create_mutated_network()
    first, repeated, reseeded = (
        tune_network(network, batch_size=5, seed=seed).trained_vector.values.tolist()
        for seed in (1, 1, 2)
    )
    assert first == repeated != reseeded


def test_vector_has_biases_by_id_then_weights_by_innovation():
    network = create_mutated_network()
    vector = to_parameter_vector(network)
    nodes = sorted(network.nodes, key=lambda node: node.id)
    links = sorted(network.links, key=lambda link: link.innovation)
    assert vector.values.tolist() == [node.bias for node in nodes] + [link.weight for link in links]
    assert vector.layout.nodes == tuple(node.id for node in nodes)
    assert [link[0] for link in vector.layout.links] == [link.innovation for link in links]


@pytest.mark.parametrize(
    ("corrupt_vector", "message"),
    [
        (lambda v: replace(v, values=v.values[1:]), "length of 8"),
        (lambda v: replace(v, values=np.r_[np.zeros(7), np.nan]), "Entry 7, the weight of link"),
        (lambda v: replace(v, values=np.r_[0, 1e39, np.zeros(6)]), "Entry 1, the bias of node 4"),
        (lambda v: replace(v, layout=replace(v.layout, version=2)), "layout version 2"),
        (lambda v: to_parameter_vector(Network(1, 4)), "Entry 0 is the bias of node 1"),
        (lambda v: v.values, "no layout"),
    ],
)
def test_invalid_vector_is_rejected_and_the_network_is_unchanged(corrupt_vector, message):
    network = Network(3, 2, seed=0)
    initial_genes = network.nodes, network.links
    with pytest.raises(NeatGymError, match=message):
        from_parameter_vector(network, corrupt_vector(to_parameter_vector(network)))
    assert (network.nodes, network.links) == initial_genes


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (INPUTS, "pair"),
        ((INPUTS[:0], TARGETS[:0]), "empty"),
        ((INPUTS[:, :2], TARGETS), "3 inputs"),
        ((INPUTS, TARGETS[1:]), "targets have shape"),
        ((INPUTS, np.where(TARGETS[4, 1] == TARGETS, np.nan, TARGETS)), r"first at \[4, 1\]"),
        (([[1, 2, 3], [1]], TARGETS), "rows of equal length"),
        ((INPUTS, TARGETS), "probabilities"),
        ((INPUTS, np.full(21, 2)), "probabilities"),
    ],
)
def test_invalid_dataset_is_rejected(dataset, message):
    with pytest.raises(NeatGymError, match=message):
        tune_network(Network(3, 2), dataset, loss="cross_entropy")
