import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from neat_gym.evolution.crossover import cross_genomes
from neat_gym.nn.invariants import check_genomes

STAY_DISABLED_RATE = 0.75


def cross_pairs(parents, fitter, other, rng):
    return cross_genomes(parents, fitter, other, stay_disabled_rate=STAY_DISABLED_RATE, rng=rng)


@given(st.integers(0, 1000), st.booleans())
def test_child_has_the_fitter_parents_genes_with_weights_from_either(seed, recurrent):
    parents, mutator = reference.create_mutated_genomes(8, seed, rounds=10, recurrent=recurrent)
    fitter, other = mutator.rng.integers(8, size=(2, 12))
    children = cross_pairs(parents, fitter, other, mutator.rng)
    check_genomes(children, recurrent=recurrent)  # This rules out cycles.
    for index in range(12):
        genes = children.get_genes(index)
        fitter_genes = parents.get_genes(fitter[index])
        other_weights = dict(parents.get_genes(other[index])[["innovation", "weight"]].tolist())
        assert np.array_equal(genes["innovation"], fitter_genes["innovation"])
        for gene, fitter_weight in zip(genes, fitter_genes["weight"], strict=True):
            other_weight = other_weights.get(gene["innovation"], fitter_weight)
            assert gene["weight"] in (fitter_weight, other_weight)


@pytest.mark.parametrize("disabled_parents", [[], [0], [1], [0, 1]])
def test_disabled_flag_is_independent_of_the_donor_parent(disabled_parents):
    parents, mutator = reference.create_initial_genomes(2, n_inputs=1, n_outputs=1)
    for index in disabled_parents:
        parents.get_genes(index)["enabled"][1] = False
    children = cross_pairs(parents, np.zeros(10_000, int), np.ones(10_000, int), mutator.rng)
    links = children.genes[1::2]
    is_from_fitter = links["weight"] == parents.genes[1]["weight"]
    assert is_from_fitter.mean() == pytest.approx(0.5, abs=0.02)
    expected_rate = STAY_DISABLED_RATE if disabled_parents else 0
    for mask in (is_from_fitter, ~is_from_fitter):
        assert (~links["enabled"][mask]).mean() == pytest.approx(expected_rate, abs=0.02)


def test_single_parent_gives_an_exact_copy():
    parents, mutator = reference.create_mutated_genomes(5)
    indices = np.arange(5)
    assert np.array_equal(cross_pairs(parents, indices, indices, mutator.rng).genes, parents.genes)
