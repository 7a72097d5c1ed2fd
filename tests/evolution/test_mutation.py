import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from neat_gym.network import Networks
from neat_gym.nn.genomes import NODE
from neat_gym.nn.invariants import check_genomes

OPERATORS = [
    "add_link",
    "add_node",
    "delete_link",
    "delete_node",
    "toggle_link",
    "redraw_activation",
]
FIRST_INDEX = np.arange(1)
INPUTS = np.random.default_rng(0).normal(size=(6, 3))


@given(
    operators=st.lists(st.sampled_from(OPERATORS), max_size=40),
    recurrent=st.booleans(),
    neutral_growth=st.booleans(),
    seed=st.integers(0, 99),
)
def test_operators_keep_the_invariants_and_the_innovation_ids(
    operators, recurrent, neutral_growth, seed
):
    genomes, mutator = reference.create_initial_genomes(
        6, seed, recurrent=recurrent, neutral_growth=neutral_growth, initial_links=0.5
    )
    structure_by_id = {}
    id_by_endpoints = {}
    for operator in operators:
        indices = np.flatnonzero(mutator.rng.random(6) < 0.7)
        genomes = getattr(mutator, operator)(genomes, indices)
        check_genomes(genomes, recurrent=recurrent)
        for gene_id, source, target, _, depth, *_ in genomes.genes.tolist():
            structure = (source, target, depth)
            assert structure_by_id.setdefault(gene_id, structure) == structure
            assert id_by_endpoints.setdefault((source, target), gene_id) == gene_id


@pytest.mark.parametrize(
    ("operator", "node_change", "link_change"),
    [("add_link", 0, 1), ("add_node", 1, 2), ("delete_link", 0, -1), ("delete_node", -1, -2)],
)
def test_operator_changes_only_the_indexed_genomes(operator, node_change, link_change):
    genomes, mutator = reference.create_initial_genomes(3)
    genomes = mutator.add_node(genomes, np.arange(3))
    before = Networks(genomes)
    after = Networks(getattr(mutator, operator)(genomes, np.array([1])))
    assert len(after[1].nodes) - len(before[1].nodes) == node_change
    assert len(after[1].links) - len(before[1].links) == link_change
    assert (after[0].links, after[2].links) == (before[0].links, before[2].links)


def test_toggle_disables_and_then_enables_a_link():
    genomes, mutator = reference.create_initial_genomes(1, n_inputs=1, n_outputs=1)
    for expected in (False, True):
        genomes = mutator.toggle_link(genomes, FIRST_INDEX)
        assert Networks(genomes)[0].links[0].enabled == expected


def test_same_split_reuses_its_ids_and_a_second_split_gets_new_ones():
    genomes, mutator = reference.create_initial_genomes(2, n_inputs=1, n_outputs=1)
    genomes = mutator.add_node(mutator.add_node(genomes, np.array([0])), np.array([1]))
    assert np.array_equal(genomes.get_genes(0)["innovation"], genomes.get_genes(1)["innovation"])

    # Leave only the original link enabled, so that it is split again.
    genomes.genes["enabled"][genomes.genes["innovation"] > 3] = False
    genomes = mutator.add_node(genomes, np.arange(2))
    check_genomes(genomes, recurrent=False)
    assert [node.depth for node in Networks(genomes)[0].nodes] == [1, 0.5, 0.5]
    assert np.array_equal(genomes.get_genes(0)["innovation"], genomes.get_genes(1)["innovation"])


@pytest.mark.parametrize(("recurrent", "max_link_count"), [(False, 6), (True, 10)])
def test_add_link_fills_every_allowed_pair_and_then_stops(recurrent, max_link_count):
    genomes, mutator = reference.create_initial_genomes(1, recurrent=recurrent, initial_links=0)
    for call_count in range(1, 14):
        genomes = mutator.add_link(genomes, FIRST_INDEX)
        assert genomes.complexity() == (0, min(call_count, max_link_count))


@pytest.mark.parametrize("recurrent", [False, True])
def test_neutral_growth_does_not_change_the_outputs(recurrent):
    genomes, mutator = reference.create_mutated_genomes(
        50, recurrent=recurrent, neutral_growth=True
    )
    expected = Networks(genomes).activate(INPUTS)
    indices = np.arange(50)
    grown = mutator.add_link(mutator.add_node(genomes, indices), indices)
    assert len(grown.genes) > len(genomes.genes) + 150
    np.testing.assert_allclose(Networks(grown).activate(INPUTS), expected, rtol=1e-6)


def test_splitting_a_link_keeps_its_delay():
    genomes, mutator = reference.create_mutated_genomes(
        100, activations=["identity"], recurrent=True, time_constants=False
    )
    expected = Networks(genomes).activate(INPUTS)
    for _ in range(10):
        genomes = mutator.add_node(genomes, np.arange(100))
    np.testing.assert_allclose(Networks(genomes).activate(INPUTS), expected, rtol=1e-3, atol=1e-4)


def test_splits_stop_at_the_precision_limit_of_depth():
    genomes, mutator = reference.create_initial_genomes(
        1, n_inputs=1, n_outputs=1, neutral_growth=False
    )
    for _ in range(40):
        genomes = mutator.add_node(genomes, FIRST_INDEX)
        genes = genomes.genes
        genes["enabled"] &= (genes["target"] == 1) | (genes["source"] == NODE)
        check_genomes(genomes, recurrent=False)
    assert genomes.complexity()[0] == 24


def test_renumbered_genome_has_new_ids_and_the_same_outputs():
    genome = reference.create_mutated_genomes(9, recurrent=True)[0].take([8])
    _, mutator = reference.create_mutated_genomes(9, seed=1, recurrent=True)
    next_id = mutator.innovations.next_id
    renumbered = mutator.innovations.renumber_genome(genome)
    check_genomes(renumbered, recurrent=True)
    assert min(node.id for node in Networks(renumbered)[0].nodes[2:]) == next_id
    np.testing.assert_allclose(
        Networks(renumbered).activate(INPUTS), Networks(genome).activate(INPUTS), atol=1e-5
    )


def test_bloat_is_bounded_without_selection():
    genomes, mutator = reference.create_initial_genomes(
        10, add_node_rate=0.4, delete_node_rate=0.2, add_link_rate=1
    )
    mean_sizes = []
    for _ in range(1200):
        genomes = mutator.mutate(genomes)
        mean_sizes.append(genomes.sizes().mean())
    assert mean_sizes[-1] == pytest.approx(mean_sizes[600], rel=0.15)
    assert 200 < mean_sizes[-1] < 350


def test_a_new_link_into_a_product_has_a_nonzero_weight():
    genomes, mutator = reference.create_initial_genomes(
        50, aggregations=["product"], initial_aggregation="product"
    )
    indices = np.arange(50)
    genes = mutator.add_link(mutator.add_node(genomes, indices), indices).genes
    is_factor = (genes["source"] != NODE) & (
        genes["target"] >= genomes.n_inputs + genomes.n_outputs
    )
    assert np.count_nonzero(is_factor) > 50
    assert genes["weight"][is_factor].all()
