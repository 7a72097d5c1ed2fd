from dataclasses import replace

import numpy as np
import pytest
import reference
from hypothesis import given
from hypothesis import strategies as st

from neat_gym import NeatAgent, Population
from neat_gym.evolution.conglomerate import ConglomerateMutator, build_conglomerate, cross_uniformly
from neat_gym.network import Networks
from neat_gym.nn.genomes import NODE
from neat_gym.nn.invariants import check_genomes

SEEDS = st.integers(0, 10**6)


def get_structure(genes):
    return set(genes[["innovation", "source", "target", "depth"]].tolist())


def get_link_ids(genes):
    return set(genes["innovation"][genes["source"] != NODE].tolist())


def create_conglomerate_mutator(genomes, base_mutator, **settings):
    return ConglomerateMutator(
        config=base_mutator.config.updated(**settings),
        innovations=base_mutator.innovations,
        rng=base_mutator.rng,
        conglomerate=build_conglomerate(genomes),
    )


@given(SEEDS, st.booleans(), st.booleans(), st.booleans())
def test_every_genome_is_a_valid_subgraph_of_the_conglomerate(
    seed, recurrent, neutral_growth, offer_old_genes
):
    genomes, base_mutator = reference.create_mutated_genomes(
        8, seed, rounds=0, recurrent=recurrent, neutral_growth=neutral_growth
    )
    for _ in range(12):
        mutator = create_conglomerate_mutator(
            genomes,
            base_mutator,
            conglomerate_growth=3,
            receive_rate=0.4,
            offer_old_genes=offer_old_genes,
        )
        assert get_structure(mutator.conglomerate.genes) == get_structure(genomes.genes)
        fitter, other = mutator.rng.integers(8, size=(2, 8))
        genomes = mutator.mutate(mutator.cross_parents(genomes, fitter, other))
        assert get_structure(genomes.genes) <= get_structure(mutator.conglomerate.genes)
        for batch in (genomes, mutator.conglomerate):  # No missing node, and no cycle.
            check_genomes(batch, recurrent=recurrent)


@given(SEEDS, st.booleans())
def test_child_has_only_parental_genes_and_every_shared_link(seed, recurrent):
    parents, mutator = reference.create_mutated_genomes(2, seed, rounds=12, recurrent=recurrent)
    children = cross_uniformly(parents, np.array([0, 1]), np.array([1, 1]), mutator.rng)
    check_genomes(children, recurrent=recurrent)
    first = parents.get_genes(0)
    second = parents.get_genes(1)
    child = children.get_genes(0)
    assert set(child.tolist()) <= {*first.tolist(), *second.tolist()}
    assert get_link_ids(first) & get_link_ids(second) <= get_link_ids(child)
    assert children.get_genes(1).tolist() == second.tolist()


def test_unmatched_link_of_either_parent_is_inherited_half_the_time():
    child_count = 4000
    parents, mutator = reference.create_mutated_genomes(2, rounds=10)
    children = cross_uniformly(
        parents, np.zeros(child_count, int), np.ones(child_count, int), mutator.rng
    )
    unmatched_ids = get_link_ids(parents.get_genes(0)) ^ get_link_ids(parents.get_genes(1))
    frequencies = np.bincount(children.genes["innovation"])[sorted(unmatched_ids)] / child_count
    assert len(unmatched_ids) > 4
    assert frequencies == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("offer_old_genes", [False, True])
def test_genes_arrive_at_the_configured_rates_and_are_neutral(offer_old_genes):
    genomes, base_mutator = reference.create_initial_genomes(2000, n_inputs=20, initial_links=0.5)
    mutator = create_conglomerate_mutator(
        genomes,
        base_mutator,
        conglomerate_growth=0 if offer_old_genes else 30,
        receive_rate=0.2,
        offer_old_genes=offer_old_genes,
        add_link_rate=0,
    )
    grown = mutator.grow_genomes(replace(genomes, genes=genomes.genes.copy()))
    if offer_old_genes:
        assert grown.sizes().mean() - 22 == pytest.approx(0.2 * 20, rel=0.05)
    else:
        assert mutator.conglomerate.complexity()[0] == pytest.approx(30, abs=15)
        newest_id = mutator.conglomerate.genes["innovation"].max()
        assert (grown.genes["innovation"] == newest_id).sum() == pytest.approx(400, rel=0.15)
    inputs = mutator.rng.normal(size=(3, 20))
    expected = Networks(genomes).activate(inputs)
    assert Networks(grown).activate(inputs) == pytest.approx(expected, abs=1e-5)


def test_long_run_keeps_innovating_in_bounded_memory():
    population = Population(
        3, 2, seed=0, structure="conglomerate", population_size=12, delete_node_rate=0.1
    )
    max_entry_count = 0
    for _ in range(1500):
        target_size = 30 + population.generation % 9
        population.tell(-abs(population.ask().genomes.sizes() - target_size))
        state = population.state
        entry_count = len(state.innovations.ids) + len(state.genomes.genes)
        max_entry_count = max(max_entry_count, entry_count)
    assert state.innovations.next_id > 800 > max_entry_count


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_population_solves_xor(preset):
    inputs = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    targets = [0, 1, 1, 0]

    def compute_fitness(networks):
        return -((networks.activate(inputs)[:, :, 0] - targets) ** 2).sum(axis=1)

    population = Population(2, 1, seed=0, structure="conglomerate", preset=preset)
    while population.best_fitness < -0.2 and population.generation < 400:
        population.step(compute_fitness)
    assert population.best.activate(inputs)[:, 0].round().tolist() == targets


def test_agent_solves_pendulum():
    agent = NeatAgent("Pendulum-v1", seed=0, workers=1, structure="conglomerate")
    assert agent.learn(target=-250).stop_reason == "solved"
