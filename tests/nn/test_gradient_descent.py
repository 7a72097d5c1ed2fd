import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from neat_gym import Network
from neat_gym.activations.registry import INLINED
from neat_gym.hybrid import FineTuneOptions
from neat_gym.nn.dataset import Dataset
from neat_gym.nn.genomes import LEAK
from neat_gym.nn.gradient_descent import train_networks

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(21, 3))
TARGETS = RNG.normal(size=(21, 2))
PROBABILITIES = np.abs(TARGETS) / np.abs(TARGETS).sum(axis=1, keepdims=True)


def create_genome(seed=0, **settings):
    genome, _ = reference.create_mutated_genomes(1, seed, rounds=20, **settings)
    return genome


def train_genomes(genomes, arrays, options, workers=1):
    dataset = Dataset.from_arrays(arrays, genomes, options.loss)
    return train_networks(genomes, dataset, options, rng=RNG, workers=workers)


def assert_gradient_matches(genome, arrays, compute_reference_loss, loss="squared_error"):
    """Assert that an SGD step of size 1 equals the reference loss's finite differences."""
    weights = genome.genes["weight"].astype(float)

    def compute_perturbed_loss(perturbation):
        network = Network.from_genome(genome.with_weights(weights + perturbation))
        outputs = [reference.activate(network, sequence) for sequence in arrays[0]]
        return compute_reference_loss(np.array(outputs))

    options = FineTuneOptions(steps=1, learning_rate=1, optimiser="sgd", loss=loss)
    trained_genome, losses = train_genomes(genome, arrays, options)
    gradient = weights - trained_genome.genes["weight"]
    epsilon = 2**-14
    expected = [
        (compute_perturbed_loss(offset) - compute_perturbed_loss(-offset)) / (2 * epsilon)
        for offset in epsilon * np.diag(genome.genes["role"] != LEAK)  # A leak is not trained.
    ]
    assert losses[0, 0] == pytest.approx(compute_perturbed_loss(0), rel=1e-4)
    assert gradient == pytest.approx(expected, abs=5e-3 * max(1, abs(gradient).max()))


@pytest.mark.parametrize(
    ("activations", "recurrent"),
    [*((name, False) for name in INLINED), ("sine", True), (INLINED, True)],
    ids=str,
)
def test_squared_error_gradient_matches_finite_differences(activations, recurrent):
    genome = create_genome(len(activations), activations=activations, recurrent=recurrent)
    inputs = INPUTS.reshape(3, 7, 3)
    targets = TARGETS.reshape(3, 7, 2)
    assert_gradient_matches(
        genome, (inputs, targets), lambda outputs: ((outputs - targets) ** 2).mean()
    )


@pytest.mark.parametrize("recurrent", [False, True])
@pytest.mark.parametrize("aggregation", ["product", "max", "min", "mean"])
def test_gradient_of_each_aggregation_matches_finite_differences(aggregation, recurrent):
    genome = create_genome(
        activations=["tanh", "sine"],
        initial_aggregation=aggregation,
        aggregations=[aggregation],
        recurrent=recurrent,
    )
    inputs = INPUTS.reshape(3, 7, 3)
    targets = TARGETS.reshape(3, 7, 2)
    assert_gradient_matches(
        genome, (inputs, targets), lambda outputs: ((outputs - targets) ** 2).mean()
    )


def compute_softmax_loss(logits):
    log_probabilities = logits - np.log(np.exp(logits).sum(axis=2, keepdims=True))
    return -(PROBABILITIES * log_probabilities).sum(axis=2).mean()


def compute_binary_loss(probabilities):
    targets = PROBABILITIES[:, : probabilities.shape[-1]]
    return -(targets * np.log(probabilities) + (1 - targets) * np.log(1 - probabilities)).mean()


@pytest.mark.parametrize(
    ("settings", "compute_reference_loss"),
    [
        ({}, compute_softmax_loss),
        ({"n_outputs": 1}, lambda logits: compute_binary_loss(1 / (1 + np.exp(-logits)))),
        ({"output_activation": "sigmoid"}, compute_binary_loss),
    ],
    ids=["softmax", "logit", "sigmoid"],
)
def test_cross_entropy_gradient_matches_finite_differences(settings, compute_reference_loss):
    genome = create_genome(**settings)
    arrays = INPUTS[None], PROBABILITIES[None, :, : genome.n_outputs]
    assert_gradient_matches(genome, arrays, compute_reference_loss, loss="cross_entropy")


def test_adam_matches_the_published_update_rule():
    genome = Network(3, 2, seed=0).genome
    weights = genome.genes["weight"].astype(float).reshape(4, 2)
    inputs = np.c_[np.ones(len(INPUTS)), INPUTS]
    first_moment = 0
    second_moment = 0
    for step in range(1, 11):
        gradient = inputs.T @ (inputs @ weights - TARGETS) / len(inputs)
        first_moment = 0.9 * first_moment + 0.1 * gradient
        second_moment = 0.999 * second_moment + 0.001 * gradient**2
        denominator = np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8
        weights -= 0.02 * first_moment / (1 - 0.9**step) / denominator
    trained_genome, _ = train_genomes(genome, (INPUTS, TARGETS), FineTuneOptions(10, 0.02))
    assert trained_genome.genes["weight"] == pytest.approx(weights.ravel(), abs=1e-5)


@given(st.lists(st.integers(1, 5), min_size=1, max_size=40), st.integers(1, 50), st.booleans())
def test_packing_preserves_samples_and_sequence_order(lengths, batch_size, keep_sequences):
    sample_ids = np.arange(1.0, sum(lengths) + 1)[:, None]
    dataset = Dataset(sample_ids, -sample_ids, heads=np.zeros(1), lengths=np.array(lengths))
    packed = dataset.pack_lanes(keep_sequences, batch_size, RNG)
    tiles = np.split(packed.frames, packed.tile_starts[1:-1])
    max_batch_size = batch_size + 4 if keep_sequences else batch_size
    sequences = []
    for batch_index, sample_count in enumerate(packed.batch_sizes):
        start, stop = packed.batch_starts[batch_index : batch_index + 2]
        batch_sequences = [
            inputs[weights > 0].tolist()
            for tile in tiles[start:stop]
            for inputs, _, weights in tile.T
            if weights.any()
        ]
        assert sum(map(len, batch_sequences)) == sample_count <= max_batch_size
        sequences += batch_sequences
    expected = np.split(sample_ids[:, 0], np.cumsum(lengths)[:-1]) if keep_sequences else sample_ids
    assert sorted(sequences) == [sequence.tolist() for sequence in expected]


def test_training_a_batch_in_threads_equals_training_its_networks_separately():
    genomes, _ = reference.create_mutated_genomes(40)
    options = FineTuneOptions(steps=200, learning_rate=0.01)
    trained_genomes, _ = train_genomes(genomes, (INPUTS, TARGETS), options, workers=2)
    for index in (0, 17, 39):
        expected, _ = train_genomes(genomes.copy_genome(index), (INPUTS, TARGETS), options)
        assert np.array_equal(trained_genomes.get_genes(index)["weight"], expected.genes["weight"])
