from collections import Counter
from itertools import pairwise

import numpy as np

from neat_gym import NeatAgent, Population
from neat_gym.evolution.genealogy import MIN_PRUNE_THRESHOLD, Genealogy
from neat_gym.storage.checkpoint import load_checkpoint
from neat_gym.training.checkpoint import Checkpoint


def test_census_lists_each_genome_and_an_elite_keeps_its_id():
    population = Population(3, 2, seed=0, add_node_rate=0.3)
    rng = np.random.default_rng(0)
    previous_census = []
    for generation in range(1, 9):
        networks = list(population.ask())
        fitness = rng.random(len(networks))
        population.tell(fitness)
        census = population.census
        assert [individual.fitness for individual in census] == fitness.tolist()
        assert [(individual.hidden_nodes, individual.links) for individual in census] == [
            network.genome.complexity() for network in networks
        ]
        assert len({individual.id for individual in census}) == len(census)
        species_sizes = {species.id: species.size for species in population.history[-1].species}
        assert species_sizes == Counter(individual.species for individual in census)
        if previous_census:
            elite, *children = census
            best = max(previous_census, key=lambda individual: individual.fitness)
            assert (elite.id, elite.born, elite.parents) == (best.id, best.born, best.parents)
            fitness_by_id = {individual.id: individual.fitness for individual in previous_census}
            for child in children:
                assert child.born == generation
                assert fitness_by_id[child.parents[0]] >= fitness_by_id[child.parents[-1]]
        previous_census = census


def test_pruning_keeps_the_champions_whole_ancestry(monkeypatch, tmp_path):
    def train_agent(run_directory):
        agent = NeatAgent("Pendulum-v1", seed=0, workers=1, run_dir=run_directory)
        agent.learn(generations=55)
        checkpoint = load_checkpoint(run_directory / "checkpoint.msgpack", Checkpoint)
        return agent, len(checkpoint.state.generation.genealogy.ancestors)

    agent, ancestor_count = train_agent(tmp_path / "pruned")
    ancestry = agent.ancestry
    assert (ancestry[0].parents, ancestry[0].born) == ((), 1)
    assert all(child.parents[0] == parent.id for parent, child in pairwise(ancestry))
    assert (ancestry[-1].hidden_nodes, ancestry[-1].links) == agent.champion.genome.complexity()
    assert ancestor_count < MIN_PRUNE_THRESHOLD

    monkeypatch.setattr(Genealogy, "prune_ancestors", lambda self: self)
    unpruned_agent, ancestor_count = train_agent(tmp_path / "unpruned")
    assert ancestor_count > MIN_PRUNE_THRESHOLD
    assert repr(unpruned_agent.ancestry) == repr(ancestry)  # As text, NaN equals NaN.
